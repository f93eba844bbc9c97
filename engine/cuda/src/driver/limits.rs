//! What a GPU can hold, as plain data.

use std::ffi::CStr;
use std::fmt;

use cudarc::driver::sys::CUdevice_attribute::*;
use ritornello_core::Result;

use super::call;
use crate::Architecture;
use crate::libraries::{Library, Version};

/// The first driver that can capture an early launch in a graph.
const CAPTURES_EARLY_LAUNCHES: Version = Version { major: 12, minor: 3 };

/// The sizes that schedules and launches are chosen from.
#[derive(Debug, Clone, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct Limits {
    pub name: String,
    pub architecture: Architecture,
    pub memory_bytes: usize,
    pub l2_bytes: usize,
    pub multiprocessors: usize,
    pub threads_per_multiprocessor: usize,
    pub registers_per_multiprocessor: usize,
    pub shared_bytes_per_multiprocessor: usize,
    /// Static and dynamic shared memory together.
    pub shared_bytes_per_block: usize,
    /// Whether blocks can be launched in clusters.
    pub clusters: bool,
    /// Whether a launch can ask for all its blocks to be resident at once.
    pub cooperative: bool,
    /// Whether the driver allocates and frees in a stream's order.
    pub memory_pools: bool,
    /// Whether a kernel can start before the one before it has ended.
    pub early_launches: bool,
}

impl Limits {
    /// Asks the driver about the GPU of that index.
    pub fn of_gpu(index: usize) -> Result<Self> {
        let device = super::gpu(index)?;
        let attribute = |attribute| {
            let mut value = 0;
            // SAFETY: the pointer is valid.
            unsafe { call!(cuDeviceGetAttribute(&mut value, attribute, device)) }.map(|()| value as usize)
        };
        let (mut name, mut memory_bytes) = ([0u8; 256], 0);
        // SAFETY: the pointers are valid, the name's for the length given.
        unsafe {
            call!(cuDeviceGetName(name.as_mut_ptr().cast(), name.len() as i32, device))?;
            call!(cuDeviceTotalMem_v2(&mut memory_bytes, device))?;
        }
        let architecture = Architecture {
            major: attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)? as u32,
            minor: attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)? as u32,
        };
        Ok(Self {
            name: CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into_owned(),
            architecture,
            memory_bytes,
            l2_bytes: attribute(CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE)?,
            multiprocessors: attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?,
            threads_per_multiprocessor: attribute(CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR)?,
            registers_per_multiprocessor: attribute(CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_MULTIPROCESSOR)?,
            shared_bytes_per_multiprocessor: attribute(
                CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR,
            )?,
            shared_bytes_per_block: attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)?,
            clusters: attribute(CU_DEVICE_ATTRIBUTE_CLUSTER_LAUNCH)? != 0,
            cooperative: attribute(CU_DEVICE_ATTRIBUTE_COOPERATIVE_LAUNCH)? != 0,
            memory_pools: attribute(CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED)? != 0,
            early_launches: architecture >= Architecture::SM_90
                && Library::Driver.load()?.version >= CAPTURES_EARLY_LAUNCHES,
        })
    }
}

impl fmt::Display for Limits {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { name, architecture, multiprocessors, memory_bytes, .. } = self;
        write!(f, "{name} ({architecture}, {multiprocessors} multiprocessors, {} MiB)", memory_bytes >> 20)
    }
}
