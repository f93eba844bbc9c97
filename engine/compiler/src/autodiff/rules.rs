//! The vector-Jacobian product of each primitive.

use std::f64::consts::FRAC_2_SQRT_PI;

use ritornello_ir::graph::Op;
use ritornello_ir::{Function, Reduction, Result, Shape, TypeError, Value, inverse_order};

use super::Recording;

/// The gradient of `x[index]`, where `op` makes `y` of `x` and `dy` is the gradient of `y`.
/// Slices are left to the `Cotangent`.
pub fn pull_back<'g>(
    op: &Op,
    x: &[Value<'g>],
    y: Value<'g>,
    dy: Value<'g>,
    index: usize,
) -> Result<Value<'g>> {
    let (graph, shape) = (y.graph(), x[index].shape());
    match *op {
        Op::Apply(function) => Ok(elementwise_vjp(function, x, y, dy, index)),
        Op::Reshape => dy.reshape(&shape),
        Op::Permute(ref order) => dy.permute(&inverse_order(order)),
        Op::Broadcast => dy.sum_to(&shape),
        Op::Concat(axis) => {
            let start: usize = x[..index].iter().map(|part| part.shape()[axis]).sum();
            dy.slice(axis, start..start + shape[axis])
        }
        Op::Reduce(reduction) => reduced(reduction, x[0], y, dy),
        Op::MatMul => factor(x, dy, index),
        Op::Conv(_) | Op::Pool(..) => {
            let (mut recording, mut inputs) = (Recording::new(graph), x.to_vec());
            inputs[index] = recording.argument(x[index]);
            Ok(recording.gradients(&[(y.expansion(&inputs)?, dy)])?[0])
        }
        Op::Gather => Ok(graph.add(Op::ScatterAdd, &[x[0].full_like(0), x[1], dy], x[0].ty())),
        Op::ScatterAdd if index == 0 => Ok(dy),
        Op::ScatterAdd => Ok(graph.add(Op::Gather, &[dy, x[1]], x[2].ty())),
        _ => Err(TypeError("a fused loop has no derived gradient".into())),
    }
}

/// [`elementwise_vjp`] for a function such as `tanh`, whose rule reads its result `y` and not its operand.
pub fn activation_vjp<'g>(function: Function, y: Value<'g>, dy: Value<'g>) -> Value<'g> {
    debug_assert!(matches!(function, Function::Tanh | Function::Sigmoid));
    elementwise_vjp(function, &[y], y, dy, 0)
}

/// The gradient of `inputs[index]`, where `function` makes `y` of `inputs`. No broadcast is summed away.
pub fn elementwise_vjp<'g>(
    function: Function,
    inputs: &[Value<'g>],
    y: Value<'g>,
    dy: Value<'g>,
    index: usize,
) -> Value<'g> {
    use Function::*;
    let (x, zero) = (inputs[index], dy.full_like(0));
    let other = inputs[inputs.len() - 1 - index];
    // A bound passes nothing where it is met, as in a rectifier at zero. Two variables share a tie.
    let tie = || if other.as_constant().is_some() { zero } else { x.eq(other).select(dy * 0.5, 0) };
    match (function, index) {
        (Add, _) | (Sub | Rem, 0) => dy,
        (Neg | Sub, _) => -dy,
        (Abs, _) => x.gt(0).select(dy, x.lt(0).select(-dy, 0)),
        (Exp, _) => dy * y,
        (Expm1, _) => dy * x.exp(),
        (Log, _) => dy / x,
        (Log1p, _) => dy / (1.0 + x),
        (Sqrt, _) => dy * 0.5 / y,
        (Tanh, _) => dy * (1.0 - y * y),
        (Sigmoid, _) => dy * y * (1.0 - y),
        (Sin, _) => dy * x.cos(),
        (Cos, _) => -dy * x.sin(),
        (Atan, _) => dy / (1.0 + x * x),
        (Erf, _) => dy * FRAC_2_SQRT_PI * (-x * x).exp(),
        (Cast(_), _) => dy.cast(x.dtype()),
        (Mul, _) => dy * other,
        (Div, 0) => dy / other,
        (Div, _) => -dy * y / x,
        (Rem, _) => -dy * ((other - y) / x).round(),
        (Pow, 0) => other.eq(0).select(zero, dy * other * x.pow(other - 1.0)),
        (Pow, _) => other.eq(0).select(zero, dy * y * other.log()),
        (Max, _) => x.gt(other).select(dy, tie()),
        (Min, _) => x.lt(other).select(dy, tie()),
        (Select, 1) => inputs[0].select(dy, zero),
        (Select, _) => inputs[0].select(zero, dy),
        (Floor | Round | Not | And | Or | Eq | Lt | Le | Uniform, _) => zero,
    }
}

fn reduced<'g>(reduction: Reduction, x: Value<'g>, y: Value<'g>, dy: Value<'g>) -> Result<Value<'g>> {
    let axes: Shape = (0..y.rank()).filter(|&axis| y.shape()[axis] == 1).collect();
    let count = |marked: Value<'g>| marked.cast(x.dtype().computed_as()).sum(&axes);
    match reduction {
        Reduction::Sum => dy.broadcast_to(&x.shape()),
        Reduction::Max | Reduction::Min => {
            let chosen = x.eq(y);
            Ok(chosen.select(dy / count(chosen)?.cast(x.dtype()), 0))
        }
        Reduction::Product => {
            // The product of all other elements, without dividing by zero.
            let is_zero = x.eq(0);
            let nonzero = is_zero.select(x.full_like(1), x);
            let no_other_zero = count(is_zero)?.eq(is_zero.cast(x.dtype().computed_as()));
            Ok(no_other_zero.select(dy * nonzero.reduce(reduction, &axes)? / nonzero, 0))
        }
    }
}

fn factor<'g>(x: &[Value<'g>], dy: Value<'g>, index: usize) -> Result<Value<'g>> {
    let [lhs, rhs] = if index == 0 { [dy, x[1].transpose()?] } else { [x[0].transpose()?, dy] };
    // The gradient of a transposed factor is transposed back next, so it is computed in that order.
    if matches!(x[index].node().op, Op::Permute(_)) {
        return rhs.transpose()?.matmul(lhs.transpose()?)?.transpose();
    }
    lhs.matmul(rhs)
}
