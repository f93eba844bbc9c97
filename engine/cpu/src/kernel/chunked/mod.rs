//! A matrix state that only decays and takes outer products.
//!
//! A processor has no faster way to multiply matrices than vectors, so the steps are simply taken in order. What it
//! gains from this form is one pass over the state for a whole step, and a gradient that needs no history.
//!
//! Each state goes through a span of steps at a time. A [`stage`] puts the span's vectors in blocks of the thread's own,
//! and then each [`strip`] of the state takes those steps.

mod pass;
mod recurrence;
mod right_reads;
mod stage;
mod strip;

use ritornello_core::device::{Binding, KernelReport};
use ritornello_core::{Result, interrupt};
use ritornello_ir::kernel::chunked::{ALIGNMENT, Chunked, Chunking, RightReads, Stage};
use ritornello_ir::kernel::{Fault, View};

use self::stage::Blocks;
use super::{Compiled, Frame, report};
use crate::memory::byte_offset;
use crate::pool::share;
use crate::routine::Operand;
use crate::{Cpu, denormals};

/// What the compiler is told. Tests have only tiny states.
pub const CHUNKING: Chunking =
    Chunking { shared_bytes: usize::MAX, has_tensor_cores: false, tf32: false, is_forced: cfg!(test) };
/// Steps times elements of states that make a thread worth waking, and that it takes between two polls for an interrupt.
const WORK_PER_THREAD: usize = if cfg!(test) { 1 } else { 1 << 18 };
const WORK_PER_POLL: usize = if cfg!(test) { 1 << 12 } else { 1 << 25 };

/// One thread's means to take any group, which is one state, through all steps.
trait Worker: Send {
    /// # Safety
    /// The kernel's views are valid in `buffers`, and no other thread has this group.
    unsafe fn run(&mut self, buffers: &[Binding], group: usize);
}

struct ChunkedKernel<W> {
    extent: Extent,
    workers: Vec<W>,
    blocks: Blocks,
}

/// The sizes of a kernel.
#[derive(Clone, Copy)]
struct Extent {
    steps: usize,
    groups: usize,
    spans: usize,
    keys: usize,
    values: usize,
}

pub fn recurrence(cpu: &Cpu, work: &Chunked) -> Result<Box<dyn Compiled>> {
    let extent = Extent::new(&work.keys, &work.values);
    compile(cpu, extent, |blocks| recurrence::Recurrence::new(blocks, work, extent))
}

pub fn right_reads(cpu: &Cpu, work: &RightReads) -> Result<Box<dyn Compiled>> {
    let extent = Extent::new(&work.keys, &work.values);
    compile(cpu, extent, |blocks| right_reads::Reader::new(blocks, work, extent))
}

fn compile<W: Worker + 'static>(
    cpu: &Cpu,
    extent: Extent,
    worker: impl Fn(&mut Blocks) -> Result<W>,
) -> Result<Box<dyn Compiled>> {
    let worthwhile = extent.groups.saturating_mul(extent.work()) / WORK_PER_THREAD;
    let (threads, mut blocks) = (cpu.pool.enlist(extent.groups.min(worthwhile)), Blocks::new(cpu));
    let workers = (0..threads).map(|_| worker(&mut blocks)).collect::<Result<_>>()?;
    Ok(Box::new(ChunkedKernel { extent, workers, blocks }))
}

impl<W: Worker> Compiled for ChunkedKernel<W> {
    unsafe fn launch(&mut self, Frame { cpu, buffers, .. }: Frame<'_>) -> Result<Option<Fault>> {
        let (groups, threads) = (self.extent.groups, self.workers.len());
        let per_poll = threads * WORK_PER_POLL.div_ceil(self.extent.work());
        for first in (0..groups).step_by(per_poll) {
            interrupt::poll()?;
            cpu.pool.each(&mut self.workers, |part, worker| {
                let own = share(per_poll.min(groups - first), part, threads);
                // SAFETY: the caller vouches for the buffers, and the parts have different groups.
                denormals::flushed(|| own.for_each(|group| unsafe { worker.run(buffers, first + group) }));
            });
        }
        Ok(None)
    }

    fn describe(&self) -> KernelReport {
        let Extent { groups, keys, values, .. } = self.extent;
        let detail = format!("{groups} states of {keys} x {values}, threads: {}", self.workers.len());
        report("chunked", detail, self.blocks.bytes())
    }
}

impl Extent {
    fn new(keys: &Stage, values: &Stage) -> Self {
        let (steps, groups, spans) = (keys.map.formula.shape[0], keys.groups(), keys.spans());
        Self { steps, groups, spans, keys: keys.channels(), values: values.channels() }
    }

    /// For one group.
    fn work(self) -> usize {
        self.steps.saturating_mul(self.keys * self.values)
    }

    /// A state as it enters a span.
    fn checkpoint(self, view: &View, buffers: &[Binding], group: usize, span: usize) -> Operand {
        let (size, row_bytes) = (size_of::<f32>(), self.values * size_of::<f32>());
        let address = (buffers[view.buffer].address + byte_offset(view)).next_multiple_of(ALIGNMENT);
        Operand { address, row_stride: row_bytes as isize, column_stride: size as isize }
            .starting_at((group * self.spans + span) * self.keys, 0)
    }
}

/// Each of so many places in the order in which they run, with the one that follows.
fn in_order(count: usize, reverse: bool) -> impl Iterator<Item = (usize, Option<usize>)> {
    let place = move |index: usize| if reverse { count - 1 - index } else { index };
    (0..count).map(move |index| (place(index), (index + 1 < count).then(|| place(index + 1))))
}
