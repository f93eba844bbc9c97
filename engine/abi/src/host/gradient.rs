//! The members that emit gradient operators.

use std::ptr;

use ritornello_core::gradient::GradientMaker;
use ritornello_core::proto::{OperatorDef, text};
use ritornello_core::{Error, Result, bail};

use super::{PluginCall, Stage, attempt, misplaced, serve};
use crate::convert;
use crate::sys::{self, Rito, Status, Text};

impl<'g> PluginCall<'_, 'g> {
    fn maker(&mut self) -> Result<&mut GradientMaker<'g>> {
        match &mut self.stage {
            Stage::Gradient(maker) => Ok(maker),
            _ => misplaced("gradient"),
        }
    }

    /// # Safety
    /// `names` points to `count` strings, each of which may be null.
    unsafe fn names(&self, names: *const Text, count: usize) -> Result<Vec<String>> {
        let name = |&name: &Text| match name.is_null() {
            true => Err(self.earlier_failure("expected a blob's name, but got NULL")),
            // SAFETY: each name that is not null is a C string, which is copied here.
            false => unsafe { convert::text(name) }.map(String::from),
        };
        // SAFETY: the caller has `count` pointers at `names`.
        unsafe { convert::slice(names, count) }?.iter().map(name).collect()
    }
}

pub unsafe extern "C" fn has_gradient(rito: *mut Rito, output: i32) -> i32 {
    // SAFETY: the plugin passes back the table of the call in progress.
    unsafe { attempt(rito, |call| Ok(call.maker()?.has_output_gradient(convert::size(output)?))) }
        .map_or(0, i32::from)
}

pub unsafe extern "C" fn blob(rito: *mut Rito, role: i32, index: i32) -> Text {
    let name = |call: &mut PluginCall<'_, '_>| {
        let (maker, index) = (call.maker()?, convert::size(index)?);
        let name = match role {
            sys::INPUT => maker.input(index),
            sys::OUTPUT => maker.output(index),
            sys::INPUT_GRADIENT => maker.input_gradient(index),
            sys::OUTPUT_GRADIENT => maker.output_gradient(index),
            _ => bail!("{role} is not the role of a blob"),
        };
        call.lend_text(name?)
    };
    // SAFETY: the plugin passes back the table of the call in progress.
    unsafe { attempt(rito, name) }.unwrap_or(ptr::null())
}

pub unsafe extern "C" fn emit(
    rito: *mut Rito,
    kind: Text,
    inputs: *const Text,
    input_count: usize,
    outputs: *const Text,
    output_count: usize,
    fields: Text,
) -> Status {
    // SAFETY: the plugin passes its table, C strings, and two lists of them with their true lengths.
    unsafe {
        serve(rito, |call| {
            let (input, output) = (call.names(inputs, input_count)?, call.names(outputs, output_count)?);
            let (kind, maker) = (convert::text(kind)?, call.maker()?);
            if fields.is_null() {
                maker.emit_with_arguments(kind, &input, &output);
            } else {
                let fields = text::parse_message(convert::text(fields)?).map_err(Error::invalid)?;
                maker.emit(OperatorDef { r#type: Some(kind.into()), input, output, ..fields });
            }
            Ok(())
        })
    }
}
