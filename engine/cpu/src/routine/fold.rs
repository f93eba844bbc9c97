//! The loops of reductions, along the rows of a tile and down its columns.
//!
//! Each takes `fold(total, row, column)`, which adds one element to a total. The order in which a total gets its
//! elements is the same on every instruction set, and wherever in a tile it lies.

use std::array;

use super::Arguments;
use crate::isa::Isa;

/// Partial totals that are kept side by side along a row.
pub const PARTIALS: usize = 2 * BAND;
/// Rows whose partial totals are transposed together, so that vectors combine them.
const BAND: usize = 8;
/// Rows that are folded at the same time, since each total waits for the one before it.
const ABREAST: usize = 4;
/// The bytes of totals that fit the registers.
const MOST_HELD: usize = 256;

/// # Safety
/// The processor has the instruction set, and the output is one column of `f32`.
#[inline(always)]
pub unsafe fn along_rows<I: Isa>(
    call: &Arguments,
    identity: f32,
    fold: impl Fn(f32, usize, usize) -> f32,
    combine: impl Fn(f32, f32) -> f32,
) {
    let chunked = call.columns - call.columns % PARTIALS;
    for top in (0..call.rows).step_by(BAND) {
        let (rows, mut totals) = (top..call.rows.min(top + BAND), [identity; BAND]);
        if chunked > 0 {
            let mut lines = [[identity; BAND]; BAND];
            for (first, lines) in rows.clone().step_by(ABREAST).zip(lines.as_chunks_mut::<ABREAST>().0) {
                // Past the end, the last row is taken again.
                let rows: [usize; ABREAST] = array::from_fn(|row| (first + row).min(call.rows - 1));
                let mut partials = [[identity; PARTIALS]; ABREAST];
                for chunk in 0..chunked / PARTIALS {
                    for row in 0..ABREAST {
                        for (lane, partial) in partials[row].iter_mut().enumerate() {
                            *partial = fold(*partial, rows[row], chunk * PARTIALS + lane);
                        }
                    }
                }
                for (line, partials) in lines.iter_mut().zip(&partials) {
                    *line = array::from_fn(|lane| combine(partials[lane], partials[lane + BAND]));
                }
            }
            // SAFETY: the caller vouches for the instruction set.
            let mut lanes: [[f32; BAND]; BAND] =
                bytemuck::cast(unsafe { I::transpose(bytemuck::cast(lines)) });
            for half in [4, 2, 1] {
                for lane in 0..half {
                    lanes[lane] = array::from_fn(|row| combine(lanes[lane][row], lanes[lane + half][row]));
                }
            }
            totals = lanes[0];
        }
        let is_dense = rows.len() == BAND && call.operands[0].row_stride == size_of::<f32>() as isize;
        if is_dense && chunked == call.columns {
            // SAFETY: the rows lie side by side within the output.
            unsafe { call.write(top, 0, totals) };
            continue;
        }
        for (row, &total) in rows.zip(&totals) {
            let total = (chunked..call.columns).fold(total, |total, column| fold(total, row, column));
            // SAFETY: the row lies within the output.
            unsafe { call.write(row, 0, total) };
        }
    }
}

/// # Safety
/// The output is one row of `T`.
#[inline(always)]
pub unsafe fn down_columns<T: Copy>(call: &Arguments, identity: T, fold: impl Fn(T, usize, usize) -> T) {
    let mut column = 0;
    macro_rules! in_blocks_of {
        ($($width:literal),+) => {$(
            while $width * size_of::<T>() <= MOST_HELD && call.columns - column >= $width {
                let mut totals = [identity; $width];
                for row in 0..call.rows {
                    for (lane, total) in totals.iter_mut().enumerate() {
                        *total = fold(*total, row, column + lane);
                    }
                }
                // SAFETY: these columns lie within the output.
                unsafe { call.row::<T>(0, 0).add(column).cast::<[T; $width]>().write(totals) };
                column += $width;
            }
        )+};
    }
    in_blocks_of!(64, 16, 4, 1);
}
