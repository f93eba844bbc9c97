//! Elementwise arithmetic on values, with NumPy's broadcasting.

use std::ops;

use super::{Op, Value};
use crate::{DType, Function, Result, Scalar, Shape, TensorType, broadcast_shapes};

/// A value, or a number that takes the type of the value that it meets.
pub trait Operand<'g> {
    /// The operand as a value that can be combined with `other`.
    fn beside(self, other: Value<'g>) -> Value<'g>;
}

impl<'g> Operand<'g> for Value<'g> {
    fn beside(self, _: Value<'g>) -> Value<'g> {
        self
    }
}

impl<'g, T: Into<Scalar>> Operand<'g> for T {
    fn beside(self, other: Value<'g>) -> Value<'g> {
        other.graph.scalar(other.dtype(), self)
    }
}

macro_rules! unary {
    ($($name:ident => $function:ident),*) => {$(
        #[doc = concat!("[`Function::", stringify!($function), "`] of each element.")]
        #[must_use]
        pub fn $name(self) -> Self {
            self.apply(Function::$function, &[])
        }
    )*};
}

macro_rules! binary {
    ($($name:ident => $function:ident),*) => {$(
        #[doc = concat!("[`Function::", stringify!($function), "`] of each pair of elements.")]
        #[must_use]
        pub fn $name(self, other: impl Operand<'g>) -> Self {
            self.apply(Function::$function, &[other.beside(self)])
        }
    )*};
}

impl<'g> Value<'g> {
    unary!(abs => Abs, exp => Exp, expm1 => Expm1, log => Log, log1p => Log1p, sqrt => Sqrt, tanh => Tanh);
    unary!(sigmoid => Sigmoid, sin => Sin, cos => Cos, atan => Atan, erf => Erf, floor => Floor, round => Round);
    binary!(pow => Pow, max => Max, min => Min, eq => Eq, lt => Lt, le => Le);

    /// Whether each element is greater than the other's.
    #[must_use]
    pub fn gt(self, other: impl Operand<'g>) -> Self {
        other.beside(self).lt(self)
    }

    /// Whether each element is at least the other's.
    #[must_use]
    pub fn ge(self, other: impl Operand<'g>) -> Self {
        other.beside(self).le(self)
    }

    /// Each element in another type.
    #[must_use]
    pub fn cast(self, dtype: DType) -> Self {
        if dtype == self.dtype() { self } else { self.apply(Function::Cast(dtype), &[]) }
    }

    /// `then` where this value is true, and `otherwise` elsewhere.
    #[must_use]
    pub fn select(self, then: Self, otherwise: impl Operand<'g>) -> Self {
        self.apply(Function::Select, &[then, otherwise.beside(then)])
    }

    /// Any function of this value and `others`. An error is left with the graph.
    #[must_use]
    pub fn apply(self, function: Function, others: &[Self]) -> Self {
        let operands: Vec<Self> = [self].into_iter().chain(others.iter().copied()).collect();
        Self::try_apply(function, &operands).unwrap_or_else(|error| {
            self.graph.0.borrow_mut().error.get_or_insert(error);
            self
        })
    }

    /// Any function of `operands`.
    pub fn try_apply(function: Function, operands: &[Self]) -> Result<Self> {
        let dtypes: Vec<DType> = operands.iter().map(|operand| operand.dtype()).collect();
        let dtype = function.result_type(&dtypes)?;
        let shape =
            operands.iter().try_fold(Shape::new(), |shape, x| broadcast_shapes(&shape, &x.shape()))?;
        let ty = TensorType::checked(dtype, &shape)?;
        let operands = operands.iter().map(|x| x.broadcast_to(&shape)).collect::<Result<Vec<_>>>()?;
        let graph = operands[0].graph;
        if let Some(constants) = operands.iter().map(|x| x.as_constant()).collect::<Option<Vec<_>>>() {
            return Ok(graph.constant(ty, function.evaluate(&constants)));
        }
        Ok(unchanged(function, &operands).unwrap_or_else(|| graph.add(Op::Apply(function), &operands, ty)))
    }
}

/// The operand that is already the result, as `x` is for `x + 0`.
fn unchanged<'g>(function: Function, operands: &[Value<'g>]) -> Option<Value<'g>> {
    let is = |x: Value<'g>, number: f64| x.as_constant().is_some_and(|value| value.to_f64() == number);
    match (function, operands) {
        (Function::Add | Function::Sub, &[x, y]) if is(y, 0.0) => Some(x),
        (Function::Mul | Function::Div | Function::Pow, &[x, y]) if is(y, 1.0) => Some(x),
        (Function::Add, &[x, y]) if is(x, 0.0) => Some(y),
        (Function::Mul, &[x, y]) if is(x, 1.0) => Some(y),
        (Function::Select, &[condition, x, y]) if is(condition, 1.0) || x.id == y.id => Some(x),
        (Function::Select, &[condition, _, y]) if is(condition, 0.0) => Some(y),
        _ => None,
    }
}

macro_rules! operators {
    ($($trait:ident::$method:ident => $function:ident),*) => {$(
        impl<'g, T: Operand<'g>> ops::$trait<T> for Value<'g> {
            type Output = Self;
            fn $method(self, other: T) -> Self {
                self.apply(Function::$function, &[other.beside(self)])
            }
        }

        impl<'g> ops::$trait<Value<'g>> for f64 {
            type Output = Value<'g>;
            fn $method(self, other: Value<'g>) -> Value<'g> {
                self.beside(other).apply(Function::$function, &[other])
            }
        }
    )*};
}

operators!(Add::add => Add, Sub::sub => Sub, Mul::mul => Mul, Div::div => Div, Rem::rem => Rem);
operators!(BitAnd::bitand => And, BitOr::bitor => Or);

impl ops::Neg for Value<'_> {
    type Output = Self;
    fn neg(self) -> Self {
        self.apply(Function::Neg, &[])
    }
}

impl ops::Not for Value<'_> {
    type Output = Self;
    fn not(self) -> Self {
        self.apply(Function::Not, &[])
    }
}
