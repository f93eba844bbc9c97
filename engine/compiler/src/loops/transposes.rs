//! Rewrites work that is done while the batch is not the first axis, so that the transposes around it cancel.
//!
//! Nets move the batch to put their weights on the left, or to give each head of a state its own matrix.

use ritornello_ir::graph::Op;
use ritornello_ir::{Result, Value};

use super::body::Body;
use super::cuts::MAX_PIECES;

/// `value.permute(order)` with the permutation moved toward the inputs, if it can be.
pub fn permuted<'g>(body: &Body<'g>, value: Value<'g>, order: &[usize]) -> Result<Option<Value<'g>>> {
    match value.node().op {
        Op::MatMul => product(body, value)?.map(|product| product.permute(order)).transpose(),
        Op::Apply(function) => {
            let inputs = value.inputs().into_iter().map(|input| input.permute(order));
            Value::try_apply(function, &inputs.collect::<Result<Vec<_>>>()?).map(Some)
        }
        _ => Ok(None),
    }
}

/// A product with invariant weights in terms of plain ones, which have one matrix and have it on the right.
pub fn product<'g>(body: &Body<'g>, value: Value<'g>) -> Result<Option<Value<'g>>> {
    let (lhs, rhs) = (value.input(0), value.input(1));
    if body.is_invariant(lhs) {
        by_group(rhs.transpose()?, lhs.transpose()?)?.map(Value::transpose).transpose()
    } else if body.is_invariant(rhs) && value.rank() > 2 {
        by_group(lhs, rhs)
    } else {
        Ok(None)
    }
}

/// `[groups.., m, k]` times `[groups.., k, n]`, computed as `[m, groups.., n]`.
fn by_group<'g>(vectors: Value<'g>, weights: Value<'g>) -> Result<Option<Value<'g>>> {
    let (m, k, n) = (vectors.size(-2)?, vectors.size(-1)?, weights.size(-1)?);
    let (groups, rows_axis) = (weights.count() / (k * n), vectors.rank() - 2);
    if groups > MAX_PIECES {
        return Ok(None);
    }
    let rows = vectors.move_axis(rows_axis, 0)?;
    let parts = rows.reshape(&[m, groups * k])?.split(1, &vec![k; groups])?;
    let matrices = weights.reshape(&[groups, k, n])?.split(0, &vec![1; groups])?;
    let products = parts.iter().zip(matrices).map(|(part, matrix)| part.matmul(matrix.reshape(&[k, n])?));
    let mut shape = rows.shape();
    shape[rows_axis + 1] = n;
    let joined = Value::concat(&products.collect::<Result<Vec<_>>>()?, 1)?;
    joined.reshape(&shape)?.move_axis(0, rows_axis).map(Some)
}
