//! Rewrites a step so that more of its work can share a kernel. In a loop, launches cost more than arithmetic.

mod recompute;
mod regions;
mod reshapes;
mod sets;
mod windows;

use ritornello_ir::graph::{Op, rewrite};
use ritornello_ir::{Result, Value};

pub use self::regions::as_loops;
pub use self::windows::as_convolutions;
use crate::small_product;

/// Equals of `results`. To save a launch, functions may be applied to `launch` more elements.
pub fn for_few_kernels<'g>(results: &[Value<'g>], launch: usize) -> Result<Vec<Value<'g>>> {
    let results = rewrite(results, |old, inputs| match old.node().op {
        Op::MatMul => small_product::matmul(inputs[0], inputs[1]),
        _ => old.with_inputs(inputs),
    })?;
    reshapes::remove(&recompute::through_views(&results, launch)?)
}
