//! The routine for each elementwise function, and for the pairs of functions that are worth fusing.

use ritornello_ir::{DType, Function, philox};

use super::{Routine, math, pointwise, with_bits};
use crate::isa::{InstructionSet, Isa, portable::Portable, with_isa};

/// The arithmetic that every type has, as [`Function`] defines it.
pub trait Number: Copy + PartialOrd {
    fn plus(self, other: Self) -> Self;
    fn times(self, other: Self) -> Self;
    fn larger(self, other: Self) -> Self;
    fn smaller(self, other: Self) -> Self;
}

macro_rules! numbers {
    ($($type:ty),+: |$a:ident, $b:ident| $plus:expr, $times:expr, $is_nan:expr) => {$(
        impl Number for $type {
            #[inline(always)]
            fn plus(self, $b: Self) -> Self {
                let $a = self;
                $plus
            }

            #[inline(always)]
            fn times(self, $b: Self) -> Self {
                let $a = self;
                $times
            }

            #[inline(always)]
            fn larger(self, $b: Self) -> Self {
                if $b > self || $is_nan { $b } else { self }
            }

            #[inline(always)]
            fn smaller(self, $b: Self) -> Self {
                if $b < self || $is_nan { $b } else { self }
            }
        }
    )+};
}

numbers!(f32, f64: |a, b| a + b, a * b, b.is_nan());
numbers!(i8, i16, i32, i64, u8, u16, u32: |a, b| a.wrapping_add(b), a.wrapping_mul(b), false);

/// The routine for any function but a cast. `dtype` is the type of its last operand.
pub fn function(isa: InstructionSet, function: Function, dtype: DType) -> Option<Routine> {
    let vectorised = with_isa!(isa, |I| match function {
        Function::Select => Some(with_bits!(dtype.computed_as(), |T| {
            // A mask, because an `if` would become a load from one address or the other.
            pointwise!(I, |condition: u8, a: T, b: T| b ^ (a ^ b) & T::from(condition != 0).wrapping_neg())
        })),
        _ if dtype.computed_as() == DType::F32 => of_f32::<I>(function),
        _ => None,
    });
    vectorised.or_else(|| of_any_type(function, dtype))
}

/// The `F32` routine for `outer(inner(..), ..)`, if the pair has one. It takes the inner operands first.
pub fn fused(isa: InstructionSet, outer: Function, inner: Function) -> Option<Routine> {
    use Function::*;
    with_isa!(isa, |I| Some(match (outer, inner) {
        (Sigmoid, Add) => pointwise!(I, |a: f32, b: f32| math::sigmoid::<I>(a + b)),
        (Tanh, Add) => pointwise!(I, |a: f32, b: f32| math::tanh::<I>(a + b)),
        (Mul, Tanh) => pointwise!(I, |a: f32, b: f32| math::tanh::<I>(a) * b),
        (Add, Mul) => pointwise!(I, |a: f32, b: f32, c: f32| I::mul_add(a, b, c)),
        (Add, Add) => pointwise!(I, |a: f32, b: f32, c: f32| a + b + c),
        (Mul, Mul) => pointwise!(I, |a: f32, b: f32, c: f32| a * b * c),
        (Mul, Add) => pointwise!(I, |a: f32, b: f32, c: f32| (a + b) * c),
        (Mul, Sub) => pointwise!(I, |a: f32, b: f32, c: f32| (a - b) * c),
        _ => return None,
    }))
}

/// The routine for `if a < b { .. } else { c }`, which picks `a` or else `b`. Clamps and rectifiers are made of it.
pub fn pick_if_less(isa: InstructionSet, picks_first: bool) -> Routine {
    with_isa!(isa, |I| match picks_first {
        true => pointwise!(I, |a: f32, b: f32, c: f32| std::hint::select_unpredictable(a < b, a, c)),
        false => pointwise!(I, |a: f32, b: f32, c: f32| std::hint::select_unpredictable(a < b, b, c)),
    })
}

macro_rules! ordered {
    ($isa:ty, $type:ty, $function:expr) => {
        match $function {
            Function::Add => Some(pointwise!($isa, |a: $type, b: $type| a.plus(b))),
            Function::Mul => Some(pointwise!($isa, |a: $type, b: $type| a.times(b))),
            Function::Max => Some(pointwise!($isa, |a: $type, b: $type| a.larger(b))),
            Function::Min => Some(pointwise!($isa, |a: $type, b: $type| a.smaller(b))),
            Function::Eq => Some(pointwise!($isa, |a: $type, b: $type| u8::from(a == b))),
            Function::Lt => Some(pointwise!($isa, |a: $type, b: $type| u8::from(a < b))),
            Function::Le => Some(pointwise!($isa, |a: $type, b: $type| u8::from(a <= b))),
            _ => None,
        }
    };
}

macro_rules! exact_on_floats {
    ($isa:ty, $type:ty, $function:expr) => {
        match $function {
            Function::Neg => Some(pointwise!($isa, |a: $type| -a)),
            Function::Abs => Some(pointwise!($isa, |a: $type| a.abs())),
            Function::Sqrt => Some(pointwise!($isa, |a: $type| a.sqrt())),
            Function::Floor => Some(pointwise!($isa, |a: $type| a.floor())),
            Function::Round => Some(pointwise!($isa, |a: $type| a.round_ties_even())),
            Function::Sub => Some(pointwise!($isa, |a: $type, b: $type| a - b)),
            Function::Div => Some(pointwise!($isa, |a: $type, b: $type| a / b)),
            function => ordered!($isa, $type, function),
        }
    };
}

macro_rules! library_calls {
    ($type:ty, $function:expr) => {
        match $function {
            Function::Sin => Some(pointwise!(Portable, |a: $type| a.sin())),
            Function::Cos => Some(pointwise!(Portable, |a: $type| a.cos())),
            Function::Atan => Some(pointwise!(Portable, |a: $type| a.atan())),
            Function::Rem => Some(pointwise!(Portable, |a: $type, b: $type| a % b)),
            Function::Pow => Some(pointwise!(Portable, |a: $type, b: $type| a.powf(b))),
            _ => None,
        }
    };
}

macro_rules! of_integers {
    ($type:ty, $function:expr) => {
        Some(match $function {
            Function::Neg => pointwise!(Portable, |a: $type| a.wrapping_neg()),
            Function::Abs => pointwise!(Portable, |a: $type| a.abs_diff(0)),
            Function::Not => pointwise!(Portable, |a: $type| u8::from(a == 0)),
            Function::And => pointwise!(Portable, |a: $type, b: $type| a & b),
            Function::Or => pointwise!(Portable, |a: $type, b: $type| a | b),
            Function::Sub => pointwise!(Portable, |a: $type, b: $type| a.wrapping_sub(b)),
            Function::Div => {
                pointwise!(Portable, |a: $type, b: $type| if b == 0 { 0 } else { a.wrapping_div(b) })
            }
            Function::Rem => pointwise!(Portable, |a: $type, b: $type| a.checked_rem(b).unwrap_or(0)),
            function => return ordered!(Portable, $type, function),
        })
    };
}

fn of_f32<I: Isa>(function: Function) -> Option<Routine> {
    Some(match function {
        Function::Exp => pointwise!(I, |a: f32| math::exp::<I>(a)),
        Function::Expm1 => pointwise!(I, |a: f32| math::expm1::<I>(a)),
        Function::Log => pointwise!(I, |a: f32| math::log::<I>(a)),
        Function::Log1p => pointwise!(I, |a: f32| math::log1p::<I>(a)),
        Function::Erf => pointwise!(I, |a: f32| math::erf::<I>(a)),
        Function::Tanh => pointwise!(I, |a: f32| math::tanh::<I>(a)),
        Function::Sigmoid => pointwise!(I, |a: f32| math::sigmoid::<I>(a)),
        _ => return exact_on_floats!(I, f32, function),
    })
}

fn of_f64(function: Function) -> Option<Routine> {
    Some(match function {
        Function::Exp => pointwise!(Portable, |a: f64| a.exp()),
        Function::Expm1 => pointwise!(Portable, |a: f64| a.exp_m1()),
        Function::Log => pointwise!(Portable, |a: f64| a.ln()),
        Function::Log1p => pointwise!(Portable, |a: f64| a.ln_1p()),
        Function::Erf => pointwise!(Portable, |a: f64| libm::erf(a)),
        Function::Tanh => pointwise!(Portable, |a: f64| a.tanh()),
        Function::Sigmoid => pointwise!(Portable, |a: f64| 1.0 / (1.0 + (-a).exp())),
        _ => return exact_on_floats!(Portable, f64, function).or(library_calls!(f64, function)),
    })
}

/// What is too rare, or gains too little, to be compiled for each instruction set.
fn of_any_type(function: Function, dtype: DType) -> Option<Routine> {
    match dtype {
        DType::I64 if function == Function::Uniform => {
            Some(pointwise!(Portable, |key: u64, draw: u64, index: u64| philox::uniform(key, draw, index)))
        }
        DType::F32 | DType::F16 | DType::BF16 => library_calls!(f32, function),
        DType::F64 => of_f64(function),
        DType::I32 => of_integers!(i32, function),
        DType::I64 => of_integers!(i64, function),
        DType::I8 => of_integers!(i8, function),
        DType::I16 => of_integers!(i16, function),
        DType::U16 => of_integers!(u16, function),
        DType::U32 => of_integers!(u32, function),
        DType::U8 | DType::Bool => of_integers!(u8, function),
        _ => None,
    }
}
