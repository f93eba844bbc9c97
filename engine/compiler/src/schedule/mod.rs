//! Cuts a graph into kernels and gives them memory.
//!
//! Once the loops are compiled, the passes run in this order, and none recurses over the graph:
//!
//! 1. [`select`] expands what the device has no kernel for, [`live`] keeps the nodes that matter, and [`bias`]
//!    folds row vectors into products. Around chunked loops, [`rematerialise`] finds those that are never stored.
//! 2. [`fuse`] gathers elementwise nodes, and [`order`] puts all work in order.
//! 3. [`place`] walks back from the outputs and decides where each result is written, in the order of axes
//!    that [`channels`] prefers.
//! 4. [`emit`] writes the kernels, turning views into layouts. For a loop that did not fuse, [`stepped`] has
//!    [`pitch`] and [`simplify`] rewrite the step, and then runs all these passes on it. [`conv`] gives
//!    convolutions their epilogues, and [`chunked`] writes the kernels of matrix recurrences, which
//!    [`absorb`] the work around them.
//! 5. [`memory`] moves constant work to the setup, has [`merge`] join small kernels and [`blocks`] split long
//!    loops, and lays out the arena for the temporaries that [`reuse`] finds no output for.

mod absorb;
mod bias;
mod blocks;
mod buffers;
mod channels;
mod chunked;
mod conv;
mod emit;
mod formula;
mod fuse;
mod live;
mod memory;
mod merge;
mod order;
mod pitch;
mod place;
mod prune;
mod rematerialise;
mod reuse;
mod select;
mod simplify;
mod source;
mod stepped;
#[cfg(test)]
mod tests;

use ritornello_ir::kernel::{Features, Program};
use ritornello_ir::{Graph, Result, Value};

pub use self::place::takes_any_strides;
use crate::loops;

/// What a replayed chunk of steps may take on a device that has no blocks. It then lasts far longer than its launches.
const CHUNK_BYTES: usize = 192 << 20;

/// A program that evaluates the graph's requirements and writes `outputs[i]`, contiguously, to
/// `Buffer::Output(i)`. Inputs are contiguous, and no output overlaps an input or another output.
pub fn schedule<'g>(graph: &'g Graph, outputs: &[Value<'g>]) -> Result<Program> {
    schedule_by(Policy::default(), graph, outputs)
}

/// The choices that depend on where a program runs.
#[derive(Debug, Clone, Copy)]
pub struct Policy {
    /// If given, long loops run in blocks of steps whose hoisted results take at least this.
    pub block_bytes: Option<usize>,
    /// Whether work on constants goes to [`Program::setup`].
    pub sets_up: bool,
    /// Whether a launch takes so long that parts of a step are best cut out as tiles, or computed twice.
    pub launches_slowly: bool,
    /// The optional kernels that may be used.
    pub features: Features,
}

impl Default for Policy {
    fn default() -> Self {
        Self { block_bytes: None, sets_up: true, launches_slowly: true, features: Features::default() }
    }
}

/// As [`schedule`], with these choices.
pub fn schedule_by<'g>(policy: Policy, graph: &'g Graph, outputs: &[Value<'g>]) -> Result<Program> {
    let [outputs, requirements] = loops::lower(graph, outputs, policy.features.chunking)?;
    let roots =
        loops::checkpoint([&outputs[..], &requirements].concat(), policy.block_bytes.unwrap_or(CHUNK_BYTES))?;
    let (outputs, requirements) = roots.split_at(outputs.len());
    program(policy, Aim::LittleMemory, graph, outputs, requirements)
}

/// What matters most about a program. The kernels of one time step are so short that it is their number.
#[derive(Clone, Copy, PartialEq)]
enum Aim {
    LittleMemory,
    FewLaunches,
}

fn program<'g>(
    policy: Policy,
    aim: Aim,
    graph: &'g Graph,
    outputs: &[Value<'g>],
    requirements: &[Value<'g>],
) -> Result<Program> {
    let roots = select::kernels(policy.features, &[outputs, requirements].concat())?;
    let (outputs, requirements) = roots.split_at(outputs.len());
    let mut live = live::Live::new(graph, outputs, requirements)?;
    bias::fold(&mut live);
    rematerialise::mark(&mut live);
    let tasks = order::sorted(&live, fuse::tasks(&live, aim));
    let mut buffers = buffers::Buffers::default();
    let placements = place::placements(&live, &tasks, &mut buffers);
    let (mut kernels, messages) = emit::kernels(policy, graph, &live, &tasks, &placements, &mut buffers)?;
    conv::fuse_epilogues(&mut kernels);
    absorb::into_stages(&mut kernels, &buffers);
    Ok(Program { messages, ..memory::program(kernels, buffers, policy, aim)? })
}
