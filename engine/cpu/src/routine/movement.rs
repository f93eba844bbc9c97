//! Routines that move elements without looking at them.

use std::array;

use ritornello_ir::DType;

use super::{Operand, Routine, by_row, each_column, pointwise, routine, with_bits};
use crate::isa::{InstructionSet, Isa, portable::Portable, with_isa};
use crate::memory::pointer;

/// The side of the squares that a transposition is done in.
const SQUARE: usize = 8;

pub fn copy(isa: InstructionSet, dtype: DType) -> Routine {
    with_isa!(isa, |I| with_bits!(dtype, |T| pointwise!(I, |a: T| a)))
}

/// A copy between operands with any column strides.
pub fn copy_strided(isa: InstructionSet, dtype: DType) -> Routine {
    with_isa!(isa, |I| with_bits!(dtype, |T| routine!(I, |call| {
        let (size, [mut to, mut from, ..]) = (size_of::<T>() as isize, call.operands);
        let (mut height, mut width) = (call.rows, call.columns);
        // Squares need the output's rows dense, and single elements go faster along the longer side.
        let is_thin = width.min(height) < SQUARE;
        if is_thin && width < height || !is_thin && to.row_stride == size {
            (to, from, height, width) = (to.transposed(), from.transposed(), width, height);
        }
        let transposes = [from.row_stride, to.column_stride] == [size; 2];
        let in_squares = |count: usize| if transposes { count - count % SQUARE } else { 0 };
        let (rows, columns) = (in_squares(height), in_squares(width));
        for row in (0..rows).step_by(SQUARE) {
            for column in (0..columns).step_by(SQUARE) {
                transpose_square::<I, T>(from.starting_at(row, column), to.starting_at(row, column));
            }
        }
        for row in 0..height {
            for column in if row < rows { columns } else { 0 }..width {
                *pointer::<T>(to.at(row, column)) = *pointer(from.at(row, column));
            }
        }
    })))
}

/// # Safety
/// Both squares are valid, and the columns of `from` and the rows of `to` are dense.
#[inline(always)]
unsafe fn transpose_square<I: Isa, T: Copy>(from: Operand, to: Operand) {
    // SAFETY: the caller vouches for both squares, and that a column of one and a row of the other are dense.
    unsafe {
        if size_of::<T>() == size_of::<f32>() {
            let lines = I::transpose(array::from_fn(|column| *pointer(from.at(0, column))));
            return (0..SQUARE).for_each(|row| *pointer(to.at(row, 0)) = lines[row]);
        }
        let lines: [[T; SQUARE]; SQUARE] = array::from_fn(|column| *pointer(from.at(0, column)));
        for row in 0..SQUARE {
            *pointer::<[T; SQUARE]>(to.at(row, 0)) = lines.map(|line| line[row]);
        }
    }
}

/// Fills each row from an input of one column.
pub fn broadcast(isa: InstructionSet, dtype: DType) -> Routine {
    with_isa!(isa, |I| with_bits!(dtype, |T| by_row!(I, |call, row| {
        std::slice::from_raw_parts_mut(call.row::<T>(0, row), call.columns).fill(*call.row(1, row))
    })))
}

/// A select whose condition has one column, and so picks whole rows.
pub fn choose_rows(isa: InstructionSet, dtype: DType) -> Routine {
    with_isa!(isa, |I| with_bits!(dtype, |T| by_row!(I, |call, row| {
        let chosen = call.row::<T>(if *call.row::<u8>(1, row) != 0 { 2 } else { 3 }, row);
        each_column!(call, row, |chosen: T| chosen)
    })))
}

/// Writes the input's addresses, which stand for positions, as `I64`.
pub fn positions() -> Routine {
    by_row!(Portable, |call, row| {
        for column in 0..call.columns {
            *call.row::<i64>(0, row).add(column) = call.operands[1].at(row, column) as i64;
        }
    })
}

/// Keeps the first culprit whose condition is false. The output is one `Option<i64>`.
pub fn check() -> Routine {
    by_row!(Portable, |call, row| {
        let failure = &mut *call.row::<Option<i64>>(0, 0);
        let holds = std::slice::from_raw_parts(call.row::<u8>(1, row), call.columns);
        if let Some(column) = holds.iter().position(|&holds| holds == 0) {
            failure.get_or_insert(*call.row::<i64>(2, row).add(column));
        }
    })
}
