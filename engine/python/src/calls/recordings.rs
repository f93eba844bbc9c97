//! From a cell and its arguments to a loop and its inputs.

use std::num::NonZeroUsize;
use std::sync::Arc;

use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::PyFunction;

use super::reads::{Reads, no_value};
use crate::cache::Cache;
use crate::key::Key;
use crate::loops::{Launch, Loop};
use crate::pytorch::{self, Tensors};

const MOST_KEYS: NonZeroUsize = NonZeroUsize::new(128).unwrap();
/// For one kind of cell and one layout of its arguments.
const MOST_VARIANTS: usize = 32;

/// Remembers what a function that records cells has given, for all later calls that it also holds for.
#[pyclass(frozen)]
pub struct Recordings {
    record: Py<PyAny>,
    known: Cache<Variants>,
}

struct Variants {
    newest_first: Vec<Arc<(Py<PyAny>, Route)>>,
    /// The key has their addresses, which nothing else may get.
    _kinds: [Py<PyAny>; 2],
}

/// `Recording` of `torch/_recordings.py`.
#[derive(FromPyObject)]
struct Recording<'py> {
    #[pyo3(attribute("loop"))]
    looped: Bound<'py, PyAny>,
    inputs: Tensors<'py>,
    route: Option<Route>,
}

/// `Route` of `torch/_recordings.py`.
#[derive(FromPyObject)]
struct Route {
    guard: Py<Reads>,
    recipe: Recipe,
    batches: Py<PyAny>,
    convert: Option<Py<PyAny>>,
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

    /// Queues the loop that [`Self::find`] gives, and returns it too.
    #[pyo3(signature = (cell, form, batch, sequences, states, /))]
    fn launch<'py>(
        &self,
        cell: &Bound<'py, PyAny>,
        form: &Bound<'py, PyAny>,
        batch: usize,
        sequences: Tensors<'py>,
        states: Tensors<'py>,
    ) -> PyResult<(Bound<'py, PyAny>, Launch<'py>)> {
        let (looped, inputs) = self.find(cell, form, batch, sequences, states)?;
        let native = looped.getattr(intern!(cell.py(), "native"))?.cast_into::<Loop>()?;
        Ok((looped, native.get().launch(cell.py(), batch, inputs)?))
    }

    /// The cell's loop and its inputs, after recording the cell if no earlier recording holds.
    ///
    /// Calls with equal `form`s must give the very same object. It stands for all of a call but its tensors.
    #[pyo3(signature = (cell, form, batch, sequences, states, /))]
    fn find<'py>(
        &self,
        cell: &Bound<'py, PyAny>,
        form: &Bound<'py, PyAny>,
        batch: usize,
        sequences: Tensors<'py>,
        states: Tensors<'py>,
    ) -> PyResult<(Bound<'py, PyAny>, Tensors<'py>)> {
        let (py, mut key) = (cell.py(), Key::default());
        let kind = match cell.cast_exact::<PyFunction>() {
            Ok(function) => function.getattr(intern!(py, "__code__"))?,
            Err(_) => cell.get_type().into_any(),
        };
        [kind.as_ptr().addr(), form.as_ptr().addr(), sequences.len()]
            .into_iter()
            .for_each(|word| key.add(word));
        pytorch::settings(py)?.into_iter().for_each(|word| key.add(word));
        sequences.iter().for_each(|sequence| key.add_batched(sequence, 1, batch));
        states.iter().for_each(|state| key.add_batched(state, 0, batch));

        let known = self.known.get(key.words());
        let variants = known.iter().flat_map(|known| &known.newest_first);
        for (looped, route) in variants.clone().map(Arc::as_ref) {
            if let Some(inputs) = route.inputs(cell, batch, sequences.iter().chain(&states))? {
                return Ok((looped.bind(py).clone(), inputs));
            }
        }
        let Recording { looped, inputs, route } =
            self.record.bind(py).call1((cell, form, batch, sequences, states))?.extract()?;
        let newest = route.map(|route| Arc::new((looped.clone().unbind(), route)));
        let newest_first = newest.into_iter().chain(variants.cloned()).take(MOST_VARIANTS).collect();
        self.known
            .insert(key.words(), Variants { newest_first, _kinds: [kind.unbind(), form.clone().unbind()] });
        Ok((looped, inputs))
    }
}

impl Route {
    /// The loop's inputs, unless the cell might now do something else.
    fn inputs<'a, 'py: 'a>(
        &self,
        cell: &Bound<'py, PyAny>,
        batch: usize,
        given: impl Iterator<Item = &'a Bound<'py, PyAny>>,
    ) -> PyResult<Option<Tensors<'py>>> {
        let py = cell.py();
        if !self.batches.bind(py).get_item(batch)?.is_truthy()? {
            return Ok(None);
        }
        let Some(seen) = self.guard.try_borrow(py)?.repeat(cell)? else { return Ok(None) };
        let tensors: Tensors = given.cloned().chain(seen).collect();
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
