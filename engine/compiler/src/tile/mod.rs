//! Finds the axes of a loop's step, and writes the step over them as a [`Tile`].
//!
//! Every value gets a [dimension](dimensions) for each entry of its shape. An elementwise node joins those of its
//! inputs, a product joins what it sums over, and a reshape splits dimensions into common factors. Where a join would
//! give a value the same axis twice, as in `x + x.T`, an exchange moves the elements instead. Views and loads get
//! new dimensions at each use, so that two uses of one weight do not tie their axes together.
//!
//! `resolve` then numbers the axes, and merges the nodes that have turned out equal.

mod dimensions;
mod resolve;
mod slices;

use std::cmp::Reverse;

use foldhash::HashMap;
use ritornello_ir::graph::{self, NodeId, Step, ancestors};
use ritornello_ir::tile::{Access, Exchange, NodeIndex, Op, State, Strides, Tile};
use ritornello_ir::{DType, Function, Graph, Layout, Reduction, Value};

use dimensions::{Dimension, Dimensions};

/// The step as a tile that stores `results`, unless it gathers or scatters, or has too many axes.
///
/// Argument `i` is read through window `i`. The windows of the results come next. Each pair in `delays` is a slice that
/// repeats another one step late, and that other. It is carried like a state, and so not read twice.
pub fn of_step(step: &Step, results: &[NodeId], delays: &[(usize, usize)]) -> Option<Tile> {
    let (graph, body) = (Graph::default(), step.body());
    let argument = |index| graph.input(index, body.node(index).ty.clone());
    let values = body.inline(&graph, results.iter().copied(), |index| Ok(argument(index))).ok()?;
    let roots: Vec<_> = results.iter().map(|&node| values[node]).collect::<Option<_>>()?;
    let carried = step.states().chain(delays.iter().map(|&(late, _)| late));
    let rewritten =
        slices::push_to_loads(&roots, &Vec::from_iter(carried.clone().map(|window| argument(window).id())));
    let roots: Vec<_> = roots.iter().map(|root| rewritten[&root.id()]).collect();

    let mut draft = Draft::default();
    let mut states = Vec::new();
    for window in carried {
        let (state, dimensions) = (argument(window), draft.distinct(&body.node(window).ty.shape));
        let initial = Access { window, at: draft.row_major(&dimensions) };
        let node = draft.add(Op::State(states.len()), state.dtype());
        draft.labels.insert(state.id(), Labelled { node, dimensions: dimensions.clone() });
        states.push((initial, dimensions));
    }
    for value in ancestors(&roots, |_| false) {
        if value.count() == 0 {
            return None;
        }
        if !(value.inputs().is_empty() || value.node().op.is_view()) {
            let labelled = draft.compute(value)?;
            draft.labels.insert(value.id(), labelled);
        }
    }
    let mut nodes: HashMap<NodeId, (NodeIndex, Vec<Dimension>)> = HashMap::default();
    let sources = step.next().chain(delays.iter().map(|&(_, early)| early));
    for ((initial, dimensions), next) in states.into_iter().zip(sources) {
        let value = values[next]
            .and_then(|value| rewritten.get(&value.id()).copied())
            .unwrap_or_else(|| argument(next))
            .reshape(&body.node(initial.window).ty.shape)
            .ok()?;
        let node = draft.read_as(value, &dimensions)?;
        draft.states.push(State { initial, next: node });
        nodes.insert(next, (node, dimensions));
    }
    for (index, (result, value)) in results.iter().zip(roots).enumerate() {
        let (node, dimensions) = nodes.remove(result).or_else(|| {
            let dimensions = draft.distinct(&value.shape());
            Some((draft.read_as(value, &dimensions)?, dimensions))
        })?;
        draft.stores.push((node, Access { window: step.time() + index, at: draft.row_major(&dimensions) }));
    }
    draft.resolve()
}

/// A tile whose strides are of dimensions, not yet of axes.
#[derive(Default)]
struct Draft {
    dimensions: Dimensions,
    nodes: Vec<(Op, DType)>,
    /// What each reduction combines.
    reduced: HashMap<NodeIndex, Vec<Dimension>>,
    states: Vec<State>,
    stores: Vec<(NodeIndex, Access)>,
    labels: HashMap<NodeId, Labelled>,
}

/// A value of the graph as a node, with dimensions that number its elements in row-major order.
#[derive(Clone)]
struct Labelled {
    node: NodeIndex,
    dimensions: Vec<Dimension>,
}

impl Draft {
    fn compute(&mut self, value: Value<'_>) -> Option<Labelled> {
        let (inputs, shape, dtype) = (value.inputs(), value.shape(), value.dtype());
        match value.node().op {
            graph::Op::Apply(function) => {
                let dimensions = self.distinct(&shape);
                let operands = inputs.iter().map(|&input| Some((self.read(input)?, input.base().count())));
                let operands = operands.collect::<Option<Vec<_>>>()?;
                Some(Labelled { node: self.apply(function, dtype, operands, &dimensions), dimensions })
            }
            graph::Op::Reduce(reduction) => {
                let all = self.distinct(&inputs[0].shape());
                let node = self.read_as(inputs[0], &all)?;
                Some(self.reduce(reduction, Labelled { node, dimensions: all }, |axis| shape[axis] == 1))
            }
            graph::Op::MatMul => {
                let (summed, mut sizes) = (shape.len() - 1, shape);
                sizes.insert(summed, inputs[0].shape()[summed]);
                let all = self.distinct(&sizes);
                let mut factors = Vec::new();
                for (&input, lacking) in inputs.iter().zip([summed + 1, summed - 1]) {
                    let mut factor = self.read_by_axis(input)?;
                    factor.dimensions.insert(lacking, self.dimensions.fresh(&[sizes[lacking]])[0]);
                    factors.push((factor, input.base().count()));
                }
                let node = self.apply(Function::Mul, dtype, factors, &all);
                Some(self.reduce(Reduction::Sum, Labelled { node, dimensions: all }, |axis| axis == summed))
            }
            graph::Op::Concat(axis) => {
                let dimensions = self.distinct(&shape);
                let (mut writes, mut size) = (Vec::new(), 0);
                for input in inputs {
                    let (mut own, count) = (dimensions.clone(), input.shape()[axis]);
                    own[axis] = self.dimensions.fresh(&[count])[0];
                    self.dimensions.keep_apart(&own);
                    let at = Strides { offset: size, strides: vec![(own[axis], 1)] };
                    writes.push((self.read_as(input, &own)?, at));
                    size += count;
                }
                let read = self.row_major(&dimensions[axis..=axis]);
                Some(Labelled {
                    node: self.add(Op::Exchange(Exchange { writes, read, size }), dtype),
                    dimensions,
                })
            }
            _ => None,
        }
    }

    /// Each operand comes with its number of elements. The largest keeps its axes, and else the oldest.
    fn apply(
        &mut self,
        function: Function,
        dtype: DType,
        operands: Vec<(Labelled, usize)>,
        dimensions: &[Dimension],
    ) -> NodeIndex {
        let mut order: Vec<usize> = (0..operands.len()).collect();
        order.sort_by_cached_key(|&i| {
            (Reverse(operands[i].1), self.dimensions.axes(&operands[i].0.dimensions))
        });
        let mut inputs = vec![0; operands.len()];
        for index in order {
            inputs[index] = self.conform(&operands[index].0, dimensions);
        }
        self.add(Op::Apply(function, inputs.into()), dtype)
    }

    fn reduce(
        &mut self,
        reduction: Reduction,
        input: Labelled,
        is_combined: impl Fn(usize) -> bool,
    ) -> Labelled {
        let (mut kept, mut combined) = (Vec::new(), Vec::new());
        for (axis, dimension) in input.dimensions.into_iter().enumerate() {
            if is_combined(axis) { &mut combined } else { &mut kept }.push(dimension);
        }
        // An outer product sums over nothing.
        let mut node = input.node;
        if !self.dimensions.axes(&combined).is_empty() {
            node = self.add(Op::Reduce(reduction, node, Default::default()), self.nodes[node].1);
            self.reduced.insert(node, combined);
        }
        Labelled { node, dimensions: kept }
    }

    /// One use of a value.
    fn read(&mut self, value: Value<'_>) -> Option<Labelled> {
        let (base, shape) = (value.base(), value.shape());
        if let Some(layout) = value.layout_in_base().filter(|_| !self.labels.contains_key(&base.id())) {
            return self.load(base, &layout);
        }
        match value.node().op {
            graph::Op::Reshape => self.read(value.input(0)),
            graph::Op::Permute(ref order) => {
                let Labelled { node, dimensions } = self.read_by_axis(value.input(0))?;
                Some(Labelled { node, dimensions: order.iter().map(|&axis| dimensions[axis]).collect() })
            }
            graph::Op::Broadcast => {
                let Labelled { node, mut dimensions } = self.read_by_axis(value.input(0))?;
                for (dimension, fresh) in dimensions.iter_mut().zip(self.dimensions.fresh(&shape)) {
                    if self.dimensions.size(*dimension) == 1 {
                        *dimension = fresh;
                    }
                }
                Some(Labelled { node, dimensions })
            }
            graph::Op::Slice { axis, start, step } => {
                let mut dimensions = self.distinct(&value.input(0).shape());
                let (node, whole) = (self.read_as(value.input(0), &dimensions)?, dimensions[axis]);
                dimensions[axis] = self.dimensions.fresh(&[shape[axis]])[0];
                self.dimensions.keep_apart(&dimensions);
                let read = Strides { offset: start, strides: vec![(dimensions[axis], step)] };
                Some(Labelled { node: self.exchange(node, &[whole], read), dimensions })
            }
            _ => self.labels.get(&value.id()).cloned(),
        }
    }

    /// With one dimension for each entry of the value's shape.
    fn read_by_axis(&mut self, value: Value<'_>) -> Option<Labelled> {
        let dimensions = self.dimensions.fresh(&value.shape());
        Some(Labelled { node: self.read_as(value, &dimensions)?, dimensions })
    }

    fn read_as(&mut self, value: Value<'_>, dimensions: &[Dimension]) -> Option<NodeIndex> {
        let labelled = self.read(value)?;
        Some(self.conform(&labelled, dimensions))
    }

    fn load(&mut self, base: Value<'_>, layout: &Layout) -> Option<Labelled> {
        let dimensions = self.dimensions.fresh(&layout.shape);
        let strides = dimensions.iter().copied().zip(layout.strides.iter().copied());
        let at =
            Strides { offset: layout.offset, strides: strides.filter(|&(_, stride)| stride != 0).collect() };
        self.dimensions.keep_apart(&at.strides.iter().map(|&(dimension, _)| dimension).collect::<Vec<_>>());
        let op = match base.node().op {
            graph::Op::Input { index, .. } => Op::Load(Access { window: index, at }),
            graph::Op::Constant(value) => Op::Constant(value),
            graph::Op::Iota => Op::Position(at),
            _ => return None,
        };
        Some(Labelled { node: self.add(op, base.dtype()), dimensions })
    }

    /// The value's node if it can take these dimensions, and otherwise an exchange that does.
    fn conform(&mut self, value: &Labelled, dimensions: &[Dimension]) -> NodeIndex {
        let [from, to] = self.dimensions.join(&value.dimensions, dimensions);
        if from.is_empty() {
            return value.node;
        }
        self.dimensions.keep_apart(&value.dimensions);
        self.dimensions.keep_apart(dimensions);
        self.exchange(value.node, &from, self.row_major(&to))
    }

    fn exchange(&mut self, node: NodeIndex, written: &[Dimension], read: Strides) -> NodeIndex {
        let size = written.iter().map(|&dimension| self.dimensions.size(dimension)).product();
        let exchange = Exchange { writes: vec![(node, self.row_major(written))], read, size };
        self.add(Op::Exchange(exchange), self.nodes[node].1)
    }

    /// The dimensions of a new value.
    fn distinct(&mut self, shape: &[usize]) -> Vec<Dimension> {
        let dimensions = self.dimensions.fresh(shape);
        self.dimensions.keep_apart(&dimensions);
        dimensions
    }

    fn row_major(&self, dimensions: &[Dimension]) -> Strides {
        let sizes: Vec<_> = dimensions.iter().map(|&dimension| self.dimensions.size(dimension)).collect();
        Strides {
            offset: 0,
            strides: dimensions.iter().copied().zip(Layout::contiguous(&sizes).strides).collect(),
        }
    }

    fn add(&mut self, op: Op, dtype: DType) -> NodeIndex {
        self.nodes.push((op, dtype));
        self.nodes.len() - 1
    }
}
