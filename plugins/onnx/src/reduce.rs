//! Reductions, and what is built on them along one axis.

use ritornello_core::ir::{DType, Reduction, Value};
use ritornello_core::lowering::expect;
use ritornello_core::{Arg, Result, Sample, Schema, register};

use crate::{integers, transform};

register!(schemas: [
    reduction("Sum", "sum", |x, axes| Ok(x.sum(axes)?)),
    reduction("Mean", "mean", |x, axes| Ok(x.mean(axes)?)),
    reduction("Prod", "product", |x, axes| Ok(x.reduce(Reduction::Product, axes)?)),
    reduction("Max", "greatest element", |x, axes| extremum(x, Reduction::Max, axes)),
    reduction("Min", "least element", |x, axes| extremum(x, Reduction::Min, axes)),
    reduction("L1", "sum of magnitudes", |x, axes| Ok(x.abs().sum(axes)?)),
    reduction("SumSquare", "sum of squares", |x, axes| Ok((x * x).sum(axes)?)),
    reduction("L2", "root of the sum of squares", |x, axes| Ok(as_floats((x * x).sum(axes)?).sqrt())),
    reduction("LogSum", "logarithm of the sum", |x, axes| Ok(as_floats(x.sum(axes)?).log())),
    reduction("LogSumExp", "logarithm of the sum of exponentials", |x, axes| log_sum_exp(as_floats(x), axes)),
    normalized("Softmax", "`exp(X) / sum(exp(X))`", softmax),
    normalized("LogSoftmax", "`X - ln(sum(exp(X)))`", |x, axes| Ok(x.log_softmax(axes)?)),
    cumulative_sum(),
]);

type AlongAxes = for<'g> fn(Value<'g>, &[usize]) -> Result<Value<'g>>;

fn as_floats(x: Value<'_>) -> Value<'_> {
    if x.dtype().is_float() { x } else { x.cast(DType::F32) }
}

fn extremum<'g>(x: Value<'g>, reduction: Reduction, axes: &[usize]) -> Result<Value<'g>> {
    Ok(if x.dtype() == DType::Bool { x.cast(DType::U8) } else { x }.reduce(reduction, axes)?)
}

/// A half type rounds where the operator's function body does, but for a sum that would overflow.
fn softmax<'g>(x: Value<'g>, axes: &[usize]) -> Result<Value<'g>> {
    if !x.dtype().is_half() {
        return Ok(x.softmax(axes)?);
    }
    let rounded = |value: Value<'g>| value.cast(x.dtype()).cast(DType::F32);
    // A formula would otherwise pass on the input as it computed it.
    let wide = rounded(x.cast(DType::F32));
    let powers = rounded(rounded(wide - wide.reduce(Reduction::Max, axes)?).exp());
    let sum = powers.sum(axes)?;
    Ok(powers / rounded(sum).lt(f64::INFINITY).select(rounded(sum), sum))
}

fn log_sum_exp<'g>(x: Value<'g>, axes: &[usize]) -> Result<Value<'g>> {
    let greatest = x.reduce(Reduction::Max, axes)?;
    let shift = greatest.abs().lt(f64::INFINITY).select(greatest, 0);
    Ok((x - shift).log_sum_exp_of_shifted(axes)? + shift)
}

fn reduction(name: &str, what: &str, reduce: AlongAxes) -> Schema {
    transform(&format!("Reduce{name}"), &format!("The {what} along some axes."))
        .optional_input("axes", "In place of the argument.")
        .arg(Arg::ints("axes", "The axes to reduce.").optional())
        .arg(Arg::int("keepdims", "Whether reduced axes stay, with size 1.").default(1))
        .arg(Arg::int("noop_with_empty_axes", "Whether no axes means none, rather than all.").default(0))
        .lower(move |op| {
            let x = op.input(0)?;
            let mut axes = x.axes(&integers(op, 1, "axes")?.unwrap_or_default())?;
            if axes.is_empty() && !op.flag("noop_with_empty_axes")? {
                axes.extend(0..x.rank());
            }
            let y = reduce(x.cast(x.dtype().computed_as()), &axes)?.cast(x.dtype());
            Ok(vec![if op.flag("keepdims")? { y } else { y.remove_axes(&axes)? }])
        })
        .sample(|| Sample::new().floats_in(&[3, 4, 2], 0.5..2.0).values(&[1], &[-2_i64]).with("keepdims", 0))
}

fn normalized(name: &str, formula: &str, normalize: AlongAxes) -> Schema {
    transform(name, &format!("{formula} along an axis."))
        .arg(Arg::int("axis", "The axis.").default(-1))
        .arg(Arg::int("flatten", "Whether all later axes join it, as before opset 13.").default(0))
        .lower(move |op| {
            let x = op.input(0)?;
            let axis = x.axis(op.int("axis")?)?;
            let end = if op.flag("flatten")? { x.rank() } else { axis + 1 };
            Ok(vec![normalize(x, &Vec::from_iter(axis..end))?.cast(x.dtype())])
        })
        .sample(|| Sample::new().floats(&[3, 4, 2]).with("axis", 1))
}

fn cumulative_sum() -> Schema {
    transform("CumSum", "Running sums along an axis.")
        .input("axis", "One integer.")
        .arg(Arg::int("exclusive", "Whether each sum leaves out its own element.").default(0))
        .arg(Arg::int("reverse", "Whether the sums run from the end.").default(0))
        .lower(|op| {
            let x = op.input(0)?;
            let axis = x.axis(op.known_ints(expect::elements("the axis", op.input(1)?, &[])?)?[0])?;
            let (size, reverse) = (x.shape()[axis], op.flag("reverse")?);
            let mut sums = x.cast(x.dtype().computed_as());
            if op.flag("exclusive")? {
                sums = shifted(sums, axis, size.min(1), reverse)?;
            }
            for distance in (0..usize::BITS).map(|round| 1 << round).take_while(|&distance| distance < size) {
                sums = sums + shifted(sums, axis, distance, reverse)?;
            }
            Ok(vec![sums.cast(x.dtype())])
        })
        .sample(|| Sample::new().floats(&[3, 7]).values(&[], &[1]).with("exclusive", 1).with("reverse", 1))
}

/// `x` moved along an axis, with zeros coming in.
fn shifted(x: Value<'_>, axis: usize, distance: usize, backward: bool) -> Result<Value<'_>> {
    let size = x.shape()[axis];
    let (kept, margins) =
        if backward { (distance..size, [0, distance]) } else { (0..size - distance, [distance, 0]) };
    Ok(x.slice(axis, kept)?.pad(axis, margins, 0)?)
}
