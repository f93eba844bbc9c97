//! The memory that operators will need.

use std::fmt;

use ritornello_core::execute::Estimate;
use serde::Serialize;

/// What one operator will need, from [`Session::sizes`](crate::Session::sizes).
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Sizes {
    /// Its place in the net.
    pub operator: String,
    /// The engine that will run it, or `DEFAULT`.
    pub engine: String,
    /// `None` if only a run can tell: for an interpreted loop, a plugin's own kernel, or a shape that depends on data.
    pub bytes: Option<Bytes>,
}

/// Memory besides an operator's inputs and results, were it to run by itself. Fusing with others can save some.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Bytes {
    /// Used while it runs, such as intermediate values and packed weights.
    pub workspace: usize,
    /// Kept for its gradient: the tape, or cuDNN's reserve space.
    pub tape: usize,
    /// Dropout masks.
    pub mask: usize,
    /// What it draws from. The operators of the default engine share one state.
    pub random_state: usize,
}

impl Sizes {
    pub(crate) fn new(Estimate { operator, engine, needs }: Estimate) -> Self {
        let bytes = needs.map(|needs| Bytes {
            workspace: needs.workspace_bytes,
            tape: needs.tape_bytes,
            mask: needs.mask_bytes,
            random_state: needs.random_state_bytes,
        });
        Self { operator, engine: if engine.is_empty() { "DEFAULT".into() } else { engine }, bytes }
    }
}

impl fmt::Display for Sizes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} under {}: ", self.operator, self.engine)?;
        let Some(Bytes { workspace, tape, mask, random_state }) = self.bytes else {
            return f.write_str("only a run can tell");
        };
        write!(f, "workspace {workspace}, tape {tape}, mask {mask}, random state {random_state} bytes")
    }
}
