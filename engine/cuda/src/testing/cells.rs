//! Cells that between them use all that a schedule has to handle.

use std::sync::Arc;

use ritornello_ir::Function::{self, *};
use ritornello_ir::scan::{Cell, Node, NodeIndex, Op, State, Term};
use ritornello_ir::{DType, Reduction, TensorType, Value, graph};

use super::Problem;

#[derive(Debug, Clone, Copy)]
pub struct Extent {
    pub dtype: DType,
    pub steps: usize,
    pub batch: usize,
    pub width: usize,
    pub reverse: bool,
}

/// Adds a loop to a problem, and gives its outputs.
pub type MakeLoop = for<'g> fn(&'g Problem, Extent) -> Vec<Value<'g>>;

pub const ALL: [MakeLoop; 5] = [lstm, transposed_lstm, normalised_projection, layer_normalised, masked_swap];

/// One stage, whose four products share a state.
pub fn lstm(problem: &Problem, extent: Extent) -> Vec<Value<'_>> {
    let (mut cell, width) = (Builder::new(problem, extent), extent.width);
    let [h, c] = [(); 2].map(|()| cell.state(width));
    let [i, f, o, g] = [Sigmoid, Sigmoid, Sigmoid, Tanh].map(|activation| {
        let parts = [cell.product(&[h], width), cell.sequence(width)];
        let sum = cell.apply(Add, &parts);
        cell.apply(activation, &[sum])
    });
    let parts = [cell.apply(Mul, &[f, c]), cell.apply(Mul, &[i, g])];
    let next_c = cell.apply(Add, &parts);
    let squashed = cell.apply(Tanh, &[next_c]);
    let next_h = cell.apply(Mul, &[o, squashed]);
    cell.finish(&[next_h, next_c], &[next_h, i])
}

/// As in a backward pass: one product of four computed vectors ends the step.
pub fn transposed_lstm(problem: &Problem, extent: Extent) -> Vec<Value<'_>> {
    let (mut cell, width) = (Builder::new(problem, extent), extent.width);
    let parts = [cell.state(width), cell.sequence(width)];
    let sum = cell.apply(Add, &parts);
    let gates = [(); 4].map(|()| {
        let saved = cell.sequence(width);
        cell.apply(Mul, &[sum, saved])
    });
    let next = cell.product(&gates, width);
    cell.finish(&[next], &gates)
}

/// Three stages of two widths, with reductions and a bias.
pub fn normalised_projection(problem: &Problem, extent: Extent) -> Vec<Value<'_>> {
    let (mut cell, wide, narrow) = (Builder::new(problem, extent), extent.width, extent.width.div_ceil(2));
    let h = cell.state(narrow);
    let parts = [cell.product(&[h], wide), cell.sequence(wide)];
    let sum = cell.apply(Add, &parts);
    let square = cell.apply(Mul, &[sum, sum]);
    let parts =
        [cell.node(Op::Reduce(Reduction::Sum, square), wide), cell.node(Op::Constant(1.0.into()), wide)];
    let padded = cell.apply(Add, &parts);
    let norm = cell.apply(Sqrt, &[padded]);
    let bias = problem.random(extent.dtype, &[wide], 1.0);
    let parts = [cell.apply(Div, &[sum, norm]), cell.load(bias, wide)];
    let scaled = cell.apply(Add, &parts);
    let parts = [cell.product(&[scaled, h], narrow), cell.node(Op::Reduce(Reduction::Max, scaled), narrow)];
    let shifted = cell.apply(Sub, &parts);
    let next = cell.apply(Tanh, &[shifted]);
    cell.finish(&[next], &[next, scaled])
}

/// The mean and variance of two vectors together, whose mean is far from zero.
pub fn layer_normalised(problem: &Problem, extent: Extent) -> Vec<Value<'_>> {
    let (mut cell, width) = (Builder::new(problem, extent), extent.width);
    let (h, wide) = (cell.state(width), extent.dtype.computed_as());
    let [one, offset, count] =
        [1, 8, 2 * width].map(|value| cell.typed(Op::Constant((value as f64).into()), wide, width));
    let halves = [cell.product(&[h], width), cell.sequence(width)].map(|half| {
        let widened = cell.apply(Cast(wide), &[half]);
        cell.apply(Add, &[widened, offset])
    });
    let mean_of = |cell: &mut Builder<'_>, vectors: [NodeIndex; 2]| {
        let both = cell.apply(Add, &vectors);
        let total = cell.typed(Op::Reduce(Reduction::Sum, both), wide, width);
        cell.apply(Div, &[total, count])
    };
    let mean = mean_of(&mut cell, halves);
    let centred = halves.map(|half| cell.apply(Sub, &[half, mean]));
    let squares = centred.map(|half| cell.apply(Mul, &[half, half]));
    let variance = mean_of(&mut cell, squares);
    let padded = cell.apply(Add, &[variance, one]);
    let scaled = cell.apply(Div, &[centred[1], padded]);
    let next = cell.apply(Cast(extent.dtype), &[scaled]);
    cell.finish(&[next], &[next])
}

/// No product: two states trade places while a row's length lasts.
pub fn masked_swap(problem: &Problem, extent: Extent) -> Vec<Value<'_>> {
    let (mut cell, width) = (Builder::new(problem, extent), extent.width);
    let [a, b] = [(); 2].map(|()| cell.state(width));
    let times = problem.graph.positions(&[extent.steps, 1, 1]).unwrap();
    let lengths = problem.random(DType::I64, &[extent.batch, 1], 2.0 * extent.steps as f64).abs();
    let parts = [cell.load(times, width), cell.load(lengths, width)];
    let live = cell.apply(Lt, &parts);
    let x = cell.sequence(width);
    let sum = cell.apply(Add, &[b, x]);
    let next = cell.apply(Select, &[live, sum, a]);
    cell.finish(&[next, a], &[b, live])
}

/// Makes a cell with random operands.
pub struct Builder<'g> {
    problem: &'g Problem,
    extent: Extent,
    cell: Cell,
    operands: Vec<Value<'g>>,
}

impl<'g> Builder<'g> {
    pub fn new(problem: &'g Problem, extent: Extent) -> Self {
        Self { problem, extent, cell: Cell::default(), operands: Vec::new() }
    }

    pub fn node(&mut self, op: Op, width: usize) -> NodeIndex {
        self.typed(op, self.extent.dtype, width)
    }

    /// The value at the start of a step of a new state.
    pub fn state(&mut self, width: usize) -> NodeIndex {
        let initial = self.operand(self.problem.random(self.extent.dtype, &[self.extent.batch, width], 1.0));
        self.cell.states.push(State { initial, next: 0 });
        self.node(Op::State(self.cell.states.len() - 1), width)
    }

    /// Each step's part of a value, which is broadcast to `[steps, batch, width]`.
    pub fn load(&mut self, value: Value<'g>, width: usize) -> NodeIndex {
        let operand =
            self.operand(value.broadcast_to(&[self.extent.steps, self.extent.batch, width]).unwrap());
        self.typed(Op::Load(operand), value.dtype(), width)
    }

    pub fn sequence(&mut self, width: usize) -> NodeIndex {
        let Extent { dtype, steps, batch, .. } = self.extent;
        self.load(self.problem.random(dtype, &[steps, batch, width], 1.0), width)
    }

    pub fn apply(&mut self, function: Function, inputs: &[NodeIndex]) -> NodeIndex {
        let types: Vec<_> = inputs.iter().map(|&input| self.cell.nodes[input].dtype).collect();
        let width = self.cell.nodes[inputs[0]].width;
        self.typed(Op::Apply(function, inputs.into()), function.result_type(&types).unwrap(), width)
    }

    /// The matrices lie one way in a forward loop and the other way in a reversed one.
    pub fn product(&mut self, vectors: &[NodeIndex], width: usize) -> NodeIndex {
        let term = |&vector: &NodeIndex| {
            let depth = self.cell.nodes[vector].width;
            let random =
                |shape: [usize; 2]| self.problem.random(self.extent.dtype, &shape, (depth as f64).powf(-0.5));
            let matrix = if self.extent.reverse {
                random([depth, width])
            } else {
                random([width, depth]).transpose().unwrap()
            };
            Term { vector, matrix: self.operand(matrix) }
        };
        let terms = vectors.iter().map(term).collect();
        self.node(Op::Product(terms), width)
    }

    /// Given each state's next value, the histories of `stored` and then the final states.
    pub fn finish(mut self, next: &[NodeIndex], stored: &[NodeIndex]) -> Vec<Value<'g>> {
        let (graph, Extent { dtype, steps, batch, reverse, .. }) = (&self.problem.graph, self.extent);
        self.cell.states.iter_mut().zip(next).for_each(|(state, &next)| state.next = next);
        let scan = Arc::new(graph::Scan { cell: self.cell.clone(), steps, batch, reverse });
        let scan = graph.add(graph::Op::Scan(scan), &self.operands, TensorType::new(dtype, &[0]));
        let output = |op, node: NodeIndex, outer: &[usize]| {
            let Node { dtype, width, .. } = self.cell.nodes[node];
            graph.add(op, &[scan], TensorType::new(dtype, &[outer, &[width]].concat()))
        };
        let histories = stored.iter().map(|&node| output(graph::Op::Steps(node), node, &[steps, batch]));
        let finals =
            next.iter().enumerate().map(|(state, &node)| output(graph::Op::Final(state), node, &[batch]));
        histories.chain(finals).collect()
    }

    fn typed(&mut self, op: Op, dtype: DType, width: usize) -> NodeIndex {
        self.cell.nodes.push(Node { op, dtype, width });
        self.cell.nodes.len() - 1
    }

    fn operand(&mut self, value: Value<'g>) -> usize {
        self.operands.push(value);
        self.operands.len() - 1
    }
}
