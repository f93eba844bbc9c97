//! Thin, owning wrappers of the CUDA driver.

mod context;
mod free_list;
mod function;
mod graph;
mod limits;
mod memory;
mod profiles;
mod stream;
mod timeline;

use cudarc::driver::sys::{self, CUresult};
use ritornello_core::{Error, ErrorKind, Result};

pub use context::Context;
pub(crate) use context::{may_compile, without_compiling};
pub use function::{Function, Launch};
pub(crate) use graph::Replays;
pub use limits::Limits;
pub(crate) use memory::{FaultSlot, Pool};
pub use stream::Stream;
pub(crate) use timeline::Timeline;

use crate::libraries::Library;

/// Calls a driver function, and turns its status into a result.
macro_rules! call {
    ($function:ident($($argument:expr),* $(,)?)) => {
        $crate::driver::check(cudarc::driver::sys::$function($($argument),*), stringify!($function))
    };
}
use call;

fn check(status: CUresult, function: &str) -> Result<()> {
    status.result().map_err(|error| {
        let kind = if status == CUresult::CUDA_ERROR_OUT_OF_MEMORY {
            ErrorKind::OutOfMemory
        } else {
            ErrorKind::Device
        };
        let cause = error.error_string().map(|text| text.to_string_lossy()).unwrap_or_default();
        Error::new(kind, format_args!("{function} failed: {cause} ({status:?})"))
    })
}

/// Starts the driver, and counts the GPUs. Finding none is an error.
pub fn gpu_count() -> Result<usize> {
    Library::Driver.load()?;
    let mut count = 0;
    // SAFETY: the driver is loaded, and the pointer is valid.
    unsafe { call!(cuInit(0)).and_then(|()| call!(cuDeviceGetCount(&mut count))) }.map_err(|error| {
        Error::device(format_args!("no GPU is usable: {error}; check `nvidia-smi` and CUDA_VISIBLE_DEVICES"))
    })?;
    Ok(count as usize)
}

fn gpu(index: usize) -> Result<sys::CUdevice> {
    let count = gpu_count()?;
    if index >= count {
        return Err(Error::device(format_args!("expected a GPU index below {count}, but got cuda:{index}")));
    }
    let mut device = 0;
    // SAFETY: the pointer is valid.
    unsafe { call!(cuDeviceGet(&mut device, index as i32)) }?;
    Ok(device)
}
