//! Finds elementwise nodes that each reader had better compute for itself.
//!
//! Around a chunked loop, many kernels read the same few long sequences through casts, scales and reshapes. Storing those
//! would cost more time than the loop, and twice the memory of its inputs.

use foldhash::{HashMap, HashSet};
use ritornello_ir::Reduction;
use ritornello_ir::graph::{NodeId, Op};

use super::live::Live;

/// The most nodes, and the most loads, that a reader takes on for one operand.
const MOST_NODES: usize = 96;
const MOST_LOADS: usize = 12;
/// How many times its own bytes a node may have each of several readers load.
const GROWTH: usize = 2;

/// Fills [`Live::rematerialised`].
pub fn mark(live: &mut Live) {
    if !live.iter().any(|(_, node)| matches!(node.op, Op::Chunked(_))) {
        return;
    }
    let (wanted, mut sizes) = (wanted_in_memory(live), HashMap::default());
    let mut marked: HashMap<NodeId, Vec<NodeId>> = HashMap::default();
    for (id, node) in live.iter().filter(|(id, _)| !wanted.contains(id)) {
        let loaded = |input: &NodeId| marked.get(input).cloned().unwrap_or_else(|| vec![base(live, *input)]);
        let mut loads: Vec<_> = node.inputs.iter().flat_map(loaded).collect();
        loads.retain(|&load| !matches!(live[load].op, Op::Constant(_)));
        loads.sort_unstable();
        loads.dedup();
        let size = node.inputs.iter().filter_map(|input| sizes.get(input)).sum::<usize>();
        let bytes: usize = loads.iter().map(|&load| live[load].ty.bytes().min(node.ty.bytes())).sum();
        // Numbers beside the vectors take next to nothing.
        let is_cheap = bytes < (GROWTH + 1) * node.ty.bytes() || !is_shared(live, id);
        let is_marked = match node.op {
            Op::Apply(_) => is_cheap && size < MOST_NODES && loads.len() <= MOST_LOADS,
            _ => node.op.is_view() && marked.contains_key(&node.inputs[0]),
        };
        if is_marked {
            sizes.insert(id, size + usize::from(!node.op.is_view()));
            marked.insert(id, loads);
        }
    }
    live.rematerialised = marked;
}

/// The nodes that something other than a formula reads, directly or through views.
fn wanted_in_memory(live: &Live) -> HashSet<NodeId> {
    let mut wanted: HashSet<NodeId> = live.outputs.iter().copied().collect();
    for (id, node) in live.iter().rev() {
        // An extremum must equal one of the elements to the bit, wherever those are read.
        let has_formula = match node.op {
            Op::Apply(_) | Op::Reduce(Reduction::Sum) | Op::Chunked(_) | Op::RightReads(_) => true,
            _ => node.op.is_view() && !wanted.contains(&id),
        };
        wanted.extend(node.inputs.iter().filter(|_| !has_formula));
    }
    wanted
}

fn base(live: &Live, id: NodeId) -> NodeId {
    if live[id].op.is_view() { base(live, live[id].inputs[0]) } else { id }
}

/// Whether a node has several readers, or one that repeats its elements.
fn is_shared(live: &Live, id: NodeId) -> bool {
    match *live.readers(id) {
        [reader] if live[reader].op.is_view() => live[reader].op == Op::Broadcast || is_shared(live, reader),
        [_] => false,
        _ => true,
    }
}
