//! The members that build a lowering. A `RitoValue` is the index of a node.

use ritornello_core::ir::Value;
use ritornello_core::{Lowering, Result};

use super::{PluginCall, Stage, attempt, get, misplaced, put, serve};
use crate::sys::{self, Rito, Status, Text};
use crate::{convert, primitive};

impl<'a, 'g> PluginCall<'a, 'g> {
    fn lowering(&self) -> Result<&'a Lowering<'g>> {
        match self.stage {
            Stage::Lower { op, .. } => Ok(op),
            _ => misplaced("lower"),
        }
    }

    fn value(&self, handle: sys::Value) -> Result<Value<'g>> {
        let graph = self.lowering()?.graph();
        let id = usize::try_from(handle).ok().filter(|&id| id < graph.size());
        id.map(|id| graph.value(id)).ok_or_else(|| self.earlier_failure("a value is not of this lowering"))
    }
}

/// [`attempt`] for the members that return a value.
///
/// # Safety
/// As for [`attempt`].
unsafe fn build(
    rito: *mut Rito,
    work: impl for<'g> FnOnce(&PluginCall<'_, 'g>) -> Result<Value<'g>>,
) -> sys::Value {
    // SAFETY: `rito` is the table of a call in progress, which is all that `attempt` needs.
    unsafe { attempt(rito, |call| Ok(work(call)?.id() as sys::Value)) }.unwrap_or(-1)
}

pub unsafe extern "C" fn apply(
    rito: *mut Rito,
    name: Text,
    operands: *const sys::Value,
    operand_count: usize,
    integers: *const i64,
    integer_count: usize,
) -> sys::Value {
    // SAFETY: the plugin passes its table, a C string, and two lists with their true lengths.
    unsafe {
        build(rito, |call| {
            let operands = convert::slice(operands, operand_count)?.iter().map(|&handle| call.value(handle));
            let (name, operands) = (convert::text(name)?, operands.collect::<Result<Vec<_>>>()?);
            primitive::apply(call.lowering()?, name, &operands, convert::slice(integers, integer_count)?)
                .map_err(|error| if name == "input" { error } else { error.within(format_args!("{name:?}")) })
        })
    }
}

pub unsafe extern "C" fn number(rito: *mut Rito, dtype: i32, value: f64) -> sys::Value {
    // SAFETY: the plugin passes back the table of the call in progress.
    unsafe { build(rito, |call| Ok(call.lowering()?.graph().scalar(convert::dtype(dtype)?, value))) }
}

pub unsafe extern "C" fn literal(rito: *mut Rito, tensor: *const sys::Tensor) -> sys::Value {
    // SAFETY: the plugin passes its table, and null or a tensor whose shape and data are on the host.
    unsafe { build(rito, |call| Ok(call.lowering()?.graph().literal(convert::array(get(tensor)?)?))) }
}

pub unsafe extern "C" fn type_of(rito: *mut Rito, value: sys::Value, tensor: *mut sys::Tensor) -> Status {
    // SAFETY: the plugin passes its table, and room for a tensor or null.
    unsafe { serve(rito, |call| put(tensor, call.lend_type(&call.value(value)?.ty()))) }
}

pub unsafe extern "C" fn evaluate(rito: *mut Rito, value: sys::Value, tensor: *mut sys::Tensor) -> Status {
    // SAFETY: the plugin passes its table, and room for a tensor or null.
    unsafe { serve(rito, |call| put(tensor, call.lend_array(&call.lowering()?.known(call.value(value)?)?))) }
}

pub unsafe extern "C" fn require(
    rito: *mut Rito,
    condition: sys::Value,
    culprit: sys::Value,
    message: Text,
) -> Status {
    // SAFETY: the plugin passes its table, and a C string or null as the message.
    unsafe {
        serve(rito, |call| {
            let (condition, culprit) = (call.value(condition)?, call.value(culprit)?);
            Ok(condition.graph().require(condition, culprit, convert::text(message)?)?)
        })
    }
}

pub unsafe extern "C" fn result(rito: *mut Rito, value: sys::Value) -> Status {
    // SAFETY: the plugin passes back the table of the call in progress.
    unsafe {
        serve(rito, |call| {
            let value = call.value(value)?;
            if let Stage::Lower { results, .. } = &mut call.stage {
                results.push(value);
            }
            Ok(())
        })
    }
}
