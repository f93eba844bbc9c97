//! From a cell and its arguments to a loop and its inputs.

use std::num::NonZeroUsize;
use std::sync::Arc;

use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyFunction, PyString, PyTuple, PyType};

use super::cache::Cache;
use super::key::Key;
use super::programs::{Launch, Programs};
use super::reads::{Reads, no_value};
use crate::pytorch::{Tensors, autocast_types, is_grad_enabled, is_inference_mode_enabled};

const MOST_KEYS: NonZeroUsize = NonZeroUsize::new(128).unwrap();
/// For one kind of cell and one layout of its arguments.
const MOST_VARIANTS: usize = 8;

/// Remembers what a function that records cells has given, for all later calls that it also holds for.
#[pyclass(frozen)]
pub struct Recordings {
    record: Py<PyAny>,
    known: Cache<Variants>,
}

struct Variants {
    newest_first: Vec<Arc<(Route, Py<Programs>)>>,
    /// No guard of theirs has failed yet.
    is_steady: bool,
    /// The key has their addresses, which nothing else may get.
    _kinds: (Py<PyAny>, Py<PyType>),
}

/// `Recording` of `torch/_recordings.py`.
#[derive(FromPyObject)]
struct Recording<'py> {
    programs: Py<Programs>,
    inputs: Tensors<'py>,
    route: Option<Route>,
}

/// `Route` of `torch/_recordings.py`.
#[derive(FromPyObject)]
struct Route {
    guard: Py<Reads>,
    recipe: Recipe,
    convert: Option<Py<PyAny>>,
    is_pure: bool,
}

#[derive(FromPyObject)]
enum Recipe {
    Places(Vec<usize>),
    Function(Py<PyAny>),
}

#[pymethods]
impl Recordings {
    #[new]
    fn new(record: Py<PyAny>) -> Self {
        Self { record, known: Cache::new(MOST_KEYS) }
    }

    /// Queues the cell's loop, after recording the cell if no earlier recording holds.
    #[pyo3(signature = (cell, sequences, state, /))]
    fn launch<'py>(
        &self,
        cell: &Bound<'py, PyAny>,
        sequences: &Bound<'py, PyDict>,
        state: &Bound<'py, PyAny>,
    ) -> PyResult<Launch<'py>> {
        let (py, mut key) = (cell.py(), Key::default());
        let kind = match cell.cast_exact::<PyFunction>() {
            Ok(function) => function.getattr(intern!(py, "__code__"))?,
            Err(_) => cell.get_type().into_any(),
        };
        key.add(kind.as_ptr().addr());
        key.add(state.get_type_ptr().addr());
        add_modes(py, &mut key)?;
        let given = add_arguments(sequences, state, &mut key)?;
        let known = self.known.get(&key);
        let is_steady = known.as_ref().is_none_or(|known| known.is_steady);
        let variants = known.iter().flat_map(|known| &known.newest_first);
        for (route, programs) in variants.clone().map(Arc::as_ref) {
            if let Some(launch) = route.launch(programs.get(), cell, &given, is_steady)? {
                return Ok(launch);
            }
        }

        let Recording { programs, inputs, route } =
            self.record.bind(py).call1((cell, sequences, state))?.extract()?;
        let newest = route.map(|route| Arc::new((route, programs.clone_ref(py))));
        let newest_first = newest.into_iter().chain(variants.cloned()).take(MOST_VARIANTS).collect();
        let _kinds = (kind.unbind(), state.get_type().unbind());
        self.known.insert(&key, Variants { newest_first, is_steady: known.is_none(), _kinds });
        programs.get().launch(py, inputs)
    }
}

impl Route {
    /// Queues the loop, unless the cell might now do something else.
    ///
    /// A steady cell is checked while the GPU works. If it has changed after all, that one run is thrown away.
    fn launch<'py>(
        &self,
        programs: &Programs,
        cell: &Bound<'py, PyAny>,
        given: &Tensors<'py>,
        is_steady: bool,
    ) -> PyResult<Option<Launch<'py>>> {
        let py = cell.py();
        let guard = self.guard.try_borrow(py)?;
        let Some(mut reading) = guard.find_tensors(cell)? else { return Ok(None) };
        let tensors = given.iter().cloned().chain(reading.tensors.drain(..)).collect();
        let launch = || self.inputs(py, tensors)?.map(|inputs| programs.launch(py, inputs)).transpose();
        if is_steady && self.is_pure {
            let launched = launch();
            if reading.confirm()? { launched } else { Ok(None) }
        } else if reading.confirm()? {
            launch()
        } else {
            Ok(None)
        }
    }

    /// From the arguments and the tensors that the cell sees, unless the recipe now meets other layouts.
    fn inputs<'py>(&self, py: Python<'py>, tensors: Tensors<'py>) -> PyResult<Option<Tensors<'py>>> {
        let inputs: Option<Tensors> = match &self.recipe {
            Recipe::Places(places) => {
                let at = |&place| tensors.get(place).cloned().ok_or_else(|| no_value(place));
                Some(places.iter().map(at).collect::<PyResult<_>>()?)
            }
            Recipe::Function(function) => function.bind(py).call1((tensors,))?.extract()?,
        };
        match (inputs, &self.convert) {
            (Some(inputs), Some(convert)) => convert.bind(py).call1((inputs,))?.extract(),
            (inputs, _) => Ok(inputs),
        }
    }
}

/// The settings of PyTorch that a recording depends on.
fn add_modes(py: Python<'_>, key: &mut Key) -> PyResult<()> {
    key.add(is_grad_enabled(py)?);
    key.add(is_inference_mode_enabled(py)?);
    autocast_types(py)?.into_iter().for_each(|ty| key.add(ty));
    Ok(())
}

/// Adds the layouts of the sequences, for any number of steps, and of the state's parts. Returns them all.
fn add_arguments<'py>(
    sequences: &Bound<'py, PyDict>,
    state: &Bound<'py, PyAny>,
    key: &mut Key,
) -> PyResult<Tensors<'py>> {
    let mut given = Vec::with_capacity(8);
    for (name, sequence) in sequences {
        key.add_text(name.cast::<PyString>()?.to_str()?);
        key.add_layout(&sequence, 1);
        given.push(sequence);
    }
    match state.cast::<PyTuple>() {
        Ok(parts) => given.extend(parts),
        Err(_) => given.push(state.clone()),
    }
    given[sequences.len()..].iter().for_each(|part| key.add_layout(part, 0));
    Ok(given)
}
