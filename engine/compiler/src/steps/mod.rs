//! Rewrites from loop to loop, which come before any schedule is chosen.
//!
//! The gradient of a loop is a reverse loop over its step's vector-Jacobian product. A [`Tape`] says what the
//! forward loop keeps for it, and [`Backward`] is that reverse loop. [`masked`] adds lengths and resets to a step,
//! and [`without_transitions`] spares it a product of two matrices.

mod backward;
mod batch_axis;
mod factors;
mod joint;
mod masks;
mod min_cut;
mod structured;
mod tape;
#[cfg(test)]
pub(crate) mod tests;
mod transitions;

use ritornello_ir::graph::Op;
use ritornello_ir::{Result, TypeError, Value};

pub use backward::Backward;
pub use factors::is_multiplied_by_weights;
pub use masks::{Masks, masked};
pub use tape::Tape;
pub(crate) use tape::has_matrix_state;
pub use transitions::without_transitions;

/// The gradients of a loop's `wanted` inputs, given some of its results with theirs. `None` stands for zeros.
pub(crate) fn pull_back<'g>(
    node: Value<'g>,
    results: &[(Op, Value<'g>)],
    wanted: &[bool],
) -> Result<Vec<Option<Value<'g>>>> {
    let looped = node.as_loop().ok_or_else(|| TypeError(format!("{node:?} is not a loop")))?;
    let step = &looped.step;
    let known = step.outputs().map(Op::Steps).chain((0..step.states().len()).map(Op::Final));
    let cotangent = |op: Op| results.iter().find(|(result, _)| *result == op).map(|&(_, gradient)| gradient);
    let cotangents: Vec<_> = known.map(cotangent).collect();
    if cotangents.iter().flatten().count() < results.len() {
        return Err(TypeError("a loop has no second derivative".into()));
    }
    let tape = Tape::new(step, wanted)?;
    let backward = Backward::new(step, &tape, &cotangents.iter().map(Option::is_some).collect::<Vec<_>>())?;
    backward.run(node.graph(), &looped, &node.inputs(), &tape.values(node)?, &cotangents)
}
