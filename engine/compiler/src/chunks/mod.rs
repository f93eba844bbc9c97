//! Rewrites a loop with a matrix state so that a device can run it a chunk of steps at a time.
//!
//! The state must only decay, take outer products, and be read by vectors. Every matrix in such a step is a short sum
//! of outer products, some of them scaled by a state, so every sum over one is a few reads of that state and some work on
//! vectors. That holds for the step's gradient too, which is rewritten by the same rules and needs none of its own.
//!
//! 1. `views` follows the axes of the state through reshapes and transposes.
//! 2. `terms` is the algebra of those sums, and `matrices` writes each matrix of the step as one.
//! 3. `reads` replaces each sum over a matrix. The step is then left with vectors only.
//! 4. `recurrence` finds the decay and the writes, and what the values make of the reads.
//! 5. `passes` orders the work on whole sequences. `vectors` compiles what lies between as ordinary loops.
//!
//! `rewrite` takes one loop through these.

mod matrices;
mod passes;
mod reads;
mod recurrence;
mod rewrite;
mod terms;
mod vectors;
mod views;

use std::rc::Rc;
use std::sync::Arc;

use foldhash::HashMap;
use ritornello_ir::graph::{Loop, NodeId, Op, Step, ancestors};
use ritornello_ir::kernel::chunked::{CHUNK, Chunking};
use ritornello_ir::{DType, Graph, Layout, Value};

use self::passes::Pass;
use self::rewrite::Rewrite;
use crate::loops::{Refusal, Result};

/// Chunks the loops of one graph.
pub struct Chunker<'g> {
    chunking: Chunking,
    /// By its stand-in, each history that is never stored. Only a chunked loop can read one.
    histories: HashMap<NodeId, Rc<Pass<'g>>>,
    /// Why the last loop that read one was refused.
    obstacle: Option<Refusal>,
    has_given_up: bool,
}

impl<'g> Chunker<'g> {
    pub fn new(chunking: Chunking) -> Self {
        Self { chunking, histories: HashMap::default(), obstacle: None, has_given_up: false }
    }

    /// Whether some values need a history after all. The graph must then be compiled again, and no loop is chunked.
    pub fn give_up_if_read(&mut self, values: &[Value<'g>]) -> bool {
        let is_history = |value: &Value<'g>| self.histories.contains_key(&value.id());
        self.has_given_up = !self.histories.is_empty() && ancestors(values, |_| false).iter().any(is_history);
        self.has_given_up
    }

    /// The values of a loop's `results` and then its requirements, unless it has no matrix state.
    pub fn compile(
        &mut self,
        looped: &Loop,
        inputs: &[Value<'g>],
        results: &[Op],
    ) -> Result<Option<Vec<Value<'g>>>> {
        let (step, needed) = (&looped.step, looped.step.needed_by(results));
        let mut states = largest_states(step);
        states.retain(|state| needed.contains(state));
        let Some(&state) = states.first().filter(|_| looped.steps > 1) else { return Ok(None) };
        let replayed = inputs.iter().find_map(|input| self.histories.get(&input.base().id()));
        let inherited =
            replayed.map(|pass| pass.frame.clone()).filter(|x| x.count() == inputs[state].count());
        let is_gradient = inherited.is_some();
        let frames = inherited.map_or_else(|| self.frames(step, &states), |frame| vec![frame]);
        let Some((best, others)) = frames.split_first() else { return Ok(None) };
        if self.has_given_up {
            return Err(self.obstacle.clone().unwrap_or(Refusal("the state of every step is read".into())));
        }
        let mut attempt = |frame: &Layout| {
            Rewrite { looped, inputs, results, states: &states, frame: frame.clone() }.run(self)
        };
        let values =
            attempt(best).or_else(|refusal| others.iter().find_map(|x| attempt(x).ok()).ok_or(refusal));
        self.obstacle = values.clone().err().filter(|_| is_gradient).or(self.obstacle.take());
        values.map(Some)
    }

    /// The ways to see the states as `[groups.., keys, values]`, from that with the fewest right reads, which cost most.
    fn frames(&self, step: &Step, states: &[NodeId]) -> Vec<Layout> {
        let (body, least) = (step.body(), if self.chunking.is_forced { 2 } else { CHUNK });
        let long_axes =
            |shape: &[usize]| Vec::from_iter((1..shape.len()).filter(|&axis| shape[axis] >= least));
        // A flattened matrix has its axes only where the step reshapes it.
        let stored = &body.node(states[0]).ty;
        let may_be_flat = step.slices().all(|slice| body.node(slice).ty.count() < stored.count());
        let reshapes = (0..body.size()).map(|id| body.node(id)).filter(|node| node.op == Op::Reshape);
        let reshaped = reshapes.map(|node| &node.ty).filter(|ty| may_be_flat && ty.count() == stored.count());
        let mut shapes = [stored].into_iter().chain(reshaped).map(|ty| &ty.shape);
        let Some(shape) = shapes.find(|shape| long_axes(shape).len() > 1) else { return Vec::new() };

        let (long, mut frames) = (long_axes(shape), Vec::new());
        for (index, &columns) in long.iter().enumerate().rev() {
            for &rows in long[..index].iter().rev() {
                let groups = || (0..shape.len()).filter(|axis| ![rows, columns].contains(axis));
                let orders =
                    [[rows, columns], [columns, rows]].map(|last| Vec::from_iter(groups().chain(last)));
                frames.extend(orders.map(|order| Layout::contiguous(shape).permute(&order)));
            }
        }
        frames.sort_by_cached_key(|frame| rewrite::right_reads(step, states, frame).unwrap_or(usize::MAX));
        frames
    }
}

/// The states of a step that may be chunked.
fn largest_states(step: &Step) -> Vec<NodeId> {
    let ty = |node| &step.body().node(node).ty;
    let largest = step.states().map(ty).max_by_key(|ty| ty.count());
    let largest = largest.filter(|ty| ty.dtype.computed_as() == DType::F32 && ty.count() > 0);
    step.states().filter(|&state| Some(ty(state)) == largest).collect()
}

/// Whether a device that has this chunking takes a loop over the step in chunks.
pub fn is_chunked(step: &Arc<Step>, batch: usize, chunking: Chunking) -> bool {
    let (graph, looped) = (Graph::default(), Loop::new(step.clone(), CHUNK, batch, false));
    let results = step.outputs().map(Op::Steps).chain((0..step.states().len()).map(Op::Final));
    looped.input_types().is_ok_and(|types| {
        let inputs: Vec<_> =
            types.into_iter().enumerate().map(|(index, ty)| graph.input(index, ty)).collect();
        matches!(Chunker::new(chunking).compile(&looped, &inputs, &Vec::from_iter(results)), Ok(Some(_)))
    })
}
