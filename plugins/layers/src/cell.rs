//! The formulas of the four cells.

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

    /// The states after a step, from the products of the input and of the hidden state, and the bias of each.
    pub(crate) fn next<'g>(
        self,
        [from_input, from_hidden]: [Value<'g>; 2],
        [input_bias, bias]: [Value<'g>; 2],
        states: &[Value<'g>],
    ) -> Result<Vec<Value<'g>>> {
        // The biases join the input's product, which is done before the loop.
        let sum = || from_input + (input_bias + bias) + from_hidden;
        Ok(match self {
            // Unlike a maximum, this lets a NaN show.
            Self::Relu => vec![sum().le(0).select(sum().full_like(0), sum())],
            Self::Tanh => vec![sum().tanh()],
            Self::Lstm => {
                let [input, forget, candidate, output] = sum().chunks(1)?;
                let cell = forget.sigmoid() * states[1] + input.sigmoid() * candidate.tanh();
                vec![output.sigmoid() * cell.tanh(), cell]
            }
            Self::Gru => {
                // The reset gate scales the last third of the recurrent bias.
                let [bias_gates, bias_new] = gates_and_new(bias)?;
                let joint_bias = input_bias + Value::concat(&[bias_gates, bias_new.full_like(0)], 0)?;
                let [input_gates, input_new] = gates_and_new(from_input + joint_bias)?;
                let [hidden_gates, hidden_new] = gates_and_new(from_hidden)?;
                let [reset, update] = (input_gates + hidden_gates).chunks(1)?.map(Value::sigmoid);
                let new = (input_new + reset * (hidden_new + bias_new)).tanh();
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
