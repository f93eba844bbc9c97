//! The variables of a loop, and what each value of its body depends on.

use std::cell::RefCell;
use std::collections::BTreeMap;

use foldhash::HashMap;
use ritornello_ir::graph::{NodeId, Op};
use ritornello_ir::{Graph, Value};

use super::{Refusal, Result};

/// The longest chain of primitives in a step. The passes recurse along such chains.
pub const MAX_DEPTH: usize = 512;

/// What makes a value change from step to step.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Dependence {
    /// Nothing does.
    Invariant,
    /// Only slices of sequences, so all its steps can be computed at once.
    Sequence,
    /// A state.
    Recurrent,
}

/// Where a state starts, and what each step makes of it.
#[derive(Clone, Copy)]
pub struct Carried<'g> {
    pub initial: Value<'g>,
    pub next: Value<'g>,
}

/// The part of a graph that was built since a loop began.
pub struct Body<'g> {
    pub graph: &'g Graph,
    pub steps: usize,
    pub batch: usize,
    pub reverse: bool,
    /// By variable, the sequence that it is a slice of.
    pub sequences: HashMap<NodeId, Value<'g>>,
    /// The states, by variable.
    pub states: BTreeMap<NodeId, Carried<'g>>,
    /// No node before this one depends on a variable.
    first: NodeId,
    /// For the nodes from `first` on, as far as anyone has asked.
    dependences: RefCell<Vec<Dependence>>,
}

impl<'g> Body<'g> {
    pub fn new(graph: &'g Graph, steps: usize, batch: usize, reverse: bool) -> Self {
        let (sequences, states, dependences) = Default::default();
        Self { graph, steps, batch, reverse, sequences, states, first: graph.size(), dependences }
    }

    /// The values built so far, each after its inputs.
    pub fn values(&self) -> impl Iterator<Item = Value<'g>> + use<'g> {
        let graph = self.graph;
        (self.first..graph.size()).map(|id| graph.value(id))
    }

    pub fn dependence(&self, value: Value<'g>) -> Dependence {
        let known = &mut *self.dependences.borrow_mut();
        let of = |known: &[Dependence], id: NodeId| {
            id.checked_sub(self.first).map_or(Dependence::Invariant, |index| known[index])
        };
        for id in self.first + known.len()..=value.id() {
            let inherited = self.graph.value(id).node().inputs.iter().map(|&input| of(known, input)).max();
            known.push(match inherited {
                Some(dependence) => dependence,
                None if self.states.contains_key(&id) => Dependence::Recurrent,
                None if self.sequences.contains_key(&id) => Dependence::Sequence,
                None => Dependence::Invariant,
            });
        }
        of(known, value.id())
    }

    pub fn is_invariant(&self, value: Value<'g>) -> bool {
        self.dependence(value) == Dependence::Invariant
    }

    pub fn is_recurrent(&self, value: Value<'g>) -> bool {
        self.dependence(value) == Dependence::Recurrent
    }

    /// The number of elements that `value` has for each row of the batch.
    pub fn width(&self, value: Value<'g>) -> usize {
        value.count() / self.batch
    }

    pub fn check_nesting(&self) -> Result<()> {
        match self
            .values()
            .find(|&value| matches!(value.node().op, Op::Variable(_)) && self.is_invariant(value))
        {
            Some(variable) => Err(Refusal::of(variable, "is a loop inside the loop")),
            None => Ok(()),
        }
    }

    pub fn check_depth(&self) -> Result<()> {
        let mut depths: HashMap<NodeId, usize> = HashMap::default();
        for value in self.values() {
            let node = value.node();
            let depth = 1 + node.inputs.iter().filter_map(|input| depths.get(input)).max().unwrap_or(&0);
            if depth > MAX_DEPTH {
                return Err(Refusal::of(value, format!("ends a chain of more than {MAX_DEPTH} primitives")));
            }
            depths.insert(value.id(), depth);
        }
        Ok(())
    }
}
