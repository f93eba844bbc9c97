//! `ritornello._native`, the private half of the Python package. `_native.pyi` has its signatures.

mod allocator;
mod blobs;
mod cache;
mod calls;
mod capture;
mod dlpack;
mod gil;
mod key;
mod lock;
mod loops;
mod nets;
mod openmp;
mod pytorch;

use pyo3::exceptions::{PyMemoryError, PyRuntimeError};
use pyo3::prelude::*;
use ritornello::{Device, ErrorKind};

use gil::released;
use lock::{Lock, locked};

pyo3::create_exception!(
    ritornello,
    Error,
    PyRuntimeError,
    "The engine refused a net or an array, or a device failed."
);

fn exception(error: ritornello::Error) -> PyErr {
    match error.kind() {
        ErrorKind::OutOfMemory => PyMemoryError::new_err(error.to_string()),
        _ => Error::new_err(error.to_string()),
    }
}

fn device_named(name: &str) -> ritornello::Result<Device> {
    name.parse().map_err(|expected| ritornello::Error::invalid(format_args!("{expected}, but got {name:?}")))
}

#[pymodule]
fn _native(module: &Bound<'_, PyModule>) -> PyResult<()> {
    ritornello_core::interrupt::install(gil::poll_signals);
    lock::count_forks(module.py())?;
    module.add("Error", module.py().get_type::<Error>())?;
    module.add_class::<dlpack::Export>()?;
    module.add_class::<nets::Net>()?;
    module.add_class::<nets::Stream>()?;
    module.add_class::<loops::Loop>()?;
    module.add_class::<loops::Program>()?;
    module.add_class::<calls::Reads>()?;
    module.add_class::<calls::Recordings>()?;
    module.add_function(wrap_pyfunction!(pytorch::allows_tf32, module)?)?;
    module.add_function(wrap_pyfunction!(nets::write_net, module)?)
}
