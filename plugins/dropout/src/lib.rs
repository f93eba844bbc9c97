//! Internal to Ritornello: dropout and its gradient.

use ritornello_core::gradient::GradientMaker;
use ritornello_core::ir::{DType, TensorType, Value};
use ritornello_core::lowering::expect;
use ritornello_core::{Arg, CheckedOp, Lowering, Result, Sample, Schema, ensure, register};

register!(schemas: [dropout(), dropout_grad()]);

fn dropout() -> Schema {
    let doc = "Zeroes a random share of the elements, and scales the rest by `1 / (1 - ratio)`. Each run and \
               time step draws a new mask, which for one seed is the same on every device.";
    Schema::new("Dropout", doc)
        .input("X", "Any floats.")
        .output("Y", "`X` after dropout, or in test mode `X` itself.")
        .optional_output(
            "mask",
            "Whether each element was kept. Training needs it, and test mode leaves it unwritten.",
        )
        .arg(Arg::int("is_test", "Whether to copy the input, as for inference."))
        .arg(ratio_argument())
        .arg(
            Arg::int("variational", "Whether all steps of the loop around it share one mask.").default(false),
        )
        .in_place(0, 0)
        .random()
        .validate(|op| validate(op, op.output_count(), "output"))
        .lower(forward)
        .gradient(gradient)
        .sample(|| Sample::new().floats(&[4, 33]).with("is_test", false).with("ratio", 0.25))
        .sample(|| Sample::new().floats(&[4, 33]).with("is_test", true).outputs(1))
}

fn dropout_grad() -> Schema {
    Schema::new("DropoutGrad", "The gradient of `Dropout`: the same mask and scale, applied to `dY`.")
        .input("dY", "The gradient of `Y`.")
        .optional_input("mask", "The forward mask. Training needs it.")
        .output("dX", "The gradient of `X`.")
        .arg(Arg::int("is_test", "Whether to copy the input.").default(false))
        .arg(ratio_argument())
        .in_place(0, 0)
        .validate(|op| validate(op, op.input_count(), "input"))
        .lower(backward)
        .derived_gradient()
        .sample(|| Sample::new().floats(&[2, 2]).values(&[2, 2], &[true, false, false, true]))
        .sample(|| Sample::new().floats(&[2, 2]).with("is_test", true))
}

fn ratio_argument() -> Arg {
    Arg::float("ratio", "The chance that an element is dropped, from 0 to 1.").default(0.5)
}

/// `count` is that of the inputs or outputs, whichever the mask is the second of.
fn validate(op: &CheckedOp, count: usize, role: &str) -> Result<()> {
    let ratio = op.float("ratio")? as f32;
    ensure!((0.0..=1.0).contains(&ratio), "expected a ratio from 0 to 1, but got {ratio}");
    ensure!(op.flag("is_test")? || count == 2, "expected the mask as a second {role}, since is_test is 0");
    Ok(())
}

fn forward<'g>(op: &Lowering<'g>) -> Result<Vec<Value<'g>>> {
    let (x, ratio) = (expect::floats("X", op.input(0)?)?, op.float("ratio")?);
    if op.flag("is_test")? {
        return Ok(vec![x]);
    }
    let mask = match x.shape() {
        shape if ratio == 0.0 => op.graph().full(DType::Bool, &shape, true)?,
        shape if op.flag("variational")? => op.uniform_for_all_steps(&shape)?.ge(ratio),
        shape => op.uniform(&shape)?.ge(ratio),
    };
    Ok(vec![masked(x, mask, ratio), mask])
}

fn backward<'g>(op: &Lowering<'g>) -> Result<Vec<Value<'g>>> {
    let dy = expect::floats("dY", op.input(0)?)?;
    if op.flag("is_test")? {
        return Ok(vec![dy]);
    }
    let (mask, expected) = (op.input(1)?, TensorType::new(DType::Bool, &dy.shape()));
    ensure!(mask.ty() == expected, "expected the mask to be {expected}, but got {}", mask.ty());
    Ok(vec![masked(dy, mask, op.float("ratio")?)])
}

fn masked<'g>(x: Value<'g>, mask: Value<'g>, ratio: f64) -> Value<'g> {
    if ratio == 1.0 { x.full_like(0.0) } else { mask.select(x * (1.0 / (1.0 - ratio)), 0.0) }
}

fn gradient(maker: &mut GradientMaker<'_>) -> Result<()> {
    let mut inputs = vec![maker.output_gradient(0)?];
    if !maker.op().flag("is_test")? {
        inputs.push(maker.output(1)?);
    }
    maker.emit_with_arguments("DropoutGrad", &inputs, &[maker.input_gradient(0)?]);
    Ok(())
}
