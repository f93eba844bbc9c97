//! An ordered queue of work on a GPU.

use std::ptr::null_mut;
use std::sync::atomic::{AtomicUsize, Ordering};

use cudarc::driver::sys;
use ritornello_core::device::Address;
use ritornello_core::{Result, ensure};

use super::{Context, call};

/// A stream of our own or a caller's.
pub struct Stream {
    context: &'static Context,
    handle: AtomicUsize,
    owned: bool,
}

impl Stream {
    /// A new stream, which does not wait for the default one.
    pub fn new(context: &'static Context) -> Result<Self> {
        let (_entered, mut handle) = (context.enter()?, null_mut());
        // SAFETY: the pointer is valid.
        unsafe { call!(cuStreamCreate(&mut handle, sys::CUstream_flags::CU_STREAM_NON_BLOCKING as u32)) }?;
        Ok(Self { context, handle: (handle as usize).into(), owned: true })
    }

    pub(crate) fn borrowed(context: &'static Context, handle: usize) -> Self {
        Self { context, handle: handle.into(), owned: false }
    }

    /// Stands for another of the caller's streams from now on.
    pub(crate) fn borrow_instead(&self, handle: usize) -> Result<()> {
        ensure!(!self.owned, "the device was opened with a stream of its own");
        self.handle.store(handle, Ordering::Relaxed);
        Ok(())
    }

    /// The context that the stream is in.
    pub fn context(&self) -> &'static Context {
        self.context
    }

    /// The driver's handle.
    pub fn handle(&self) -> sys::CUstream {
        self.handle.load(Ordering::Relaxed) as sys::CUstream
    }

    /// Waits for all queued work.
    pub fn synchronize(&self) -> Result<()> {
        let _entered = self.context.enter()?;
        // SAFETY: the stream is alive.
        unsafe { call!(cuStreamSynchronize(self.handle())) }
    }

    /// Whether work is being recorded into a graph instead of run.
    pub fn is_capturing(&self) -> Result<bool> {
        let _entered = self.context.enter()?;
        let idle = sys::CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE;
        let mut status = idle;
        // SAFETY: the stream is alive, and the pointer is valid.
        unsafe { call!(cuStreamIsCapturing(self.handle(), &mut status)) }?;
        Ok(status != idle)
    }

    /// Queues the filling of memory with one byte.
    ///
    /// # Safety
    /// `to` is valid on the GPU for `bytes` bytes.
    pub unsafe fn fill(&self, to: Address, byte: u8, bytes: usize) -> Result<()> {
        let _entered = self.context.enter()?;
        // SAFETY: the caller vouches for the range until the stream has passed this point.
        unsafe { call!(cuMemsetD8Async(to as u64, byte, bytes, self.handle())) }
    }

    /// Queues the writing of a few bytes as fills, whose values a graph holds. Of a copy it holds only the address.
    ///
    /// # Safety
    /// `to` is valid on the GPU for that many bytes.
    pub(crate) unsafe fn spell_out(&self, bytes: &[u8], mut to: Address) -> Result<()> {
        const MOST_FILLS: usize = 1024;
        let runs = bytes.chunk_by(PartialEq::eq);
        let (length, fills) = (bytes.len(), runs.clone().count());
        ensure!(fills <= MOST_FILLS, "cannot upload {length} bytes while the stream is being captured");
        for run in runs {
            // SAFETY: the runs add up to the bytes that the caller vouches for, and `to` moves on with them.
            unsafe { self.fill(to, run[0], run.len()) }?;
            to += run.len();
        }
        Ok(())
    }

    /// Queues a copy between any two of the host and the GPU.
    ///
    /// # Safety
    /// Both addresses are valid for `bytes` bytes until the copy is done. Pageable host memory is read at once.
    pub(crate) unsafe fn copy(&self, from: Address, to: Address, bytes: usize) -> Result<()> {
        if bytes == 0 {
            return Ok(());
        }
        let _entered = self.context.enter()?;
        // SAFETY: the caller vouches for both ranges until the stream has passed this point.
        unsafe { call!(cuMemcpyAsync(to as u64, from as u64, bytes, self.handle())) }
    }

    /// Whether host memory is known to the driver, which then reads it only when a copy's turn comes.
    pub(crate) fn is_pinned(&self, address: Address) -> Result<bool> {
        let _entered = self.context.enter()?;
        let mut attribute = sys::CUpointer_attribute::CU_POINTER_ATTRIBUTE_MEMORY_TYPE;
        let mut memory_type = 0u32;
        let mut answer = (&raw mut memory_type).cast();
        // SAFETY: one attribute is asked for, with room for its answer. Any address may be asked about.
        unsafe { call!(cuPointerGetAttributes(1, &mut attribute, &mut answer, address as u64)) }?;
        Ok(memory_type != 0)
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        if self.owned {
            let _entered = self.context.enter();
            // SAFETY: the stream is ours. The driver finishes its queued work first.
            let _ = unsafe { call!(cuStreamDestroy_v2(self.handle())) };
        }
    }
}
