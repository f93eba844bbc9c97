//! Writes each matrix of a step as a sum of terms.

use std::rc::Rc;

use foldhash::HashMap;
use ritornello_ir::graph::{NodeId, Op};
use ritornello_ir::{Function, Layout, Reduction, Value, inverse_order};

use super::terms::{Term, product};
use super::views::{self, Axis};
use crate::loops::{Refusal, Result};

/// The most vectors that one product may write or read.
pub const MOST_VECTORS: usize = 4;
const MOST_TERMS: usize = 64;
/// How far below a matrix with no state its vectors are looked for.
const MOST_DEPTH: usize = 32;

/// A value that has an element for each of a state's, and depends on it.
pub struct Matrix<'g> {
    pub terms: Vec<Term<'g>>,
    pub frame: Layout,
}

#[derive(Default)]
pub struct Matrices<'g>(HashMap<NodeId, Option<Rc<Matrix<'g>>>>);

impl<'g> Matrices<'g> {
    pub fn define(&mut self, value: Value<'g>, terms: Vec<Term<'g>>, frame: &Layout) {
        self.0.insert(value.id(), Some(Rc::new(Matrix { terms, frame: frame.clone() })));
    }

    /// The value as a matrix, unless it only depends on states through reads. Sums over matrices must be gone.
    pub fn of(&mut self, value: Value<'g>) -> Result<Option<Rc<Matrix<'g>>>> {
        if let Some(known) = self.0.get(&value.id()) {
            return Ok(known.clone());
        }
        let inputs = value.inputs().into_iter().map(|input| self.of(input)).collect::<Result<Vec<_>>>()?;
        let matrix =
            inputs.into_iter().flatten().next().map(|input| self.derive(value, &input)).transpose()?;
        Ok(self.0.entry(value.id()).or_insert(matrix.map(Rc::new)).clone())
    }

    /// A value that must be no matrix.
    pub fn vector(&mut self, value: Value<'g>) -> Result<Value<'g>> {
        self.of(value)?
            .map_or(Ok(value), |_| Err(Refusal::of(value.base(), "makes a matrix that leaves the step")))
    }

    /// The terms of the elements that a frame picks from any value.
    pub fn terms(&mut self, value: Value<'g>, frame: &Layout) -> Result<Vec<Term<'g>>> {
        self.expand(value, frame, MOST_DEPTH)
    }

    fn derive(&mut self, value: Value<'g>, input: &Matrix<'g>) -> Result<Matrix<'g>> {
        let (mut terms, mut frame) = (input.terms.clone(), input.frame.clone());
        let moved = || Refusal::of(value, "rearranges the matrix state");
        match value.node().op {
            Op::Reshape => {}
            Op::Permute(ref order) => {
                let places = Layout::contiguous(&value.shape()).permute(&inverse_order(order));
                frame = frame.through(&places).ok_or_else(moved)?;
            }
            Op::Apply(function) => terms = self.apply(value, function, &frame, MOST_DEPTH)?,
            _ => return Err(moved()),
        }
        Ok(Matrix { terms, frame })
    }

    fn expand(&mut self, value: Value<'g>, frame: &Layout, depth: usize) -> Result<Vec<Term<'g>>> {
        let full = || Refusal::of(value, "makes a matrix that is no sum of a few outer products");
        if let Some(matrix) = self.of(value)? {
            let transposes = || Refusal::of(value, "meets the matrix state with its axes in another order");
            return (matrix.frame == *frame).then(|| matrix.terms.clone()).ok_or_else(transposes);
        }
        if let Some(vector) = as_vector(value, frame) {
            let is_zero = vector.as_constant().is_some_and(|constant| !constant.is_true());
            return Ok(Vec::from_iter((!is_zero).then(|| Term::of_vector(vector))));
        }
        let (depth, shape) = (depth.checked_sub(1).ok_or_else(full)?, value.shape());
        // The terms of an input at one index of an axis that the value sums over, or repeats it along.
        let mut part = |input: Value<'g>, axis: usize, index: usize| {
            let layout = Layout::contiguous(&input.shape()).slice(axis, index, 1, 1).broadcast(&shape);
            self.expand(input, &frame.through(&layout).ok_or_else(full)?, depth)
        };
        let parts: Result<Vec<_>> = match value.node().op {
            Op::Apply(function) => return self.apply(value, function, frame, depth),
            Op::MatMul if value.input(0).size(-1)? <= MOST_VECTORS => {
                let (lhs, rhs, last) = (value.input(0), value.input(1), shape.len() - 1);
                let outer = |index| Ok(product(&part(lhs, last, index)?, &part(rhs, last - 1, index)?));
                (0..lhs.size(-1)?).map(outer).collect()
            }
            Op::Reduce(Reduction::Sum) => {
                let (input, count) = (value.input(0), value.input(0).count() / value.count());
                let is_summed = |&axis: &usize| shape[axis] == 1 && input.shape()[axis] == count;
                let axis =
                    (0..shape.len()).find(is_summed).filter(|_| count <= MOST_VECTORS).ok_or_else(full)?;
                (0..count).map(|index| part(input, axis, index)).collect()
            }
            _ => {
                let (input, frame) = views::descend(value, frame).ok_or_else(full)?;
                return self.expand(input, &frame, depth);
            }
        };
        Ok(parts?.concat())
    }

    fn apply(
        &mut self,
        value: Value<'g>,
        function: Function,
        frame: &Layout,
        depth: usize,
    ) -> Result<Vec<Term<'g>>> {
        let nonlinear = || Refusal::of(value, "applies a function that is not linear to a whole matrix");
        let mut operand = |index: usize| self.expand(value.input(index), frame, depth);
        let negated = |terms: Vec<Term<'g>>| terms.iter().map(Term::negated).collect::<Vec<_>>();
        let terms = match function {
            Function::Cast(to) if to.is_float() && value.input(0).dtype().is_float() => operand(0)?,
            Function::Neg => negated(operand(0)?),
            Function::Add => [operand(0)?, operand(1)?].concat(),
            Function::Sub => [operand(0)?, negated(operand(1)?)].concat(),
            Function::Mul => product(&operand(0)?, &operand(1)?),
            Function::Div => {
                let [divisor] = &operand(1)?[..] else { return Err(nonlinear()) };
                product(&operand(0)?, &[divisor.reciprocal().ok_or_else(nonlinear)?])
            }
            Function::Select => {
                let is_vector = |&gate: &Value<'g>| !(Axis::Keys.varies(gate) && Axis::Values.varies(gate));
                let gate = views::vector(value.input(0), frame).filter(is_vector);
                let gate = gate.ok_or_else(|| Refusal::of(value, "selects single elements of a matrix"))?;
                let selected =
                    |terms: Vec<Term<'g>>, gate| terms.iter().map(|x| x.selected(gate)).collect::<Vec<_>>();
                [selected(operand(1)?, gate), selected(operand(2)?, !gate)].concat()
            }
            _ => return Err(nonlinear()),
        };
        (terms.len() <= MOST_TERMS).then_some(terms).ok_or_else(nonlinear)
    }
}

/// The elements that a frame picks, if they are the same along the keys or along the values.
fn as_vector<'g>(value: Value<'g>, frame: &Layout) -> Option<Value<'g>> {
    let repeats = frame.strides.iter().rev().take(2).any(|&stride| stride == 0);
    (repeats || value.as_constant().is_some()).then(|| views::vector(value, frame))?
}
