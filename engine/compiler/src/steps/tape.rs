//! Chooses what a loop keeps for its gradient: the fewest bytes from which the rest is cheap to compute again.

use foldhash::{HashMap, HashSet};
use ritornello_ir::graph::{NodeId, Op, Step, ancestors};
use ritornello_ir::{Graph, Result, Value};

use super::joint::Joint;
use super::min_cut::{Vertex, min_cut};
use crate::extrema;

/// The least that a matrix state has: in axes, in bytes, and as a multiple of any vector. Tests have only tiny states.
const MATRIX_RANK: usize = if cfg!(test) { 0 } else { 3 };
const MATRIX_BYTES: usize = if cfg!(test) { 1 } else { 256 << 10 };
const MATRIX_GROWTH: usize = if cfg!(test) { 0 } else { 8 };

/// The results of a loop that its gradient reads.
#[derive(Debug, Clone)]
pub struct Tape {
    /// Which of the loop's inputs get a gradient.
    pub(super) wanted: Vec<bool>,
    /// Which states' gradients those need.
    pub(super) carried: Vec<bool>,
    /// Nodes of the body that are kept at each step.
    pub(super) nodes: Vec<NodeId>,
    /// States whose every value is kept, which serves both the step that makes it and the one that reads it.
    pub(super) states: Vec<usize>,
    leads_anywhere: bool,
    is_replayed: bool,
}

impl Tape {
    /// The tape for the gradients of the `wanted` inputs, whichever results have one.
    pub fn new(step: &Step, wanted: &[bool]) -> Result<Self> {
        let graph = Graph::default();
        let joint = Joint::new(&graph, step)?;
        let problem = Problem::new(step, &joint, wanted);
        let states = &joint.arguments.states;
        let first = problem.cut(&HashSet::default());
        let both_ends =
            |state: usize| [states[state]].into_iter().chain(joint.next(step, state)).map(Value::id);
        // Only a state can be replayed, so a matrix is kept as that, and not as something of its size that is made from it.
        let vectors = step.slices().chain(step.outputs()).map(|node| joint.forward[node].count()).max();
        let stands_for = |id: NodeId, state: Value<'_>| {
            let is_matrix = state.rank() > 2 && Some(state.count() / 2) > vectors;
            id == state.id() || is_matrix && graph.value(id).count() == state.count()
        };
        let mut kept: Vec<usize> = (0..states.len())
            .filter(|&state| first.iter().any(|&id| stands_for(id, states[state])))
            .collect();
        let free: HashSet<NodeId> = kept.iter().flat_map(|&state| both_ends(state)).collect();
        let second = problem.cut(&free);

        let stops = |value: Value<'_>| free.contains(&value.id()) || second.contains(&value.id());
        let read: HashSet<NodeId> = ancestors(&problem.roots, stops).into_iter().map(Value::id).collect();
        kept.retain(|&state| both_ends(state).any(|id| read.contains(&id)));
        kept.extend((0..states.len()).filter(|&state| second.contains(&states[state].id())));
        let nodes = second.iter().map(|id| problem.nodes[id]).filter(|node| !step.states().contains(node));
        let nodes = nodes.collect();
        // With no steps, a last state is the first.
        let leads_anywhere = problem.carried.contains(&true)
            || problem.roots.iter().any(|x| x.as_constant().is_none())
            || joint.is_empty();
        let is_replayed = !kept.is_empty() && has_matrix_state(step, step.slices().chain(step.outputs()));
        let (wanted, carried) = (wanted.to_vec(), problem.carried);
        Ok(Self { wanted, nodes, states: kept, carried, leads_anywhere, is_replayed })
    }

    /// Whether any of the wanted gradients can be other than zero.
    pub fn leads_anywhere(&self) -> bool {
        self.leads_anywhere
    }

    /// Whether it is too large to keep until the gradient is due. The loop is then better run again beside that.
    pub fn is_replayed(&self) -> bool {
        self.is_replayed
    }

    /// The same tape for a loop that is replayed whatever its size, as a chunked one is.
    #[must_use]
    pub fn replayed(self) -> Self {
        Self { is_replayed: true, ..self }
    }

    /// What to keep of a loop over the step.
    pub fn values<'g>(&self, looped: Value<'g>) -> Result<Vec<Value<'g>>> {
        let results =
            self.nodes.iter().map(|&node| Op::Steps(node)).chain(self.states.iter().map(|&x| Op::History(x)));
        results.map(|result| looped.loop_result(result)).collect()
    }
}

/// Whether a step has a state that dwarfs these other nodes.
pub fn has_matrix_state(step: &Step, vectors: impl Iterator<Item = NodeId>) -> bool {
    let ty = |node| &step.body().node(node).ty;
    let least =
        vectors.map(|node| MATRIX_GROWTH.saturating_mul(ty(node).bytes())).fold(MATRIX_BYTES, usize::max);
    step.states().map(ty).any(|state| (MATRIX_RANK..).contains(&state.shape.len()) && state.bytes() >= least)
}

struct Problem<'g> {
    /// The wanted gradients, and those of the states that they need.
    roots: Vec<Value<'g>>,
    carried: Vec<bool>,
    /// The values of the body that change from step to step, each with its node.
    nodes: HashMap<NodeId, NodeId>,
    /// Those of them that are never computed again.
    sources: HashSet<NodeId>,
}

impl<'g> Problem<'g> {
    fn new(step: &Step, joint: &Joint<'g>, wanted: &[bool]) -> Self {
        let mut is_root = wanted.to_vec();
        let roots = loop {
            let roots =
                joint.gradients.iter().zip(&is_root).filter_map(|(&x, &is_root)| is_root.then_some(x));
            let roots: Vec<_> = roots.collect();
            let read: HashSet<NodeId> = ancestors(&roots, |_| false).into_iter().map(Value::id).collect();
            let mut carried = step.states().zip(&joint.cotangents[step.outputs().len()..]);
            match carried.find(|&(state, cotangent)| !is_root[state] && read.contains(&cotangent.id())) {
                Some((state, _)) => is_root[state] = true,
                None => break roots,
            }
        };
        let (mut nodes, mut sources) = (HashMap::default(), HashSet::default());
        for (node, &value) in joint.forward.iter().enumerate() {
            let is_variable = node < step.constants().start || node == step.time();
            let inherits = value.node().inputs.iter().any(|input| nodes.contains_key(input));
            if value.count() > 0 && (is_variable || inherits) {
                nodes.entry(value.id()).or_insert(node);
                sources.extend((step.states().contains(&node) || is_costly(value)).then_some(value.id()));
                sources.extend(extrema::pinned_by(value).map(Value::id));
            }
        }
        Self { roots, carried: is_root[step.states()].to_vec(), nodes, sources }
    }

    /// The cheapest values to keep, besides the `free` ones, in the order of the graph.
    fn cut(&self, free: &HashSet<NodeId>) -> Vec<NodeId> {
        let is_leaf = |value: Value<'g>| self.sources.contains(&value.id()) || free.contains(&value.id());
        let mut values = ancestors(&self.roots, is_leaf);
        values.retain(|value| !free.contains(&value.id()));
        let index = |id: &NodeId| {
            self.nodes.get(id).and_then(|_| values.binary_search_by_key(id, |value| value.id()).ok())
        };
        let mut vertices: Vec<Vertex> = values.iter().map(|_| Vertex::default()).collect();
        let mut sinks: Vec<usize> = self.roots.iter().filter_map(|root| index(&root.id())).collect();
        for (vertex, &value) in vertices.iter_mut().zip(&values) {
            let node = value.node();
            let inputs = node.inputs.iter().filter_map(index);
            if !self.nodes.contains_key(&value.id()) {
                sinks.extend(inputs);
                continue;
            }
            vertex.is_source = self.sources.contains(&value.id());
            vertex.inputs.extend(inputs.filter(|_| !vertex.is_source));
            // Any other view is better kept as what it is a view of.
            let can_keep = !node.op.is_view() || matches!(node.op, Op::Slice { .. });
            vertex.cost = can_keep.then_some(value.bytes() as u64);
        }
        sinks.into_iter().for_each(|sink| vertices[sink].is_sink = true);
        min_cut(&vertices).into_iter().map(|vertex| values[vertex].id()).collect()
    }
}

/// Whether each element takes more than a few operations. One of an outer product does not.
fn is_costly(value: Value<'_>) -> bool {
    match value.node().op {
        Op::MatMul => value.input(0).size(-1) != Ok(1),
        Op::Reduce(_) | Op::ScatterAdd => true,
        _ => false,
    }
}
