//! The primitives by name. The names are promised for good, and the graph behind them is not.

use ritornello_core::ir::graph::Op;
use ritornello_core::ir::text::{by_name, name_of};
use ritornello_core::ir::{Function, Reduction, Value};
use ritornello_core::{Lowering, Result, bail, suggestion};

use crate::convert::{dtype, dtype_code, integers, size, sizes};

/// The functions have their names in text, but `uniform` here means the operator's own draw.
fn functions() -> [(&'static str, Function); Function::NAMED.len()] {
    Function::NAMED.map(|row| if row.1 == Function::Uniform { ("philox", row.1) } else { row })
}

/// Adds a primitive to the graph of a lowering.
pub fn apply<'g>(
    op: &Lowering<'g>,
    name: &str,
    operands: &[Value<'g>],
    numbers: &[i64],
) -> Result<Value<'g>> {
    if let (Some(function), []) = (by_name(&functions(), name), numbers) {
        return Ok(Value::try_apply(function, operands)?);
    }
    if let (Some(reduction), &[x]) = (by_name(&Reduction::NAMED, name), operands) {
        return Ok(x.reduce(reduction, &x.axes(numbers)?)?);
    }
    Ok(match (name, operands, numbers) {
        ("input", [], &[index]) => op.input(size(index)?)?,
        ("uniform", [], shape) => op.uniform(&sizes(shape)?)?,
        ("uniform_for_all_steps", [], shape) => op.uniform_for_all_steps(&sizes(shape)?)?,
        ("positions", [], shape) => op.graph().positions(&sizes(shape)?)?,
        ("cast", &[x], &[to]) => x.cast(dtype(to)?),
        ("reshape", &[x], shape) => x.reshape(&sizes(shape)?)?,
        ("broadcast", &[x], shape) => x.broadcast_to(&sizes(shape)?)?,
        ("permute", &[x], order) => x.permute(&sizes(order)?)?,
        ("slice", &[x], &[axis, start, count, step]) => {
            x.strided_slice(x.axis(axis)?, size(start)?, size(count)?, step as isize)?
        }
        ("concat", &[first, ..], &[axis]) => Value::concat(operands, first.axis(axis)?)?,
        ("matmul", &[a, b], []) => a.matmul(b)?,
        ("gather", &[x, indices], &[axis]) => x.gather(x.axis(axis)?, indices)?,
        ("scatter_add", &[x, indices, updates], &[axis]) => x.scatter_add(x.axis(axis)?, indices, updates)?,
        _ => bail!(
            "no primitive of this name takes {} operands and {} integers{}",
            operands.len(),
            numbers.len(),
            suggestion(name, functions().iter().map(|row| row.0).filter(|&known| known != name))
        ),
    })
}

/// The name and integers with which [`apply`] makes a value again from its inputs.
pub fn spell(value: Value<'_>) -> Option<(&'static str, Vec<i64>)> {
    let shape = integers(&value.shape());
    Some(match &value.node().op {
        Op::Apply(Function::Cast(to)) => ("cast", vec![dtype_code(*to).into()]),
        Op::Apply(function) => (name_of(&functions(), function)?, Vec::new()),
        Op::Reduce(reduction) => {
            let before = integers(&value.input(0).shape());
            let axes = (0..).zip(before.iter().zip(&shape)).filter(|(_, (before, after))| before != after);
            (name_of(&Reduction::NAMED, reduction)?, axes.map(|(axis, _)| axis).collect())
        }
        Op::Iota => ("positions", shape),
        Op::Reshape => ("reshape", shape),
        Op::Broadcast => ("broadcast", shape),
        Op::Permute(order) => ("permute", integers(order)),
        &Op::Slice { axis, start, step } => {
            ("slice", vec![axis as i64, start as i64, shape[axis], step as i64])
        }
        Op::Concat(axis) => ("concat", vec![*axis as i64]),
        Op::MatMul => ("matmul", Vec::new()),
        Op::Gather => ("gather", vec![1]),
        Op::ScatterAdd => ("scatter_add", vec![1]),
        _ => return None,
    })
}
