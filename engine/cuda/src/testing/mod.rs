//! What the tests of every kernel and schedule share.

pub mod cells;
#[cfg(target_os = "linux")]
mod host;
mod problem;
mod run;

use std::cell::Cell;
use std::io::Write;

use ritornello_ir::{DType, Function};

#[cfg(target_os = "linux")]
pub use self::host::HostKernels;
pub use self::problem::{Problem, assert_close, relative_error};
pub use self::run::Run;
use crate::libraries::Library;
use crate::{Architecture, Cuda, CudaOptions, Schedule, driver};

/// Says that a test was skipped, past the harness's capture of output. Fails instead if `variable` is set.
fn skip(variable: &str, reason: &ritornello_core::Error) {
    thread_local!(static SAID: Cell<bool> = const { Cell::new(false) });
    assert!(std::env::var_os(variable).is_none(), "{variable} is set, but {reason}");
    if !SAID.replace(true) {
        let thread = std::thread::current();
        writeln!(std::io::stderr(), "skipped in {}: {reason}", thread.name().unwrap_or("a test")).unwrap();
    }
}

/// The first GPU. If there is none, the test is reported as skipped.
pub fn gpu(schedule: Option<Schedule>) -> Option<Cuda> {
    driver::gpu_count().inspect_err(|error| skip("RITO_REQUIRE_GPU", error)).ok()?;
    Some(Cuda::new(CudaOptions { schedule, ..CudaOptions::default() }).unwrap())
}

/// Whether sources can be compiled. If not, the test is reported as skipped.
pub fn has_nvrtc() -> bool {
    Library::Nvrtc.load().inspect_err(|error| skip("RITO_REQUIRE_NVRTC", error)).is_ok()
}

/// Compiles a source, and fails with the compiler's log and the source if it is wrong.
pub fn assert_compiles(source: &str, architecture: Architecture) {
    match crate::compile::compile(source, architecture) {
        Ok(cubin) => assert!(cubin.starts_with(b"\x7fELF")),
        Err(error) => panic!("{error}\n{source}"),
    }
}

/// Every function with every list of operand types that it takes, and the type of its result.
pub fn signatures() -> impl Iterator<Item = (Function, Vec<DType>, DType)> {
    use Function::*;
    Function::ALL.into_iter().chain(DType::ALL.map(Cast)).flat_map(|function| {
        DType::ALL.into_iter().filter_map(move |dtype| {
            let mut types = vec![dtype; function.arity()];
            if function == Select {
                types[0] = DType::Bool;
            }
            function.result_type(&types).ok().map(|result| (function, types, result))
        })
    })
}
