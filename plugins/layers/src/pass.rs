//! One layer in one direction: one large product, and then one loop.

use ritornello_core::Result;
use ritornello_core::compiler::autodiff::vjp;
use ritornello_core::compiler::loops::{Fused, LoopBuilder};
use ritornello_core::ir::Value;

use crate::tape::ScratchBlob;
use crate::{Layout, StackCall};

pub struct Pass<'g> {
    call: StackCall,
    /// Its place among the states and weights.
    index: usize,
    /// In the order of [`crate::Part`].
    weights: [Value<'g>; 4],
}

/// What flows into or out of a pass, or the gradient of that.
pub struct Flow<'g> {
    /// `[steps, batch, width]`.
    pub sequence: Value<'g>,
    /// Each `[batch, hidden]`.
    pub states: Vec<Value<'g>>,
}

impl<'g> Pass<'g> {
    pub fn new(call: &StackCall, weights: Value<'g>, index: usize) -> Result<Self> {
        Ok(Self { call: *call, index, weights: Layout::new(call)?.views(weights, index)? })
    }

    pub fn forward(&self, input: Flow<'g>, tape: &ScratchBlob<'_, 'g>) -> Result<Flow<'g>> {
        let (cell, [input_matrix, matrix, input_bias, bias]) = (self.call.stack.cell, self.weights);
        let projected = self.project([input.sequence, input_matrix, input_bias, bias])?;

        let mut looped = self.begin_loop(self.is_reversed());
        let states: Vec<_> = input.states.iter().map(|&initial| looped.state(initial)).collect();
        let sums = cell.sums([looped.slice_of(projected)?, states[0], matrix, bias])?;
        let next = cell.update(&sums, &states)?;
        let (fused, last) = end_loop(looped, &states, &next)?;

        for (slot, &value) in sums.iter().chain(&states).enumerate() {
            tape.save(self.key(slot), fused.stack(value)?);
        }
        Ok(Flow { sequence: fused.stack(next[0])?, states: last })
    }

    /// The gradients of the input and of the weights, given the input sequence and the output's gradient.
    pub fn backward(
        &self,
        sequence: Value<'g>,
        arriving: Flow<'g>,
        tape: &ScratchBlob<'_, 'g>,
    ) -> Result<(Flow<'g>, [Value<'g>; 4])> {
        let (cell, [input_matrix, matrix, input_bias, bias]) = (self.call.stack.cell, self.weights);
        let sum_count = cell.sum_count();

        let mut looped = self.begin_loop(!self.is_reversed());
        let taped = (0..sum_count + cell.state_count())
            .map(|slot| Ok(looped.slice_of(tape.load(self.key(slot))?)?))
            .collect::<Result<Vec<_>>>()?;
        let carried: Vec<_> = arriving.states.iter().map(|&last| looped.state(last)).collect();
        let mut d_next = carried.clone();
        d_next[0] = d_next[0] + looped.slice_of(arriving.sequence)?;
        let mut d_sums =
            vjp(taped.clone(), &d_next, |all| cell.update(&all[..sum_count], &all[sum_count..]))?;
        let mut d_states = d_sums.split_off(sum_count);
        // The sums are linear in the projected input, so any value can stand for it.
        let projected = matrix.graph().full(matrix.dtype(), &[self.call.batch, bias.count()], 0)?;
        let [d_projected, d_hidden, d_matrix, d_bias] =
            vjp([projected, taped[sum_count], matrix, bias], &d_sums, |all| cell.sums(all))?;
        d_states[0] = d_states[0] + d_hidden;
        let (fused, states) = end_loop(looped, &carried, &d_states)?;

        let [d_sequence, d_input_matrix, d_input_bias, d_joint_bias] =
            vjp([sequence, input_matrix, input_bias, bias], &[fused.stack(d_projected)?], |all| {
                self.project(all).map(|projected| vec![projected])
            })?;
        let weights = [d_input_matrix, fused.sum(d_matrix)?, d_input_bias, d_joint_bias + fused.sum(d_bias)?];
        Ok((Flow { sequence: d_sequence, states }, weights))
    }

    /// What the input and the biases add to the gates, for all steps at once.
    fn project(&self, [sequence, matrix, input_bias, bias]: [Value<'g>; 4]) -> Result<Value<'g>> {
        let stack = &self.call.stack;
        let rows = sequence.flatten_at(2)?;
        let product = if stack.skips_input && self.index < stack.directions {
            Value::concat(&vec![rows; stack.cell.gates().len()], 1)?
        } else {
            rows.matmul(matrix.transpose()?)?
        };
        let projected = product + stack.cell.joint_bias(input_bias, bias)?;
        Ok(projected.reshape(&[self.call.steps, self.call.batch, bias.count()])?)
    }

    fn is_reversed(&self) -> bool {
        self.index % self.call.stack.directions == 1
    }

    fn begin_loop(&self, reverse: bool) -> LoopBuilder<'g> {
        LoopBuilder::new(self.weights[0].graph(), self.call.steps, self.call.batch, reverse)
    }

    /// The tape has the sums of each step, and then the states before it.
    fn key(&self, slot: usize) -> String {
        format!("pass {} value {slot}", self.index)
    }
}

/// Compiles a loop, and gives its final states.
fn end_loop<'g>(
    mut looped: LoopBuilder<'g>,
    states: &[Value<'g>],
    next: &[Value<'g>],
) -> Result<(Fused<'g>, Vec<Value<'g>>)> {
    states.iter().zip(next).try_for_each(|(&state, &next)| looped.carry(state, next))?;
    let fused = looped.compile()?;
    let last = states.iter().map(|&state| Ok(fused.last(state)?)).collect::<Result<_>>()?;
    Ok((fused, last))
}
