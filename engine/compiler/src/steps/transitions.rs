//! Multiplies a state by its transition matrix, without making that matrix.
//!
//! Papers write the delta rule as `(I - outer(k, k)) @ S`, which costs the cube of a side. Applied one addend at a time
//! it is `S - outer(k, k @ S)`, which costs the square, and is what tiles and chunks take. The gradient of the
//! transition, `dS @ S.T`, is only ever summed or multiplied by vectors, so that is not made either.

use ritornello_ir::graph::{Op, Step, ancestors, rewrite};
use ritornello_ir::{Graph, Layout, Reduction, Result, Shape, Value};

use super::joint;
use super::structured::{Addend, MOST_RANK, Structures, as_matrices, as_squares, times};

/// An equal step that applies each structured matrix in parts. One that multiplies no state by any stays as it is.
pub fn without_transitions(step: Step) -> Result<Step> {
    let graph = Graph::default();
    let arguments = step.placeholders(&graph);
    let [results, requirements] = step.body().call(&graph, &arguments.all())?;
    let mut rewriter = Rewriter::default();
    let roots = rewriter.run(&[&results[..], &requirements].concat())?;
    let is_state = |value: &Value<'_>| arguments.states.iter().any(|state| state.id() == value.id());
    if !ancestors(&rewriter.multiplied, |_| false).iter().any(is_state) {
        return Ok(step);
    }
    let (results, requirements) = roots.split_at(results.len());
    let (outputs, next) = results.split_at(step.outputs().len());
    let mut new = Step::new(&arguments, outputs, next, requirements)?;
    if step.vjp().is_some() {
        let cotangents = joint::cotangents(&graph, &step);
        let gradients = rewriter.run(&joint::gradients(&step, &arguments, &cotangents)?)?;
        new = new.with_vjp(&arguments, &cotangents, &gradients)?;
    }
    graph.take_error().and(Ok(new))
}

#[derive(Default)]
struct Rewriter<'g> {
    structures: Structures<'g>,
    /// The matrices that a structured one was applied to.
    multiplied: Vec<Value<'g>>,
}

impl<'g> Rewriter<'g> {
    fn run(&mut self, roots: &[Value<'g>]) -> Result<Vec<Value<'g>>> {
        rewrite(roots, |old, inputs| {
            let value = old.with_inputs(inputs)?;
            let replaced = match value.node().op {
                Op::MatMul => self.product(value)?,
                Op::Reduce(Reduction::Sum) => self.sum(value)?,
                Op::Slice { .. } => self.diagonal(value)?,
                _ => None,
            };
            let value = replaced.map_or(Ok(value), |new| new.cast(value.dtype()).reshape(&value.shape()))?;
            // In the order of the graph, so that no search goes deep.
            self.structures.of(value);
            Ok(value)
        })
    }

    /// A product of which either factor has a structure.
    fn product(&mut self, value: Value<'g>) -> Result<Option<Value<'g>>> {
        let (lhs, rhs) = (as_matrices(value.input(0))?, as_matrices(value.input(1))?);
        // The factors as `matrix @ other`, and the axis of the result that the rows of `matrix` become.
        for (matrix, other, axis) in [(lhs, rhs, 1), (rhs.transpose()?, lhs.transpose()?, 2)] {
            let (&[groups, side, _], columns) = (&matrix.shape()[..], other.shape()[2]) else { continue };
            let Some(addends) = self.addends(matrix) else { continue };
            if columns <= MOST_RANK {
                let column = |index: usize| {
                    let vector = other.slice(2, index..index + 1)?.remove_axes(&[2])?;
                    self.times_vector(matrix, wide(vector))?.insert_axis(3 - axis)
                };
                return Value::concat(&(0..columns).map(column).collect::<Result<Vec<_>>>()?, 3 - axis)
                    .map(Some);
            }
            if addends.iter().any(|addend| addend.product.is_some()) {
                continue;
            }
            let whole = wide([rhs, lhs][axis - 1]);
            let mut total = whole.full_like(0);
            for &Addend { scale, left, right, is_diagonal, .. } in &addends {
                let scale = scale.insert_axis(2)?;
                total = total
                    + if is_diagonal {
                        scale * (times(left, right).insert_axis(3 - axis)? * whole)
                    } else {
                        let read =
                            self.times_vector(other.transpose()?, right.broadcast_to(&[groups, side])?)?;
                        scale * (left.insert_axis(3 - axis)? * read.insert_axis(axis)?)
                    };
            }
            self.multiplied.push(whole);
            return Ok(Some(total));
        }
        Ok(None)
    }

    /// A sum along the rows or the columns of a structured matrix, or both.
    fn sum(&mut self, value: Value<'g>) -> Result<Option<Value<'g>>> {
        let input = value.input(0);
        let (Some((groups, side)), Some(addends)) = (as_squares(input), self.structures.of(input)) else {
            return Ok(None);
        };
        let targets = Layout::contiguous(&value.shape()).broadcast(&input.shape());
        let Some(targets) = targets.reshape(&[&groups[..], &[side, side]].concat()) else { return Ok(None) };
        let is_summed = |axis: usize| targets.strides[axis] == 0;
        let (rows, columns) = (groups.len(), groups.len() + 1);
        let addends = match (is_summed(rows), is_summed(columns)) {
            (_, true) => addends.to_vec(),
            (true, _) => addends.iter().map(|addend| addend.transposed()).collect(),
            _ => return Ok(None),
        };
        let sums = self.apply(&addends, Addend::ones(input).right, &[groups.iter().product(), side])?;
        let further = (0..rows).filter(|&axis| is_summed(axis));
        let further: Shape = further.chain((is_summed(rows) && is_summed(columns)).then_some(rows)).collect();
        sums.reshape(&[&groups[..], &[side]].concat())?.sum(&further).map(Some)
    }

    /// A slice of flattened matrices that takes their diagonals.
    fn diagonal(&mut self, value: Value<'g>) -> Result<Option<Value<'g>>> {
        let (input, last, side) = (value.input(0), value.rank() - 1, value.size(-1)?);
        let diagonal = Op::Slice { axis: last, start: 0, step: side as isize + 1 };
        if value.node().op != diagonal || input.shape()[last] != side * side {
            return Ok(None);
        }
        let groups = value.count() / side;
        let Some(mut addends) = self.addends(input.reshape(&[groups, side, side])?) else { return Ok(None) };
        addends.iter_mut().for_each(|addend| addend.is_diagonal = true);
        self.apply(&addends, Addend::ones(input).right, &[groups, side]).map(Some)
    }

    fn addends(&mut self, matrices: Value<'g>) -> Option<Vec<Addend<'g>>> {
        Some(self.structures.of(matrices).filter(|_| matrices.shape()[1] == matrices.shape()[2])?.to_vec())
    }

    /// `matrices @ vector`.
    fn times_vector(&mut self, matrices: Value<'g>, vector: Value<'g>) -> Result<Value<'g>> {
        let shape = &matrices.shape()[..2];
        if let Some(addends) = self.addends(matrices) {
            return self.apply(&addends, vector, shape);
        }
        // A gradient then shares this work with the step, though it has the matrix transposed.
        let is_transposed = matches!(&matrices.node().op, Op::Permute(order) if order[..] == [0, 2, 1]);
        let (stored, axis) = if is_transposed { (matrices.input(0), 1) } else { (matrices, 2) };
        (stored.cast(vector.dtype()) * vector.insert_axis(3 - axis)?).sum(&[axis])?.reshape(shape)
    }

    /// The sum of the addends times a vector, in that shape.
    fn apply(&mut self, addends: &[Addend<'g>], vector: Value<'g>, shape: &[usize]) -> Result<Value<'g>> {
        let mut total = vector.graph().full(vector.dtype(), shape, 0)?;
        for addend in addends {
            let vector = times(addend.right, vector);
            let applied = match (addend.is_diagonal, addend.product) {
                (true, None) => vector,
                (true, Some([a, b])) => vector * row_products(a, b)?.cast(vector.dtype()),
                (false, None) => vector.broadcast_to(shape)?.sum(&[1])?,
                (false, Some([a, b])) => {
                    let read = self.times_vector(b.transpose()?, vector.broadcast_to(shape)?)?;
                    self.times_vector(a, read)?
                }
            };
            total = total + times(addend.scale, times(addend.left, applied));
        }
        Ok(total)
    }
}

/// The dot product of each row of one matrix with the same row of another.
fn row_products<'g>(a: Value<'g>, b: Value<'g>) -> Result<Value<'g>> {
    (wide(a) * wide(b)).sum(&[2])?.remove_axes(&[2])
}

fn wide(value: Value<'_>) -> Value<'_> {
    value.cast(value.dtype().computed_as())
}

#[cfg(test)]
mod tests {
    use ritornello_ir::graph::{Arguments, Op, Step};
    use ritornello_ir::{DType, Graph, Result, Value};

    use super::without_transitions;
    use crate::evaluate;
    use crate::random_graph::RandomGraph;
    use crate::steps::{Masks, joint, masked};

    const SIDE: usize = 16;

    /// A matrix with a structure, for two rows of two heads. Some of its parts are shared by those.
    fn transition<'g>(graph: &'g Graph, random: &mut RandomGraph<'g>, depth: usize) -> Result<Value<'g>> {
        let [batch, heads] = [[2, 2], [2, 2], [2, 1], [1, 2]][random.below(4)];
        let vectors = [[1, 1], [SIDE, 1], [1, SIDE]][random.below(3)];
        let vector = random.input(&[batch, heads, vectors[0], vectors[1]]);
        let is_diagonal = graph.positions(&[SIDE, 1])?.eq(graph.positions(&[SIDE])?);
        let (kind, rank) =
            (if depth == 0 { random.below(3) } else { 3 + random.below(6) }, 1 + random.below(2));
        let mut part = || transition(graph, random, depth - 1);
        Ok(match kind {
            0 => is_diagonal.cast(DType::F64),
            1 => is_diagonal.select(vector, 0),
            2 => random.input(&[batch, heads, SIDE, rank]).matmul(random.input(&[2, 2, rank, SIDE]))?,
            3 => part()? - part()?,
            4 => part()? * part()?,
            5 => part()?.matmul(part()?)?,
            6 => -part()?.transpose()? + vector,
            7 => part()? / (vector + 2),
            _ => part()? * vector,
        })
    }

    #[test]
    fn a_step_and_its_gradient_keep_their_values_and_lose_their_transitions() -> Result<()> {
        for seed in 0..60 {
            let graph = Graph::default();
            let mut random = RandomGraph::new(&graph, seed);
            let state = random.input(&[2, 2, SIDE, SIDE]);
            let matrix = transition(&graph, &mut random, 1 + seed as usize % 2)?;
            let next = if random.below(2) == 0 { matrix.matmul(state)? } else { state.matmul(matrix)? };
            let slices = (1..random.inputs.len()).map(|index| random.input_at(index)).collect();
            let time = graph.input(999, Step::time_type());
            let arguments = Arguments { slices, states: vec![state], constants: Vec::new(), time };
            // Masks write the gradient out, as PyTorch does.
            let dense = masked(&Step::new(&arguments, &[], &[next], &[])?, 2, Masks::default())?;
            let rewritten = without_transitions(dense.clone())?;
            let is_square = |id| rewritten.body().node(id).ty.shape.ends_with(&[SIDE, SIDE]);
            let nodes = (0..rewritten.body().size()).map(|id| rewritten.body().node(id));
            assert!(
                nodes.filter(|node| node.op == Op::MatMul).all(|node| !is_square(node.inputs[0])),
                "seed {seed}"
            );

            let cotangent = random.input(&state.shape());
            let numbers = |step: &Step| {
                let [next, _] = step.body().call(&graph, &arguments.all())?;
                let all = [next, joint::gradients(step, &arguments, &[cotangent])?].concat();
                let flat =
                    all.iter().map(|value| value.reshape(&[value.count()])).collect::<Result<Vec<_>>>()?;
                evaluate(Value::concat(&flat, 0)?, &|index| random.inputs.get(index).cloned())
            };
            for (got, want) in numbers(&rewritten)?.scalars().zip(numbers(&dense)?.scalars()) {
                assert!((got.to_f64() - want.to_f64()).abs() < 1e-10, "seed {seed}: {got:?}, {want:?}");
            }
        }
        Ok(())
    }
}
