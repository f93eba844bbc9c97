//! Where each matrix and bias lies in the flat weights.
//!
//! All matrices come first, then all biases. Within each, the order is layer, direction, input before
//! recurrent, and gate.

use std::ops::Range;

use ritornello_core::ir::{TensorType, Value};
use ritornello_core::{Result, ensure};

use crate::{Stack, StackCall};

/// The four kinds of weight that one layer has in one direction.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Part {
    InputMatrix,
    RecurrentMatrix,
    InputBias,
    RecurrentBias,
}

/// One gate's matrix or bias.
#[derive(Debug, Clone, Copy)]
#[allow(missing_docs)]
pub struct Choice {
    /// The layer, counting each direction as one.
    pub pass: usize,
    pub part: Part,
    pub gate: usize,
}

/// A row-major matrix within the flat weights. A bias has one column.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct Block {
    pub start: usize,
    pub rows: usize,
    pub columns: usize,
}

/// The flat weights of one stack, for one width of input.
#[derive(Debug, Clone, Copy)]
pub struct Layout {
    stack: Stack,
    /// The columns of the first layer's input matrix.
    first_columns: usize,
    count: usize,
}

impl Layout {
    /// Fails if no memory could hold the weights. Once it has not, no position overflows.
    pub fn new(&StackCall { stack, width, .. }: &StackCall) -> Result<Self> {
        let first_columns = if stack.skips_input { 0 } else { width };
        let mut layout = Self { stack, first_columns, count: 0 };
        let columns = layout.matrix_columns_before(stack.passes());
        let rows = stack.hidden.saturating_mul(stack.cell.gates().len());
        layout.count = rows.saturating_mul(columns.saturating_add(stack.passes().saturating_mul(2)));
        ensure!(
            isize::try_from(layout.count).is_ok(),
            "a hidden_size of {} with {} layers needs more weights than memory can hold",
            stack.hidden,
            stack.layers
        );
        Ok(layout)
    }

    /// The number of weights.
    pub fn count(&self) -> usize {
        self.count
    }

    /// Refuses another number of weights.
    pub fn check(&self, weights: &TensorType) -> Result<()> {
        ensure!(weights.count() == self.count, "expected {} weights, but got {weights}", self.count);
        Ok(())
    }

    /// One gate's matrix or bias.
    pub fn gate(&self, Choice { pass, part, gate }: Choice) -> Block {
        let (Block { start, columns, .. }, rows) = (self.block(pass, part), self.stack.hidden);
        Block { start: start + gate * rows * columns, rows, columns }
    }

    /// Views of one pass's weights, in the order of [`Part`].
    pub(crate) fn views<'g>(&self, weights: Value<'g>, pass: usize) -> Result<[Value<'g>; 4]> {
        let matrix = |part| self.block(pass, part).view(weights);
        let bias = |part| Result::Ok(matrix(part)?.remove_axes(&[1])?);
        Ok([
            matrix(Part::InputMatrix)?,
            matrix(Part::RecurrentMatrix)?,
            bias(Part::InputBias)?,
            bias(Part::RecurrentBias)?,
        ])
    }

    /// The inverse of [`Self::views`], given every pass.
    pub(crate) fn join<'g>(passes: &[[Value<'g>; 4]]) -> Result<Value<'g>> {
        let matrices = passes.iter().flat_map(|parts| &parts[..2]);
        let biases = passes.iter().flat_map(|parts| &parts[2..]);
        let flat = matrices.chain(biases).map(|part| Ok(part.reshape(&[part.count()])?));
        Ok(Value::concat(&flat.collect::<Result<Vec<_>>>()?, 0)?)
    }

    /// A part, with its gates on top of each other.
    fn block(&self, pass: usize, part: Part) -> Block {
        let Stack { cell, hidden, directions, .. } = self.stack;
        let input = if pass < directions { self.first_columns } else { directions * hidden };
        let matrices = self.matrix_columns_before(pass);
        let biases = self.matrix_columns_before(self.stack.passes()) + 2 * pass;
        let (before, columns) = match part {
            Part::InputMatrix => (matrices, input),
            Part::RecurrentMatrix => (matrices + input, hidden),
            Part::InputBias => (biases, 1),
            Part::RecurrentBias => (biases + 1, 1),
        };
        let rows = cell.gates().len() * hidden;
        Block { start: before * rows, rows, columns }
    }

    /// Every block has the same number of rows, so columns measure position.
    fn matrix_columns_before(&self, pass: usize) -> usize {
        let Stack { hidden, directions, .. } = self.stack;
        let in_first_layer = pass.min(directions);
        let first = in_first_layer.saturating_mul(self.first_columns.saturating_add(hidden));
        let later = (pass - in_first_layer).saturating_mul(hidden.saturating_mul(directions + 1));
        first.saturating_add(later)
    }
}

impl Block {
    /// Its positions in the flat weights.
    pub fn range(&self) -> Range<usize> {
        self.start..self.start + self.rows * self.columns
    }

    pub(crate) fn view<'g>(&self, weights: Value<'g>) -> Result<Value<'g>> {
        let flat = weights.reshape(&[weights.count()])?;
        Ok(flat.slice(0, self.range())?.reshape(&[self.rows, self.columns])?)
    }
}
