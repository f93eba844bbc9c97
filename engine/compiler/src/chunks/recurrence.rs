//! What a step does to a matrix state.

use foldhash::HashMap;
use ritornello_ir::graph::{NodeId, Op, Subgraph, ancestors};
use ritornello_ir::{Graph, Layout, TensorType, Value};

use super::matrices::MOST_VECTORS;
use super::terms::{Base, Term, is_always};
use super::views::{self, Axis};
use crate::loops::{Refusal, Result};

/// The longest chain of primitives from a read to a value.
const MOST_DEPTH: usize = 128;

/// `S = decay * S + sum(outer(key, value))`, in the values of one step or in whole sequences.
#[derive(Clone)]
pub struct Recurrence<'g> {
    pub decay: Value<'g>,
    /// Where this is false the decay is zero, and the state may have been anything.
    gate: Value<'g>,
    pub writes: Vec<Write<'g>>,
}

/// An outer product. Where the gate is false the key is zero, and the value may be anything.
#[derive(Clone, Copy)]
pub struct Write<'g> {
    pub key: Value<'g>,
    pub value: Value<'g>,
    pub gate: Value<'g>,
}

impl<'g> Recurrence<'g> {
    /// From the terms of `next`, which follows the state `own`.
    pub fn new(next: Value<'g>, own: Base, terms: &[Term<'g>], frame: &Layout) -> Result<Self> {
        let refusal = |reason: &str| Err(Refusal::of(next.base(), reason));
        let one = Term::one(next.graph(), frame.shape.len());
        let (mut decay, mut writes) = (one.scale.full_like(0), Vec::<Write<'g>>::new());
        let mut gate = None;
        for term in terms {
            let key = term.weighted(term.key);
            match (&term.states[..], writes.iter_mut().find(|write| write.value.id() == term.value.id())) {
                ([], None) => writes.push(Write { key, value: term.value, gate: term.gate }),
                ([], Some(write)) => {
                    *write = Write { key: write.key + key, gate: write.gate | term.gate, ..*write }
                }
                (states, _) if states != [own] => return refusal("makes one matrix state from another"),
                _ if Axis::Values.varies(term.value) => {
                    return refusal("decays the matrix state along both its rows and its columns");
                }
                _ => {
                    decay = decay + key * term.value;
                    gate = Some(gate.map_or(term.gate, |gate| either(gate, term.gate)));
                }
            }
        }
        match writes.len() {
            0 => refusal("writes no outer product to the matrix state"),
            1..=MOST_VECTORS => Ok(Self { decay, gate: gate.unwrap_or(one.gate), writes }),
            _ => refusal(&format!("writes more than {MOST_VECTORS} outer products to the matrix state")),
        }
    }

    pub fn map<'other>(&self, mut change: impl FnMut(Value<'g>) -> Value<'other>) -> Recurrence<'other> {
        let (decay, gate) = (change(self.decay), change(self.gate));
        let write =
            |x: &Write<'g>| Write { key: change(x.key), value: change(x.value), gate: change(x.gate) };
        Recurrence { decay, gate, writes: self.writes.iter().map(write).collect() }
    }

    /// The decay and the keys.
    pub fn keys(&self) -> impl Iterator<Item = Value<'g>> {
        [self.decay].into_iter().chain(self.writes.iter().map(|write| write.key))
    }

    /// The terms of the next state.
    pub fn after(&self, before: &Term<'g>) -> Vec<Term<'g>> {
        let write = |x: &Write<'g>| Term::of_vector(x.key).times(&Term::of_vector(x.value)).gated(x.gate);
        [before.times(&Term::of_vector(self.decay)).gated(self.gate)]
            .into_iter()
            .chain(self.writes.iter().map(write))
            .collect()
    }

    /// An element of each value as a function of the same one of `reads` and of other vectors, and those vectors.
    pub fn values(&self, reads: &[Value<'g>], frame: &Layout) -> Result<(Subgraph, Vec<Value<'g>>)> {
        let values: Vec<_> = self.writes.iter().map(|write| write.gate.select(write.value, 0)).collect();
        let (scalars, shape) = (Graph::default(), Axis::Values.vector_shape(frame));
        let mut follower =
            Follower { scalars: &scalars, vectors: reads.to_vec(), known: HashMap::default(), reads };
        let results = values.iter().map(|&value| {
            follower.element(value, &Layout::contiguous(&value.shape()).broadcast(&shape), MOST_DEPTH)
        });
        let results = results.collect::<Result<Vec<_>>>()?;
        let arguments: Vec<_> = follower.vectors.clone().into_iter().map(|x| follower.argument(x)).collect();
        Ok((Subgraph::capture(&arguments, &results, &[])?, follower.vectors.split_off(reads.len())))
    }
}

impl<'g> Write<'g> {
    /// The value, as others may read by it, but with nothing that a key of zero would turn into NaN.
    pub fn harmless_value(&self) -> Value<'g> {
        if is_always(self.gate) {
            return self.value;
        }
        (self.gate | self.value.abs().lt(f64::INFINITY)).select(self.value, 0)
    }
}

fn either<'g>(a: Value<'g>, b: Value<'g>) -> Value<'g> {
    [a, b].into_iter().find(|&gate| is_always(gate)).unwrap_or_else(|| a | b)
}

/// Follows the elements of the values back to the reads.
struct Follower<'a, 'g> {
    scalars: &'a Graph,
    reads: &'a [Value<'g>],
    /// The reads, and then the other vectors found so far.
    vectors: Vec<Value<'g>>,
    known: HashMap<(NodeId, Layout), Value<'a>>,
}

impl<'a, 'g> Follower<'a, 'g> {
    fn element(&mut self, value: Value<'g>, frame: &Layout, depth: usize) -> Result<Value<'a>> {
        let mixes = || Refusal::of(value, "mixes the elements of a read before it is written back");
        if let Some(&known) = self.known.get(&(value.id(), frame.clone())) {
            return Ok(known);
        }
        let is_read = |value: &Value<'g>| self.reads.iter().any(|read| read.id() == value.id());
        let depth = depth.checked_sub(1).ok_or_else(mixes)?;
        let element = match value.node().op {
            Op::Constant(constant) => self.scalars.scalar(value.dtype(), constant),
            _ if is_read(&value) => (*frame == Layout::contiguous(&value.shape()))
                .then(|| self.argument(value))
                .ok_or_else(mixes)?,
            _ if !ancestors(&[value], |_| false).iter().any(is_read) => {
                self.argument(views::vector(value, frame).ok_or_else(mixes)?)
            }
            Op::Apply(function) => {
                let operands = value.inputs().into_iter().map(|input| self.element(input, frame, depth));
                Value::try_apply(function, &operands.collect::<Result<Vec<_>>>()?)?
            }
            _ => {
                let (input, frame) = views::descend(value, frame).ok_or_else(mixes)?;
                self.element(input, &frame, depth)?
            }
        };
        self.known.insert((value.id(), frame.clone()), element);
        Ok(element)
    }

    fn argument(&mut self, vector: Value<'g>) -> Value<'a> {
        let index =
            self.vectors.iter().position(|known| known.id() == vector.id()).unwrap_or(self.vectors.len());
        self.vectors.extend((index == self.vectors.len()).then_some(vector));
        self.scalars.input(index, TensorType::new(vector.dtype(), &[]))
    }
}
