//! Right-hand matrices, copied into the order in which tiles read them.

use std::ops::Range;
use std::sync::{Arc, Weak};

use ritornello_core::Result;
use ritornello_core::device::{Address, Binding, Device, Memory};
use ritornello_ir::kernel::View;
use ritornello_ir::{DType, Layout};

use super::shared::Key;
use super::tile::Tiles;
use crate::Cpu;
use crate::memory::{LINE, advance, byte_stride, pointer};
use crate::pool::share;
use crate::routine::{Arguments, Operand, Routine, movement};

/// Rows of a row-major matrix that are packed together, so that it is read nearly in order.
const BAND: usize = 16;
/// Bytes that are worth handing to another thread.
const BYTES_PER_THREAD: usize = 64 << 10;

/// A `[depth, columns]` matrix, cut into panels of a few columns. Each panel is row-major, and padded.
#[derive(Clone, Copy)]
pub struct Panels {
    pub dtype: DType,
    pub depth: usize,
    pub columns: usize,
    pub count: usize,
    pub tiles: &'static Tiles,
    /// Its rows are the rows within a panel, and its columns are whole panels.
    pub lines: Operand,
}

/// Matrices of one shape, put together from views and kept for as long as those do not change.
pub struct Packed {
    first: Panels,
    pieces: Vec<Piece>,
    /// For each piece, its copying routine and what its buffer was bound to when it was last packed.
    sources: Vec<(Routine, Binding)>,
    threads: usize,
    room: Room,
}

/// The memory that matrices are packed into.
enum Room {
    /// Only what was packed from constants has other owners.
    Kept(Arc<Memory>),
    /// For the rest of a run. It is gone afterwards, and before the first packing.
    Borrowed(Weak<Memory>),
}

impl Room {
    fn is_gone(&self) -> bool {
        matches!(self, Self::Borrowed(memory) if memory.strong_count() == 0)
    }

    fn is_writable(&mut self) -> bool {
        if let Self::Kept(memory) = self { Arc::get_mut(memory).is_some() } else { !self.is_gone() }
    }
}

/// One view's place in a [`Packed`].
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Piece {
    /// `[matrices, rows, columns]`.
    view: View,
    row: usize,
    column: usize,
    /// For each matrix, how many quarters of the nine floats from each element on make the packed one.
    mix: Option<&'static [[i8; 9]]>,
}

impl Piece {
    /// A view of one matrix, or of one for each of the packed matrices, with its corner at that place.
    pub fn new(view: &View, [row, column]: [usize; 2]) -> Self {
        let axes = (view.layout.shape.len()..3).map(|_| (1, 0)).chain(view.layout.axes());
        Self { view: view.with(Layout::new(view.layout.offset, axes)), row, column, mix: None }
    }

    /// A view of the first taps of 3 x 3 filters, which are mixed as they are packed.
    pub fn mixed(view: &View, quarters: &'static [[i8; 9]]) -> Self {
        Self { mix: Some(quarters), ..Self::new(view, [0, 0]) }
    }

    fn is_row_major(&self) -> bool {
        self.view.layout.strides[2] == 1
    }

    /// Copies the part of one matrix that falls in some panels.
    ///
    /// # Safety
    /// The view is valid from `base`, `copy` suits its strides, and nothing else uses those panels.
    unsafe fn pack(&self, copy: Routine, base: Address, matrix: usize, to: &Panels, panels: Range<usize>) {
        let from = Operand::of(&self.view, advance(base, matrix, byte_stride(&self.view, 0)));
        let (rows, width) = (self.view.layout.shape[1], to.tiles.width);
        let start = self.column.max(panels.start * width);
        let end = (self.column + self.view.layout.shape[2]).min(panels.end * width);
        // Each element's address, its row in the whole matrix, its panel, and its column in that.
        let elements = (0..rows).flat_map(|row| {
            let element = move |column| {
                (
                    from.at(row, column - self.column),
                    self.row + row,
                    column >> width.ilog2(),
                    column & (width - 1),
                )
            };
            (start..end).map(element)
        });
        if to.dtype == DType::I8 {
            let group = to.tiles.interleaved;
            // SAFETY: the element lies within both the view and the panel, which holds whole groups of rows.
            return elements.for_each(|(from, k, panel, lane)| unsafe {
                let within = k & (group - 1);
                *pointer::<i8>(to.lines.at(k - within, panel) + lane * group + within) = *pointer(from);
            });
        }
        if let Some(mix) = self.mix {
            let shares = mix[matrix].map(|quarters| f32::from(quarters) / 4.0);
            // SAFETY: each element is the first tap of a whole filter, and has its place in the panel.
            return elements.for_each(|(from, k, panel, lane)| unsafe {
                let terms = shares.iter().zip(*pointer::<[f32; 9]>(from)).map(|(share, tap)| share * tap);
                *pointer::<f32>(to.lines.at(k, panel)).add(lane) = terms.sum();
            });
        }
        let band = if self.is_row_major() { BAND } else { rows };
        for top in (0..rows).step_by(band) {
            let mut column = start;
            while column < end {
                let (panel, lane) = (column / width, column % width);
                let line = Operand {
                    column_stride: to.dtype.size() as isize,
                    ..to.lines.starting_at(self.row + top, panel)
                };
                let operands = [line.starting_at(0, lane), from.starting_at(top, column - self.column)];
                let call = Arguments::new(&operands, band.min(rows - top), (width - lane).min(end - column));
                // SAFETY: the call lies within both the view and the panel.
                unsafe { copy(&call) };
                column += call.columns;
            }
        }
    }
}

impl Panels {
    /// The same, for an output that has room for the padding.
    pub fn padded(self) -> Self {
        Self { columns: self.count * self.tiles.width, ..self }
    }

    fn bytes(&self) -> usize {
        self.count.saturating_mul(self.lines.column_stride as usize)
    }
}

impl Packed {
    /// The pieces have one type, and together fill the matrices.
    pub fn new(cpu: &Cpu, tiles: &'static Tiles, pieces: Vec<Piece>) -> Self {
        let (dtype, matrices) = (pieces[0].view.dtype, pieces[0].view.layout.shape[0]);
        let end = |of: fn(&Piece) -> usize| pieces.iter().map(of).max().unwrap_or(0);
        let depth = end(|piece| piece.row + piece.view.layout.shape[1]);
        let columns = end(|piece| piece.column + piece.view.layout.shape[2]);

        let line = tiles.width * dtype.size();
        // The extra cache line keeps panels out of each other's cache sets.
        let bytes = depth.next_multiple_of(tiles.interleaved).saturating_mul(line);
        let panel = bytes.min(isize::MAX as usize / 2).next_multiple_of(LINE) + LINE;
        let lines = Operand { address: 0, row_stride: line as isize, column_stride: panel as isize };
        let first = Panels { dtype, depth, columns, count: columns.div_ceil(tiles.width), tiles, lines };

        let copy = |piece: &Piece| match piece.is_row_major() {
            true => movement::copy(cpu.isa, dtype),
            false => movement::copy_strided(cpu.isa, dtype),
        };
        let sources = pieces.iter().map(|piece| (copy(piece), Binding::default())).collect();
        let threads =
            cpu.pool.enlist(first.count.min(first.bytes().saturating_mul(matrices) / BYTES_PER_THREAD));
        Self { first, pieces, sources, threads, room: Room::Borrowed(Weak::new()) }
    }

    #[inline]
    pub fn matrix(&self, index: usize) -> Panels {
        Panels { lines: self.first.lines.starting_at(0, index * self.first.count), ..self.first }
    }

    pub fn bytes(&self) -> usize {
        self.first.bytes().saturating_mul(self.pieces[0].view.layout.shape[0])
    }

    /// The size of one matrix.
    pub fn matrix_bytes(&self) -> usize {
        self.first.bytes()
    }

    /// Packs some panels of one matrix into `room`, and keeps nothing.
    ///
    /// # Safety
    /// The pieces' views are valid in `buffers`, and `room` has [`Self::matrix_bytes`] that nothing else uses.
    pub unsafe fn pack_into(
        &self,
        room: Address,
        buffers: &[Binding],
        matrix: usize,
        panels: Range<usize>,
    ) -> Panels {
        let packed = Panels { lines: Operand { address: room, ..self.first.lines }, ..self.first };
        for (piece, &(copy, _)) in self.pieces.iter().zip(&self.sources) {
            // SAFETY: the caller vouches for the buffer of the piece, and the panels lie within `packed`.
            unsafe { piece.pack(copy, buffers[piece.view.buffer].address, matrix, &packed, panels.clone()) };
        }
        packed
    }

    /// Packs each piece that may have changed, unless another kernel has packed the same constants.
    ///
    /// # Safety
    /// The pieces' views are valid in `buffers`.
    #[inline]
    pub unsafe fn refresh(&mut self, cpu: &Cpu, buffers: &[Binding]) -> Result<()> {
        let is_stale = self.room.is_gone() || self.stale(buffers).next().is_some();
        // SAFETY: the caller vouches for the buffers that the weights are read from.
        if is_stale { unsafe { self.renew(cpu, buffers) } } else { Ok(()) }
    }

    /// The pieces that may have changed, each with its routine and the start of its buffer.
    fn stale(&self, buffers: &[Binding]) -> impl Iterator<Item = (&Piece, Routine, Address)> {
        self.pieces.iter().zip(&self.sources).filter_map(|(piece, &(copy, packed))| {
            let binding = buffers[piece.view.buffer];
            (binding.stamp.is_none() || binding != packed).then_some((piece, copy, binding.address))
        })
    }

    /// # Safety
    /// As for [`Self::refresh`].
    unsafe fn renew(&mut self, cpu: &Cpu, buffers: &[Binding]) -> Result<()> {
        let key = self.key(buffers);
        if let Some(shared) = key.as_ref().and_then(|key| cpu.weights.find(key)) {
            (self.first.lines.address, self.room) = (shared.address(), Room::Kept(shared));
        } else {
            if !self.room.is_writable() {
                // The padding is left as it comes: it only reaches sums that are thrown away.
                let allocate = || cpu.allocate(self.bytes());
                (self.first.lines.address, self.room) = match cpu.weights.lend(self.bytes(), allocate)? {
                    Some(lent) => (lent.address(), Room::Borrowed(Arc::downgrade(&lent))),
                    None => allocate().map(|own| (own.address(), Room::Kept(own.into())))?,
                };
                self.sources.iter_mut().for_each(|(_, packed)| *packed = Binding::default());
            }
            cpu.pool.run(self.threads, &|part| {
                let panels = share(self.first.count, part, self.threads);
                for (piece, copy, base) in self.stale(buffers) {
                    for matrix in 0..piece.view.layout.shape[0] {
                        // SAFETY: the caller vouches for the view. The memory has no other owner, and the parts
                        // write different panels.
                        unsafe { piece.pack(copy, base, matrix, &self.matrix(matrix), panels.clone()) };
                    }
                }
            });
            if let (Some(key), Room::Kept(packed)) = (key, &self.room) {
                cpu.weights.offer(key, packed);
            }
        }
        for (piece, (_, packed)) in self.pieces.iter().zip(&mut self.sources) {
            *packed = buffers[piece.view.buffer];
        }
        Ok(())
    }

    /// What other kernels would know these matrices by, if they are all constant.
    fn key(&self, buffers: &[Binding]) -> Option<Key> {
        let bound = |piece: &Piece| {
            (Piece { view: View { buffer: 0, ..piece.view.clone() }, ..*piece }, buffers[piece.view.buffer])
        };
        let is_constant = self.pieces.iter().all(|piece| buffers[piece.view.buffer].is_constant());
        is_constant.then(|| Key {
            panel_width: self.first.tiles.width,
            pieces: self.pieces.iter().map(bound).collect(),
        })
    }
}
