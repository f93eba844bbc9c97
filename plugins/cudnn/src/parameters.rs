//! `RecurrentParamGet` and `RecurrentParamSet`, at the addresses that cuDNN names.

use std::ops::Range;
use std::ptr::null_mut;

use ritornello_core::ir::{DType, TensorType};
use ritornello_core::{CheckedOp, Context, Error, Result, Tensor, ensure};
use ritornello_layers::{Block, Choice, Layout, Part, Stack, StackCall};

use crate::cache::Cache;
use crate::descriptors::{Network, blank_tensor};
use crate::handle::Handle;
use crate::library::call;
use crate::memory::{self, Pointer};

type Networks = Cache<(StackCall, DType), Network>;

pub fn get(op: &CheckedOp, context: &mut dyn Context, cache: &mut Networks) -> Result<()> {
    let (weights, block, bytes) = locate(op, context, cache)?;
    let value = context.output(0, TensorType::new(weights.dtype(), &[1, block.rows, block.columns]))?;
    // SAFETY: the range is inside the weights and as large as the output, which overlaps no input.
    unsafe { context.device().copy(weights.address() + bytes.start, value.address(), bytes.len()) }
}

pub fn set(op: &CheckedOp, context: &mut dyn Context, cache: &mut Networks) -> Result<()> {
    let ((weights, block, bytes), value) = (locate(op, context, cache)?, context.input(2)?);
    let (dtype, count) = (weights.dtype(), block.range().len());
    ensure!(
        (value.dtype(), value.ty().count()) == (dtype, count),
        "expected {count} values of {dtype} for value, but got {}",
        value.ty()
    );
    let changed = context.output(0, weights.ty().clone())?;
    // SAFETY: the range is inside the output and as large as the value, and the output overlaps no input.
    unsafe {
        context.device().copy(weights.address(), changed.address(), changed.bytes())?;
        context.device().copy(value.address(), changed.address() + bytes.start, bytes.len())
    }
}

/// The weights, the shape of the chosen block, and its bytes within the weights.
fn locate(
    op: &CheckedOp,
    context: &mut dyn Context,
    cache: &mut Networks,
) -> Result<(Tensor, Block, Range<usize>)> {
    let [x, weights] = memory::inputs(context, [0, 1])?;
    let (call, choice, dtype) = (Stack::of(op)?.over(x.ty())?, Choice::of(op)?, weights.dtype());
    let layout = Layout::new(&call)?;
    layout.check(weights.ty())?;
    let handle = Handle::of(context)?;
    let network = cache.get(&handle, (call, dtype), || Network::new(&handle, &call, dtype, None))?;

    let slot = match choice.part {
        Part::InputMatrix | Part::InputBias => choice.gate,
        Part::RecurrentMatrix | Part::RecurrentBias => choice.gate + call.stack.cell.gates().len(),
    };
    let (shapes, mut matrix, mut bias) = ([blank_tensor()?, blank_tensor()?], null_mut(), null_mut());
    // SAFETY: the weights have that size, the layer and the slot exist, and the pointers are valid.
    unsafe {
        call!(cudnnGetRNNWeightParams(
            handle.raw(),
            network.descriptor.raw,
            choice.pass as i32,
            network.weight_bytes,
            weights.pointer(),
            slot as i32,
            shapes[0].raw,
            &mut matrix,
            shapes[1].raw,
            &mut bias,
        ))
    }?;
    let found = if matches!(choice.part, Part::InputMatrix | Part::RecurrentMatrix) { matrix } else { bias };
    let block = layout.gate(choice);
    let start = (found as usize).checked_sub(weights.address());
    let bytes = start.map(|start| start..start + block.range().len() * dtype.size());
    let bytes = bytes.filter(|bytes| bytes.end <= network.weight_bytes);
    Ok((weights, block, bytes.ok_or_else(|| Error::device("cuDNN has that gate outside the weights"))?))
}
