//! One compiled graph that runs on PyTorch's memory and streams.

use std::sync::Arc;

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use ritornello::Result;
use ritornello::explain::Explanation;
use ritornello_core::device::{Address, Device, Place};
use ritornello_core::execute::Compiled;
use ritornello_core::ir::kernel::chunked::Chunking;
use ritornello_core::ir::{Graph, TensorType, Value};
use ritornello_cpu::{Cpu, CpuOptions, SharedWeights};
use ritornello_cuda::{Cuda, CudaOptions};

use crate::allocator::{BorrowedBuffer, TorchAllocator};
use crate::openmp::OpenMp;
use crate::{Lock, locked, pytorch};

/// What kernels and reports name as the operator.
pub const LABEL: &str = "scan";

/// Where a loop's programs run.
#[derive(Clone)]
pub struct Target {
    pub place: Place,
    /// Whether a GPU may round the factors of `F32` products to that type.
    pub tf32: bool,
    /// A CPU's threads.
    pub team: OpenMp,
    /// The memory that a CPU packs weights into, whatever the length.
    pub weights: SharedWeights,
}

/// Between runs it holds no memory on a GPU. So each run may be on any stream, and a CUDA graph that captures one
/// refers only to memory that PyTorch keeps for that graph.
pub struct Runner {
    place: Place,
    torch_allocator: Arc<TorchAllocator>,
    gpu: Option<Cuda>,
    weights: SharedWeights,
    compiled: Lock<Compiled>,
}

/// Memory for an input or an output, which is large enough and aligned.
pub struct Argument {
    address: Address,
}

impl Argument {
    /// The part of a buffer that starts at `offset`. The caller keeps the buffer until the run is queued.
    pub fn new(buffer: &BorrowedBuffer, offset: usize, ty: &TensorType) -> PyResult<Self> {
        let address = buffer.address() + offset;
        if buffer.bytes() < offset + ty.bytes() || !address.is_multiple_of(ty.dtype.size()) {
            return Err(PyValueError::new_err(format!("expected a tensor that can hold {ty}")));
        }
        Ok(Self { address })
    }
}

/// How a runner in that place would take matrix states.
pub fn chunking(place: Place, tf32: bool) -> Result<Option<Chunking>> {
    let Place::Cuda(index) = place else { return Ok(Some(ritornello_cpu::CHUNKING)) };
    Ok(gpu(index, tf32, Arc::new(TorchAllocator::new(place)))?.features().chunking)
}

fn gpu(index: usize, tf32: bool, torch_allocator: Arc<TorchAllocator>) -> Result<Cuda> {
    Cuda::new(CudaOptions {
        index,
        stream: Some(0),
        allocator: Some(torch_allocator),
        tf32,
        ..CudaOptions::default()
    })
}

impl Runner {
    pub fn new<'g>(
        graph: &'g Graph,
        outputs: &[Value<'g>],
        target: &Target,
        block_bytes: Option<usize>,
    ) -> Result<Self> {
        let (&Target { place, tf32, team, .. }, weights) = (target, target.weights.lending());
        let torch_allocator = Arc::new(TorchAllocator::new(place));
        let (gpu, device): (_, Arc<dyn Device>) = match place {
            Place::Cuda(index) => {
                let gpu = gpu(index, tf32, torch_allocator.clone())?;
                (Some(gpu.clone()), Arc::new(gpu))
            }
            _ => {
                let (threads, team, allocator) =
                    (team.threads, Some(Arc::new(team) as _), Some(torch_allocator.clone() as _));
                let options = CpuOptions {
                    threads,
                    team,
                    allocator,
                    weights: weights.clone(),
                    ..CpuOptions::default()
                };
                (None, Arc::new(Cpu::new(options)?))
            }
        };
        Ok(Self {
            place,
            torch_allocator,
            gpu,
            weights,
            compiled: Compiled::for_borrowed_memory(graph, outputs, device, block_bytes)?.into(),
        })
    }

    /// Queues a run on the current stream, and waits for nothing.
    ///
    /// # Safety
    /// The arguments are on this device and have the graph's types. No output overlaps another argument.
    pub unsafe fn run(&self, py: Python<'_>, inputs: &[Argument], outputs: &[Argument]) -> PyResult<()> {
        let stream = pytorch::current_stream(py, self.place)?;
        let ran = locked(py, &self.compiled, |compiled| {
            if let Some(gpu) = &self.gpu {
                // SAFETY: no memory is left from the last run.
                unsafe { gpu.move_to_stream(stream) }?;
            }
            // SAFETY: the caller vouches that each address is on this device, has its type, and overlaps no output.
            let ran =
                unsafe { compiled.launch_at(|index| inputs[index].address, |index| outputs[index].address) };
            // SAFETY: a CPU is done on return, and the lock is still held.
            unsafe { self.weights.take_back() };
            ran
        });
        ran.map_err(|error| self.torch_allocator.blame(error))
    }

    pub fn explain(&self, py: Python<'_>, tape_bytes: usize) -> PyResult<String> {
        locked(py, &self.compiled, |compiled| {
            Ok(Explanation::of_loop(LABEL, compiled, tape_bytes).to_string())
        })
    }
}
