//! Reading, setting and counting the flat weights.

use ritornello_core::ir::{Array, Value};
use ritornello_core::lowering::expect;
use ritornello_core::{Arg, CheckedOp, Lowering, Result, Sample, Schema, bail, ensure, register};

use crate::{Block, Cell, Choice, Layout, Part, Stack, stack};

register!(schemas: [get(), set(), count()]);

fn get() -> Schema {
    with_choice(Schema::new(
        "RecurrentParamGet",
        "Reads one gate's matrix or bias from `Recurrent`'s weights.",
    ))
    .output("value", "`[1, H, width]` for a matrix, and `[1, H, 1]` for a bias.")
    .lower(|op| Ok(vec![chosen(op)?.view(op.input(1)?)?.insert_axis(0)?]))
    .sample(|| sample("forget_gate_w"))
}

fn set() -> Schema {
    with_choice(Schema::new(
        "RecurrentParamSet",
        "Replaces one gate's matrix or bias in `Recurrent`'s weights.",
    ))
    .input("value", "`H * width` values for a row-major matrix, or `H` for a bias, in any shape.")
    .output("changed", "The weights, with `value` in its place.")
    .in_place(1, 0)
    .lower(|op| {
        let (range, [_, weights, value]) = (chosen(op)?.range(), op.inputs()?);
        let flat = weights.reshape(&[weights.count()])?;
        let value = expect::elements("value", value, &[range.len()])?;
        let value = expect::like("value", value, flat.slice(0, range.clone())?)?;
        let parts = [flat.slice(0, 0..range.start)?, value, flat.slice(0, range.end..flat.count())?];
        Ok(vec![Value::concat(&parts, 0)?.reshape(&weights.shape())?])
    })
    .sample(|| sample("cell_b").floats(&[3]))
}

fn count() -> Schema {
    with_sequence(Schema::new("RecurrentParamCount", "How many weights `Recurrent` takes."))
        .output("count", "`i64[1]`, which a fill can take as its shape.")
        .lower(|op| Ok(vec![op.graph().literal(Array::vector(&[layout(op)?.count() as i64]))]))
        .stops_gradient()
        .sample(|| stack::sample("gru", 2, true).floats(&[5, 2, 4]))
}

fn with_sequence(schema: Schema) -> Schema {
    Stack::declare(schema).input("x", "`[T, B, I]`, of which only `I` matters.")
}

fn with_choice(schema: Schema) -> Schema {
    let gates = "A gate, followed by `_w` for its matrix or `_b` for its bias. An LSTM has `input_gate`, \
                 `forget_gate`, `cell` and `output_gate`; a GRU `reset_gate`, `update_gate` and `new_gate`; the \
                 others `hidden`. The LSTM's names also stand for the first to fourth gate of any cell.";
    let side = "`recurrent` for the weights of the hidden state, and anything else for those of the input.";
    with_sequence(schema)
        .input("weights", "The flat weights.")
        .arg(Arg::int("layer", "Which layer, counting each direction as one.").default(0))
        .arg(Arg::text("input_type", side).default("input"))
        .arg(Arg::text("param_type", gates))
        .validate(|op| Choice::of(op).map(drop))
        .derived_gradient()
}

impl Choice {
    /// Reads an operator's arguments.
    pub fn of(op: &CheckedOp) -> Result<Self> {
        let (stack, pass, name) = (Stack::of(op)?, op.size("layer")?, op.text("param_type")?);
        ensure!(pass < stack.passes(), "expected a layer below {}, but got {pass}", stack.passes());
        let (gates, (gate, suffix)) = (stack.cell.gates(), name.rsplit_once('_').unwrap_or_default());
        let position = |names: &[&str]| names.iter().take(gates.len()).position(|&known| known == gate);
        let (Some(gate), "w" | "b") = (position(gates).or(position(Cell::Lstm.gates())), suffix) else {
            bail!("expected one of {gates:?} and _w or _b for argument \"param_type\", but got {name:?}");
        };
        let part = match (op.text("input_type")?, suffix) {
            ("recurrent", "w") => Part::RecurrentMatrix,
            ("recurrent", _) => Part::RecurrentBias,
            (_, "w") => Part::InputMatrix,
            _ => Part::InputBias,
        };
        ensure!(
            !(stack.skips_input && pass < stack.directions && part == Part::InputMatrix),
            "the first layer has no input matrix, since input_mode is skip"
        );
        Ok(Self { pass, part, gate })
    }
}

fn layout(op: &Lowering<'_>) -> Result<Layout> {
    Layout::new(&Stack::of(op)?.over(&op.input(0)?.ty())?)
}

fn chosen(op: &Lowering<'_>) -> Result<Block> {
    let layout = layout(op)?;
    layout.check(&op.input(1)?.ty())?;
    Ok(layout.gate(Choice::of(op)?))
}

fn sample(parameter: &str) -> Sample {
    stack::sample("lstm", 1, false).with("param_type", parameter).floats(&[5, 2, 4]).floats(&[108])
}
