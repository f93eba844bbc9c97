//! A scan whose columns never meet, and whose next states are affine in the states.

use ritornello_ir::kernel::chunked::Stage;
use ritornello_ir::kernel::{Formula, Instruction, Map, Scan, View};
use ritornello_ir::scan::Op;
use ritornello_ir::{DType, Function, Layout};

use super::linear::with_linear_parts;
use super::source::{Source, scratch};
use crate::kernels::{Pass, Plan};
use crate::{Limits, Schedule};

/// A column's transition has the square of this many elements.
const MOST_STATES: usize = 4;
/// The registers that a thread may fill with one round's loads, and the most steps that those are for.
const MOST_WORDS: usize = 32;
const MOST_STEPS: usize = 8;
/// With fewer steps, or more columns for each multiprocessor, it is as fast to go through the steps in order.
const LEAST_STEPS: usize = 128;
const MOST_COLUMNS: usize = 512;
const LEAST_SEGMENT_ROUNDS: usize = 4;

/// The scan's launches, unless it is not of that kind or, if it is not forced, would gain nothing.
pub fn plan(scan: &Scan, limits: &Limits, is_forced: bool) -> Option<Plan> {
    let (states, width) = (scan.cell.states.len(), scan.cell.nodes.first()?.width);
    let is_idle = scan.steps >= LEAST_STEPS && scan.batch * width <= MOST_COLUMNS * limits.multiprocessors;
    ((1..=MOST_STATES).contains(&states) && (is_idle || is_forced)).then_some(())?;
    let (step, state) = (with_linear_parts(&step(scan, width)?)?, state(scan, width));
    let (lanes, warps) = if states <= 2 { (2, 16) } else { (1, 8) };
    let steps = MOST_STEPS.min(1 << (MOST_WORDS / loaded_words(&step, lanes).max(1)).checked_ilog2()?);
    let columns = [1, lanes].map(|lanes| scan.batch * width.div_ceil(lanes));
    let blocks = columns.map(|columns| columns.div_ceil(32));
    let (rounds, segments) =
        super::segments(scan.steps.div_ceil(warps * steps), LEAST_SEGMENT_ROUNDS, blocks[1], limits);
    let affine_bytes = ((states + 1) * states * lanes * size_of::<f32>()).next_multiple_of(16);

    let call = |summarises: bool| {
        let mut source = Source::new(false);
        source.stage("Step", &step, lanes);
        source.stage("State", &state, lanes);
        let sizes =
            [("STATES", states), ("WARPS", warps), ("STEPS", steps), ("SUMMARISES", summarises.into())];
        sizes.into_iter().for_each(|(name, size)| source.constant(name, size));
        source.parameters.either("columns", columns);
        source.parameters.divisors("packs", &[[1, lanes].map(|lanes| width.div_ceil(lanes))]);
        source.parameters.number("segment_steps", rounds * warps * steps);
        source.parameters.pointer("summaries", &scratch(0), 1);
        let (layers, shared_bytes) = (segments - usize::from(summarises), 2 * warps * 32 * affine_bytes);
        let call = source.call("diagonal", &[include_str!("diagonal.cu")]);
        Pass { blocks, layers, threads: 32 * warps, shared_bytes, ..call }
    };
    let calls = (segments > 1).then(|| call(true)).into_iter().chain([call(false)]).collect();
    Some(Plan {
        method: Schedule::Chunked.name(),
        calls,
        scratch_bytes: (segments - 1) * columns[0] * affine_bytes,
    })
}

/// From the states to the next ones, if that is all elementwise.
fn step(scan: &Scan, width: usize) -> Option<Stage> {
    let (cell, states) = (&scan.cell, scan.cell.states.len());
    let mut instructions = vec![(DType::F32, Instruction::Constant(0.0.into())); states];
    for node in &cell.nodes {
        let instruction = match node.op {
            Op::Constant(value) => Instruction::Constant(value),
            Op::Load(operand) => Instruction::Load(scan.operands[operand].clone()),
            Op::State(state) => Instruction::Apply(Function::Cast(DType::F32), [state][..].into()),
            Op::Apply(function, ref inputs) => {
                Instruction::Apply(function, inputs.iter().map(|x| x + states).collect())
            }
            Op::Product(_) | Op::Reduce(..) => return None,
        };
        instructions.push((node.dtype, instruction));
        (node.width == width).then_some(())?;
    }
    let stores = scan.stores.iter().map(|(node, view)| (node + states, view.clone())).collect();
    let results = cell.states.iter().map(|state| state.next + states).collect();
    let formula = Formula { shape: [scan.steps, scan.batch, width][..].into(), instructions };
    let is_single = cell.states.iter().all(|state| cell.nodes[state.next].dtype.computed_as() == DType::F32);
    is_single.then(|| Stage::new(Map { formula, stores, checks: Vec::new() }, (0..states).collect(), results))
}

/// Loads the first states, and stores the last.
fn state(scan: &Scan, width: usize) -> Stage {
    let states = scan.cell.states.len();
    let one_step = |view: &View| {
        view.with(Layout::new(view.layout.offset, [(1, 0)].into_iter().chain(view.layout.axes())))
    };
    let mut instructions = vec![(DType::F32, Instruction::Constant(0.0.into())); states];
    let firsts = scan.cell.states.iter().map(|state| &scan.operands[state.initial]);
    instructions.extend(firsts.map(|view| (view.dtype, Instruction::Load(one_step(view)))));
    let stores = scan.finals.iter().map(|(state, view)| (*state, one_step(view))).collect();
    let formula = Formula { shape: [1, scan.batch, width][..].into(), instructions };
    let map = Map { formula, stores, checks: Vec::new() };
    Stage::new(map, (0..states).collect(), (states..2 * states).collect())
}

/// The registers that one step's loads fill.
fn loaded_words(stage: &Stage, lanes: usize) -> usize {
    let bytes =
        |view: &View| view.dtype.size() * if view.layout.strides.last() == Some(&0) { 1 } else { lanes };
    stage.map.formula.loads().map(|view| bytes(view).div_ceil(size_of::<u32>())).sum()
}
