//! The structures of DLPack 1, and the capsules that carry them.

use std::ffi::{CStr, c_int, c_void};

use pyo3::ffi::PyObject;
use ritornello::DType;
use ritornello_core::device::Address;

pub const CPU: i32 = 1;
pub const CUDA: i32 = 2;
pub const PINNED_HOST: i32 = 3;
pub const CUDA_MANAGED: i32 = 13;

/// The flag of a tensor that was copied for its consumer.
pub const IS_COPIED: u64 = 2;

#[repr(C)]
pub struct Description {
    pub data: *mut c_void,
    pub device_type: i32,
    pub device_index: i32,
    pub rank: i32,
    pub element: Element,
    pub shape: *const i64,
    /// In elements. Null means row-major.
    pub strides: *const i64,
    pub byte_offset: u64,
}

impl Description {
    pub fn address(&self) -> Address {
        self.data.expose_provenance() + self.byte_offset as usize
    }

    pub fn bytes(&self) -> usize {
        let Element { bits, lanes, .. } = self.element;
        self.shape().iter().product::<i64>() as usize * usize::from(bits) * usize::from(lanes) / 8
    }

    pub fn shape(&self) -> &[i64] {
        self.axes(self.shape)
    }

    pub fn strides(&self) -> &[i64] {
        self.axes(self.strides)
    }

    pub fn is_row_major(&self) -> bool {
        self.is_dense(0..self.strides().len()) || self.shape().contains(&0)
    }

    /// Whether it is not row-major, but would be with its first two axes swapped.
    pub fn is_batch_major(&self) -> bool {
        !self.is_row_major()
            && self.rank >= 2
            && self.is_dense([1, 0].into_iter().chain(2..self.shape().len()))
    }

    /// Whether the elements lie without gaps, with the axes in this order from the outermost.
    fn is_dense(&self, order: impl DoubleEndedIterator<Item = usize>) -> bool {
        let mut axes = order.rev().map(|axis| (self.shape()[axis], self.strides()[axis]));
        axes.try_fold(1, |dense, (size, stride)| (size == 1 || stride == dense).then(|| dense * size))
            .is_some()
    }

    fn axes(&self, first: *const i64) -> &[i64] {
        match self.rank {
            // SAFETY: a description's shape and strides have a number for each axis.
            rank @ 1.. if !first.is_null() => unsafe { std::slice::from_raw_parts(first, rank as usize) },
            _ => &[],
        }
    }
}

#[repr(C)]
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Element {
    code: u8,
    bits: u8,
    lanes: u16,
}

impl From<DType> for Element {
    fn from(dtype: DType) -> Self {
        let code = match dtype {
            DType::I8 | DType::I16 | DType::I32 | DType::I64 => 0,
            DType::U8 | DType::U16 | DType::U32 => 1,
            DType::F16 | DType::F32 | DType::F64 => 2,
            DType::BF16 => 4,
            DType::Bool => 6,
            other => unreachable!("{other} has no DLPack code"),
        };
        Self { code, bits: 8 * dtype.size() as u8, lanes: 1 }
    }
}

impl From<Element> for i32 {
    fn from(Element { code, bits, lanes }: Element) -> Self {
        Self::from(lanes) << 16 | Self::from(bits) << 8 | Self::from(code)
    }
}

/// Describes a tensor until Python runs again. Returns 0, or else has set an exception.
pub type Describe = unsafe extern "C" fn(*mut PyObject, *mut Description) -> c_int;

/// The start of the C functions that a library offers for its tensors.
#[repr(C)]
pub struct Table {
    version: [u32; 2],
    /// For an earlier major version, or null.
    earlier: *const Table,
    owning: [*const c_void; 3],
    describe: Option<Describe>,
}

impl Table {
    pub const CAPSULE: &CStr = c"dlpack_exchange_api";

    /// # Safety
    /// `table` is of any version. All versions share the first two fields.
    pub unsafe fn describe(mut table: *const Self) -> Option<Describe> {
        // SAFETY: the caller gives a table of the library, which lives as long as the process, as do those it links to.
        unsafe {
            while !table.is_null() && (*table).version[0] != 1 {
                table = (*table).earlier;
            }
            table.as_ref()?.describe
        }
    }
}

pub type Deleter<M> = unsafe extern "C" fn(*mut M);

/// A description with the means to free it, in either of DLPack's two layouts.
pub trait Managed: Sized + 'static {
    /// The name of a capsule that holds one.
    const FRESH: &CStr;
    /// Its name once a consumer has taken over the duty to free it.
    const USED: &CStr;

    fn new(description: Description, flags: u64, context: *mut c_void, deleter: Deleter<Self>) -> Self;

    /// `None` if it is of a later major version, whose layout may differ.
    fn description(&self) -> Option<&Description>;

    fn context(&self) -> *mut c_void;

    fn deleter(&self) -> Option<Deleter<Self>>;
}

#[repr(C)]
pub struct Unversioned {
    description: Description,
    context: *mut c_void,
    deleter: Option<Deleter<Self>>,
}

#[repr(C)]
pub struct Versioned {
    version: [u32; 2],
    context: *mut c_void,
    deleter: Option<Deleter<Self>>,
    flags: u64,
    description: Description,
}

impl Managed for Unversioned {
    const FRESH: &CStr = c"dltensor";
    const USED: &CStr = c"used_dltensor";

    fn new(description: Description, _: u64, context: *mut c_void, deleter: Deleter<Self>) -> Self {
        Self { description, context, deleter: Some(deleter) }
    }

    fn description(&self) -> Option<&Description> {
        Some(&self.description)
    }

    fn context(&self) -> *mut c_void {
        self.context
    }

    fn deleter(&self) -> Option<Deleter<Self>> {
        self.deleter
    }
}

impl Managed for Versioned {
    const FRESH: &CStr = c"dltensor_versioned";
    const USED: &CStr = c"used_dltensor_versioned";

    fn new(description: Description, flags: u64, context: *mut c_void, deleter: Deleter<Self>) -> Self {
        Self { version: [1, 0], context, deleter: Some(deleter), flags, description }
    }

    fn description(&self) -> Option<&Description> {
        (self.version[0] == 1).then_some(&self.description)
    }

    fn context(&self) -> *mut c_void {
        self.context
    }

    fn deleter(&self) -> Option<Deleter<Self>> {
        self.deleter
    }
}
