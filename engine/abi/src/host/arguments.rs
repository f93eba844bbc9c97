//! The members that read an operator's definition.

use std::ptr;

use ritornello_core::proto::{Argument, text};
use ritornello_core::{CheckedOp, Error, Result, Schema};

use super::{PluginCall, attempt};
use crate::sys::{Rito, Text};
use crate::{convert, declaration};

impl<'a> PluginCall<'a, '_> {
    fn op(&self) -> Result<&'a CheckedOp> {
        self.op.ok_or_else(|| Error::invalid("there is no operator while a plugin loads"))
    }
}

/// Reads from an argument, if the operator has it.
///
/// # Safety
/// As for a member.
unsafe fn read<T>(
    rito: *mut Rito,
    name: Text,
    field: impl FnOnce(&mut PluginCall<'_, '_>, &Argument) -> Option<T>,
) -> Option<T> {
    // SAFETY: `rito` is the table of a call in progress, and `name` is a C string or null.
    let found = unsafe {
        attempt(rito, |call| Ok(call.op()?.argument(convert::text(name)?).and_then(|arg| field(call, arg))))
    };
    found.ok().flatten()
}

fn nth<'a, T>(single: &'a Option<T>, list: &'a [T], index: i64) -> Option<&'a T> {
    single.iter().chain(list).nth(usize::try_from(index).ok()?)
}

pub unsafe extern "C" fn definition(rito: *mut Rito) -> Text {
    let print = |call: &mut PluginCall<'_, '_>| {
        call.lend_text(text::print(call.op()?.def()).map_err(Error::invalid)?)
    };
    // SAFETY: the plugin passes back the table of the call in progress.
    unsafe { attempt(rito, print) }.unwrap_or(ptr::null())
}

pub unsafe extern "C" fn schema(rito: *mut Rito) -> Text {
    let print = |call: &mut PluginCall<'_, '_>| {
        let mut schema = Schema::clone(call.op()?.schema());
        schema.samples.clear();
        call.lend_text(declaration::print(&schema)?)
    };
    // SAFETY: the plugin passes back the table of the call in progress.
    unsafe { attempt(rito, print) }.unwrap_or(ptr::null())
}

pub unsafe extern "C" fn argument_length(rito: *mut Rito, name: Text) -> i64 {
    let length = |arg: &Argument| {
        let is_single = arg.f.is_some() || arg.i.is_some() || arg.s.is_some();
        usize::from(is_single) + arg.floats.len() + arg.ints.len() + arg.strings.len()
    };
    // SAFETY: the plugin passes its table, and a C string or null as the name.
    unsafe { read(rito, name, |_, arg| Some(length(arg) as i64)) }.unwrap_or(0)
}

pub unsafe extern "C" fn int_argument(rito: *mut Rito, name: Text, index: i64) -> i64 {
    // SAFETY: the plugin passes its table, and a C string or null as the name.
    unsafe { read(rito, name, |_, arg| nth(&arg.i, &arg.ints, index).copied()) }.unwrap_or(0)
}

pub unsafe extern "C" fn float_argument(rito: *mut Rito, name: Text, index: i64) -> f64 {
    let float = |arg: &Argument| {
        let integer = || nth(&arg.i, &arg.ints, index).map(|&value| value as f64);
        nth(&arg.f, &arg.floats, index).map(|&value| f64::from(value)).or_else(integer)
    };
    // SAFETY: the plugin passes its table, and a C string or null as the name.
    unsafe { read(rito, name, |_, arg| float(arg)) }.unwrap_or(0.0)
}

pub unsafe extern "C" fn text_argument(rito: *mut Rito, name: Text, index: i64) -> Text {
    // SAFETY: the plugin passes its table, and a C string or null as the name.
    unsafe { read(rito, name, |call, arg| call.lend_text(nth(&arg.s, &arg.strings, index)?.clone()).ok()) }
        .unwrap_or(ptr::null())
}
