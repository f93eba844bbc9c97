//! The part of a graph that outputs and requirements depend on, in a form that passes may rewrite.

use std::ops::Index;
use std::rc::Rc;
use std::sync::Arc;

use foldhash::HashMap;
use ritornello_ir::graph::{Node, NodeId, Op, Scan};
use ritornello_ir::{Function, Graph, Result, TypeError, Value};
use smallvec::SmallVec;

use super::prune::prune;

/// Live nodes under their ids in the graph.
pub struct Live {
    nodes: Vec<Option<Rc<Node>>>,
    /// Who reads each node, once for each time that it is named as an input.
    readers: Vec<SmallVec<[NodeId; 4]>>,
    is_output: Vec<bool>,
    pub outputs: Vec<NodeId>,
    /// The nodes that each reader computes for itself, with the stored nodes that it then loads.
    pub rematerialised: HashMap<NodeId, Vec<NodeId>>,
}

impl Live {
    pub fn new(graph: &Graph, outputs: &[Value<'_>], requirements: &[Value<'_>]) -> Result<Self> {
        let size = graph.size();
        let mut live = Self {
            nodes: vec![None; size],
            readers: vec![SmallVec::new(); size],
            is_output: vec![false; size],
            outputs: outputs.iter().map(|output| output.id()).collect(),
            rematerialised: HashMap::default(),
        };
        for &id in &live.outputs {
            live.is_output[id] = true;
        }
        let mut required = vec![false; size];
        for requirement in requirements {
            required[requirement.id()] = true;
        }
        for id in (0..size).rev() {
            if !(required[id] || live.is_output[id]) && live.readers[id].is_empty() {
                continue;
            }
            let node = graph.value(id).node();
            let node = match &node.op {
                Op::Variable(_) => {
                    let origin = graph.origin(id);
                    return Err(TypeError(format!(
                        "{origin}: a value of one time step is used outside its loop"
                    )));
                }
                Op::Scan(scan) => Rc::new(live.pruned_scan(id, &node, scan)),
                Op::Final(state) => unchanged_state(graph.value(id), *state).map_or(node, Rc::new),
                _ => node,
            };
            live.insert(id, node);
        }
        Ok(live)
    }

    /// The scan with only what its readers need. They are renumbered to match.
    fn pruned_scan(&mut self, id: NodeId, node: &Node, scan: &Scan) -> Node {
        let mut results: Vec<Op> = self.readers[id].iter().map(|&reader| self[reader].op.clone()).collect();
        let (cell, operands) = prune(&scan.cell, &mut results);
        for (&reader, op) in self.readers[id].iter().zip(results) {
            self.nodes[reader] = Some(Rc::new(Node { op, ..self[reader].clone() }));
        }
        Node {
            op: Op::Scan(Arc::new(Scan { cell, ..*scan })),
            inputs: operands.iter().map(|&operand| node.inputs[operand]).collect(),
            ty: node.ty.clone(),
        }
    }

    fn insert(&mut self, id: NodeId, node: Rc<Node>) {
        for &input in &node.inputs {
            self.readers[input].push(id);
        }
        self.nodes[id] = Some(node);
    }

    /// Swaps nodes for others, and drops those that lose their last reader.
    pub fn replace(&mut self, mut changes: HashMap<NodeId, Node>) {
        if changes.is_empty() {
            return;
        }
        self.readers.iter_mut().for_each(SmallVec::clear);
        for id in (0..self.size()).rev() {
            let old = self.nodes[id].take();
            let node = changes.remove(&id).map(Rc::new).or(old);
            let wanted = |node: &Rc<Node>| self.uses(id) > 0 || matches!(node.op, Op::Require(_));
            if let Some(node) = node.filter(wanted) {
                self.insert(id, node);
            }
        }
    }

    /// One more than the highest id.
    pub fn size(&self) -> usize {
        self.nodes.len()
    }

    /// The live nodes, each after its inputs.
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = (NodeId, &Node)> {
        self.nodes.iter().enumerate().filter_map(|(id, node)| Some((id, node.as_deref()?)))
    }

    pub fn readers(&self, id: NodeId) -> &[NodeId] {
        &self.readers[id]
    }

    /// How often a node is read, where being an output counts once.
    pub fn uses(&self, id: NodeId) -> usize {
        self.readers[id].len() + usize::from(self.is_output[id])
    }
}

impl Index<NodeId> for Live {
    type Output = Node;

    fn index(&self, id: NodeId) -> &Node {
        self.nodes[id].as_deref().expect("the inputs and readers of live nodes are live")
    }
}

/// The initial value in place of a final one, if the loop has no steps.
fn unchanged_state(last: Value<'_>, state: usize) -> Option<Node> {
    let looped = last.input(0);
    let Op::Scan(scan) = &looped.node().op else { return None };
    let initial = looped.input(scan.cell.states[state].initial);
    let op =
        if initial.dtype() == last.dtype() { Op::Reshape } else { Op::Apply(Function::Cast(last.dtype())) };
    (scan.steps == 0).then(|| Node { op, inputs: [initial.id()][..].into(), ty: last.ty() })
}
