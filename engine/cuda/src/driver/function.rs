//! Loaded kernels, their needs, and launching them.

use std::ffi::CString;
use std::ptr::null_mut;

use cudarc::driver::sys::{self, CUfunction_attribute::*, CUlaunchAttributeID::*};
use ritornello_core::{Error, Result};

use super::{Context, Stream, call};

/// A kernel in a context. It may use all the shared memory and the largest clusters that the GPU has.
#[derive(Clone, Copy)]
pub struct Function {
    context: &'static Context,
    handle: usize,
}

/// The shape of a launch.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Launch {
    /// Blocks in the grid.
    pub grid: [u32; 3],
    /// Threads in a block.
    pub block: [u32; 3],
    /// Dynamic shared memory for each block.
    pub shared_bytes: usize,
    /// Blocks in a cluster, along the first axis of the grid.
    pub cluster: Option<u32>,
    /// Whether all blocks must be resident at once.
    pub cooperative: bool,
    /// Whether the kernel may start before the one before it has ended, and itself waits for that.
    pub is_early: bool,
}

impl Launch {
    /// A plain launch along one axis.
    pub fn new(blocks: usize, threads: usize) -> Self {
        let (grid, block) = ([blocks as u32, 1, 1], [threads as u32, 1, 1]);
        Self { grid, block, shared_bytes: 0, cluster: None, cooperative: false, is_early: false }
    }

    fn configure<T>(&self, stream: sys::CUstream, then: impl FnOnce(&sys::CUlaunchConfig) -> T) -> T {
        // SAFETY: all zeros is the attribute that the driver ignores.
        let mut attributes: [sys::CUlaunchAttribute; 3] = unsafe { std::mem::zeroed() };
        let mut count = 0;
        if let Some(blocks) = self.cluster {
            let attribute = &mut attributes[count];
            attribute.id = CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION;
            attribute.value.clusterDim.x = blocks;
            attribute.value.clusterDim.y = 1;
            attribute.value.clusterDim.z = 1;
            count += 1;
        }
        if self.cooperative {
            attributes[count].id = CU_LAUNCH_ATTRIBUTE_COOPERATIVE;
            attributes[count].value.cooperative = 1;
            count += 1;
        }
        if self.is_early {
            attributes[count].id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
            attributes[count].value.programmaticStreamSerializationAllowed = 1;
            count += 1;
        }
        then(&sys::CUlaunchConfig {
            gridDimX: self.grid[0],
            gridDimY: self.grid[1],
            gridDimZ: self.grid[2],
            blockDimX: self.block[0],
            blockDimY: self.block[1],
            blockDimZ: self.block[2],
            sharedMemBytes: self.shared_bytes as u32,
            hStream: stream,
            attrs: attributes.as_mut_ptr(),
            numAttrs: count as u32,
        })
    }
}

impl Function {
    pub(super) fn load(context: &'static Context, cubin: &[u8], name: &str) -> Result<Self> {
        let symbol = CString::new(name).map_err(Error::invalid)?;
        let (_entered, mut module, mut handle) = (context.enter()?, null_mut(), null_mut());
        // SAFETY: the image is NVRTC's, and the pointers are valid.
        unsafe {
            call!(cuModuleLoadData(&mut module, cubin.as_ptr().cast()))?;
            if let Err(error) = call!(cuModuleGetFunction(&mut handle, module, symbol.as_ptr())) {
                call!(cuModuleUnload(module))?;
                return Err(error.within(format_args!("expected an extern \"C\" kernel named {name:?}")));
            }
        }
        let function = Self { context, handle: handle as usize };
        let limits = context.limits();
        let dynamic_bytes =
            limits.shared_bytes_per_block - function.get(CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES)?;
        function.set(CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, dynamic_bytes)?;
        if limits.clusters {
            function.set(CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED, 1)?;
        }
        Ok(function)
    }

    /// Queues a kernel whose one parameter is a struct of these words.
    ///
    /// # Safety
    /// The words fit the kernel, and the kernel stays within the memory that they point to.
    pub unsafe fn launch(&self, stream: &Stream, launch: &Launch, words: &[u64]) -> Result<()> {
        // SAFETY: the kernel has one parameter, a struct that the caller vouches is these words.
        unsafe { self.launch_with(stream, launch, &[words.as_ptr().cast()]) }
    }

    /// Queues a kernel, given the host address of each of its parameters.
    ///
    /// The driver also takes parameters as one buffer, but cannot capture a cooperative launch made that way.
    ///
    /// # Safety
    /// As for [`Self::launch`].
    pub unsafe fn launch_with(
        &self,
        stream: &Stream,
        launch: &Launch,
        parameters: &[*const u8],
    ) -> Result<()> {
        let _entered = self.context.enter()?;
        // SAFETY: the caller vouches that the parameters fit the kernel, and the driver only reads them.
        launch.configure(stream.handle(), |config| unsafe {
            call!(cuLaunchKernelEx(config, self.handle(), parameters.as_ptr().cast_mut().cast(), null_mut()))
        })
    }

    /// How many blocks of such a launch one multiprocessor holds at once.
    pub fn active_blocks(&self, launch: &Launch) -> Result<usize> {
        let (_entered, mut blocks) = (self.context.enter()?, 0);
        let threads = launch.block.iter().product::<u32>() as i32;
        // SAFETY: the function stays loaded, and the pointer is valid.
        unsafe {
            call!(cuOccupancyMaxActiveBlocksPerMultiprocessor(
                &mut blocks,
                self.handle(),
                threads,
                launch.shared_bytes
            ))
        }?;
        Ok(blocks as usize)
    }

    /// How many clusters of such a launch the whole GPU holds at once. Zero if it cannot form one.
    pub fn active_clusters(&self, launch: &Launch) -> Result<usize> {
        let (_entered, mut clusters) = (self.context.enter()?, 0);
        // SAFETY: the function stays loaded, and the pointers are valid.
        let status = launch.configure(null_mut(), |config| unsafe {
            sys::cuOccupancyMaxActiveClusters(&mut clusters, self.handle(), config)
        });
        if status == sys::CUresult::CUDA_ERROR_INVALID_CLUSTER_SIZE {
            return Ok(0);
        }
        super::check(status, "cuOccupancyMaxActiveClusters").map(|()| clusters as usize)
    }

    /// Each thread's local memory, which is where registers spill to.
    pub fn local_bytes(&self) -> Result<usize> {
        self.get(CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES)
    }

    /// Each thread's registers.
    pub fn registers(&self) -> Result<usize> {
        self.get(CU_FUNC_ATTRIBUTE_NUM_REGS)
    }

    fn handle(&self) -> sys::CUfunction {
        self.handle as sys::CUfunction
    }

    fn get(&self, attribute: sys::CUfunction_attribute) -> Result<usize> {
        let (_entered, mut value) = (self.context.enter()?, 0);
        // SAFETY: the function stays loaded, and the pointer is valid.
        unsafe { call!(cuFuncGetAttribute(&mut value, attribute, self.handle())) }.map(|()| value as usize)
    }

    fn set(&self, attribute: sys::CUfunction_attribute, value: usize) -> Result<()> {
        // SAFETY: the function stays loaded.
        unsafe { call!(cuFuncSetAttribute(self.handle(), attribute, value as i32)) }
    }
}
