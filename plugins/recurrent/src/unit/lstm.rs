//! `LSTMUnit` and its gradient.

use ritornello_core::compiler::autodiff::activation_vjp;
use ritornello_core::gradient::Forward::{Input, Output, OutputGradient};
use ritornello_core::ir::Function::{Sigmoid, Tanh};
use ritornello_core::ir::Value;
use ritornello_core::{Arg, Lowering, Result, Sample, Schema, register};

use super::{Mask, gates, with_lengths};

register!(schemas: [
    unit("LSTMUnit", "One step of an LSTM from its gates: `c' = σ(f + forget_bias)·c + σ(i)·tanh(g)` and \
                      `h' = σ(o)·tanh(c')`. A sequence that has ended keeps its states.")
        .output("next_hidden", "`h'`.")
        .output("next_cell", "`c'`.")
        .lower(forward)
        .gradient_operator("LSTMUnitGradient", &[Input(0), Input(1), Input(2), Input(3), Input(4), Output(0), Output(1),
                                                 OutputGradient(0), OutputGradient(1)], &[0, 1, 2])
        .sample(|| sample().with("forget_bias", 0.5))
        .sample(|| sample().with("drop_states", true)),
    unit("LSTMUnitGradient", "The gradient of `LSTMUnit`.")
        .input("next_hidden", "`h'`.")
        .input("next_cell", "`c'`.")
        .input("next_hidden_gradient", "The gradient of `h'`.")
        .input("next_cell_gradient", "The gradient of `c'`.")
        .output("hidden_gradient", "The gradient of `h`, which is zero until its sequence ends.")
        .output("cell_gradient", "The gradient of `c`.")
        .output("gates_gradient", "The gradient of the gates.")
        .lower(backward)
        .sample(|| (0..4).fold(sample(), |sample, _| sample.floats(&[1, 3, 5]))),
]);

fn unit(name: &str, doc: &str) -> Schema {
    let schema = Schema::new(name, doc)
        .input("hidden", "`h`, of shape `[1, B, H]`.")
        .input("cell", "`c`, of shape `[1, B, H]`.")
        .input("gates", "`i`, `f`, `o` and `g` side by side, of shape `[1, B, 4H]`.")
        .arg(Arg::float("forget_bias", "Added to the forget gate.").default(0.0));
    with_lengths(schema)
}

fn sample() -> Sample {
    let floats = Sample::new().floats(&[1, 3, 5]).floats(&[1, 3, 5]).floats(&[1, 3, 20]);
    floats.values(&[3], &[4, 2, 3]).values(&[1], &[2])
}

fn activations<'g>(op: &Lowering<'g>) -> Result<[Value<'g>; 4]> {
    let [i, f, o, g] = gates(op, 2)?;
    Ok([i.sigmoid(), (f + op.float("forget_bias")?).sigmoid(), o.sigmoid(), g.tanh()])
}

fn forward<'g>(op: &Lowering<'g>) -> Result<Vec<Value<'g>>> {
    let ([hidden, cell, _], mask, []) = Mask::amid(op)?;
    let [i, f, o, g] = activations(op)?;
    let next_cell = f * cell + i * g;
    Ok(vec![mask.or_carried(o * next_cell.tanh(), hidden), mask.or_carried(next_cell, cell)])
}

fn backward<'g>(op: &Lowering<'g>) -> Result<Vec<Value<'g>>> {
    let ([_, cell, _], mask, [_, next_cell, d_hidden, d_cell]) = Mask::amid(op)?;
    let [i, f, o, g] = activations(op)?;
    let squashed = next_cell.tanh();
    let d_total = d_cell + activation_vjp(Tanh, squashed, d_hidden * o);
    let d_gates = [
        activation_vjp(Sigmoid, i, d_total * g),
        activation_vjp(Sigmoid, f, d_total * cell),
        activation_vjp(Sigmoid, o, d_hidden * squashed),
        activation_vjp(Tanh, g, d_total * i),
    ];
    Ok(vec![
        mask.or_carried(d_hidden.full_like(0.0), d_hidden),
        mask.or_carried(d_total * f, d_cell),
        Value::concat(&d_gates.map(|gate| mask.or_zero(gate)), 2)?,
    ])
}
