//! Sums of `F32` products, which are never stored on the way.

use super::arithmetic::Number;
use super::fold::{along_rows, down_columns};
use super::{Arguments, Routine, routine};
use crate::isa::{InstructionSet, Isa, with_isa};

/// The dot product of each pair of rows, into an output of one column. The first input may have only one row.
pub fn rows(isa: InstructionSet, has_one_row: bool) -> Routine {
    with_isa!(isa, up_to_256, |I| match has_one_row {
        true => routine!(I, |call| along_rows::<I>(call, 0.0, add_product::<I, 0, 1>(call), f32::plus)),
        false => routine!(I, |call| along_rows::<I>(call, 0.0, add_product::<I, 1, 1>(call), f32::plus)),
    })
}

/// The dot product of each pair of columns, into an output of one row. The first input may have only one column.
pub fn columns(isa: InstructionSet, has_one_column: bool) -> Routine {
    with_isa!(isa, |I| match has_one_column {
        true => routine!(I, |call| down_columns(call, 0.0, add_product::<I, 1, 0>(call))),
        false => routine!(I, |call| down_columns(call, 0.0, add_product::<I, 1, 1>(call))),
    })
}

/// The first input moves so far with each row and each column. Where it stays, it is loaded only once.
///
/// # Safety
/// The result is only given rows and columns of the tile.
#[inline(always)]
unsafe fn add_product<I: Isa, const DOWN: usize, const ACROSS: usize>(
    call: &Arguments,
) -> impl Fn(f32, usize, usize) -> f32 {
    #[inline(always)]
    |sum, row, column| {
        // SAFETY: the caller vouches for the row and the column.
        let [a, b] = unsafe {
            [*call.row::<f32>(1, DOWN * row).add(ACROSS * column), *call.row::<f32>(2, row).add(column)]
        };
        I::mul_add(a, b, sum)
    }
}
