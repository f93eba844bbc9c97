//! The pieces that generated CUDA C is made of.

pub mod expression;
mod formula;
mod lines;
mod parameters;

use ritornello_ir::DType;

pub(crate) use formula::{Evaluator, StageSource};
pub(crate) use lines::{Lines, block, indented};
pub(crate) use parameters::Parameters;

/// The header `prelude.cuh`, which every generated source includes and [`expression`] relies on.
pub const PRELUDE: &str = include_str!("prelude.cuh");
/// The start of every source that takes [`Parameters`].
pub(crate) const INDEXING: &str = include_str!("indexing.cuh");
/// The threads in each block of such a source's kernel.
pub(crate) const THREADS: usize = 256;
/// The types that [`factor_type`] names.
pub(crate) const MMA: &str = include_str!("mma.cuh");

/// How tensor cores take the factors of a product. With `tf32`, those in `F32` are rounded.
pub(crate) fn factor_type(dtype: DType, tf32: bool) -> String {
    if dtype == DType::F32 && tf32 { "TF32".into() } else { format!("{dtype:?}") }
}
