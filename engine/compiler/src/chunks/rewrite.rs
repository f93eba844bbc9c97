//! Takes one loop through the passes, once it is settled which axis of its matrices has the keys.

use std::rc::Rc;

use foldhash::HashMap;
use ritornello_ir::graph::{Loop, NodeId, Op, Step, rewrite};
use ritornello_ir::kernel::chunked::{CHUNK, Chunking, MOST_CHANNELS};
use ritornello_ir::{DType, Graph, Layout, Value};

use super::matrices::Matrices;
use super::passes::{Pass, Passes, State};
use super::reads::{By, Reads};
use super::recurrence::Recurrence;
use super::terms::Term;
use super::vectors::Vectors;
use super::{Chunker, views};
use crate::loops::{Refusal, Result};

/// On tensor cores, how much more work a chunk has for each element of a vector and each part, than a tile has for one of the state.
const VECTOR_WORK: usize = 8;

pub struct Rewrite<'a, 'g> {
    pub looped: &'a Loop,
    pub inputs: &'a [Value<'g>],
    pub results: &'a [Op],
    /// The nodes of the matrix states.
    pub states: &'a [NodeId],
    pub frame: Layout,
}

/// How many right reads a step has if its states are seen through that frame.
pub fn right_reads(step: &Step, states: &[NodeId], frame: &Layout) -> Result<usize> {
    let (graph, mut reads) = (Graph::default(), Reads::new(frame, false));
    let arguments = step.placeholders(&graph).all();
    let (mut matrices, nodes) =
        (own_matrices(&arguments, states, frame), Vec::from_iter(0..step.body().size()));
    without_sums(step, &nodes, &arguments, &mut matrices, &mut reads)?;
    Ok(reads.finish().iter().filter(|read| !matches!(read.by, By::Left(_))).count())
}

fn own_matrices<'s>(arguments: &[Value<'s>], states: &[NodeId], frame: &Layout) -> Matrices<'s> {
    let mut matrices = Matrices::default();
    for (base, &state) in states.iter().enumerate() {
        matrices.define(arguments[state], vec![Term::of_state(arguments[state].graph(), base, frame)], frame);
    }
    matrices
}

/// The values of some nodes of a step, and of all that those need, with reads in place of the sums over matrices.
fn without_sums<'s>(
    step: &Step,
    nodes: &[NodeId],
    arguments: &[Value<'s>],
    matrices: &mut Matrices<'s>,
    reads: &mut Reads<'s>,
) -> Result<HashMap<NodeId, Value<'s>>> {
    let old =
        step.body().inline(arguments[0].graph(), nodes.iter().copied(), |index| Ok(arguments[index]))?;
    let old: Vec<_> = nodes.iter().filter_map(|&node| old[node]).collect();
    let new = rewrite(&old, |old, inputs| Ok(reads.replace(matrices, old.with_inputs(inputs)?)?))?;
    Ok(nodes.iter().copied().zip(new).collect())
}

impl<'g> Rewrite<'_, 'g> {
    /// The values of the results, and then the requirements.
    pub fn run(&self, chunker: &mut Chunker<'g>) -> Result<Vec<Value<'g>>> {
        let Self { looped, inputs, results, states, ref frame } = *self;
        let (step, graph) = (&looped.step, Graph::default());
        let (arguments, needed) = (step.placeholders(&graph), step.needed_by(results));
        let (mut vectors, arguments) = (Vectors::new(looped, &arguments, inputs), arguments.all());
        let mut matrices = own_matrices(&arguments, states, frame);
        let mut replayed: Vec<Rc<Pass<'g>>> = Vec::new();
        for slice in step.slices().filter(|slice| needed.contains(slice)) {
            let Some((pass, is_later)) = self.replayed(chunker, inputs[slice]) else { continue };
            let index = replayed.iter().position(|known| Rc::ptr_eq(known, pass)).unwrap_or(replayed.len());
            replayed.extend((index == replayed.len()).then(|| pass.clone()));
            let before = Term::of_state(&graph, states.len() + index, frame);
            let later =
                is_later.then(|| pass.recurrence.map(|sequence| vectors.slice_of(sequence)).after(&before));
            matrices.define(arguments[slice], later.unwrap_or(vec![before]), frame);
        }
        let mut reads = Reads::new(frame, !replayed.is_empty());
        let nodes = without_sums(step, &needed, &arguments, &mut matrices, &mut reads)?;

        let mut bases = Vec::new();
        for (state, next) in step.states().zip(step.next()).filter(|(state, _)| needed.contains(state)) {
            if states.contains(&state) {
                let (terms, first) =
                    (matrices.terms(nodes[&next], frame)?, views::strided(inputs[state], frame));
                let recurrence = Recurrence::new(nodes[&next], bases.len(), &terms, frame)?;
                bases.push(State::Waiting(first.expect("the frame only moves axes"), recurrence));
            } else if 2 * inputs[state].count() >= frame.count() && !chunker.chunking.is_forced {
                // It would be kept for every step, as if it were a vector.
                return Err(Refusal::of(
                    nodes[&next].base(),
                    "makes a second matrix state, of another shape",
                ));
            } else {
                vectors.carry(arguments[state], inputs[state], matrices.vector(nodes[&next])?);
            }
        }
        let mut wanted = Vec::new();
        for result in results {
            if let Op::Steps(node) | Op::Total(node) = result {
                wanted.push((result.clone(), matrices.vector(nodes[node])?));
            }
        }
        let requirements = step.body().requirements().iter().map(|node| matrices.vector(nodes[node]));
        let requirements = requirements.collect::<Result<Vec<_>>>()?;
        let parts = replayed.first().map_or_else(|| parts(&bases, chunker.chunking), |pass| pass.parts);
        self.check_size(parts, chunker.chunking)?;
        bases.extend(replayed.into_iter().map(State::Done));
        let passes = Passes::new(chunker.chunking, parts, frame, &mut vectors, bases).run(reads.finish())?;

        let (mut found, mut values) = (vectors.results(&wanted, &requirements)?.into_iter(), Vec::new());
        for result in results {
            let (Op::Final(index) | Op::History(index)) = result else {
                values.extend(found.next());
                continue;
            };
            let state = step.states().start + index;
            values.push(match (states.iter().position(|&matrix| matrix == state), result) {
                (None, _) => vectors.state(arguments[state], result)?,
                (Some(base), Op::Final(_)) => views::placed(passes[base].last(), frame, &inputs[state].ty())?,
                (Some(base), _) => self.history(chunker, inputs[state], &passes[base]),
            });
        }
        graph.take_error()?;
        Ok(values.into_iter().chain(found).collect())
    }

    fn history(&self, chunker: &mut Chunker<'g>, first: Value<'g>, pass: &Rc<Pass<'g>>) -> Value<'g> {
        let (graph, mut ty) = (first.graph(), first.ty());
        ty.shape.insert(0, self.looped.steps + 1);
        let history = graph.add(Op::Variable(graph.size()), &[], ty);
        chunker.histories.insert(history.id(), pass.clone());
        history
    }

    /// The pass whose states a sequence holds, and whether those are the ones after each step.
    fn replayed<'a>(
        &self,
        chunker: &'a Chunker<'g>,
        sequence: Value<'g>,
    ) -> Option<(&'a Rc<Pass<'g>>, bool)> {
        let (history, layout) = (sequence.base(), sequence.layout_in_base()?);
        let pass = chunker.histories.get(&history.id()).filter(|pass| pass.frame == self.frame)?;
        let is_whole = layout.is_contiguous() && layout.count() + self.frame.count() == history.count();
        let has_steps =
            self.looped.steps + 1 == history.shape()[0] && [0, self.frame.count()].contains(&layout.offset);
        (is_whole && has_steps).then_some((pass, (layout.offset > 0) != pass.reverse))
    }

    fn check_size(&self, parts: usize, chunking: Chunking) -> Result<()> {
        let &[.., keys, values] = &self.frame.shape[..] else { unreachable!("a matrix has two axes") };
        let refusal = |reason: &str| Err(Refusal(format!("a state of {keys} x {values} is {reason}")));
        let work = VECTOR_WORK * parts * (keys.next_multiple_of(CHUNK) + values.next_multiple_of(CHUNK));
        let is_small = chunking.has_tensor_cores && keys * values < work && !chunking.is_forced;
        match (keys.max(values) > MOST_CHANNELS, is_small) {
            (true, _) => refusal(&format!("wider than {MOST_CHANNELS}")),
            (_, true) => refusal("too small to gain"),
            _ => Ok(()),
        }
    }
}

/// Products are as exact as the keys that they start from, or else as `F32` products must be.
fn parts(states: &[State<'_, '_>], chunking: Chunking) -> usize {
    let are_from = |dtypes| states.iter().flat_map(State::keys).all(|key| views::is_made_from(key, dtypes));
    match (are_from(&[DType::BF16]), chunking.tf32 || are_from(&[DType::BF16, DType::F16])) {
        _ if !chunking.has_tensor_cores => 3,
        (true, _) => 1,
        (_, true) => 2,
        _ => 3,
    }
}
