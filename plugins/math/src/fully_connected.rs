//! Affine maps: `FC` and `ElementwiseLinear`.

use ritornello_core::compiler::autodiff::vjp;
use ritornello_core::gradient::Forward::{Input, OutputGradient};
use ritornello_core::ir::Value;
use ritornello_core::lowering::expect;
use ritornello_core::{Arg, CheckedOp, Result, Sample, Schema, ensure, register};

use crate::as_rows;

register!(schemas: [fc(), fc_gradient(), linear(), linear_gradient()]);

fn with_axis(schema: Schema) -> Schema {
    schema.arg(
        Arg::int("axis", "`X` is a matrix whose columns run over this axis and the later ones.").default(1),
    )
}

fn with_axes(schema: Schema) -> Schema {
    with_axis(schema).arg(Arg::int("axis_w", "The same for `W`.").default(1))
}

/// `X·Wᵀ`, as a matrix.
fn product<'g>(op: &CheckedOp, x: Value<'g>, w: Value<'g>) -> Result<Value<'g>> {
    let (x, w) = (as_rows(x, op.int("axis")?)?, as_rows(w, op.int("axis_w")?)?);
    let (given, wanted) = (x.size(1)?, w.size(1)?);
    ensure!(given == wanted, "the weights expect rows of {wanted} values, but the input's have {given}");
    Ok(x.matmul(w.transpose()?)?)
}

fn fc() -> Schema {
    with_axes(Schema::new("FC", "A fully connected layer: `Y = X·Wᵀ + b`."))
        .input("X", "Rows of `K` values.")
        .input("W", "The weights, `[N, K]`.")
        .input("b", "The bias, `[N]`.")
        .output("Y", "The axes of `X` before `axis`, then `N`.")
        .lower(|op| {
            let [x, w, b] = op.inputs()?;
            let product = product(op, x, w)?;
            let width = product.size(1)?;
            let y = product + expect::elements("the bias", b, &[width])?;
            Ok(vec![y.reshape(&[&x.shape()[..x.axis(op.int("axis")?)?], &[width]].concat())?])
        })
        .gradient_operator("FCGradient", &[Input(0), Input(1), OutputGradient(0)], &[1, 2, 0])
        .sample(|| Sample::new().floats(&[7, 5]).floats(&[17, 5]).floats(&[17]))
        .sample(|| Sample::new().floats(&[2, 3, 4]).floats(&[5, 4]).floats(&[5]).with("axis", 2))
}

fn fc_gradient() -> Schema {
    with_axes(Schema::new("FCGradient", "The gradient of `FC`."))
        .input("X", "The forward input.")
        .input("W", "The weights.")
        .input("dY", "The gradient of the result.")
        .output("dW", "The gradient of `W`.")
        .output("db", "The gradient of the bias.")
        .optional_output("dX", "The gradient of `X`.")
        .lower(|op| {
            let [x, w, dy] = op.inputs()?;
            let dy = expect::elements("dY", dy, &product(op, x, w)?.shape())?;
            let [dw] = vjp([w], &[dy], |[w]| product(op, x, w).map(|y| vec![y]))?;
            let db = dy.sum_to(&[dy.size(1)?])?;
            let [dx] = vjp([x], &[dy], |[x]| product(op, x, w).map(|y| vec![y]))?;
            Ok(vec![dw, db, dx])
        })
        .derived_gradient()
        .sample(|| Sample::new().floats(&[7, 5]).floats(&[17, 5]).floats(&[7, 17]))
}

fn linear() -> Schema {
    with_axis(Schema::new("ElementwiseLinear", "Scales and shifts each column: `Y = X * a + b`."))
        .input("X", "Rows of `D` values.")
        .input("a", "The factors, `[D]`.")
        .input("b", "The offsets, `[D]`.")
        .output("Y", "The result, shaped like `X`.")
        .lower(|op| {
            let [x, a, b] = op.inputs()?;
            let rows = as_rows(x, op.int("axis")?)?;
            let width = [rows.size(1)?];
            let y = rows * expect::elements("a", a, &width)? + expect::elements("b", b, &width)?;
            Ok(vec![y.reshape(&x.shape())?])
        })
        .gradient_operator("ElementwiseLinearGradient", &[OutputGradient(0), Input(0), Input(1)], &[0, 1, 2])
        .sample(|| Sample::new().floats(&[3, 5]).floats(&[5]).floats(&[5]))
}

fn linear_gradient() -> Schema {
    with_axis(Schema::new("ElementwiseLinearGradient", "The gradient of `ElementwiseLinear`."))
        .input("dY", "The gradient of the result.")
        .input("X", "The forward input.")
        .input("a", "The factors.")
        .output("dX", "The gradient of `X`.")
        .output("da", "The gradient of the factors.")
        .output("db", "The gradient of the offsets.")
        .lower(|op| {
            let [dy, x, a] = op.inputs()?;
            let rows = as_rows(x, op.int("axis")?)?;
            let (dy, width) = (expect::elements("dY", dy, &rows.shape())?, [rows.size(1)?]);
            // Not by `vjp`, which gives integers no gradient.
            Ok(vec![
                (dy * expect::elements("a", a, &width)?).reshape(&x.shape())?,
                (dy * rows).sum_to(&width)?.reshape(&a.shape())?,
                dy.sum_to(&width)?.reshape(&a.shape())?,
            ])
        })
        .derived_gradient()
        .sample(|| Sample::new().floats(&[3, 5]).floats(&[3, 5]).floats(&[5]))
}
