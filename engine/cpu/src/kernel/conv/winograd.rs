//! 3 x 3 convolution by Winograd's F(2 x 2, 3 x 3): 16 products for a square of four pixels, in place of 36.
//!
//! Its transforms only add and halve, so it rounds about as a direct sum does. Larger squares would not.

use std::array;
use std::ops::Range;

use ritornello_ir::kernel::View;
use ritornello_ir::{DType, Layout};

use super::blocks::{Blocks, Geometry};
use super::{FLOAT, Job, Method};
use crate::isa::{Isa, Load, Vector, with_isa};
use crate::memory::{LINE, pointer};
use crate::product::{MAX_ROWS, Packed, Piece, Product, Tiles, parts};
use crate::routine::Operand;
use crate::{Cpu, InstructionSet};

/// The points of a transformed square.
const POINTS: usize = 16;
/// Squares that are transformed together, and then share each point's weights.
const SQUARES: usize = 4 * MAX_ROWS;
/// With fewer channels or filters than this, the transforms cost more than they spare.
const MIN_CHANNELS: usize = 16;
/// With fewer pixels than this, or than channels, so do the larger weights.
const MIN_PIXELS: usize = 4 * SQUARES;

/// The share of each tap in each point of a transformed filter, in quarters.
static MIX: [[i8; 9]; POINTS] = {
    let along_one_axis = [[2, 0, 0], [1, 1, 1], [1, -1, 1], [0, 0, 2]];
    let (mut mix, mut index) = ([[0; 9]; POINTS], 0);
    while index < POINTS * 9 {
        let (point, tap) = (index / 9, index % 9);
        mix[point][tap] = along_one_axis[point / 4][tap / 3] * along_one_axis[point % 4][tap % 3];
        index += 1;
    }
    mix
};

pub struct Winograd {
    geometry: Geometry,
    isa: InstructionSet,
    pitch: usize,
}

/// Some squares of a block, which are numbered row by row.
struct Batch<'a> {
    method: &'a Winograd,
    job: &'a Job,
    squares: Range<usize>,
    /// The block's padded input.
    band: Operand,
    /// The transformed inputs and their products. Rows are points, and columns are squares.
    points: [Operand; 2],
}

impl Winograd {
    pub fn new(cpu: &Cpu, geometry: Geometry, weights: &View) -> Option<(Self, Packed)> {
        let Geometry { channels, filters, groups, tracks, .. } = geometry;
        let fits = tracks.iter().all(|x| (x.kernel, x.stride, x.dilation) == (3, 1, 1) && x.count >= 4);
        let (width, pixels) = (channels.min(filters), tracks[0].count * tracks[1].count);
        let pays = width >= MIN_CHANNELS && pixels >= MIN_PIXELS.max(width);
        (groups == 1 && fits && pays).then(|| {
            let axes = [(POINTS, 0), (channels, 9), (filters, 9 * channels as isize)];
            let piece = Piece::mixed(&weights.with(Layout::new(weights.layout.offset, axes)), &MIX);
            let tiles = Tiles::fitting(cpu.isa, DType::F32, filters);
            let method = Self { geometry, isa: cpu.isa, pitch: filters.next_multiple_of(tiles.width) };
            (method, Packed::new(cpu, tiles, vec![piece]))
        })
    }

    fn band_width(&self) -> usize {
        self.geometry.tracks[1].count.next_multiple_of(2) + 2
    }

    /// Where [`Batch::points`] and then the band lie in the scratch.
    fn layout(&self, scratch: usize) -> ([Operand; 2], usize) {
        let mut end = scratch;
        let points = [self.geometry.channels, self.pitch].map(|floats| {
            // The extra line keeps the points out of each other's cache sets.
            let (address, point) = (end, (SQUARES * floats * FLOAT).next_multiple_of(2 * LINE) + LINE);
            end += POINTS * point;
            Operand { address, row_stride: point as isize, column_stride: (floats * FLOAT) as isize }
        });
        (points, end)
    }
}

impl Method for Winograd {
    fn name(&self) -> &'static str {
        "Winograd"
    }

    fn pitch(&self) -> usize {
        self.pitch
    }

    fn blocks(&self) -> Blocks {
        Blocks::of_rows(self.geometry, 2 * SQUARES.div_ceil(self.geometry.tracks[1].count.div_ceil(2)))
    }

    fn scratch_bytes(&self, [rows, _]: [usize; 2]) -> usize {
        self.layout(0).1 + (rows + 2) * self.band_width() * self.geometry.channels * FLOAT
    }

    unsafe fn sum(&self, weights: &Packed, job: &Job) {
        let (geometry, rows, (points, band)) = (&self.geometry, &job.block.rows, self.layout(job.scratch));
        let (image, band) =
            (geometry.plane(job.image, geometry.size[1]), geometry.plane(band, self.band_width()));
        let area = [rows.start..rows.end.next_multiple_of(2) + 2, 0..self.band_width()];
        // SAFETY: the scratch was sized for the band and the points, and the instruction set is the device's.
        unsafe {
            geometry.stage(image, &area, band);
            for squares in parts(rows.len().div_ceil(2) * job.block.columns.len().div_ceil(2), SQUARES) {
                let batch = Batch { method: self, job, squares, band, points };
                with_isa!(self.isa, |I| batch.transform_inputs::<I>());
                for point in 0..POINTS {
                    let [lhs, output] = points.map(|all| Operand {
                        address: all.at(point, 0),
                        row_stride: all.column_stride,
                        column_stride: FLOAT as isize,
                    });
                    let (rows, rhs) = (batch.squares.len(), &weights.matrix(point).padded());
                    Product {
                        rows,
                        lhs,
                        rhs,
                        first_row: 0,
                        depth: rhs.depth,
                        addend: None,
                        output,
                        backward: false,
                    }
                    .run(0..rhs.count, |_| ());
                }
                with_isa!(self.isa, |I| batch.transform_products::<I>());
            }
        }
    }
}

impl Batch<'_> {
    /// Each square's place in the batch, and its first pixel's row and column in the block.
    #[inline(always)]
    fn corners(&self) -> impl Iterator<Item = (usize, [usize; 2])> {
        let across = self.job.block.columns.len().div_ceil(2);
        self.squares.clone().map(move |square| [square / across * 2, square % across * 2]).enumerate()
    }

    /// # Safety
    /// The processor has the instruction set, and the band is staged.
    #[allow(clippy::needless_range_loop, reason = "the indices also give addresses")]
    unsafe fn transform_inputs<I: Isa>(&self) {
        // SAFETY: a square's input lies in the band, and there are enough channels for a vector.
        unsafe {
            I::enter(
                self,
                #[inline(always)]
                |batch @ &Self { method, band, points: [points, _], .. }| {
                    let (lanes, channels) = (I::F32::LANES, method.geometry.channels);
                    for (square, [top, left]) in batch.corners() {
                        // A ragged last vector overlaps the one before it.
                        for offset in
                            (0..channels).step_by(lanes).map(|first| first.min(channels - lanes) * FLOAT)
                        {
                            let mut rows = [[I::F32::splat(0.0); 4]; 4];
                            for (row, line) in rows.iter_mut().enumerate() {
                                for (column, pixel) in line.iter_mut().enumerate() {
                                    *pixel = load::<I>(band.at(top + row, left + column) + offset);
                                }
                                *line = forward(*line);
                            }
                            for column in 0..4 {
                                for (row, point) in
                                    forward(array::from_fn(|row| rows[row][column])).iter().enumerate()
                                {
                                    pointer::<I::F32>(points.at(4 * row + column, square) + offset)
                                        .write_unaligned(*point);
                                }
                            }
                        }
                    }
                },
            );
        }
    }

    /// # Safety
    /// The processor has the instruction set, and the products are done.
    #[allow(clippy::needless_range_loop, reason = "the indices also give addresses")]
    unsafe fn transform_products<I: Isa>(&self) {
        // SAFETY: the pitch is of whole vectors, and only pixels of the block are written.
        unsafe {
            I::enter(
                self,
                #[inline(always)]
                |batch @ &Self { method, job: &Job { ref block, sums, .. }, points: [_, points], .. }| {
                    let (height, width, pitch) = (block.rows.len(), block.columns.len(), method.pitch);
                    for (square, [top, left]) in batch.corners() {
                        for filter in (0..pitch).step_by(I::F32::LANES) {
                            let mut rows = [[I::F32::splat(0.0); 2]; 4];
                            for (row, pair) in rows.iter_mut().enumerate() {
                                let mut line = [pair[0]; 4];
                                for (column, point) in line.iter_mut().enumerate() {
                                    *point = load::<I>(points.at(4 * row + column, square) + filter * FLOAT);
                                }
                                *pair = backward(line);
                            }
                            for column in 0..2 {
                                for (row, sum) in
                                    backward(array::from_fn(|row| rows[row][column])).iter().enumerate()
                                {
                                    if top + row < height && left + column < width {
                                        let at = sums.at((top + row) * width + left + column, filter);
                                        pointer::<I::F32>(at).write_unaligned(*sum);
                                    }
                                }
                            }
                        }
                    }
                },
            );
        }
    }
}

/// # Safety
/// As for [`Load::load`].
#[inline(always)]
unsafe fn load<I: Isa>(address: usize) -> I::F32 {
    // SAFETY: the caller vouches for a whole vector at the address, and for the instruction set.
    unsafe { <I::F32 as Load<f32>>::load(pointer(address)) }
}

/// Four inputs along one axis, as four points.
///
/// # Safety
/// The processor has the instruction set.
#[inline(always)]
unsafe fn forward<V: Vector>([a, b, c, d]: [V; 4]) -> [V; 4] {
    // SAFETY: this is arithmetic in registers, and the caller vouches for the instruction set.
    unsafe { [a.sub(c), b.add(c), c.sub(b), b.sub(d)] }
}

/// Four products along one axis, as two sums.
///
/// # Safety
/// The processor has the instruction set.
#[inline(always)]
unsafe fn backward<V: Vector>([a, b, c, d]: [V; 4]) -> [V; 2] {
    // SAFETY: this is arithmetic in registers, and the caller vouches for the instruction set.
    unsafe { [a.add(b).add(c), b.sub(c).sub(d)] }
}
