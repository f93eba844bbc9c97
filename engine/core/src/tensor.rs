//! Contiguous tensors in some device's memory.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use ritornello_ir::{Array, DType, Element, TensorType};

use crate::device::{Address, Binding, Device, Memory, Place, fresh_stamp};
use crate::{Error, ErrorKind, Result, ensure};

/// A row-major tensor. Clones and views share its memory.
///
/// The engine writes to shared memory only through a [`crate::Blob::Link`]; otherwise it allocates anew.
#[derive(Clone)]
pub struct Tensor {
    storage: Arc<Storage>,
    /// In bytes.
    offset: usize,
    ty: TensorType,
}

struct Storage {
    memory: Memory,
    place: Place,
    /// Changes with every write. `None` for a caller's memory, which can change unseen.
    stamp: Option<AtomicU64>,
    constant: bool,
}

impl Tensor {
    /// A tensor with unspecified contents.
    pub fn allocate(device: &dyn Device, ty: TensorType) -> Result<Self> {
        let memory = device.allocate(ty.bytes().max(1))?;
        let stamp = Some(fresh_stamp().into());
        let storage = Storage { memory, place: device.place(), stamp, constant: false };
        Ok(Self { storage: Arc::new(storage), offset: 0, ty })
    }

    /// A copy of an array on a device.
    pub fn from_array(device: &dyn Device, array: &Array) -> Result<Self> {
        let tensor = Self::allocate(device, array.ty().clone())?;
        // SAFETY: the tensor was just allocated on this device with the array's size.
        unsafe { device.upload(array.bytes(), tensor.address())? };
        Ok(tensor)
    }

    /// A tensor over a caller's memory. As a [`crate::Blob::Link`], it must overlap no other blob.
    pub fn borrowing(memory: Memory, place: Place, ty: TensorType) -> Result<Self> {
        ensure!(memory.bytes() >= ty.bytes(), "{ty} does not fit in {} bytes", memory.bytes());
        ensure!(memory.address().is_multiple_of(ty.dtype.size()), "the memory of {ty} is not aligned");
        let storage = Storage { memory, place, stamp: None, constant: false };
        Ok(Self { storage: Arc::new(storage), offset: 0, ty })
    }

    /// Copies the elements to the host, after the work queued on `device`.
    pub fn to_array(&self, device: &dyn Device) -> Result<Array> {
        let exhausted = || Error::new(ErrorKind::OutOfMemory, format_args!("no host memory for {}", self.ty));
        let copy =
            |bytes: &[u8]| Array::from_bytes(self.dtype(), self.shape(), bytes).map_err(|_| exhausted());
        if let Ok(bytes) = self.bytes() {
            return copy(bytes);
        }
        let mut bytes = bytemuck::try_zeroed_vec(self.ty.bytes()).map_err(|()| exhausted())?;
        self.download(device, &mut bytes)?;
        copy(&bytes)
    }

    /// As [`to_array`](Self::to_array), into the caller's memory.
    pub fn download(&self, device: &dyn Device, to: &mut [u8]) -> Result<()> {
        ensure!(device.place() == self.place(), "the tensor is on {}, not {}", self.place(), device.place());
        ensure!(to.len() == self.ty.bytes(), "{} does not take {} bytes", self.ty, to.len());
        // SAFETY: the tensor is on this device and has that many bytes.
        unsafe { device.download(self.address(), to) }
    }

    /// The element type and shape.
    pub fn ty(&self) -> &TensorType {
        &self.ty
    }

    /// The element type.
    pub fn dtype(&self) -> DType {
        self.ty.dtype
    }

    /// The sizes of the axes.
    pub fn shape(&self) -> &[usize] {
        &self.ty.shape
    }

    /// The device whose memory holds the elements.
    pub fn place(&self) -> Place {
        self.storage.place
    }

    /// Where the first element is.
    pub fn address(&self) -> Address {
        self.storage.memory.address() + self.offset
    }

    /// The bytes of a tensor on the host.
    pub fn bytes(&self) -> Result<&[u8]> {
        ensure!(self.place() == Place::Cpu, "expected a tensor on the cpu, but it is on {}", self.place());
        if self.ty.bytes() == 0 {
            return Ok(bytemuck::cast_slice::<u64, u8>(&[]));
        }
        // SAFETY: `Memory` promises initialised host bytes while the storage lives, and views stay inside it.
        Ok(unsafe { std::slice::from_raw_parts(self.address() as *const u8, self.ty.bytes()) })
    }

    /// The elements of a tensor on the host, which must be of type `T`.
    pub fn values<T: Element>(&self) -> Result<&[T]> {
        ensure!(self.dtype() == T::DTYPE, "expected {} values, but got {}", T::DTYPE, self.ty);
        bytemuck::checked::try_cast_slice(self.bytes()?).map_err(Error::invalid)
    }

    /// A view of a range along the first axis.
    pub fn rows(&self, range: Range<usize>) -> Result<Self> {
        let inside = self.shape().first().is_some_and(|&rows| range.start <= range.end && range.end <= rows);
        ensure!(inside, "rows {range:?} are outside {}", self.ty);
        let mut view = self.clone();
        view.offset += range.start * self.shape()[1..].iter().product::<usize>() * self.dtype().size();
        view.ty.shape[0] = range.len();
        Ok(view)
    }

    /// A view of the same elements under another shape.
    pub fn reshape(&self, shape: &[usize]) -> Result<Self> {
        let ty = TensorType::checked(self.dtype(), shape)?;
        ensure!(ty.count() == self.ty.count(), "cannot reshape {} to {shape:?}", self.ty);
        Ok(Self { ty, ..self.clone() })
    }

    /// Whether the two tensors have a byte in common.
    pub fn overlaps(&self, other: &Self) -> bool {
        let end = |tensor: &Self| tensor.address() + tensor.ty.bytes();
        self.place() == other.place() && self.address().max(other.address()) < end(self).min(end(other))
    }

    /// Whether the engine can write to the tensor without anyone else seeing it.
    pub fn is_exclusive(&self) -> bool {
        Arc::strong_count(&self.storage) == 1 && self.storage.stamp.is_some() && !self.storage.constant
    }

    /// Whether this is the engine's only view of a caller's memory.
    pub(crate) fn is_sole_borrower(&self) -> bool {
        Arc::strong_count(&self.storage) == 1 && self.storage.stamp.is_none()
    }

    /// Whether the contents never change.
    pub fn is_constant(&self) -> bool {
        self.storage.constant
    }

    /// Promises that the contents never change, if nothing else shares the memory.
    pub(crate) fn freeze(&mut self) {
        if let Some(storage) = Arc::get_mut(&mut self.storage) {
            storage.constant = storage.stamp.is_some();
        }
    }

    /// The address, and a stamp of the present contents.
    pub fn binding(&self) -> Binding {
        let mark = if self.is_constant() { Binding::CONSTANT } else { 0 };
        let stamp = self.storage.stamp.as_ref().map(|stamp| stamp.load(Ordering::Relaxed) | mark);
        Binding { address: self.address(), stamp }
    }

    /// Records that the contents change.
    pub(crate) fn touch(&self) {
        if let Some(stamp) = &self.storage.stamp {
            stamp.store(fresh_stamp(), Ordering::Relaxed);
        }
    }
}

impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} on {}", self.ty, self.place())
    }
}
