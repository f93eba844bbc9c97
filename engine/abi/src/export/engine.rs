//! The `Rito` of one callback, as a plugin in Rust uses it.

use std::marker::PhantomData;
use std::ptr;
use std::sync::Arc;

use ritornello_core::device::Place;
use ritornello_core::proto::{OperatorDef, text};
use ritornello_core::{CheckedOp, Error, Options, Result, Schema};

use crate::{convert, sys};

/// The engine, for the length of one callback.
#[derive(Clone, Copy)]
pub struct Engine<'a> {
    pub(super) rito: *mut sys::Rito,
    callback: PhantomData<&'a ()>,
}

/// Calls a member of the table. The arguments must be as the header describes.
macro_rules! member {
    ($engine:expr, $name:ident($($argument:expr),*)) => {
        ((*$engine.rito).$name)($engine.rito, $($argument),*)
    };
}
pub(super) use member;

impl Engine<'_> {
    /// Does a callback's work, and reports its error or panic.
    ///
    /// # Safety
    /// `rito` is the argument of a callback in progress.
    pub unsafe fn answer(rito: *mut sys::Rito, work: impl FnOnce(Engine<'_>) -> Result<()>) -> sys::Status {
        let engine = Engine { rito, callback: PhantomData };
        let Err(error) = convert::catching(|| work(engine)) else { return sys::OK };
        // SAFETY: the message is a C string.
        unsafe { member!(engine, fail(convert::status(&error), convert::c_message(&error).as_ptr())) }
    }

    /// Reads a member that is not a function of the call.
    pub(super) fn field<T>(self, read: impl FnOnce(&sys::Rito) -> T) -> T {
        // SAFETY: the table outlives the callback.
        read(unsafe { &*self.rito })
    }

    pub(super) fn log(self) -> unsafe extern "C" fn(i32, sys::Text) {
        self.field(|rito| rito.log)
    }

    pub(super) fn place(self) -> Result<Place> {
        self.field(|rito| convert::place(rito.device, rito.device_index))
    }

    /// Why the last member failed.
    pub(super) fn failure(self) -> Error {
        let mut message = ptr::null();
        // SAFETY: the engine writes a C string that outlives the callback.
        unsafe {
            let status = member!(self, last_failure(&raw mut message));
            convert::error(status, convert::message(message))
        }
    }

    pub(super) fn check(self, status: sys::Status) -> Result<()> {
        if status == sys::OK { Ok(()) } else { Err(self.failure()) }
    }

    /// The tensor that a member fills in, starting from `tensor`.
    pub(super) fn filled(
        self,
        mut tensor: sys::Tensor,
        fill: impl FnOnce(*mut sys::Tensor) -> sys::Status,
    ) -> Result<sys::Tensor> {
        self.check(fill(&raw mut tensor)).map(|()| tensor)
    }

    /// A copy of a string that a member returned.
    ///
    /// # Safety
    /// `text` is such a string.
    pub(super) unsafe fn text(self, text: sys::Text) -> Result<String> {
        // SAFETY: a member returns null or a C string that outlives the callback.
        if text.is_null() { Err(self.failure()) } else { unsafe { convert::text(text) }.map(String::from) }
    }

    pub(super) fn definition(self) -> Result<OperatorDef> {
        // SAFETY: the string comes straight from a member.
        text::parse_message(&unsafe { self.text(member!(self, definition())) }?).map_err(Error::invalid)
    }

    /// The operator that the callback is about.
    pub(super) fn op(self, schema: &Arc<Schema>) -> Result<CheckedOp> {
        let precision = convert::dtype(self.field(|rito| rito.float_type))?;
        let options = Options { device: Some(self.place()?), precision, ..Options::default() };
        Ok(CheckedOp::detached(self.definition()?, schema.clone(), options))
    }
}
