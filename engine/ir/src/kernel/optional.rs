//! The kernels that not every device has.

use super::chunked::Chunking;
use super::{Map, Register, View};
use crate::graph::Track;

/// Which of them a device has.
#[derive(Debug, Clone, Copy, Default)]
pub struct Features {
    /// [`Conv`].
    pub convolves: bool,
    /// Products of contiguous `U8` rows and `I8` matrices, with `F32` results, on their own and in a scan.
    pub multiplies_bytes: bool,
    /// Those of [`super::chunked`].
    pub chunking: Option<Chunking>,
}

/// An `F32` convolution over two axes, with the channels last. The views are contiguous.
#[derive(Debug, Clone)]
pub struct Conv {
    /// `[batch, height, width, channels]`.
    pub input: View,
    /// `[filters, channels / groups, kernel height, kernel width]`.
    pub weights: View,
    /// Along the height and the width.
    pub tracks: [Track; 2],
    /// What becomes of the sums, over `[pixels, filters]`. It has no checks.
    pub epilogue: Map,
    /// The constant of the epilogue that stands for the sums.
    pub sums: Register,
}
