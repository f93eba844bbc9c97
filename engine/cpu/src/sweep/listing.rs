//! A sweep halfway compiled.

use ritornello_ir::kernel::View;
use ritornello_ir::{DType, Layout, Scalar};
use smallvec::SmallVec;

use super::Tile;
use crate::routine::Routine;

/// The index of a slot in [`Listing::slots`].
pub type SlotIndex = usize;

/// Calls of routines on slots, which have no addresses yet.
#[derive(Default)]
pub struct Listing {
    pub slots: Vec<Slot>,
    pub lines: Vec<Line>,
}

/// One tile of values. An extent of 1 stands for all rows or all columns.
pub struct Slot {
    pub home: Home,
    pub dtype: DType,
    pub extent: Tile,
}

pub enum Home {
    Register,
    Constant(Scalar),
    Memory(View),
    /// Nowhere: the address is the value.
    Position(Layout),
    /// The record of a check with that message.
    Failure(usize),
}

pub struct Line {
    pub routine: Routine,
    /// The output, then the inputs.
    pub slots: SmallVec<[SlotIndex; 5]>,
    pub extent: Tile,
    pub pointwise: bool,
}

impl Listing {
    pub fn slot(&mut self, home: Home, dtype: DType, extent: Tile) -> SlotIndex {
        self.slots.push(Slot { home, dtype, extent });
        self.slots.len() - 1
    }

    pub fn line(&mut self, routine: Routine, slots: &[SlotIndex], extent: Tile, pointwise: bool) {
        self.lines.push(Line { routine, slots: slots.into(), extent, pointwise });
    }

    /// Calls a routine with a new register as its output.
    pub fn compute(
        &mut self,
        routine: Routine,
        dtype: DType,
        inputs: &[SlotIndex],
        extent: Tile,
        pointwise: bool,
    ) -> SlotIndex {
        let output = self.slot(Home::Register, dtype, extent);
        self.line(routine, &[&[output], inputs].concat(), extent, pointwise);
        output
    }

    /// Drops the lines that write a register which nothing reads.
    pub fn pruned(mut self) -> Self {
        let mut needed: Vec<bool> =
            self.slots.iter().map(|slot| !matches!(slot.home, Home::Register)).collect();
        for line in self.lines.iter().rev() {
            if needed[line.slots[0]] {
                line.slots.iter().for_each(|&slot| needed[slot] = true);
            }
        }
        self.lines.retain(|line| needed[line.slots[0]]);
        self
    }
}

/// Whether the columns lie side by side.
pub fn is_dense(layout: &Layout) -> bool {
    matches!(layout.axes().next_back(), Some((1, _) | (_, 1)))
}
