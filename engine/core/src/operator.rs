//! Hand-written kernels.

use std::sync::Arc;

use ritornello_ir::{Array, TensorType};

use crate::device::{Device, DeviceKind};
use crate::execute::Scope;
use crate::{CheckedOp, Error, Opaque, Output, Result, Tensor};

/// One use of a hand-written kernel, with whatever it keeps between runs.
pub trait Operator: Send {
    /// Reads the inputs and writes the outputs, or queues that work on the device.
    fn run(&mut self, context: &mut dyn Context) -> Result<()>;
}

impl<F: FnMut(&mut dyn Context) -> Result<()> + Send> Operator for F {
    fn run(&mut self, context: &mut dyn Context) -> Result<()> {
        self(context)
    }
}

/// All that a running kernel sees. Outputs never overlap inputs, and take effect when the kernel succeeds.
pub trait Context {
    /// The operator's device, with its stream.
    fn device(&self) -> &dyn Device;

    /// An input, on the operator's device.
    fn input(&mut self, index: usize) -> Result<Tensor>;

    /// An input's values on the host, after waiting for them.
    fn host_input(&mut self, index: usize) -> Result<Array>;

    /// An input that is not a tensor.
    fn opaque_input(&mut self, index: usize) -> Result<Opaque>;

    /// Memory for an output, with unspecified contents.
    fn output(&mut self, index: usize, ty: TensorType) -> Result<Output>;

    /// Writes an output that is not a tensor.
    fn opaque_output(&mut self, index: usize, value: Opaque) -> Result<()>;

    /// Memory that lasts until the work queued in this run is done.
    fn scratch(&mut self, ty: TensorType) -> Result<Output>;

    /// The key and draw for [`ritornello_ir::philox::uniform`] that belong to this operator, run and step.
    fn random(&mut self) -> Result<(u64, u64)>;

    /// The workspace itself, for operators that run nets or make links. Only linked kernels have it.
    fn scope(&mut self) -> Result<Scope<'_>> {
        Err(Error::invalid("only an operator linked into the engine can reach the workspace"))
    }
}

/// Makes the kernel for one use of an operator, or declines.
pub type CreateFn = dyn Fn(&Arc<CheckedOp>) -> Result<Box<dyn Operator>> + Send + Sync;

/// Bytes besides an operator's inputs and results, were it to run by itself. Fusing with others can save some.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, serde::Serialize)]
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

/// Gives the memory that a kernel would need for inputs of these types, or declines as the kernel would.
type NeedsFn = dyn Fn(&CheckedOp, &[TensorType], Arc<dyn Device>) -> Result<Bytes> + Send + Sync;

/// A hand-written kernel for an operator on a kind of device.
#[derive(Clone)]
#[non_exhaustive]
pub struct KernelDef {
    /// The schema's name.
    pub operator: String,
    /// Where it runs.
    pub device: DeviceKind,
    /// The engine that nets ask for it by. The default engine's name is empty.
    pub engine: String,
    /// See [`CreateFn`].
    pub create: Arc<CreateFn>,
    pub(crate) needs: Option<Arc<NeedsFn>>,
}

impl KernelDef {
    /// A kernel of the default engine.
    pub fn new<O: Operator + 'static>(
        operator: &str,
        device: DeviceKind,
        create: impl Fn(&Arc<CheckedOp>) -> Result<O> + Send + Sync + 'static,
    ) -> Self {
        let create = move |op: &Arc<CheckedOp>| Ok(Box::new(create(op)?) as Box<dyn Operator>);
        Self {
            operator: operator.into(),
            device,
            engine: String::new(),
            create: Arc::new(create),
            needs: None,
        }
    }

    /// Puts the kernel under a named engine.
    #[must_use]
    pub fn engine(self, engine: &str) -> Self {
        Self { engine: engine.into(), ..self }
    }

    /// Internal to Ritornello's own crates: lets the kernel's memory be told before it runs.
    #[doc(hidden)]
    #[must_use]
    pub fn needs(
        self,
        needs: impl Fn(&CheckedOp, &[TensorType], Arc<dyn Device>) -> Result<Bytes> + Send + Sync + 'static,
    ) -> Self {
        Self { needs: Some(Arc::new(needs)), ..self }
    }
}
