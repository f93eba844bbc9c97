//! A loop of one length. Forward and backward are compiled apart, so that many runs can wait for their gradients.

use std::num::NonZeroUsize;
use std::sync::Arc;

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyTuple;
use ritornello_compiler::steps::Tape;
use ritornello_compiler::takes_any_strides;
use ritornello_core::device::Place;
use ritornello_core::ir::{Graph, TensorType};

use super::bound::{BoundStep, Cotangents};
use super::runner::{Argument, Runner, Target};
use super::split;
use crate::allocator::BorrowedBuffer;
use crate::cache::Cache;
use crate::pytorch::{self, Tensors, contiguous, is_batch_major, laid_out};
use crate::released;

/// As a GPU's allocator aligns, so that kernels take their widest loads.
pub(super) const ALIGNMENT: usize = 256;
const BACKWARD_PROGRAMS: NonZeroUsize = NonZeroUsize::new(4).unwrap();

/// A queued forward run's results, and its tape if it has a gradient.
pub type Run<'py> = (Tensors<'py>, Option<Bound<'py, PyAny>>);

/// Runs read and write the caller's tensors where they lie.
#[pyclass(frozen)]
pub struct Program {
    step: Arc<BoundStep>,
    steps: usize,
    place: Place,
    backward_target: Target,
    inputs: Vec<TensorType>,
    /// The inputs whose batch is their outermost axis in memory.
    batch_major: Vec<usize>,
    results: Vec<Allocation>,
    /// The parts of the tape, with their offsets in one tensor of bytes. Autograd decides where and how long that is
    /// kept, and a tensor for each part would cost more time than all the rest of a call.
    tape: Vec<(TensorType, usize)>,
    tape_bytes: usize,
    forward: Runner,
    /// By the cotangents.
    backward: Cache<Gradients>,
}

/// A tensor that each run makes.
struct Allocation {
    ty: TensorType,
    /// As [`pytorch::empty`] takes it.
    layout: Py<PyTuple>,
}

struct Gradients {
    runner: Runner,
    /// For each given input, unless it gets none.
    tensors: Vec<Option<Allocation>>,
}

impl Allocation {
    fn new(py: Python<'_>, ty: TensorType, is_stacked: bool, is_batch_major: bool) -> PyResult<Self> {
        let shape: Vec<usize> = is_stacked.then_some(1).into_iter().chain(ty.shape.clone()).collect();
        Ok(Self { layout: pytorch::dense_layout(py, ty.dtype, &shape, is_batch_major)?.unbind(), ty })
    }

    fn make<'py>(
        &self,
        py: Python<'py>,
        place: Place,
        arguments: &mut Vec<Argument>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let tensor = pytorch::empty(place, self.layout.bind(py))?;
        arguments.push(Argument::new(&BorrowedBuffer::of(tensor.clone())?, 0, &self.ty)?);
        Ok(tensor)
    }
}

impl Program {
    pub(super) fn new(
        py: Python<'_>,
        step: Arc<BoundStep>,
        steps: usize,
        batch_major: &[usize],
        [target, backward_target]: [Target; 2],
    ) -> PyResult<Self> {
        let (options, place) = (step.options, target.place);
        let (forward, inputs, mut results) = released(py, || {
            let graph = Graph::default();
            let outputs = step.forward(&graph, steps, batch_major)?;
            let types: Vec<_> = outputs.iter().map(|output| output.ty()).collect();
            let tape_bytes = types[step.result_count()..].iter().map(TensorType::bytes).sum();
            let block_bytes = split::block_bytes(&step.step, steps, tape_bytes);
            Ok((Runner::new(&graph, &outputs, &target, block_bytes)?, step.input_types(steps)?, types))
        })?;
        let taped = results.split_off(step.result_count());
        let is_stacked = |index: usize| options.stacked_states && index >= step.step.outputs().len();
        let results = results
            .into_iter()
            .enumerate()
            .map(|(index, ty)| Allocation::new(py, ty, is_stacked(index), false));
        let (results, mut tape, mut tape_bytes) = (results.collect::<PyResult<_>>()?, Vec::new(), 0);
        for ty in taped {
            let offset = tape_bytes;
            tape_bytes += ty.bytes().next_multiple_of(ALIGNMENT);
            tape.push((ty, offset));
        }
        let (batch_major, backward) = (batch_major.to_vec(), Cache::new(BACKWARD_PROGRAMS));
        Ok(Self {
            step,
            steps,
            place,
            backward_target,
            inputs,
            batch_major,
            results,
            tape,
            tape_bytes,
            forward,
            backward,
        })
    }

    /// Queues a run on inputs that are [`laid_out`] for it on this device. Without a `tape`, it makes its own.
    pub fn run<'py>(
        &self,
        py: Python<'py>,
        inputs: &Tensors<'py>,
        tape: Option<Bound<'py, PyAny>>,
    ) -> PyResult<Run<'py>> {
        pytorch::on_device(py, self.place, || {
            let (read, mut written) =
                (self.arguments(inputs)?, Vec::with_capacity(self.results.len() + self.tape.len()));
            let results = self.results.iter().map(|result| result.make(py, self.place, &mut written));
            let results = results.collect::<PyResult<_>>()?;
            let tape =
                self.step.tape.as_ref().map(|_| tape.map_or_else(|| self.new_tape(py), Ok)).transpose()?;
            tape.iter().try_for_each(|tape| self.add_tape(tape, &mut written))?;
            // SAFETY: each argument fits its type, and the outputs are new.
            unsafe { self.forward.run(py, &read, &written) }?;
            Ok((results, tape))
        })
    }

    fn arguments(&self, inputs: &Tensors<'_>) -> PyResult<Vec<Argument>> {
        let (expected, given) = (self.inputs.len(), inputs.len());
        if given != expected {
            return Err(PyValueError::new_err(format!("expected {expected} tensors, but got {given}")));
        }
        inputs
            .iter()
            .zip(&self.inputs)
            .map(|(input, ty)| Argument::new(&BorrowedBuffer::of(input.clone())?, 0, ty))
            .collect()
    }

    fn new_tape<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        let tape = pytorch::empty_bytes(py, self.place, self.tape_bytes)?;
        if self.place == Place::Cpu {
            ritornello_cpu::ask_for_huge_pages(&BorrowedBuffer::of(tape.clone())?.into_memory());
        }
        Ok(tape)
    }

    fn add_tape(&self, tape: &Bound<'_, PyAny>, arguments: &mut Vec<Argument>) -> PyResult<()> {
        let whole = BorrowedBuffer::of(tape.clone())?;
        self.tape
            .iter()
            .try_for_each(|(ty, offset)| Argument::new(&whole, *offset, ty).map(|part| arguments.push(part)))
    }

    /// The program that reads the inputs, the tape, and the cotangents.
    fn gradients(&self, py: Python<'_>, tape: &Tape, cotangents: &Cotangents) -> PyResult<Gradients> {
        let BoundStep { step, options, given, .. } = &*self.step;
        let (runner, types) = released(py, || {
            let graph = Graph::default();
            let gradients = self.step.backward(
                &graph,
                self.steps,
                &self.batch_major,
                (tape, self.tape_bytes),
                cotangents,
            )?;
            let (mut outputs, mut types) = (Vec::new(), vec![None; gradients.len()]);
            for (index, gradient) in gradients.into_iter().enumerate() {
                let Some(gradient) = gradient else { continue };
                // The layout of the input suits whatever made it, but is not worth a copy.
                let is_batch_major = self.batch_major.contains(&index) && takes_any_strides(gradient);
                outputs.push(if is_batch_major { gradient.move_axis(0, 1)? } else { gradient });
                types[index] = Some((gradient.ty(), is_batch_major));
            }
            Ok((Runner::new(&graph, &outputs, &self.backward_target, None)?, types))
        })?;
        let is_stacked = |input: usize| options.stacked_states && step.states().contains(&input);
        let tensors = given.iter().zip(types).map(|(&input, ty)| {
            ty.map(|(ty, is_batch_major)| Allocation::new(py, ty, is_stacked(input), is_batch_major))
                .transpose()
        });
        Ok(Gradients { runner, tensors: tensors.collect::<PyResult<_>>()? })
    }
}

#[pymethods]
impl Program {
    /// `None` if no gradient can reach an input that wants one.
    #[getter]
    fn tape_bytes(&self) -> Option<usize> {
        self.step.tape.as_ref().map(|_| self.tape_bytes)
    }

    /// Queues a run, and returns its results. `tape` is a new tensor of bytes on this device.
    fn forward<'py>(&self, tape: Bound<'py, PyAny>, inputs: Tensors<'py>) -> PyResult<Tensors<'py>> {
        Ok(self.run(tape.py(), &laid_out(inputs, &self.batch_major)?, Some(tape))?.0)
    }

    /// The gradient of each input of a forward run, given those of its results. `None` stands for none.
    fn backward<'py>(
        &self,
        tape: Bound<'py, PyAny>,
        inputs: Tensors<'py>,
        cotangents: Vec<Option<Bound<'py, PyAny>>>,
    ) -> PyResult<Vec<Option<Bound<'py, PyAny>>>> {
        let py = tape.py();
        let chosen =
            self.step.tape.as_ref().ok_or_else(|| PyValueError::new_err("the loop has no gradient"))?;
        // Hooks on saved tensors may have changed their strides.
        let (tape, inputs) = (contiguous(tape)?, laid_out(inputs, &self.batch_major)?);
        let mut read = self.arguments(&inputs)?;
        self.add_tape(&tape, &mut read)?;
        let (mut given, mut buffers) = (Cotangents::default(), Vec::new());
        let in_place = self.step.reads_in_place(self.place, self.steps);
        for (index, (cotangent, result)) in cotangents.into_iter().zip(&self.results).enumerate() {
            if let Some(mut cotangent) = cotangent.filter(|_| result.ty.dtype.is_float()) {
                if in_place && index < self.step.step.outputs().len() && is_batch_major(&cotangent) {
                    given.batch_major.push(index);
                } else {
                    cotangent = contiguous(cotangent)?;
                }
                read.push(Argument::new(buffers.push_mut(BorrowedBuffer::of(cotangent)?), 0, &result.ty)?);
                given.arriving.push(index);
            }
        }
        pytorch::on_device(py, self.place, || {
            let gradients =
                self.backward.get_or_make(given.key().words(), || self.gradients(py, chosen, &given))?;
            let mut written = Vec::with_capacity(inputs.len());
            let mut make = |tensor: &Allocation| tensor.make(py, self.place, &mut written);
            let tensors = gradients
                .tensors
                .iter()
                .map(|x| x.as_ref().map(&mut make).transpose())
                .collect::<PyResult<_>>()?;
            // SAFETY: each argument fits its type, and the outputs are new.
            unsafe { gradients.runner.run(py, &read, &written) }?;
            Ok(tensors)
        })
    }

    fn explain(&self, py: Python<'_>) -> PyResult<String> {
        self.forward.explain(py, self.tape_bytes)
    }
}
