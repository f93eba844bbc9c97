//! What a warm call asks of PyTorch. The private functions take a fraction of the time of their public wrappers.

use pyo3::intern;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::PyTuple;
use ritornello::DType;
use ritornello_core::device::{Address, Place};

use crate::dlpack::{Description, inspect};

pub type Tensors<'py> = Vec<Bound<'py, PyAny>>;

/// A member of a module, imported on first use. A build without CUDA lacks some.
macro_rules! member {
    ($py:expr, $module:literal, $name:literal) => {{
        static MEMBER: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
        MEMBER.import($py, $module, $name)?
    }};
}

pub fn is_grad_enabled(py: Python<'_>) -> PyResult<bool> {
    member!(py, "torch", "is_grad_enabled").call0()?.is_truthy()
}

pub fn thread_count(py: Python<'_>) -> PyResult<usize> {
    member!(py, "torch", "get_num_threads").call0()?.extract()
}

/// The settings that a recording depends on, as numbers. A type stands as its address.
pub fn settings(py: Python<'_>) -> PyResult<[usize; 6]> {
    // Zero for a device with no autocast.
    let mut autocast = [0; 2];
    if member!(py, "torch._C", "_is_any_autocast_enabled").call0()?.is_truthy()? {
        for (ty, device) in autocast.iter_mut().zip(["cpu", "cuda"]) {
            if member!(py, "torch", "is_autocast_enabled").call1((device,))?.is_truthy()? {
                *ty = member!(py, "torch", "get_autocast_dtype").call1((device,))?.as_ptr().addr();
            }
        }
    }
    let is_inference = member!(py, "torch", "is_inference_mode_enabled").call0()?.is_truthy()?;
    let default_type = member!(py, "torch", "get_default_dtype").call0()?.as_ptr().addr();
    Ok([
        is_grad_enabled(py)?.into(),
        is_inference.into(),
        autocast[0],
        autocast[1],
        default_type,
        allows_tf32(py)?.into(),
    ])
}

/// Whether products of `float32` on a GPU may use TF32, by whichever of PyTorch's switches that was set.
#[pyfunction]
pub fn allows_tf32(py: Python<'_>) -> PyResult<bool> {
    static GETTER: PyOnceLock<Option<Py<PyAny>>> = PyOnceLock::new();
    let find = || Some(py.import("torch._C").ok()?.getattr("_get_fp32_precision_getter").ok()?.unbind());
    match GETTER.get_or_init(py, find) {
        Some(getter) => {
            getter.bind(py).call1((intern!(py, "cuda"), intern!(py, "matmul")))?.eq(intern!(py, "tf32"))
        }
        // Before PyTorch 2.9.
        None => member!(py, "torch._C", "_get_cublas_allow_tf32").call0()?.is_truthy(),
    }
}

/// Does the work with that device as the current one.
pub fn on_device<T>(py: Python<'_>, place: Place, work: impl FnOnce() -> PyResult<T>) -> PyResult<T> {
    let Place::Cuda(index) = place else { return work() };
    let previous = member!(py, "torch.cuda", "_exchange_device").call1((index,))?;
    let result = work();
    member!(py, "torch.cuda", "_maybe_exchange_device").call1((previous,))?;
    result
}

pub fn current_stream(py: Python<'_>, place: Place) -> PyResult<usize> {
    let Place::Cuda(index) = place else { return Ok(0) };
    member!(py, "torch._C", "_cuda_getCurrentRawStream").call1((index,))?.extract()
}

/// A new tensor with a shape, strides and a type. A GPU must be the current one.
pub fn empty<'py>(place: Place, layout: &Bound<'py, PyTuple>) -> PyResult<Bound<'py, PyAny>> {
    match place {
        Place::Cuda(_) => {
            member!(layout.py(), "torch._C._dynamo.guards", "_empty_strided_cuda").call1(layout)
        }
        _ => member!(layout.py(), "torch._C._dynamo.guards", "_empty_strided_cpu").call1(layout),
    }
}

/// The layout of a contiguous or batch-major tensor, for [`empty`].
pub fn dense_layout<'py>(
    py: Python<'py>,
    dtype: DType,
    shape: &[usize],
    is_batch_major: bool,
) -> PyResult<Bound<'py, PyTuple>> {
    static TORCH: PyOnceLock<Py<PyModule>> = PyOnceLock::new();
    let torch = TORCH.get_or_try_init(py, || py.import("torch").map(Bound::unbind))?;
    let mut strides: Vec<usize> = (0..shape.len()).map(|axis| shape[axis + 1..].iter().product()).collect();
    if is_batch_major {
        (strides[0], strides[1]) = (strides[1], shape[0] * strides[1]);
    }
    let dtype = torch.bind(py).getattr(dtype.long_name())?;
    (PyTuple::new(py, shape)?, PyTuple::new(py, strides)?, dtype).into_pyobject(py)
}

/// As [`empty`].
pub fn empty_bytes(py: Python<'_>, place: Place, count: usize) -> PyResult<Bound<'_, PyAny>> {
    empty(place, &((count,), (1,), member!(py, "torch", "uint8")).into_pyobject(py)?)
}

pub fn requires_grad(tensor: &Bound<'_, PyAny>) -> PyResult<bool> {
    tensor.getattr(intern!(tensor.py(), "requires_grad"))?.is_truthy()
}

pub fn contiguous(tensor: Bound<'_, PyAny>) -> PyResult<Bound<'_, PyAny>> {
    match inspect(&tensor, Description::is_row_major) {
        Some(true) => Ok(tensor),
        _ => tensor.call_method0("contiguous"),
    }
}

/// Whether a sequence is the transpose of a contiguous `[B, T, ...]` tensor, and not contiguous itself.
pub fn is_batch_major(tensor: &Bound<'_, PyAny>) -> bool {
    inspect(tensor, Description::is_batch_major) == Some(true)
}

/// The tensors, batch-major at those places and contiguous at all others. Only those that are not yet are copied.
pub fn laid_out<'py>(tensors: Tensors<'py>, batch_major: &[usize]) -> PyResult<Tensors<'py>> {
    let transposed = |tensor: Bound<'py, PyAny>| tensor.call_method1("transpose", (0, 1));
    let lay_out = |(index, tensor)| match batch_major.contains(&index) {
        true if is_batch_major(&tensor) => Ok(tensor),
        true => transposed(contiguous(transposed(tensor)?)?),
        false => contiguous(tensor),
    };
    tensors.into_iter().enumerate().map(lay_out).collect()
}

/// The size of the first axis.
pub fn length(tensor: &Bound<'_, PyAny>) -> PyResult<usize> {
    match inspect(tensor, |tensor| tensor.shape().first().copied()) {
        Some(Some(length)) => Ok(length as usize),
        _ => tensor.len(),
    }
}

/// The address of a tensor without gaps, and its bytes.
pub fn memory(tensor: &Bound<'_, PyAny>) -> PyResult<(Address, usize)> {
    match inspect(tensor, |tensor| (tensor.address(), tensor.bytes())) {
        Some(memory) => Ok(memory),
        None => Ok((tensor.call_method0("data_ptr")?.extract()?, tensor.getattr("nbytes")?.extract()?)),
    }
}
