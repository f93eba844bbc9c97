//! Where the values of a patch lie.
//!
//! Each view's buffer is a *cursor*: an address that depends on the patch and on the step.

use ritornello_ir::kernel::{BufferIndex, View, Window};
use ritornello_ir::tile::{Access, Axes, Axis, Strides};
use ritornello_ir::{DType, Layout};

use super::patch::Patch;
use crate::memory::LINE;
use crate::sweep::Recipe;

/// Stands for a thread's own memory among the program's buffers.
pub const LOCAL: BufferIndex = BufferIndex::MAX;
/// An access of more elements is a long run, which the processor fetches ahead by itself.
const MOST_PREFETCHED: usize = 1024;

#[derive(Clone)]
pub struct Cursor {
    pub window: Window,
    /// In bytes, from one index to the next of the axes that are cut.
    pub strides: Vec<(Axis, isize)>,
    /// The offsets of the cache lines to ask for a step ahead.
    pub lines: Vec<usize>,
}

/// Elements that are seen from a cursor.
#[derive(Clone)]
pub struct Place {
    pub cursor: BufferIndex,
    pub dtype: DType,
    pub at: Strides,
}

pub struct Places<'a> {
    pub patch: &'a Patch,
    pub cursors: Vec<Cursor>,
    pub local_bytes: usize,
    /// How much a step touches, here or in the program's buffers.
    pub touched_bytes: usize,
}

impl<'a> Places<'a> {
    pub fn new(patch: &'a Patch) -> Self {
        Self { patch, cursors: Vec::new(), local_bytes: 0, touched_bytes: 0 }
    }

    /// The patch's part of an access.
    pub fn through(&mut self, window: Window, Access { at, .. }: &Access, dtype: DType) -> Place {
        let place = Place { cursor: self.cursors.len(), dtype, at: at.clone() };
        let strides = at.strides.iter().filter(|&&(axis, _)| self.patch.cut.contains(axis));
        let strides = strides.map(|&(axis, stride)| (axis, stride * dtype.size() as isize)).collect();
        let layout = self.view(&place, at.axes()).layout;
        let mut lines = Vec::new();
        if window.stride != 0 && !window.alternates && layout.count() <= MOST_PREFETCHED {
            lines
                .extend((0..layout.count()).map(|index| layout.position(index) * dtype.size() / LINE * LINE));
            lines.sort_unstable();
            lines.dedup();
        }
        self.touched_bytes += layout.count() * dtype.size();
        self.cursors.push(Cursor { window, strides, lines });
        place
    }

    /// Room for a value with these axes.
    pub fn local(&mut self, axes: Axes, dtype: DType) -> Place {
        self.local_blocks(axes, 1, dtype)
    }

    /// Room for a block of `size` elements at each index of these axes.
    pub fn local_blocks(&mut self, axes: Axes, mut size: usize, dtype: DType) -> Place {
        let mut at = Strides::default();
        for axis in self.patch.ordered(axes).into_iter().rev() {
            at.strides.push((axis, size as isize));
            size *= self.patch.extents[axis];
        }
        let window = Window { buffer: LOCAL, offset: self.local_bytes, ..Window::default() };
        let bytes = (size * dtype.size()).next_multiple_of(LINE);
        (self.local_bytes, self.touched_bytes) = (self.local_bytes + bytes, self.touched_bytes + bytes);
        self.cursors.push(Cursor { window, strides: Vec::new(), lines: Vec::new() });
        Place { cursor: self.cursors.len() - 1, dtype, at }
    }

    /// Room for a state and for its next value, which change places at each step.
    pub fn alternating(&mut self, axes: Axes, dtype: DType) -> [Place; 2] {
        let start = self.local_bytes;
        let pair = [self.local(axes, dtype), self.local(axes, dtype)];
        let stride = (self.local_bytes - start) / 2;
        for (lead, place) in (1..).zip(&pair) {
            // Such a window goes between its second and third position.
            let (offset, stride) = (start.wrapping_sub(stride), stride as isize);
            self.cursors[place.cursor].window =
                Window { buffer: LOCAL, offset, stride, alternates: true, lead, is_constant: false };
        }
        pair
    }

    /// A place over an index space, repeated along the axes that it lacks.
    pub fn view(&self, place: &Place, space: Axes) -> View {
        View { buffer: place.cursor, dtype: place.dtype, layout: self.layout(&place.at, space) }
    }

    /// The same with one index of those axes, as a reduction writes it.
    pub fn totals(&self, place: &Place, space: Axes) -> View {
        let view = self.view(place, space);
        view.with(view.layout.without_repeats())
    }

    pub fn layout(&self, at: &Strides, space: Axes) -> Layout {
        let along = |axis: Axis| (self.patch.extents[axis], stride(at, axis).unwrap_or(0));
        Recipe::with_rows(&Layout::new(at.offset, self.patch.ordered(space).into_iter().map(along)))
    }

    /// Whether the elements of a place lie side by side along the innermost axis of a space, if they vary along it.
    pub fn is_dense(&self, place: &Place, space: Axes) -> bool {
        self.patch
            .ordered(space)
            .last()
            .and_then(|&axis| stride(&place.at, axis))
            .is_none_or(|stride| stride == 1)
    }

    pub fn is_local(&self, place: &Place) -> bool {
        self.cursors[place.cursor].window.buffer == LOCAL
    }

    /// Copies between two places with the same axes.
    pub fn copy(&self, from: &Place, to: &Place) -> Recipe {
        Recipe::copy(&self.view(from, from.at.axes()), &self.view(to, from.at.axes()))
    }
}

fn stride(at: &Strides, axis: Axis) -> Option<isize> {
    at.strides.iter().find(|&&(own, _)| own == axis).map(|&(_, stride)| stride)
}
