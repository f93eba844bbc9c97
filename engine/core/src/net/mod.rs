//! Nets checked against a registry.

mod arguments;
mod check;
mod liveness;
mod op;
mod outline;

use std::sync::Arc;

use ritornello_schemas::{DeviceOption, NetDef};

pub use liveness::{Keep, member_name};
pub(crate) use liveness::{Liveness, MEMBER};
pub use op::{CheckedOp, Method};
pub(crate) use outline::Outline;

use crate::{Options, Registry, Result};

/// What a net is checked against.
#[allow(missing_docs)]
pub struct Settings {
    pub registry: Arc<Registry>,
    pub options: Options,
}

/// A net whose operators all exist, with valid arities and arguments.
pub struct CheckedNet {
    ops: Vec<Arc<CheckedOp>>,
    device_option: Option<DeviceOption>,
}

impl CheckedNet {
    /// Checks a net and all nets inside it.
    pub fn new(net: &NetDef, settings: Arc<Settings>) -> Result<Self> {
        check::Surroundings::outermost(settings).check_whole(net)
    }

    /// The operators in order.
    pub fn ops(&self) -> &[Arc<CheckedOp>] {
        &self.ops
    }

    /// The net's own device option, which its operators inherit.
    pub fn device_option(&self) -> Option<&DeviceOption> {
        self.device_option.as_ref()
    }

    /// Whether any operator, at any depth, passes a test.
    pub fn any(&self, test: &dyn Fn(&CheckedOp) -> bool) -> bool {
        self.ops.iter().any(|op| op.any(test))
    }
}
