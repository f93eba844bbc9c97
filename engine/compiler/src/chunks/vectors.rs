//! What is left of a step without its matrices. It is compiled piece by piece, as the reads become known.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashSet;
use ritornello_ir::graph::{Arguments, Loop, NodeId, Op, Step, ancestors};
use ritornello_ir::{TensorType, Value};

use crate::loops::{self, Result};

/// Values of the step have the lifetime `'s`, and whole sequences `'g`.
pub struct Vectors<'s, 'g> {
    pub looped: &'s Loop,
    time: Value<'s>,
    /// Each with what it is in the outer graph.
    slices: Vec<(Value<'s>, Value<'g>)>,
    constants: Vec<(Value<'s>, Value<'g>)>,
    /// The first value and the next of each state that has not been run.
    waiting: BTreeMap<NodeId, (Value<'g>, Value<'s>)>,
    /// The history and the last value of each that has. It is then among the slices.
    finished: BTreeMap<NodeId, [Value<'g>; 2]>,
}

impl<'s, 'g> Vectors<'s, 'g> {
    pub fn new(looped: &'s Loop, arguments: &Arguments<Value<'s>>, inputs: &[Value<'g>]) -> Self {
        let pairs =
            |own: &[Value<'s>], inputs: &[Value<'g>]| own.iter().copied().zip(inputs.to_vec()).collect();
        Self {
            looped,
            time: arguments.time,
            slices: pairs(&arguments.slices, inputs),
            constants: pairs(&arguments.constants, &inputs[looped.step.constants()]),
            waiting: BTreeMap::new(),
            finished: BTreeMap::new(),
        }
    }

    /// Adds a state that is no matrix.
    pub fn carry(&mut self, state: Value<'s>, first: Value<'g>, next: Value<'s>) {
        self.waiting.insert(state.id(), (first, next));
    }

    /// Says what a stand-in is at all steps.
    pub fn bind(&mut self, slice: Value<'s>, sequence: Value<'g>) {
        self.slices.push((slice, sequence));
    }

    /// Stands for each step of a sequence in turn.
    pub fn slice_of(&mut self, sequence: Value<'g>) -> Value<'s> {
        let (graph, ty) = (self.time.graph(), TensorType::new(sequence.dtype(), &sequence.shape()[1..]));
        if let Some(constant) = sequence.as_constant() {
            return graph.add(Op::Constant(constant), &[], ty);
        }
        self.slices.push_mut((graph.add(Op::Variable(graph.size()), &[], ty), sequence)).0
    }

    /// The reads that some values wait for, through states as well.
    pub fn awaited(&self, values: &[Value<'s>]) -> HashSet<NodeId> {
        let is_bound = |value: &Value<'s>| self.slices.iter().any(|(slice, _)| slice.id() == value.id());
        let is_awaited = |value: &Value<'s>| matches!(value.node().op, Op::Variable(_)) && !is_bound(value);
        self.sources(values).into_iter().filter(is_awaited).map(Value::id).collect()
    }

    /// All steps of each value.
    pub fn stack(&mut self, values: &[Value<'s>]) -> Result<Vec<Value<'g>>> {
        self.results(&values.iter().map(|&value| (Op::Steps(0), value)).collect::<Vec<_>>(), &[])
    }

    /// The `Steps` or the `Total` of each value, and then the requirements for all steps.
    pub fn results(
        &mut self,
        wanted: &[(Op, Value<'s>)],
        requirements: &[Value<'s>],
    ) -> Result<Vec<Value<'g>>> {
        let outputs: Vec<_> = wanted.iter().map(|&(_, value)| value).collect();
        let mut states = self.sources(&[&outputs[..], requirements].concat());
        states.retain(|value| self.waiting.contains_key(&value.id()));
        let (first, next): (Vec<_>, Vec<_>) =
            states.iter().filter_map(|x| self.waiting.remove(&x.id())).unzip();
        let (slices, sequences): (Vec<_>, Vec<_>) = self.slices.iter().copied().unzip();
        let (constants, weights): (Vec<_>, Vec<_>) = self.constants.iter().copied().unzip();
        let arguments = Arguments { slices, states, constants, time: self.time };
        let step = Arc::new(Step::new(&arguments, &outputs, &next, requirements)?);

        let result = |((kind, _), node): (&(Op, _), _)| match kind {
            Op::Total(_) => Op::Total(node),
            _ => Op::Steps(node),
        };
        let mut results: Vec<_> =
            (0..next.len()).flat_map(|state| [Op::History(state), Op::Final(state)]).collect();
        results.extend(wanted.iter().zip(step.outputs()).map(result));
        let (looped, inputs) = (Loop { step, ..self.looped.clone() }, [sequences, first, weights].concat());
        let mut values = loops::compile(inputs[0].graph(), &looped, &inputs, &results)?;
        let wanted = values.split_off(2 * next.len());
        for (&state, &[history, last]) in arguments.states.iter().zip(values.as_chunks().0) {
            let start = usize::from(looped.reverse);
            self.bind(state, history.slice(0, start..start + looped.steps)?);
            self.finished.insert(state.id(), [history, last]);
        }
        Ok(wanted)
    }

    /// The `History` or the `Final` value of a state.
    pub fn state(&mut self, state: Value<'s>, result: &Op) -> Result<Value<'g>> {
        self.stack(&[state])?;
        Ok(self.finished[&state.id()][usize::from(matches!(result, Op::Final(_)))])
    }

    /// All that some values are computed from, in this step or an earlier one.
    fn sources(&self, values: &[Value<'s>]) -> Vec<Value<'s>> {
        let mut found = ancestors(values, |_| false);
        loop {
            let next = found.iter().filter_map(|value| Some(self.waiting.get(&value.id())?.1));
            let more = ancestors(&next.chain(found.iter().copied()).collect::<Vec<_>>(), |_| false);
            if more.len() == found.len() {
                return found;
            }
            found = more;
        }
    }
}
