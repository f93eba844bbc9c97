//! The elementwise parts of the LSTM and GRU cells, and the masking of ended sequences that they share.

mod gru;
mod lstm;

use ritornello_core::ir::{DType, Value};
use ritornello_core::{Arg, Lowering, Result, Schema, ensure};

/// Adds the inputs and arguments that say which sequences have ended.
fn with_lengths(schema: Schema) -> Schema {
    schema
        .optional_input(
            "lengths",
            "The `[B]` integer lengths of the sequences, if `sequence_lengths` is set.",
        )
        .input("timestep", "The step number, as one integer.")
        .arg(Arg::int("sequence_lengths", "Whether `lengths` is among the inputs.").default(true))
        .arg(
            Arg::int("drop_states", "Whether an ended sequence gets zeros, not its last state.")
                .default(false),
        )
}

/// Which sequences of the batch are still running, and what becomes of the others.
struct Mask<'g> {
    live: Value<'g>,
    drop_states: bool,
}

impl<'g> Mask<'g> {
    /// Splits the inputs into `B` before the lengths and step number, the mask, and `A` after them.
    /// The first input is a state, and all but the last of the `B` and all of the `A` are like it.
    fn amid<const B: usize, const A: usize>(
        op: &Lowering<'g>,
    ) -> Result<([Value<'g>; B], Self, [Value<'g>; A])> {
        let has_lengths = op.flag("sequence_lengths")?;
        let (inputs, timestep) = (op.all_inputs()?, B + usize::from(has_lengths));
        let (expected, found) = (timestep + 1 + A, inputs.len());
        ensure!(
            found == expected,
            "expected {expected} inputs with sequence_lengths={}, but got {found}",
            u8::from(has_lengths)
        );
        let state = inputs[0].ty();
        let is_state = matches!(state.shape[..], [1, _, _]) && state.dtype.is_float();
        ensure!(
            is_state,
            "expected {:?} to be floats of shape [1, B, H], but got {state}",
            op.input_name(0)?
        );
        for index in (1..B - 1).chain(timestep + 1..found) {
            let (name, ty) = (op.input_name(index)?, inputs[index].ty());
            ensure!(ty == state, "expected {name:?} to be {state}, but got {ty}");
        }
        let live = if has_lengths {
            live_rows(op, B, state.shape[1])?
        } else {
            op.graph().scalar(DType::Bool, true)
        };
        let mask = Self { live, drop_states: op.flag("drop_states")? };
        Ok((std::array::from_fn(|i| inputs[i]), mask, std::array::from_fn(|i| inputs[timestep + 1 + i])))
    }

    /// `running` for the sequences that are, and for the others `carried`, unless states are dropped.
    fn or_carried(&self, running: Value<'g>, carried: Value<'g>) -> Value<'g> {
        if self.drop_states { self.or_zero(running) } else { self.live.select(running, carried) }
    }

    /// `running` for the sequences that are, and zeros for the others.
    fn or_zero(&self, running: Value<'g>) -> Value<'g> {
        self.live.select(running, 0.0)
    }
}

/// `[1, B, 1]` booleans from the lengths, which are input `index`, and the step number after them.
fn live_rows<'g>(op: &Lowering<'g>, index: usize, batch: usize) -> Result<Value<'g>> {
    let integers = |index: usize, count: usize| {
        let (name, value) = (op.input_name(index)?, op.input(index)?);
        let fits = value.dtype().is_integer() && value.count() == count;
        ensure!(fits, "expected {name:?} to be integers of shape [{count}], but got {}", value.ty());
        Ok(value.reshape(&[1, count, 1])?)
    };
    let (lengths, step) = (integers(index, batch)?, integers(index + 1, 1)?);
    let message = format!("expected no negative length in {:?}, but got {{}}", op.input_name(index)?);
    op.graph().require(lengths.ge(0), lengths, &message)?;
    let common = if step.dtype() == lengths.dtype() { step.dtype() } else { DType::I64 };
    Ok(step.cast(common).lt(lengths.cast(common)))
}

/// Cuts input `index` into `N` gates, each like the first input.
fn gates<'g, const N: usize>(op: &Lowering<'g>, index: usize) -> Result<[Value<'g>; N]> {
    let (mut expected, gates) = (op.input(0)?.ty(), op.input(index)?);
    expected.shape[2] *= N;
    let name = op.input_name(index)?;
    ensure!(
        gates.ty() == expected,
        "expected the {N} gates {name:?} to be {expected}, but got {}",
        gates.ty()
    );
    Ok(gates.chunks(2)?)
}
