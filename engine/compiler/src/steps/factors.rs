//! Finds the slices that a step multiplies by weights.

use ritornello_ir::Function;
use ritornello_ir::graph::{NodeId, Op, Step};

/// Whether a slice is a factor of a product with constants, as it is or only rearranged.
///
/// That product is hoisted, and takes all steps of the sequence as the rows of one matrix.
pub fn is_multiplied_by_weights(step: &Step, slice: NodeId) -> bool {
    let body = step.body();
    let (mut holds_slice, mut varies) = (vec![false; body.size()], vec![false; body.size()]);
    for id in 0..body.size() {
        let node = body.node(id);
        let any = |marks: &[bool]| node.inputs.iter().any(|&input| marks[input]);
        if node.op == Op::MatMul && any(&holds_slice) && node.inputs.iter().any(|&input| !varies[input]) {
            return true;
        }
        let only_moves = node.op.is_view() || matches!(node.op, Op::Concat(_) | Op::Apply(Function::Cast(_)));
        holds_slice[id] = id == slice || only_moves && any(&holds_slice);
        varies[id] = id < step.states().end || id == step.time() || any(&varies);
    }
    false
}
