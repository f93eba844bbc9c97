//! Memory on a device, and where it comes from.

use crate::Result;

/// A location in some device's address space.
pub type Address = usize;

/// Memory on some device, freed when its owner drops.
pub struct Memory {
    address: Address,
    bytes: usize,
    _owner: Box<dyn Send + Sync>,
}

impl Memory {
    /// Wraps memory from any allocator.
    ///
    /// # Safety
    /// `address` is valid for reading and writing `bytes` bytes until `owner` drops. On the host, its
    /// provenance is exposed and the bytes are initialised.
    pub unsafe fn new(address: Address, bytes: usize, owner: impl Send + Sync + 'static) -> Self {
        Self { address, bytes, _owner: Box::new(owner) }
    }

    /// Where the memory starts.
    pub fn address(&self) -> Address {
        self.address
    }

    /// The size.
    pub fn bytes(&self) -> usize {
        self.bytes
    }
}

/// A caller's allocator, which a device can be opened with in place of its own.
pub trait Allocator: Send + Sync {
    /// As [`Device::allocate`](super::Device::allocate).
    fn allocate(&self, bytes: usize) -> Result<Memory>;
}
