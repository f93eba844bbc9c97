//! What a forward run leaves for its backward run.

use std::sync::Arc;

use pyo3::prelude::*;
use ritornello_core::{Blob, Frame};

use super::port::{Access, Argument, Port};
use crate::lender::{Loan, is_lent};

/// As a GPU's allocator aligns, so that kernels take their widest loads.
const ALIGNMENT: usize = 256;

/// The blobs that are in no [`Parcel`]: sizes on the host, or the steps of an interpreted loop.
#[pyclass(frozen)]
pub struct Tape(pub Arc<Frame>);

/// Where a tape's tensors lie in one `torch.Tensor` of bytes. Autograd decides where and how long that is kept,
/// and a tensor for each of them would cost more time than all the rest of a call.
#[derive(Default)]
pub struct Parcel {
    parts: Vec<(Port, usize)>,
    bytes: usize,
}

impl Parcel {
    /// Has room for those blobs that a run allocated.
    pub fn like(blobs: &Frame) -> Self {
        let mut parcel = Self::default();
        for (name, blob) in blobs {
            if let Blob::Tensor(tensor) = blob
                && is_lent(tensor)
            {
                parcel.parts.push((Port { name: name.clone(), ty: tensor.ty().clone() }, parcel.bytes));
                parcel.bytes += tensor.ty().bytes().next_multiple_of(ALIGNMENT);
            }
        }
        parcel
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Adds an argument for each part of `whole`.
    pub fn unpack<'a>(
        &'a self,
        py: Python<'_>,
        whole: &Loan,
        access: Access,
        arguments: &mut Vec<Argument<'a>>,
    ) -> PyResult<()> {
        arguments.reserve(self.parts.len());
        for (port, offset) in &self.parts {
            arguments.push(Argument::new(port, access, whole.after(py, *offset))?);
        }
        Ok(())
    }
}
