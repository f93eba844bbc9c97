//! Pointers from C, with errors that name the parameter.

use std::mem::MaybeUninit;
use std::ptr::null_mut;

use ritornello::{Error, Result};
use ritornello_abi::convert;
use ritornello_abi::sys::{Status, Text};

use crate::error::status;

/// Where a call puts a result.
pub type Out<'a, T> = Option<&'a mut MaybeUninit<T>>;

/// What a pointer points to.
pub fn required<T>(parameter: &str, pointer: Option<T>) -> Result<T> {
    pointer.ok_or_else(|| Error::invalid("expected a pointer, but got NULL").within(parameter))
}

/// # Safety
/// Unless it is null, `text` is a C string that outlives `'a`.
pub unsafe fn text<'a>(parameter: &str, text: Text) -> Result<&'a str> {
    // SAFETY: `convert::text` refuses null, and anything else is a C string that outlives `'a`.
    unsafe { convert::text(text) }.map_err(|error| error.within(parameter))
}

/// # Safety
/// Unless it is null, `start` points to `length` elements that outlive `'a`.
pub unsafe fn slice<'a, T>(parameter: &str, start: *const T, length: usize) -> Result<&'a [T]> {
    // A negative number that was cast to `size_t` lands here.
    if length > isize::MAX as usize / size_of::<T>() {
        return Err(Error::invalid(format_args!("{length} elements are too many")).within(parameter));
    }
    // SAFETY: `convert::slice` refuses null, and anything else has `length` elements, which fit an `isize`.
    unsafe { convert::slice(start, length) }.map_err(|error| error.within(parameter))
}

/// Hands the caller a new object, or null after a failure.
pub fn create<T>(parameter: &str, handle: Out<'_, *mut T>, make: impl FnOnce() -> Result<T>) -> Status {
    status(|| {
        let handle = required(parameter, handle)?.write(null_mut());
        *handle = Box::into_raw(Box::new(make()?));
        Ok(())
    })
}

/// Takes back what [`create`] handed out.
pub fn free<T>(object: Option<Box<T>>) {
    status(|| {
        drop(object);
        Ok(())
    });
}
