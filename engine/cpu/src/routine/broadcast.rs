//! `F32` routines whose first inputs are *scalars*: one column, with a value for each row that stays in a register.

use ritornello_ir::Function;

use super::{Routine, each_column, pointwise, routine};
use crate::isa::{InstructionSet, Isa, with_isa};

/// Rows that are a multiple of this long get a tighter loop. These routines are so cheap that the loop's own work shows.
const LONG_CHUNK: usize = 32;

/// Like [`pointwise`], with the inputs in brackets as the scalars.
macro_rules! with_scalars {
    ($isa:ty, [$($scalar:ident),+], |$($input:ident),+| $body:expr) => {
        routine!($isa, |call| {
            let mut rest = *call;
            for _ in 0..call.rows {
                let mut operands = (1..).map(|operand| rest.row::<f32>(operand, 0));
                $(let $scalar = *operands.next().unwrap();)+
                $(let $input = operands.next().unwrap();)+
                if rest.columns.is_multiple_of(LONG_CHUNK) {
                    for chunk in 0..rest.columns / LONG_CHUNK {
                        $(let $input = $input.cast::<[f32; LONG_CHUNK]>().add(chunk).read();)+
                        for lane in 0..LONG_CHUNK {
                            $(let $input = $input[lane];)+
                            rest.write(0, chunk * LONG_CHUNK + lane, $body);
                        }
                    }
                } else {
                    each_column!(rest, 0, |$($input: f32),+| $body);
                }
                rest.operands.iter_mut().for_each(|operand| *operand = operand.starting_at(1, 0));
            }
        })
    };
}

/// The routine for a function of a scalar and a row, if it has one. It takes the scalar first in any case.
pub fn function(isa: InstructionSet, function: Function, is_scalar_first: bool) -> Option<Routine> {
    with_isa!(isa, up_to_256, |I| Some(match (function, is_scalar_first) {
        (Function::Add, _) => with_scalars!(I, [s], |a| s + a),
        (Function::Mul, _) => with_scalars!(I, [s], |a| s * a),
        (Function::Sub, true) => with_scalars!(I, [s], |a| s - a),
        (Function::Sub, false) => with_scalars!(I, [s], |a| a - s),
        (Function::Div, false) => with_scalars!(I, [s], |a| a / s),
        _ => return None,
    }))
}

/// `s * a + b`.
pub fn scale_and_add(isa: InstructionSet) -> Routine {
    with_isa!(isa, up_to_256, |I| with_scalars!(I, [s], |a, b| I::mul_add(s, a, b)))
}

/// `b - s * a`, with the product rounded.
pub fn scale_and_subtract(isa: InstructionSet) -> Routine {
    with_isa!(isa, up_to_256, |I| with_scalars!(I, [s], |a, b| b - s * a))
}

/// The sum of two products, of which only the second is rounded. Either may have a scalar for its first factor.
pub fn two_products(isa: InstructionSet, have_scalars: [bool; 2]) -> Routine {
    with_isa!(isa, up_to_256, |I| match have_scalars {
        [true, true] => with_scalars!(I, [s, t], |a, b| I::mul_add(s, a, t * b)),
        [true, false] => with_scalars!(I, [s], |a, b, c| I::mul_add(s, a, b * c)),
        [false, true] => with_scalars!(I, [s], |a, b, c| I::mul_add(a, b, s * c)),
        [false, false] => pointwise!(I, |a: f32, b: f32, c: f32, d: f32| I::mul_add(a, b, c * d)),
    })
}
