//! Deals each axis out to blocks, threads and registers.
//!
//! An axis owns some bits of the thread's number. A value is divided over the bits of its axes, and threads that differ
//! only in other bits hold copies of the same elements. So a broadcast costs nothing, and a sum is over known bits.

use ritornello_ir::tile::{Access, Axes, Axis, NodeIndex, Op, Strides};

use super::analysis::Analysis;

pub const WARP: usize = 32;
/// The bits of a thread's number that count within its warp.
pub const LANE_BITS: u32 = WARP as u32 - 1;
/// The most neighbours along an axis that lie in one thread, and that one instruction can move.
const LONGEST_RUN: usize = 4;

/// How one axis is dealt out.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Share {
    pub size: usize,
    /// The bits of the thread's number that count along it.
    pub bits: u32,
    /// How many of its indices each thread holds.
    pub held: usize,
}

/// The share of each axis.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Layout(pub Vec<Share>);

impl Share {
    pub fn threads(self) -> usize {
        1 << self.bits.count_ones()
    }

    /// The indices in one block, some of which may lie past the end.
    pub fn extent(self) -> usize {
        self.threads() * self.held
    }

    pub fn blocks(self) -> usize {
        self.size.div_ceil(self.extent())
    }

    pub fn run(self) -> usize {
        LONGEST_RUN.min(1 << self.held.trailing_zeros())
    }

    pub fn is_ragged(self) -> bool {
        !self.size.is_multiple_of(self.extent())
    }
}

impl Layout {
    /// The threads in a block.
    pub fn threads(&self) -> usize {
        (self.0.iter().fold(LANE_BITS, |all, share| all | share.bits) as usize + 1).next_power_of_two()
    }

    pub fn blocks(&self) -> usize {
        self.0.iter().fold(1, |all, share| share.blocks().saturating_mul(all))
    }

    /// The bits of the thread's number that count along any of the axes.
    pub fn bits(&self, axes: Axes) -> u32 {
        axes.iter().fold(0, |all, axis| all | self.0[axis].bits)
    }

    /// The elements of a value that one thread holds.
    pub fn held(&self, axes: Axes) -> usize {
        axes.iter().map(|axis| self.0[axis].held).product()
    }

    /// Those that one block holds.
    pub fn extent(&self, axes: Axes) -> usize {
        axes.iter().map(|axis| self.0[axis].extent()).product()
    }

    /// How many warps and blocks each have a part of a reduction along the axes.
    pub fn parts(&self, combined: Axes) -> usize {
        combined.iter().map(|axis| self.0[axis].blocks()).product::<usize>() * self.warps(combined)
    }

    /// How many warps of a block the axes are divided over.
    pub fn warps(&self, axes: Axes) -> usize {
        1 << (self.bits(axes) & !LANE_BITS).count_ones()
    }

    /// Strides that lay out a block's part of the axes in row-major order, with `unit` elements for each.
    pub fn packed(&self, axes: impl Iterator<Item = Axis>, unit: usize) -> Strides {
        let mut strides: Vec<_> = axes.map(|axis| (axis, 0)).collect();
        strides.iter_mut().rev().fold(unit, |inner, (axis, stride)| {
            *stride = inner as isize;
            inner * self.0[*axis].extent()
        });
        Strides { offset: 0, strides }
    }

    /// Where a block keeps its part of a stream in shared memory: in the order that it has in global memory.
    pub fn staged(&self, access: &Access) -> Strides {
        let mut strides = access.at.strides.clone();
        strides.sort_by_key(|&(_, stride)| std::cmp::Reverse(stride.abs()));
        self.packed(strides.into_iter().map(|(axis, _)| axis), 1)
    }

    /// The bytes that one step of a stream takes there.
    pub fn staged_bytes(&self, analysis: &Analysis<'_>, node: NodeIndex) -> usize {
        let node = &analysis.tile.nodes[node];
        aligned(self.extent(node.axes) * node.dtype.size())
    }

    /// The shared memory through which a node's elements pass between threads. Only such a node waits at a barrier.
    pub fn exchanged_bytes(&self, analysis: &Analysis<'_>, index: NodeIndex) -> Option<usize> {
        let node = &analysis.tile.nodes[index];
        let elements = match &node.op {
            Op::Exchange(exchange) => self.extent(node.axes - exchange.read.axes()) * exchange.size,
            &Op::Reduce(.., combined)
                if analysis.split_stores[index].is_none() && self.warps(combined) > 1 =>
            {
                self.extent(node.axes) * self.warps(combined)
            }
            _ => return None,
        };
        Some(aligned(elements * node.dtype.computed_as().size()))
    }

    /// For each node, whether a barrier comes before it; and last, whether one ends the step.
    ///
    /// Each comes as late as it can, so that one serves all the exchanges that are under way.
    pub fn barriers(&self, analysis: &Analysis<'_>) -> Vec<bool> {
        let (mut awaited, mut barriers) = (Vec::new(), Vec::new());
        for (index, node) in analysis.tile.nodes.iter().enumerate() {
            barriers.push(node.op.inputs().iter().any(|input| awaited.contains(input)));
            if barriers[index] {
                awaited.clear();
            }
            awaited.extend(self.exchanged_bytes(analysis, index).map(|_| index));
        }
        barriers.push(!awaited.is_empty());
        barriers
    }
}

/// Each single bit of a mask, from the lowest.
pub fn each_bit(mask: u32) -> impl Iterator<Item = u32> {
    (0..u32::BITS - mask.leading_zeros()).map(|place| 1 << place).filter(move |bit| mask & bit != 0)
}

fn aligned(bytes: usize) -> usize {
    bytes.next_multiple_of(16)
}
