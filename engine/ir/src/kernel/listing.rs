//! Kernels as text, for `rito explain` and the snapshots. Nothing reads it back.

use std::fmt::{self, Display, Formatter};

use super::{Scan, View, Work};
use crate::tile::Tile;

impl Work {
    /// The types read, an arrow, and the types written.
    pub fn signature(&self) -> String {
        let types = |views: Vec<&View>| {
            let types = views.iter().map(|view| format!("{}{:?}", view.dtype, view.layout.shape));
            types.collect::<Vec<_>>().join(" ")
        };
        format!("{} -> {}", types(self.reads()), types(self.writes()))
    }
}

/// A line for each node of the cell, and one for its states.
impl Display for Scan {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        for (index, node) in self.cell.nodes.iter().enumerate() {
            let stored = stored(&self.stores, index);
            writeln!(f, "    %{index}: {}[{}] = {:?}{stored}", node.dtype, node.width, node.op)?;
        }
        writeln!(f, "    {:?}", self.cell.states)
    }
}

/// The size of each axis, a line for each node with its axes, and one for the states.
impl Display for Tile {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        writeln!(f, "    axes of sizes {:?}", self.sizes)?;
        for (index, node) in self.nodes.iter().enumerate() {
            let stored = stored(&self.stores, index);
            writeln!(f, "    %{index}: {}{:?} = {:?}{stored}", node.dtype, node.axes, node.op)?;
        }
        writeln!(f, "    {:?}", self.states)
    }
}

fn stored<T>(stores: &[(usize, T)], index: usize) -> &'static str {
    if stores.iter().any(|&(node, _)| node == index) { ", stored" } else { "" }
}
