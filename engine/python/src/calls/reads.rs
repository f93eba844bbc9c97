//! The inner loop of the guard in `torch/_guard`, which every call of a cell runs.

use std::ptr::null_mut;

use pyo3::exceptions::{PyException, PyIndexError};
use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyString};

use crate::key::Key;
use crate::pytorch::Tensors;

/// A way from one object to others, with what was found there the first time.
///
/// Values go by their index: the root is 0, and each read gives the next.
#[pyclass]
#[derive(Default)]
pub struct Reads {
    entries: Vec<Entry>,
}

struct Entry {
    /// An earlier value.
    about: usize,
    action: Action,
}

enum Action {
    Read(Read),
    Expect(Expectation),
}

enum Read {
    Attribute(Py<PyString>),
    Item(Py<PyAny>),
    Call(Py<PyAny>),
    Constant(Py<PyAny>),
}

enum Expectation {
    HasType(Py<PyAny>),
    Equals(Py<PyAny>),
    Is(usize),
    IsFalse,
    HasKeys(Box<[Py<PyAny>]>),
    IsTensor(Box<[usize]>),
}

#[pymethods]
impl Reads {
    #[new]
    fn new() -> Self {
        Self::default()
    }

    fn read_attribute(&mut self, of: usize, name: Bound<'_, PyString>) -> PyResult<()> {
        // Python caches where an attribute lies only for a name that is interned.
        self.read(of, Read::Attribute(PyString::intern(name.py(), name.to_str()?).unbind()));
        Ok(())
    }

    fn read_item(&mut self, of: usize, key: Py<PyAny>) {
        self.read(of, Read::Item(key));
    }

    fn read_result(&mut self, of: usize, function: Py<PyAny>) {
        self.read(of, Read::Call(function));
    }

    fn read_constant(&mut self, value: Py<PyAny>) {
        self.read(0, Read::Constant(value));
    }

    fn expect_type(&mut self, at: usize, kind: Py<PyAny>) {
        self.expect(at, Expectation::HasType(kind));
    }

    fn expect_equal(&mut self, at: usize, value: Py<PyAny>) {
        self.expect(at, Expectation::Equals(value));
    }

    fn expect_same(&mut self, at: usize, other: usize) {
        self.expect(at, Expectation::Is(other));
    }

    fn expect_false(&mut self, at: usize) {
        self.expect(at, Expectation::IsFalse);
    }

    /// A `dict` that has these keys in this order.
    fn expect_keys(&mut self, at: usize, keys: Vec<Py<PyAny>>) {
        self.expect(at, Expectation::HasKeys(keys.into()));
    }

    /// A tensor that is laid out like this one.
    fn expect_tensor(&mut self, at: usize, like: &Bound<'_, PyAny>) {
        self.expect(at, Expectation::IsTensor(Key::of_layout(like).words().into()));
    }

    /// The expected tensors, if every read succeeds and all is as expected.
    #[pyo3(signature = (root, /))]
    pub fn repeat<'py>(&self, root: &Bound<'py, PyAny>) -> PyResult<Option<Tensors<'py>>> {
        let (py, mut values) = (root.py(), Vec::with_capacity(self.entries.len()));
        values.push(root.clone());
        let mut reading = Reading { py, values, tensors: Vec::with_capacity(8) };
        for entry in &self.entries {
            match reading.take(entry) {
                Ok(true) => {}
                Err(error) if !error.is_instance_of::<PyException>(py) => return Err(error),
                Ok(false) | Err(_) => return Ok(None),
            }
        }
        Ok(Some(reading.tensors))
    }
}

impl Reads {
    fn read(&mut self, about: usize, read: Read) {
        self.entries.push(Entry { about, action: Action::Read(read) });
    }

    fn expect(&mut self, about: usize, expectation: Expectation) {
        self.entries.push(Entry { about, action: Action::Expect(expectation) });
    }
}

/// What a repeat of [`Reads`] has found so far.
struct Reading<'py> {
    py: Python<'py>,
    values: Vec<Bound<'py, PyAny>>,
    tensors: Tensors<'py>,
}

impl<'py> Reading<'py> {
    fn take(&mut self, entry: &Entry) -> PyResult<bool> {
        let value = self.value(entry.about)?;
        Ok(match &entry.action {
            Action::Read(read) => {
                self.values.push(match read {
                    Read::Attribute(name) => value.getattr(name)?,
                    Read::Item(key) => value.get_item(key)?,
                    Read::Call(function) => function.bind(self.py).call1((value,))?,
                    Read::Constant(constant) => constant.bind(self.py).clone(),
                });
                true
            }
            Action::Expect(expectation) => match expectation {
                Expectation::HasType(class) => value.get_type_ptr().cast() == class.as_ptr(),
                Expectation::Equals(expected) => is_equal(value, expected)?,
                Expectation::Is(other) => value.is(self.value(*other)?),
                Expectation::IsFalse => !value.is_truthy()?,
                Expectation::HasKeys(keys) => has_keys(value.cast_exact()?, keys)?,
                Expectation::IsTensor(layout) => {
                    let is_alike = Key::of_layout(value).words() == &**layout;
                    self.tensors.push(value.clone());
                    is_alike
                }
            },
        })
    }

    fn value(&self, index: usize) -> PyResult<&Bound<'py, PyAny>> {
        self.values.get(index).ok_or_else(|| no_value(index))
    }
}

pub fn no_value(index: usize) -> PyErr {
    PyIndexError::new_err(format!("there is no value {index}"))
}

fn is_equal(value: &Bound<'_, PyAny>, expected: &Py<PyAny>) -> PyResult<bool> {
    Ok(value.is(expected) || value.eq(expected)?)
}

/// Keys are nearly always the very same objects, and then their memory is not touched.
fn has_keys(dict: &Bound<'_, PyDict>, keys: &[Py<PyAny>]) -> PyResult<bool> {
    let (mut position, mut key) = (0, null_mut());
    for expected in keys {
        // SAFETY: it is a dict, the pointers are valid, and any position is allowed.
        if unsafe { ffi::PyDict_Next(dict.as_ptr(), &mut position, &mut key, null_mut()) } == 0 {
            return Ok(false);
        }
        // SAFETY: the dict holds the key, and no Python has run since it gave it.
        if key != expected.as_ptr() && !unsafe { Bound::from_borrowed_ptr(dict.py(), key) }.eq(expected)? {
            return Ok(false);
        }
    }
    Ok(dict.len() == keys.len())
}
