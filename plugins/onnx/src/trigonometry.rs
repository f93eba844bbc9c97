//! The circular and hyperbolic functions, and their inverses.

use ritornello_core::ir::Value;
use ritornello_core::{Sample, Schema, register};

use crate::activation::plain;
use crate::transform;

/// From here on, 1 is lost beside the square even in `f64`, and the inverse hyperbolic functions are `ln(2 * X)`.
const LARGE: f64 = (1 << 27) as f64;

register!(schemas: [
    plain("Sin", "`sin(X)`", |x| x.sin()),
    plain("Cos", "`cos(X)`", |x| x.cos()),
    plain("Atan", "`atan(X)`", |x| x.atan()),
    composed("Tan", 0.0, |x| x.sin() / x.cos()),
    composed("Asin", 0.0, |x| 2.0 * (x / (1.0 + ((1.0 - x) * (1.0 + x)).sqrt())).atan()),
    composed("Acos", 0.0, |x| 2.0 * ((1.0 - x) / (1.0 + x)).sqrt().atan()),
    // From half the argument, so that nothing overflows before the result does.
    composed("Sinh", 0.0, |x| ((x * 0.5).expm1() - (x * -0.5).expm1()) * cosh_of_half(x)),
    composed("Cosh", 0.0, |x| 2.0 * cosh_of_half(x) * cosh_of_half(x) - 1.0),
    composed("Asinh", 0.0, |x| {
        let sign = x.lt(0).select(x.full_like(-1), 1);
        sign * logarithmic(x * sign, |x| (x + x * x / (1.0 + (1.0 + x * x).sqrt())).log1p())
    }),
    composed("Acosh", 2.0, |x| logarithmic(x, |x| (x - 1.0 + (x - 1.0).sqrt() * (x + 1.0).sqrt()).log1p())),
    composed("Atanh", 0.0, |x| 0.5 * (x.log1p() - (-x).log1p())),
]);

/// A function of several primitives, which is defined within 1 of `centre`.
fn composed(name: &str, centre: f32, formula: for<'g> fn(Value<'g>) -> Value<'g>) -> Schema {
    transform(name, &format!("`{}(X)`, element by element.", name.to_lowercase()))
        .lower(move |op| {
            let x = op.input(0)?;
            Ok(vec![formula(x.cast(x.dtype().computed_as())).cast(x.dtype())])
        })
        .sample(move || Sample::new().values(&[2, 2], &[-0.7, 0.0, 0.3, 0.6].map(|x: f32| centre + x)))
}

fn cosh_of_half(x: Value<'_>) -> Value<'_> {
    0.5 * ((x * 0.5).exp() + (x * -0.5).exp())
}

/// A function that grows as the logarithm does, from a formula for arguments whose squares do not overflow.
fn logarithmic<'g>(x: Value<'g>, formula: fn(Value<'g>) -> Value<'g>) -> Value<'g> {
    formula(x.min(LARGE)) + (x.max(LARGE) / LARGE).log()
}
