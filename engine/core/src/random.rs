//! The random state: a seed and a draw number, kept in a blob like any other.
//!
//! An operator's numbers depend on the seed, the operator, the draw and the element, and on nothing else.
//! So they are the same on every device, fused or not. The draw advances once a run, on the device.

use ritornello_ir::{Array, DType, Function, Value};
use ritornello_schemas::OperatorDef;

use crate::{CheckedOp, Result, Schema, register};

/// The blob that holds the `I64` seed and draw number.
pub const STATE: &str = "rito::random_state";

/// Whether a blob is a member of [`STATE`], in which an engine keeps a random state of its own.
pub fn is_engine_state(name: &str) -> bool {
    name.strip_prefix(STATE).is_some_and(|member| member.starts_with(crate::net::MEMBER))
}

/// Inside a loop, the blob that holds the state from outside it, which is the same at every step.
pub const STATE_AROUND_LOOP: &str = "rito::random_state_around_loop";

/// Odd, so that multiplying by it loses nothing, and irregular, so that small numbers end up far apart.
const GOLDEN_RATIO: i64 = 0x9E37_79B9_7F4A_7C15_u64 as i64;

const ADVANCE: &str = "AdvanceRandomState";

register!(schemas: [Schema::new(ADVANCE, "Moves to the next draw. The engine ends every random net with it.")
    .input("state", "The i64 seed and draw number.")
    .output("next", "The same seed and the next draw number.")
    .in_place(0, 0)
    .lower(|op| Ok(vec![op.input(0)? + op.graph().positions(&[2])?]))
    .stops_gradient()
    .sample(|| crate::Sample::new().values(&[2], &[7_i64, 3]))]);

/// The operator that ends a net which draws random numbers.
pub(crate) fn advance() -> OperatorDef {
    OperatorDef::new(ADVANCE, [STATE], [STATE])
}

/// The state inside step `step` of a loop.
pub fn at_step([seed, draw]: [i64; 2], step: usize) -> [i64; 2] {
    [seed, draw.wrapping_add(1).wrapping_mul(GOLDEN_RATIO).wrapping_add(step as i64)]
}

/// [`at_step`] in primitives.
pub(crate) fn lower_at_step<'g>(state: Value<'g>, step: Value<'g>) -> Result<Value<'g>> {
    let [seed, draw] = state.chunks(0)?;
    Ok(Value::concat(&[seed, (draw + 1) * GOLDEN_RATIO + step.cast(DType::I64).reshape(&[1])?], 0)?)
}

/// An operator's Philox key and draw.
pub(crate) fn key_and_draw(op: &CheckedOp, [seed, draw]: [i64; 2]) -> (u64, u64) {
    (op.seed().unwrap_or(seed).wrapping_mul(GOLDEN_RATIO).wrapping_add(op.identity()) as u64, draw as u64)
}

/// An operator's uniform numbers, from the key and draw of [`key_and_draw`].
pub(crate) fn lower_uniform<'g>(op: &CheckedOp, state: Value<'g>, shape: &[usize]) -> Result<Value<'g>> {
    let graph = state.graph();
    let [seed, draw] = state.chunks(0)?;
    let literal = |number: i64| graph.literal(Array::vector(&[number]));
    let key = op.seed().map_or(seed, literal) * GOLDEN_RATIO + literal(op.identity());
    Ok(Value::try_apply(
        Function::Uniform,
        &[key.reshape(&[])?, draw.reshape(&[])?, graph.positions(shape)?],
    )?)
}
