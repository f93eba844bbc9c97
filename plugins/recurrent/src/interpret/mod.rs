//! The interpreter, which defines what a loop means: it runs the step net once for each step, on any device.
//!
//! While a loop runs, two frames lie over the workspace. The outer one has the buffers that links point into,
//! and the inner one has the blobs of one step.

mod accumulate;
mod backward;
mod fetcher;
mod forward;
mod link;
mod step;

use std::sync::Arc;

use ritornello_core::device::DeviceKind;
use ritornello_core::execute::Scope;
use ritornello_core::ir::TensorType;
use ritornello_core::{CheckedOp, Context, Error, Frame, KernelDef, Operator, Result, Tensor};

/// What an interpreted loop leaves for its gradient.
struct InterpretedTape {
    /// The type of each state's buffer.
    buffers: Vec<TensorType>,
    /// The blobs of each step. There are none if nothing was going to read them.
    steps: Vec<Frame>,
}

impl InterpretedTape {
    fn read(context: &mut dyn Context, op: &CheckedOp, index: usize) -> Result<Arc<Self>> {
        let name = op.input_name(index)?;
        let foreign = |_| Error::invalid(format_args!("blob {name:?} is not the tape of a RecurrentNetwork"));
        context.opaque_input(index)?.downcast().map_err(foreign)
    }
}

/// One kernel for every kind of device, since it only works through a [`Scope`].
fn on_every_device<O: Operator + 'static>(
    operator: &str,
    create: fn(&Arc<CheckedOp>) -> Result<O>,
) -> [KernelDef; 2] {
    [DeviceKind::Cpu, DeviceKind::Cuda].map(|device| KernelDef::new(operator, device, create))
}

/// A blob, wherever it is.
fn tensor(scope: &Scope<'_>, name: &str) -> Result<Tensor> {
    scope.workspace.tensor(name).cloned()
}
