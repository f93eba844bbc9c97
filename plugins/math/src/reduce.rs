//! Reductions over chosen axes, or over a whole tensor.

use ritornello_core::gradient::Forward::{Input, Output, OutputGradient};
use ritornello_core::ir::{Reduction, Value};
use ritornello_core::lowering::expect;
use ritornello_core::{Arg, CheckedOp, Result, Sample, Schema, ensure, register};

use crate::widened;

register!(schemas: [
    sum_or_mean("ReduceSum", "sum", false),
    sum_or_mean_gradient("ReduceSum", false),
    sum_or_mean("ReduceMean", "mean", true),
    sum_or_mean_gradient("ReduceMean", true),
    reduction("ReduceMax", "greatest element", |x, axes| Ok(x.reduce(Reduction::Max, axes)?)),
    reduction("ReduceMin", "least element", |x, axes| Ok(x.reduce(Reduction::Min, axes)?)),
    position("ArgMax", "greatest", Reduction::Max),
    position("ArgMin", "least", Reduction::Min),
    total("SumElements", "The sum of all elements.", |x| x)
        .gradient_operator("SumElementsGradient", &[Input(0), OutputGradient(0)], &[0]),
    total("SumSqrElements", "The sum of the squares of all elements.", |x| x * x).derived_gradient(),
    sum_elements_gradient(),
]);

fn with_keepdims(schema: Schema) -> Schema {
    schema.arg(Arg::int("keepdims", "Whether reduced axes stay, with size 1.").default(1))
}

fn with_axes(schema: Schema) -> Schema {
    with_keepdims(schema.arg(Arg::ints("axes", "The axes to reduce. None means all.").optional()))
}

fn axes(op: &CheckedOp, x: Value<'_>) -> Result<Vec<usize>> {
    match op.ints("axes") {
        [] => Ok((0..x.rank()).collect()),
        axes => Ok(x.axes(axes)?),
    }
}

fn finish<'g>(op: &CheckedOp, reduced: Value<'g>, axes: &[usize]) -> Result<Vec<Value<'g>>> {
    Ok(vec![if op.flag("keepdims")? { reduced } else { reduced.remove_axes(axes)? }])
}

fn reduction(
    name: &str,
    what: &str,
    reduce: impl for<'g> Fn(Value<'g>, &[usize]) -> Result<Value<'g>> + Send + Sync + 'static,
) -> Schema {
    with_axes(Schema::new(name, &format!("The {what} along some axes.")))
        .input("X", "Any numbers.")
        .output("Y", "The result.")
        .lower(move |op| {
            let x = op.input(0)?;
            let axes = axes(op, x)?;
            finish(op, reduce(x, &axes)?, &axes)
        })
        .derived_gradient()
        .sample(|| Sample::new().floats(&[3, 4, 5]).with("axes", [1]))
        .sample(|| Sample::new().floats(&[3, 4, 5]).with("axes", [0, -1]).with("keepdims", 0))
}

fn sum_or_mean(name: &str, what: &str, averages: bool) -> Schema {
    reduction(name, what, move |x, axes| Ok(if averages { x.mean(axes)? } else { x.sum(axes)? }))
        .gradient_operator(&format!("{name}Gradient"), &[OutputGradient(0), Input(0), Output(0)], &[0])
}

/// The gradient of `x` for a sum or mean along `axes`.
fn broadcast_back<'g>(dy: Value<'g>, x: Value<'g>, axes: &[usize], averages: bool) -> Result<Value<'g>> {
    let dy = expect::elements("dY", dy, &x.sum(axes)?.shape())?;
    let share = if averages { dy / (x.count() / dy.count().max(1)) as f64 } else { dy };
    Ok(share.broadcast_to(&x.shape())?)
}

fn sum_or_mean_gradient(name: &str, averages: bool) -> Schema {
    with_axes(Schema::new(&format!("{name}Gradient"), &format!("The gradient of `{name}`.")))
        .input("dY", "The gradient of the result.")
        .input("X", "The forward input, for its shape.")
        .input("Y", "Not read.")
        .output("dX", "The gradient of `X`.")
        .lower(move |op| {
            let [dy, x] = op.inputs()?;
            Ok(vec![broadcast_back(dy, x, &axes(op, x)?, averages)?])
        })
        .derived_gradient()
        .sample(|| Sample::new().floats(&[3, 1]).floats(&[3, 4]).floats(&[3, 1]).with("axes", [1]))
}

fn position(name: &str, which: &str, reduction: Reduction) -> Schema {
    with_keepdims(Schema::new(
        name,
        &format!("Where the {which} element is along an axis. NaN counts as such."),
    ))
    .input("X", "Any numbers.")
    .output("Y", "The positions, as `i64`.")
    .arg(Arg::int("axis", "The axis.").default(-1))
    .arg(Arg::int("select_last_index", "Whether a tie goes to the last position, not the first.").default(0))
    .lower(move |op| {
        let x = op.input(0)?;
        let axis = x.axis(op.int("axis")?)?;
        ensure!(x.shape()[axis] > 0, "axis {axis} has no elements to choose from");
        let is_best = x.eq(x.reduce(reduction, &[axis])?) | !x.eq(x);
        let tie = if op.flag("select_last_index")? { Reduction::Max } else { Reduction::Min };
        let positions = x.positions_along(axis)?;
        let candidates = is_best.select(positions, tie.identity(positions.dtype()));
        finish(op, candidates.reduce(tie, &[axis])?, &[axis])
    })
    .stops_gradient()
    .sample(|| Sample::new().values(&[2, 3], &[4, 9, 9, -1, -1, 0]))
    .sample(|| Sample::new().floats(&[3, 4]).with("axis", 0).with("keepdims", 0))
}

fn with_average(schema: Schema) -> Schema {
    schema.arg(Arg::int("average", "Whether to divide by the number of elements.").default(0))
}

fn total(name: &str, doc: &str, term: for<'g> fn(Value<'g>) -> Value<'g>) -> Schema {
    with_average(Schema::new(name, doc))
        .input("X", "Any numbers.")
        .output("Y", "One number, with no axes.")
        .lower(move |op| {
            let x = op.input(0)?;
            let divisor = if op.flag("average")? { x.count().max(1) } else { 1 };
            Ok(vec![(term(widened(x)).sum_to(&[])? / divisor as f64).cast(x.dtype())])
        })
        .sample(|| Sample::new().floats(&[3, 5]))
        .sample(|| Sample::new().floats(&[3, 5]).with("average", 1))
}

fn sum_elements_gradient() -> Schema {
    with_average(Schema::new("SumElementsGradient", "The gradient of `SumElements`."))
        .input("X", "The forward input, for its shape.")
        .input("dY", "The gradient of the sum.")
        .output("dX", "The gradient of `X`.")
        .lower(|op| {
            let [x, dy] = op.inputs()?;
            Ok(vec![broadcast_back(dy, x, &Vec::from_iter(0..x.rank()), op.flag("average")?)?])
        })
        .derived_gradient()
        .sample(|| Sample::new().floats(&[3, 5]).floats(&[]).with("average", 1))
}
