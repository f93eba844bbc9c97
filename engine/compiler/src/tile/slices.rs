//! Takes slices of the loads in place of slices of what is computed from them.
//!
//! Gates are slices of a sum. Computing the whole sum first would pass all of it between threads, once for each gate.

use foldhash::HashMap;
use ritornello_ir::graph::{NodeId, Op, ancestors};
use ritornello_ir::{TensorType, Value};

/// Each slice repeats the functions above it, so those must be few.
const DEEPEST: usize = 4;

/// The new value of each ancestor of the roots. The `states` are in registers, and so are no loads.
pub fn push_to_loads<'g>(roots: &[Value<'g>], states: &[NodeId]) -> HashMap<NodeId, Value<'g>> {
    let mut new = HashMap::<NodeId, Value<'g>>::default();
    for old in ancestors(roots, |_| false) {
        let inputs: Vec<_> = old.inputs().iter().map(|input| new[&input.id()]).collect();
        let value = old.graph().add(old.node().op.clone(), &inputs, old.ty());
        let is_slice = matches!(old.node().op, Op::Slice { .. });
        new.insert(old.id(), is_slice.then(|| of_loads(value, states, DEEPEST)).flatten().unwrap_or(value));
    }
    new
}

/// A view of a function as that function of views, if all of those are loads.
fn of_loads<'g>(view: Value<'g>, states: &[NodeId], depth: usize) -> Option<Value<'g>> {
    let base = view.base();
    if base.inputs().is_empty() {
        return view.layout_in_base().filter(|_| !states.contains(&base.id())).map(|_| view);
    }
    let Op::Apply(function) = base.node().op else { return None };
    let operand = |&input: &Value<'g>| of_loads(rebased(view, input), states, depth.checked_sub(1)?);
    let operands = base.inputs().iter().map(operand).collect::<Option<Vec<_>>>()?;
    Some(view.graph().add(Op::Apply(function), &operands, view.ty()))
}

/// The same view of another value with the shape of its base.
fn rebased<'g>(view: Value<'g>, base: Value<'g>) -> Value<'g> {
    if !view.node().op.is_view() {
        return base;
    }
    let ty = TensorType::new(base.dtype(), &view.shape());
    view.graph().add(view.node().op.clone(), &[rebased(view.input(0), base)], ty)
}
