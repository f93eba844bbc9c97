//! `Dropout` and `DropoutGrad`. The mask is cuDNN's reserve space, as bytes.

use std::sync::Arc;

use ritornello_core::device::{Address, Device};
use ritornello_core::ir::{DType, TensorType};
use ritornello_core::{Bytes, CheckedOp, Context, Error, Result, Tensor, ensure};

use crate::cache::Cache;
use crate::descriptors::{self, DropoutDescriptor, TensorDescriptor};
use crate::handle::Handle;
use crate::library::call;
use crate::memory::{self, Pointer, bytes};
use crate::states;

pub struct Described {
    dropout: DropoutDescriptor,
    values: TensorDescriptor,
    mask_bytes: usize,
}

pub fn forward(
    op: &CheckedOp,
    context: &mut dyn Context,
    cache: &mut Cache<(TensorType, Address), Described>,
) -> Result<()> {
    let x = memory::input(context, 0)?;
    let ratio = ratio(op, x.dtype())?;
    let handle = Handle::of(context)?;
    let states = states::of(op, context, &handle, 0)?;
    let key = (x.ty().clone(), states.address());
    let Described { dropout, values, mask_bytes } =
        cache.get(&handle, key, || Described::new(&handle, ratio, x.ty(), &states))?;
    let (y, mask) = (context.output(0, x.ty().clone())?, context.output(1, bytes(*mask_bytes))?);
    // cuDNN need not write the padding after the last bit.
    handle.zero(&mask)?;
    // SAFETY: the tensors have the sizes described, and the states are where the descriptor has them.
    unsafe {
        call!(cudnnDropoutForward(
            handle.raw(),
            dropout.raw,
            values.raw,
            x.pointer(),
            values.raw,
            y.pointer(),
            mask.pointer(),
            *mask_bytes,
        ))
    }
}

pub fn backward(
    op: &CheckedOp,
    context: &mut dyn Context,
    cache: &mut Cache<TensorType, (Described, Tensor)>,
) -> Result<()> {
    let dy = memory::input(context, 0)?;
    let (ratio, mask) = (ratio(op, dy.dtype())?, memory::input(context, 1)?);
    if mask.dtype() != DType::U8 {
        return Err(Error::declined("the mask is not cuDNN's"));
    }
    let handle = Handle::of(context)?;
    let (Described { dropout, values, mask_bytes }, _) =
        cache.get(&handle, dy.ty().clone(), || Described::unseeded(&handle, ratio, dy.ty()))?;
    let expected = bytes(*mask_bytes);
    ensure!(*mask.ty() == expected, "expected the mask to be {expected}, but got {}", mask.ty());
    let dx = context.output(0, dy.ty().clone())?;
    // SAFETY: the tensors have the sizes described, and the mask is only read.
    unsafe {
        call!(cudnnDropoutBackward(
            handle.raw(),
            dropout.raw,
            values.raw,
            dy.pointer(),
            values.raw,
            dx.pointer(),
            mask.pointer(),
            *mask_bytes,
        ))
    }
}

/// What either operator needs, given the type of the values.
pub fn needs(op: &CheckedOp, inputs: &[TensorType], device: Arc<dyn Device>) -> Result<Bytes> {
    let ratio = ratio(op, inputs[0].dtype)?;
    let (described, states) = Described::unseeded(&Handle::on(device)?, ratio, &inputs[0])?;
    let mut needs = Bytes::default();
    needs.mask = if op.schema().random { described.mask_bytes } else { 0 };
    needs.random_state = states.ty().bytes();
    Ok(needs)
}

/// Declines where nothing is random, and where cuDNN has no kernel, which it would tell only when called.
fn ratio(op: &CheckedOp, dtype: DType) -> Result<f64> {
    if !matches!(dtype, DType::F16 | DType::F32 | DType::F64) {
        return Err(Error::declined(format_args!("cuDNN has no dropout of {dtype} values")));
    }
    if op.schema().random && op.flag("variational")? {
        return Err(Error::declined("cuDNN draws a new mask for each call"));
    }
    match op.float("ratio")? {
        ratio if 0.0 < ratio && ratio < 1.0 && !op.flag("is_test")? => Ok(ratio),
        _ => Err(Error::declined("there is nothing to draw")),
    }
}

impl Described {
    fn new(handle: &Handle, ratio: f64, like: &TensorType, states: &Tensor) -> Result<Self> {
        let (values, mut mask_bytes) = (descriptors::tensor(like.dtype, [like.count(), 1, 1, 1])?, 0);
        // SAFETY: the descriptor is set, and the pointer is valid.
        unsafe { call!(cudnnDropoutGetReserveSpaceSize(values.raw, &mut mask_bytes)) }?;
        Ok(Self { dropout: descriptors::dropout(handle, ratio, Some(states), None)?, values, mask_bytes })
    }

    /// Descriptors that nothing is drawn from, with the memory that they point to.
    fn unseeded(handle: &Handle, ratio: f64, like: &TensorType) -> Result<(Self, Tensor)> {
        let states = states::unseeded(handle)?;
        Ok((Self::new(handle, ratio, like, &states)?, states))
    }
}
