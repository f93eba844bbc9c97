//! Elementwise work, run as a list of routines over one tile after another.
//!
//! The last two axes of the index space are a tile's rows and columns. A value that does not change along
//! one of them is computed once along it, and operands whose columns lie side by side are used in place.

mod assemble;
mod cost;
mod fusion;
mod listing;
mod lower;
mod recipe;

use std::ops::Range;

use ritornello_core::Result;
use ritornello_core::device::{Address, Memory};
use ritornello_ir::kernel::{BufferIndex, Fault};

use crate::Cpu;
use crate::memory::advance;
use crate::routine::{Arguments, Routine};
pub use recipe::{Recipe, Sink, Source, Tile};

/// A compiled [`Recipe`] with its registers, for one thread.
pub struct Sweep {
    steps: Vec<Invocation>,
    anchors: Vec<Anchor>,
    /// The size of each axis of the index space, and of a tile along it.
    axes: Vec<(usize, usize)>,
    /// Where the current tile starts.
    corner: Vec<usize>,
    /// The size that the steps' calls are set up for.
    current: Tile,
    tiles: usize,
    /// For each check, its message and its first culprit.
    failures: Vec<(usize, Option<i64>)>,
    registers: Memory,
}

struct Invocation {
    routine: Routine,
    call: Arguments,
    /// The size of the call on a whole tile.
    extent: Tile,
    inputs: usize,
    /// Whether the routine would do the same if rows were joined end to end.
    pointwise: bool,
}

/// An operand that moves with the tile.
struct Anchor {
    /// Where the operand's address is kept, in bytes from the first step.
    target: usize,
    /// `None` for positions, which count from zero.
    buffer: Option<BufferIndex>,
    /// Bytes from the start of the buffer to the current tile.
    offset: usize,
    strides: Box<[isize]>,
}

impl Sweep {
    pub fn new(cpu: &Cpu, recipe: &Recipe) -> Result<Self> {
        assemble::assemble(cpu, recipe, lower::lower(cpu.isa, recipe)?)
    }

    pub fn tiles(&self) -> usize {
        self.tiles
    }

    pub fn routines(&self) -> usize {
        self.steps.len()
    }

    pub fn workspace_bytes(&self) -> usize {
        self.registers.bytes()
    }

    /// Takes the first check that has failed since the last call.
    pub fn take_fault(&mut self) -> Option<Fault> {
        let faults = self.failures.iter_mut().filter_map(|(message, culprit)| {
            culprit.take().map(|culprit| Fault { message: *message, culprit })
        });
        faults.reduce(|first, _| first)
    }

    /// Runs over the whole index space.
    ///
    /// # Safety
    /// `base` gives an address for each buffer at which the recipe's views are valid, and what they write
    /// overlaps nothing else in use.
    #[inline]
    pub unsafe fn run(&mut self, base: impl Fn(BufferIndex) -> Address) {
        // SAFETY: these are just the sweep's tiles, and the caller vouches for its views.
        unsafe { self.run_tiles(0..self.tiles, base) }
    }

    /// Runs over some of the tiles, which are numbered in row-major order.
    ///
    /// # Safety
    /// As for [`Self::run`].
    #[inline]
    pub unsafe fn run_tiles(&mut self, tiles: Range<usize>, base: impl Fn(BufferIndex) -> Address) {
        for tile in tiles.clone() {
            if tile > tiles.start {
                self.move_on();
            } else if self.tiles > 1 {
                self.move_to(tile);
            }
            // SAFETY: the corner is that of a tile within the views, for which the caller vouches.
            unsafe { self.run_tile(&base) };
        }
    }

    /// Runs over some rows of an index space with two axes. It may not be mixed with the other ways to run.
    ///
    /// # Safety
    /// As for [`Self::run`], in those rows.
    pub unsafe fn run_rows(&mut self, rows: Range<usize>, base: impl Fn(BufferIndex) -> Address) {
        let ((_, height), (columns, width)) = (self.axes[0], self.axes[1]);
        for row in rows.clone().step_by(height) {
            for column in (0..columns).step_by(width) {
                self.move_along(0, row);
                self.move_along(1, column);
                self.resize(Tile { rows: height.min(rows.end - row), columns: width.min(columns - column) });
                // SAFETY: the corner is that of a tile within the views, for which the caller vouches.
                unsafe { self.run_tile(&base) };
            }
        }
    }

    /// # Safety
    /// As for [`Self::run`], in the current tile.
    #[inline]
    unsafe fn run_tile(&mut self, base: impl Fn(BufferIndex) -> Address) {
        let steps = self.steps.as_mut_ptr();
        for anchor in &self.anchors {
            let address = anchor.buffer.map_or(0, &base).wrapping_add(anchor.offset);
            // SAFETY: `assemble` made the target an operand's address in one of the steps.
            unsafe { steps.byte_add(anchor.target).cast::<Address>().write(address) };
        }
        for step in &self.steps {
            // SAFETY: each operand is a register as large as the tile, or the tile's part of a view.
            unsafe { (step.routine)(&step.call) };
        }
    }

    fn move_to(&mut self, mut tile: usize) {
        for axis in (0..self.axes.len()).rev() {
            let (size, step) = self.axes[axis];
            let count = size.div_ceil(step);
            self.move_along(axis, tile % count * step);
            tile /= count;
        }
        self.fit();
    }

    /// To the next tile, without the divisions of [`Self::move_to`].
    fn move_on(&mut self) {
        for axis in (0..self.axes.len()).rev() {
            let (size, step) = self.axes[axis];
            let next = self.corner[axis] + step;
            self.move_along(axis, if next < size { next } else { 0 });
            if next < size {
                break;
            }
        }
        self.fit();
    }

    /// Cuts the current tile short where the index space ends.
    fn fit(&mut self) {
        let left = |axis: usize| self.axes[axis].1.min(self.axes[axis].0 - self.corner[axis]);
        self.resize(Tile { rows: left(self.axes.len() - 2), columns: left(self.axes.len() - 1) });
    }

    #[inline]
    fn move_along(&mut self, axis: usize, to: usize) {
        let from = std::mem::replace(&mut self.corner[axis], to);
        if from != to {
            for anchor in &mut self.anchors {
                anchor.offset = advance(anchor.offset, to.wrapping_sub(from), anchor.strides[axis]);
            }
        }
    }

    #[inline]
    fn resize(&mut self, tile: Tile) {
        if tile != self.current {
            self.current = tile;
            self.steps.iter_mut().for_each(|step| step.resize(tile));
        }
    }
}

impl Invocation {
    fn resize(&mut self, tile: Tile) {
        let (rows, columns) = (self.extent.rows.min(tile.rows), self.extent.columns.min(tile.columns));
        let operands = &self.call.operands[..=self.inputs];
        let gapless = operands.iter().all(|operand| {
            operand.column_stride != 0 && operand.row_stride == columns as isize * operand.column_stride
        });
        (self.call.rows, self.call.columns) =
            if self.pointwise && gapless { (1, rows * columns) } else { (rows, columns) };
    }
}
