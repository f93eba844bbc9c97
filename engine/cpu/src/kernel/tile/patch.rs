//! The part of a tile that goes through the whole sequence before the next part starts.

use std::cmp::Reverse;

use ritornello_ir::kernel::Window;
use ritornello_ir::tile::{Access, Axes, Axis, NodeIndex, Op, Tile};
use ritornello_ir::{Function, Reduction};

/// The most elements that a value should have in a patch, so that a state stays in the first cache.
const PATCH_ELEMENTS: usize = if cfg!(test) { 256 } else { 4096 };
/// Columns are cut in multiples of this, which keeps rows long and vectors whole.
const COLUMN_UNIT: usize = if cfg!(test) { 16 } else { 64 };

/// Some indices along each axis. At most one axis has more than one of its indices, but not all.
#[derive(Clone)]
pub struct Patch {
    /// All axes, from the outermost.
    order: Vec<Axis>,
    pub extents: Vec<usize>,
    /// The axes that it has only part of.
    pub cut: Axes,
}

/// What is known about a tile before it is cut.
pub struct Analysis<'a> {
    pub tile: &'a Tile,
    pub windows: &'a [Window],
    /// How often each node is read on the way to a store or a state.
    pub uses: Vec<usize>,
    /// The axes that a patch must have whole, since elements along them meet before a step ends.
    serial: Axes,
    /// The axes of the values that take room.
    stored: Vec<Axes>,
    /// All axes, from the longest stride in memory to the shortest.
    pub memory_order: Vec<Axis>,
}

impl<'a> Analysis<'a> {
    pub fn new(tile: &'a Tile, windows: &'a [Window]) -> Self {
        let (uses, serial, stored) = (vec![0; tile.nodes.len()], Axes::default(), Vec::new());
        let mut this = Self { tile, windows, uses, serial, stored, memory_order: Vec::new() };
        let carried = tile.states.iter().filter(|state| windows[state.initial.window].alternates);
        for root in carried.map(|state| state.next).chain(this.stores().map(|(node, _)| node)) {
            this.uses[root] += 1;
        }
        let mut accesses = Vec::from_iter(tile.states.iter().map(|state| &state.initial));
        let mut is_summed = vec![false; tile.nodes.len()];
        for (index, node) in tile.nodes.iter().enumerate().rev() {
            if this.uses[index] == 0 {
                continue;
            }
            node.op.inputs().into_iter().for_each(|input| this.uses[input] += 1);
            match &node.op {
                Op::Load(access) => accesses.push(access),
                Op::Position(at) => this.serial = this.serial | at.axes(),
                &Op::Reduce(reduction, input, combined) => {
                    is_summed[input] = reduction == Reduction::Sum;
                    this.serial = if this.can_split(index) { this.serial } else { this.serial | combined };
                }
                Op::Exchange(exchange) => {
                    let written = exchange.writes.iter().map(|(_, at)| at.axes()).collect();
                    this.serial = this.serial | exchange.read.axes() | written;
                }
                _ => {}
            }
            let is_dot = is_summed[index] && matches!(node.op, Op::Apply(Function::Mul, _));
            this.stored.extend((!is_dot).then_some(node.axes));
        }
        let mut longest = vec![0; tile.sizes.len()];
        for &(axis, stride) in accesses.iter().flat_map(|access| &access.at.strides) {
            longest[axis] = stride.unsigned_abs().max(longest[axis]);
        }
        this.memory_order.extend(0..tile.sizes.len());
        this.memory_order.sort_by_key(|&axis| Reverse(longest[axis]));
        this
    }

    /// What is stored at every step. The other stores are of last states.
    pub fn stores(&self) -> impl Iterator<Item = (NodeIndex, &'a Access)> + use<'a> {
        let (stores, windows) = (self.tile.stores.iter(), self.windows);
        stores.filter(|(_, access)| !windows[access.window].alternates).map(|(node, access)| (*node, access))
    }

    /// Whether a reduction is only stored, so that one patch after another can add its part in place.
    fn can_split(&self, index: NodeIndex) -> bool {
        let node = &self.tile.nodes[index];
        let is_stored =
            self.stores().any(|(stored, access)| stored == index && access.at.axes() == node.axes);
        let is_carried = self.tile.states.iter().any(|state| state.next == index);
        is_stored && !is_carried && self.uses[index] == 1 && !node.dtype.is_half()
    }

    /// The axes of the largest value.
    pub fn largest(&self) -> Axes {
        let spaces = self.tile.nodes.iter().map(|node| node.axes);
        spaces.max_by_key(|&axes| elements(&self.tile.sizes, axes)).unwrap_or_default()
    }

    /// Cuts the outer axes until a patch is small enough. `innermost` goes last, if given.
    pub fn patch(&self, innermost: Option<Axis>) -> Patch {
        let (sizes, mut order) = (&self.tile.sizes, self.memory_order.clone());
        order.sort_by_key(|&axis| Some(axis) == innermost);
        let mut extents = sizes.clone();
        for &axis in self.memory_order.iter().filter(|&&axis| !self.serial.contains(axis)) {
            let values = self.stored.iter().filter(|axes| axes.contains(axis));
            let each = values.map(|&axes| elements(&extents, axes) / sizes[axis]).max().unwrap_or(1);
            let parts = sizes[axis].div_ceil((PATCH_ELEMENTS / each).max(1));
            let unit = if order.last() == Some(&axis) { COLUMN_UNIT } else { 1 };
            extents[axis] = sizes[axis].div_ceil(parts).next_multiple_of(unit).min(sizes[axis]);
            if (2..sizes[axis]).contains(&extents[axis]) {
                break;
            }
        }
        let cut = (0..sizes.len()).filter(|&axis| extents[axis] < sizes[axis]).collect();
        Patch { order, extents, cut }
    }
}

impl Patch {
    /// Those of some axes that it has several indices of.
    pub fn within(&self, axes: Axes) -> Axes {
        axes.iter().filter(|&axis| self.extents[axis] > 1).collect()
    }

    /// The same in a list, from the outermost.
    pub fn ordered(&self, axes: Axes) -> Vec<Axis> {
        self.order.iter().copied().filter(|&axis| axes.contains(axis) && self.extents[axis] > 1).collect()
    }

    pub fn elements(&self, axes: Axes) -> usize {
        elements(&self.extents, axes)
    }

    /// The axis whose size is no multiple of its extent, and the shorter patch at its end.
    pub fn ragged(&self, sizes: &[usize]) -> Option<(Axis, Self)> {
        let axis = self.cut.iter().find(|&axis| !sizes[axis].is_multiple_of(self.extents[axis]))?;
        let mut last = self.clone();
        last.extents[axis] = sizes[axis] % self.extents[axis];
        Some((axis, last))
    }
}

fn elements(sizes: &[usize], axes: Axes) -> usize {
    axes.iter().fold(1, |count, axis| count.saturating_mul(sizes[axis]))
}
