//! Graphs with their inputs, held to the compiler's plain definition.

use std::cell::RefCell;

use ritornello_compiler::{evaluate, schedule};
use ritornello_core::Result;
use ritornello_core::device::KernelReport;
use ritornello_ir::graph::Op;
use ritornello_ir::kernel::Program;
use ritornello_ir::{Array, DType, Graph, Scalar, Value, philox};

use super::Run;
use crate::Cuda;

#[derive(Default)]
pub struct Problem {
    pub graph: Graph,
    inputs: RefCell<Vec<Array>>,
}

impl Problem {
    /// An input of given values.
    pub fn input(&self, array: Array) -> Value<'_> {
        let (mut inputs, ty) = (self.inputs.borrow_mut(), array.ty().clone());
        inputs.push(array);
        self.graph.add(Op::Input { index: inputs.len() - 1, constant: false }, &[], ty)
    }

    /// An input of random values between `-scale` and `scale`.
    pub fn random(&self, dtype: DType, shape: &[usize], scale: f64) -> Value<'_> {
        let (draw, count) = (self.inputs.borrow().len() as u64, shape.iter().product::<usize>() as u64);
        let value = |index| Scalar::Float(scale * (2.0 * f64::from(philox::uniform(1, draw, index)) - 1.0));
        self.input(Array::from_scalars(dtype, shape, (0..count).map(value)).unwrap())
    }

    pub fn inputs(&self) -> Vec<Array> {
        self.inputs.borrow().clone()
    }

    pub fn program<'g>(&'g self, outputs: &[Value<'g>]) -> Result<Program> {
        self.graph.take_error()?;
        Ok(schedule(&self.graph, outputs)?)
    }

    /// As [`Run::new`].
    pub fn load<'g>(&'g self, cuda: &Cuda, outputs: &[Value<'g>], shift: usize) -> Result<Run> {
        let types: Vec<_> = outputs.iter().map(|output| output.ty()).collect();
        Run::new(cuda, &self.program(outputs)?, &self.inputs.borrow(), &types, shift)
    }

    /// What an output should be.
    pub fn expected(&self, output: Value<'_>) -> Result<Array> {
        Ok(evaluate(output, &|index| self.inputs.borrow().get(index).cloned())?)
    }

    /// Asserts the outputs on a GPU, aligned and not, and that a graph's replays give the same bits.
    pub fn assert_agrees<'g>(&'g self, cuda: &Cuda, outputs: &[Value<'g>]) -> Result<Vec<KernelReport>> {
        let expected = outputs.iter().map(|&output| self.expected(output)).collect::<Result<Vec<_>>>()?;
        let mut reports = Vec::new();
        for shift in [0, 1] {
            let mut run = self.load(cuda, outputs, shift)?;
            let first = run.outputs()?;
            reports = run.executable.describe();
            let methods: Vec<_> = reports.iter().map(|report| [&report.method, &report.detail]).collect();
            assert_close(&first, &expected, &format!("{methods:?}, shifted by {shift}"));
            for _ in 0..2 {
                assert!(run.outputs()? == first, "a replay of {methods:?} gave other bits");
            }
            assert_eq!(run.executable.take_fault(), None);
        }
        Ok(reports)
    }
}

/// Asserts that each output is within its type's tolerance.
pub fn assert_close(outputs: &[Array], expected: &[Array], method: &str) {
    for (index, (got, want)) in outputs.iter().zip(expected).enumerate() {
        let error = relative_error(got, want);
        assert!(
            error <= tolerance(want.dtype()),
            "output {index} of {method} is off by {error:e}: {got:?}, not {want:?}"
        );
    }
}

fn tolerance(dtype: DType) -> f64 {
    match dtype {
        DType::F64 => 1e-12,
        DType::F32 => 1e-5,
        DType::F16 => 3e-3,
        DType::BF16 => 3e-2,
        _ => 0.0,
    }
}

/// In the 2-norm. Integers, infinities and NaN must match exactly, or the error is infinite.
pub fn relative_error(got: &Array, want: &Array) -> f64 {
    let (mut difference, mut norm) = (0.0, f64::MIN_POSITIVE);
    for pair in got.scalars().zip(want.scalars()) {
        match pair {
            (Scalar::Float(got), Scalar::Float(want)) if want.is_finite() => {
                difference += (got - want).powi(2);
                norm += want * want;
            }
            (got, want) if got == want || (got.to_f64().is_nan() && want.to_f64().is_nan()) => {}
            _ => return f64::INFINITY,
        }
    }
    (difference / norm).sqrt()
}
