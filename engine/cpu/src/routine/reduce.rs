//! Routines that combine elements.

use std::slice::from_raw_parts;

use ritornello_ir::{DType, Reduction};

use super::arithmetic::Number;
use super::fold::{PARTIALS, along_rows, down_columns};
use super::{Routine, by_row, routine, with_number, with_type};
use crate::isa::{InstructionSet, portable::Portable, with_isa};

/// Evaluates an expression with a reduction's function, and its identity as an `f32`, which a cast saturates.
macro_rules! with_combine {
    ($reduction:expr, |$combine:ident, $identity:ident| $body:expr) => {
        with_combine!($reduction, $combine, $identity, $body, Sum => plus -0.0, Product => times 1.0,
            Max => larger f32::NEG_INFINITY, Min => smaller f32::INFINITY)
    };
    ($reduction:expr, $combine:ident, $identity:ident, $body:expr, $($variant:ident => $method:ident $start:expr),+) => {
        match $reduction {
            $(Reduction::$variant => {
                #[inline(always)]
                fn $combine<T: Number>(a: T, b: T) -> T {
                    a.$method(b)
                }
                #[allow(dead_code)]
                const $identity: f32 = $start;
                $body
            })+
        }
    };
}

/// Combines the columns of each row into an output of one column.
pub fn rows(isa: InstructionSet, reduction: Reduction, dtype: DType) -> Routine {
    match dtype {
        DType::F32 => with_isa!(isa, |I| with_combine!(reduction, |combine, IDENTITY| routine!(I, |call| {
            along_rows::<I>(
                call,
                IDENTITY,
                #[inline(always)]
                |total, row, column| combine(total, *call.row::<f32>(1, row).add(column)),
                combine,
            )
        }))),
        _ => with_number!(dtype, |T| with_combine!(reduction, |combine, IDENTITY| by_row!(
            Portable,
            |call, row| {
                call.write(row, 0, combine_all(from_raw_parts(call.row::<T>(1, row), call.columns), combine))
            }
        ))),
    }
}

/// Combines the rows of each column into an output of one row. The type is `F32`, `F64` or `I64`.
pub fn columns(isa: InstructionSet, reduction: Reduction, dtype: DType) -> Routine {
    with_isa!(isa, |I| with_type!(
        dtype,
        T = {DType::F32 => f32, DType::F64 => f64, _ => i64},
        with_combine!(reduction, |combine, IDENTITY| routine!(I, |call| down_columns(
            call,
            IDENTITY as T,
            #[inline(always)]
            |total, row, column| combine(total, *call.row::<T>(1, row).add(column))
        )))
    ))
}

/// Combines each element of the input into the output. The type is `F32`, `F64` or `I64`.
pub fn accumulate(isa: InstructionSet, reduction: Reduction, dtype: DType) -> Routine {
    with_isa!(isa, |I| with_type!(
        dtype,
        T = {DType::F32 => f32, DType::F64 => f64, _ => i64},
        with_combine!(reduction, |combine, IDENTITY| by_row!(I, |call, row| {
            let (totals, values) = (call.row::<T>(0, row), call.row::<T>(1, row));
            for column in 0..call.columns {
                *totals.add(column) = combine(*totals.add(column), *values.add(column));
            }
        }))
    ))
}

#[inline(always)]
fn combine_all<T: Copy>(values: &[T], combine: impl Fn(T, T) -> T) -> T {
    let (first, rest) = match values.as_chunks::<PARTIALS>() {
        ([first, chunks @ ..], rest) => {
            let mut partials = *first;
            for chunk in chunks {
                for (partial, &value) in partials.iter_mut().zip(chunk) {
                    *partial = combine(*partial, value);
                }
            }
            for half in [8, 4, 2, 1] {
                for lane in 0..half {
                    partials[lane] = combine(partials[lane], partials[lane + half]);
                }
            }
            (partials[0], rest)
        }
        _ => (values[0], &values[1..]),
    };
    rest.iter().copied().fold(first, combine)
}
