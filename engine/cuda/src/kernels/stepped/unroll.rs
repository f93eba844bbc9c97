//! Rewrites a scan as ordinary kernels: some before the loop, some for each step, and some after it.
//!
//! Only states and the results of products and reductions go through memory. Each kernel computes the
//! elementwise nodes that it needs from those afresh, which costs less than storing them.

use std::collections::BTreeMap;

use ritornello_ir::kernel::{
    BufferIndex, Formula, Instruction, Loop, Map, MatMul, Reduce, Register, Scan, View, Window, Work,
};
use ritornello_ir::scan::{NodeIndex, Op, Term};
use ritornello_ir::{DType, Layout};

use crate::kernels::{SCRATCH, SCRATCH_ALIGNMENT, map};

/// Rows of our own matrices start a multiple of this many elements apart, which tensor cores need.
const ROW_ALIGNMENT: usize = 8;

struct Unroller<'a> {
    scan: &'a Scan,
    unrolled: Loop,
    scratch_bytes: usize,
    /// Where each state is, as `[batch, width]`.
    states: Vec<View>,
    /// The places where products read each state. They are written with the state, which saves a launch.
    copies: Vec<(usize, View)>,
    /// Where the products and reductions so far are, as `[batch, width]`.
    results: BTreeMap<NodeIndex, View>,
}

/// The loop, and how much of the scratch it uses.
pub fn unroll(scan: &Scan) -> (Loop, usize) {
    let (states, copies, results) = Default::default();
    let unrolled = Loop { steps: scan.steps, ..Loop::default() };
    let mut unroller = Unroller { scan, unrolled, scratch_bytes: 0, states, copies, results };
    for state in &scan.cell.states {
        let next = &scan.cell.nodes[state.next];
        let view = unroller.allocate(next.dtype.computed_as(), scan.batch, next.width);
        unroller.states.push(view);
    }
    let stages = scan.cell.stages();
    for stage in 1..=stages.iter().copied().max().unwrap_or(0) {
        unroller.stage((0..stages.len()).filter(|&node| stages[node] == stage));
    }
    unroller.finish()
}

impl Unroller<'_> {
    /// Adds the products and reductions among `nodes`. Products of the same vectors become one.
    fn stage(&mut self, nodes: impl Iterator<Item = NodeIndex>) {
        let Scan { cell, operands, batch, .. } = self.scan;
        let mut groups = BTreeMap::<_, Vec<(NodeIndex, &[Term])>>::new();
        for index in nodes {
            let node = &cell.nodes[index];
            match node.op {
                Op::Product(ref terms) => {
                    let first = operands[terms[0].matrix].dtype;
                    let alike = terms.iter().all(|term| operands[term.matrix].dtype == first);
                    let dtype = if alike { first } else { node.dtype.computed_as() };
                    groups.entry((node.op.inputs(), dtype)).or_default().push((index, terms));
                }
                Op::Reduce(reduction, input) => {
                    let totals = self.allocate(node.dtype.computed_as(), 1, *batch);
                    let first = totals.layout.offset;
                    let output = totals.with(Layout::new(first, [(*batch, 1)]));
                    let (formula, registers) = self.formula(&[input]);
                    let (operand, stores) = (registers[&input], Vec::new());
                    self.unrolled.step.push(Work::Reduce(Reduce {
                        formula,
                        operand,
                        kept: 1,
                        reduction,
                        output,
                        stores,
                        epilogue: None,
                    }));
                    self.results
                        .insert(index, totals.with(Layout::new(first, [(*batch, 1), (node.width, 0)])));
                }
                _ => {}
            }
        }
        let mut vectors = Vec::new();
        let products: Vec<_> = groups
            .iter()
            .map(|((_, dtype), products)| self.product(*dtype, products, &mut vectors))
            .collect();
        self.store(vectors);
        self.unrolled.step.extend(products);
    }

    /// One product of all the vectors side by side, and all the matrices packed into one.
    fn product(
        &mut self,
        dtype: DType,
        products: &[(NodeIndex, &[Term])],
        vectors: &mut Vec<(NodeIndex, View)>,
    ) -> Work {
        let Scan { cell, operands, batch, .. } = self.scan;
        let width = |node: NodeIndex| cell.nodes[node].width;
        let terms = products[0].1;
        let inputs = || terms.iter().map(|term| width(term.vector));
        let outputs = || products.iter().map(|&(node, _)| width(node));
        let lhs = self.allocate(dtype, *batch, inputs().sum());
        let weights = self.allocate(dtype, outputs().sum(), inputs().sum());
        self.unrolled.windows[weights.buffer].is_constant = true;
        let output = self.allocate(dtype.computed_as(), *batch, outputs().sum());

        for (term, place) in terms.iter().zip(split(&lhs, 1, inputs())) {
            match cell.nodes[term.vector].op {
                Op::State(state) => self.copies.push((state, place)),
                _ => vectors.push((term.vector, place)),
            }
        }
        let places = split(&output, 1, outputs()).zip(split(&weights, 0, outputs()));
        for (&(node, terms), (result, rows)) in products.iter().zip(places) {
            self.results.insert(node, result);
            for (term, block) in terms.iter().zip(split(&rows, 1, inputs())) {
                let matrix = transposed(&self.fixed(&operands[term.matrix]));
                self.unrolled.before.push(Work::Map(map::copying(&matrix, &block)));
            }
        }
        let [lhs, rhs, output] = [lhs, transposed(&weights), output].map(|view| {
            view.with(Layout::new(view.layout.offset, [(1, 0)].into_iter().chain(view.layout.axes())))
        });
        Work::MatMul(MatMul { lhs, rhs, bias: None, output })
    }

    /// Adds what starts the states, what ends each step, and what ends the loop.
    fn finish(mut self) -> (Loop, usize) {
        let Scan { cell, operands, stores, finals, .. } = self.scan;
        let mut ends: Vec<_> = stores.iter().map(|(node, view)| (*node, self.moving(view))).collect();
        for (index, state) in cell.states.iter().enumerate() {
            let copies = self.copies.iter().filter(|(state, _)| *state == index).map(|(_, view)| view);
            let places: Vec<View> = copies.chain([&self.states[index]]).cloned().collect();
            ends.extend(places.iter().map(|place| (state.next, place.clone())));
            let formula = map::loading(&self.fixed(&operands[state.initial]));
            let stores = places.into_iter().map(|place| (0, place)).collect();
            self.unrolled.before.push(Work::Map(Map { formula, stores, checks: Vec::new() }));
        }
        // States change in place: only nodes of a state's own width read it here, and each its own column.
        self.store(ends);
        for (state, view) in finals {
            let view = self.fixed(view);
            self.unrolled.after.push(Work::Map(map::copying(&self.states[*state], &view)));
        }
        (self.unrolled, self.scratch_bytes)
    }

    /// Adds one map for each width among the nodes.
    fn store(&mut self, mut stores: Vec<(NodeIndex, View)>) {
        let nodes = &self.scan.cell.nodes;
        stores.sort_by_key(|&(node, _)| nodes[node].width);
        for stores in stores.chunk_by(|a, b| nodes[a.0].width == nodes[b.0].width) {
            let (formula, registers) =
                self.formula(&stores.iter().map(|&(node, _)| node).collect::<Vec<_>>());
            let stores = stores.iter().map(|(node, view)| (registers[node], view.clone())).collect();
            self.unrolled.step.push(Work::Map(Map { formula, stores, checks: Vec::new() }));
        }
    }

    /// The `[batch, width]` formula of nodes of one width, and the register of each node in it.
    fn formula(&mut self, wanted: &[NodeIndex]) -> (Formula, BTreeMap<NodeIndex, Register>) {
        let Scan { cell, operands, batch, .. } = self.scan;
        let mut needed = vec![false; cell.nodes.len()];
        wanted.iter().for_each(|&node| needed[node] = true);
        for (index, node) in cell.nodes.iter().enumerate().rev() {
            if let (true, Op::Apply(_, inputs)) = (needed[index], &node.op) {
                inputs.iter().for_each(|&input| needed[input] = true);
            }
        }
        let mut formula =
            Formula { shape: [*batch, cell.nodes[wanted[0]].width][..].into(), instructions: Vec::new() };
        let mut registers = BTreeMap::new();
        for (index, node) in cell.nodes.iter().enumerate().filter(|&(index, _)| needed[index]) {
            let instruction = match &node.op {
                Op::Constant(value) => Instruction::Constant(*value),
                Op::Load(operand) => Instruction::Load(self.moving(&operands[*operand])),
                Op::State(state) => Instruction::Load(self.states[*state].clone()),
                Op::Product(_) | Op::Reduce(..) => Instruction::Load(self.results[&index].clone()),
                Op::Apply(function, inputs) => {
                    Instruction::Apply(*function, inputs.iter().map(|input| registers[input]).collect())
                }
            };
            registers.insert(index, formula.instructions.len());
            formula.instructions.push((node.dtype, instruction));
        }
        (formula, registers)
    }

    /// A matrix in the scratch.
    fn allocate(&mut self, dtype: DType, rows: usize, columns: usize) -> View {
        let (start, stride) = (self.scratch_bytes, columns.next_multiple_of(ROW_ALIGNMENT));
        self.scratch_bytes += (rows * stride * dtype.size()).next_multiple_of(SCRATCH_ALIGNMENT);
        let layout = Layout::new(start / dtype.size(), [(rows, stride as isize), (columns, 1)]);
        self.fixed(&View { buffer: SCRATCH, dtype, layout })
    }

    /// A view that is the same at every step.
    fn fixed(&mut self, view: &View) -> View {
        View { buffer: self.window(view.buffer, 0), ..view.clone() }
    }

    /// The current step's part of a `[steps, batch, width]` view.
    fn moving(&mut self, View { buffer, dtype, layout }: &View) -> View {
        let buffer = self.window(*buffer, layout.strides[0] * dtype.size() as isize);
        View { buffer, dtype: *dtype, layout: Layout::new(layout.offset, layout.axes().skip(1)) }
    }

    fn window(&mut self, buffer: BufferIndex, stride: isize) -> BufferIndex {
        self.unrolled.windows.push(Window { buffer, stride, ..Window::default() });
        self.unrolled.windows.len() - 1
    }
}

fn transposed(matrix: &View) -> View {
    matrix.with(matrix.layout.permute(&[1, 0]))
}

/// Consecutive parts of the given sizes along an axis.
fn split(whole: &View, axis: usize, sizes: impl Iterator<Item = usize>) -> impl Iterator<Item = View> {
    sizes.scan(0, move |end, size| {
        *end += size;
        Some(whole.with(whole.layout.slice(axis, *end - size, size, 1)))
    })
}
