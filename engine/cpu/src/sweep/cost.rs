//! A rough estimate of a sweep's time, for choosing between two ways to do the same work.
//!
//! It counts passes over the data, and takes all functions to be equally cheap.

use super::{Invocation, Sweep};
use crate::routine::CHUNK;

const CYCLES_PER_TILE: f64 = 30.0;
const CYCLES_PER_CALL: f64 = 12.0;
const CYCLES_PER_ROW: f64 = 3.0;
/// To combine a row's partial totals.
const CYCLES_PER_TOTAL: f64 = 10.0;
/// For an element in a vector, in a transposition, and on its own.
const CYCLES_PER_ELEMENT: [f64; 3] = [0.14, 0.5, 1.0];

impl Sweep {
    pub fn cycles(&self) -> f64 {
        self.tiles as f64 * (CYCLES_PER_TILE + self.steps.iter().map(Invocation::cycles).sum::<f64>())
    }
}

impl Invocation {
    fn cycles(&self) -> f64 {
        let [in_vector, transposed, alone] = CYCLES_PER_ELEMENT;
        let is_strided =
            self.call.operands.iter().any(|operand| operand.column_stride.unsigned_abs() > size_of::<f64>());
        let each = match self.call.columns < CHUNK {
            true => alone,
            false if is_strided => transposed,
            false => in_vector,
        };
        let (output, columns) = (self.call.operands[0], self.call.columns);
        // Only a reduction has its output's rows closer together than their length.
        let has_totals =
            !self.pointwise && (1..columns as isize * output.column_stride).contains(&output.row_stride);
        let row = if has_totals { CYCLES_PER_TOTAL } else { CYCLES_PER_ROW };
        CYCLES_PER_CALL + self.call.rows as f64 * (row + columns as f64 * each)
    }
}
