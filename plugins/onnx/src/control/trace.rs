//! One iteration of a loop, lowered on variables, and the loops that can be cut from it.

use std::collections::HashSet;
use std::sync::Arc;

use ritornello_core::ir::Value;
use ritornello_core::ir::graph::{Arguments, Loop, NodeId, Op, Step, ancestors};
use ritornello_core::{Error, Result};

/// A value that passes from one iteration to the next.
#[derive(Clone, Copy)]
pub struct State<'g> {
    pub initial: Value<'g>,
    pub variable: Value<'g>,
    pub next: Value<'g>,
}

/// What a loop is to compute.
#[derive(Default)]
pub struct Parts<'g> {
    /// Variables, each with the sequence of its values.
    pub sequences: Vec<(Value<'g>, Value<'g>)>,
    pub states: Vec<State<'g>>,
    pub outputs: Vec<Value<'g>>,
    pub requirements: Vec<Value<'g>>,
}

/// The roots and what they are computed from, as far as that depends on a variable. None comes before `time`.
pub fn varying<'g>(time: Value<'g>, roots: &[Value<'g>]) -> Vec<Value<'g>> {
    let mut found: HashSet<NodeId> = HashSet::new();
    let mut values = ancestors(roots, |value| value.id() < time.id());
    values.retain(|value| {
        let node = value.node();
        let varies =
            matches!(node.op, Op::Variable(_)) || node.inputs.iter().any(|input| found.contains(input));
        varies && found.insert(value.id())
    });
    values
}

impl<'g> Parts<'g> {
    /// Adds the loop to the graph. Returns each output at every step, and then each last state.
    pub fn run(&self, time: Value<'g>, steps: usize) -> Result<Vec<Value<'g>>> {
        let each = |field: fn(&State<'g>) -> Value<'g>| Vec::from_iter(self.states.iter().map(field));
        let next = each(|state| state.next);
        let roots = [&self.outputs[..], &next, &self.requirements].concat();
        let inside = varying(time, &roots);
        if inside.iter().any(|value| matches!(value.node().op, Op::Loop(_) | Op::Scan(_))) {
            return Err(Error::declined("it has a loop inside"));
        }
        // Views and fills stay in the step, where the compiler and the gradient can see them.
        let is_outside = |value: &Value<'g>| inside.binary_search_by_key(&value.id(), |x| x.id()).is_err();
        let read = inside.iter().flat_map(|value| value.inputs()).chain(roots).filter(is_outside);
        let mut constants = Vec::from_iter(read.map(Value::base).filter(|base| base.as_constant().is_none()));
        constants.sort_by_key(|constant| constant.id());
        constants.dedup_by_key(|constant| constant.id());

        let (slices, sequences): (_, Vec<_>) = self.sequences.iter().copied().unzip();
        let inputs = [sequences, each(|state| state.initial), constants.clone()].concat();
        let arguments = Arguments { slices, states: each(|state| state.variable), constants, time };
        let step = Step::new(&arguments, &self.outputs, &next, &self.requirements)?;
        Ok(Loop::new(Arc::new(step), steps, self.batch(), false)
            .run(time.graph(), &inputs)?
            .loop_results()?)
    }

    /// ONNX does not say which axis is the batch. A wrong guess only keeps the loop from fusing.
    fn batch(&self) -> usize {
        let rows = |state: &State<'g>| {
            let shape = state.initial.shape();
            shape
                .split_last()
                .and_then(|(_, leading)| leading.iter().copied().find(|&size| size > 1))
                .unwrap_or(1)
        };
        self.states.iter().filter(|state| state.initial.dtype().is_float()).map(rows).min().unwrap_or(1)
    }
}
