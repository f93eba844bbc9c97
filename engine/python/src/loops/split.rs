//! Runs a long loop's gradient over one half of the steps, and then over the other.
//!
//! Training is at its peak of memory when the reverse loop has stored the factors of the weights' gradients for all
//! steps: four vectors beside an LSTM's tape of six. Two halves use the same memory in turn. The forward loop's hoisted
//! product is as large, so it runs in blocks too.

use std::ops::Range;

use ritornello_compiler::steps::{Backward, Tape};
use ritornello_core::ir::graph::{Loop, Op, Step, Subgraph};
use ritornello_core::ir::{Result, Value};

/// Beside a tape of this size, and of so many times the weights, a second round of launches costs next to nothing.
const LEAST_TAPE_BYTES: usize = 256 << 20;
const LEAST_TAPE_OVER_WEIGHTS: usize = 32;
/// Each half is then a loop of the general form.
const LEAST_STEPS: usize = 4;

/// Whether the loop is worth halving, and can be: one that draws random numbers counts its steps from the start.
pub fn suit(step: &Step, steps: usize, tape_bytes: usize) -> bool {
    let body = step.body();
    let any_node = |graph: &Subgraph, is: &dyn Fn(&Op, &[usize]) -> bool| {
        (0..graph.size()).any(|id| is(&graph.node(id).op, &graph.node(id).inputs))
    };
    let weights: usize = step.constants().map(|constant| body.node(constant).ty.bytes()).sum();
    steps >= LEAST_STEPS
        && tape_bytes >= LEAST_TAPE_BYTES.max(weights.saturating_mul(LEAST_TAPE_OVER_WEIGHTS))
        && any_node(body, &|op, _| *op == Op::MatMul)
        && ![body]
            .into_iter()
            .chain(step.vjp())
            .any(|x| any_node(x, &|_, inputs| inputs.contains(&step.time())))
}

/// What the hoisted results of a forward loop with this tape take, at the least, for each block of steps.
pub fn block_bytes(step: &Step, steps: usize, tape_bytes: usize) -> Option<usize> {
    suit(step, steps, tape_bytes).then_some(tape_bytes / 4)
}

/// An equal of a loop's tape that also gives the states' gradients, which one half hands to the other.
pub fn tape_with_states(
    looped: Value<'_>,
    step: &Step,
    tape: &Tape,
    wanted: &[bool],
) -> Result<Option<Tape>> {
    let mut wanted = wanted.to_vec();
    step.states().for_each(|state| wanted[state] = step.body().node(state).ty.dtype.is_float());
    let (wider, ids) =
        (Tape::new(step, &wanted)?, |values: Vec<Value<'_>>| Vec::from_iter(values.iter().map(|x| x.id())));
    Ok((ids(wider.values(looped)?) == ids(tape.values(looped)?)).then_some(wider))
}

/// As [`Backward::run`], which must be for a [`tape_with_states`].
pub fn gradients<'g>(
    backward: &Backward,
    looped: &Loop,
    inputs: &[Value<'g>],
    taped: &[Value<'g>],
    cotangents: &[Option<Value<'g>>],
) -> Result<Vec<Option<Value<'g>>>> {
    let (step, middle) = (&looped.step, looped.steps / 2);
    let (of_outputs, of_states) = cotangents.split_at(step.outputs().len());
    let over = |steps: Range<usize>, of_states: &[Option<Value<'g>>]| {
        // A state's history has one row more than there are steps.
        let part = |all: &Value<'g>| all.slice(0, steps.start..steps.end + all.size(0)? - looped.steps);
        let others = inputs[step.slices().end..].iter().copied().map(Ok);
        let inputs: Vec<_> = inputs[step.slices()].iter().map(part).chain(others).collect::<Result<_>>()?;
        let taped: Vec<_> = taped.iter().map(part).collect::<Result<_>>()?;
        let of_outputs: Vec<_> =
            of_outputs.iter().map(|x| x.as_ref().map(part).transpose()).collect::<Result<_>>()?;
        let half = Loop { steps: steps.len(), ..looped.clone() };
        backward.run(inputs[0].graph(), &half, &inputs, &taped, &[&of_outputs, of_states].concat())
    };
    let (early, late) = (0..middle, middle..looped.steps);
    let (first, second) = if looped.reverse { (early, late) } else { (late, early) };
    let first = over(first, of_states)?;
    let second = over(second, &first[step.states()])?;
    let joined = |input: usize, first: Value<'g>, second: Value<'g>| match input {
        _ if step.constants().contains(&input) => Ok(first + second),
        _ if step.states().contains(&input) => Ok(second),
        _ => Value::concat(&if looped.reverse { [first, second] } else { [second, first] }, 0),
    };
    let both = first.into_iter().zip(second).enumerate();
    both.map(|(input, (a, b))| a.zip(b).map(|(a, b)| joined(input, a, b)).transpose()).collect()
}
