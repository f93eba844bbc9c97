//! A way to run each kind of kernel.

mod generated;
mod indexed;
mod map;
mod parallel;
mod product;
mod reduce;
mod stepped;
#[cfg(test)]
mod tests;

use ritornello_core::Result;
use ritornello_core::device::{Address, Binding, Device, KernelReport};
use ritornello_ir::kernel::chunked::Chunking;
use ritornello_ir::kernel::{BufferIndex, Loop, Scan, View, Work};

use self::generated::Generated;
pub(crate) use self::generated::{Pass, Plan};
pub(crate) use self::parallel::in_parallel;
use self::product::Product;
use self::stepped::Stepped;
use crate::driver::Stream;
use crate::{Cuda, Limits, chunked, persistent, tile};

/// The buffer of a view into [`Frame::scratch`].
pub const SCRATCH: BufferIndex = BufferIndex::MAX;
/// What cuBLASLt asks of its workspace.
pub(crate) const SCRATCH_ALIGNMENT: usize = 256;

/// One kernel of a program, compiled and ready to be queued.
pub trait Prepared: Send {
    /// How much memory it needs at [`Frame::scratch`].
    fn scratch_bytes(&self) -> usize {
        0
    }

    /// About how many launches [`Self::enqueue`] makes.
    fn launches(&self) -> usize {
        1
    }

    /// Whether, when launched early, it reads its constants before the kernel before it has ended.
    fn reads_early(&self) -> bool {
        false
    }

    /// Queues the work. It is replayed from a graph, so it may depend only on the frame's addresses.
    ///
    /// # Safety
    /// The frame's buffers are valid for the kernel's views, and its scratch for [`Self::scratch_bytes`].
    unsafe fn enqueue(&mut self, frame: &Frame<'_>) -> Result<()>;

    /// How it runs.
    fn report(&self) -> KernelReport;
}

/// What one run gives its kernels.
#[derive(Clone, Copy)]
pub struct Frame<'a> {
    /// Where to queue work.
    pub stream: &'a Stream,
    /// The program's buffers.
    pub buffers: &'a [Binding],
    /// Memory aligned to 256 bytes, which other kernels use before and after.
    pub scratch: Address,
    /// The prelude's `Fault`, if the program has checks.
    pub fault: Address,
    /// Whether generated kernels are [launched early](crate::driver::Launch::is_early).
    pub launches_early: bool,
}

impl Frame<'_> {
    /// Where the element of a view at index zero lies.
    pub fn address(&self, view: &View) -> Address {
        self.start(view.buffer).wrapping_add(view.layout.offset * view.dtype.size())
    }

    /// Where a buffer starts.
    pub fn start(&self, buffer: BufferIndex) -> Address {
        if buffer == SCRATCH { self.scratch } else { self.buffers[buffer].address }
    }
}

/// Compiles one kernel. This runs on any thread, so it must not allocate: a caller's allocator may not allow it.
pub(crate) fn prepare(cuda: &Cuda, work: &Work) -> Result<Box<dyn Prepared>> {
    match (generated(work, cuda.limits(), cuda.features().chunking), work) {
        (Some(plan), _) => Ok(Box::new(Generated::new(cuda.context(), plan)?)),
        (_, Work::MatMul(product)) => Ok(Box::new(Product::new(cuda.context(), product, cuda.tf32)?)),
        (_, Work::Scan(scan)) => prepare_scan(cuda, scan),
        (_, Work::Loop(looped)) => prepare_loop(cuda, looped),
        _ => unreachable!("convolutions are not among this device's features"),
    }
}

/// The launches of a kernel that needs nothing but generated source.
pub(crate) fn generated(work: &Work, limits: &Limits, chunking: Option<Chunking>) -> Option<Plan> {
    Some(match work {
        Work::Map(map) => map::plan(map, limits).into(),
        Work::Reduce(reduce) => reduce::plan(reduce, limits),
        Work::Gather(indexed) => indexed::gather(indexed).into(),
        Work::ScatterAdd(indexed) => indexed::scatter_add(indexed),
        Work::Chunked(work) => chunked::recurrence(work, limits),
        Work::RightReads(work) => chunked::right_reads(work),
        Work::Scan(scan) => chunked::diagonal(scan, limits, chunking?.is_forced)?,
        Work::MatMul(_) | Work::Conv(_) | Work::Loop(_) => return None,
    })
}

fn prepare_loop(cuda: &Cuda, looped: &Loop) -> Result<Box<dyn Prepared>> {
    Ok(match tile::prepare(cuda, looped)? {
        Some(tiled) => Box::new(tiled),
        None => Box::new(Stepped::new(cuda, looped, 0)?),
    })
}

fn prepare_scan(cuda: &Cuda, scan: &Scan) -> Result<Box<dyn Prepared>> {
    if let Some(tiled) = tile::prepare_scan(cuda, scan)? {
        return Ok(Box::new(tiled));
    }
    Ok(match persistent::prepare(cuda, scan)? {
        Some(persistent) => Box::new(persistent),
        None => {
            let (looped, scratch_bytes) = stepped::unroll(scan);
            Box::new(Stepped::new(cuda, &looped, scratch_bytes)?)
        }
    })
}
