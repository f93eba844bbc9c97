//! `Recurrent` and `RecurrentGradient`.

use std::sync::{Arc, Mutex};

use cudarc::cudnn::sys;
use ritornello_core::device::{Address, Device};
use ritornello_core::ir::{DType, TensorType};
use ritornello_core::{Blob, Bytes, CheckedOp, Context, Error, Output, Result, Tensor, bail, ensure};
use ritornello_layers::{Stack, StackCall};

use crate::cache::Cache;
use crate::descriptors::Layers;
use crate::handle::Handle;
use crate::library::call;
use crate::memory::{self, Pointer, bytes};
use crate::states;

/// What travels from a forward call to its gradient.
struct Scratch {
    call: StackCall,
    dtype: DType,
    /// Taken by the gradient, which overwrites it.
    reserve: Mutex<Option<Tensor>>,
}

pub fn forward(
    op: &CheckedOp,
    context: &mut dyn Context,
    cache: &mut Cache<(StackCall, DType, Option<Address>), Layers>,
) -> Result<()> {
    let (call, [x, h0, c0, weights]) = checked_inputs(op, context)?;
    let (dtype, training, has_cell) = (x.dtype(), !op.flag("is_test")?, call.stack.cell.state_count() > 1);
    let handle = Handle::of(context)?;
    let drops = training && call.stack.dropout > 0.0;
    let states = drops.then(|| states::of(op, context, &handle, call.stack.seed)).transpose()?;
    let key = (call, dtype, states.as_ref().map(Tensor::address));
    let layers = cache.get(&handle, key, || Layers::new(&handle, &call, dtype, training, states.as_ref()))?;

    let y = context.output(0, TensorType::checked(dtype, &call.output_shape())?)?;
    let hidden = optional_output(op, context, 1, h0.ty().clone())?;
    let cell = optional_output(op, context, 2, h0.ty().clone())?;
    cell.iter().filter(|_| !has_cell).try_for_each(|cell| handle.zero(cell))?;
    let workspace = context.scratch(bytes(layers.workspace_bytes))?;
    let reserve = training.then(|| handle.allocate(layers.reserve_bytes)).transpose()?;
    // SAFETY: each tensor was checked or made to have the size that is described, and the states are where the
    // descriptor has them.
    unsafe {
        call!(cudnnRNNForward(
            handle.raw(),
            layers.network.descriptor.raw,
            layers.mode,
            layers.lengths.pointer().cast(),
            layers.x.raw,
            x.pointer(),
            layers.y.raw,
            y.pointer(),
            layers.state.raw,
            h0.pointer(),
            hidden.pointer(),
            layers.state.raw,
            has_cell.then_some(c0.clone()).pointer(),
            cell.filter(|_| has_cell).pointer(),
            layers.network.weight_bytes,
            weights.pointer(),
            layers.workspace_bytes,
            workspace.pointer(),
            if training { layers.reserve_bytes } else { 0 },
            reserve.pointer(),
        ))
    }?;

    if training && op.output_count() > 3 {
        context.opaque_output(3, Arc::new(Scratch { call, dtype, reserve: Mutex::new(reserve) }))?;
    } else {
        optional_output(op, context, 3, bytes(0))?;
    }
    optional_output(op, context, 4, bytes(0)).map(drop)
}

pub fn backward(
    op: &CheckedOp,
    context: &mut dyn Context,
    cache: &mut Cache<(StackCall, DType), (Layers, Option<Tensor>)>,
) -> Result<()> {
    let scratch = match context.scope()?.workspace.get(op.input_name(4)?) {
        Some(Blob::Opaque(opaque)) => opaque.clone().downcast::<Scratch>().ok(),
        _ => None,
    };
    let scratch = scratch.ok_or_else(|| Error::declined("the scratch blob is not cuDNN's"))?;
    let (call, [x, h0, c0, weights]) = checked_inputs(op, context)?;
    let (dtype, has_cell) = (x.dtype(), call.stack.cell.state_count() > 1);
    call.check_scratch(&scratch.call.to_string())?;
    ensure!(dtype == scratch.dtype, "expected a scratch blob for {dtype}, but got one for {}", scratch.dtype);
    let sequence = TensorType::checked(dtype, &call.output_shape())?;
    let mut given = |index: usize, role: &str, expected: &TensorType| {
        let tensor = (index < op.input_count()).then(|| memory::input(context, index)).transpose()?;
        if let Some(other) = tensor.as_ref().filter(|tensor| tensor.ty() != expected) {
            bail!("expected {expected} for {role}, but got {}", other.ty());
        }
        Ok(tensor)
    };
    let (y, dy, d_hidden) =
        (given(5, "y", &sequence)?, given(6, "dy", &sequence)?, given(7, "dhT", h0.ty())?);
    let d_cell = if has_cell { given(8, "dcT", h0.ty())? } else { None };

    let handle = Handle::of(context)?;
    let (layers, _) = cache.get(&handle, (call, dtype), || unseeded(&handle, &call, dtype, true))?;
    let (dx, dh0) = (context.output(0, x.ty().clone())?, context.output(1, h0.ty().clone())?);
    let (dc0, d_weights) = (context.output(2, c0.ty().clone())?, context.output(3, weights.ty().clone())?);
    [&dc0, &d_weights].into_iter().try_for_each(|output| handle.zero(output))?;
    let workspace = context.scratch(bytes(layers.workspace_bytes))?;
    let reserve = scratch.take_reserve(op, layers)?;
    // SAFETY: each tensor was checked or made to have the size that is described. The reserve space is from a
    // forward call with equal descriptors, and nothing else has it.
    unsafe {
        call!(cudnnRNNBackwardData_v8(
            handle.raw(),
            layers.network.descriptor.raw,
            layers.lengths.pointer().cast(),
            layers.y.raw,
            y.pointer(),
            dy.pointer(),
            layers.x.raw,
            dx.pointer(),
            layers.state.raw,
            h0.pointer(),
            d_hidden.pointer(),
            dh0.pointer(),
            layers.state.raw,
            has_cell.then_some(c0.clone()).pointer(),
            d_cell.pointer(),
            has_cell.then_some(dc0).pointer(),
            layers.network.weight_bytes,
            weights.pointer(),
            layers.workspace_bytes,
            workspace.pointer(),
            layers.reserve_bytes,
            reserve.pointer(),
        ))?;
        call!(cudnnRNNBackwardWeights_v8(
            handle.raw(),
            layers.network.descriptor.raw,
            sys::cudnnWgradMode_t::CUDNN_WGRAD_MODE_ADD,
            layers.lengths.pointer().cast(),
            layers.x.raw,
            x.pointer(),
            layers.state.raw,
            h0.pointer(),
            layers.y.raw,
            y.pointer(),
            layers.network.weight_bytes,
            d_weights.pointer(),
            layers.workspace_bytes,
            workspace.pointer(),
            layers.reserve_bytes,
            reserve.pointer(),
        ))
    }?;

    optional_output(op, context, 4, bytes(0))?;
    if op.output_count() > 5 { context.opaque_output(5, scratch) } else { Ok(()) }
}

/// What either operator needs, given the types of its inputs.
pub fn needs(op: &CheckedOp, inputs: &[TensorType], device: Arc<dyn Device>) -> Result<Bytes> {
    let call = Stack::of(op)?.call(std::array::from_fn(|index| &inputs[index]))?;
    let is_forward = op.schema().random;
    let training = !(is_forward && op.flag("is_test")?);
    let (layers, states) = unseeded(&Handle::on(device)?, &call, inputs[0].dtype, training)?;
    let mut needs = Bytes::default();
    needs.workspace = layers.workspace_bytes;
    needs.tape = if is_forward && training { layers.reserve_bytes } else { 0 };
    needs.random_state = states.map_or(0, |states| states.ty().bytes());
    Ok(needs)
}

/// Descriptors that nothing is drawn from, with the memory that they point to.
fn unseeded(
    handle: &Handle,
    call: &StackCall,
    dtype: DType,
    training: bool,
) -> Result<(Layers, Option<Tensor>)> {
    let states = (training && call.stack.dropout > 0.0).then(|| states::unseeded(handle)).transpose()?;
    Ok((Layers::new(handle, call, dtype, training, states.as_ref())?, states))
}

impl Scratch {
    fn take_reserve(&self, op: &CheckedOp, layers: &Layers) -> Result<Tensor> {
        let Some(reserve) = self.reserve.lock().ok().and_then(|mut reserve| reserve.take()) else {
            bail!("expected a new scratch blob, but cuDNN has used this one up for another gradient");
        };
        ensure!(
            (reserve.place(), reserve.ty().bytes()) == (op.place(), layers.reserve_bytes),
            "expected a reserve space of {} bytes on {}, but got {reserve:?}",
            layers.reserve_bytes,
            op.place()
        );
        Ok(reserve)
    }
}

fn checked_inputs(op: &CheckedOp, context: &mut dyn Context) -> Result<(StackCall, [Tensor; 4])> {
    let inputs = memory::inputs(context, [0, 1, 2, 3])?;
    Ok((Stack::of(op)?.call(inputs.each_ref().map(Tensor::ty))?, inputs))
}

fn optional_output(
    op: &CheckedOp,
    context: &mut dyn Context,
    index: usize,
    ty: TensorType,
) -> Result<Option<Output>> {
    (index < op.output_count()).then(|| context.output(index, ty)).transpose()
}
