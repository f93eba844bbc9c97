//! Finding cuDNN, and calling it.

use std::ffi::CStr;
use std::sync::LazyLock;

use cudarc::cudnn::sys::{self, cudnnStatus_t};
use ritornello_core::{Error, ErrorKind, Result};
use ritornello_cuda::libraries::{self, Library, Version};

/// Loads cuDNN, once for the process. Declines if it is absent or unfit, and says how to mend that.
pub fn version() -> Result<Version> {
    static LOADED: LazyLock<Result<Version>> = LazyLock::new(load);
    LOADED.clone()
}

/// `cudarc` panics over a missing library, so nothing else calls into it before this has succeeded.
fn load() -> Result<Version> {
    let driver = Library::Driver.load().ok().map(|driver| driver.version.major);
    let fail = |problem: &str| {
        let wheel = format!("nvidia-cudnn-cu{}", driver.unwrap_or(13).min(13));
        Error::declined(format_args!("cuDNN {problem}; for the CUDNN engine, run `pip install {wheel}`"))
    };
    // SAFETY: opening runs the initialisers of NVIDIA's library, which ask nothing of the caller. The two
    // functions are in every release.
    let (number, cuda) = unsafe {
        if !sys::is_culib_present() {
            // Once it is open under its full path, the loader knows it by name.
            let mut paths = libraries::folders().into_iter().map(|folder| folder.join("libcudnn.so.9"));
            std::mem::forget(paths.find_map(|path| libloading::Library::new(path).ok()));
        }
        if !sys::is_culib_present() {
            return Err(fail("was not found"));
        }
        (sys::cudnnGetVersion() as u32, sys::cudnnGetCudartVersion() as u32 / 1000)
    };
    let version = Version { major: number / 10_000, minor: number % 10_000 / 100 };
    // The loader's choice cannot be overruled, so installing another is not enough.
    let fail =
        |problem: String| fail(&format!("{problem}, and hides any other while the loader finds it first"));
    if version.major != 9 {
        return Err(fail(format!("has the version number {number}, but release 9 is needed")));
    }
    if driver.is_some_and(|driver| cuda > driver) {
        return Err(fail(format!("is for CUDA {cuda}, which the driver does not run")));
    }
    Ok(version)
}

/// Calls a cuDNN function, and turns its status into a result.
macro_rules! call {
    ($function:ident($($argument:expr),* $(,)?)) => {
        $crate::library::check(cudarc::cudnn::sys::$function($($argument),*), stringify!($function))
    };
}
pub(crate) use call;

pub(crate) fn check(status: cudnnStatus_t, function: &str) -> Result<()> {
    let kind = match status {
        cudnnStatus_t::CUDNN_STATUS_SUCCESS => return Ok(()),
        cudnnStatus_t::CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED => ErrorKind::OutOfMemory,
        // The thousands of a status are its category.
        _ if status as u32 / 1000 == cudnnStatus_t::CUDNN_STATUS_NOT_SUPPORTED as u32 / 1000 => {
            ErrorKind::Declined
        }
        _ => ErrorKind::Device,
    };
    let mut detail = [0u8; 512];
    // SAFETY: cuDNN gives a static string for any status, and keeps this thread's last message within the buffer.
    let name = unsafe {
        sys::cudnnGetLastErrorString(detail.as_mut_ptr().cast(), detail.len());
        CStr::from_ptr(sys::cudnnGetErrorString(status)).to_string_lossy()
    };
    let detail = CStr::from_bytes_until_nul(&detail).unwrap_or_default().to_string_lossy();
    Err(Error::new(kind, format!("{function} failed with {name}. {detail}").trim_end()))
}

/// An object of cuDNN's, destroyed once.
pub(crate) struct Owned<T> {
    pub raw: *mut T,
    destroy: unsafe fn(*mut T) -> cudnnStatus_t,
}

// SAFETY: cuDNN's objects may move between threads, as long as one thread uses them at a time.
unsafe impl<T> Send for Owned<T> {}

impl<T> Owned<T> {
    /// Makes an object that has yet to be set.
    ///
    /// # Safety
    /// cuDNN is loaded, and the two functions are its pair for `T`.
    pub unsafe fn new(
        create: unsafe fn(*mut *mut T) -> cudnnStatus_t,
        destroy: unsafe fn(*mut T) -> cudnnStatus_t,
    ) -> Result<Self> {
        let mut raw = std::ptr::null_mut();
        // SAFETY: cuDNN is loaded, and `create` only writes a pointer to `raw`.
        check(unsafe { create(&mut raw) }, "creating an object of cuDNN's")?;
        Ok(Self { raw, destroy })
    }
}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: the object is ours.
        let _ = unsafe { (self.destroy)(self.raw) };
    }
}
