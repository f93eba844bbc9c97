//! A GPU as the engine sees it.

use std::sync::Arc;

use ritornello_core::Result;
use ritornello_core::device::{Address, Allocator, Device, Executable, Memory, Place, SourceLaunch};
use ritornello_ir::kernel::{Features, Kernel};

use crate::driver::{Context, Function, Launch, Pool, Stream, Timeline};
use crate::executable::Sequence;
use crate::{CudaOptions, Limits, Schedule, chunked};

/// One stream on one GPU. Clones share it.
#[derive(Clone)]
pub struct Cuda {
    pub(crate) stream: Arc<Stream>,
    pub(crate) timeline: Arc<Timeline>,
    pub(crate) tf32: bool,
    memory: MemorySource,
    schedule: Option<Schedule>,
}

#[derive(Clone)]
enum MemorySource {
    Own(Arc<Pool>),
    Caller(Arc<dyn Allocator>),
}

impl Cuda {
    /// Opens a GPU. If there is none, the error says what is missing.
    pub fn new(options: CudaOptions) -> Result<Self> {
        let schedule =
            if options.schedule.is_some() { options.schedule } else { Schedule::from_environment()? };
        let context = Context::of_gpu(options.index)?;
        let stream = Arc::new(match options.stream {
            Some(handle) => Stream::borrowed(context, handle),
            None => Stream::new(context)?,
        });
        let memory = match options.allocator {
            Some(allocator) => MemorySource::Caller(allocator),
            None => MemorySource::Own(Pool::new(stream.clone())?),
        };
        Ok(Self { stream, timeline: Arc::default(), tf32: options.tf32, memory, schedule })
    }

    /// What the GPU can hold.
    pub fn limits(&self) -> &'static Limits {
        self.context().limits()
    }

    /// The one schedule that loops may use, if one was asked for. A loop that cannot be chunked is free to take any.
    pub fn forced_schedule(&self) -> Option<Schedule> {
        self.schedule.filter(|&schedule| schedule != Schedule::Chunked)
    }

    /// As [`Context::function`].
    pub fn function(&self, source: &str, name: &str) -> Result<Function> {
        self.context().function(source, name)
    }

    /// Queues all further work on another stream of the caller's, as [`CudaOptions::stream`] describes one.
    ///
    /// # Safety
    /// Work on the new stream may use all memory that the device's users still hold.
    pub unsafe fn move_to_stream(&self, stream: usize) -> Result<()> {
        self.stream.borrow_instead(stream)
    }

    /// Whether work is being recorded into a graph instead of run.
    pub fn is_capturing(&self) -> Result<bool> {
        self.stream.is_capturing()
    }

    pub(crate) fn context(&self) -> &'static Context {
        self.stream.context()
    }
}

impl Device for Cuda {
    fn place(&self) -> Place {
        Place::Cuda(self.context().index())
    }

    fn allocate(&self, bytes: usize) -> Result<Memory> {
        match &self.memory {
            MemorySource::Own(pool) => pool.allocate(bytes),
            MemorySource::Caller(allocator) => allocator.allocate(bytes),
        }
    }

    unsafe fn upload(&self, from: &[u8], to: Address) -> Result<()> {
        if self.is_capturing()? {
            // SAFETY: the caller vouches for `to` over the length of `from`, and no host memory is read later.
            return unsafe { self.stream.spell_out(from, to) };
        }
        let address = from.as_ptr().expose_provenance();
        // SAFETY: the caller vouches for `to`. Pageable bytes are staged before the copy returns, and pinned ones are awaited.
        unsafe { self.stream.copy(address, to, from.len()) }?;
        if !from.is_empty() && self.stream.is_pinned(address)? { self.synchronize() } else { Ok(()) }
    }

    unsafe fn download(&self, from: Address, to: &mut [u8]) -> Result<()> {
        // SAFETY: the caller vouches for `from` over the length of `to`, which stays borrowed until the wait ends.
        unsafe { self.stream.copy(from, to.as_mut_ptr().expose_provenance(), to.len()) }?;
        self.synchronize()
    }

    unsafe fn copy(&self, from: Address, to: Address, bytes: usize) -> Result<()> {
        // SAFETY: the caller vouches for both ranges, and that they do not overlap.
        unsafe { self.stream.copy(from, to, bytes) }
    }

    fn compile(&self, kernels: &[Kernel]) -> Result<Box<dyn Executable>> {
        Ok(Box::new(Sequence::new(self, kernels)?))
    }

    fn launches_slowly(&self) -> bool {
        true
    }

    fn features(&self) -> Features {
        Features {
            chunking: chunked::chunking(self.limits(), self.schedule, self.tf32),
            ..Features::default()
        }
    }

    unsafe fn launch_source(&self, launch: &SourceLaunch<'_>) -> Result<()> {
        let function = self.function(launch.source, launch.name)?;
        if launch.grid.contains(&0) {
            return Ok(());
        }
        let shape = Launch { grid: launch.grid, block: launch.block, ..Launch::new(1, 1) };
        let parameters: Vec<_> = launch.arguments.iter().map(|bytes| bytes.as_ptr()).collect();
        // SAFETY: each pointer is to one of the arguments, which the caller vouches fit the kernel.
        unsafe { function.launch_with(&self.stream, &shape, &parameters) }
    }

    fn stream(&self) -> Result<usize> {
        self.context().make_current()?;
        Ok(self.stream.handle() as usize)
    }

    fn synchronize(&self) -> Result<()> {
        self.stream.synchronize()?;
        self.timeline.report(&self.stream)
    }
}
