//! Host memory: the default allocator, and arithmetic on addresses.

use std::alloc::{self, Layout};

use ritornello_core::device::{Address, Allocator, Memory};
use ritornello_core::{Error, ErrorKind, Result};
use ritornello_ir::kernel::View;

/// The size of a cache line, which every allocation is aligned to.
pub const LINE: usize = 64;

const HUGE_PAGE: usize = 2 << 20;
/// What can be counted on to stay in the second cache, and how fast the rest arrives.
pub const CACHED_BYTES: usize = 384 << 10;
const BYTES_PER_CYCLE: f64 = 16.0;

/// The process's heap.
pub struct Heap;

struct Allocation {
    start: Address,
    layout: Layout,
}

impl Allocator for Heap {
    fn allocate(&self, bytes: usize) -> Result<Memory> {
        let exhausted =
            || Error::new(ErrorKind::OutOfMemory, format_args!("cannot allocate {bytes} bytes on cpu"));
        // Aligned by hand: asked for a large alignment, the allocator would write the zeros itself, where it
        // can otherwise hand out untouched pages.
        let layout = Layout::array::<u8>(bytes.saturating_add(LINE)).map_err(|_| exhausted())?;
        // SAFETY: the layout is not empty.
        let start = unsafe { alloc::alloc_zeroed(layout) }.expose_provenance();
        if start == 0 {
            return Err(exhausted());
        }
        // SAFETY: the zeroed allocation holds `bytes` bytes past its first aligned address, until it drops.
        Ok(unsafe { Memory::new(start.next_multiple_of(LINE), bytes, Allocation { start, layout }) })
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        // SAFETY: this is the only owner of what was allocated with this layout.
        unsafe { alloc::dealloc(pointer(self.start), self.layout) }
    }
}

/// Spares large memory most of its page faults and TLB misses, where the system gives huge pages only on request.
pub fn ask_for_huge_pages(memory: &Memory) {
    #[cfg(target_os = "linux")]
    if memory.bytes() >= 2 * HUGE_PAGE {
        use std::ffi::{c_int, c_void};
        const MADV_HUGEPAGE: c_int = 14;
        unsafe extern "C" {
            fn madvise(start: *mut c_void, bytes: usize, advice: c_int) -> c_int;
        }
        let start = memory.address().next_multiple_of(HUGE_PAGE);
        let bytes = (memory.address() + memory.bytes() - start) / HUGE_PAGE * HUGE_PAGE;
        // SAFETY: the pages lie within the memory, and the advice changes no contents. It may well be refused.
        unsafe { madvise(pointer(start), bytes, MADV_HUGEPAGE) };
    }
    let _ = (memory, HUGE_PAGE);
}

#[inline(always)]
pub fn pointer<T>(address: Address) -> *mut T {
    std::ptr::with_exposed_provenance_mut(address)
}

/// The address that lies `count` strides further on.
#[inline(always)]
pub fn advance(address: Address, count: usize, stride: isize) -> Address {
    address.wrapping_add_signed(count as isize * stride)
}

/// Where a view starts within its buffer, in bytes.
pub fn byte_offset(view: &View) -> usize {
    view.layout.offset * view.dtype.size()
}

/// The stride of one axis of a view, in bytes.
pub fn byte_stride(view: &View, axis: usize) -> isize {
    view.layout.strides[axis] * view.dtype.size() as isize
}

/// About how long work waits for memory, if it goes over so many bytes again and again.
pub fn miss_cycles(bytes: usize) -> f64 {
    if bytes > CACHED_BYTES { bytes as f64 / BYTES_PER_CYCLE } else { 0.0 }
}

/// Asks for the line at any address to be brought into the second cache.
#[inline(always)]
pub fn prefetch(address: Address) {
    // SAFETY: a prefetch never faults, and is part of the base instruction set.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T1, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T1>(std::ptr::without_provenance(address));
    }
    // Elsewhere the processor's own prefetchers have to do.
    let _ = address;
}
