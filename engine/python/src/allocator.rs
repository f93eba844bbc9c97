//! PyTorch's memory, as the engine borrows it.

use std::sync::{Mutex, MutexGuard, PoisonError};

use pyo3::prelude::*;
use ritornello::{Error, ErrorKind, Result};
use ritornello_core::device::{Address, Allocator, Memory, Place};
use ritornello_cpu::Heap;

use crate::{exception, pytorch};

/// Less comes from the heap: a CPU's kernels ask for many small pieces, and a tensor is slow to make.
const LEAST_CPU_TENSOR: usize = 128 << 10;

/// Gets memory as a new `torch.Tensor` of bytes, which is ordered on the current stream.
pub struct TorchAllocator {
    place: Place,
    /// What the last failed call raised, which callers expect to catch as it is.
    raised: Mutex<Option<PyErr>>,
}

impl TorchAllocator {
    pub fn new(place: Place) -> Self {
        Self { place, raised: Mutex::default() }
    }

    /// The exception behind a failed run: PyTorch's own if it raised one, or else the engine's.
    pub fn blame(&self, engines: PyErr) -> PyErr {
        self.raised().take().unwrap_or(engines)
    }

    fn raised(&self) -> MutexGuard<'_, Option<PyErr>> {
        self.raised.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Allocator for TorchAllocator {
    fn allocate(&self, bytes: usize) -> Result<Memory> {
        if self.place == Place::Cpu && bytes < LEAST_CPU_TENSOR {
            return Heap.allocate(bytes);
        }
        Python::attach(|py| {
            Ok(BorrowedBuffer::of(pytorch::empty_bytes(py, self.place, bytes)?)?.into_memory())
        })
        .map_err(|raised| {
            *self.raised() = Some(raised);
            Error::new(ErrorKind::OutOfMemory, format_args!("PyTorch cannot allocate {bytes} bytes"))
        })
    }
}

/// The memory of a `torch.Tensor` whose elements lie without gaps.
pub struct BorrowedBuffer {
    tensor: Py<PyAny>,
    address: Address,
    bytes: usize,
}

impl BorrowedBuffer {
    /// The tensor must be contiguous or batch-major.
    pub fn of(tensor: Bound<'_, PyAny>) -> PyResult<Self> {
        let (address, bytes) = pytorch::memory(&tensor)?;
        // Tensors such as PyTorch's symbolic zeros have a size but no memory.
        if address == 0 && bytes > 0 {
            return Err(exception(Error::invalid("expected a tensor that has memory of its own")));
        }
        Ok(Self { tensor: tensor.unbind(), address, bytes })
    }

    pub fn address(&self) -> Address {
        self.address
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn into_memory(self) -> Memory {
        // SAFETY: a tensor without gaps has these bytes for as long as it lasts.
        unsafe { Memory::new(self.address, self.bytes, self.tensor) }
    }
}
