//! `Add`, `Sub`, `Mul`, `Div` and `Pow`.

use ritornello_core::compiler::autodiff::elementwise_vjp;
use ritornello_core::gradient::Forward::{Input, Output, OutputGradient};
use ritornello_core::ir::{Function, Value, broadcast_shapes};
use ritornello_core::lowering::expect;
use ritornello_core::{Arg, Lowering, Result, Sample, Schema, ensure, register};

use crate::broadcast::{self, align};

register!(schemas: [
    with_gradient("Add", "`A + B`", Function::Add),
    with_gradient("Sub", "`A - B`", Function::Sub),
    with_gradient("Mul", "`A * B`", Function::Mul),
    [div(), div_gradient()],
].into_iter().flatten().chain([pow()]));

fn with_gradient(name: &str, formula: &str, function: Function) -> [Schema; 2] {
    let forward = forward(name, &format!("{formula}, element by element."), function).gradient_operator(
        &format!("{name}Gradient"),
        &[OutputGradient(0), Input(0), Input(1)],
        &[0, 1],
    );
    let backward = backward(name)
        .lower(move |op| {
            let [dy, a, b] = op.inputs()?;
            // No rule of these three reads the result.
            operand_gradients(op, function, [dy, a, b, dy])
        })
        .sample(|| Sample::new().floats(&[3, 4, 5]).floats(&[3, 1, 5]).floats(&[4, 1]));
    [forward, backward]
}

fn forward(name: &str, doc: &str, function: Function) -> Schema {
    broadcast::binary(name, doc)
        .output("Y", "The result.")
        .in_place(0, 0)
        .lower(move |op| {
            let [a, b] = op.inputs()?;
            if function == Function::Div && b.dtype().is_integer() {
                op.graph().require(!b.eq(0), b, "an integer is divided by {}")?;
            }
            Ok(vec![a.apply(function, &[align(op, a, b)?])])
        })
        .sample(|| Sample::new().floats(&[3, 5]).floats_in(&[3, 5], 0.5..2.0))
        .sample(|| Sample::new().floats(&[3, 1, 5]).floats_in(&[4, 1], 0.5..2.0))
        .sample(|| {
            Sample::new().floats(&[2, 3, 4]).floats_in(&[3], 0.5..2.0).with("broadcast", 1).with("axis", 1)
        })
}

fn backward(name: &str) -> Schema {
    broadcast::with_arguments(Schema::new(&format!("{name}Gradient"), &format!("The gradient of `{name}`.")))
        .input("dY", "The gradient of the result.")
        .input("A", "The first operand.")
        .input("B", "The second operand.")
        .output("dA", "The gradient of `A`.")
        .output("dB", "The gradient of `B`.")
        .derived_gradient()
}

/// The function's derivative by each operand, summed down to that operand's shape.
fn operand_gradients<'g>(
    op: &Lowering<'g>,
    function: Function,
    [dy, a, b, y]: [Value<'g>; 4],
) -> Result<Vec<Value<'g>>> {
    let aligned = align(op, a, b)?;
    expect::shape("dY", dy, &broadcast_shapes(&a.shape(), &aligned.shape())?)?;
    let [da, db] = [0, 1].map(|index| elementwise_vjp(function, &[a, aligned], y, dy, index));
    Ok(vec![da.sum_to(&a.shape())?, db.sum_to(&aligned.shape())?.reshape(&b.shape())?])
}

fn div() -> Schema {
    let doc = "`A / B`, element by element. Integers round toward zero, and may not be divided by 0.";
    forward("Div", doc, Function::Div).gradient_operator(
        "DivGradient",
        &[OutputGradient(0), Input(0), Input(1), Output(0)],
        &[0, 1],
    )
}

fn div_gradient() -> Schema {
    backward("Div")
        .optional_input("Y", "The result. Older nets have three inputs, which are then `B`, `Y` and `dY`.")
        .lower(|op| {
            let [dy, a, b, y] = match op.input_count() {
                3 => op.inputs().map(|[b, y, dy]| [dy, y, b, y])?,
                _ => op.inputs()?,
            };
            expect::like("Y", y, dy)?;
            operand_gradients(op, Function::Div, [dy, a, b, y])
        })
        .sample(|| Sample::new().floats(&[3, 5]).floats(&[3, 5]).floats_in(&[5], 0.5..2.0).floats(&[3, 5]))
}

fn pow() -> Schema {
    broadcast::with_arguments(Schema::new("Pow", "Raises each element to a power."))
        .input("X", "The bases, which are floats.")
        .optional_input("E", "The exponents, in place of the argument.")
        .output("Y", "The powers.")
        .arg(Arg::float("exponent", "One exponent for all elements.").optional())
        .in_place(0, 0)
        .lower(|op| {
            let x = op.input(0)?;
            let Some(exponents) = op.optional_input(1)? else {
                return Ok(vec![match op.float("exponent")? {
                    2.0 => x * x,
                    exponent => x.pow(exponent),
                }]);
            };
            ensure!(!op.has("exponent"), "expected the exponent as an input or an argument, but got both");
            Ok(vec![x.pow(align(op, x, exponents)?)])
        })
        .derived_gradient()
        .sample(|| Sample::new().floats_in(&[3, 5], 0.5..2.0).with("exponent", 1.5))
        .sample(|| Sample::new().floats_in(&[3, 5], 0.5..2.0).floats(&[5]))
}
