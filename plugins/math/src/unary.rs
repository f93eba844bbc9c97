//! Functions of one element.

use ritornello_core::compiler::autodiff::{activation_vjp, elementwise_vjp};
use ritornello_core::gradient::Forward::{self, Input, Output, OutputGradient};
use ritornello_core::ir::{Function, Scalar, Value};
use ritornello_core::lowering::expect;
use ritornello_core::{Arg, CheckedOp, Result, Sample, Schema, ensure, register};

register!(schemas: [
    function("Negative", "`-X`", |x| -x).sample(any).gradient_operator("Negative", &[OutputGradient(0)], &[0]),
    function("Exp", "`exp(X)`", |x| x.exp()).sample(any).gradient_operator("Mul", &FROM_OUTPUT, &[0]),
    function("Log", "`ln(X)`", |x| x.log())
        .sample(positive)
        .gradient_operator("Div", &[OutputGradient(0), Input(0)], &[0]),
    function("Sqr", "`X * X`", |x| x * x).sample(any).derived_gradient(),
    function("Sqrt", "`sqrt(X)`", |x| x.sqrt()).sample(positive).derived_gradient(),
    function("Abs", "`|X|`", |x| x.abs())
        .sample(any)
        .gradient_operator("AbsGradient", &[Input(0), OutputGradient(0)], &[0]),
    slope("Abs", "X", |x, dy| elementwise_vjp(Function::Abs, &[x], x.abs(), dy, 0)),
    activation("Sigmoid", "`1 / (1 + exp(-X))`", |x| x.sigmoid()),
    slope("Sigmoid", "Y", |y, dy| activation_vjp(Function::Sigmoid, y, dy)),
    activation("Tanh", "`tanh(X)`", |x| x.tanh()),
    slope("Tanh", "Y", |y, dy| activation_vjp(Function::Tanh, y, dy)),
    activation("Relu", "`max(X, 0)`", |x| x.max(0)),
    // `Y` is positive exactly where `X` is, so it can stand for it.
    slope("Relu", "Y", |y, dy| elementwise_vjp(Function::Max, &[y, y.full_like(0)], y, dy, 0)),
    scale(),
    clip(),
    clip_gradient(),
]);

type Formula = for<'g> fn(Value<'g>) -> Value<'g>;

const FROM_OUTPUT: [Forward; 2] = [Output(0), OutputGradient(0)];

fn any() -> Sample {
    Sample::new().floats(&[3, 17])
}

fn positive() -> Sample {
    Sample::new().floats_in(&[3, 17], 0.25..3.0)
}

fn elementwise(name: &str, formula: &str) -> Schema {
    Schema::new(name, &format!("{formula}, element by element."))
        .input("X", "A tensor of any shape.")
        .output("Y", "The results, of the same type and shape.")
        .in_place(0, 0)
}

fn function(name: &str, formula: &str, apply: Formula) -> Schema {
    elementwise(name, formula).lower(move |op| Ok(vec![apply(op.input(0)?)]))
}

/// A function whose gradient only needs its result.
fn activation(name: &str, formula: &str, apply: Formula) -> Schema {
    let gradient = format!("{name}Gradient");
    function(name, formula, apply).sample(any).gradient_operator(&gradient, &FROM_OUTPUT, &[0])
}

fn gradient(name: &str, kept: &str) -> Schema {
    Schema::new(&format!("{name}Gradient"), &format!("The gradient of `{name}`."))
        .input(kept, "As in the forward operator.")
        .input("dY", "The gradient of `Y`.")
        .output("dX", "The gradient of `X`.")
        .in_place(1, 0)
        .derived_gradient()
}

fn slope(name: &str, kept: &str, apply: for<'g> fn(Value<'g>, Value<'g>) -> Value<'g>) -> Schema {
    gradient(name, kept)
        .lower(move |op| {
            let [kept, dy] = op.inputs()?;
            Ok(vec![apply(kept, expect::like("dY", dy, kept)?)])
        })
        .sample(|| any().floats(&[3, 17]))
}

fn scale() -> Schema {
    elementwise("Scale", "`X * scale`")
        .arg(Arg::float("scale", "The factor.").default(1.0))
        .lower(|op| Ok(vec![expect::floats("X", op.input(0)?)? * op.float("scale")?]))
        .gradient_operator("Scale", &[OutputGradient(0)], &[0])
        .sample(|| any().with("scale", -1.75))
}

fn with_bounds(schema: Schema) -> Schema {
    schema
        .arg(Arg::float("min", "The lower bound.").optional())
        .arg(Arg::float("max", "The upper bound.").optional())
        .validate(|op| {
            if let [Some(min), Some(max)] = bounds(op)? {
                ensure!(min <= max, "expected min <= max, but got {min} and {max}");
            }
            Ok(())
        })
}

fn bounds(op: &CheckedOp) -> Result<[Option<f64>; 2]> {
    let bound = |name| op.has(name).then(|| op.float(name)).transpose();
    Ok([bound("min")?, bound("max")?])
}

fn clip() -> Schema {
    with_bounds(elementwise("Clip", "`X` kept between `min` and `max`"))
        .lower(|op| {
            let (x, [min, max]) = (op.input(0)?, bounds(op)?);
            let raised = min.map_or(x, |min| x.max(min));
            Ok(vec![max.map_or(raised, |max| raised.min(max))])
        })
        .gradient_operator("ClipGradient", &FROM_OUTPUT, &[0])
        .sample(|| any().with("min", -0.5).with("max", 0.75))
}

fn clip_gradient() -> Schema {
    with_bounds(gradient("Clip", "Y"))
        .lower(|op| {
            let ([y, dy], [min, max]) = (op.inputs()?, bounds(op)?);
            expect::like("dY", dy, y)?;
            // A stored half value sits on the rounded bound, which may be on either side of the exact one.
            let reaches = |bound: f64, sign: f64| {
                let rounded = Scalar::from(bound).cast(y.dtype()).to_f64();
                (y * sign).ge((bound * sign).min(rounded * sign))
            };
            let outside = [min.map(|min| reaches(min, -1.0)), max.map(|max| reaches(max, 1.0))];
            Ok(vec![outside.into_iter().flatten().fold(dy, |dx, outside| (!outside).select(dx, 0))])
        })
        .sample(|| any().floats(&[3, 17]).with("min", -0.5).with("max", 0.75))
}
