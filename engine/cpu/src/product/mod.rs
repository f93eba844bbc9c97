//! Matrix products with a packed right-hand side, blocked for the caches.

#[cfg(target_arch = "x86_64")]
mod bytes;
mod packed;
mod shared;
mod tile;

use std::mem::MaybeUninit;
use std::ops::Range;

use ritornello_core::device::Address;

use crate::memory::{LINE, pointer, prefetch};
use crate::routine::Operand;
pub use packed::{Packed, Panels, Piece};
pub use shared::SharedWeights;
use tile::MAX_PANEL_BYTES;
pub use tile::{MAX_ROWS, Task, Tiles, row_starts};

/// The length of the runs in which sums are taken. It is fixed, because it decides how they round.
pub const DEPTH_BLOCK: usize = 512;
/// Weights that stay in the second cache while all rows pass over them.
const WEIGHT_BLOCK_BYTES: usize = 192 << 10;
/// With more rows than this, the left-hand side and the output are taken to lie outside the caches.
const CACHED_ROWS: usize = 16 * MAX_ROWS;

/// `output = addend + lhs * rhs`, in the type that the weights are computed as.
#[derive(Clone, Copy)]
pub struct Product<'a> {
    pub rows: usize,
    /// `[rows, depth]`, with any strides.
    pub lhs: Operand,
    pub rhs: &'a Panels,
    /// The row of `rhs` that the first column of `lhs` meets, and how many follow.
    pub first_row: usize,
    pub depth: usize,
    /// May be the output itself.
    pub addend: Option<Operand>,
    pub output: Operand,
    /// Walks the weights from the last panel to the first. The result is the same.
    pub backward: bool,
}

impl Product<'_> {
    /// Computes the columns of some panels. `meanwhile` is told the multiplications of each tile as it starts.
    ///
    /// # Safety
    /// The operands are valid, and nothing else uses those columns of the output.
    #[inline]
    pub unsafe fn run(&self, mut panels: Range<usize>, mut meanwhile: impl FnMut(usize)) {
        let block = self.panels_per_block();
        while !panels.is_empty() {
            let count = even_part(panels.len(), block);
            let first = if self.backward { panels.end - count } else { panels.start };
            panels = if self.backward { panels.start..first } else { first + count..panels.end };
            for k in (0..self.depth).step_by(DEPTH_BLOCK) {
                let mut row = 0;
                while row < self.rows {
                    let rows = even_part(self.rows - row, MAX_ROWS);
                    // SAFETY: the strip lies within the product, for whose operands the caller vouches.
                    unsafe { self.strip(row..row + rows, first..first + count, k, &mut meanwhile) };
                    row += rows;
                }
            }
        }
    }

    #[inline]
    fn panels_per_block(&self) -> usize {
        if self.rows <= 2 * MAX_ROWS {
            return self.rhs.tiles.routines[self.rows.min(MAX_ROWS) - 1].len();
        }
        let panel_bytes = self.depth.min(DEPTH_BLOCK) * self.rhs.lines.row_stride as usize;
        (WEIGHT_BLOCK_BYTES / panel_bytes).next_multiple_of(2)
    }

    /// One tile's rows, across some panels, over the block of the depth that starts at `k`.
    ///
    /// # Safety
    /// As for [`Self::run`].
    #[inline(always)]
    unsafe fn strip(
        &self,
        rows: Range<usize>,
        panels: Range<usize>,
        k: usize,
        meanwhile: &mut impl FnMut(usize),
    ) {
        let Tiles { width, ref routines, .. } = *self.rhs.tiles;
        let routines = routines[rows.len() - 1];
        let whole_panels = panels.end.min(self.rhs.columns >> width.ilog2());
        let mut panel = panels.start;
        while panel < panels.end {
            let corner = |operand: Operand| operand.starting_at(rows.start, panel * width);
            let count = routines.len().min(whole_panels - panel);
            let task = Task {
                lhs: self.lhs.starting_at(rows.start, k),
                runs: &[0],
                depth: DEPTH_BLOCK.min(self.depth - k),
                panels: self.rhs.lines.at(self.first_row + k, panel),
                panel_stride: self.rhs.lines.column_stride,
                addend: if k == 0 { self.addend } else { Some(self.output) }.map(corner),
                output: corner(self.output),
                upcoming: self.upcoming(&rows, panel..panel + count, k),
            };
            if self.rows > CACHED_ROWS {
                task.prefetch_next_rows(panel - panels.start, panels.len());
            }
            meanwhile(rows.len() * task.depth * count * width);
            // SAFETY: each routine is given no more columns than are left.
            unsafe {
                match count {
                    0 => return self.ragged(task, rows.len(), self.rhs.columns - panel * width),
                    _ => routines[count - 1](&task),
                }
            }
            panel += count;
        }
    }

    /// With few rows, each tile would wait for weights from beyond the cache while the next left the memory idle. So
    /// they share the fetching of the block that follows.
    #[inline(always)]
    fn upcoming(&self, rows: &Range<usize>, panels: Range<usize>, k: usize) -> (Address, usize) {
        let lines = self.rhs.lines.starting_at(self.first_row, panels.start);
        if self.rows > 2 * MAX_ROWS {
            return (lines.at(k, 0), 0);
        }
        let (top, panel) = match k + DEPTH_BLOCK {
            below if below < self.depth => (below, 0),
            _ if self.backward => (0, panels.len().wrapping_neg()),
            _ => (0, panels.len()),
        };
        let (line, depth) = (lines.row_stride as usize, DEPTH_BLOCK.min(self.depth - k));
        match (rows.start, rows.len() == self.rows) {
            (_, true) => (lines.at(top, panel), line),
            (0, _) => (lines.at(top, panel), line / 2),
            _ => (lines.at(top + depth / 2, panel), line / 2),
        }
    }

    /// A last panel that the output is too narrow for goes through a tile on the stack.
    ///
    /// # Safety
    /// The task is valid for that many rows and columns, which are fewer than a panel's.
    unsafe fn ragged(&self, task: Task<'_>, rows: usize, columns: usize) {
        let mut spare = MaybeUninit::<[[u64; MAX_PANEL_BYTES / 8]; MAX_ROWS]>::zeroed();
        let address = spare.as_mut_ptr().expose_provenance();
        let spare = Operand { address, row_stride: MAX_PANEL_BYTES as isize, ..task.output };
        let bytes = columns * self.rhs.tiles.sums.size();
        // SAFETY: only `columns` columns of the caller's operands are touched, and the spare holds any panel.
        unsafe {
            let copy = |from: Operand, to: Operand| {
                (0..rows)
                    .for_each(|row| pointer::<u8>(to.at(row, 0)).copy_from(pointer(from.at(row, 0)), bytes));
            };
            let addend = task.addend.inspect(|&addend| copy(addend, spare)).and(Some(spare));
            self.rhs.tiles.routines[rows - 1][0](&Task { addend, output: spare, ..task });
            copy(spare, task.output);
        }
    }
}

impl Task<'_> {
    /// Fetches the output of the tile below this one, and one share of that tile's left-hand side. The
    /// processor does not see these coming, since each row is a short run in a page of its own.
    #[inline]
    fn prefetch_next_rows(&self, share: usize, shares: usize) {
        let per_line = LINE / size_of::<f32>();
        for row in MAX_ROWS..2 * MAX_ROWS {
            prefetch(self.output.at(row, 0));
            let mut column = share * per_line;
            while column < self.depth {
                prefetch(self.lhs.at(row, column));
                column += shares * per_line;
            }
        }
    }
}

/// How much of what is left to take, at most `limit`, so as to leave no thin last tile: that would idle the
/// multipliers.
#[inline]
fn even_part(left: usize, limit: usize) -> usize {
    if left > limit && left < 2 * limit { left.div_ceil(2) } else { left.min(limit) }
}

/// `0..count` in even parts of at most `limit`.
#[inline]
pub fn parts(count: usize, limit: usize) -> impl Iterator<Item = Range<usize>> {
    let after = move |start: usize| (start < count).then(|| start..start + even_part(count - start, limit));
    std::iter::successors(after(0), move |part| after(part.end))
}
