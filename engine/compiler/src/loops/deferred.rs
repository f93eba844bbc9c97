//! A body that is no scan, frozen as a loop of the graph. `lower` compiles that once it is known what is read from it.

use std::sync::Arc;

use foldhash::HashMap;
use ritornello_ir::graph::{Arguments, Loop, NodeId, Op, Step, ancestors};
use ritornello_ir::{Result, Value};

use super::body::Body;

pub struct Deferred<'g> {
    looped: Value<'g>,
    /// The step's output for each value that depends on a state.
    outputs: HashMap<NodeId, NodeId>,
}

impl<'g> Deferred<'g> {
    pub fn new(body: &Body<'g>) -> Result<Self> {
        let is_result =
            |value: &Value<'g>| body.is_recurrent(*value) && !matches!(value.node().op, Op::Require(_));
        let outputs: Vec<_> = body.values().filter(is_result).collect();
        let (initial, next): (Vec<_>, Vec<_>) = body.states.values().map(|x| (x.initial, x.next)).unzip();
        let is_constant = |value: Value<'g>| body.is_invariant(value) && !value.node().op.is_free();
        let read = ancestors(&[&outputs[..], &next].concat(), is_constant);
        let slices: Vec<_> = read.iter().copied().filter(|x| body.sequences.contains_key(&x.id())).collect();
        let constants: Vec<_> = read.into_iter().filter(|&value| is_constant(value)).collect();

        let sequences = slices.iter().map(|slice| body.sequences[&slice.id()]).collect();
        let inputs = [sequences, initial, constants.clone()].concat();
        let states = body.states.keys().map(|&id| body.graph.value(id)).collect();
        let arguments = Arguments { slices, states, constants, time: body.graph.variable(Step::time_type()) };
        let step = Arc::new(Step::new(&arguments, &outputs, &next, &[])?);
        let outputs = outputs.iter().map(|value| value.id()).zip(step.outputs()).collect();
        let looped = Loop::new(step, body.steps, body.batch, body.reverse).run(body.graph, &inputs)?;
        Ok(Self { looped, outputs })
    }

    /// All steps of a value, if the loop has it.
    pub fn steps(&self, value: Value<'g>) -> Option<Result<Value<'g>>> {
        self.outputs.get(&value.id()).map(|&output| self.looped.loop_result(Op::Steps(output)))
    }

    /// Their sum.
    pub fn total(&self, value: Value<'g>) -> Option<Result<Value<'g>>> {
        self.outputs.get(&value.id()).map(|&output| self.looped.loop_result(Op::Total(output)))
    }

    pub fn last(&self, body: &Body<'g>, state: Value<'g>) -> Result<Value<'g>> {
        self.looped.loop_result(Op::Final(body.states.range(..state.id()).count()))
    }
}
