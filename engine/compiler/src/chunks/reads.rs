//! Replaces each sum over a matrix by reads of the states, and work on vectors.

use ritornello_ir::graph::Op;
use ritornello_ir::{DType, Layout, Reduction, Shape, TensorType, Value};

use super::matrices::{MOST_VECTORS, Matrices, Matrix};
use super::terms::{Base, Term};
use super::views::{self, Axis};
use crate::loops::{Refusal, Result};

/// Something that a step takes from a state, as that step finds it.
#[derive(Clone, Copy)]
pub struct Read<'g> {
    pub state: Base,
    pub by: By<'g>,
    /// What stands for the result in the step.
    pub result: Value<'g>,
}

/// What a state is multiplied by.
#[derive(Clone, Copy)]
pub enum By<'g> {
    /// `probe @ S`, a vector along the values.
    Left(Value<'g>),
    /// `S @ vector`, a vector along the keys.
    Right(Value<'g>),
    /// Another state, element by element. The products are summed along each row.
    State(Base),
}

pub struct Reads<'g> {
    frame: Layout,
    /// Whether the step is a gradient, which has right reads in any case.
    prefers_right: bool,
    found: Vec<Read<'g>>,
}

impl<'g> Reads<'g> {
    pub fn new(frame: &Layout, prefers_right: bool) -> Self {
        Self { frame: frame.clone(), prefers_right, found: Vec::new() }
    }

    pub fn finish(self) -> Vec<Read<'g>> {
        self.found
    }

    /// An equal of `value` that is no sum over a matrix. Its inputs have been replaced already.
    pub fn replace(&mut self, matrices: &mut Matrices<'g>, value: Value<'g>) -> Result<Value<'g>> {
        let inputs =
            value.inputs().into_iter().map(|input| matrices.of(input)).collect::<Result<Vec<_>>>()?;
        match (&value.node().op, &inputs[..]) {
            (Op::Reduce(Reduction::Sum), [Some(matrix)]) => self.sum(value, matrix),
            // Outer products need not be made either where they meet no state, as in the gradient of RWKV's bonus.
            (Op::Reduce(Reduction::Sum), [None]) if value.input(0).count() == self.frame.count() => {
                let frame = self.frame.clone();
                let matrix = matrices.terms(value.input(0), &frame).map(|terms| Matrix { terms, frame });
                Ok(matrix.and_then(|matrix| self.sum(value, &matrix)).unwrap_or(value))
            }
            (Op::Reduce(_), [Some(_)]) => {
                Err(Refusal::of(value, "reduces the matrix state by more than a sum"))
            }
            (Op::MatMul, [lhs, rhs]) if lhs.is_some() || rhs.is_some() => {
                self.product(matrices, value, lhs.is_some())
            }
            _ => matrices.of(value).map(|_| value),
        }
    }

    /// The product of a matrix with a few vectors, as a sum for each.
    fn product(
        &mut self,
        matrices: &mut Matrices<'g>,
        value: Value<'g>,
        is_right: bool,
    ) -> Result<Value<'g>> {
        let (matrix, vectors) = (value.input(usize::from(!is_right)), value.input(usize::from(is_right)));
        let last = value.rank() - 1;
        let (listed, summed) = if is_right { (last, last) } else { (last - 1, last - 1) };
        if vectors.shape()[listed] > MOST_VECTORS {
            return Err(Refusal::of(value, "multiplies the matrix state by another matrix"));
        }
        let mut read = |index: usize| {
            let terms = matrix * vectors.slice(listed, index..index + 1)?.transpose()?;
            self.replace(matrices, terms.sum(&[summed])?)
        };
        let reads = (0..vectors.shape()[listed]).map(&mut read).collect::<Result<Vec<_>>>()?;
        Ok(Value::concat(&reads, listed)?)
    }

    fn sum(&mut self, value: Value<'g>, matrix: &Matrix<'g>) -> Result<Value<'g>> {
        let refusal = || Refusal::of(value, "sums the matrix state along neither its rows nor its columns");
        let targets = Layout::contiguous(&value.shape()).broadcast(&value.input(0).shape());
        let frame = matrix.frame.through(&targets).ok_or_else(refusal)?;
        let rank = frame.shape.len();
        let summed = [Axis::Keys, Axis::Values].map(|axis| frame.strides[axis.index(rank)] == 0);

        // Terms that are left along the keys, along the values, and along neither.
        let mut sums = [Term::one(value.graph(), rank).scale.full_like(0); 3];
        for term in &matrix.terms {
            let axis = match summed {
                [true, false] => Axis::Keys,
                [false, true] => Axis::Values,
                [false, false] => return Err(refusal()),
                _ if term.states.len() == 1 && Axis::Keys.varies(term.key) => {
                    if self.prefers_right && Axis::Values.varies(term.value) {
                        Axis::Values
                    } else {
                        Axis::Keys
                    }
                }
                _ => Axis::Values,
            };
            let (sum, across) = self.contracted(term, axis).ok_or_else(|| {
                Refusal::of(value, "sums a product of matrix states in a way that has no chunked form")
            })?;
            let (left, across) = match term.states[..] {
                [] if summed == [true; 2] => (2, self.total(across, Axis::Keys)?),
                _ => (1 - axis as usize, across),
            };
            sums[left] = sums[left] + term.weighted(sum * across);
        }
        let mut total = sums[2];
        for axis in [Axis::Keys, Axis::Values] {
            let sum = sums[axis as usize];
            total = total + if summed[axis as usize] { self.total(sum, axis)? } else { sum };
        }
        let mut shape = frame.shape.clone();
        (0..2).filter(|&axis| summed[axis]).for_each(|axis| shape[rank - 2 + axis] = 1);
        let groups: Shape = (0..rank - 2).filter(|&axis| frame.strides[axis] == 0).collect();
        Ok(views::placed(total.broadcast_to(&shape)?.sum(&groups)?, &frame, &value.ty())?)
    }

    /// The sum of a term along an axis as two factors, without its scale and its gate.
    fn contracted(&mut self, term: &Term<'g>, axis: Axis) -> Option<(Value<'g>, Value<'g>)> {
        let (along, across) =
            if axis == Axis::Keys { (term.key, term.value) } else { (term.value, term.key) };
        let sum = match (&term.states[..], axis) {
            ([], _) => self.total(along, axis).ok()?,
            (&[state], Axis::Keys) => self.read(state, By::Left(along), along),
            (&[state], Axis::Values) => self.read(state, By::Right(along), along),
            (&[a, b], Axis::Values) if a != b && !Axis::Values.varies(along) => {
                self.read(a.min(b), By::State(a.max(b)), along) * along
            }
            _ => return None,
        };
        Some((sum, across))
    }

    /// The sum of a vector along an axis.
    fn total(&self, vector: Value<'g>, axis: Axis) -> Result<Value<'g>> {
        let index = axis.index(vector.rank());
        Ok(if axis.varies(vector) { vector.sum(&[index])? } else { vector * self.frame.shape[index] as f64 })
    }

    fn read(&mut self, state: Base, by: By<'g>, beside: Value<'g>) -> Value<'g> {
        let is_same = |known: &&Read<'g>| match (known.by, by) {
            (By::Left(a), By::Left(b)) | (By::Right(a), By::Right(b)) => {
                known.state == state && a.id() == b.id()
            }
            (By::State(a), By::State(b)) => (known.state, a) == (state, b),
            _ => false,
        };
        if let Some(known) = self.found.iter().find(is_same) {
            return known.result;
        }
        let (graph, axis) =
            (beside.graph(), if matches!(by, By::Left(_)) { Axis::Values } else { Axis::Keys });
        let ty = TensorType::new(DType::F32, &axis.vector_shape(&self.frame));
        self.found.push_mut(Read { state, by, result: graph.add(Op::Variable(graph.size()), &[], ty) }).result
    }
}
