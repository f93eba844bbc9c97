//! The arguments that all these operators share, and the shapes that follow from them.

use std::fmt;

use ritornello_core::ir::TensorType;
use ritornello_core::{Arg, CheckedOp, Result, Sample, Schema, bail, ensure};

use crate::{Cell, Layout};

/// Layers of one cell and one size, each fed by the one below.
#[derive(Debug, Clone, Copy, PartialEq)]
#[allow(missing_docs)]
pub struct Stack {
    pub cell: Cell,
    pub hidden: usize,
    pub layers: usize,
    pub directions: usize,
    /// Whether the first layer adds its input to each gate as it is, and so has no input matrix.
    pub skips_input: bool,
    /// The chance that training drops an element between two layers.
    pub dropout: f64,
    pub seed: i64,
}

/// A stack, applied to a sequence of `[steps, batch, width]`.
#[derive(Debug, Clone, Copy, PartialEq)]
#[allow(missing_docs)]
pub struct StackCall {
    pub stack: Stack,
    pub steps: usize,
    pub batch: usize,
    pub width: usize,
}

impl Stack {
    pub(crate) fn declare(schema: Schema) -> Schema {
        let input_mode = "`linear`, or `skip` to add the input to each gate of the first layer as it is.";
        let dropout = "The chance that training drops an element between layers. Both 0 and 1 mean none.";
        schema
            .arg(Arg::text("rnn_mode", "The cell: `relu`, `tanh`, `lstm` or `gru`."))
            .arg(Arg::text("input_mode", input_mode))
            .arg(Arg::int("hidden_size", "`H`, the width of a state."))
            .arg(Arg::int("num_layers", "`L`, the number of layers."))
            .arg(Arg::int("bidirectional", "Whether the number of directions, `D`, is 2.").default(false))
            .arg(Arg::float("dropout", dropout).default(1.0))
            .arg(Arg::int("seed", "Selects other dropout masks.").default(0))
            .validate(|op| Self::of(op).map(drop))
    }

    /// Reads an operator's arguments.
    pub fn of(op: &CheckedOp) -> Result<Self> {
        let positive = |name: &str| {
            let value = op.int(name)?;
            ensure!(value > 0, "expected at least 1 for argument {name:?}, but got {value}");
            op.size(name)
        };
        let (layers, dropout) = (positive("num_layers")?, op.float("dropout")?);
        ensure!((0.0..=1.0).contains(&dropout), "expected a dropout from 0 to 1, but got {}", dropout as f32);
        Ok(Self {
            cell: Cell::named(op.text("rnn_mode")?)?,
            hidden: positive("hidden_size")?,
            layers,
            directions: if op.flag("bidirectional")? { 2 } else { 1 },
            skips_input: match op.text("input_mode")? {
                "linear" => false,
                "skip" => true,
                other => bail!("expected linear or skip for argument \"input_mode\", but got {other:?}"),
            },
            dropout: if dropout == 1.0 || layers == 1 { 0.0 } else { dropout },
            seed: op.int("seed")?,
        })
    }

    /// How many loops there are: one for each layer and direction.
    pub fn passes(&self) -> usize {
        self.layers * self.directions
    }

    /// Checks the shape of a sequence.
    pub fn over(self, x: &TensorType) -> Result<StackCall> {
        let [steps, batch, width] = x.shape[..] else {
            bail!("expected the axes [steps, batch, width] for x, but got {x}");
        };
        ensure!(
            !self.skips_input || width == self.hidden,
            "expected a width of {} for x, since input_mode is skip, but got {x}",
            self.hidden
        );
        Ok(StackCall { stack: self, steps, batch, width })
    }

    /// Checks the first four inputs of `Recurrent` or its gradient.
    pub fn call(self, [x, h0, c0, weights]: [&TensorType; 4]) -> Result<StackCall> {
        ensure!(x.dtype.is_float(), "expected floats for x, but got {x}");
        let call = self.over(x)?;
        Layout::new(&call)?.check(weights)?;
        ensure!(weights.dtype == x.dtype, "expected {} weights, like x, but got {weights}", x.dtype);
        let state = TensorType::checked(x.dtype, &call.state_shape())?;
        for (role, given) in [("h0", h0), ("c0", c0)].into_iter().take(self.cell.state_count()) {
            ensure!(
                *given == state,
                "expected {state} for {role} (layers x directions, batch, hidden_size), but got {given}"
            );
        }
        Ok(call)
    }
}

impl StackCall {
    /// The shape of each initial and final state.
    pub fn state_shape(&self) -> [usize; 3] {
        [self.stack.passes(), self.batch, self.stack.hidden]
    }

    /// The shape of the output sequence.
    pub fn output_shape(&self) -> [usize; 3] {
        [self.steps, self.batch, self.stack.directions * self.stack.hidden]
    }

    /// Refuses to take the gradient of this call from what another left in its scratch blob.
    pub fn check_scratch(&self, forward: &str) -> Result<()> {
        ensure!(
            forward == self.to_string(),
            "expected the scratch blob of a forward call with {self}, but got that of one with {forward}"
        );
        Ok(())
    }
}

/// All that a forward call and its gradient must agree on.
impl fmt::Display for StackCall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { stack: Stack { cell, hidden, dropout, .. }, steps, batch, width } = *self;
        let input = if self.stack.skips_input { "skipped" } else { "linear" };
        write!(f, "{input} x [{steps}, {batch}, {width}], ")?;
        write!(f, "{} x {} {cell:?} layers of {hidden}", self.stack.layers, self.stack.directions)?;
        write!(f, " and dropout {}", dropout as f32)
    }
}

/// The arguments of a sample with a hidden size of 3.
pub(crate) fn sample(cell: &str, layers: i64, bidirectional: bool) -> Sample {
    Sample::new()
        .with("rnn_mode", cell)
        .with("input_mode", "linear")
        .with("hidden_size", 3)
        .with("num_layers", layers)
        .with("bidirectional", bidirectional)
}
