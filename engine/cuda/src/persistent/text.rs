//! The names and loops that the generated source is written in.

use ritornello_ir::scan::NodeIndex;

pub(super) use crate::codegen::{Lines, block, indented};

/// The variable that holds a node at the present coordinate.
pub fn value(node: NodeIndex) -> String {
    format!("v{node}[slot]")
}

pub fn each_slot(body: Lines) -> Lines {
    block("EACH_SLOT", body)
}

/// For each slot in which the warp has any work.
pub fn each_coord(body: Lines) -> Lines {
    block("EACH_COORD", body)
}
