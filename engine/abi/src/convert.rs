//! The engine's small types as the header numbers them, and C's strings and arrays as Rust's.

use std::any::Any;
use std::ffi::{CStr, CString};
use std::panic::{AssertUnwindSafe, catch_unwind};

use ritornello_core::device::{DeviceKind, Place};
use ritornello_core::ir::{Array, DType, TensorType};
use ritornello_core::{Error, ErrorKind, Result, bail, ensure};

use crate::sys;

/// From `RITO_F32` on.
const DTYPES: [DType; DType::ALL.len()] = {
    use DType::*;
    [F32, F64, F16, BF16, I32, I64, U8, Bool, I8, I16, U16, U32]
};

const FAILURES: [(sys::Status, ErrorKind); 4] = [
    (sys::INVALID, ErrorKind::Invalid),
    (sys::DECLINED, ErrorKind::Declined),
    (sys::DEVICE_FAILED, ErrorKind::Device),
    (sys::OUT_OF_MEMORY, ErrorKind::OutOfMemory),
];

pub fn dtype_code(dtype: DType) -> i32 {
    (1..).zip(DTYPES).find(|&(_, known)| known == dtype).map_or(0, |(code, _)| code)
}

pub fn dtype(code: impl Into<i64>) -> Result<DType> {
    let code = code.into();
    let found = (1..).zip(DTYPES).find(|&(known, _)| known == code);
    found.map(|(_, dtype)| dtype).ok_or_else(|| Error::invalid(format_args!("{code} is not an element type")))
}

pub fn status(error: &Error) -> sys::Status {
    FAILURES.iter().find(|(_, kind)| *kind == error.kind()).map_or(sys::INVALID, |&(status, _)| status)
}

pub fn error(status: sys::Status, message: impl std::fmt::Display) -> Error {
    let kind =
        FAILURES.iter().find(|(known, _)| *known == status).map_or(ErrorKind::Invalid, |&(_, kind)| kind);
    Error::new(kind, message)
}

pub fn device_code(kind: DeviceKind) -> i32 {
    if kind == DeviceKind::Cuda { sys::CUDA } else { sys::CPU }
}

pub fn place(device: i32, index: i32) -> Result<Place> {
    match device {
        sys::CPU => Ok(Place::Cpu),
        sys::CUDA => Ok(Place::Cuda(size(index)?)),
        _ => bail!("expected RITO_CPU or RITO_CUDA, but got device {device}"),
    }
}

pub fn size(number: impl Into<i64>) -> Result<usize> {
    let number = number.into();
    usize::try_from(number)
        .map_err(|_| Error::invalid(format_args!("expected a size or an index, but got {number}")))
}

pub fn sizes(numbers: &[i64]) -> Result<Vec<usize>> {
    numbers.iter().map(|&number| size(number)).collect()
}

pub fn integers(sizes: &[usize]) -> Vec<i64> {
    sizes.iter().map(|&size| size as i64).collect()
}

/// A tensor without data, which borrows `shape`.
pub fn describe(dtype: DType, shape: &[i64]) -> sys::Tensor {
    let (rank, count) = (shape.len() as i32, shape.iter().product());
    sys::Tensor { dtype: dtype_code(dtype), rank, shape: shape.as_ptr(), count, ..sys::Tensor::NONE }
}

/// # Safety
/// The tensor's shape has `rank` elements.
pub unsafe fn tensor_type(tensor: &sys::Tensor) -> Result<TensorType> {
    // SAFETY: the caller gives a shape of `rank` elements, which are copied here.
    let shape = sizes(unsafe { slice(tensor.shape, size(tensor.rank)?)? })?;
    Ok(TensorType::checked(dtype(tensor.dtype)?, &shape)?)
}

/// # Safety
/// The tensor's shape and data are valid on the host.
pub unsafe fn array(tensor: &sys::Tensor) -> Result<Array> {
    // SAFETY: the caller gives a valid shape, and host data for as many bytes as that shape takes.
    unsafe {
        let ty = tensor_type(tensor)?;
        Ok(Array::from_bytes(ty.dtype, &ty.shape, slice(tensor.data.cast(), ty.bytes())?)?)
    }
}

/// # Safety
/// Unless it is null, `start` points to `length` elements that outlive `'a`.
pub unsafe fn slice<'a, T>(start: *const T, length: usize) -> Result<&'a [T]> {
    if length == 0 {
        return Ok(&[]);
    }
    ensure!(!start.is_null(), "expected {length} elements, but got NULL");
    // SAFETY: `start` is not null, so the caller has `length` elements there for `'a`.
    Ok(unsafe { std::slice::from_raw_parts(start, length) })
}

/// # Safety
/// Unless it is null, `text` is a C string that outlives `'a`.
pub unsafe fn text<'a>(text: sys::Text) -> Result<&'a str> {
    ensure!(!text.is_null(), "expected a string, but got NULL");
    // SAFETY: `text` is not null, so it is a C string that outlives `'a`.
    let text = unsafe { CStr::from_ptr(text) };
    text.to_str().map_err(|_| Error::invalid(format_args!("{text:?} is not UTF-8")))
}

/// Like [`text`], for a message, which is worth having even if it is damaged.
///
/// # Safety
/// As for [`text`].
pub unsafe fn message(text: sys::Text) -> String {
    // SAFETY: where `text` is not null it is a C string, which is copied here.
    if text.is_null() { String::new() } else { unsafe { CStr::from_ptr(text) }.to_string_lossy().into() }
}

pub fn c_text(text: impl Into<Vec<u8>>) -> Result<CString> {
    CString::new(text).map_err(|_| Error::invalid("a string with a NUL byte cannot pass to or from a plugin"))
}

pub fn c_message(message: impl ToString) -> CString {
    CString::new(message.to_string().replace('\0', "\\0")).unwrap_or_default()
}

/// Turns a panic into an error, since one that reached C would end the process.
pub fn catching<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    let words = |payload: &(dyn Any + Send)| {
        let literal = payload.downcast_ref::<&str>().map(|&words| words.to_owned());
        literal.or_else(|| payload.downcast_ref::<String>().cloned()).unwrap_or_default()
    };
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|payload| bail!("it panicked: {}", words(&*payload)))
}
