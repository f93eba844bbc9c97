//! Internal to Ritornello: the CUDA device.
//!
//! Kernels are generated as CUDA C ([`codegen`]), compiled by NVRTC and cached ([`compile`]), and launched
//! through the [`driver`]. NVIDIA's [`libraries`] load on first use, so nothing here needs them to build.

mod architecture;
mod chunked;
pub mod codegen;
pub mod compile;
mod device;
mod diagnosis;
pub mod driver;
mod executable;
pub mod kernels;
pub mod libraries;
mod options;
mod persistent;
#[cfg(test)]
mod testing;
mod tile;
mod worker;

pub use architecture::Architecture;
pub use device::Cuda;
pub use diagnosis::{Diagnosis, diagnose};
pub use driver::Limits;
pub use options::{CudaOptions, Schedule};

/// Locks a cache, which stays consistent even if a thread panicked while holding it.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
