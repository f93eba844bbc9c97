//! Stream-ordered device memory, and the host memory that kernels report faults in.

use std::collections::btree_map::{BTreeMap, Entry};
use std::ptr::null_mut;
use std::sync::{Arc, Mutex, Weak};

use cudarc::driver::sys;
use ritornello_core::device::{Address, Memory};
use ritornello_core::{Error, ErrorKind, Result};
use ritornello_ir::kernel::Fault;

use super::free_list::FreeList;
use super::{Context, Stream, call};
use crate::lock;

/// One stream's access to its GPU's memory pool. It lives as long as any of its allocations.
pub(crate) struct Pool {
    stream: Arc<Stream>,
    source: Source,
}

enum Source {
    Driver(Arc<Reserve>),
    /// For a GPU whose driver has no pools.
    FreeList(FreeList),
}

/// Keeps a GPU's freed memory for reuse, for as long as any [`Pool`] on that GPU is alive.
struct Reserve {
    context: &'static Context,
    handle: usize,
}

struct Allocation {
    address: u64,
    bytes: usize,
    pool: Arc<Pool>,
}

impl Reserve {
    /// The driver's pool is only ever emptied: destroying it would race with the frees that are still queued.
    fn shared(context: &'static Context) -> Result<Arc<Self>> {
        static POOLS: Mutex<BTreeMap<usize, (usize, Weak<Reserve>)>> = Mutex::new(BTreeMap::new());
        let mut pools = lock(&POOLS);
        let (handle, current) = match pools.entry(context.index()) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(place) => place.insert((Self::create_pool(context)?, Weak::new())),
        };
        let reserve = current.upgrade().unwrap_or_else(|| Arc::new(Self { context, handle: *handle }));
        *current = Arc::downgrade(&reserve);
        Ok(reserve)
    }

    fn create_pool(context: &Context) -> Result<usize> {
        let (_entered, mut handle, mut kept_bytes) = (context.enter()?, null_mut(), u64::MAX);
        // SAFETY: zero is the default of every property, and the pointers are valid.
        unsafe {
            let mut properties: sys::CUmemPoolProps = std::mem::zeroed();
            properties.allocType = sys::CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED;
            properties.location.type_ = sys::CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE;
            properties.location.id = context.index() as i32;
            call!(cuMemPoolCreate(&mut handle, &properties))?;
            let threshold = sys::CUmemPool_attribute::CU_MEMPOOL_ATTR_RELEASE_THRESHOLD;
            call!(cuMemPoolSetAttribute(handle, threshold, (&raw mut kept_bytes).cast()))?;
        }
        Ok(handle as usize)
    }

    /// Memory that is ready for the work queued on `stream` from now on.
    fn allocate(&self, stream: &Stream, bytes: usize) -> Result<u64> {
        let (_entered, pool, mut address) = (self.context.enter()?, self.handle as sys::CUmemoryPool, 0);
        // SAFETY: the pool and the stream are alive, and the pointer is valid.
        let mut attempt =
            || unsafe { call!(cuMemAllocFromPoolAsync(&mut address, bytes, pool, stream.handle())) };
        match attempt() {
            Err(error) if error.kind() == ErrorKind::OutOfMemory => {
                // Queued frees may yet make room, once the pool has given back its fragments.
                stream.synchronize()?;
                self.release()?;
                attempt()?;
            }
            other => other?,
        }
        Ok(address)
    }

    /// Gives back what has been freed on streams that have since been waited for.
    fn release(&self) -> Result<()> {
        let _entered = self.context.enter()?;
        // SAFETY: the pool is never destroyed.
        unsafe { call!(cuMemPoolTrimTo(self.handle as sys::CUmemoryPool, 0)) }
    }
}

impl Pool {
    pub fn new(stream: Arc<Stream>) -> Result<Arc<Self>> {
        let source = match stream.context().limits().memory_pools {
            true => Source::Driver(Reserve::shared(stream.context())?),
            false => Source::FreeList(FreeList::new(stream.clone())),
        };
        Ok(Arc::new(Self { stream, source }))
    }

    /// Memory that is ready for work queued on the stream from now on, and is freed in that stream's order.
    pub fn allocate(self: &Arc<Self>, bytes: usize) -> Result<Memory> {
        let limits = self.stream.context().limits();
        let exhausted = || {
            let message = format_args!("out of memory: cannot allocate {bytes} bytes on {limits}");
            Error::new(ErrorKind::OutOfMemory, message)
        };
        if bytes > limits.memory_bytes {
            return Err(exhausted());
        }
        let taken = bytes.max(1);
        let address = match &self.source {
            Source::Driver(reserve) => reserve.allocate(&self.stream, taken),
            Source::FreeList(list) => list.allocate(taken),
        };
        let address = address
            .map_err(|error| if error.kind() == ErrorKind::OutOfMemory { exhausted() } else { error })?;
        let owner = Allocation { address, bytes: taken, pool: self.clone() };
        // SAFETY: the owner frees the memory, and nothing else does.
        Ok(unsafe { Memory::new(address as Address, bytes, owner) })
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        if self.stream.is_capturing().is_ok_and(|is_capturing| !is_capturing) {
            let _ = self.stream.synchronize();
        }
    }
}

impl Drop for Reserve {
    fn drop(&mut self) {
        let _ = self.release();
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        if let Source::FreeList(list) = &self.pool.source {
            return list.free(self.address, self.bytes);
        }
        let stream = &self.pool.stream;
        let _entered = stream.context().enter();
        // SAFETY: the memory is ours, and is freed after the work queued so far.
        let _ = unsafe { call!(cuMemFreeAsync(self.address, stream.handle())) };
    }
}

/// The prelude's `Fault` in mapped host memory, so that reading it takes no copy.
pub(crate) struct FaultSlot {
    address: Address,
    stream: Arc<Stream>,
}

impl FaultSlot {
    /// An empty slot for kernels on that stream.
    pub fn new(stream: Arc<Stream>) -> Result<Self> {
        let (_entered, mut pointer) = (stream.context().enter()?, null_mut());
        // SAFETY: the pointer is valid, and then so is the memory that it receives.
        unsafe {
            call!(cuMemHostAlloc(&mut pointer, size_of::<[i64; 2]>(), sys::CU_MEMHOSTALLOC_DEVICEMAP))?;
            pointer.cast::<[i64; 2]>().write_volatile([0; 2]);
        }
        Ok(Self { address: pointer as Address, stream })
    }

    /// With unified addressing, the same on the host and the GPU.
    pub fn address(&self) -> Address {
        self.address
    }

    /// Empties the slot. Unless the stream is idle, a fault may be yet to come.
    pub fn take(&mut self) -> Option<Fault> {
        let slot = self.address as *mut [i64; 2];
        // SAFETY: the memory is ours and initialised.
        let [number, culprit] = unsafe { slot.read_volatile() };
        let message = (number as usize).checked_sub(1)?;
        // SAFETY: the memory is ours, and no kernel writes a slot that already holds a fault.
        unsafe { slot.write_volatile([0; 2]) };
        Some(Fault { message, culprit })
    }
}

impl Drop for FaultSlot {
    fn drop(&mut self) {
        let _entered = self.stream.context().enter();
        // SAFETY: the memory is ours, and no queued kernel is left to write it.
        let _ =
            self.stream.synchronize().and_then(|()| unsafe { call!(cuMemFreeHost(self.address as *mut _)) });
    }
}
