//! One net that runs on PyTorch's memory and streams.

use std::sync::{Arc, Weak};

use ritornello::explain::Explanation;
use ritornello::proto::NetDef;
use ritornello::{Options, Result};
use ritornello_core::device::{Allocator, Device, Place};
use ritornello_core::execute::Shortcut;
use ritornello_core::net::Keep;
use ritornello_core::{Frame, Instance, Plan, ensure};
use ritornello_cpu::{Cpu, CpuOptions};
use ritornello_cuda::{Cuda, CudaOptions};

use super::port::Argument;

/// Between runs a fused net holds no memory on a GPU. So each run may be on any stream, and a graph that
/// captures one refers only to memory that PyTorch keeps for the graph.
pub struct Half {
    plan: Arc<Plan>,
    allocator: Arc<dyn Allocator>,
    gpu: Option<Cuda>,
    /// Made by the first run, whose stream it needs.
    instance: Option<Box<Instance>>,
    last: Option<Last>,
    /// The stream of the memory that an interpreted loop keeps.
    tied_to: Option<usize>,
}

/// The instance's last run, if it can be repeated without binding any blob by name.
struct Last {
    shortcut: Shortcut,
    ports: usize,
    given: Weak<Frame>,
    /// Only sizes, which follow from the types.
    written: Arc<Frame>,
}

impl Half {
    pub fn new(net: &NetDef, kept: Vec<String>, place: Place, allocator: Arc<dyn Allocator>) -> Result<Self> {
        let options =
            ritornello_core::Options { device: Some(place), releases_every_run: true, ..Default::default() };
        let plan = Plan::new(net, Options::default().registry()?, options, &Keep::Only(kept))?;
        let gpu = match place {
            Place::Cuda(index) => {
                let (stream, allocator) = (Some(0), Some(allocator.clone()));
                Some(Cuda::new(CudaOptions { index, stream, allocator, ..CudaOptions::default() })?)
            }
            _ => None,
        };
        Ok(Self { plan: Arc::new(plan), allocator, gpu, instance: None, last: None, tied_to: None })
    }

    /// Queues a run on the arguments and the `given` blobs alone, and returns the other blobs that it wrote.
    ///
    /// The ports are the same in every run, but that more may follow them. Arguments are taken only if needed,
    /// since the caller drops them faster, with the GIL.
    pub fn run(
        &mut self,
        stream: usize,
        arguments: &mut Vec<Argument<'_>>,
        given: &Arc<Frame>,
    ) -> Result<Arc<Frame>> {
        self.move_to(stream)?;
        // A kernel that fails half way may still hold memory, so only a good run puts these back.
        let (instance, last) = (self.instance.take(), self.last.take());
        self.tied_to = None;
        let mut instance = instance.map_or_else(|| self.new_instance().map(Box::new), Ok)?;
        let is_alike =
            |last: &Last| last.ports == arguments.len() && last.given.as_ptr() == Arc::as_ptr(given);
        let written = if let Some(last) = last.filter(is_alike) {
            let addresses: Vec<_> = arguments.iter().map(|argument| argument.loan.address()).collect();
            // SAFETY: the ports are those of the last run, and each argument fits its port.
            unsafe { instance.enqueue_by(&last.shortcut, &addresses) }?;
            self.last.insert(last).written.clone()
        } else {
            self.run_by_name(&mut instance, arguments, given)?
        };
        self.tied_to = (!instance.release()).then_some(stream);
        self.instance = Some(instance);
        Ok(written)
    }

    fn run_by_name(
        &mut self,
        instance: &mut Instance,
        arguments: &mut Vec<Argument<'_>>,
        given: &Arc<Frame>,
    ) -> Result<Arc<Frame>> {
        let ports: Vec<&str> = arguments.iter().map(|argument| &*argument.port.name).collect();
        let bound = arguments.drain(..).map(|argument| argument.into_blob(self.plan.home()));
        let blobs = given.iter().map(|(name, blob)| Ok((name.clone(), blob.clone()))).chain(bound);
        *instance.workspace_mut().innermost() = blobs.collect::<Result<_>>()?;
        instance.enqueue()?;
        let mut written = std::mem::take(instance.workspace_mut().innermost());
        written.retain(|name, _| !ports.contains(&&**name) && !given.contains_key(name));
        let (written, given) = (Arc::new(written), Arc::downgrade(given));
        let last = |shortcut| Last { shortcut, ports: ports.len(), given, written: written.clone() };
        self.last = instance.shortcut(&ports).map(last);
        Ok(written)
    }

    /// Describes the last run.
    pub fn explain(&self) -> String {
        self.instance.iter().map(|instance| Explanation::new(instance).to_string()).collect()
    }

    fn move_to(&mut self, stream: usize) -> Result<()> {
        let Some(gpu) = &self.gpu else { return Ok(()) };
        // SAFETY: an instance that holds memory of another stream is dropped below, before it runs again.
        unsafe { gpu.move_to_stream(stream) }?;
        if let Some(tied_to) = self.tied_to {
            let refusal =
                "a CUDA graph cannot capture an interpreted loop; `explain` says why it is not fused";
            ensure!(!gpu.is_capturing()?, "{refusal}");
            self.instance.take_if(|_| tied_to != stream);
        }
        Ok(())
    }

    fn new_instance(&self) -> Result<Instance> {
        let (gpu, allocator) = (self.gpu.clone(), self.allocator.clone());
        let open = move |place| -> Result<Arc<dyn Device>> {
            if let Some(gpu) = gpu.as_ref().filter(|gpu| gpu.place() == place) {
                return Ok(Arc::new(gpu.clone()));
            }
            // Beside a GPU, the host holds only sizes, and the caller's allocator is the GPU's.
            let allocator = gpu.is_none().then(|| allocator.clone());
            Ok(Arc::new(Cpu::new(CpuOptions { threads: 1, allocator, ..CpuOptions::default() })?))
        };
        Instance::new(self.plan.clone(), Box::new(open))
    }
}
