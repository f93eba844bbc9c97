//! A program's kernels, compiled side by side and replayed from a graph.

use std::sync::Arc;

use ritornello_core::Result;
use ritornello_core::device::{Address, Binding, Executable, KernelReport};
use ritornello_ir::kernel::{Fault, Kernel, Work};

use crate::Cuda;
use crate::driver::{FaultSlot, Replays, Stream, Timeline};
use crate::kernels::{self, Frame, Prepared, SCRATCH_ALIGNMENT};

/// Beyond this, building a graph takes long and holds much memory, so the launches are made one by one.
const MOST_LAUNCHES_IN_A_GRAPH: usize = 16_384;

pub(crate) struct Sequence {
    cuda: Cuda,
    kernels: Vec<(Arc<str>, Box<dyn Prepared>)>,
    fault: Option<FaultSlot>,
    /// Absent where a graph would not pay.
    replays: Option<Replays>,
}

impl Sequence {
    pub fn new(cuda: &Cuda, kernels: &[Kernel]) -> Result<Self> {
        let prepared = kernels::in_parallel(kernels, |kernel| {
            kernels::prepare(cuda, &kernel.work).map_err(|error| error.within(&kernel.origin))
        })?;
        let launches = prepared.iter().map(|kernel| kernel.launches()).sum();
        let has_checks =
            kernels.iter().any(|kernel| matches!(&kernel.work, Work::Map(map) if !map.checks.is_empty()));
        Ok(Self {
            cuda: cuda.clone(),
            kernels: kernels.iter().map(|kernel| kernel.origin.clone()).zip(prepared).collect(),
            fault: has_checks.then(|| FaultSlot::new(cuda.stream.clone())).transpose()?,
            replays: (2..=MOST_LAUNCHES_IN_A_GRAPH).contains(&launches).then(Replays::default),
        })
    }
}

impl Executable for Sequence {
    fn scratch_bytes(&self) -> usize {
        let most = self.kernels.iter().map(|(_, kernel)| kernel.scratch_bytes()).max();
        most.filter(|&bytes| bytes > 0).map_or(0, |bytes| bytes + SCRATCH_ALIGNMENT)
    }

    unsafe fn launch(&mut self, buffers: &[Binding], scratch: Address) -> Result<()> {
        if self.kernels.is_empty() {
            return Ok(());
        }
        let frame = Frame {
            stream: &self.cuda.stream,
            buffers,
            scratch: scratch.next_multiple_of(SCRATCH_ALIGNMENT),
            fault: self.fault.as_ref().map_or(0, FaultSlot::address),
            launches_early: false,
        };
        let is_timed = Timeline::is_wanted() && !frame.stream.is_capturing()?;
        let mut enqueue_all = |stream: &Stream| {
            self.kernels.iter_mut().try_for_each(|(origin, kernel)| {
                let _span = tracing::info_span!("kernel", operator = &**origin).entered();
                // SAFETY: the caller vouches for the buffers, and the scratch is as large as any kernel asked.
                let mut enqueue = || unsafe { kernel.enqueue(&Frame { stream, ..frame }) };
                let queued =
                    if is_timed { self.cuda.timeline.time(stream, origin, enqueue) } else { enqueue() };
                queued.map_err(|error| error.within(origin))
            })
        };
        match &mut self.replays {
            Some(replays) if !is_timed => {
                let key = buffers.iter().map(|buffer| buffer.address);
                replays.run(frame.stream, key.chain([frame.scratch]), enqueue_all)
            }
            _ => enqueue_all(frame.stream),
        }
    }

    fn take_fault(&mut self) -> Option<Fault> {
        self.fault.as_mut()?.take()
    }

    fn describe(&self) -> Vec<KernelReport> {
        self.kernels.iter().map(|(_, kernel)| kernel.report()).collect()
    }
}
