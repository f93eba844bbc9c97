//! Graphs with their inputs and expected results, for the tests of each device.
#![allow(missing_docs, reason = "only tests use this")]

pub mod matrix_cells;

use std::cell::RefCell;

use ritornello_compiler::evaluate;
use ritornello_ir::graph::Op;
use ritornello_ir::{Array, DType, Graph, Result, Scalar, Value, philox};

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

    /// What an output should be, by the compiler's plain definition.
    pub fn expected(&self, output: Value<'_>) -> Result<Array> {
        evaluate(output, &|index| self.inputs.borrow().get(index).cloned())
    }

    /// Holds each result to its output's definition, within a [`relative_error`].
    pub fn assert_within<'g>(
        &'g self,
        tolerance: f64,
        outputs: &[Value<'g>],
        results: &[Array],
    ) -> Result<()> {
        // All at once, since each evaluation runs the loops again.
        let flat = outputs.iter().map(|output| output.cast(DType::F32).reshape(&[output.count()]));
        let expected = self.expected(Value::concat(&flat.collect::<Result<Vec<_>>>()?, 0)?)?;
        let mut expected = expected.scalars();
        for (index, got) in results.iter().enumerate() {
            let want =
                Array::from_scalars(DType::F32, got.shape(), expected.by_ref().take(got.ty().count()))?;
            let error = relative_error(got, &want);
            assert!(error <= tolerance, "output {index}, {}, is off by {error:e}", got.ty());
        }
        Ok(())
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
