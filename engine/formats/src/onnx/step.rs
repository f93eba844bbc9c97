//! Writing a `RecurrentNetwork`.

use ritornello_schemas::links::{Network, State};

use super::Result;
use super::builder::{Builder, captures, op};

/// What a loop leaves of one state.
pub struct Trail {
    /// `[T, B, D]`.
    pub steps: String,
    /// `[1, B, D]`.
    pub last: String,
}

/// Adds a loop over `sequences`, of which the first is `[T, B, ...]`.
///
/// `step` gets a row of each sequence and the value of each state, all with a first axis of size 1. It adds the
/// operators of one step, and returns the next states.
pub fn write_loop(
    builder: &Builder,
    sequences: &[String],
    initial: &[String],
    step: impl FnOnce(&[String], &[String]) -> Result<Vec<String>>,
) -> Result<Vec<Trail>> {
    let rows = Vec::from_iter(sequences.iter().map(|_| builder.fresh("row")));
    let state = |initial: &String| {
        let [buffer, previous, next, steps, last] =
            ["state", "previous", "next", "steps", "last"].map(|role| builder.fresh(role));
        State { initial: initial.clone(), buffer, previous, next, steps, last }
    };
    let states = Vec::from_iter(initial.iter().map(state));
    let previous = Vec::from_iter(states.iter().map(|state| state.previous.clone()));
    let (step_net, ()) = builder.net("step", || {
        for (value, state) in step(&rows, &previous)?.iter().zip(&states) {
            builder.write(op("Copy", [value]), [&state.next]);
        }
        Ok(())
    })?;

    let trails = states.iter().map(|state| Trail { steps: state.steps.clone(), last: state.last.clone() });
    let (trails, constants) =
        (trails.collect(), captures(&step_net, &[&rows, &previous, sequences, initial].concat()));
    let sequences = sequences.iter().cloned().zip(rows).collect();
    let [timestep, tape] = ["timestep", "tape"].map(|role| builder.fresh(role));
    builder.add(Network { step_net, sequences, states, constants, timestep, tape }.into());
    Ok(trails)
}
