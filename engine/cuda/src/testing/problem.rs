//! Graphs with their inputs, held to the compiler's plain definition.

use std::ops::Deref;

use ritornello_compiler::schedule;
use ritornello_core::Result;
use ritornello_core::device::KernelReport;
use ritornello_ir::kernel::Program;
use ritornello_ir::{Array, DType, Value};
pub use ritornello_problems::relative_error;

use super::Run;
use crate::Cuda;

/// A problem that can be run on a GPU.
#[derive(Default)]
pub struct Problem(ritornello_problems::Problem);

impl Deref for Problem {
    type Target = ritornello_problems::Problem;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl Problem {
    pub fn program<'g>(&'g self, outputs: &[Value<'g>]) -> Result<Program> {
        self.graph.take_error()?;
        Ok(schedule(&self.graph, outputs)?)
    }

    /// As [`Run::new`].
    pub fn load<'g>(&'g self, cuda: &Cuda, outputs: &[Value<'g>], shift: usize) -> Result<Run> {
        let types: Vec<_> = outputs.iter().map(|output| output.ty()).collect();
        Run::new(cuda, &self.program(outputs)?, &self.inputs(), &types, shift)
    }

    /// Asserts the outputs on a GPU, aligned and not, and that a graph's replays give the same bits.
    pub fn assert_agrees<'g>(&'g self, cuda: &Cuda, outputs: &[Value<'g>]) -> Result<Vec<KernelReport>> {
        let expected =
            outputs.iter().map(|&output| Ok(self.expected(output)?)).collect::<Result<Vec<_>>>()?;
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
