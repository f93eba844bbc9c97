//! A recurrence that is no scan. What cannot move out of its loop stays a loop, which launches kernels at each step.

use std::cell::RefCell;
use std::sync::Arc;

use foldhash::HashMap;
use ritornello_ir::graph::{Arguments, Loop, NodeId, Op, Step, ancestors, rewrite};
use ritornello_ir::{Function, TensorType, Value};

use super::body::Body;
use super::placement::Placement;
use super::{Fused, Result};

/// What may be read from the loop.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reading {
    Steps,
    Total,
    Last,
    History,
}

/// Hands out stand-ins for the loop's results, since the loop can only be built once they are all known.
pub struct Stepped<'g> {
    pub placement: Placement,
    /// The states whose every value is kept in any case.
    remembered: Vec<Value<'g>>,
    /// Each reading of a value, with its stand-in.
    readings: RefCell<Vec<(Reading, Value<'g>, Value<'g>)>>,
}

impl<'g> Stepped<'g> {
    pub fn new(placement: Placement, remembered: Vec<Value<'g>>) -> Self {
        Self { placement, remembered, readings: RefCell::default() }
    }

    /// Stands for a result of the loop.
    pub fn read(&self, body: &Body<'g>, reading: Reading, value: Value<'g>) -> Result<Value<'g>> {
        let readings = &mut *self.readings.borrow_mut();
        if let Some(&(.., known)) = readings.iter().find(|(r, of, _)| (*r, of.id()) == (reading, value.id()))
        {
            return Ok(known);
        }
        let (dtype, leading) = match reading {
            Reading::Steps => (value.dtype(), Some(body.steps)),
            Reading::History => (value.dtype(), Some(body.steps + 1)),
            Reading::Last => (value.dtype(), None),
            Reading::Total => (value.dtype().computed_as(), None),
        };
        let shape: Vec<usize> = leading.into_iter().chain(value.shape()).collect();
        let stand_in = body.graph.variable(TensorType::checked(dtype, &shape)?);
        readings.push((reading, value, stand_in));
        Ok(stand_in)
    }

    /// All steps of a value, from the history of a state if that has them.
    pub fn steps(&self, body: &Body<'g>, value: Value<'g>) -> Result<Value<'g>> {
        let is_next = |state: &&Value<'g>| {
            let next = body.states[&state.id()].next;
            next.id() == value.id() || next.node().op == Op::Reshape && next.input(0).id() == value.id()
        };
        let (state, is_later) = match self.remembered.iter().find(is_next) {
            _ if body.states.contains_key(&value.id()) => (value, false),
            Some(&state) => (state, true),
            None => return self.read(body, Reading::Steps, value),
        };
        let first = usize::from(is_later != body.reverse);
        Ok(self.read(body, Reading::History, state)?.slice(0, first..first + body.steps)?)
    }

    /// Whether to add up a value as it is, and not what it is linear in or a product of.
    pub fn sums_whole(&self, value: Value<'g>) -> bool {
        let large = value.inputs().into_iter().filter(|input| self.placement.large.contains(&input.id()));
        let stores_too_much = large.map(Value::bytes).sum::<usize>() > 2 * value.bytes();
        self.placement.recurrence.contains(&value.id()) || value.node().op == Op::MatMul && stores_too_much
    }

    /// The sum of a value over time, unless its steps are better stored.
    pub fn total(&self, body: &Body<'g>, value: Value<'g>) -> Result<Option<Value<'g>>> {
        let is_costly = value.node().op == Op::MatMul || self.placement.is_matrix(value);
        let is_kept_inside = is_costly && self.placement.inside.contains(&value.id())
            || self.placement.large.contains(&value.id());
        is_kept_inside.then(|| Ok(self.read(body, Reading::Total, value)?.cast(value.dtype()))).transpose()
    }

    /// Builds the loop, which is `original` with another step, and returns `values` with its results in place of their stand-ins.
    pub fn finish(&self, fused: &Fused<'g>, values: &[Value<'g>], original: &Loop) -> Result<Vec<Value<'g>>> {
        let (body, readings) = (&fused.body, self.readings.take());
        let graph = body.graph;
        let mut states: Vec<_> = body.states.keys().map(|&id| graph.value(id)).collect();
        let (mut initial, mut next): (Vec<_>, Vec<_>) =
            body.states.values().map(|x| (x.initial, x.next)).unzip();
        let mut outputs = Vec::new();
        // For each reading, the index of its output or state.
        let mut indices = Vec::new();
        for &(reading, value, stand_in) in &readings {
            indices.push(match reading {
                Reading::Last | Reading::History => body.states.range(..value.id()).count(),
                Reading::Steps => {
                    outputs.push(value);
                    outputs.len() - 1
                }
                Reading::Total => {
                    let sum = body.graph.variable(stand_in.ty());
                    states.push(sum);
                    initial.push(stand_in.full_like(0));
                    next.push(sum + value.cast(sum.dtype()));
                    states.len() - 1
                }
            });
        }

        // A cast costs next to nothing, so a sequence is read in its narrower type.
        let is_argument = |value: Value<'g>| {
            let widens = matches!(value.node().op, Op::Apply(Function::Cast(_)))
                && !body.is_invariant(value)
                && value.bytes() > value.input(0).bytes();
            let is_outside = self.placement.hoisted.contains(&value.id()) || body.is_invariant(value);
            let is_sum = states.iter().chain(&next[body.states.len()..]).any(|x| x.id() == value.id());
            is_outside && !is_sum && !widens && !value.node().op.is_free()
        };
        let read =
            ancestors(&[&outputs[..], &next].concat(), is_argument).into_iter().filter(|&x| is_argument(x));
        let (constants, slices): (Vec<_>, Vec<_>) = read.partition(|&value| body.is_invariant(value));
        let sequences = slices.iter().map(|&slice| fused.stack(slice)).collect::<Result<Vec<_>>>()?;
        let inputs = [sequences, initial, constants.clone()].concat();
        let arguments = Arguments { slices, states, constants, time: body.graph.variable(Step::time_type()) };
        let step = Arc::new(Step::new(&arguments, &outputs, &next, &[])?);
        let first_output = step.outputs().start;
        let looped = Loop { step, ..original.clone() }.run(graph, &inputs)?;

        let mut results: HashMap<NodeId, Value<'g>> = HashMap::default();
        for (&(reading, _, stand_in), index) in readings.iter().zip(indices) {
            let result = match reading {
                Reading::Steps => Op::Steps(first_output + index),
                Reading::History => Op::History(index),
                Reading::Last | Reading::Total => Op::Final(index),
            };
            results.insert(stand_in.id(), looped.loop_result(result)?);
        }
        Ok(rewrite(values, |old, inputs| {
            results.get(&old.id()).map_or_else(|| old.with_inputs(inputs), |&x| Ok(x))
        })?)
    }
}
