//! A step's product of a few rows with the loop's weights, or of small matrices with little depth.
//!
//! A library cuts the first kind along its depth, and so takes two launches that each wait for the one before. For the
//! second, it takes longer to start than to multiply. This takes one launch, which starts early.

use ritornello_core::Result;
use ritornello_core::device::KernelReport;
use ritornello_ir::DType;
use ritornello_ir::kernel::{MatMul, View};

use crate::codegen::{MMA, factor_type};
use crate::driver::{Function, Launch};
use crate::kernels::{Frame, Prepared};
use crate::{Architecture, Cuda, Limits};

const MOST_WARPS: usize = 8;
/// The bytes along the depth that a thread loads at once, and that four threads do.
const PACKET: usize = 16;
const K_TILE: usize = 4 * PACKET;
/// The packets that a thread may wait for at once.
const MOST_PACKETS: usize = 32;
const MOST_SHARED_BYTES: usize = 48 << 10;
/// Beyond these for each multiprocessor, a library's kernels read less.
const MOST_BLOCKS: usize = 3;
const MOST_BYTES: usize = 400 << 10;
/// A shallow product has no more K tiles than warps. Its blocks are narrower, and this many.
const MOST_SHALLOW_BLOCKS: usize = 6;

/// A block's part of the output, and how it goes about that.
#[derive(Debug, Clone, Copy)]
pub struct Patch {
    rows: usize,
    columns: usize,
    warps: usize,
    /// Whether the right-hand side is the same at every step.
    has_weights: bool,
}

pub struct Thin {
    work: MatMul,
    patch: Patch,
    source: String,
    function: Function,
}

impl Patch {
    /// The one with which the busiest multiprocessor reads least, unless the product is too large for any.
    pub fn best(MatMul { lhs, rhs, .. }: &MatMul, has_weights: bool, limits: &Limits) -> Option<Self> {
        let (&[groups, rows, depth], &[.., columns]) = (&lhs.layout.shape[..], &rhs.layout.shape[..]) else {
            return None;
        };
        let k_tiles = (depth * lhs.dtype.size()).div_ceil(K_TILE);
        let warps = k_tiles.min(MOST_WARPS);
        let among = |widest: usize, most_blocks: usize| {
            let patch = move |x: usize, y: usize| Self { rows: 8 * x, columns: 16 * y, warps, has_weights };
            let patches = (1..=4).flat_map(|x| (1..=widest).map(move |y| patch(x, y)));
            let fitting =
                patches.filter(|x| warps * x.rows * (x.columns + 4) * size_of::<f32>() <= MOST_SHARED_BYTES);
            let costs = fitting.filter_map(|patch| {
                let blocks = groups * rows.div_ceil(patch.rows) * columns.div_ceil(patch.columns);
                let blocks = blocks.div_ceil(limits.multiprocessors);
                let bytes = blocks * (patch.rows + patch.columns) * depth * lhs.dtype.size();
                (blocks <= most_blocks && bytes <= MOST_BYTES).then_some((patch, bytes))
            });
            costs.min_by_key(|&(_, bytes)| bytes).map(|(patch, _)| patch)
        };
        let shallow = among(2, MOST_SHALLOW_BLOCKS).filter(|_| k_tiles <= MOST_WARPS);
        let thin = among(4, MOST_BLOCKS).filter(|_| has_weights && groups == 1);
        let has_tensor_cores =
            limits.architecture >= Architecture::SM_80 && lhs.dtype.computed_as() == DType::F32;
        shallow.or(thin).filter(|_| has_tensor_cores)
    }

    pub fn source(self, MatMul { lhs, rhs, output, .. }: &MatMul, tf32: bool) -> String {
        let (Self { rows, columns, warps, has_weights }, depth) = (self, lhs.layout.shape[2]);
        let (left, right) = (&lhs.layout.strides, &rhs.layout.strides);
        let of_group = |view: &View| if view.layout.shape[0] == 1 { 0 } else { view.layout.strides[0] };
        // Each warp takes its K tiles in a few equal rounds.
        let k_tiles = (depth * lhs.dtype.size()).div_ceil(warps * K_TILE);
        let k_tiles = k_tiles.div_ceil(k_tiles.div_ceil(MOST_PACKETS * 8 / (rows + columns)));
        format!(
            "#include \"prelude.cuh\"\n{MMA}\nusing Type = {};\nusing Output = {};\n\
             constexpr int ROWS = {rows}, COLUMNS = {columns}, DEPTH = {depth}, WARPS = {warps}, K_TILES = {k_tiles};\n\
             constexpr i64 ROWS_APART = {}, ROWS_STEP = {}, WEIGHTS_APART = {}, WEIGHTS_STEP = {};\n\
             constexpr i64 ROWS_GROUP = {}, WEIGHTS_GROUP = {};\nconstexpr bool IS_CONSTANT = {has_weights};\n\n{}",
            factor_type(lhs.dtype, tf32),
            factor_type(output.dtype, false),
            left[1],
            left[2],
            right[2],
            right[1],
            of_group(lhs),
            of_group(rhs),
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
        self.patch.has_weights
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
        let mut launch = Launch::new(columns.div_ceil(self.patch.columns), 32 * self.patch.warps);
        launch.grid[1] = rows.div_ceil(self.patch.rows) as u32;
        launch.grid[2] = output.layout.shape[0] as u32;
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
