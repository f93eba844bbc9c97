//! A `Loop` whose trip count follows from sizes, as one compiled loop.
//!
//! Two kinds of state would keep it from fusing, and need not be carried. The counters behind the condition are
//! worked out on the host. A tensor that is only written to gets all its updates after the loop.

use std::collections::HashSet;

use ritornello_core::ir::Value;
use ritornello_core::ir::graph::{Step, ancestors};
use ritornello_core::lowering::Blobs;
use ritornello_core::{CheckedOp, Error, Lowering, Result};

use super::trace::{Parts, State, varying};
use super::{Body, only_element};
use crate::index::scatter_by_tuples;

/// The most iterations whose condition is worked out on the host.
const MOST_COUNTED: usize = 1 << 16;

/// Whether the iterations are worth tracing as one. The loop compiler takes no loop inside another.
pub fn is_candidate(body: &Body, inputs: &[Value<'_>]) -> bool {
    !body.net.any(&|op| op.schema().is_loop) && !inputs.iter().any(|input| input.is_in_loop())
}

/// The outputs of a loop that starts, and runs at most `limit` times. Declining may leave requirements behind.
pub fn lower<'g>(
    op: &Lowering<'g>,
    body: &Body,
    inputs: &[Value<'g>],
    limit: usize,
) -> Result<Vec<Value<'g>>> {
    let (graph, initial) = (op.graph(), &inputs[2..body.inputs.len()]);
    let (outer_requirements, time) = (graph.requirement_count(), graph.variable(Step::time_type()));
    let variables = Vec::from_iter(initial.iter().map(|state| graph.variable(state.ty())));
    let blobs = op.blobs().nested_step(time)?;
    let results = body.lower_in(&blobs, &[&[time, inputs[1].full_like(true)], &variables[..]].concat())?;
    let state = |index: usize| State {
        initial: initial[index],
        variable: variables[index],
        next: results[1 + index],
    };
    let states = Vec::from_iter((0..initial.len()).map(state));
    if states.iter().any(|state| state.next.ty() != state.initial.ty()) {
        return Err(Error::declined("a state changes its shape"));
    }

    let mut parts = Parts { outputs: results[1 + states.len()..].to_vec(), ..Parts::default() };
    for requirement in graph.withdraw_requirements(outer_requirements) {
        if requirement.is_in_loop() {
            parts.requirements.push(requirement)
        } else {
            graph.add_requirement(requirement)
        }
    }
    let counters = counters(time, results[0], &states)?;
    let (steps, histories) =
        count(op, time, results[0], &Vec::from_iter(counters.iter().map(|&index| states[index])), limit)?;

    let (stacked, mut fates) = (parts.outputs.len(), Vec::new());
    for (index, state) in states.iter().enumerate() {
        let others =
            (results.iter().enumerate()).filter(|&(other, _)| other != 1 + index).map(|(_, &result)| result);
        let others = Vec::from_iter(others.chain(parts.requirements.iter().copied()));
        fates.push(if let Some(counter) = counters.iter().position(|&counter| counter == index) {
            parts.sequences.push((state.variable, histories[counter].slice(0, 0..steps)?));
            Fate::Counted(histories[counter].slice(0, steps..steps + 1)?.remove_axes(&[0])?)
        } else if let Some((scatter, written)) = only_scattered_to(body, &blobs, state, &others)? {
            parts.outputs.extend(written);
            Fate::Scattered { scatter, first_output: parts.outputs.len() - 2 }
        } else {
            parts.states.push(*state);
            Fate::Carried(parts.states.len() - 1)
        });
    }

    let results = parts.run(time, steps)?;
    let last = |(fate, &initial): (Fate<'g, '_>, &Value<'g>)| match fate {
        Fate::Counted(last) => Ok(last),
        Fate::Carried(state) => Ok(results[parts.outputs.len() + state]),
        Fate::Scattered { scatter, first_output: at } => {
            scatter_by_tuples(op, [initial, results[at], results[at + 1]], scatter.text("reduction")?)
        }
    };
    fates.into_iter().zip(initial).map(last).chain(results[..stacked].iter().copied().map(Ok)).collect()
}

/// Where a state's last value comes from.
enum Fate<'g, 'b> {
    Counted(Value<'g>),
    /// That state of the compiled loop.
    Carried(usize),
    /// The indices and the updates are two of its outputs.
    Scattered {
        scatter: &'b CheckedOp,
        first_output: usize,
    },
}

/// The indices of the states that the condition depends on. It may depend only on single integers.
fn counters<'g>(time: Value<'g>, condition: Value<'g>, states: &[State<'g>]) -> Result<Vec<usize>> {
    let mut counters: Vec<usize> = Vec::new();
    loop {
        let roots = Vec::from_iter(counters.iter().map(|&index| states[index].next).chain([condition]));
        let cone = varying(time, &roots);
        let is_counter = |value: Value<'g>| value.count() == 1 && !value.dtype().is_float();
        let is_in_body = |value: &Value<'g>| value.id() >= time.id();
        let mut computed = ancestors(&roots, |value| !is_in_body(&value)).into_iter().filter(is_in_body);
        if computed.any(|value| value.dtype().is_float())
            || !cone.iter().flat_map(|value| value.inputs()).chain(roots).all(is_counter)
        {
            return Err(Error::declined("its length depends on data"));
        }
        let is_read = |&index: &usize| cone.iter().any(|value| value.id() == states[index].variable.id());
        let read = Vec::from_iter((0..states.len()).filter(is_read));
        if read.len() == counters.len() {
            return Ok(counters);
        }
        counters = read;
    }
}

/// The number of iterations, and for each counter its values from before the first to after the last, or longer.
fn count<'g>(
    op: &Lowering<'g>,
    time: Value<'g>,
    condition: Value<'g>,
    counters: &[State<'g>],
    limit: usize,
) -> Result<(usize, Vec<Value<'g>>)> {
    if !condition.is_in_loop() {
        let goes_on = only_element("the condition", &op.known(condition)?)?.is_true();
        return Ok((if goes_on { limit } else { 1 }, Vec::new()));
    }
    let outputs = counters.iter().map(|counter| counter.variable).chain([condition]).collect();
    let parts = Parts { states: counters.to_vec(), outputs, ..Parts::default() };
    for tried in std::iter::successors(Some(64), |&tried| (tried < MOST_COUNTED).then_some(4 * tried)) {
        let results = parts.run(time, tried.min(limit) + 1)?;
        let end =
            op.known(results[counters.len()])?.scalars().take(tried).position(|goes_on| !goes_on.is_true());
        if let Some(steps) = end.map(|last| limit.min(last + 1)).or((tried >= limit).then_some(limit)) {
            let known = |&history: &Value<'g>| Ok(op.graph().literal(op.known(history)?));
            return Ok((steps, results[..counters.len()].iter().map(known).collect::<Result<_>>()?));
        }
    }
    Err(Error::declined(format_args!("its condition holds for over {MOST_COUNTED} iterations")))
}

/// The `ScatterND` that makes a state's next value from its last, with its indices and updates, if neither those
/// nor the `others` read the state.
fn only_scattered_to<'g, 'b>(
    body: &'b Body,
    blobs: &Blobs<'g>,
    state: &State<'g>,
    others: &[Value<'g>],
) -> Result<Option<(&'b CheckedOp, [Value<'g>; 2])>> {
    // A name stands for one value only if nothing is overwritten.
    let mut names = HashSet::new();
    let mut written = body.net.written().chain(body.inputs.iter().map(String::as_str));
    if !written.all(|name| names.insert(name)) {
        return Ok(None);
    }
    for scatter in body.net.ops().iter().filter(|op| op.schema().name == "OnnxScatterND") {
        let (def, is) = (scatter.def(), |name: &str, value: Value<'g>| {
            blobs.local(name).map(Value::id) == Some(value.id())
        });
        if is(&def.input[0], state.variable) && is(&def.output[0], state.next) {
            let written = [blobs.read(&def.input[1])?, blobs.read(&def.input[2])?];
            let read = ancestors(&[others, &written].concat(), |value| value.id() < state.variable.id());
            return Ok(read
                .iter()
                .all(|value| value.id() != state.variable.id())
                .then_some((&**scatter, written)));
        }
    }
    Ok(None)
}
