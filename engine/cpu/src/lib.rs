//! Internal to Ritornello: the CPU device.
//!
//! Nothing here generates machine code. Elementwise work is a `sweep`: a short list of precompiled vector
//! `routine`s, run over tiles that fit the first cache. Matrix work is a `product` with packed weights. Each
//! `kernel` is put together from those two.

mod denormals;
mod isa;
mod kernel;
mod memory;
mod pool;
mod product;
mod routine;
mod sweep;
#[cfg(test)]
mod tests;

use std::num::NonZeroUsize;
use std::sync::Arc;

use ritornello_core::device::{Address, Allocator, Device, Executable, Memory, Place};
use ritornello_core::{Error, Result};
use ritornello_ir::kernel::{Features, Kernel};

pub use isa::InstructionSet;
pub use kernel::CHUNKING;
use memory::pointer;
pub use memory::{Heap, ask_for_huge_pages};
use pool::Pool;
pub use pool::{Job, Team};
pub use product::SharedWeights;

/// How to open a [`Cpu`].
#[derive(Clone, Default)]
pub struct CpuOptions {
    /// The most threads that a kernel may use, the caller's included. Zero means one for each core.
    pub threads: usize,
    /// Whose threads those are, if not the device's own.
    pub team: Option<Arc<dyn Team>>,
    /// Where memory comes from, if not from the process's heap.
    pub allocator: Option<Arc<dyn Allocator>>,
    /// The vector instructions to use, if not the best that the processor has.
    pub instruction_set: Option<InstructionSet>,
    /// Devices that are opened with clones of this pack each constant matrix only once.
    pub weights: SharedWeights,
    /// Whether to do without the optional kernels, and round as their expansions do.
    pub expands: bool,
}

/// The host as a device. Its work is done by the time a call returns.
#[derive(Clone)]
pub struct Cpu {
    isa: InstructionSet,
    allocator: Arc<dyn Allocator>,
    pool: Arc<Pool>,
    weights: SharedWeights,
    features: Features,
}

impl Cpu {
    /// Opens the device. Threads start only once a kernel is compiled that is large enough to use them.
    pub fn new(options: CpuOptions) -> Result<Self> {
        let isa = options.instruction_set.unwrap_or_else(InstructionSet::best);
        if !isa.is_available() {
            let best = InstructionSet::best();
            return Err(Error::device(format_args!("this processor lacks {isa}; the best it has is {best}")));
        }
        let threads = if options.threads == 0 { cores() } else { options.threads };
        let allocator = options.allocator.unwrap_or_else(|| Arc::new(Heap));
        let features = match options.expands {
            true => Features::default(),
            false => Features {
                convolves: true,
                multiplies_bytes: product::Tiles::of_bytes(isa).is_some(),
                chunking: Some(CHUNKING),
            },
        };
        Ok(Self {
            isa,
            features,
            allocator,
            pool: Arc::new(Pool::new(threads, options.team)),
            weights: options.weights,
        })
    }
}

/// One line about the processor, such as `x86_64, 8 cores, AVX2`.
pub fn describe_processor() -> String {
    let cores = cores();
    let plural = if cores == 1 { "" } else { "s" };
    format!("{}, {cores} core{plural}, {}", std::env::consts::ARCH, InstructionSet::best())
}

fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, NonZeroUsize::get)
}

impl Device for Cpu {
    fn place(&self) -> Place {
        Place::Cpu
    }

    fn allocate(&self, bytes: usize) -> Result<Memory> {
        self.allocator.allocate(bytes).inspect(memory::ask_for_huge_pages)
    }

    unsafe fn upload(&self, from: &[u8], to: Address) -> Result<()> {
        // SAFETY: the caller vouches for `to`.
        unsafe { self.copy(from.as_ptr().expose_provenance(), to, from.len()) }
    }

    unsafe fn download(&self, from: Address, to: &mut [u8]) -> Result<()> {
        // SAFETY: the caller vouches for `from`.
        unsafe { self.copy(from, to.as_mut_ptr().expose_provenance(), to.len()) }
    }

    unsafe fn copy(&self, from: Address, to: Address, bytes: usize) -> Result<()> {
        // Empty memory may have a null address.
        if bytes > 0 {
            // SAFETY: the caller vouches for both ranges.
            unsafe { pointer::<u8>(to).copy_from_nonoverlapping(pointer(from), bytes) };
        }
        Ok(())
    }

    fn compile(&self, kernels: &[Kernel]) -> Result<Box<dyn Executable>> {
        Ok(Box::new(kernel::Sequence::new(self, kernels)?))
    }

    fn block_bytes(&self) -> Option<usize> {
        // Small enough to stay in a cache from one kernel to the next.
        Some(2 << 20)
    }

    fn features(&self) -> Features {
        self.features
    }

    fn synchronize(&self) -> Result<()> {
        Ok(())
    }
}
