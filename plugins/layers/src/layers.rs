//! The lowerings of `Recurrent` and its gradient: passes side by side, and layers on top of each other.

use ritornello_core::ir::{DType, Value};
use ritornello_core::lowering::expect;
use ritornello_core::{Lowering, Result};

use crate::pass::{Flow, Pass};
use crate::tape::ScratchBlob;
use crate::{Layout, Stack, StackCall};

pub fn forward<'g>(op: &Lowering<'g>) -> Result<Vec<Value<'g>>> {
    let (call, [x, h0, c0, weights]) = checked_inputs(op)?;
    let Stack { layers, directions, dropout, seed, .. } = call.stack;
    let is_training = !op.flag("is_test")?;
    let tape = ScratchBlob::recording(op, op.output_name(3).ok().filter(|_| is_training));

    let (mut sequence, mut finals) = (x, Vec::new());
    for layer in 0..layers {
        if layer > 0 && is_training {
            if dropout > 0.0 {
                let series = seed.wrapping_mul(layers as i64).wrapping_add(layer as i64);
                let kept = op.uniform_in_series(series, &sequence.shape())?.ge(dropout);
                tape.save(mask_key(layer), kept);
                sequence = masked(sequence, kept, dropout);
            }
            tape.save(input_key(layer), sequence);
        }
        let mut outputs = Vec::new();
        for index in layer * directions..(layer + 1) * directions {
            let input = Flow { sequence, states: states_of(&call, [h0, c0], index)? };
            let output = Pass::new(&call, weights, index, input)?.forward(&tape)?;
            outputs.push(output.sequence);
            finals.push(output.states);
        }
        sequence = Value::concat(&outputs, 2)?;
    }

    let hidden = joined(&finals, 0)?;
    let cell = if call.stack.cell.state_count() > 1 { joined(&finals, 1)? } else { hidden.full_like(0) };
    let scratch = if is_training { ScratchBlob::label(op, &call) } else { nothing(op)? };
    Ok(vec![sequence, hidden, cell, scratch, nothing(op)?])
}

pub fn backward<'g>(op: &Lowering<'g>) -> Result<Vec<Value<'g>>> {
    let (call, [x, h0, c0, weights]) = checked_inputs(op)?;
    let Stack { cell, hidden, layers, directions, dropout, .. } = call.stack;
    let tape = ScratchBlob::replaying(op, &call, op.input_name(4)?, op.output_name(5).ok())?;
    let like_output = op.graph().full(x.dtype(), &call.output_shape(), 0)?;
    expect::like("y", op.input(5)?, like_output)?;
    let mut gradient = expect::like("dy", op.input(6)?, like_output)?;
    let mut arriving = [h0.full_like(0); 2];
    for (state, role) in ["dhT", "dcT"].into_iter().enumerate().take(cell.state_count()) {
        if let Some(given) = op.optional_input(7 + state)? {
            arriving[state] = expect::like(role, given, h0)?;
        }
    }

    // Both are gathered from the last pass to the first.
    let (mut d_initials, mut d_weights) = (Vec::new(), Vec::new());
    for layer in (0..layers).rev() {
        let sequence = if layer == 0 { x } else { tape.load(input_key(layer))? };
        let mut d_input = sequence.full_like(0);
        for direction in (0..directions).rev() {
            let index = layer * directions + direction;
            let input = Flow { sequence, states: states_of(&call, [h0, c0], index)? };
            let sequence = gradient.slice(2, direction * hidden..(direction + 1) * hidden)?;
            let d_output = Flow { sequence, states: states_of(&call, arriving, index)? };
            let (leaving, parts) = Pass::new(&call, weights, index, input)?.backward(d_output, &tape)?;
            d_input = d_input + leaving.sequence;
            d_initials.push(leaving.states);
            d_weights.push(parts);
        }
        let was_dropped = layer > 0 && dropout > 0.0;
        gradient = if was_dropped { masked(d_input, tape.load(mask_key(layer))?, dropout) } else { d_input };
    }
    d_initials.reverse();
    d_weights.reverse();

    let dc0 = if cell.state_count() > 1 { joined(&d_initials, 1)? } else { c0.full_like(0) };
    let d_weights = Layout::join(&d_weights)?.reshape(&weights.shape())?;
    Ok(vec![gradient, joined(&d_initials, 0)?, dc0, d_weights, nothing(op)?, ScratchBlob::label(op, &call)])
}

fn checked_inputs<'g>(op: &Lowering<'g>) -> Result<(StackCall, [Value<'g>; 4])> {
    let inputs = op.inputs()?;
    Ok((Stack::of(op)?.call(inputs.map(Value::ty).each_ref())?, inputs))
}

/// One pass's share of the states that the cell has.
fn states_of<'g>(call: &StackCall, states: [Value<'g>; 2], pass: usize) -> Result<Vec<Value<'g>>> {
    let used = &states[..call.stack.cell.state_count()];
    used.iter().map(|state| Ok(state.slice(0, pass..pass + 1)?.remove_axes(&[0])?)).collect()
}

/// One state of all passes.
fn joined<'g>(passes: &[Vec<Value<'g>>], state: usize) -> Result<Value<'g>> {
    let rows = passes.iter().map(|states| Ok(states[state].insert_axis(0)?));
    Ok(Value::concat(&rows.collect::<Result<Vec<_>>>()?, 0)?)
}

fn masked<'g>(value: Value<'g>, kept: Value<'g>, dropout: f64) -> Value<'g> {
    kept.select(value * (1.0 / (1.0 - dropout)), 0.0)
}

fn nothing<'g>(op: &Lowering<'g>) -> Result<Value<'g>> {
    Ok(op.graph().full(DType::U8, &[0], 0)?)
}

fn input_key(layer: usize) -> String {
    format!("layer {layer} input")
}

fn mask_key(layer: usize) -> String {
    format!("layer {layer} mask")
}
