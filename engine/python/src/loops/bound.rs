//! What a loop's programs share, whatever their lengths.

use std::num::NonZeroUsize;
use std::sync::{Arc, OnceLock};

use ritornello_compiler::is_chunked;
use ritornello_compiler::loops::AnyLength;
use ritornello_compiler::steps::{
    Backward, Masks, Tape, is_multiplied_by_weights, masked, without_transitions,
};
use ritornello_core::device::Place;
use ritornello_core::ir::graph::{Loop, Step};
use ritornello_core::ir::kernel::chunked::Chunking;
use ritornello_core::ir::{Graph, Result, TensorType, Value, text};

use super::Options;
use super::directions::{Direction, joined_results, result_of_step, share_of};
use super::runner::LABEL;
use super::split;
use crate::cache::Cache;
use crate::key::Key;

const FORWARD_LOOPS: NonZeroUsize = NonZeroUsize::new(4).unwrap();
const BACKWARD_LOOPS: NonZeroUsize = NonZeroUsize::new(8).unwrap();

/// A step for one batch size, and for the gradients of some of its inputs.
pub struct BoundStep {
    pub step: Arc<Step>,
    pub options: Options,
    /// For each tensor that a caller gives, the step's input.
    pub given: Vec<usize>,
    /// Absent if no gradient can reach an input that needs one.
    pub tape: Option<Tape>,
    /// For each input of the step, whether it needs a gradient.
    wanted: Vec<bool>,
    /// The same tape, for a gradient that is [`split`] in two, if one can.
    split_tape: OnceLock<Option<Tape>>,
    batch: usize,
    directions: Vec<Direction>,
    chunking: Option<Chunking>,
    is_chunked: bool,
    /// The sequences that no hoisted product needs as a time-major matrix.
    strided: Vec<usize>,
    first_length: OnceLock<usize>,
    /// By the inputs that are batch-major.
    forward: Cache<AnyLength>,
    /// By those, the cotangents, and how the steps are halved.
    backward: Cache<(Backward, AnyLength)>,
}

/// The results that have a gradient, and those of them whose gradient is batch-major.
#[derive(Default)]
pub struct Cotangents {
    pub arriving: Vec<usize>,
    pub batch_major: Vec<usize>,
}

impl Cotangents {
    pub fn key(&self) -> Key {
        let mut key = Key::default();
        key.add_list(&self.arriving);
        key.add_list(&self.batch_major);
        key
    }
}

impl BoundStep {
    /// `wanted` counts among the given inputs.
    pub fn new(
        text: &str,
        batch: usize,
        options: Options,
        chunking: Option<Chunking>,
        wanted: &[usize],
    ) -> Result<Self> {
        let step = without_transitions(text::parse(text, batch)?)?;
        let masks = Masks { live: options.live, reset: options.reset };
        let step = Arc::new(if masks == Masks::default() { step } else { masked(&step, batch, masks)? });
        let (directions, given) = Direction::all(&step, options);
        let is_wanted = |input: usize| wanted.iter().any(|&index| given.get(index) == Some(&input));
        let is_wanted: Vec<bool> = (0..step.time()).map(is_wanted).collect();
        let tape = (!wanted.is_empty()).then(|| Tape::new(&step, &is_wanted)).transpose()?;
        let is_chunked = chunking.is_some_and(|chunking| is_chunked(&step, batch, chunking));
        let tape = tape.map(|tape| if is_chunked { tape.replayed() } else { tape });
        let (tape, backward) = (tape.filter(Tape::leads_anywhere), Cache::new(BACKWARD_LOOPS));
        let strided = step.slices().filter(|&slice| !is_multiplied_by_weights(&step, slice)).collect();
        let (first_length, forward) = (OnceLock::new(), Cache::new(FORWARD_LOOPS));
        Ok(Self {
            step,
            options,
            given,
            tape,
            wanted: is_wanted,
            split_tape: OnceLock::new(),
            batch,
            directions,
            chunking,
            is_chunked,
            strided,
            first_length,
            forward,
            backward,
        })
    }

    /// Whether the loop reads batch-major tensors where they lie. Their strides depend on the length, and a GPU's tile
    /// is compiled for its strides. So there, a second length gets a copy and not another compilation.
    pub fn reads_in_place(&self, place: Place, steps: usize) -> bool {
        place == Place::Cpu || self.is_chunked || *self.first_length.get_or_init(|| steps) == steps
    }

    /// The inputs that may be batch-major.
    pub fn readable_in_place(&self, place: Place, steps: usize) -> &[usize] {
        if self.reads_in_place(place, steps) { &self.strided } else { &[] }
    }

    /// The types of the given inputs.
    pub fn input_types(&self, steps: usize) -> Result<Vec<TensorType>> {
        let types = self.looped(steps, false).input_types()?;
        Ok(self.given.iter().map(|&input| types[input].clone()).collect())
    }

    /// The number of results: the outputs, and the last states of each direction.
    pub fn result_count(&self) -> usize {
        self.step.outputs().len() + self.directions.len() * self.step.states().len()
    }

    /// The bytes of each part of the tape.
    pub fn tape_sizes(&self, steps: usize) -> Result<Vec<usize>> {
        let graph = Graph::default();
        Ok(self.stored(&self.nodes(&graph, steps, &[])?)?.into_iter().map(Value::bytes).collect())
    }

    /// From the given inputs to the results and then the tape.
    pub fn forward<'g>(
        &self,
        graph: &'g Graph,
        steps: usize,
        batch_major: &[usize],
    ) -> Result<Vec<Value<'g>>> {
        let any_length =
            self.forward.get_or_make(batch_major, || Result::Ok(AnyLength::new(self.chunking)))?;
        any_length.build(graph, steps, |graph, steps| {
            let nodes = self.nodes(graph, steps, batch_major)?;
            Ok([joined_results(&self.step, &nodes)?, self.stored(&nodes)?].concat())
        })
    }

    /// From the given inputs, the tape and the cotangents, to the gradient of each given input.
    pub fn backward<'g>(
        &self,
        graph: &'g Graph,
        steps: usize,
        batch_major: &[usize],
        (tape, tape_bytes): (&Tape, usize),
        cotangents: &Cotangents,
    ) -> Result<Vec<Option<Value<'g>>>> {
        let mut arrives = vec![false; self.step.body().results().len()];
        cotangents.arriving.iter().for_each(|&result| arrives[result_of_step(&self.step, result)] = true);
        let mut key = cotangents.key();
        let halved = split::suit(&self.step, steps, tape_bytes).then(|| self.split_tape(tape)).flatten();
        // Sizes are linear in the length of one part.
        let (tape, parts) = halved.map_or((tape, 1), |tape| (tape, 2));
        let rest = steps % parts;
        [batch_major, &[parts, rest]].into_iter().for_each(|list| key.add_list(list));
        let derive =
            || Result::Ok((Backward::new(&self.step, tape, &arrives)?, AnyLength::new(self.chunking)));
        let known = self.backward.get_or_make(key.words(), derive)?;
        let (backward, any_length) = &*known;
        let gradients = any_length.build(graph, steps / parts, |graph, each| {
            let steps = parts * each + rest;
            let (nodes, mut count) = (self.nodes(graph, steps, batch_major)?, self.given.len());
            let mut input_like = |value: Value<'_>, is_batch_major| {
                count += 1;
                input(graph, count - 1, value.ty(), is_batch_major)
            };
            let mut tapes = nodes.iter().map(|&node| tape.values(node)).collect::<Result<Vec<_>>>()?;
            for value in tapes.iter_mut().flatten().filter(|_| !tape.is_replayed()) {
                *value = input_like(*value, false)?;
            }
            let mut joined = joined_results(&self.step, &nodes)?;
            for (index, result) in joined.iter_mut().enumerate() {
                *result = match cotangents.arriving.contains(&index) {
                    true => input_like(*result, cotangents.batch_major.contains(&index))?,
                    false => result.full_like(0),
                };
            }
            let mut totals = vec![None; self.given.len()];
            for (number, direction) in self.directions.iter().enumerate() {
                let own = share_of(&self.step, &joined, number, nodes.len())?;
                let own: Vec<_> =
                    own.into_iter().zip(&arrives).map(|(x, arrives)| arrives.then_some(x)).collect();
                let looped = self.looped(steps, direction.reverse);
                let (inputs, taped) = (nodes[number].inputs(), &tapes[number]);
                let gradients = match halved {
                    Some(_) => split::gradients(backward, &looped, &inputs, taped, &own)?,
                    None => backward.run(graph, &looped, &inputs, taped, &own)?,
                };
                for input in (0..gradients.len()).filter(|&input| self.wanted[input]) {
                    if let Some((place, gradient)) = direction.places[input].zip(gradients[input]) {
                        totals[place] = Some(totals[place].map_or(gradient, |total| total + gradient));
                    }
                }
            }
            Ok(totals.into_iter().flatten().collect())
        })?;
        let mut gradients = gradients.into_iter();
        Ok(self
            .given
            .iter()
            .map(|&input| (self.wanted[input] && backward.reaches(input)).then(|| gradients.next()).flatten())
            .collect())
    }

    fn split_tape(&self, tape: &Tape) -> Option<&Tape> {
        let find = || {
            let graph = Graph::default();
            split::tape_with_states(self.nodes(&graph, 2, &[])?[0], &self.step, tape, &self.wanted)
        };
        // A state whose gradient nobody wanted may have none.
        self.split_tape.get_or_init(|| find().ok().flatten()).as_ref()
    }

    /// What a forward run leaves for the backward one.
    fn stored<'g>(&self, nodes: &[Value<'g>]) -> Result<Vec<Value<'g>>> {
        let Some(tape) = self.tape.as_ref().filter(|tape| !tape.is_replayed()) else { return Ok(Vec::new()) };
        Ok(nodes.iter().map(|&node| tape.values(node)).collect::<Result<Vec<_>>>()?.concat())
    }

    fn looped(&self, steps: usize, reverse: bool) -> Loop {
        Loop::new(self.step.clone(), steps, self.batch, reverse)
    }

    /// The loop in each direction, over the given inputs.
    fn nodes<'g>(&self, graph: &'g Graph, steps: usize, batch_major: &[usize]) -> Result<Vec<Value<'g>>> {
        graph.set_origin(LABEL.into());
        let input = |(place, ty): (&Option<usize>, TensorType)| match *place {
            Some(index) => input(graph, index, ty, batch_major.contains(&index)),
            None => graph.full(ty.dtype, &ty.shape, 0),
        };
        let node = |Direction { reverse, places }: &Direction| {
            let looped = self.looped(steps, *reverse);
            let inputs = places.iter().zip(looped.input_types()?).map(input).collect::<Result<Vec<_>>>()?;
            looped.run(graph, &inputs)
        };
        self.directions.iter().map(node).collect()
    }
}

/// An input of that type, which a graph takes in the order that it has in memory.
fn input(graph: &Graph, index: usize, mut ty: TensorType, is_batch_major: bool) -> Result<Value<'_>> {
    if !is_batch_major {
        return Ok(graph.input(index, ty));
    }
    ty.shape.swap(0, 1);
    graph.input(index, ty).move_axis(0, 1)
}
