//! One layer in one direction, as one loop.

use std::sync::Arc;

use ritornello_core::Result;
use ritornello_core::compiler::steps::{Backward, Tape};
use ritornello_core::ir::graph::{Arguments, Loop, Step};
use ritornello_core::ir::{Graph, TensorType, Value};

use crate::tape::ScratchBlob;
use crate::{Layout, StackCall};

pub struct Pass<'g> {
    /// Its place among the states and weights.
    index: usize,
    looped: Loop,
    /// The sequence, the first states, and the weights in the order of [`crate::Part`].
    inputs: Vec<Value<'g>>,
}

/// What flows into or out of a pass, or the gradient of that.
pub struct Flow<'g> {
    /// `[steps, batch, width]`.
    pub sequence: Value<'g>,
    /// Each `[batch, hidden]`.
    pub states: Vec<Value<'g>>,
}

impl<'g> Pass<'g> {
    pub fn new(call: &StackCall, weights: Value<'g>, index: usize, input: Flow<'g>) -> Result<Self> {
        let weights = Layout::new(call)?.views(weights, index)?;
        let step = Arc::new(step(call, index, &input, weights)?);
        let looped = Loop::new(step, call.steps, call.batch, index % call.stack.directions == 1);
        Ok(Self { index, looped, inputs: [&[input.sequence], &input.states[..], &weights].concat() })
    }

    pub fn forward(&self, scratch: &ScratchBlob<'_, 'g>) -> Result<Flow<'g>> {
        let node = self.node()?;
        if scratch.is_kept() {
            for (slot, value) in self.tape()?.values(node)?.into_iter().enumerate() {
                scratch.save(self.key(slot), value);
            }
        }
        let mut states = node.loop_results()?;
        Ok(Flow { sequence: states.remove(0), states })
    }

    /// The gradients of the input and of the weights, given that of the output.
    pub fn backward(
        &self,
        arriving: Flow<'g>,
        scratch: &ScratchBlob<'_, 'g>,
    ) -> Result<(Flow<'g>, [Value<'g>; 4])> {
        let (step, tape) = (&self.looped.step, self.tape()?);
        let slots = 0..tape.values(self.node()?)?.len();
        let taped = slots.map(|slot| scratch.load(self.key(slot))).collect::<Result<Vec<_>>>()?;
        let cotangents = Vec::from_iter([arriving.sequence].into_iter().chain(arriving.states).map(Some));
        let backward = Backward::new(step, &tape, &vec![true; cotangents.len()])?;
        let found = backward.run(self.inputs[0].graph(), &self.looped, &self.inputs, &taped, &cotangents)?;
        let gradient = |input: usize| found[input].unwrap_or_else(|| self.inputs[input].full_like(0));
        let leaving = Flow { sequence: gradient(0), states: step.states().map(gradient).collect() };
        Ok((leaving, std::array::from_fn(|part| gradient(step.constants().start + part))))
    }

    fn node(&self) -> Result<Value<'g>> {
        Ok(self.looped.clone().run(self.inputs[0].graph(), &self.inputs)?)
    }

    fn tape(&self) -> Result<Tape> {
        Ok(Tape::new(&self.looped.step, &vec![true; self.inputs.len()])?)
    }

    fn key(&self, slot: usize) -> String {
        format!("pass {} tape {slot}", self.index)
    }
}

fn step(call: &StackCall, index: usize, input: &Flow<'_>, weights: [Value<'_>; 4]) -> Result<Step> {
    let (graph, stack) = (Graph::default(), &call.stack);
    let argument = |ty: TensorType| graph.input(graph.size(), ty);
    let x = argument(TensorType::new(input.sequence.dtype(), &input.sequence.shape()[1..]));
    let states = Vec::from_iter(input.states.iter().map(|state| argument(state.ty())));
    let weights @ [input_matrix, matrix, input_bias, bias] = weights.map(|part| argument(part.ty()));
    let from_input = if stack.skips_input && index < stack.directions {
        Value::concat(&vec![x; stack.cell.gates().len()], 1)?
    } else {
        x.matmul(input_matrix.transpose()?)?
    };
    let from_hidden = states[0].matmul(matrix.transpose()?)?;
    let next = stack.cell.next([from_input, from_hidden], [input_bias, bias], &states)?;
    let time = argument(Step::time_type());
    let arguments = Arguments { slices: vec![x], states, constants: weights.into(), time };
    graph.take_error()?;
    Ok(Step::new(&arguments, &next[..1], &next, &[])?)
}
