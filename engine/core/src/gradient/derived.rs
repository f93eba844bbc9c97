//! The gradient of any operator that lowers: the derivative of its lowering.

use ritornello_compiler::autodiff::Recording;
use ritornello_ir::Value;
use ritornello_schemas::{NetDef, OperatorDef};

use super::GradientMaker;
use crate::{Arg, CheckedOp, Error, Lowering, Result, Sample, Schema, bail, ensure, register};

const NAME: &str = "DerivedGradient";
const FORWARD: &str = "forward";
const WITH_GRADIENTS: &str = "outputs_with_grads";

register!(schemas: [Schema::new(NAME, "The gradient of another operator, derived from that operator's formula.")
    .more_inputs("inputs", "The forward operator's inputs, then one gradient for each of `outputs_with_grads`.")
    .more_outputs("gradients", "The gradient of each forward input. It is zero for one that is not a float.")
    .arg(Arg::net(FORWARD, "A net of just the forward operator."))
    .arg(Arg::ints(WITH_GRADIENTS, "The indices of the forward outputs that have a gradient."))
    .validate(validate)
    .lower(lower)
    .sample(sample)]);

/// Emits the operator for a forward operator whose schema asks for it.
pub fn make(maker: &mut GradientMaker<'_>) -> Result<()> {
    let forward = maker.op();
    check_derivable(forward)?;
    let all_inputs = 0..forward.input_count();
    let mut inputs = all_inputs.clone().map(|index| maker.input(index)).collect::<Result<Vec<_>>>()?;
    let outputs = all_inputs.map(|index| maker.input_gradient(index)).collect::<Result<Vec<_>>>()?;
    let net = NetDef::new(FORWARD, [OperatorDef { input: inputs.clone(), ..forward.def().clone() }]);
    let mut with_gradients = Vec::new();
    for index in 0..forward.output_count() {
        if maker.has_output_gradient(index) {
            inputs.push(maker.output_gradient(index)?);
            with_gradients.push(index as i64);
        }
    }
    maker.emit(
        OperatorDef::new(NAME, inputs, outputs).with(FORWARD, net).with(WITH_GRADIENTS, with_gradients),
    );
    Ok(())
}

fn check_derivable(forward: &CheckedOp) -> Result<()> {
    ensure!(forward.schema().lower.is_some(), "a gradient cannot be derived without a lowering");
    // Lowering it a second time would draw other numbers.
    ensure!(
        !forward.schema().random,
        "a gradient cannot be derived for an operator that draws random numbers"
    );
    Ok(())
}

/// The operator whose gradient `op` derives, if that is what it does.
pub fn derived_from(op: &CheckedOp) -> Option<&CheckedOp> {
    forward(op).ok().filter(|_| op.def().r#type() == NAME)
}

fn forward(op: &CheckedOp) -> Result<&CheckedOp> {
    match op.net(FORWARD).map_or(&[][..], |net| net.ops()) {
        [forward] => Ok(forward),
        ops => bail!("expected one operator in {FORWARD:?}, but got {}", ops.len()),
    }
}

fn validate(op: &CheckedOp) -> Result<()> {
    let (forward, with_gradients) = (forward(op)?, op.sizes(WITH_GRADIENTS)?);
    check_derivable(forward)?;
    with_gradients.iter().try_for_each(|&index| forward.output_name(index).map(drop))?;
    let expected = (forward.input_count() + with_gradients.len(), forward.input_count());
    let given = (op.input_count(), op.output_count());
    ensure!(given == expected, "expected {expected:?} inputs and outputs, but got {given:?}");
    Ok(())
}

fn lower<'g>(op: &Lowering<'g>) -> Result<Vec<Value<'g>>> {
    let (forward, values) = (forward(op.op())?, op.all_inputs()?);
    let (inputs, gradients) = values.split_at(forward.input_count());
    let mut recording = Recording::new(op.graph());
    // A blob that is named twice gets its whole gradient in the later place, and zero in the earlier.
    let arguments = op.blobs().nested();
    for (name, &input) in forward.def().input.iter().zip(inputs) {
        arguments.set(name, recording.argument(input));
    }
    let results = arguments.nested();
    results.lower(forward)?;
    let pair = |(index, gradient): (usize, &Value<'g>)| {
        let name = forward.output_name(index)?;
        let unwritten = || Error::invalid(format_args!("{name:?} has a gradient, but is not written"));
        let result = results.local(name).ok_or_else(unwritten)?;
        Ok((result, gradient.cast(result.dtype())))
    };
    let pairs = op.sizes(WITH_GRADIENTS)?.into_iter().zip(gradients).map(pair);
    Ok(recording.gradients(&pairs.collect::<Result<Vec<_>>>()?)?)
}

fn sample() -> Sample {
    let forward = NetDef::new(FORWARD, [OperatorDef::new(super::fills::ONES, ["input0"], ["ones"])]);
    Sample::new()
        .floats(&[2, 3])
        .floats(&[2, 3])
        .with(FORWARD, forward)
        .with(WITH_GRADIENTS, [0_i64])
        .outputs(1)
}
