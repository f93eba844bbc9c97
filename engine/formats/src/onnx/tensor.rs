//! ONNX's tensors and element types.

use std::path::Path;

use ritornello_ir::{Array, DType, TensorType};

use super::{Result, external, proto};

/// The element type that ONNX gives this number.
pub fn element_type(number: i64) -> Result<DType> {
    let name = match number {
        1 => return Ok(DType::F32),
        2 => return Ok(DType::U8),
        6 => return Ok(DType::I32),
        7 => return Ok(DType::I64),
        9 => return Ok(DType::Bool),
        10 => return Ok(DType::F16),
        11 => return Ok(DType::F64),
        16 => return Ok(DType::BF16),
        3 => return Ok(DType::I8),
        4 => return Ok(DType::U16),
        5 => return Ok(DType::I16),
        12 => return Ok(DType::U32),
        8 => "string".into(),
        13 => "uint64".into(),
        other => other.to_string(),
    };
    Err(format!("the element type {name} is not supported").into())
}

/// The elements of a tensor, wherever it keeps them.
pub fn decode(tensor: &proto::Tensor, model_path: Option<&Path>) -> Result<Array> {
    let dtype = element_type(tensor.data_type().into())?;
    let shape =
        tensor.dims.iter().map(|&size| usize::try_from(size)).collect::<std::result::Result<Vec<_>, _>>();
    let shape = shape.map_err(|_| format!("the shape {:?} has a negative size", tensor.dims))?;
    let bytes = match (&tensor.raw_data, dtype) {
        _ if tensor.data_location() == 1 => {
            &external::read(&tensor.external_data, model_path, TensorType::checked(dtype, &shape)?.bytes())?
        }
        (Some(raw), _) => raw,
        (None, DType::F32) => &tensor.float_data.iter().flat_map(|value| value.to_le_bytes()).collect(),
        (None, DType::F64) => &tensor.double_data.iter().flat_map(|value| value.to_le_bytes()).collect(),
        (None, DType::I64) => &tensor.int64_data.iter().flat_map(|value| value.to_le_bytes()).collect(),
        (None, DType::U32) => {
            &tensor.uint64_data.iter().flat_map(|&value| (value as u32).to_le_bytes()).collect()
        }
        (None, _) => &tensor
            .int32_data
            .iter()
            .flat_map(|value| value.to_le_bytes().into_iter().take(dtype.size()))
            .collect(),
    };
    Ok(Array::from_bytes(dtype, &shape, bytes)?)
}
