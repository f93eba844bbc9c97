//! Sums of `F32` products, which are never stored on the way.

use super::arithmetic::Number;
use super::fold::{along_rows, down_columns};
use super::{Routine, routine};
use crate::isa::{InstructionSet, Isa, with_isa};

/// The dot product of each pair of rows, into an output of one column.
pub fn rows(isa: InstructionSet) -> Routine {
    with_isa!(isa, |I| routine!(I, |call| along_rows::<I>(
        call,
        0.0,
        #[inline(always)]
        |sum, row, column| I::mul_add(
            *call.row::<f32>(1, row).add(column),
            *call.row::<f32>(2, row).add(column),
            sum
        ),
        f32::plus
    )))
}

/// The dot product of each pair of columns, into an output of one row. The first input may have only one column.
pub fn columns(isa: InstructionSet, has_scalar: bool) -> Routine {
    macro_rules! with_first {
        (|$column:pat_param| $first:expr) => {
            with_isa!(isa, |I| routine!(I, |call| down_columns(
                call,
                0.0,
                #[inline(always)]
                |sum, row, column| {
                    let $column = column;
                    I::mul_add(
                        *call.row::<f32>(1, row).add($first),
                        *call.row::<f32>(2, row).add(column),
                        sum,
                    )
                }
            )))
        };
    }
    if has_scalar { with_first!(|_| 0) } else { with_first!(|column| column) }
}
