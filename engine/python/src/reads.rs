//! The inner loop of the guard in `torch/_guard.py`, which every call of a cell runs before its launch.

use pyo3::exceptions::PyIndexError;
use pyo3::prelude::*;

/// A way from one object to others, with what was found there the first time.
///
/// Values go by their index: the root is 0, and each read gives the next.
#[pyclass(frozen)]
pub struct Reads {
    /// An earlier value, and a function of it.
    reads: Vec<(usize, Py<PyAny>)>,
    types: Vec<Py<PyAny>>,
    pinned: Vec<(usize, Py<PyAny>)>,
    aliases: Vec<(usize, usize)>,
    wanted: Vec<usize>,
}

#[pymethods]
impl Reads {
    #[new]
    fn new(
        reads: Vec<(usize, Py<PyAny>)>,
        types: Vec<Py<PyAny>>,
        pinned: Vec<(usize, Py<PyAny>)>,
        aliases: Vec<(usize, usize)>,
        wanted: Vec<usize>,
    ) -> Self {
        Self { reads, types, pinned, aliases, wanted }
    }

    /// The wanted values, if all have their types, pinned ones equal their pins, and aliases are one object.
    fn repeat<'py>(&self, root: Bound<'py, PyAny>) -> PyResult<Option<Vec<Bound<'py, PyAny>>>> {
        let (py, mut values) = (root.py(), Vec::with_capacity(self.types.len()));
        values.push(root);
        for (source, read) in &self.reads {
            values.push(read.bind(py).call1((at(&values, *source)?,))?);
        }
        if !values.iter().zip(&self.types).all(|(value, ty)| value.get_type_ptr().cast() == ty.as_ptr()) {
            return Ok(None);
        }
        for (index, pin) in &self.pinned {
            let value = at(&values, *index)?;
            if !value.is(pin) && !value.eq(pin)? {
                return Ok(None);
            }
        }
        for &(first, second) in &self.aliases {
            if !at(&values, first)?.is(at(&values, second)?) {
                return Ok(None);
            }
        }
        self.wanted.iter().map(|&index| at(&values, index).cloned()).collect::<PyResult<_>>().map(Some)
    }
}

fn at<T>(values: &[T], index: usize) -> PyResult<&T> {
    values.get(index).ok_or_else(|| PyIndexError::new_err(format!("no read has given value {index}")))
}
