//! A captured step as a loop over PyTorch's tensors, for any length and batch size.

mod bound;
mod directions;
mod program;
mod runner;
mod split;

use std::num::NonZeroUsize;
use std::sync::Arc;

use pyo3::prelude::*;
use ritornello_core::device::Place;
use ritornello_cpu::SharedWeights;

use self::bound::BoundStep;
use self::program::ALIGNMENT;
pub use self::program::{Program, Run};
use self::runner::Target;
use crate::cache::Cache;
use crate::key::Key;
use crate::openmp::OpenMp;
use crate::pytorch::{Tensors, is_batch_major, is_grad_enabled, laid_out, length, requires_grad};
use crate::{device_named, exception, released};

/// On the CPU each program keeps its kernels' working memory, and on a GPU no memory at all.
const CPU_PROGRAMS: NonZeroUsize = NonZeroUsize::new(8).unwrap();
const GPU_PROGRAMS: NonZeroUsize = NonZeroUsize::new(512).unwrap();
const BOUND_STEPS: NonZeroUsize = NonZeroUsize::new(128).unwrap();

/// A program, the inputs as it read them, and its run.
pub type Launch<'py> = (Py<Program>, Tensors<'py>, Run<'py>);

/// `Options` of `torch/_operator/kernels.py`.
#[derive(Clone, Copy, FromPyObject)]
pub struct Options {
    live: bool,
    reset: bool,
    reverse: bool,
    bidirectional: bool,
    from_zeros: bool,
    stacked_states: bool,
    tf32: bool,
}

/// A step in its text form, and the programs that it has been compiled to.
#[pyclass(frozen)]
pub struct Loop {
    text: String,
    place: Place,
    options: Options,
    /// Gives a random loop its last input.
    seed: Option<Py<PyAny>>,
    /// By batch size and the inputs that need a gradient.
    steps: Cache<BoundStep>,
    /// By those, the length, the inputs that are batch-major, and on a CPU the number of threads.
    programs: Cache<Py<Program>>,
    /// For the forward programs, and for the backward ones.
    weights: [SharedWeights; 2],
}

#[pymethods]
impl Loop {
    #[new]
    fn new(text: String, device: &str, options: Options, seed: Option<Py<PyAny>>) -> PyResult<Self> {
        let place = device_named(device).map_err(exception)?;
        let programs = Cache::new(if place == Place::Cpu { CPU_PROGRAMS } else { GPU_PROGRAMS });
        Ok(Self {
            text,
            place,
            options,
            seed,
            steps: Cache::new(BOUND_STEPS),
            programs,
            weights: Default::default(),
        })
    }

    /// Queues the loop on its sequences, masks, first states and weights.
    pub fn launch<'py>(&self, py: Python<'py>, batch: usize, tensors: Tensors<'py>) -> PyResult<Launch<'py>> {
        let (steps, mut key) = (tensors.first().map_or(Ok(0), length)?, Key::default());
        key.add(batch);
        if is_grad_enabled(py)? {
            for (index, input) in tensors.iter().enumerate() {
                if requires_grad(input)? {
                    key.add(index);
                }
            }
        }
        let step = self.bound(py, key.words())?;
        let mut batch_major = step.readable_in_place(self.place, steps).to_vec();
        batch_major.retain(|&index| tensors.get(index).is_some_and(is_batch_major));
        let program = self.compiled(py, key.words(), steps, &batch_major)?;
        let mut inputs = laid_out(tensors, &batch_major)?;
        inputs.extend(self.seed.as_ref().map(|seed| seed.bind(py).call0()).transpose()?);
        let run = program.get().run(py, &inputs, None)?;
        Ok((program, inputs, run))
    }

    /// The program that tapes for the gradients of the `wanted` inputs, which are in ascending order. They
    /// are contiguous.
    fn program(
        &self,
        py: Python<'_>,
        steps: usize,
        batch: usize,
        wanted: Vec<usize>,
    ) -> PyResult<Py<Program>> {
        self.compiled(py, &[&[batch], &wanted[..]].concat(), steps, &[])
    }

    /// The `a` and `b` for which its tape takes at most `a * steps + b` bytes. This compiles nothing.
    fn tape_bound(&self, py: Python<'_>, batch: usize, wanted: Vec<usize>) -> PyResult<(usize, usize)> {
        let step = self.bound(py, &[&[batch], &wanted[..]].concat())?;
        let [none, one] = released(py, || Ok([step.tape_sizes(0)?, step.tape_sizes(1)?]))?;
        let fixed: usize = none.iter().sum();
        Ok((one.iter().sum::<usize>() - fixed, fixed + ALIGNMENT * one.len()))
    }
}

impl Loop {
    /// The program for a length, and for the step that the words name.
    fn compiled(
        &self,
        py: Python<'_>,
        words: &[usize],
        steps: usize,
        batch_major: &[usize],
    ) -> PyResult<Py<Program>> {
        let (team, mut key) = (OpenMp::current(py)?, Key::default());
        let threads = if self.place == Place::Cpu { team.threads } else { 0 };
        [words, &[steps, threads], batch_major].into_iter().for_each(|list| key.add_list(list));
        let compile = || {
            let (place, tf32) = (self.place, self.options.tf32);
            let targets = self.weights.clone().map(|weights| Target { place, tf32, team, weights });
            Py::new(py, Program::new(py, self.bound(py, words)?, steps, batch_major, targets)?)
        };
        Ok(self.programs.get_or_make(key.words(), compile)?.clone_ref(py))
    }

    /// The step for a batch size, which is the first word, and for the gradients that the others name.
    fn bound(&self, py: Python<'_>, words: &[usize]) -> PyResult<Arc<BoundStep>> {
        let bind = || {
            let chunking = runner::chunking(self.place, self.options.tf32)?;
            Ok(BoundStep::new(&self.text, words[0], self.options, chunking, &words[1..])?)
        };
        self.steps.get_or_make(words, || released(py, bind))
    }
}
