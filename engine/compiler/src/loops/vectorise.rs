//! Computes one primitive for all steps at once. This is what hoists work before the scan and sinks it after.

use ritornello_ir::graph::Op;
use ritornello_ir::{DType, Result, Shape, TensorType, TypeError, Value};

use super::Fused;
use crate::small_product;

impl<'g> Fused<'g> {
    /// The stack of `value`, from the stacks of its inputs.
    pub(super) fn vectorise(&self, value: Value<'g>, stacks: &[Value<'g>]) -> Result<Value<'g>> {
        let graph = self.body.graph;
        let ty = TensorType::checked(value.dtype(), &self.stacked_shape(value))?;
        match &value.node().op {
            Op::Apply(function) => Value::try_apply(*function, stacks),
            Op::Reshape => stacks[0].reshape(&ty.shape),
            Op::Permute(order) => stacks[0]
                .permute(&[0].into_iter().chain(order.iter().map(|axis| axis + 1)).collect::<Shape>()),
            Op::Broadcast => stacks[0].broadcast_to(&ty.shape),
            &Op::Slice { axis, start, step } => {
                stacks[0].strided_slice(axis + 1, start, ty.shape[axis + 1], step)
            }
            Op::Concat(axis) => Value::concat(stacks, axis + 1),
            Op::Reduce(reduction) => {
                let axes: Shape = (1..ty.shape.len()).filter(|&axis| ty.shape[axis] == 1).collect();
                stacks[0].reduce(*reduction, &axes)
            }
            Op::MatMul if self.is_invariant(value.input(1)) => stacks[0].matmul(value.input(1)),
            Op::MatMul if self.is_invariant(value.input(0)) => {
                stacks[1].transpose()?.matmul(value.input(0).transpose()?)?.transpose()
            }
            Op::MatMul => small_product::matmul(stacks[0], stacks[1]),
            Op::Gather if self.is_invariant(value.input(0)) => {
                self.indexed(value, &[value.input(0), stacks[1].reshape(&[stacks[1].count()])?])
            }
            Op::Gather => {
                self.indexed(value, &[end_to_end(stacks[0])?, self.own_step_indices(value, stacks[1])?])
            }
            Op::ScatterAdd => {
                let indices = self.own_step_indices(value, stacks[1])?;
                self.indexed(value, &[end_to_end(stacks[0])?, indices, end_to_end(stacks[2])?])
            }
            op @ Op::Require(_) => Ok(graph.add(op.clone(), stacks, ty)),
            _ => Err(TypeError(format!("{} is a loop inside the loop", graph.origin(value.id())))),
        }
    }

    /// The stack of a gather or a scatter, from inputs whose steps lie end to end.
    fn indexed(&self, value: Value<'g>, inputs: &[Value<'g>]) -> Result<Value<'g>> {
        let (steps, shape) = (self.body.steps, value.shape());
        let ty = TensorType::new(value.dtype(), &[shape[0], steps * shape[1], shape[2]]);
        let all = self.body.graph.add(value.node().op.clone(), inputs, ty);
        all.reshape(&[shape[0], steps, shape[1], shape[2]])?.permute(&[1, 0, 2, 3])
    }

    /// Moves the stacked indices of a gather or a scatter to their own step's part of a table laid end to end.
    fn own_step_indices(&self, value: Value<'g>, indices: Value<'g>) -> Result<Value<'g>> {
        let (size, indices) = (value.input(0).size(1)?, indices.cast(DType::I64));
        let firsts = self.body.graph.positions(&[self.body.steps, size])?.slice(1, 0..1)?;
        // One that is out of range must not reach another step's part.
        (indices.ge(0) & indices.lt(size as i64)).select(indices + firsts, -1).reshape(&[indices.count()])
    }
}

/// Turns `[steps, outer.., n, inner]` into `[outer.., steps * n, inner]`.
pub fn end_to_end(stack: Value<'_>) -> Result<Value<'_>> {
    let along = stack.rank() - 2;
    let mut shape = stack.shape();
    shape[along] *= shape[0];
    stack.move_axis(0, along - 1)?.reshape(&shape[1..])
}
