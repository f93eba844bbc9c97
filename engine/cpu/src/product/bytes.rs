//! Tiles of unsigned bytes times signed ones. Their 32-bit sums neither round nor saturate.

use std::arch::x86_64::*;
use std::mem::MaybeUninit;

use ritornello_ir::DType;

use super::DEPTH_BLOCK;
use super::tile::{Task, Tiles, routines, row_starts};
use crate::isa::Vector;
use crate::memory::{advance, pointer};
use crate::routine::Operand;

const PAIR: usize = 2;
const QUAD: usize = 4;

pub static AVX2: Tiles = Tiles {
    width: 16,
    interleaved: PAIR,
    sums: DType::F32,
    routines: routines!(by_pairs[]: 1 x [1, 2, 3, 4], 2 x [1, 2, 3, 4], 3 x [1, 2, 3, 4], 4 x [1, 2, 3, 4],
        5 x [1, 2, 3, 4], 6 x [1, 2, 3, 4]),
};

pub static VNNI: Tiles = Tiles {
    width: 32,
    interleaved: QUAD,
    sums: DType::F32,
    routines: routines!(by_quads[]: 1 x [1, 2, 3, 4], 2 x [1, 2], 3 x [1, 2], 4 x [1, 2], 5 x [1, 2], 6 x [1, 2]),
};

/// Only one row leaves registers for all the panels at once.
///
/// # Safety
/// As for [`by_quads`], and the depth is at most [`DEPTH_BLOCK`].
unsafe fn by_pairs<const ROWS: usize, const PANELS: usize>(task: &Task<'_>) {
    // SAFETY: either form covers just the rows and panels of the task, for which the caller vouches.
    unsafe { if ROWS == 1 { widened::<1, PANELS>(task, 1) } else { widened::<ROWS, 1>(task, PANELS) } }
}

/// Takes `PANELS` panels at a time. AVX2's own product of bytes saturates, so they are widened to 16 bits.
///
/// # Safety
/// As for [`by_pairs`].
#[target_feature(enable = "avx2")]
#[allow(clippy::needless_range_loop, reason = "the indices also give addresses")]
unsafe fn widened<const ROWS: usize, const PANELS: usize>(task: &Task<'_>, times: usize) {
    let mut factors = [[MaybeUninit::<i16>::uninit(); DEPTH_BLOCK + 1]; ROWS];
    // SAFETY: all accesses are within the tile, for which the caller vouches. Panels hold whole pairs, and only
    // factors that were written are read.
    unsafe {
        for (row, wide) in factors.iter_mut().enumerate() {
            let bytes = std::slice::from_raw_parts(pointer::<u8>(task.lhs.at(row, 0)), task.depth);
            wide.iter_mut().zip(bytes).for_each(|(wide, &byte)| *wide = MaybeUninit::new(byte.into()));
            wide[task.depth].write(0);
        }
        for first in (0..times).map(|time| time * PANELS) {
            let mut sums = [[[_mm256_setzero_si256(); 2]; PANELS]; ROWS];
            for pair in 0..task.depth.div_ceil(PAIR) {
                for panel in 0..PANELS {
                    let lines =
                        pointer::<[__m128i; 2]>(advance(task.panels, first + panel, task.panel_stride));
                    let [left, right] = lines.add(pair).read_unaligned();
                    let weights = [_mm256_cvtepi8_epi16(left), _mm256_cvtepi8_epi16(right)];
                    for row in 0..ROWS {
                        let both = factors[row].as_ptr().cast::<i32>().add(pair).read_unaligned();
                        for (sum, weights) in sums[row][panel].iter_mut().zip(weights) {
                            *sum =
                                _mm256_add_epi32(*sum, _mm256_madd_epi16(_mm256_set1_epi32(both), weights));
                        }
                    }
                }
            }
            for row in 0..ROWS {
                for vector in 0..2 * PANELS {
                    store(
                        task,
                        row,
                        2 * first + vector,
                        _mm256_cvtepi32_ps(sums[row][vector / 2][vector % 2]),
                    );
                }
            }
        }
    }
}

/// # Safety
/// As for a `TileRoutine`. The task has one run, from 0, and the columns of `lhs` lie side by side.
#[target_feature(enable = "avx512f,avx512bw,avx512vl,avx512vnni")]
#[allow(clippy::needless_range_loop, reason = "the indices also give addresses")]
unsafe fn by_quads<const ROWS: usize, const PANELS: usize>(task: &Task<'_>) {
    let mut sums = [[[_mm512_setzero_si512(); 2]; PANELS]; ROWS];
    let starts = row_starts::<ROWS>(task.lhs, 0);
    let factors = |row: usize, k: usize| pointer::<i8>(starts[row] + k);
    // SAFETY: all accesses are within the tile, for which the caller vouches. Panels hold whole quads.
    unsafe {
        macro_rules! add_quad {
            ($k:expr, |$row:ident| $factor:expr) => {
                for panel in 0..PANELS {
                    let line =
                        pointer::<__m512i>(advance(task.panels, panel, task.panel_stride) + $k * VNNI.width);
                    for vector in 0..2 {
                        let weights = line.add(vector).read_unaligned();
                        for $row in 0..ROWS {
                            let sum = &mut sums[$row][panel][vector];
                            *sum = _mm512_dpbusd_epi32(*sum, $factor, weights);
                        }
                    }
                }
            };
        }
        let (whole, rest) = (task.depth / QUAD, task.depth % QUAD);
        for k in (0..whole).map(|quad| quad * QUAD) {
            add_quad!(k, |row| _mm512_set1_epi32(factors(row, k).cast::<i32>().read_unaligned()));
        }
        if rest > 0 {
            let (k, mask) = (whole * QUAD, (1 << rest) - 1);
            add_quad!(k, |row| _mm512_broadcastd_epi32(_mm_maskz_loadu_epi8(mask, factors(row, k))));
        }
        for row in 0..ROWS {
            for vector in 0..2 * PANELS {
                store(task, row, vector, _mm512_cvtepi32_ps(sums[row][vector / 2][vector % 2]));
            }
        }
    }
}

/// Writes one vector of a row of the output, with its addend.
///
/// # Safety
/// The processor has the instruction set, and the vector lies in the tile.
#[inline(always)]
unsafe fn store<V: Vector>(task: &Task<'_>, row: usize, vector: usize, mut sum: V) {
    // SAFETY: the row and the vector lie within the task, for whose operands the caller vouches.
    unsafe {
        let at = |operand: &Operand| pointer::<V>(operand.at(row, 0)).add(vector);
        if let Some(addend) = &task.addend {
            sum = sum.add(at(addend).read_unaligned());
        }
        at(&task.output).write_unaligned(sum);
    }
}
