//! The memory that each operator will need, worked out from types alone.

use std::fmt;
use std::sync::Arc;

use ritornello_ir::kernel::Work;
use ritornello_ir::{DType, TensorType, Value};
use serde::Serialize;

use super::Runtime;
use super::report::engine_name;
use super::segment::is_known_size;
use super::trace::{Placeholder, SIZE_LIKE, Tracer};
use crate::device::Place;
use crate::lowering::Source;
use crate::net::{MEMBER, Method, Outline};
use crate::{Blob, Bytes, CheckedOp, ErrorKind, Result, Workspace, random};

/// The engine that one operator will run on, and the memory that it will need.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Estimate {
    /// Its place in the net.
    pub operator: String,
    /// The engine that will run it, or `DEFAULT`.
    pub engine: String,
    /// `None` if only a run can tell: for an interpreted loop, a plugin's own kernel, or a shape that depends on data.
    pub bytes: Option<Bytes>,
}

impl fmt::Display for Estimate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} under {}: ", self.operator, self.engine)?;
        let Some(Bytes { workspace, tape, mask, random_state }) = self.bytes else {
            return f.write_str("only a run can tell");
        };
        write!(f, "workspace {workspace}, tape {tape}, mask {mask}, random state {random_state} bytes")
    }
}

/// Walks through a net as a run would, but operator by operator, and launches nothing.
pub(crate) fn estimate(outline: &Outline, workspace: &Workspace, runtime: &Runtime) -> Result<Vec<Estimate>> {
    let mut workspace = workspace.clone();
    let mut estimates = Vec::new();
    for (index, op) in outline.net.ops().iter().enumerate() {
        let estimator =
            Estimator { op, workspace: &workspace, runtime, tracer: Tracer::new(&workspace, runtime) };
        let lowered = unless_declined(estimator.tracer.lower(std::slice::from_ref(op)))?;
        let lowered = lowered.map(|(_, blobs)| blobs.locals());
        let is_needed = |(name, _): &(String, _)| outline.liveness.is_needed_from(name, index + 1);
        let needed = lowered.clone().map(|all| Vec::from_iter(all.into_iter().filter(is_needed)));
        estimates.push(estimator.choose(&outline.methods[index], needed.as_deref())?);
        let written = match lowered {
            Some(all) => all.into_iter().map(|(name, x)| Ok((name, estimator.blob(x)?))).collect(),
            None => estimator.inferred(),
        };
        written?.into_iter().for_each(|(name, blob): (String, Blob)| drop(workspace.set(&name, blob)));
    }
    Ok(estimates)
}

/// One operator, with the blobs that it would see.
struct Estimator<'a> {
    op: &'a CheckedOp,
    workspace: &'a Workspace,
    runtime: &'a Runtime,
    tracer: Tracer<'a>,
}

impl Estimator<'_> {
    /// Asks the first method that would not decline. `needed` is what the lowering writes, if it took the inputs.
    fn choose<'g>(&'g self, methods: &[Method], needed: Option<&[(String, Value<'g>)]>) -> Result<Estimate> {
        let estimate = |engine: &str, bytes| {
            Ok(Estimate { operator: self.op.label().to_string(), engine: engine_name(engine), bytes })
        };
        for method in methods {
            match (method, needed) {
                (Method::Lowering, Some(needed)) => return estimate("", Some(self.lowered_needs(needed)?)),
                (Method::Lowering, None) => {}
                (Method::Kernel(kernel), _) => {
                    let (Some(ask), Some(inputs)) = (&kernel.needs, self.input_types()) else {
                        return estimate(&kernel.engine, None);
                    };
                    let answer = ask(self.op, &inputs, self.runtime.device(self.op.place())?);
                    if let Some(needs) =
                        unless_declined(answer).map_err(|error| error.within(self.op.label()))?
                    {
                        return estimate(&kernel.engine, Some(needs));
                    }
                }
            }
        }
        estimate("", None)
    }

    fn lowered_needs<'g>(&'g self, needed: &[(String, Value<'g>)]) -> Result<Bytes> {
        let values: Vec<_> = needed.iter().map(|&(_, value)| value).collect();
        let program = ritornello_compiler::schedule(self.tracer.graph(), &values)?;
        // Elementwise kernels keep next to nothing, and are not worth compiling to find that out.
        let mut kernels = program.kernels;
        kernels.retain(|kernel| !matches!(kernel.work, Work::Map(_)));
        let executable = self.runtime.device(self.op.place())?.compile(&kernels)?;
        let kept: usize = executable.describe().iter().map(|report| report.workspace_bytes).sum();
        let workspace = program.arena_bytes + executable.scratch_bytes() + kept;

        let draws = self.op.any(&|op| op.schema().random) && self.tracer.has_loaded(random::STATE);
        let mut needs = Bytes { workspace, ..Bytes::default() };
        if draws {
            needs.random_state = self.workspace.tensor(random::STATE)?.ty().bytes();
        }
        for (name, value) in needed {
            if draws && value.dtype() == DType::Bool {
                needs.mask += value.ty().bytes();
            } else if name.contains(MEMBER) {
                needs.tape += value.ty().bytes();
            }
        }
        Ok(needs)
    }

    /// Sizes are computed, since later shapes may follow from them. All else is a placeholder.
    fn blob(&self, value: Value<'_>) -> Result<Blob> {
        let is_size = |ty: &TensorType| !ty.dtype.is_float() && ty.count() <= SIZE_LIKE;
        let from_sizes = self.input_types().is_some_and(|inputs| inputs.iter().all(is_size));
        let is_wanted = is_known_size(value) || (from_sizes && is_size(&value.ty()));
        match unless_declined(is_wanted.then(|| self.tracer.evaluate(value.id())).transpose())?.flatten() {
            Some(sizes) => Ok(Blob::Tensor(self.runtime.upload(Place::Cpu, &sizes)?)),
            None => Ok(Placeholder::blob(value.ty())),
        }
    }

    /// The outputs of an operator that did not lower. Those of unknown type are opaque.
    fn inferred(&self) -> Result<Vec<(String, Blob)>> {
        let inputs = self.input_types().map(|types| types.into_iter().map(Some).collect::<Vec<_>>());
        let inferred =
            self.op.schema().infer.as_ref().zip(inputs).map(|(infer, inputs)| infer(self.op, &inputs));
        let types = unless_declined(inferred.transpose()).map_err(|error| error.within(self.op.label()))?;
        let mut types = types.flatten().unwrap_or_default().into_iter();
        let mut next =
            || types.next().flatten().map_or_else(|| Blob::Opaque(Arc::new(())), Placeholder::blob);
        Ok(self.op.def().output.iter().map(|name| (name.clone(), next())).collect())
    }

    fn input_types(&self) -> Option<Vec<TensorType>> {
        self.op
            .def()
            .input
            .iter()
            .map(|name| Placeholder::type_of(self.workspace.get(name)?).cloned())
            .collect()
    }
}

fn unless_declined<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::Declined => Ok(None),
        result => result.map(Some),
    }
}
