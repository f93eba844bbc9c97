//! Runs each recurrence and each read over the whole sequence, as soon as all that it needs is known.

use std::rc::Rc;
use std::sync::Arc;

use ritornello_ir::graph::{Chunked, Op, RightReads};
use ritornello_ir::kernel::chunked::{CHUNK, Chunking, record_bytes, span_bytes};
use ritornello_ir::{DType, Layout, TensorType, Value};

use super::matrices::MOST_VECTORS;
use super::reads::{By, Read};
use super::recurrence::{Recurrence, Write};
use super::terms::Base;
use super::vectors::Vectors;
use super::views::Axis;
use crate::loops::{Refusal, Result};

/// A recurrence that has been run.
pub struct Pass<'g> {
    node: Value<'g>,
    pub reverse: bool,
    pub parts: usize,
    pub frame: Layout,
    /// In whole sequences.
    pub recurrence: Recurrence<'g>,
}

pub enum State<'s, 'g> {
    /// With its first value.
    Waiting(Value<'g>, Recurrence<'s>),
    Done(Rc<Pass<'g>>),
}

pub struct Passes<'a, 's, 'g> {
    chunking: Chunking,
    parts: usize,
    frame: &'a Layout,
    vectors: &'a mut Vectors<'s, 'g>,
    states: Vec<State<'s, 'g>>,
    /// Those that have no value yet.
    reads: Vec<Read<'s>>,
}

impl<'g> Pass<'g> {
    pub fn last(&self) -> Value<'g> {
        self.node.graph().add(Op::Final(0), &[self.node], self.node.input(0).ty())
    }
}

impl<'s> State<'s, '_> {
    pub fn keys(&self) -> Vec<Value<'s>> {
        match self {
            Self::Waiting(_, recurrence) => recurrence.keys().skip(1).collect(),
            Self::Done(_) => Vec::new(),
        }
    }
}

impl<'a, 's, 'g> Passes<'a, 's, 'g> {
    pub fn new(
        chunking: Chunking,
        parts: usize,
        frame: &'a Layout,
        vectors: &'a mut Vectors<'s, 'g>,
        states: Vec<State<'s, 'g>>,
    ) -> Self {
        Self { chunking, parts, frame, vectors, states, reads: Vec::new() }
    }

    /// Gives every read its value, and returns the pass of each state.
    pub fn run(mut self, reads: Vec<Read<'s>>) -> Result<Vec<Rc<Pass<'g>>>> {
        self.reads = reads;
        // Right reads wait while anything else can be done, so that as many as possible share a kernel.
        while self.advance(Self::left_reads)? || self.advance(Self::right_reads)? {}
        if let Some(read) = self.reads.first() {
            return Err(Refusal::of(read.result, "makes a read on which a decay, a key or a probe depends"));
        }
        Ok((0..self.states.len()).filter_map(|state| self.pass(state)).collect())
    }

    /// Makes one pass, if any can be made.
    fn advance(&mut self, attempt: fn(&mut Self, Base) -> Result<bool>) -> Result<bool> {
        (0..self.states.len()).try_fold(false, |advanced, state| Ok(advanced || attempt(self, state)?))
    }

    fn pass(&self, state: Base) -> Option<Rc<Pass<'g>>> {
        if let State::Done(pass) = &self.states[state] { Some(pass.clone()) } else { None }
    }

    /// The reads of a state by vectors that are known, with those vectors.
    fn ready(&self, state: Base, is_left: bool) -> Vec<(Value<'s>, Value<'s>)> {
        let ready = self.reads.iter().filter(|read| read.state == state).filter_map(|read| match read.by {
            By::Left(vector) if is_left => Some((read.result, vector)),
            By::Right(vector) if !is_left => Some((read.result, vector)),
            _ => None,
        });
        ready.filter(|&(_, vector)| self.vectors.awaited(&[vector]).is_empty()).collect()
    }

    /// Runs a recurrence if it can, or runs it again if there are new reads.
    fn left_reads(&mut self, state: Base) -> Result<bool> {
        let mut reads = self.ready(state, true);
        let (first, recurrence, reverse) = match &self.states[state] {
            State::Waiting(first, recurrence) => (*first, recurrence.clone(), self.vectors.looped.reverse),
            State::Done(_) if reads.is_empty() => return Ok(false),
            State::Done(pass) => {
                (pass.node.input(0), pass.recurrence.map(|x| self.vectors.slice_of(x)), pass.reverse)
            }
        };
        let written: Vec<_> = recurrence.writes.iter().flat_map(|write| [write.value, write.gate]).collect();
        let (keys, fed_back) = (Vec::from_iter(recurrence.keys()), self.vectors.awaited(&written));
        reads.sort_by_key(|(result, _)| !fed_back.contains(&result.id()));
        reads.truncate(MOST_VECTORS);
        let (results, probes): (Vec<_>, Vec<_>) = reads.into_iter().unzip();
        let is_here = |id| results.iter().any(|result| result.id() == id);
        if !(self.vectors.awaited(&keys).is_empty() && fed_back.into_iter().all(is_here)) {
            return Ok(false);
        }
        let (values, others) = recurrence.values(&results, self.frame)?;
        if let Some(&late) = others.iter().find(|&&other| !self.vectors.awaited(&[other]).is_empty()) {
            return Err(Refusal::of(late.base(), "carries a read to a later step, which writes it back"));
        }
        let (tiles, writes) = (self.tiles(Axis::Keys), recurrence.writes.len());
        self.check_memory(2 * record_bytes(self.parts, tiles, [writes, probes.len()], writes))?;

        let (keys, others) = (self.vectors.stack(&[keys, probes].concat())?, self.vectors.stack(&others)?);
        let inputs = [
            vec![first.cast(DType::F32)],
            self.along(Axis::Keys, &keys)?,
            self.along(Axis::Values, &others)?,
        ];
        let chunked = Chunked { reverse, parts: self.parts, probes: results.len(), values };
        let node = Self::add(Op::Chunked(Arc::new(chunked)), &inputs.concat());
        for (index, result) in results.into_iter().enumerate() {
            self.bind(result, node, index)?;
        }
        if matches!(self.states[state], State::Waiting(..)) {
            let mut listed = Vec::new();
            recurrence.map(|value| *listed.push_mut(value));
            let mut sequences = self.vectors.stack(&listed)?.into_iter();
            let recurrence = recurrence.map(|_| sequences.next().expect("each was listed"));
            let (parts, frame) = (self.parts, self.frame.clone());
            self.states[state] = State::Done(Rc::new(Pass { node, reverse, parts, frame, recurrence }));
        }
        Ok(true)
    }

    /// Makes the right reads of a state, together with those of one that runs the other way.
    fn right_reads(&mut self, state: Base) -> Result<bool> {
        let Some(pass) = self.pass(state) else { return Ok(false) };
        let vectors = Vec::from_iter(self.ready(state, false).into_iter().map(|(_, vector)| vector));
        let vectors = self.vectors.stack(&vectors)?;
        let opposite =
            |other: Base| self.pass(other).filter(|x| x.reverse != pass.reverse && x.parts == pass.parts);
        let product = self.reads.iter().find_map(|read| match read.by {
            By::State(other) if read.state == state => opposite(other).map(|_| (read.result, other)),
            _ => None,
        });
        if product.is_none() && vectors.is_empty() {
            return Ok(false);
        }
        let writes_vectors = |other: Rc<Pass<'g>>| {
            other.recurrence.writes.iter().any(|write| vectors.iter().any(|x| x.id() == write.value.id()))
        };
        let writer = (0..self.states.len()).find(|&other| opposite(other).is_some_and(writes_vectors));
        let partner = product.map(|(_, other)| other).or(writer);
        let other = partner.and_then(|other| self.pass(other));
        // A vector that reads one state is a value of the other: with a key of zero, unless it is written anyway.
        let mut writes =
            [Some(&pass), other.as_ref()].map(|x| x.map_or(Vec::new(), |x| x.recurrence.writes.clone()));
        let mut bound = Vec::new();
        for (side, read) in [(1, Some(state)), (0, partner)] {
            for (result, vector) in read.map_or(Vec::new(), |state| self.ready(state, false)) {
                let (value, writes) = (self.vectors.stack(&[vector])?[0], &mut writes[side]);
                let index = writes.iter().position(|x| x.value.id() == value.id()).unwrap_or(writes.len());
                let (key, gate) =
                    (pass.recurrence.decay.full_like(0), value.graph().scalar(DType::Bool, false));
                writes.extend((index == writes.len()).then_some(Write { key, value, gate }));
                bound.push((result, side, index));
            }
        }
        let counts = writes.each_ref().map(Vec::len);
        self.check_memory(span_bytes(self.parts, self.tiles(Axis::Values), counts))?;

        let (other, writes) = (other.unwrap_or_else(|| pass.clone()), writes.concat());
        let decays = [pass.recurrence.decay, other.recurrence.decay];
        let keys: Vec<_> = decays.into_iter().chain(writes.iter().map(|write| write.key)).collect();
        let values: Vec<_> = writes.iter().map(Write::harmless_value).collect();
        let inputs =
            [vec![pass.node, other.node], self.along(Axis::Keys, &keys)?, self.along(Axis::Values, &values)?];
        let node = Self::add(Op::RightReads(RightReads { writes: counts }), &inputs.concat());
        bound.extend(product.map(|(result, _)| (result, 1, counts[1])));
        for (result, side, index) in bound {
            self.bind(result, node, side * counts[0] + index)?;
        }
        Ok(true)
    }

    fn add(op: Op, inputs: &[Value<'g>]) -> Value<'g> {
        inputs[0].graph().add(op, inputs, TensorType::new(DType::F32, &[]))
    }

    /// Gives a read the value of a node's result. That is stored no more exactly than it was computed.
    fn bind(&mut self, read: Value<'s>, node: Value<'g>, index: usize) -> Result<()> {
        let mut shape = read.shape();
        shape.insert(0, self.vectors.looped.steps);
        let (groups, vector) = shape.split_at(shape.len() - 2);
        let dtype = if self.parts == 1 { DType::BF16 } else { DType::F32 };
        let ty = TensorType::checked(dtype, &[groups, &[vector[0] * vector[1]]].concat())?;
        self.vectors
            .bind(read, node.graph().add(Op::Steps(index), &[node], ty).cast(DType::F32).reshape(&shape)?);
        self.reads.retain(|other| other.result.id() != read.id());
        Ok(())
    }

    /// Sequences of vectors along an axis, each as `[steps, groups.., channels]`.
    fn along(&self, axis: Axis, sequences: &[Value<'g>]) -> Result<Vec<Value<'g>>> {
        let shape = [&[self.vectors.looped.steps], &axis.vector_shape(self.frame)[..]].concat();
        let across = [shape.len() - 1 - axis as usize];
        sequences.iter().map(|sequence| Ok(sequence.broadcast_to(&shape)?.remove_axes(&across)?)).collect()
    }

    fn tiles(&self, axis: Axis) -> usize {
        self.frame.shape[axis.index(self.frame.shape.len())].div_ceil(CHUNK)
    }

    fn check_memory(&self, bytes: usize) -> Result<()> {
        let refusal = || {
            Refusal(format!("a chunk's vectors would take {bytes} bytes, which is more than fits on chip"))
        };
        (bytes <= self.chunking.shared_bytes).then_some(()).ok_or_else(refusal)
    }
}
