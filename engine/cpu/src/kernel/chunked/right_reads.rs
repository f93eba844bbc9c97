//! Replays two states from their checkpoints, and reads each by the other's values.
//!
//! The states are transposed here, so that these reads too are sums down columns. Only one strip's history is ever kept.

use ritornello_core::Result;
use ritornello_core::device::Binding;
use ritornello_ir::DType;
use ritornello_ir::kernel::View;
use ritornello_ir::kernel::chunked::{RightReads, SPAN};

use super::stage::{Blocks, Job, Part};
use super::strip::{Decay, Move, Steps, WIDTH};
use super::{Extent, Worker, in_order};
use crate::routine::{Arguments, Operand, Routine, dot, movement};

pub struct Reader {
    extent: Extent,
    /// The values, and the keys.
    before: [Part; 2],
    after: Part,
    sides: [Side; 2],
    /// For the sums of the two states' product, if anything needs them.
    product: Option<Operand>,
    transpose: Routine,
    multiply: Routine,
}

struct Side {
    steps: Steps,
    reverse: bool,
    checkpoints: View,
    /// A strip as each step finds it. Without a history, all steps have the same place.
    strips: Vec<Operand>,
}

impl Reader {
    pub fn new(blocks: &mut Blocks, work: &RightReads, extent: Extent) -> Result<Self> {
        let (RightReads { keys, values, writes, .. }, cpu) = (work, &blocks.cpu.clone());
        let (across, down) = (blocks.spans(keys, &keys.results)?, blocks.spans(values, &values.results)?);
        let results = blocks.spans(keys, &keys.given)?;
        let product = Some(results[down.len()]).filter(|product| keys.needs(product.register));
        let mut side = |side: usize| {
            let vectors = [0..writes[0], writes[0]..down.len()];
            let (own, other) = (vectors[side].clone(), vectors[1 - side].clone());
            let writes = [&down[own.clone()], &across[2..][own]];
            let (reads, decay) = ([&down[other.clone()], &results[other]], Decay::Columns(across[side].rows));
            let kept = if side == 0 && product.is_some() { SPAN } else { 1 };
            let room = blocks.matrix(DType::F32, [kept * extent.values, WIDTH])?;
            Result::Ok(Side {
                steps: Steps::new(cpu.isa, [extent.values, extent.keys], decay, writes, reads),
                reverse: work.reverse == (side == 0),
                checkpoints: work.checkpoints[side].clone(),
                strips: (0..SPAN).map(|step| room.starting_at(step % kept * extent.values, 0)).collect(),
            })
        };
        Ok(Self {
            extent,
            sides: [side(0)?, side(1)?],
            before: [
                Part::of_steps(cpu, values, SPAN, Job { finishes: true, ..Job::filling(&down) })?,
                Part::of_steps(cpu, keys, SPAN, Job::filling(&across))?,
            ],
            after: Part::of_steps(cpu, keys, SPAN, Job::finishing(&results))?,
            product: product.map(|block| block.rows),
            transpose: movement::copy_strided(cpu.isa, DType::F32),
            multiply: dot::columns(cpu.isa, false),
        })
    }

    /// Takes the strips that start at a column through a span, first one side's and then the other's.
    ///
    /// # Safety
    /// The checkpoints are valid, and the blocks hold the vectors of so many steps.
    unsafe fn replay(&self, checkpoints: [Operand; 2], column: usize, count: usize) {
        let Extent { keys, values, .. } = self.extent;
        for (side, checkpoint) in checkpoints.into_iter().enumerate() {
            let Side { ref steps, reverse, ref strips, .. } = self.sides[side];
            let first = if reverse { count - 1 } else { 0 };
            let copied = [strips[first], checkpoint.starting_at(column, 0).transposed()];
            // SAFETY: the caller vouches for the checkpoint and the steps, and each side has room for its strips.
            unsafe {
                (self.transpose)(&Arguments::new(&copied, values, WIDTH.min(keys - column)));
                steps.start(strips[first], column, first);
                for (step, next) in in_order(count, reverse) {
                    if let (1, Some(sums)) = (side, self.product) {
                        let operands =
                            [sums.starting_at(step, column), self.sides[0].strips[step], strips[step]];
                        (self.multiply)(&Arguments::new(&operands, values, WIDTH));
                    }
                    if let Some(later) = next {
                        steps.advance(Move { column, from: strips[step], to: strips[later], step, next });
                    }
                }
            }
        }
    }
}

impl Worker for Reader {
    unsafe fn run(&mut self, buffers: &[Binding], group: usize) {
        let extent = self.extent;
        for (span, start) in (0..extent.steps).step_by(SPAN).enumerate() {
            let checkpoints =
                self.sides.each_ref().map(|x| extent.checkpoint(&x.checkpoints, buffers, group, span));
            // SAFETY: the caller vouches for the views, and the blocks were sized for a span.
            unsafe {
                self.before.iter_mut().for_each(|part| part.run(buffers, group, start, start));
                let count = SPAN.min(extent.steps - start);
                self.sides.iter_mut().for_each(|side| side.steps.begin_span(count));
                for column in (0..extent.keys).step_by(WIDTH) {
                    self.replay(checkpoints, column, count);
                }
                self.after.run(buffers, group, start, start);
            }
        }
    }
}
