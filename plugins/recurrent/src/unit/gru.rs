//! `GRUUnit` and its gradient.

use ritornello_core::compiler::autodiff::activation_vjp;
use ritornello_core::gradient::Forward::{Input, Output, OutputGradient};
use ritornello_core::ir::Function::{Sigmoid, Tanh};
use ritornello_core::ir::Value;
use ritornello_core::{Lowering, Result, Sample, Schema, register};

use super::{Mask, gates, with_lengths};

register!(schemas: [
    unit("GRUUnit", "One step of a GRU from its gates: `h' = σ(u)·h + (1 - σ(u))·tanh(n)`. Earlier operators \
                     apply the reset gate. A sequence that has ended keeps its state.")
        .output("next_hidden", "`h'`.")
        .lower(forward)
        .gradient_operator("GRUUnitGradient", &[Input(0), Input(1), Input(2), Input(3), Output(0), OutputGradient(0)],
                           &[0, 1])
        .sample(sample)
        .sample(|| sample().with("drop_states", true)),
    unit("GRUUnitGradient", "The gradient of `GRUUnit`.")
        .input("next_hidden", "`h'`.")
        .input("next_hidden_gradient", "The gradient of `h'`.")
        .output("hidden_gradient", "The gradient of `h`.")
        .output("gates_gradient", "The gradient of the gates, which is zero for the reset gate.")
        .lower(backward)
        .sample(|| sample().floats(&[1, 3, 5]).floats(&[1, 3, 5])),
]);

fn unit(name: &str, doc: &str) -> Schema {
    let schema = Schema::new(name, doc)
        .input("hidden", "`h`, of shape `[1, B, H]`.")
        .input("gates", "The reset gate, `u` and `n` side by side, of shape `[1, B, 3H]`.");
    with_lengths(schema)
}

fn sample() -> Sample {
    Sample::new().floats(&[1, 3, 5]).floats(&[1, 3, 15]).values(&[3], &[4, 2, 3]).values(&[1], &[2])
}

fn activations<'g>(op: &Lowering<'g>) -> Result<[Value<'g>; 2]> {
    let [_, update, candidate] = gates(op, 1)?;
    Ok([update.sigmoid(), candidate.tanh()])
}

fn forward<'g>(op: &Lowering<'g>) -> Result<Vec<Value<'g>>> {
    let ([hidden, _], mask, []) = Mask::amid(op)?;
    let [u, n] = activations(op)?;
    Ok(vec![mask.or_carried(u * hidden + (1.0 - u) * n, hidden)])
}

fn backward<'g>(op: &Lowering<'g>) -> Result<Vec<Value<'g>>> {
    let ([hidden, _], mask, [_, d_hidden]) = Mask::amid(op)?;
    let [u, n] = activations(op)?;
    let d_update = mask.or_zero(activation_vjp(Sigmoid, u, d_hidden * (hidden - n)));
    let d_candidate = mask.or_zero(activation_vjp(Tanh, n, d_hidden * (1.0 - u)));
    let d_gates = Value::concat(&[hidden.full_like(0.0), d_update, d_candidate], 2)?;
    Ok(vec![mask.or_carried(d_hidden * u, d_hidden), d_gates])
}
