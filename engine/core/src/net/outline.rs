//! How a net's operators may run, and which of them may be compiled together.

use std::sync::Arc;

use super::{CheckedNet, Keep, Liveness, Method};
use crate::Fuse;

/// What can be decided about running a net without seeing its inputs.
pub(crate) struct Outline {
    pub net: Arc<CheckedNet>,
    pub liveness: Liveness,
    pub methods: Vec<Vec<Method>>,
    /// For each operator, the end of the longest segment that could start there.
    pub reach: Vec<usize>,
}

impl Outline {
    pub fn new(net: Arc<CheckedNet>, keep: &Keep) -> Self {
        let ops = net.ops();
        let methods: Vec<Vec<Method>> = ops.iter().map(|op| op.methods()).collect();
        // Where blobs are views of each other, a write that nothing reads by its name may be read by another.
        let has_links = ops.iter().any(|op| op.schema().links);
        let keep = if has_links { &Keep::All } else { keep };
        let alone = has_links || ops.iter().any(|op| op.options().fuse == Fuse::Off);
        let mut reach: Vec<usize> = (1..=ops.len()).collect();
        for next in (1..ops.len()).rev().filter(|_| !alone) {
            if matches!(methods[next][0], Method::Lowering) && ops[next].place() == ops[next - 1].place() {
                reach[next - 1] = reach[next];
            }
        }
        Self { liveness: Liveness::new(&net, keep), net, methods, reach }
    }
}
