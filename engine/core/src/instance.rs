//! One user's state for running a plan.

use std::sync::Arc;

use ritornello_ir::{Array, TensorType};

use crate::device::{DeviceOpener, Place};
use crate::execute::{Estimate, Report, Runner, Runtime, estimate};
use crate::{Blob, Frame, Plan, Result, Tensor, Workspace, ensure, random};

/// All that changes as a plan runs: blobs, kernel state and random counters. It reuses its memory once warm.
pub struct Instance {
    plan: Arc<Plan>,
    home: Place,
    runner: Runner,
    workspace: Workspace,
    runtime: Runtime,
}

impl Instance {
    /// An instance that has the plan's initial blobs. `open` decides its streams and allocators.
    pub fn new(plan: Arc<Plan>, open: DeviceOpener) -> Result<Self> {
        let (runtime, home) = (Runtime::new(open, &plan), plan.home());
        let mut workspace = Workspace::default();
        let state = Array::vector(&[plan.options().seed as i64, 0]);
        workspace.set(random::STATE, Blob::Tensor(runtime.upload(home, &state)?));
        workspace.innermost().extend(plan.initial.clone());
        Ok(Self { runner: Runner::from_outline(plan.outline.clone()), plan, home, workspace, runtime })
    }

    /// The plan being run.
    pub fn plan(&self) -> &Arc<Plan> {
        &self.plan
    }

    /// Sets a blob to a copy of an array, on the net's device and in its precision.
    pub fn feed(&mut self, name: &str, array: &Array) -> Result<()> {
        let array = array.cast(self.plan.options().working_type(array.dtype()));
        self.feed_bytes(name, array.ty(), array.bytes())
    }

    /// Sets a blob to these elements as they are. Feeding the same type again allocates nothing.
    pub fn feed_bytes(&mut self, name: &str, ty: &TensorType, bytes: &[u8]) -> Result<()> {
        ensure!(bytes.len() == ty.bytes(), "{name:?}: {ty} does not take {} bytes", bytes.len());
        let tensor = self.writable(name, ty)?;
        tensor.touch();
        // SAFETY: the tensor is on this device, has that many bytes, and is seen only through this blob.
        unsafe { self.runtime.device(self.home)?.upload(bytes, tensor.address()) }
    }

    /// Sets a blob to a copy of a tensor. Assigning the same type again allocates nothing.
    pub fn assign(&mut self, name: &str, from: &Tensor) -> Result<()> {
        let tensor = self.writable(name, from.ty())?;
        self.runtime.copy(from, &tensor)
    }

    /// Makes a blob a tensor of that type which shares its memory with no other.
    fn writable(&mut self, name: &str, ty: &TensorType) -> Result<Tensor> {
        match self.workspace.get(name) {
            Some(Blob::Tensor(own)) if own.is_exclusive() && own.place() == self.home && own.ty() == ty => {
                Ok(own.clone())
            }
            _ => {
                let tensor = self.runtime.allocate(self.home, ty.clone());
                let tensor = tensor.map_err(|error| error.within(format_args!("{name:?}")))?;
                self.workspace.set(name, Blob::Tensor(tensor.clone()));
                Ok(tensor)
            }
        }
    }

    /// Runs the net once, to completion.
    pub fn run(&mut self) -> Result<()> {
        let _span = tracing::info_span!("net", name = self.plan.name).entered();
        let queued = self.enqueue();
        self.finish().and(queued)
    }

    /// Queues one run without waiting for a device, unless a shape depends on what it computes.
    pub fn enqueue(&mut self) -> Result<()> {
        self.runner.enqueue(&mut self.workspace, &self.runtime)
    }

    /// Waits for the queued work, and reports what its kernels found wrong.
    pub fn finish(&mut self) -> Result<()> {
        self.runtime.synchronize()?;
        self.runner.check()
    }

    /// A blob that was fed, or that the plan keeps.
    pub fn tensor(&self, name: &str) -> Result<&Tensor> {
        let outline = &self.plan.outline;
        let is_current = outline.liveness.is_needed_from(name, usize::MAX) || !outline.net.writes(name);
        ensure!(is_current, "blob {name:?} is not among the outputs that the net was loaded with");
        self.workspace.tensor(name)
    }

    /// A copy of a blob on the host, in the type that it has in the workspace.
    pub fn fetch(&self, name: &str) -> Result<Array> {
        self.runtime.download(self.tensor(name)?)
    }

    /// The blobs.
    pub fn workspace(&self) -> &Workspace {
        &self.workspace
    }

    /// The blobs, to set tensors without copying. A [`Blob::Link`] makes the net write to given memory.
    pub fn workspace_mut(&mut self) -> &mut Workspace {
        &mut self.workspace
    }

    /// The devices.
    pub fn runtime(&self) -> &Runtime {
        &self.runtime
    }

    /// Describes the last run.
    pub fn report(&self) -> Report {
        self.runner.report()
    }

    /// The memory that each operator would need in a run on the present blobs.
    pub fn estimate_memory(&self) -> Result<Vec<Estimate>> {
        estimate(&self.plan.outline, &self.workspace, &self.runtime)
    }

    /// Ends the instance and keeps its blobs, for [`Plan::with_initial`].
    pub fn into_blobs(mut self) -> Result<Frame> {
        self.finish()?;
        Ok(std::mem::take(self.workspace.innermost()))
    }
}
