//! The order of the patches, and which of them threads may run side by side.

use std::ops::Range;

use ritornello_ir::tile::{Axes, Axis, Tile};

use super::patch::Patch;
use crate::pool::share;

pub struct Grid {
    pub patch: Patch,
    /// The axes that are cut, from the outermost, each with its number of patches.
    axes: Vec<(Axis, usize)>,
    /// Neighbouring patches that write to the same places, and so run on one thread.
    group: usize,
    /// The axis whose last patch is a shorter one, and where that starts.
    ragged: Option<(Axis, usize)>,
}

impl Grid {
    pub fn new(tile: &Tile, patch: Patch, ragged: Option<Axis>) -> Self {
        let Tile { sizes, states, stores, .. } = tile;
        let written =
            stores.iter().map(|(_, access)| access).chain(states.iter().map(|state| &state.initial));
        let apart = written.fold(patch.cut, |axes, access| axes & access.at.axes());
        let counted = |axes: Axes| axes.iter().map(|axis| (axis, sizes[axis].div_ceil(patch.extents[axis])));
        Self {
            axes: counted(apart).chain(counted(patch.cut - apart)).collect(),
            group: counted(patch.cut - apart).map(|(_, count)| count).product(),
            ragged: ragged.map(|axis| (axis, sizes[axis] - sizes[axis] % patch.extents[axis])),
            patch,
        }
    }

    pub fn count(&self) -> usize {
        self.axes.iter().map(|&(_, count)| count).product()
    }

    /// The most threads that can have a share.
    pub fn groups(&self) -> usize {
        self.count() / self.group
    }

    /// The patches of one thread.
    pub fn share(&self, part: usize, parts: usize) -> Range<usize> {
        let groups = share(self.groups(), part, parts);
        groups.start * self.group..groups.end * self.group
    }

    /// Sets the first index of a patch along each axis, and tells whether it is a shorter one.
    pub fn locate(&self, mut patch: usize, origin: &mut [usize]) -> bool {
        for &(axis, count) in self.axes.iter().rev() {
            origin[axis] = patch % count * self.patch.extents[axis];
            patch /= count;
        }
        self.ragged.is_some_and(|(axis, start)| origin[axis] == start)
    }
}
