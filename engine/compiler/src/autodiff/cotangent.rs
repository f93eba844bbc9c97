//! Adds up the gradients that reach one value.

use std::collections::BTreeMap;

use ritornello_ir::{Result, Value};

/// A sum in the making. The gradients of slices stay apart until the end, so that the parts of a split are
/// joined rather than padded with zeros and added.
#[derive(Default)]
pub struct Cotangent<'g> {
    whole: Option<Value<'g>>,
    /// By axis, each piece with the position that it starts at.
    pieces: BTreeMap<usize, Vec<(usize, Value<'g>)>>,
}

impl<'g> Cotangent<'g> {
    pub fn add(&mut self, gradient: Value<'g>) {
        self.whole = Some(self.whole.map_or(gradient, |sum| sum + gradient));
    }

    /// Adds the gradient of positions `start`, `start + step` and so on.
    pub fn add_slice(&mut self, gradient: Value<'g>, axis: usize, start: usize, step: isize) -> Result<()> {
        let piece = dilated(gradient, axis, step.unsigned_abs())?;
        let piece =
            if step > 0 { (start, piece) } else { (start + 1 - piece.shape()[axis], piece.flip(axis)?) };
        self.pieces.entry(axis).or_default().push(piece);
        Ok(())
    }

    /// The sum, which has the type of `value`.
    pub fn total(self, value: Value<'g>) -> Result<Value<'g>> {
        let zero = value.full_like(0);
        let mut total = self.whole.unwrap_or(zero);
        for (axis, pieces) in self.pieces {
            let end_of = |&(start, piece): &(usize, Value<'g>)| start + piece.shape()[axis];
            let mut cuts: Vec<usize> = pieces.iter().flat_map(|piece| [piece.0, end_of(piece)]).collect();
            cuts.extend([0, value.shape()[axis]]);
            cuts.sort_unstable();
            cuts.dedup();
            let spans = cuts.iter().zip(&cuts[1..]);
            let mut parts =
                spans.map(|(&from, &to)| zero.slice(axis, from..to)).collect::<Result<Vec<_>>>()?;
            for &(start, piece) in &pieces {
                let [first, last] =
                    [start, end_of(&(start, piece))].map(|at| cuts.partition_point(|&cut| cut < at));
                for index in first..last {
                    parts[index] =
                        parts[index] + piece.slice(axis, cuts[index] - start..cuts[index + 1] - start)?;
                }
            }
            total = total + Value::concat(&parts, axis)?;
        }
        Ok(total)
    }
}

/// Puts zeros between the positions of an axis, so that they lie `step` apart.
fn dilated(value: Value<'_>, axis: usize, step: usize) -> Result<Value<'_>> {
    let mut shape = value.shape();
    let span = (shape[axis] - 1) * step + 1;
    let column = value.insert_axis(axis + 1)?;
    let mut gaps = column.shape();
    gaps[axis + 1] = step - 1;
    shape[axis] *= step;
    let padded = Value::concat(&[column, value.graph().full(value.dtype(), &gaps, 0)?], axis + 1)?;
    padded.reshape(&shape)?.slice(axis, 0..span)
}
