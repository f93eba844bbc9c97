//! Taking a tensor out of a capsule.

use pyo3::exceptions::PyTypeError;
use pyo3::ffi;
use pyo3::prelude::*;
use ritornello::{Array, DType, Error, Result};
use ritornello_core::device::{Memory, Place};
use ritornello_core::execute::Runtime;
use ritornello_core::ir::TensorType;
use ritornello_core::{Tensor, bail};

use super::strided::Layout;
use super::sys::{self, Description, Element, Managed, Unversioned, Versioned};

/// Another library's tensor. Work that writes it may still be queued on a GPU.
pub enum Import {
    Contiguous(Tensor),
    /// The bytes that cover its elements, and where those lie among them.
    Strided(Tensor, Layout),
}

/// Hands a tensor back to its library when dropped.
struct Borrowed<M: Managed>(*mut M);

// SAFETY: DLPack lets any thread call a deleter, and nothing else is done with a shared one.
unsafe impl<M: Managed> Send for Borrowed<M> {}
// SAFETY: a shared reference gives no access to the tensor.
unsafe impl<M: Managed> Sync for Borrowed<M> {}

impl<M: Managed> Drop for Borrowed<M> {
    fn drop(&mut self) {
        // SAFETY: the structure is valid until its deleter is called, which is ours to do once.
        unsafe { (*self.0).deleter().inspect(|delete| delete(self.0)) };
    }
}

impl Import {
    /// The inner error is for a tensor that the engine cannot take.
    pub fn of(capsule: &Bound<'_, PyAny>) -> PyResult<Result<Self>> {
        let taken = take::<Versioned>(capsule).or_else(|| take::<Unversioned>(capsule));
        taken.ok_or_else(|| PyTypeError::new_err("expected `__dlpack__` to give an unused capsule"))
    }

    pub fn ty(&self) -> &TensorType {
        match self {
            Self::Contiguous(tensor) => tensor.ty(),
            Self::Strided(_, layout) => &layout.ty,
        }
    }

    pub fn place(&self) -> Place {
        let (Self::Contiguous(tensor) | Self::Strided(tensor, _)) = self;
        tensor.place()
    }

    /// A row-major copy on the host.
    pub fn to_array(&self, runtime: &Runtime) -> Result<Array> {
        match self {
            Self::Contiguous(tensor) => runtime.download(tensor),
            Self::Strided(span, layout) => layout.gather(runtime.bring(span, Place::Cpu)?.bytes()?),
        }
    }
}

/// `None` unless the object is a capsule with an `M`.
fn take<M: Managed>(capsule: &Bound<'_, PyAny>) -> Option<Result<Import>> {
    let capsule = capsule.as_ptr();
    // SAFETY: the name vouches for the contents, and renaming the capsule makes them ours.
    unsafe {
        if ffi::PyCapsule_IsValid(capsule, M::FRESH.as_ptr()) == 0 {
            return None;
        }
        let managed = ffi::PyCapsule_GetPointer(capsule, M::FRESH.as_ptr()).cast::<M>();
        ffi::PyCapsule_SetName(capsule, M::USED.as_ptr());
        Some(borrow(Borrowed(managed)))
    }
}

fn borrow<M: Managed>(borrowed: Borrowed<M>) -> Result<Import> {
    // SAFETY: the structure is valid while the borrowed lasts.
    let Some(description) = unsafe { &*borrowed.0 }.description() else { bail!("expected DLPack 1") };
    let place = match description.device_type {
        sys::CPU | sys::PINNED_HOST => Place::Cpu,
        sys::CUDA | sys::CUDA_MANAGED => Place::Cuda(description.device_index as usize),
        other => bail!("expected a tensor on the cpu or on cuda, but its DLPack device type is {other}"),
    };
    let (ty, address, strides) = (tensor_type(description)?, description.address(), description.strides());
    if description.is_row_major() {
        // SAFETY: the borrowed keeps the elements alive. The engine never writes to a borrowed blob that is no link.
        let memory = unsafe { Memory::new(address, ty.bytes(), borrowed) };
        return Tensor::borrowing(memory, place, ty).map(Import::Contiguous);
    }
    let Some(layout) = Layout::new(ty, strides).filter(|layout| layout.first <= address) else {
        bail!("the strides {strides:?} reach beyond any memory");
    };
    // SAFETY: the tensor is kept until the memory is dropped, and what lies between its elements is of its allocation.
    let memory = unsafe { Memory::new(address - layout.first, layout.span, borrowed) };
    let span = Tensor::borrowing(memory, place, TensorType::new(DType::U8, &[layout.span]))?;
    Ok(Import::Strided(span, layout))
}

fn tensor_type(description: &Description) -> Result<TensorType> {
    let dtype = DType::ALL.into_iter().find(|&dtype| Element::from(dtype) == description.element);
    let dtype = dtype.ok_or_else(|| {
        Error::invalid(format_args!("expected one of the types {}", DType::ALL.map(DType::name).join(", ")))
    })?;
    let shape: Vec<usize> = description.shape().iter().map(|&size| size as usize).collect();
    Ok(TensorType::checked(dtype, &shape)?)
}
