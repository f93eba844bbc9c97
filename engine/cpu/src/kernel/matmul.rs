//! A matrix product on its own.

use std::ops::Range;

use ritornello_core::Result;
use ritornello_core::device::{Device, KernelReport, Memory};
use ritornello_ir::Layout;
use ritornello_ir::kernel::{BufferIndex, Fault, MatMul, View};

use super::{Compiled, Frame, report};
use crate::memory::{CACHED_BYTES, advance, byte_stride, pointer};
use crate::pool::share;
use crate::product::{DEPTH_BLOCK, MAX_ROWS, Packed, Piece, Product, Tiles};
use crate::routine::Operand;
use crate::sweep::{Recipe, Sweep};
use crate::{Cpu, denormals};

/// Multiplications that make a thread worth waking.
const WORK_PER_THREAD: usize = 1 << 20;
const MULTIPLICATIONS_PER_CYCLE: f64 = 12.0;
/// Rows of a transposed left-hand side that are copied together.
const BAND: usize = 8 * MAX_ROWS;
/// Rows that are multiplied by all the weights before any others.
const CHUNK: usize = 64 * MAX_ROWS;
/// The index of the first of the kernel's own buffers, beyond any of the program's.
const OWN: BufferIndex = BufferIndex::MAX / 2;

pub struct MatMulKernel {
    /// The operands as the tiles see them: all but `rhs` in the type that they are computed as.
    operands: MatMul,
    packed: Packed,
    /// Conversions from half types before the product, and to them after it.
    before: Vec<Sweep>,
    after: Option<Sweep>,
    converted: Vec<Memory>,
    /// For each thread, room for a band of a transposed left-hand side.
    bands: Vec<Option<Memory>>,
}

impl MatMulKernel {
    pub fn new(cpu: &Cpu, product: &MatMul) -> Result<Self> {
        let mut operands = turned(product).unwrap_or_else(|| product.clone());
        let (mut before, mut after, mut converted) = (Vec::new(), None, Vec::new());
        let dtype = product.output.dtype.computed_as();
        if product.output.dtype.is_half() {
            let mut replace = |view: &mut View| -> Result<View> {
                let layout = Layout::contiguous(&view.layout.shape);
                converted.push(cpu.allocate(layout.count() * dtype.size())?);
                Ok(std::mem::replace(view, View { buffer: OWN + converted.len() - 1, dtype, layout }))
            };
            for view in [&mut operands.lhs].into_iter().chain(&mut operands.bias) {
                before.push(Sweep::new(cpu, &Recipe::copy(&replace(view)?, view))?);
            }
            let output = replace(&mut operands.output)?;
            after = Some(Sweep::new(cpu, &Recipe::copy(&operands.output, &output))?);
        }

        let MatMul { lhs, rhs, output, .. } = &operands;
        let distinct = if rhs.layout.strides[0] == 0 { 1 } else { rhs.layout.shape[0] };
        let piece = Piece::new(&rhs.with(rhs.layout.slice(0, 0, distinct, 1)), [0, 0]);
        let packed = Packed::new(cpu, Tiles::fitting(cpu.isa, rhs.dtype, rhs.layout.shape[2]), vec![piece]);

        let threads =
            cpu.pool.enlist(output.layout.count().saturating_mul(lhs.layout.shape[2]) / WORK_PER_THREAD);
        let transposed = lhs.layout.strides[1] == 1 && lhs.layout.strides[2] > BAND as isize;
        let band = || transposed.then(|| cpu.allocate(BAND * DEPTH_BLOCK * dtype.size())).transpose();
        let bands = (0..threads).map(|_| band()).collect::<Result<_>>()?;
        Ok(Self { operands, packed, before, after, converted, bands })
    }

    /// The size of each of many small matrices. Unless they last, each is packed just before its use, in the cache.
    fn room(&self) -> Option<usize> {
        let bytes = self.packed.matrix_bytes();
        (self.operands.rhs.layout.strides[0] != 0 && bytes <= CACHED_BYTES).then_some(bytes)
    }
}

impl Compiled for MatMulKernel {
    unsafe fn launch(&mut self, Frame { cpu, buffers, scratch }: Frame<'_>) -> Result<Option<Fault>> {
        let room = self.room().filter(|_| buffers[self.operands.rhs.buffer].stamp.is_none());
        let Self { operands: MatMul { lhs, rhs, bias, output }, packed, converted, .. } = self;
        let base = |buffer: BufferIndex| match buffer.checked_sub(OWN) {
            Some(own) => converted[own].address(),
            None => buffers[buffer].address,
        };
        let matrix =
            |view: &View, group| Operand::of(view, advance(base(view.buffer), group, byte_stride(view, 0)));
        let addend = bias.as_ref().map(|bias| Operand::of(bias, base(bias.buffer)));
        let (groups, rows, depth) = (lhs.layout.shape[0], lhs.layout.shape[1], lhs.layout.shape[2]);
        let parts = self.bands.len();

        // SAFETY: the caller vouches for the buffers, the kernel's own were sized for their views, and the
        // parts write different groups, rows or columns, and have different parts of the scratch.
        unsafe {
            self.before.iter_mut().for_each(|sweep| sweep.run(base));
            if room.is_none() {
                packed.refresh(cpu, buffers)?;
            }
            cpu.pool.each(&mut self.bands, |part, band| {
                let [mut groups, mut rows, mut panels] =
                    [groups, rows, packed.matrix(0).count].map(|count| 0..count);
                let divided = if groups.len() % parts == 0 {
                    &mut groups
                } else if rows.len() >= parts * BAND || rows.len() > panels.len() {
                    &mut rows
                } else {
                    &mut panels
                };
                *divided = share(divided.len(), part, parts);
                denormals::flushed(|| {
                    for group in groups.filter(|_| !rows.is_empty()) {
                        let weights = match room {
                            Some(bytes) => {
                                packed.pack_into(scratch + part * bytes, buffers, group, panels.clone())
                            }
                            None => packed.matrix(if rhs.layout.strides[0] == 0 { 0 } else { group }),
                        };
                        let product = Product {
                            rows: rows.len(),
                            lhs: matrix(lhs, group).starting_at(rows.start, 0),
                            rhs: &weights,
                            first_row: 0,
                            depth,
                            addend,
                            output: matrix(output, group).starting_at(rows.start, 0),
                            backward: false,
                        };
                        match band {
                            Some(band) => run_in_bands(&product, panels.clone(), band),
                            None => run_in_chunks(&product, panels.clone()),
                        }
                    }
                });
            });
            self.after.iter_mut().for_each(|sweep| sweep.run(base));
        }
        Ok(None)
    }

    fn scratch_bytes(&self) -> usize {
        self.room().map_or(0, |bytes| self.bands.len() * bytes)
    }

    fn cycles(&self) -> f64 {
        let MatMul { lhs, output, .. } = &self.operands;
        output.layout.count() as f64 * lhs.layout.shape[2] as f64 / MULTIPLICATIONS_PER_CYCLE
    }

    fn describe(&self) -> KernelReport {
        let panels = self.packed.matrix(0);
        let detail = format!(
            "{} panels of {} columns, threads: {}",
            panels.dtype,
            panels.tiles.width,
            self.bands.len()
        );
        let own: usize = self.converted.iter().chain(self.bands.iter().flatten()).map(Memory::bytes).sum();
        report("matmul", detail, self.packed.bytes() + own)
    }
}

/// A matrix times a column, as a row times the transposed matrix, which fills the vectors.
fn turned(product: &MatMul) -> Option<MatMul> {
    let transposed = |view: &View| view.with(view.layout.permute(&[0, 2, 1]));
    let is_column = product.output.layout.shape[2] == 1 && product.rhs.dtype.is_float();
    (product.bias.is_none() && is_column).then(|| MatMul {
        lhs: transposed(&product.rhs),
        rhs: transposed(&product.lhs),
        bias: None,
        output: transposed(&product.output),
    })
}

/// Finishes some rows before it starts on the next, so that a long sequence is read from memory only once.
///
/// # Safety
/// As for [`Product::run`].
#[inline]
unsafe fn run_in_chunks(whole: &Product<'_>, panels: Range<usize>) {
    for top in (0..whole.rows).step_by(CHUNK) {
        let [lhs, output] = [whole.lhs, whole.output].map(|operand| operand.starting_at(top, 0));
        // SAFETY: these rows are a part of `whole`.
        unsafe {
            Product { rows: CHUNK.min(whole.rows - top), lhs, output, ..*whole }.run(panels.clone(), |_| ())
        };
    }
}

/// Read in place, a transposed left-hand side would cost a cache line and a page for every few elements.
///
/// # Safety
/// As for [`Product::run`]. The columns of `lhs` are dense, and `band` is this thread's own.
unsafe fn run_in_bands(whole: &Product<'_>, panels: Range<usize>, band: &Memory) {
    let size = whole.lhs.row_stride;
    let copy = Operand { address: band.address(), row_stride: size, column_stride: BAND as isize * size };
    for k in (0..whole.depth).step_by(DEPTH_BLOCK) {
        for top in (0..whole.rows).step_by(BAND) {
            let (rows, depth) = (BAND.min(whole.rows - top), DEPTH_BLOCK.min(whole.depth - k));
            let output = whole.output.starting_at(top, 0);
            let addend = if k == 0 { whole.addend } else { Some(output) };
            // SAFETY: the band holds `BAND` by `DEPTH_BLOCK` elements, and the rest is a part of `whole`.
            unsafe {
                for column in 0..depth {
                    let from = pointer(whole.lhs.at(top, k + column));
                    pointer::<u8>(copy.at(0, column)).copy_from_nonoverlapping(from, rows * size as usize);
                }
                Product { rows, lhs: copy, first_row: k, depth, addend, output, ..*whole }
                    .run(panels.clone(), |_| ());
            }
        }
    }
}
