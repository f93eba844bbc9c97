//! Walking through a net, choosing how each operator runs.

use std::sync::Arc;

use super::Runtime;
use super::invocation::Invocation;
use super::segment::Segment;
use crate::net::{Keep, Method, Outline};
use crate::{CheckedNet, CheckedOp, Error, ErrorKind, Fuse, Operator, Result, Tensor, Workspace};

/// How many sets of input types stay compiled at each operator.
const VARIANTS: usize = 16;

/// A net's kernels and compiled segments, which last from run to run.
pub struct Runner {
    pub(super) outline: Arc<Outline>,
    pub(super) slots: Vec<Slot>,
    /// The operator that each step of the last run began at, and the index of the method used.
    pub(super) path: Vec<(usize, usize)>,
}

/// What has been prepared at one operator.
#[derive(Default)]
pub(super) struct Slot {
    /// Segments that start here, the last used first.
    pub segments: Vec<Segment>,
    /// For each method that is a kernel, once it was created or declined.
    kernels: Vec<Option<Result<Box<dyn Operator>>>>,
    /// Tensors that the kernel may get again.
    pool: Vec<Tensor>,
    /// Why an engine that the operator asks for did not take the last run.
    pub passed_over: Option<Error>,
}

impl Runner {
    /// Prepares to run a net inside an operator. It writes every blob.
    pub fn new(net: Arc<CheckedNet>) -> Self {
        Self::from_outline(Arc::new(Outline::new(net, &Keep::All)))
    }

    /// As [`Self::new`], for a net whose blobs overlap in memory: each write lands before the next operator runs.
    pub fn one_by_one(net: Arc<CheckedNet>) -> Self {
        let reach = (1..=net.ops().len()).collect();
        Self::from_outline(Arc::new(Outline { reach, ..Outline::new(net, &Keep::All) }))
    }

    pub(crate) fn from_outline(outline: Arc<Outline>) -> Self {
        Self { slots: outline.methods.iter().map(|_| Slot::default()).collect(), path: Vec::new(), outline }
    }

    /// Queues one run.
    pub(crate) fn enqueue(&mut self, workspace: &mut Workspace, runtime: &Runtime) -> Result<()> {
        self.path.clear();
        crate::interrupt::poll()?;
        let mut index = 0;
        while index < self.slots.len() {
            index += self.step(index, workspace, runtime)?;
        }
        Ok(())
    }

    /// Reports the first failed requirement of the last run, waiting for those that are still queued.
    pub(crate) fn check(&mut self) -> Result<()> {
        let mut outcome = Ok(());
        for &(index, _) in &self.path {
            if let Some(Segment { body: Ok(body), .. }) = self.slots[index].segments.first_mut() {
                outcome = outcome.and(body.compiled.check());
            }
        }
        outcome
    }

    /// Runs the operator at `index` by the first method that accepts it. Returns how many operators ran.
    fn step(&mut self, index: usize, workspace: &mut Workspace, runtime: &Runtime) -> Result<usize> {
        let (outline, slot) = (&*self.outline, &mut self.slots[index]);
        let op = &outline.net.ops()[index];
        let _span = tracing::debug_span!("operator", name = &**op.label()).entered();
        slot.passed_over = None;
        for (choice, method) in outline.methods[index].iter().enumerate() {
            let ran = match method {
                Method::Lowering => slot.run_lowered(outline, index, workspace, runtime)?,
                Method::Kernel(kernel) => {
                    let has_fallback = !kernel.engine.is_empty() && choice + 1 < outline.methods[index].len();
                    slot.kernels.resize_with(slot.kernels.len().max(choice + 1), || None);
                    match slot.kernels[choice].get_or_insert_with(|| (kernel.create)(op)) {
                        Ok(kernel) => {
                            match Invocation::run(op, &mut **kernel, &mut slot.pool, workspace, runtime) {
                                // An engine may only find out from the inputs that it does not take them.
                                Err(error) if error.kind() == ErrorKind::Declined && has_fallback => {
                                    slot.passed_over = Some(error);
                                    None
                                }
                                outcome => Some(outcome.map(|()| 1)?),
                            }
                        }
                        Err(error) if error.kind() == ErrorKind::Declined => {
                            slot.passed_over = has_fallback.then(|| error.clone());
                            None
                        }
                        Err(error) => return Err(error.clone().within(op.label())),
                    }
                }
            };
            if let Some(count) = ran {
                self.path.push((index, choice));
                return Ok(count);
            }
        }
        Err(slot.refusal(op))
    }
}

impl Slot {
    fn run_lowered(
        &mut self,
        outline: &Outline,
        index: usize,
        workspace: &mut Workspace,
        runtime: &Runtime,
    ) -> Result<Option<usize>> {
        let ops = &outline.net.ops()[index..outline.reach[index]];
        let mut found = 0;
        while found < self.segments.len() && !self.segments[found].applies(workspace, runtime)? {
            found += 1;
        }
        if found > 0 {
            self.segments[0].release();
        }
        if found == self.segments.len() {
            let _span = tracing::debug_span!("compile").entered();
            let is_needed = |name: &str, length| outline.liveness.is_needed_from(name, index + length);
            self.segments.push(Segment::trace(ops, is_needed, workspace, runtime)?);
        }
        self.segments[..=found].rotate_right(1);
        self.segments.truncate(VARIANTS);
        if let Some(reason) =
            self.declined().filter(|_| ops[0].schema().repeats() && ops[0].options().fuse == Fuse::Require)
        {
            return Err(Error::invalid(format_args!("a loop cannot be fused: {reason}")));
        }
        // SAFETY: the first segment was just found to apply, or traced from this workspace.
        unsafe { self.segments[0].run(workspace, runtime) }
    }

    /// Why the lowering declined when it was last tried.
    pub fn declined(&self) -> Option<&Error> {
        self.segments.first()?.body.as_ref().err()
    }

    /// The error for an operator that every method declined.
    fn refusal(&self, op: &CheckedOp) -> Error {
        let kernel = self.kernels.iter().flatten().find_map(|kernel| kernel.as_ref().err());
        match (self.declined(), kernel) {
            (Some(reason), _) => Error::invalid(reason),
            (None, Some(reason)) => Error::invalid(reason).within(op.label()),
            (None, None) => Error::invalid("it has no kernel").within(op.label()),
        }
    }
}
