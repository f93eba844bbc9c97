//! Describing tensors and stacks of layers to cuDNN.

use std::ptr::null_mut;

use cudarc::cudnn::sys::{self, cudnnDataType_t, cudnnForwardMode_t, cudnnMathType_t, cudnnRNNMode_t};
use ritornello_core::ir::{Array, DType};
use ritornello_core::{Error, Result, Tensor};
use ritornello_layers::{Cell, Layout, StackCall};

use crate::handle::Handle;
use crate::library::{Owned, call};
use crate::memory::Pointer;

/// cuDNN refuses a longer sequence without saying why.
const MOST_STEPS: i32 = 65_535;

pub type TensorDescriptor = Owned<sys::cudnnTensorStruct>;

/// A dropout descriptor, which points to random states that someone else keeps.
pub type DropoutDescriptor = Owned<sys::cudnnDropoutStruct>;

/// A stack of layers, without the length or the batch of a sequence.
pub struct Network {
    pub descriptor: Owned<sys::cudnnRNNStruct>,
    pub weight_bytes: usize,
    _dropout: DropoutDescriptor,
}

/// All that one call on a sequence needs.
pub struct Layers {
    pub network: Network,
    pub x: Owned<sys::cudnnRNNDataStruct>,
    pub y: Owned<sys::cudnnRNNDataStruct>,
    pub state: TensorDescriptor,
    pub lengths: Tensor,
    pub mode: cudnnForwardMode_t,
    pub workspace_bytes: usize,
    pub reserve_bytes: usize,
}

/// A descriptor that has yet to be set.
pub fn blank_tensor() -> Result<TensorDescriptor> {
    // SAFETY: descriptors are only made for a handle, so cuDNN is loaded, and these functions are a pair.
    unsafe { Owned::new(sys::cudnnCreateTensorDescriptor, sys::cudnnDestroyTensorDescriptor) }
}

/// A row-major tensor.
pub fn tensor<const RANK: usize>(dtype: DType, shape: [usize; RANK]) -> Result<TensorDescriptor> {
    int(shape.iter().product())?;
    let sizes = shape.map(|size| size as i32);
    let strides: [i32; RANK] = std::array::from_fn(|axis| sizes[axis + 1..].iter().product());
    let (described, dtype) = (blank_tensor()?, data_type(dtype)?);
    // SAFETY: both arrays have `RANK` elements.
    unsafe {
        call!(cudnnSetTensorNdDescriptor(described.raw, dtype, RANK as i32, sizes.as_ptr(), strides.as_ptr()))
    }?;
    Ok(described)
}

/// Describes dropout over `states`, which are seeded if there is a `seed` and otherwise left as they are.
pub fn dropout(
    handle: &Handle,
    ratio: f64,
    states: Option<&Tensor>,
    seed: Option<u64>,
) -> Result<DropoutDescriptor> {
    let (at, size) = states.map_or((null_mut(), 0), |states| (states.pointer(), states.ty().bytes()));
    // SAFETY: a handle shows that cuDNN is loaded, the functions are a pair, and the states have that size.
    unsafe {
        let described = Owned::new(sys::cudnnCreateDropoutDescriptor, sys::cudnnDestroyDropoutDescriptor)?;
        let (raw, handle, ratio) = (described.raw, handle.raw(), ratio as f32);
        match (states, seed) {
            (Some(_), None) => call!(cudnnRestoreDropoutDescriptor(raw, handle, ratio, at, size, 0)),
            _ => call!(cudnnSetDropoutDescriptor(raw, handle, ratio, at, size, seed.unwrap_or(0))),
        }?;
        Ok(described)
    }
}

impl Network {
    /// Nothing is dropped without `states`.
    pub fn new(handle: &Handle, call: &StackCall, dtype: DType, states: Option<&Tensor>) -> Result<Self> {
        let stack = &call.stack;
        let dropout = dropout(handle, states.map_or(0.0, |_| stack.dropout), states, None)?;
        let cell = match stack.cell {
            Cell::Relu => cudnnRNNMode_t::CUDNN_RNN_RELU,
            Cell::Tanh => cudnnRNNMode_t::CUDNN_RNN_TANH,
            Cell::Lstm => cudnnRNNMode_t::CUDNN_LSTM,
            Cell::Gru => cudnnRNNMode_t::CUDNN_GRU,
        };
        let directions = match stack.directions {
            1 => sys::cudnnDirectionMode_t::CUDNN_UNIDIRECTIONAL,
            _ => sys::cudnnDirectionMode_t::CUDNN_BIDIRECTIONAL,
        };
        let input = match stack.skips_input {
            false => sys::cudnnRNNInputMode_t::CUDNN_LINEAR_INPUT,
            true => sys::cudnnRNNInputMode_t::CUDNN_SKIP_INPUT,
        };
        let math = match dtype {
            // The default would round to TF32.
            DType::F32 => cudnnMathType_t::CUDNN_FMA_MATH,
            DType::F64 => cudnnMathType_t::CUDNN_DEFAULT_MATH,
            _ => cudnnMathType_t::CUDNN_TENSOR_OP_MATH,
        };
        let (hidden, mut weight_bytes) = (int(stack.hidden)?, 0);
        // SAFETY: a handle shows that cuDNN is loaded, and the functions are a pair. The dropout descriptor is
        // kept with the one that refers to it.
        let descriptor = unsafe {
            let descriptor = Owned::new(sys::cudnnCreateRNNDescriptor, sys::cudnnDestroyRNNDescriptor)?;
            call!(cudnnSetRNNDescriptor_v8(
                descriptor.raw,
                sys::cudnnRNNAlgo_t::CUDNN_RNN_ALGO_STANDARD,
                cell,
                sys::cudnnRNNBiasMode_t::CUDNN_RNN_DOUBLE_BIAS,
                directions,
                input,
                data_type(dtype)?,
                data_type(dtype.computed_as())?,
                math,
                int(call.width)?,
                hidden,
                hidden,
                int(stack.layers)?,
                dropout.raw,
                0,
            ))?;
            call!(cudnnGetRNNWeightSpaceSize(handle.raw(), descriptor.raw, &mut weight_bytes))?;
            descriptor
        };
        let expected = Layout::new(call)?.count() * dtype.size();
        if weight_bytes != expected {
            let reason =
                format_args!("cuDNN takes {weight_bytes} bytes of weights, but there are {expected}");
            return Err(Error::declined(reason));
        }
        Ok(Self { descriptor, weight_bytes, _dropout: dropout })
    }
}

impl Layers {
    pub fn new(
        handle: &Handle,
        call: &StackCall,
        dtype: DType,
        training: bool,
        states: Option<&Tensor>,
    ) -> Result<Self> {
        let (steps, batch) = (int(call.steps)?, int(call.batch)?);
        if steps > MOST_STEPS {
            return Err(Error::declined(format_args!("cuDNN takes at most {MOST_STEPS} steps, not {steps}")));
        }
        let lengths = vec![steps; call.batch];
        let sequence = |width: usize| {
            int(call.steps * call.batch * width)?;
            let layout = sys::cudnnRNNDataLayout_t::CUDNN_RNN_DATA_LAYOUT_SEQ_MAJOR_PACKED;
            let (dtype, width, lengths) = (data_type(dtype)?, int(width)?, lengths.as_ptr());
            // SAFETY: the layers have loaded cuDNN, the functions are a pair, and there is a length for each row,
            // which cuDNN copies.
            unsafe {
                let data = Owned::new(sys::cudnnCreateRNNDataDescriptor, sys::cudnnDestroyRNNDataDescriptor)?;
                call!(cudnnSetRNNDataDescriptor(
                    data.raw,
                    dtype,
                    layout,
                    steps,
                    batch,
                    width,
                    lengths,
                    null_mut()
                ))?;
                Result::Ok(data)
            }
        };
        let (x, y) = (sequence(call.width)?, sequence(call.output_shape()[2])?);
        let network = Network::new(handle, call, dtype, states)?;
        let mode = match training {
            true => cudnnForwardMode_t::CUDNN_FWD_MODE_TRAINING,
            false => cudnnForwardMode_t::CUDNN_FWD_MODE_INFERENCE,
        };
        let (mut workspace_bytes, mut reserve_bytes) = (0, 0);
        let (workspace, reserve) = (&mut workspace_bytes, &mut reserve_bytes);
        // SAFETY: the descriptors are set, and the pointers are valid.
        unsafe {
            call!(cudnnGetRNNTempSpaceSizes(
                handle.raw(),
                network.descriptor.raw,
                mode,
                x.raw,
                workspace,
                reserve
            ))
        }?;
        let state = tensor(dtype, call.state_shape())?;
        let lengths = Tensor::from_array(&*handle.device, &Array::vector(&lengths))?;
        Ok(Self { network, x, y, state, lengths, mode, workspace_bytes, reserve_bytes })
    }
}

fn data_type(dtype: DType) -> Result<cudnnDataType_t> {
    Ok(match dtype {
        DType::F16 => cudnnDataType_t::CUDNN_DATA_HALF,
        DType::BF16 => cudnnDataType_t::CUDNN_DATA_BFLOAT16,
        DType::F32 => cudnnDataType_t::CUDNN_DATA_FLOAT,
        DType::F64 => cudnnDataType_t::CUDNN_DATA_DOUBLE,
        _ => return Err(Error::declined(format_args!("cuDNN does not take {dtype} values"))),
    })
}

/// Declines what is empty, and what is too large for cuDNN's sizes.
fn int(size: usize) -> Result<i32> {
    let fitting = i32::try_from(size).ok().filter(|&size| size > 0);
    fitting.ok_or_else(|| Error::declined(format_args!("cuDNN does not take a size of {size}")))
}
