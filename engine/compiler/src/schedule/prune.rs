//! Cuts a cell down to what is read from its loop.

use ritornello_ir::Scalar;
use ritornello_ir::graph;
use ritornello_ir::scan::{Cell, Node, Op, OperandIndex, State};

/// The part of `cell` that `results` need, and the old index of each of its operands.
/// `results` are `Steps` and `Final` primitives, and get the new numbering.
pub fn prune(cell: &Cell, results: &mut [graph::Op]) -> (Cell, Vec<OperandIndex>) {
    let mut nodes: Vec<Node> = cell.nodes.iter().map(|node| without_empty_inputs(cell, node)).collect();
    let mut states = Numbering::default();
    let mut pending = Vec::new();
    for result in results.iter_mut() {
        match result {
            graph::Op::Steps(node) => pending.push(*node),
            graph::Op::Final(state) => {
                pending.push(cell.states[*state].next);
                *state = states.number(*state);
            }
            _ => {}
        }
    }
    let mut needed = vec![false; nodes.len()];
    while let Some(index) = pending.pop() {
        if !std::mem::replace(&mut needed[index], true) {
            pending.extend(nodes[index].op.inputs());
            if let Op::State(state) = &mut nodes[index].op {
                pending.push(cell.states[*state].next);
                *state = states.number(*state);
            }
        }
    }

    let mut kept = Numbering::with_capacity(nodes.len());
    let mut operands = Numbering::default();
    let mut pruned = Cell { nodes: Vec::with_capacity(nodes.len()), ..Cell::default() };
    for (index, mut node) in nodes.into_iter().enumerate().filter(|&(index, _)| needed[index]) {
        kept.number(index);
        match &mut node.op {
            Op::Constant(_) | Op::State(_) => {}
            Op::Load(operand) => *operand = operands.number(*operand),
            Op::Apply(_, inputs) => inputs.iter_mut().for_each(|input| *input = kept.number(*input)),
            Op::Reduce(_, input) => *input = kept.number(*input),
            Op::Product(terms) => {
                for term in terms {
                    (term.vector, term.matrix) = (kept.number(term.vector), operands.number(term.matrix));
                }
            }
        }
        pruned.nodes.push(node);
    }
    for State { initial, next } in states.old.iter().map(|&state| cell.states[state]) {
        pruned.states.push(State { initial: operands.number(initial), next: kept.number(next) });
    }
    for result in results {
        if let graph::Op::Steps(node) = result {
            *node = kept.number(*node);
        }
    }
    (pruned, operands.old)
}

/// Kernels take no empty views, so nodes of no width have to become unused.
fn without_empty_inputs(cell: &Cell, node: &Node) -> Node {
    let is_empty = |input: usize| cell.nodes[input].width == 0;
    let computed = node.dtype.computed_as();
    let op = match &node.op {
        Op::Reduce(reduction, input) if is_empty(*input) => Op::Constant(reduction.identity(computed)),
        Op::Product(terms) => {
            let terms: Vec<_> = terms.iter().copied().filter(|term| !is_empty(term.vector)).collect();
            if terms.is_empty() { Op::Constant(Scalar::Float(0.0)) } else { Op::Product(terms) }
        }
        op => op.clone(),
    };
    Node { op, ..*node }
}

/// Gives new indices in the order of first mention.
#[derive(Default)]
struct Numbering {
    new: Vec<Option<usize>>,
    old: Vec<usize>,
}

impl Numbering {
    fn with_capacity(count: usize) -> Self {
        Self { new: Vec::with_capacity(count), old: Vec::with_capacity(count) }
    }

    fn number(&mut self, old: usize) -> usize {
        self.new.resize(self.new.len().max(old + 1), None);
        *self.new[old].get_or_insert_with(|| {
            self.old.push(old);
            self.old.len() - 1
        })
    }
}
