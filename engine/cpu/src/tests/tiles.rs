//! Under test, patches are tiny, and every loop that has a tile runs as one.

use std::sync::Arc;

use ritornello_compiler::autodiff::Recording;
use ritornello_core::Result;
use ritornello_ir::graph::{Arguments, Loop, Op, Step};
use ritornello_ir::{DType, Graph, Reduction, TensorType, Value, philox, text};

use super::{Case, FLOATS};
use crate::InstructionSet;

/// Builds a step whose values have some of the axes `[batch, keys, values]`.
struct RandomStep<'g> {
    graph: &'g Graph,
    seed: u64,
    draws: u64,
    dtype: DType,
    shape: [usize; 3],
    arguments: Arguments<Value<'g>>,
    values: Vec<Value<'g>>,
}

impl<'g> RandomStep<'g> {
    fn below(&mut self, bound: usize) -> usize {
        self.draws += 1;
        (philox::uniform(self.seed, 0, self.draws) * bound as f32) as usize
    }

    fn some_axes(&mut self) -> [usize; 3] {
        self.shape.map(|size| if self.below(4) == 0 { 1 } else { size })
    }

    fn input(&self, shape: &[usize]) -> Value<'g> {
        self.graph.input(self.graph.size(), TensorType::new(self.dtype, shape))
    }

    /// A slice or a constant, which may lie transposed in memory.
    fn load(&mut self) -> Result<Value<'g>> {
        let ([batch, keys, values], is_transposed) = (self.some_axes(), self.below(4) == 0);
        let input = self.input(&if is_transposed { [batch, values, keys] } else { [batch, keys, values] });
        if self.below(3) == 0 { &mut self.arguments.constants } else { &mut self.arguments.slices }
            .push(input);
        Ok(if is_transposed { input.transpose()? } else { input })
    }

    /// Most often a recent one.
    fn pick(&mut self) -> Value<'g> {
        let index = self.below(self.values.len()).max(self.below(self.values.len()));
        self.values[index]
    }

    fn grow(&mut self) -> Result<()> {
        let (x, y, axis) = (self.pick(), self.pick(), [0, 1, 1, 1, 2, 2, 2][self.below(7)]);
        let size = x.shape()[axis];
        let value = match self.below(12) {
            0..3 => (x * self.load()? + y * self.load()?) * 0.5,
            3 => (x - y).tanh(),
            4 => x / (self.load()? + 3),
            5 | 6 => (x * y).mean(&[axis])?,
            7 => x.reduce(Reduction::Max, &[axis])?,
            8 => x.mean(&[1, 2])?,
            9 => Value::concat(&[x.slice(axis, 1..size)?, x.slice(axis, 0..1)?], axis)?,
            10 if self.shape[1] == self.shape[2] => x.transpose()?,
            10 => x.flip(axis)?,
            _ => x * self.graph.positions(&[self.shape[2]])?.cast(self.dtype).sin(),
        };
        self.values.push(value);
        Ok(())
    }

    fn step(mut self) -> Result<Step> {
        for shape in [self.shape, self.some_axes()] {
            let state = self.input(&shape);
            self.arguments.states.push(state);
            self.values.push(state);
        }
        (0..2 + self.below(6)).try_for_each(|_| self.grow())?;
        let (mut outputs, mut next) = (vec![self.pick()], Vec::new());
        for (axis, state) in (1..).zip(self.arguments.states.clone()) {
            // Nothing else reads this sum, so patches may each add a part of it.
            outputs.push((self.pick() * self.load()?).sum(&[axis])?);
            let lacking = Vec::from_iter((0..3).filter(|&axis| state.shape()[axis] == 1));
            let value = self.pick();
            let value = if lacking.is_empty() { value } else { value.mean(&lacking)? };
            next.push(value.broadcast_to(&state.shape())?);
        }
        self.graph.take_error()?;
        Ok(Step::new(&self.arguments, &outputs, &next, &[])?)
    }
}

fn random_loop(seed: u64) -> Result<Loop> {
    let (graph, turn) = (Graph::default(), seed as usize);
    let shape = [[3, 5, 7], [2, 19, 37], [1, 17, 17], [5, 8, 32], [2, 3, 97]][turn % 5];
    let (slices, states, constants) = Default::default();
    let arguments = Arguments { slices, states, constants, time: graph.input(0, Step::time_type()) };
    let dtype = if turn % 3 == 0 { DType::F64 } else { DType::F32 };
    let step =
        RandomStep { graph: &graph, seed, draws: 0, dtype, shape, arguments, values: Vec::new() }.step()?;
    Ok(unlowered(step, 1 + turn % 4, shape[0], turn % 7 < 3))
}

/// A loop that the compiler takes as it is.
fn unlowered(step: Step, steps: usize, batch: usize, reverse: bool) -> Loop {
    Loop { reason: "a test".into(), ..Loop::new(Arc::new(step), steps, batch, reverse) }
}

fn inputs<'g>(case: &'g Case, looped: &Loop) -> Result<Vec<Value<'g>>> {
    Ok(looped.input_types()?.iter().map(|ty| case.random(ty.dtype, &ty.shape, 1.0)).collect())
}

#[test]
fn random_steps_agree_with_the_definition_on_any_number_of_threads() -> Result<()> {
    let (mut tiled, mut shared) = (0, 0);
    for seed in 0..120 {
        println!("seed {seed}");
        let (case, looped) = (Case::default(), random_loop(seed)?);
        let node = looped.clone().run(&case.graph, &inputs(&case, &looped)?)?;
        let mut outputs = node.loop_results()?;
        outputs
            .extend((seed % 11 < 4).then(|| node.loop_result(Op::History(seed as usize % 2))).transpose()?);
        case.check(&outputs, 256.0)?;
        let reports = case.check_threads(&outputs)?;
        let tile = reports.lines().find(|report| report.contains("patches"));
        tiled += usize::from(tile.is_some());
        shared += usize::from(tile.is_some_and(|report| !report.ends_with("threads: 1")));
    }
    assert!(tiled > 80 && shared > 10, "{tiled} ran as tiles, and {shared} on several threads");
    Ok(())
}

/// The delta rule with a decay. It is the same step at any `K` and `V`.
const GATED_DELTA_RULE: &str = "step 1
    %k: f32[B,K,1] = input slice
    %v: f32[B,1,V] = input slice
    %s: f32[B,K,V] = input state
    %decay: f32[K,V] = input constant
    %row: f32[B,1,K] = reshape %k
    %kept: f32[B,K,V] = mul %s %decay
    %seen: f32[B,1,V] = matmul %row %kept
    %bent: f32[B,1,V] = tanh %seen
    %error: f32[B,1,V] = sub %v %bent
    %written: f32[B,K,V] = matmul %k %error
    %next: f32[B,K,V] = add %kept %written
    %y: f32[B,K,1] = reduce_max %next 2
    outputs %y
    next %next";

fn delta_rule(dtype: DType, [batch, keys, values]: [usize; 3]) -> Result<Step> {
    let text = GATED_DELTA_RULE.replace('K', &keys.to_string()).replace('V', &values.to_string());
    Ok(text::parse_as(&text, batch, dtype)?)
}

#[test]
fn a_matrix_state_is_cut_into_ragged_patches_in_every_type() -> Result<()> {
    for dtype in FLOATS {
        let (case, looped) = (Case::default(), unlowered(delta_rule(dtype, [3, 9, 70])?, 1, 3, false));
        let outputs = looped.clone().run(&case.graph, &inputs(&case, &looped)?)?.loop_results()?;
        case.check(&outputs, 16.0)?;
        // Patches cannot add to a total in a half type, which would round it each time.
        let patches = if dtype.is_half() { "3 patches" } else { "9 patches" };
        let reports = case.load(&outputs, InstructionSet::best(), 1)?.executable.describe();
        assert!(reports.iter().any(|report| report.detail.starts_with(patches)), "{reports:?}");
    }
    Ok(())
}

#[test]
fn the_gradient_of_a_matrix_state_is_a_tile_too() -> Result<()> {
    let (case, looped) =
        (Case::default(), Loop::new(delta_rule(DType::F64, [2, 33, 37])?.into(), 4, 2, false));
    let mut recording = Recording::new(&case.graph);
    let stand_ins =
        Vec::from_iter(inputs(&case, &looped)?.into_iter().map(|input| recording.argument(input)));
    let results = looped.run(&case.graph, &stand_ins)?.loop_results()?;
    let seeded = Vec::from_iter(results.into_iter().map(|x| (x, case.random(x.dtype(), &x.shape(), 1.0))));
    let gradients = recording.gradients(&seeded)?;
    case.check(&gradients, 4096.0)?;
    assert_eq!(case.check_threads(&gradients)?.matches("patches").count(), 2);
    Ok(())
}
