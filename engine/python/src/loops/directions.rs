//! Both directions of a layer in one graph, so that each writes its half of the output in place.
//!
//! They share their sequences, and have states and weights of their own. Their outputs lie side by side along the last
//! axis, and then come the last states of each.

use ritornello_core::ir::graph::Step;
use ritornello_core::ir::{Result, Value};

use super::Options;

/// One run of the step over the sequences.
pub struct Direction {
    pub reverse: bool,
    /// For each input of the step, its place among a caller's tensors. A state that starts as zeros has none.
    pub places: Vec<Option<usize>>,
}

impl Direction {
    /// Those that the options ask for, and the step's input that each of a caller's tensors is.
    pub fn all(step: &Step, options: Options) -> (Vec<Self>, Vec<usize>) {
        let mut given = Vec::from_iter(step.slices());
        let mut place = |input: usize| match input {
            _ if step.slices().contains(&input) => Some(input),
            _ if options.from_zeros && step.states().contains(&input) => None,
            _ => {
                given.push(input);
                Some(given.len() - 1)
            }
        };
        let reverses: &[bool] = if options.bidirectional { &[false, true] } else { &[options.reverse] };
        let direction = |&reverse| Self { reverse, places: (0..step.time()).map(&mut place).collect() };
        (reverses.iter().map(direction).collect(), given)
    }
}

/// The results of the loops of all directions.
pub fn joined_results<'g>(step: &Step, loops: &[Value<'g>]) -> Result<Vec<Value<'g>>> {
    let (mut joined, outputs) = (loops[0].loop_results()?, step.outputs().len());
    for other in &loops[1..] {
        let mut results = other.loop_results()?;
        joined.extend(results.drain(outputs..));
        for (output, more) in joined.iter_mut().zip(results) {
            *output = Value::concat(&[*output, more], more.rank() - 1)?;
        }
    }
    Ok(joined)
}

/// The part of values like [`joined_results`] that belongs to one of `count` directions.
pub fn share_of<'g>(
    step: &Step,
    joined: &[Value<'g>],
    direction: usize,
    count: usize,
) -> Result<Vec<Value<'g>>> {
    let (outputs, states) = joined.split_at(step.outputs().len());
    let part = |output: &Value<'g>| {
        let width = output.size(-1)? / count;
        output.slice(output.rank() - 1, direction * width..(direction + 1) * width)
    };
    let states = states.iter().skip(direction * step.states().len()).take(step.states().len());
    outputs.iter().map(part).chain(states.copied().map(Ok)).collect()
}

/// Which of the step's results one of the [`joined_results`] comes from.
pub fn result_of_step(step: &Step, result: usize) -> usize {
    let outputs = step.outputs().len();
    result.checked_sub(outputs).map_or(result, |state| outputs + state % step.states().len())
}
