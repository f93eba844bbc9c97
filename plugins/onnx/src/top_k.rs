//! `TopK`, from comparisons and reductions.

use ritornello_core::ir::{DType, Reduction, Value};
use ritornello_core::lowering::expect;
use ritornello_core::{Arg, Lowering, Result, Sample, ensure, register};

use crate::index::take_along;
use crate::{sizes, transform};

/// Up to this many are found one after another. More are found by comparing all pairs.
const FEW: usize = 32;

register!(schemas: [transform("TopK", "The `k` greatest elements along an axis, in order. Ties go to the first.")
.optional_input("k", "In place of the argument.")
.output("indices", "Their positions, as `i64`.")
.arg(Arg::int("k", "How many to take.").optional())
.arg(Arg::int("axis", "The axis.").default(-1))
.arg(Arg::int("largest", "Whether to take the greatest, rather than the least.").default(1))
.lower(lower)
.sample(|| Sample::new().values(&[3, 2], &[0.5_f32, -1.0, 2.0, 1.5, -0.5, 0.25]).with("k", 2).with("axis", 0))
.sample(|| {
    let values: Vec<i32> = (0..80).map(|index| index * 7 % 13).collect();
    Sample::new().values(&[2, 40], &values).values(&[1], &[36_i64]).with("largest", 0)
})]);

fn lower<'g>(op: &Lowering<'g>) -> Result<Vec<Value<'g>>> {
    let x = op.input(0)?;
    let (axis, last) = (x.axis(op.int("axis")?)?, x.rank().saturating_sub(1));
    let k = match op.optional_input(1)? {
        Some(k) => sizes(&op.known_ints(expect::elements("k", k, &[])?)?)?[0],
        None => op.size("k")?,
    };
    ensure!(k <= x.shape()[axis], "cannot take {k} of {} elements", x.shape()[axis]);
    let moved = x.move_axis(axis, last)?;
    // NaN ranks with infinity, so that every two keys compare.
    let keys = moved.eq(moved).select(moved, f64::INFINITY).flatten_at(last)?;
    let best = if op.flag("largest")? { Reduction::Max } else { Reduction::Min };
    let indices = if k <= FEW { one_by_one(keys, k, best)? } else { by_rank(keys, k, best)? };
    let indices = indices.reshape(&[&moved.shape()[..last], &[k]].concat())?.move_axis(last, axis)?;
    Ok(vec![take_along(op, x, axis, indices)?, indices])
}

fn one_by_one(keys: Value<'_>, k: usize, best: Reduction) -> Result<Value<'_>> {
    let position = keys.positions_along(1)?;
    let mut found = vec![keys.cast(DType::I64).slice(1, 0..0)?];
    let mut is_left = keys.cast(DType::Bool).full_like(true);
    for _ in 0..k {
        let record = is_left.select(keys, best.identity(keys.dtype())).reduce(best, &[1])?;
        let winner = (is_left & keys.eq(record)).select(position, i64::MAX).reduce(Reduction::Min, &[1])?;
        is_left = is_left & !position.eq(winner);
        found.push(winner);
    }
    Ok(Value::concat(&found, 1)?)
}

fn by_rank(keys: Value<'_>, k: usize, best: Reduction) -> Result<Value<'_>> {
    let (own, rival) = (keys.insert_axis(2)?, keys.insert_axis(1)?);
    let is_better = if best == Reduction::Max { rival.gt(own) } else { rival.lt(own) };
    let is_ahead = is_better | (rival.eq(own) & rival.positions_along(2)?.lt(own.positions_along(1)?));
    let rank = is_ahead.cast(DType::I64).sum(&[2])?;
    let chosen = rank.eq(keys.graph().positions(&[k])?).select(own.positions_along(1)?, 0);
    Ok(chosen.sum(&[1])?.remove_axes(&[1])?)
}
