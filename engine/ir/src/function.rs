//! The elementwise functions and the reductions, with the definitions that devices are held to.

use crate::{DType, Result, Scalar, ensure, philox};

/// Declares [`Function`] from a row for each: the variant, its name in text and in plugins, and its arity.
macro_rules! functions {
    ($($(#[$doc:meta])* $function:ident: $name:literal, $arity:literal;)*) => {
        /// A function of one to three elements.
        ///
        /// Integer arithmetic wraps, and an integer division or remainder by zero gives zero.
        #[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
        #[allow(missing_docs)]
        pub enum Function {
            $($(#[$doc])* $function,)*
            /// As [`Scalar::cast`]. A cast to a half type rounds.
            Cast(DType),
        }

        impl Function {
            /// Every function but the casts, with its name in text.
            pub const NAMED: [(&str, Self); [$($name),*].len()] = [$(($name, Self::$function)),*];
            /// The same without the names.
            pub const ALL: [Self; Self::NAMED.len()] = [$(Self::$function),*];

            /// The number of operands.
            pub const fn arity(self) -> usize {
                match self {
                    $(Self::$function => $arity,)*
                    Self::Cast(_) => 1,
                }
            }
        }
    };
}

functions! {
    Neg: "neg", 1;
    Abs: "abs", 1;
    Exp: "exp", 1;
    Expm1: "expm1", 1;
    Log: "log", 1;
    Log1p: "log1p", 1;
    Sqrt: "sqrt", 1;
    Tanh: "tanh", 1;
    Sigmoid: "sigmoid", 1;
    Sin: "sin", 1;
    Cos: "cos", 1;
    Atan: "atan", 1;
    Erf: "erf", 1;
    Floor: "floor", 1;
    /// To the nearest integer, and to the even one on a tie.
    Round: "round", 1;
    Not: "not", 1;
    Add: "add", 2;
    Sub: "sub", 2;
    Mul: "mul", 2;
    /// Integers round toward zero.
    Div: "div", 2;
    /// Takes the sign of the dividend.
    Rem: "rem", 2;
    Pow: "pow", 2;
    /// NaN if either operand is.
    Max: "max", 2;
    /// NaN if either operand is.
    Min: "min", 2;
    /// Bit by bit.
    And: "and", 2;
    /// Bit by bit.
    Or: "or", 2;
    Eq: "eq", 2;
    Lt: "lt", 2;
    Le: "le", 2;
    /// The second operand where the first is true, and the third elsewhere.
    Select: "select", 3;
    /// [`philox::uniform`] of an `I64` key, draw and index.
    Uniform: "uniform", 3;
}

impl Function {
    /// The result's type, if the function takes such operands.
    pub fn result_type(self, operands: &[DType]) -> Result<DType> {
        use Function::*;
        ensure!(operands.len() == self.arity(), "{self:?} takes {} operands", self.arity());
        let alike = if self == Select { &operands[1..] } else { operands };
        let dtype = alike[0];
        for &other in alike {
            ensure!(other == dtype, "expected operands of one type, but got {dtype} and {other}");
        }
        let (accepted, result) = match self {
            Cast(to) => (true, to),
            Select => (operands[0] == DType::Bool, dtype),
            Uniform => (dtype == DType::I64, DType::F32),
            Eq | Lt | Le => (true, DType::Bool),
            Not => (dtype == DType::Bool, dtype),
            And | Or => (!dtype.is_float(), dtype),
            Neg | Abs | Add | Sub | Mul | Div | Rem | Max | Min => (dtype != DType::Bool, dtype),
            _ => (dtype.is_float(), dtype),
        };
        ensure!(accepted, "{self:?} is not defined for {} values", operands[0]);
        Ok(result)
    }

    /// The exact result, before rounding to its type. The operands must pass [`Self::result_type`].
    pub fn evaluate(self, operands: &[Scalar]) -> Scalar {
        match (self, operands) {
            (Self::Cast(to), &[x]) => x.cast(to),
            (Self::Select, &[condition, a, b]) => [b, a][usize::from(condition.is_true())],
            (Self::Uniform, &[key, draw, index]) => {
                philox::uniform(key.to_i64() as u64, draw.to_i64() as u64, index.to_i64() as u64).into()
            }
            (_, &[Scalar::Float(x)]) => self.of_floats(x, x),
            (_, &[Scalar::Int(x)]) => self.of_integers(x, x),
            (_, &[Scalar::Float(x), Scalar::Float(y)]) => self.of_floats(x, y),
            (_, &[Scalar::Int(x), Scalar::Int(y)]) => self.of_integers(x, y),
            _ => unreachable!("{self:?} of {operands:?}"),
        }
    }

    fn of_floats(self, x: f64, y: f64) -> Scalar {
        Scalar::Float(match self {
            Self::Neg => -x,
            Self::Abs => x.abs(),
            Self::Exp => x.exp(),
            Self::Expm1 => x.exp_m1(),
            Self::Log => x.ln(),
            Self::Log1p => x.ln_1p(),
            Self::Sqrt => x.sqrt(),
            Self::Tanh => x.tanh(),
            Self::Sigmoid => 1.0 / (1.0 + (-x).exp()),
            Self::Sin => x.sin(),
            Self::Cos => x.cos(),
            Self::Atan => x.atan(),
            Self::Erf => libm::erf(x),
            Self::Floor => x.floor(),
            Self::Round => x.round_ties_even(),
            Self::Add => x + y,
            Self::Sub => x - y,
            Self::Mul => x * y,
            Self::Div => x / y,
            Self::Rem => x % y,
            Self::Pow => x.powf(y),
            Self::Max | Self::Min if x.is_nan() || y.is_nan() => f64::NAN,
            Self::Max => x.max(y),
            Self::Min => x.min(y),
            Self::Eq => return (x == y).into(),
            Self::Lt => return (x < y).into(),
            Self::Le => return (x <= y).into(),
            _ => unreachable!("{self:?} of floats"),
        })
    }

    fn of_integers(self, x: i64, y: i64) -> Scalar {
        Scalar::Int(match self {
            Self::Neg => x.wrapping_neg(),
            Self::Abs => x.wrapping_abs(),
            Self::Add => x.wrapping_add(y),
            Self::Sub => x.wrapping_sub(y),
            Self::Mul => x.wrapping_mul(y),
            Self::Div | Self::Rem if y == 0 => 0,
            Self::Div => x.wrapping_div(y),
            Self::Rem => x.wrapping_rem(y),
            Self::Max => x.max(y),
            Self::Min => x.min(y),
            Self::And => x & y,
            Self::Or => x | y,
            Self::Not => (x == 0).into(),
            Self::Eq => (x == y).into(),
            Self::Lt => (x < y).into(),
            Self::Le => (x <= y).into(),
            _ => unreachable!("{self:?} of integers"),
        })
    }
}

/// A way to combine many elements into one.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum Reduction {
    Sum,
    Product,
    Max,
    Min,
}

impl Reduction {
    /// Every reduction, with its name in text. Internal to Ritornello's own crates.
    #[doc(hidden)]
    pub const NAMED: [(&str, Self); 4] = [
        ("reduce_sum", Self::Sum),
        ("reduce_product", Self::Product),
        ("reduce_max", Self::Max),
        ("reduce_min", Self::Min),
    ];

    /// The function that combines two partial results.
    pub const fn function(self) -> Function {
        match self {
            Self::Sum => Function::Add,
            Self::Product => Function::Mul,
            Self::Max => Function::Max,
            Self::Min => Function::Min,
        }
    }

    /// The result for no elements.
    pub fn identity(self, dtype: DType) -> Scalar {
        let value = match self {
            Self::Sum => 0.0,
            Self::Product => 1.0,
            Self::Max => f64::NEG_INFINITY,
            Self::Min => f64::INFINITY,
        };
        Scalar::Float(value).cast(dtype)
    }
}
