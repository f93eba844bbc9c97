//! Routines that combine elements.

use std::slice::{from_raw_parts, from_raw_parts_mut};

use ritornello_ir::{DType, Reduction};

use super::arithmetic::Number;
use super::fold::{PARTIALS, along_rows, down_columns};
use super::{Routine, by_row, routine, with_number, with_type};
use crate::isa::{InstructionSet, portable::Portable, with_isa};

macro_rules! with_combine {
    ($reduction:expr, |$combine:ident| $body:expr) => {
        with_combine!($reduction, $combine, $body, Sum => plus, Product => times, Max => larger, Min => smaller)
    };
    ($reduction:expr, $combine:ident, $body:expr, $($variant:ident => $method:ident),+) => {
        match $reduction {
            $(Reduction::$variant => {
                #[inline(always)]
                fn $combine<T: Number>(a: T, b: T) -> T {
                    a.$method(b)
                }
                $body
            })+
        }
    };
}

/// Evaluates an expression with `$total` standing for `f32`, `f64` or `i64`.
macro_rules! with_total {
    ($dtype:expr, |$total:ident| $body:expr) => {
        with_type!($dtype, $total = {DType::F32 => f32, DType::F64 => f64, _ => i64}, $body)
    };
}

/// Combines the columns of each row into an output of one column.
pub fn rows(isa: InstructionSet, reduction: Reduction, dtype: DType) -> Routine {
    macro_rules! in_vectors {
        ($identity:expr, $combine:ident) => {
            with_isa!(isa, up_to_256, |I| routine!(I, |call| along_rows::<I>(
                call,
                $identity,
                #[inline(always)]
                |total, row, column| total.$combine(*call.row::<f32>(1, row).add(column)),
                f32::$combine
            )))
        };
    }
    match (reduction, dtype) {
        (Reduction::Sum, DType::F32) => in_vectors!(-0.0, plus),
        (Reduction::Max, DType::F32) => in_vectors!(f32::NEG_INFINITY, larger),
        _ => with_number!(dtype, |T| with_combine!(reduction, |combine| by_row!(Portable, |call, row| {
            call.write(row, 0, combine_all(from_raw_parts(call.row::<T>(1, row), call.columns), combine))
        }))),
    }
}

/// Combines the rows of each column into an output of one row. The type is `F32`, `F64` or `I64`.
pub fn columns(isa: InstructionSet, reduction: Reduction, dtype: DType) -> Routine {
    macro_rules! in_registers {
        ($type:ty, $identity:expr, $combine:ident) => {
            with_isa!(isa, up_to_256, |I| routine!(I, |call| down_columns(
                call,
                $identity,
                #[inline(always)]
                |total: $type, row, column| total.$combine(*call.row::<$type>(1, row).add(column))
            )))
        };
    }
    match (reduction, dtype) {
        (Reduction::Sum, DType::F32) => in_registers!(f32, -0.0, plus),
        (Reduction::Sum, DType::F64) => in_registers!(f64, -0.0, plus),
        (Reduction::Max, DType::F32) => in_registers!(f32, f32::NEG_INFINITY, larger),
        // The position of an extremum.
        (Reduction::Min, DType::I64) => in_registers!(i64, i64::MAX, smaller),
        _ => with_total!(dtype, |T| with_combine!(reduction, |combine| by_row!(Portable, |call, row| {
            let (totals, values) = (call.row::<T>(0, 0), call.row::<T>(1, row));
            match row {
                0 => totals.copy_from_nonoverlapping(values, call.columns),
                _ => combine_into(totals, values, call.columns, combine),
            }
        }))),
    }
}

/// Combines each element of the input into the output. The type is `F32`, `F64` or `I64`.
pub fn accumulate(isa: InstructionSet, reduction: Reduction, dtype: DType) -> Routine {
    with_isa!(isa, up_to_256, |I| with_total!(dtype, |T| with_combine!(reduction, |combine| {
        by_row!(I, |call, row| combine_into(call.row::<T>(0, row), call.row(1, row), call.columns, combine))
    })))
}

/// # Safety
/// Both have `count` elements.
#[inline(always)]
unsafe fn combine_into<T: Copy>(totals: *mut T, values: *const T, count: usize, combine: impl Fn(T, T) -> T) {
    // SAFETY: the caller vouches for both. An output overlaps no input.
    let (totals, values) = unsafe { (from_raw_parts_mut(totals, count), from_raw_parts(values, count)) };
    totals.iter_mut().zip(values).for_each(|(total, &value)| *total = combine(*total, value));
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
