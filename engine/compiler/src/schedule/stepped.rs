//! Writes a loop that did not fuse: its step is a program of its own, whose buffers move with time.

use ritornello_ir::graph::{self, NodeId, Op};
use ritornello_ir::kernel::{Buffer, Kernel, Loop, Program, View, Window};
use ritornello_ir::{Array, DType, Graph, Layout, Result, TensorType};

use super::emit::Emitter;
use super::pitch::{Pitched, over_rows};
use super::{Aim, Policy, simplify};
use crate::{evaluate, tile};

/// About how many elements a function can be applied to in the time of a launch, on a GPU and on a CPU.
const SLOW_LAUNCH: usize = 4 << 20;
const QUICK_LAUNCH: usize = 1 << 10;

impl Emitter<'_> {
    /// The kernel of a loop as [`crate::loops::lower`] leaves it, with no totals, checks or use of the time.
    pub(super) fn stepped(&mut self, id: NodeId, looped: &graph::Loop) -> Result<Loop> {
        let (live, placements, step) = (self.live, self.placements, &looped.step);
        let reader = |result: Op| live.readers(id).iter().copied().find(|&reader| live[reader].op == result);
        let place = |result: Op| reader(result).map(|reader| placements[reader].stores[0].clone());
        let in_step_order = |view: View| match view.layout.shape[0] {
            count if looped.reverse => view.with(view.layout.slice(0, count - 1, count, -1)),
            _ => view,
        };
        let (reason, unchunked) = (looped.reason.clone(), looped.unchunked.clone());
        let mut kernel = Loop { steps: looped.steps, reason, unchunked, ..Loop::default() };
        // A window for each argument of the step, and for each of its results that is used.
        let (mut arguments, mut results, mut pitches) = (Vec::new(), Vec::new(), Vec::new());

        for output in step.outputs() {
            if let Some(view) = place(Op::Steps(output)).map(in_step_order) {
                results.push((output, moving(&view)));
                kernel.writes.push(view);
            }
        }
        for &sequence in &live[id].inputs[step.slices()] {
            let source = self.source(sequence);
            let pitched = source.view().and_then(|view| Pitched::of(&view.layout));
            let in_place =
                source.view().filter(|view| pitched.is_some() || at(view, 0).layout.is_contiguous());
            pitches.push(pitched);
            let view = in_step_order(in_place.unwrap_or_else(|| self.contiguous(&source)));
            arguments.push(moving(&view));
            kernel.reads.push(view);
        }
        for (state, (&initial, next)) in live[id].inputs[step.states()].iter().zip(step.next()).enumerate() {
            // Without a history, the state alternates between two places after its first.
            let history = place(Op::History(state)).map(in_step_order);
            let (alternates, TensorType { dtype, shape }) = (history.is_none(), &live[initial].ty);
            let view = history.unwrap_or_else(|| {
                self.buffers.temporary(&TensorType::new(*dtype, &[&[3], &shape[..]].concat()))
            });
            self.copy(&self.source(initial), &at(&view, 0));
            let before = Window { alternates, ..moving(&view) };
            arguments.push(before);
            results.push((next, Window { lead: 1, ..before }));
            let last = at(&view, before.position_at(looped.steps));
            self.sources.extend(reader(Op::Final(state)).map(|reader| (reader, last.into())));
            kernel.writes.push(view);
        }
        for &constant in &live[id].inputs[step.constants()] {
            let view = self.contiguous(&self.source(constant));
            arguments.push(fixed(&view));
            kernel.reads.push(view);
        }

        let (nodes, results): (Vec<_>, Vec<_>) = results.into_iter().unzip();
        // Whole rows are too large to carry from step to step.
        let mut delays = delays(step, &arguments);
        delays.retain(|&(late, early)| pitches[late].is_none() && pitches[early].is_none());
        let first_result = step.body().results().start;
        let step = &over_rows(step, &pitches)?;
        let nodes: Vec<_> =
            nodes.iter().map(|node| node - first_result + step.body().results().start).collect();
        let tile = tile::of_step(step, &nodes, &delays);
        kernel.tile = tile.map(|tile| (tile.into(), [&arguments[..], &results].concat()));
        let known = |index: usize| {
            let constant =
                step.constants().contains(&index).then(|| self.graph.value(live[id].inputs[index]))?;
            evaluate(constant, &|_| None).ok()
        };
        let program = step_program(self.policy, step, looped.steps > 1, &nodes, &known)?;
        // Of the widest type, so that the arena is aligned for any.
        let arena = TensorType::new(DType::I64, &[program.arena_bytes.div_ceil(DType::I64.size())]);
        let arena = self.buffers.temporary(&arena);
        for buffer in &program.buffers {
            kernel.windows.push(match *buffer {
                Buffer::Input(index) => arguments[index],
                Buffer::Output(index) => results[index],
                Buffer::Kept(offset) => Window { offset, ..fixed(&arena) },
                Buffer::Scratch(offset) => Window { offset, is_constant: false, ..fixed(&arena) },
                Buffer::Literal(ref array) => {
                    let view = self.buffers.add(buffer.clone(), array.ty(), false);
                    kernel.reads.push(view.clone());
                    fixed(&view)
                }
            });
        }
        kernel.writes.extend((program.arena_bytes > 0).then_some(arena));
        let works = |kernels: Vec<Kernel>| kernels.into_iter().map(|kernel| kernel.work).collect();
        Ok(Loop { before: works(program.setup), step: works(program.kernels), ..kernel })
    }
}

/// The pairs of slices in which the first sees what the second saw a step before, as the two ends of a history do.
fn delays(step: &graph::Step, windows: &[Window]) -> Vec<(usize, usize)> {
    let size = |slice: usize| (step.body().node(slice).ty.dtype, step.body().node(slice).ty.count());
    let is_late = |late: usize, early: usize| {
        let ahead = Window { offset: windows[late].offset_at(1), ..windows[late] };
        ahead.stride != 0 && ahead == windows[early] && size(late) == size(early)
    };
    step.slices()
        .filter_map(|late| Some((late, step.slices().find(|&early| is_late(late, early))?)))
        .collect()
}

/// The program that computes some nodes of a loop's step. `known` gives the arguments that are known already.
fn step_program(
    policy: Policy,
    step: &graph::Step,
    repeats: bool,
    nodes: &[NodeId],
    known: &dyn Fn(usize) -> Option<Array>,
) -> Result<Program> {
    let (graph, body) = (Graph::default(), step.body());
    let values = body.inline(&graph, nodes.iter().copied(), |index| {
        let input = Op::Input { index, constant: step.constants().contains(&index) };
        Ok(graph.add(input, &[], body.node(index).ty.clone()))
    })?;
    let mut results: Vec<_> = nodes.iter().filter_map(|&node| values[node]).collect();
    if policy.features.convolves {
        results = simplify::as_convolutions(&results, known)?;
    }
    if policy.launches_slowly && repeats {
        results = simplify::as_loops(&results)?;
    }
    let launch = if policy.launches_slowly { SLOW_LAUNCH } else { QUICK_LAUNCH };
    let policy = Policy { block_bytes: None, sets_up: repeats, ..policy };
    super::program(policy, Aim::FewLaunches, &graph, &simplify::for_few_kernels(&results, launch)?, &[])
}

/// One position along the first axis.
fn at(view: &View, index: usize) -> View {
    let row = view.layout.slice(0, index, 1, 1);
    view.with(Layout::new(row.offset, row.axes().skip(1)))
}

/// Walks along the first axis.
fn moving(view: &View) -> Window {
    let stride = view.layout.strides[0] * view.dtype.size() as isize;
    Window { stride, is_constant: false, ..fixed(&at(view, 0)) }
}

fn fixed(view: &View) -> Window {
    let offset = view.layout.offset * view.dtype.size();
    Window { buffer: view.buffer, offset, is_constant: true, ..Window::default() }
}
