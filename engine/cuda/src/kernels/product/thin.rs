//! The product of a few rows with a loop's weights.
//!
//! A library cuts such a product along its depth, and so takes two launches that each wait for the one before.
//! This takes one, which starts early.

use ritornello_core::Result;
use ritornello_core::device::KernelReport;
use ritornello_ir::DType;
use ritornello_ir::kernel::MatMul;

use crate::codegen::{MMA, factor_type};
use crate::driver::{Function, Launch};
use crate::kernels::{Frame, Prepared};
use crate::{Architecture, Cuda, Limits};

const WARPS: usize = 8;
/// The bytes along the depth that a thread loads at once, and that four threads do.
const PACKET: usize = 16;
const K_TILE: usize = 4 * PACKET;
/// The packets that a thread may wait for at once.
const MOST_PACKETS: usize = 32;
const MOST_SHARED_BYTES: usize = 48 << 10;
/// Beyond these for each multiprocessor, a library's kernels read less.
const MOST_BLOCKS: usize = 3;
const MOST_BYTES: usize = 400 << 10;

/// A block's part of the output.
#[derive(Debug, Clone, Copy)]
pub struct Patch {
    rows: usize,
    columns: usize,
}

pub struct Thin {
    work: MatMul,
    patch: Patch,
    source: String,
    function: Function,
}

impl Patch {
    /// The one with which the busiest multiprocessor reads least, unless the product is too large for any.
    pub fn best(MatMul { lhs, rhs, .. }: &MatMul, limits: &Limits) -> Option<Self> {
        let (&[1, rows, depth], &[.., columns]) = (&lhs.layout.shape[..], &rhs.layout.shape[..]) else {
            return None;
        };
        let patches = (1..=4).flat_map(|x| (1..=4).map(move |y| Self { rows: 8 * x, columns: 16 * y }));
        let fitting =
            patches.filter(|x| WARPS * x.rows * (x.columns + 4) * size_of::<f32>() <= MOST_SHARED_BYTES);
        let costs = fitting.filter_map(|patch| {
            let blocks = (rows.div_ceil(patch.rows) * columns.div_ceil(patch.columns))
                .div_ceil(limits.multiprocessors);
            let bytes = blocks * (patch.rows + patch.columns) * depth * lhs.dtype.size();
            (blocks <= MOST_BLOCKS && bytes <= MOST_BYTES).then_some((patch, bytes))
        });
        let has_tensor_cores =
            limits.architecture >= Architecture::SM_80 && lhs.dtype.computed_as() == DType::F32;
        costs.min_by_key(|&(_, bytes)| bytes).filter(|_| has_tensor_cores).map(|(patch, _)| patch)
    }

    pub fn source(self, MatMul { lhs, rhs, output, .. }: &MatMul, tf32: bool) -> String {
        let (Self { rows, columns }, depth) = (self, lhs.layout.shape[2]);
        let (left, right) = (&lhs.layout.strides, &rhs.layout.strides);
        // Each warp takes its K tiles in a few equal rounds.
        let k_tiles = (depth * lhs.dtype.size()).div_ceil(WARPS * K_TILE);
        let k_tiles = k_tiles.div_ceil(k_tiles.div_ceil(MOST_PACKETS * 8 / (rows + columns)));
        format!(
            "#include \"prelude.cuh\"\n{MMA}\nusing Type = {};\nusing Output = {};\n\
             constexpr int ROWS = {rows}, COLUMNS = {columns}, DEPTH = {depth}, WARPS = {WARPS}, K_TILES = {k_tiles};\n\
             constexpr i64 ROWS_APART = {}, ROWS_STEP = {}, WEIGHTS_APART = {}, WEIGHTS_STEP = {};\n\n{}",
            factor_type(lhs.dtype, tf32),
            factor_type(output.dtype, false),
            left[1],
            left[2],
            right[2],
            right[1],
            include_str!("thin.cu"),
        )
    }
}

impl Thin {
    pub fn new(cuda: &Cuda, work: &MatMul, patch: Patch) -> Result<Self> {
        let source = patch.source(work, cuda.tf32);
        Ok(Self { function: cuda.context().function(&source, "thin")?, work: work.clone(), patch, source })
    }
}

impl Prepared for Thin {
    fn reads_early(&self) -> bool {
        true
    }

    unsafe fn enqueue(&mut self, frame: &Frame<'_>) -> Result<()> {
        let MatMul { lhs, rhs, bias, output } = &self.work;
        let bias = bias.as_ref().map_or(0, |bias| frame.address(bias));
        let (rows, columns, stride) =
            (output.layout.shape[1], output.layout.shape[2], output.layout.strides[1]);
        let words = [
            frame.address(rhs),
            columns,
            frame.address(lhs),
            rows,
            bias,
            frame.address(output),
            stride as usize,
        ];
        let mut launch = Launch::new(columns.div_ceil(self.patch.columns), 32 * WARPS);
        launch.grid[1] = rows.div_ceil(self.patch.rows) as u32;
        launch.is_early = frame.launches_early;
        // SAFETY: the words are those that the source declares, and the kernel stays within the views.
        unsafe { self.function.launch(frame.stream, &launch, &words.map(|word| word as u64)) }
    }

    fn report(&self) -> KernelReport {
        let detail = format!("blocks of {} rows and {} columns", self.patch.rows, self.patch.columns);
        KernelReport {
            method: "thin".into(),
            detail,
            source: Some(self.source.clone()),
            ..KernelReport::default()
        }
    }
}
