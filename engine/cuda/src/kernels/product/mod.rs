//! Matrix products, through cuBLASLt unless they are `thin`.

mod cublas;
mod thin;

use std::collections::BTreeMap;

use ritornello_core::device::KernelReport;
use ritornello_core::{Error, Result};
use ritornello_ir::Layout;
use ritornello_ir::kernel::{MatMul, View};

use self::cublas::{Addend, Algorithm, Gemm, Operands};
pub(super) use self::thin::{Patch, Thin};
use super::generated::Generated;
use super::{Frame, Prepared, map};
use crate::driver::Context;

/// What NVIDIA recommends for Hopper. Only what the chosen algorithm uses is allocated.
const MOST_WORKSPACE_BYTES: usize = 32 << 20;
/// No algorithm needs more.
const FULL_ALIGNMENT: usize = 16;

pub(super) struct Product {
    context: &'static Context,
    work: MatMul,
    gemm: Gemm,
    /// By the alignment in bytes of all operands, which only a launch can know.
    methods: BTreeMap<usize, Method>,
    workspace_bytes: usize,
}

struct Method {
    algorithm: Algorithm,
    /// Fills the output with the bias first, where the library cannot add it.
    fill: Option<Generated>,
}

impl Product {
    pub fn new(context: &'static Context, work: &MatMul, tf32: bool) -> Result<Self> {
        let (gemm, methods) = (Gemm::new(context, work, tf32)?, BTreeMap::new());
        let mut product =
            Self { context, work: work.clone(), gemm, methods, workspace_bytes: MOST_WORKSPACE_BYTES };
        let likely = product.alignment(|view| view.layout.offset * view.dtype.size());
        product.add_method(likely)?;
        product.workspace_bytes = product.methods[&likely].algorithm.workspaceSize;
        Ok(product)
    }

    /// The alignment that every row of every operand has.
    fn alignment(&self, address: impl Fn(&View) -> usize) -> usize {
        let MatMul { lhs, rhs, bias, output } = &self.work;
        let bits = [lhs, rhs, output].into_iter().chain(bias).fold(FULL_ALIGNMENT, |bits, view| {
            let strides = view.layout.strides.iter().filter(|&&stride| stride > 1);
            strides.fold(bits | address(view), |bits, &stride| bits | (stride as usize * view.dtype.size()))
        });
        1 << bits.trailing_zeros()
    }

    fn add_method(&mut self, alignment: usize) -> Result<()> {
        let MatMul { lhs, rhs, bias, output } = &self.work;
        let mut choose = |addend| self.gemm.choose(addend, alignment, self.workspace_bytes);
        // The library says nothing of the alignment that a bias needs, so it gets only a fully aligned one.
        let fused = if bias.is_some() && alignment == FULL_ALIGNMENT {
            choose(Addend::Bias(FULL_ALIGNMENT))?
        } else {
            None
        };
        let method = match fused {
            Some(algorithm) => Method { algorithm, fill: None },
            None => {
                let algorithm = choose(Addend::Nothing)?.ok_or_else(|| {
                    let (dtype, lhs, rhs) = (lhs.dtype, &lhs.layout.shape, &rhs.layout.shape);
                    Error::device(format_args!("cuBLASLt cannot multiply {dtype}{lhs:?} by {dtype}{rhs:?}"))
                })?;
                let fill = bias.as_ref().map(|bias| {
                    let rows =
                        Layout::new(bias.layout.offset, output.layout.shape.iter().copied().zip([0, 0, 1]));
                    let call = map::plan(&map::copying(&bias.with(rows), output), self.context.limits());
                    Generated::new(self.context, call.into())
                });
                Method { algorithm, fill: fill.transpose()? }
            }
        };
        self.methods.insert(alignment, method);
        Ok(())
    }
}

impl Prepared for Product {
    fn scratch_bytes(&self) -> usize {
        self.workspace_bytes
    }

    unsafe fn enqueue(&mut self, frame: &Frame<'_>) -> Result<()> {
        let alignment = self.alignment(|view| frame.address(view));
        if !self.methods.contains_key(&alignment) {
            self.add_method(alignment)?;
        }
        let Method { algorithm, fill } = self.methods.get_mut(&alignment).expect("it was just added");
        let MatMul { lhs, rhs, bias, output } = &self.work;
        let addend = match (fill, bias) {
            // SAFETY: the bias and the output are views of the product, for which the caller vouches.
            (Some(fill), _) => unsafe { fill.enqueue(frame) }.map(|()| Addend::Output)?,
            (None, Some(bias)) => Addend::Bias(frame.address(bias)),
            (None, None) => Addend::Nothing,
        };
        let [lhs, rhs, output] = [lhs, rhs, output].map(|view| frame.address(view));
        let operands = Operands { lhs, rhs, output, workspace: frame.scratch, addend };
        // SAFETY: the caller vouches for the views, and the algorithm was chosen for this alignment, bias and workspace.
        unsafe { self.gemm.enqueue(frame.stream, algorithm, operands) }
    }

    fn report(&self) -> KernelReport {
        let (lhs, rhs) = (&self.work.lhs.layout.shape, &self.work.rhs.layout.shape);
        let bias = if self.work.bias.is_some() { " with a bias" } else { "" };
        let detail = format!("{} {lhs:?} by {rhs:?}{bias}", self.work.lhs.dtype);
        KernelReport { method: "cublas".into(), detail, ..KernelReport::default() }
    }
}
