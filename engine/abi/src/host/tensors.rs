//! The members that hand out tensors.

use std::ptr;
use std::sync::Arc;

use ritornello_core::ir::{Array, TensorType};
use ritornello_core::{Error, Output, Result};

use super::{PluginCall, Stage, get, put, serve};
use crate::convert;
use crate::sys::{self, Rito, Status};

/// A `RitoOwner`: what the pointers of one `RitoTensor` lead into.
pub(super) struct Lent {
    shape: Vec<i64>,
    _memory: Box<dyn Send + Sync>,
}

impl PluginCall<'_, '_> {
    fn lend(&mut self, ty: &TensorType, address: usize, memory: impl Send + Sync + 'static) -> sys::Tensor {
        let lent = Lent { shape: convert::integers(&ty.shape), _memory: Box::new(memory) };
        let lent = self.tensors.push_mut(Arc::new(lent));
        let (data, owner) = (ptr::with_exposed_provenance_mut(address), Arc::as_ptr(lent).cast());
        sys::Tensor { data, owner, ..convert::describe(ty.dtype, &lent.shape) }
    }

    pub(super) fn lend_type(&mut self, ty: &TensorType) -> sys::Tensor {
        self.lend(ty, 0, ())
    }

    pub(super) fn lend_array(&mut self, array: &Array) -> sys::Tensor {
        self.lend(array.ty(), array.bytes().as_ptr().expose_provenance(), array.clone())
    }

    fn lend_output(&mut self, output: Output) -> sys::Tensor {
        self.lend(&TensorType::clone(&output), output.address(), output)
    }

    fn input(&mut self, index: usize) -> Result<sys::Tensor> {
        if let Stage::Infer { inputs, .. } = self.stage {
            let ty = inputs.get(index).ok_or_else(|| absent("input", index))?;
            return Ok(ty.as_ref().map_or(sys::Tensor::NONE, |ty| self.lend_type(ty)));
        }
        let tensor = self.context()?.input(index)?;
        Ok(self.lend(tensor.ty(), tensor.address(), tensor.clone()))
    }

    fn output(&mut self, index: usize, ty: TensorType) -> Result<sys::Tensor> {
        if let Stage::Infer { outputs, .. } = &mut self.stage {
            *outputs.get_mut(index).ok_or_else(|| absent("output", index))? = Some(ty.clone());
            return Ok(self.lend_type(&ty));
        }
        let output = self.context()?.output(index, ty)?;
        Ok(self.lend_output(output))
    }
}

fn absent(role: &str, index: usize) -> Error {
    Error::invalid(format_args!("there is no {role} {index}"))
}

pub unsafe extern "C" fn input(rito: *mut Rito, index: i32, tensor: *mut sys::Tensor) -> Status {
    // SAFETY: the plugin passes its table, and room for a tensor or null.
    unsafe { serve(rito, |call| put(tensor, call.input(convert::size(index)?)?)) }
}

pub unsafe extern "C" fn output(rito: *mut Rito, index: i32, tensor: *mut sys::Tensor) -> Status {
    // SAFETY: the plugin passes its table, and null or a writable tensor whose shape has `rank` elements.
    unsafe {
        serve(rito, |call| match get(tensor)? {
            sys::Tensor { dtype: 0, .. } if matches!(call.stage, Stage::Infer { .. }) => Ok(()),
            wanted => put(tensor, call.output(convert::size(index)?, convert::tensor_type(wanted)?)?),
        })
    }
}

pub unsafe extern "C" fn host_input(rito: *mut Rito, index: i32, tensor: *mut sys::Tensor) -> Status {
    // SAFETY: the plugin passes its table, and room for a tensor or null.
    unsafe {
        serve(rito, |call| {
            let array = call.context()?.host_input(convert::size(index)?)?;
            put(tensor, call.lend_array(&array))
        })
    }
}

pub unsafe extern "C" fn scratch(rito: *mut Rito, tensor: *mut sys::Tensor) -> Status {
    // SAFETY: the plugin passes its table, and null or a writable tensor whose shape has `rank` elements.
    unsafe {
        serve(rito, |call| {
            let memory = call.context()?.scratch(convert::tensor_type(get(tensor)?)?)?;
            put(tensor, call.lend_output(memory))
        })
    }
}

pub unsafe extern "C" fn retain(owner: sys::Owner) {
    if !owner.is_null() {
        // SAFETY: an owner comes from an `Arc<Lent>`, which the call or an earlier `retain` still holds.
        unsafe { Arc::increment_strong_count(owner.cast::<Lent>()) };
    }
}

pub unsafe extern "C" fn release(owner: sys::Owner) {
    if !owner.is_null() {
        // SAFETY: this gives up the count that one `retain` took.
        unsafe { Arc::decrement_strong_count(owner.cast::<Lent>()) };
    }
}
