//! The formulas of the four cells.
//!
//! A step has a linear part, [`Cell::sums`], and an elementwise one, [`Cell::update`]. The tape holds what passes
//! between them, so the backward step repeats no product.

use ritornello_core::ir::Value;
use ritornello_core::{Result, bail};

/// What one layer computes at each step.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Cell {
    Relu,
    Tanh,
    Lstm,
    Gru,
}

impl Cell {
    pub(crate) fn named(name: &str) -> Result<Self> {
        Ok(match name {
            "relu" => Self::Relu,
            "tanh" => Self::Tanh,
            "lstm" => Self::Lstm,
            "gru" => Self::Gru,
            _ => bail!("expected relu, tanh, lstm or gru for argument \"rnn_mode\", but got {name:?}"),
        })
    }

    /// The gates, in the order of their weights.
    pub fn gates(self) -> &'static [&'static str] {
        match self {
            Self::Relu | Self::Tanh => &["hidden"],
            Self::Lstm => &["input_gate", "forget_gate", "cell", "output_gate"],
            Self::Gru => &["reset_gate", "update_gate", "new_gate"],
        }
    }

    /// How many states it carries. The first is the hidden state.
    pub fn state_count(self) -> usize {
        if self == Self::Lstm { 2 } else { 1 }
    }

    /// How many values [`Self::sums`] gives.
    pub(crate) fn sum_count(self) -> usize {
        if self == Self::Gru { 3 } else { 1 }
    }

    /// Both biases, as far as they can be added before the loop. A GRU's reset gate scales the rest.
    pub(crate) fn joint_bias<'g>(self, input: Value<'g>, recurrent: Value<'g>) -> Result<Value<'g>> {
        if self != Self::Gru {
            return Ok(input + recurrent);
        }
        let [gates, new] = gates_and_new(recurrent)?;
        Ok(input + Value::concat(&[gates, new.full_like(0)], 0)?)
    }

    /// The gates before their activations. `from_input` includes the joint bias.
    pub(crate) fn sums<'g>(
        self,
        [from_input, hidden, matrix, bias]: [Value<'g>; 4],
    ) -> Result<Vec<Value<'g>>> {
        let from_hidden = hidden.matmul(matrix.transpose()?)?;
        if self != Self::Gru {
            return Ok(vec![from_input + from_hidden]);
        }
        let [input_gates, input_new] = gates_and_new(from_input)?;
        let [hidden_gates, hidden_new] = gates_and_new(from_hidden)?;
        let [_, bias_new] = gates_and_new(bias)?;
        Ok(vec![input_gates + hidden_gates, input_new, hidden_new + bias_new])
    }

    /// The states after a step.
    pub(crate) fn update<'g>(self, sums: &[Value<'g>], states: &[Value<'g>]) -> Result<Vec<Value<'g>>> {
        Ok(match self {
            // Unlike a maximum, this lets a NaN show.
            Self::Relu => vec![sums[0].le(0).select(sums[0].full_like(0), sums[0])],
            Self::Tanh => vec![sums[0].tanh()],
            Self::Lstm => {
                let [input, forget, candidate, output] = sums[0].chunks(1)?;
                let cell = forget.sigmoid() * states[1] + input.sigmoid() * candidate.tanh();
                vec![output.sigmoid() * cell.tanh(), cell]
            }
            Self::Gru => {
                let [reset, update] = sums[0].chunks(1)?.map(Value::sigmoid);
                let new = (sums[1] + reset * sums[2]).tanh();
                vec![new + update * (states[0] - new)]
            }
        })
    }
}

/// Cuts a GRU's last axis into its reset and update gates, and its new gate.
fn gates_and_new(value: Value<'_>) -> Result<[Value<'_>; 2]> {
    let (axis, hidden) = (value.rank() - 1, value.size(-1)? / 3);
    Ok([value.slice(axis, 0..2 * hidden)?, value.slice(axis, 2 * hidden..3 * hidden)?])
}
