//! Neighbouring operators compiled together, for the input types that they were traced with.

use std::sync::Arc;

use ritornello_ir::graph::{Loop, Op, ancestors};
use ritornello_ir::{TensorType, Value};

use super::Runtime;
use super::compiled::Compiled;
use super::guard::Guard;
use super::trace::{SIZE_LIKE, Tracer};
use crate::device::Place;
use crate::lowering::Source;
use crate::{Blob, CheckedOp, Error, ErrorKind, Result, Tensor, Workspace};

/// The outcome of tracing from one operator onward, which stands while its guards hold.
pub(super) struct Segment {
    pub guards: Vec<(String, Guard)>,
    /// The error says why the first operator declined.
    pub body: std::result::Result<Body, Error>,
}

pub(super) struct Body {
    /// How many operators it covers.
    pub length: usize,
    pub compiled: Compiled,
    /// The loops as they reached the compiler, each with its origin.
    pub steps: Vec<(Arc<str>, Arc<Loop>)>,
    pub outputs: Vec<Destination>,
    /// Sizes that tracing already knows. They stay on the host, where later segments want them.
    pub sizes: Vec<(String, Tensor)>,
    /// The tensors being written, kept here so that a warm run allocates nothing.
    targets: Vec<Tensor>,
}

pub(super) struct Destination {
    pub name: String,
    ty: TensorType,
    /// Whether the segment also reads the blob, so that its old and new value must both exist.
    pub is_read: bool,
    spare: Option<Tensor>,
}

impl Segment {
    /// Compiles as many of `ops` as lower. `is_needed(name, n)` tells whether a blob outlives the first `n`.
    pub fn trace(
        ops: &[Arc<CheckedOp>],
        is_needed: impl Fn(&str, usize) -> bool,
        workspace: &Workspace,
        runtime: &Runtime,
    ) -> Result<Self> {
        let tracer = Tracer::new(workspace, runtime);
        let body = match tracer.lower(ops) {
            Err(error) if error.kind() == ErrorKind::Declined => Err(error),
            lowered => {
                let (length, blobs) = lowered?;
                let needed = blobs.locals().into_iter().filter(|(name, _)| is_needed(name, length));
                let (sizes, outputs): (Vec<_>, Vec<_>) = needed.partition(|(_, value)| is_known_size(*value));
                let values: Vec<Value<'_>> = outputs.iter().map(|&(_, value)| value).collect();
                let on_host = |(name, value): (String, Value<'_>)| {
                    Ok((name, runtime.upload(Place::Cpu, &tracer.evaluate(value.id())?)?))
                };
                let destination = |(name, value): (String, Value<'_>)| Destination {
                    is_read: tracer.has_loaded(&name),
                    name,
                    ty: value.ty(),
                    spare: None,
                };
                let step = |value: Value<'_>| value.as_loop().map(|x| (value.graph().origin(value.id()), x));
                Ok(Body {
                    length,
                    steps: ancestors(&values, |_| false).into_iter().filter_map(step).collect(),
                    compiled: Compiled::new(tracer.graph(), &values, ops[0].place(), runtime)?,
                    sizes: sizes.into_iter().map(on_host).collect::<Result<_>>()?,
                    outputs: outputs.into_iter().map(destination).collect(),
                    targets: Vec::new(),
                })
            }
        };
        Ok(Self { guards: tracer.into_guards(), body })
    }

    /// Whether tracing again would give the same segment.
    pub fn applies(&mut self, workspace: &Workspace, runtime: &Runtime) -> Result<bool> {
        for (name, guard) in &mut self.guards {
            if !guard.holds(workspace.get(name), runtime)? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Queues the operators and returns their count, or `None` if the first one declined.
    ///
    /// # Safety
    /// The segment [`applies`](Self::applies) to this workspace.
    pub unsafe fn run(&mut self, workspace: &mut Workspace, runtime: &Runtime) -> Result<Option<usize>> {
        let Ok(body) = &mut self.body else { return Ok(None) };
        let place = body.compiled.place();
        body.targets.clear();
        for output in &mut body.outputs {
            body.targets.push(output.target(place, workspace, runtime)?);
        }
        let input = |index: usize| workspace.tensor(&self.guards[index].0);
        // SAFETY: the guards vouch for the inputs' types, and each target is memory that nothing else uses.
        unsafe { body.compiled.launch(input, &body.targets, runtime)? };
        if place == Place::Cpu {
            // Here it is free to find a fault before a weight is replaced.
            body.compiled.check()?;
        }
        for (output, target) in body.outputs.iter_mut().zip(body.targets.drain(..)) {
            let address = target.address();
            let freed = runtime.store(workspace, &output.name, target)?;
            output.spare =
                freed.filter(|freed| freed.is_exclusive() && (output.is_read || freed.address() == address));
        }
        for (name, sizes) in &body.sizes {
            runtime.store(workspace, name, sizes.clone())?;
        }
        Ok(Some(body.length))
    }

    /// Gives up memory until the next run.
    pub fn release(&mut self) {
        if let Ok(body) = &mut self.body {
            body.compiled.release();
            body.outputs.iter_mut().for_each(|output| output.spare = None);
        }
    }
}

impl Destination {
    /// Memory to compute the blob in: its own if that is safe, else what it had before, else new.
    fn target(&mut self, place: Place, workspace: &Workspace, runtime: &Runtime) -> Result<Tensor> {
        let suits = |tensor: &Tensor| tensor.place() == place && *tensor.ty() == self.ty;
        let fits = |tensor: &Tensor| tensor.is_exclusive() && suits(tensor);
        match workspace.get(&self.name) {
            Some(Blob::Tensor(own)) if !self.is_read && fits(own) => Ok(own.clone()),
            Some(Blob::Link(lent)) if !self.is_read && lent.is_sole_borrower() && suits(lent) => {
                Ok(lent.clone())
            }
            _ => match self.spare.take().filter(fits) {
                Some(spare) => Ok(spare),
                None => runtime
                    .allocate(place, self.ty.clone())
                    .map_err(|e| e.within(format_args!("{:?}", self.name))),
            },
        }
    }
}

pub(super) fn is_known_size(value: Value<'_>) -> bool {
    matches!(value.node().op, Op::Literal(_) | Op::Constant(_))
        && value.dtype().is_integer()
        && value.count() <= SIZE_LIKE
}
