//! `StepLoop`, which is what a saved PyTorch cell becomes.

use std::sync::Arc;

use ritornello_core::compiler::steps::without_transitions;
use ritornello_core::ir::graph::Loop;
use ritornello_core::ir::{DType, Value, text};
use ritornello_core::{Arg, Lowering, Result, Sample, Schema, ensure, register};

const DOC: &str = "Runs a step, which is written in primitives, once for each row of its sequences. It is always \
                   compiled: to a fused loop if it can be, and otherwise to a few kernels for each step.";

const SAMPLE: &str = "step 1
    %x: f32[B,3] = input slice
    %h: f32[B,3] = input state
    %w: f32[3,3] = input constant
    %product: f32[B,3] = matmul %h %w
    %sum: f32[B,3] = add %x %product
    %y: f32[B,3] = tanh %sum
    outputs %y
    next %y";

register!(schemas: [Schema::new("StepLoop", DOC)
    .input("sequence", "`[T, B, ...]`, which fixes the number of steps and the batch size.")
    .more_inputs("others", "The other sequences, the first states, and the constants. States broadcast.")
    .more_outputs("results", "Each output at every step, and then each last state.")
    .arg(Arg::text("step", "The step, in the form that `step-compiler.md` describes."))
    .arg(Arg::int("sequences", "How many of the inputs are sequences.").default(1))
    .time_loop()
    .lower(lower)
    .derived_gradient()
    .sample(|| Sample::new().floats(&[4, 2, 3]).floats(&[2, 3]).floats(&[3, 3]).with("step", SAMPLE).outputs(2))]);

register!(schemas: [Schema::new("RandomSeed", "Draws the last constant of a `StepLoop` whose step is random.")
    .output("seed", "Two i64 numbers, which are new in each run.")
    .random()
    .lower(seed)
    .stops_gradient()
    .sample(Sample::new)]);

fn seed<'g>(op: &Lowering<'g>) -> Result<Vec<Value<'g>>> {
    // A uniform number is one of this many.
    const VALUES: i64 = 1 << 24;
    let [high, low] = (op.uniform(&[4])? * VALUES as f64).cast(DType::I64).chunks(0)?;
    Ok(vec![high * VALUES + low])
}

fn lower<'g>(op: &Lowering<'g>) -> Result<Vec<Value<'g>>> {
    let (given, sequences) = (op.all_inputs()?, op.size("sequences")?);
    let batch = given.iter().take(sequences).find_map(|sequence| sequence.size(1).ok()).unwrap_or(1);
    let source = op.text("step")?;
    // Random numbers need more than a half type has.
    let float =
        if op.float_type().is_half() && source.contains("= uniform ") { DType::F32 } else { op.float_type() };
    let step = Arc::new(without_transitions(text::parse_as(source, batch, float)?)?);
    let (slices, inputs) = (step.slices().len(), step.time());
    ensure!(slices == sequences, "the step reads {slices} sequences, but `sequences` is {sequences}");
    ensure!(inputs == given.len(), "the step takes {inputs} inputs, but got {}", given.len());

    let looped = Loop::new(step.clone(), given[0].size(0)?, batch, false);
    let mut inputs = Vec::new();
    for (index, (input, ty)) in given.into_iter().zip(looped.input_types()?).enumerate() {
        let is_convertible = input.dtype().is_float() == ty.dtype.is_float();
        let input = if is_convertible { input.cast(ty.dtype) } else { input };
        let stretched = input.broadcast_to(&ty.shape).ok().filter(|_| step.states().contains(&index));
        inputs.push(stretched.unwrap_or(input));
    }
    let results = looped.run(op.graph(), &inputs)?.loop_results()?;
    let (made, named) = (results.len(), op.output_count());
    ensure!(made == named, "the step has {made} results, but the operator names {named}");
    Ok(results.into_iter().map(|x| if x.dtype() == float { x.cast(op.float_type()) } else { x }).collect())
}
