//! What the engine asks of a device: memory, copies, and running kernels in order.

mod memory;
mod place;

use std::any::Any;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use ritornello_ir::kernel::{Fault, Features, Kernel};

pub use memory::{Address, Allocator, Memory};
pub use place::{DeviceKind, Place};

use crate::{Error, Result};

/// A device with one ordered queue of work. Calls may return before their work is done.
pub trait Device: Any + Send + Sync {
    /// Which device this is.
    fn place(&self) -> Place;

    /// Memory aligned to at least 64 bytes, with unspecified contents. Host memory is initialised.
    /// It may be dropped while queued work still uses it.
    fn allocate(&self, bytes: usize) -> Result<Memory>;

    /// Queues a copy of host bytes to the device. `from` may be reused on return.
    ///
    /// # Safety
    /// `to` is valid on this device for `from.len()` bytes that nothing else is using.
    unsafe fn upload(&self, from: &[u8], to: Address) -> Result<()>;

    /// Waits for queued work, and copies bytes to the host.
    ///
    /// # Safety
    /// `from` is valid on this device for `to.len()` bytes.
    unsafe fn download(&self, from: Address, to: &mut [u8]) -> Result<()>;

    /// Queues a copy within the device.
    ///
    /// # Safety
    /// Both addresses are valid on this device for `bytes` bytes, and the two ranges do not overlap.
    unsafe fn copy(&self, from: Address, to: Address, bytes: usize) -> Result<()>;

    /// Prepares kernels that will run in this order.
    fn compile(&self, kernels: &[Kernel]) -> Result<Box<dyn Executable>>;

    /// If long loops are best run in blocks of steps, the least that a block's hoisted results should take.
    #[doc(hidden)]
    fn block_bytes(&self) -> Option<usize> {
        None
    }

    /// Whether a launch takes so long that even parts of a step are best run as tiles.
    #[doc(hidden)]
    fn launches_slowly(&self) -> bool {
        false
    }

    /// The optional kernels that [`Self::compile`] takes.
    #[doc(hidden)]
    fn features(&self) -> Features {
        Features::default()
    }

    /// Queues a kernel that an operator wrote in the device's own language, compiling it on first use.
    ///
    /// # Safety
    /// The arguments fit the kernel, and the kernel stays within the memory that they point to.
    unsafe fn launch_source(&self, _launch: &SourceLaunch<'_>) -> Result<()> {
        Err(Error::device(format_args!("{} runs no kernels from source", self.place())))
    }

    /// The native handle of the queue, such as a `CUstream`, after making the device current on this thread.
    fn stream(&self) -> Result<usize> {
        Ok(0)
    }

    /// Waits for all queued work.
    fn synchronize(&self) -> Result<()>;
}

/// Compiled kernels, with whatever they keep between runs.
pub trait Executable: Send {
    /// The memory that the kernels share during a launch, and keep nothing in.
    fn scratch_bytes(&self) -> usize {
        0
    }

    /// Queues the kernels. Once warm, this allocates nothing on the host.
    ///
    /// # Safety
    /// `buffers[i]` is valid on the device for every view of buffer `i`, and `scratch` for
    /// [`Self::scratch_bytes`]. What is written overlaps nothing else in use.
    unsafe fn launch(&mut self, buffers: &[Binding], scratch: Address) -> Result<()>;

    /// Takes the first failed check since the last call. The device must have been synchronised.
    fn take_fault(&mut self) -> Option<Fault>;

    /// How each kernel runs, in order.
    fn describe(&self) -> Vec<KernelReport>;
}

/// A number that no other write has had.
pub fn fresh_stamp() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

/// The memory behind one buffer of a program, for one launch.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Binding {
    /// Where the buffer starts.
    pub address: Address,
    /// While address and stamp stay the same, so do the contents, and a packed copy of them stays good.
    /// `None` promises nothing.
    pub stamp: Option<u64>,
}

impl Binding {
    /// The bit of a stamp that no count of writes reaches.
    pub(crate) const CONSTANT: u64 = 1 << 63;

    /// Whether the contents never change, so that instances can share what they make of them.
    pub fn is_constant(&self) -> bool {
        self.stamp.is_some_and(|stamp| stamp & Self::CONSTANT != 0)
    }
}

/// Opens devices on first use. Each instance of a plan has its own, and with that its own queues.
pub type DeviceOpener = Box<dyn Fn(Place) -> Result<Arc<dyn Device>> + Send>;

/// One launch of a hand-written kernel.
#[derive(Debug, Clone, Copy)]
pub struct SourceLaunch<'a> {
    /// CUDA C that includes no header.
    pub source: &'a str,
    /// An `extern "C"` kernel in the source.
    pub name: &'a str,
    /// Blocks in the grid.
    pub grid: [u32; 3],
    /// Threads in a block.
    pub block: [u32; 3],
    /// The bytes of each parameter, in order.
    pub arguments: &'a [&'a [u8]],
}

/// How a device runs one kernel.
#[derive(Debug, Clone, Default)]
pub struct KernelReport {
    /// A short name of the method. For a scan it is the schedule, such as `simd` or `cluster`.
    pub method: String,
    /// Tile sizes and the like, for people.
    pub detail: String,
    /// Memory that the kernel keeps for itself, such as packed weights.
    pub workspace_bytes: usize,
    /// The generated source, if there is any.
    pub source: Option<String>,
}
