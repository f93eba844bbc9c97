//! A plain interpreter of programs that asserts what `ritornello_ir::kernel` promises to devices.

use std::collections::{HashMap, HashSet};

use ritornello_ir::kernel::{
    Buffer, Formula, Indexed, Instruction, Loop, MatMul, Program, Scan, View, Window, Work,
};
use ritornello_ir::scan::Op;
use ritornello_ir::{Array, DType, Function, Layout, Scalar, TensorType, graph};

use crate::evaluate::scan;

/// A block of memory, and a byte offset in it.
type Address = (Option<usize>, usize);

pub struct Machine<'a> {
    program: &'a Program,
    /// Each element with the buffer that it was written through, which shows a clash in the arena.
    memory: HashMap<Address, (usize, Scalar)>,
    read: HashSet<Address>,
    written: HashSet<Address>,
    /// For each loop that is running, the buffer and the offset of each window.
    windows: Vec<Vec<(usize, usize)>>,
    /// A check that fails in the setup fails every run.
    setup: Result<(), String>,
    pub takes_tiles: bool,
}

impl<'a> Machine<'a> {
    /// Runs the setup.
    pub fn new(program: &'a Program, inputs: &[Array]) -> Self {
        let (memory, read, written, windows) = Default::default();
        let mut machine = Self { program, memory, read, written, windows, takes_tiles: false, setup: Ok(()) };
        machine.feed(inputs);
        machine.setup = program.setup.iter().try_for_each(|kernel| machine.launch(&kernel.work));
        machine
    }

    /// The outputs of one run, or the message of a failed check.
    pub fn run(&mut self, inputs: &[Array], outputs: &[TensorType]) -> Result<Vec<Array>, String> {
        self.setup.clone()?;
        let buffers = &self.program.buffers;
        self.memory.retain(|_, (buffer, _)| matches!(buffers[*buffer], Buffer::Kept(_)));
        self.feed(inputs);
        for kernel in &self.program.kernels {
            assert!(kernel.work.writes().iter().all(|view| !matches!(buffers[view.buffer], Buffer::Kept(_))));
            self.launch(&kernel.work)?;
        }
        let fetch = |(index, ty): (usize, &TensorType)| {
            let whole = |buffer| View { buffer, dtype: ty.dtype, layout: Layout::contiguous(&ty.shape) };
            let elements = self.output(index).map_or(Vec::new(), |buffer| self.load(&whole(buffer)));
            Array::from_scalars(ty.dtype, &ty.shape, elements.into_iter()).unwrap()
        };
        Ok(outputs.iter().enumerate().map(fetch).collect())
    }

    /// The buffer of a result, which comes before that of any temporary.
    fn output(&self, index: usize) -> Option<usize> {
        self.program.buffers.iter().position(|buffer| matches!(*buffer, Buffer::Output(i) if i == index))
    }

    fn feed(&mut self, inputs: &[Array]) {
        for (index, buffer) in self.program.buffers.iter().enumerate() {
            let array = match buffer {
                Buffer::Input(input) => &inputs[*input],
                Buffer::Literal(array) => array,
                _ => continue,
            };
            for (position, element) in array.scalars().enumerate() {
                self.memory.insert((Some(index), position * array.dtype().size()), (index, element));
            }
        }
    }

    fn addresses(&self, view: &View) -> Vec<Address> {
        assert!(view.layout.count() > 0, "an empty view");
        let bytes = (0..view.layout.count()).map(|index| view.layout.position(index) * view.dtype.size());
        match self.program.buffers[view.buffer] {
            Buffer::Scratch(start) | Buffer::Kept(start) => {
                assert!(
                    start % 256 == 0 && bytes.clone().all(|byte| start + byte < self.program.arena_bytes)
                );
                bytes.map(|byte| (None, start + byte)).collect()
            }
            Buffer::Output(index) => bytes.map(|byte| (self.output(index), byte)).collect(),
            _ => bytes.map(|byte| (Some(view.buffer), byte)).collect(),
        }
    }

    pub(super) fn load(&mut self, view: &View) -> Vec<Scalar> {
        let view = &self.resolved(view);
        let addresses = self.addresses(view);
        let element = |address| {
            self.read.insert(address);
            let (buffer, element) = self.memory[&address];
            assert_eq!(buffer, view.buffer, "another buffer has overwritten the element");
            element
        };
        addresses.into_iter().map(element).collect()
    }

    pub(super) fn store(&mut self, view: &View, elements: &[Scalar]) {
        let view = &self.resolved(view);
        assert!(!matches!(self.program.buffers[view.buffer], Buffer::Input(_) | Buffer::Literal(_)));
        assert_eq!(view.layout.count(), elements.len());
        for (address, element) in self.addresses(view).into_iter().zip(elements) {
            assert!(!self.read.contains(&address) && self.written.insert(address), "an overlap");
            self.memory.insert(address, (view.buffer, element.cast(view.dtype)));
        }
    }

    fn launch(&mut self, work: &Work) -> Result<(), String> {
        self.read.clear();
        self.written.clear();
        self.run_work(work)
    }

    fn run_work(&mut self, work: &Work) -> Result<(), String> {
        match work {
            Work::Map(map) => {
                assert!(map.formula.loads().count() + map.stores.len() <= 100);
                let registers = self.formula(&map.formula);
                for check in &map.checks {
                    if let Some(index) = registers[check.holds].iter().position(|holds| !holds.is_true()) {
                        let culprit = registers[check.culprit][index].to_i64().to_string();
                        return Err(self.program.messages[check.message].replace("{}", &culprit));
                    }
                }
                for (register, view) in &map.stores {
                    assert_eq!(view.layout.shape, map.formula.shape);
                    assert_eq!(view.dtype, map.formula.instructions[*register].0);
                    self.store(view, &registers[*register]);
                }
            }
            Work::Reduce(reduce) => {
                assert!((1..reduce.formula.shape.len()).contains(&reduce.kept));
                assert!(reduce.output.layout.is_contiguous());
                let registers = self.formula(&reduce.formula);
                reduce.stores.iter().for_each(|(register, view)| self.store(view, &registers[*register]));
                let rows =
                    registers[reduce.operand].chunks(reduce.formula.shape[reduce.kept..].iter().product());
                let combine = |a, b| reduce.reduction.function().evaluate(&[a, b]);
                let totals: Vec<_> = rows.filter_map(|row| row.iter().copied().reduce(combine)).collect();
                self.store(&reduce.output, &totals);
                reduce.epilogue.iter().try_for_each(|map| self.run_work(&Work::Map(*map.clone())))?;
            }
            Work::MatMul(product) => self.product(product),
            Work::Conv(_) | Work::Chunked(_) | Work::RightReads(_) => {
                unreachable!("no policy here has features")
            }
            Work::Gather(indexed) => self.indexed(indexed, false),
            Work::ScatterAdd(indexed) => self.indexed(indexed, true),
            Work::Scan(scan) => self.scan(scan),
            Work::Loop(Loop { tile: Some((tile, windows)), steps, .. }) if self.takes_tiles => {
                self.windows.push(Vec::new());
                self.tile(tile, windows, *steps);
                self.windows.pop();
            }
            Work::Loop(looped) => {
                let steps = (0..looped.steps).map(|step| (step, &looped.step));
                self.windows.push(Vec::new());
                for (step, works) in [(0, &looped.before)].into_iter().chain(steps) {
                    self.look_through(&looped.windows, step);
                    for work in works {
                        for (views, declared) in
                            [(work.reads(), &looped.reads), (work.writes(), &looped.writes)]
                        {
                            let is_declared = |view: &&View| {
                                let buffer = looped.windows[view.buffer].buffer;
                                declared.iter().chain(&looped.writes).any(|known| known.buffer == buffer)
                            };
                            assert!(views.iter().all(is_declared));
                        }
                        self.launch(work)?;
                    }
                }
                self.windows.pop();
            }
        }
        Ok(())
    }

    pub(super) fn look_through(&mut self, windows: &[Window], step: usize) {
        *self.windows.last_mut().unwrap() = windows.iter().map(|x| (x.buffer, x.offset_at(step))).collect();
    }

    /// A view in terms of the program's own buffers.
    fn resolved(&self, view: &View) -> View {
        let outward = |(inner, offset): (usize, usize), windows: &Vec<(usize, usize)>| {
            let (buffer, start) = windows[inner];
            (buffer, start + offset)
        };
        let (buffer, offset) = self.windows.iter().rev().fold((view.buffer, 0), outward);
        assert!(offset.is_multiple_of(view.dtype.size()));
        let offset = view.layout.offset + offset / view.dtype.size();
        View { buffer, dtype: view.dtype, layout: Layout { offset, ..view.layout.clone() } }
    }

    /// All elements of every register.
    fn formula(&mut self, formula: &Formula) -> Vec<Vec<Scalar>> {
        assert!(!formula.shape.is_empty());
        let all = || 0..formula.shape.iter().product();
        let mut registers: Vec<Vec<Scalar>> = Vec::new();
        for (dtype, instruction) in &formula.instructions {
            if let Instruction::Load(View { layout, .. }) | Instruction::Position(layout) = instruction {
                assert_eq!(layout.shape, formula.shape);
            }
            let exact: Vec<Scalar> = match instruction {
                Instruction::Constant(value) => all().map(|_| *value).collect(),
                Instruction::Load(view) => self.load(view),
                Instruction::Position(layout) => {
                    all().map(|i| Scalar::Int(layout.position(i) as i64)).collect()
                }
                Instruction::Apply(function, inputs) => {
                    let operands =
                        |i: usize| inputs.iter().map(|&input| registers[input][i]).collect::<Vec<_>>();
                    all().map(|i| function.evaluate(&operands(i))).collect()
                }
            };
            registers.push(exact.iter().map(|element| element.cast(dtype.computed_as())).collect());
        }
        registers
    }

    fn product(&mut self, MatMul { lhs, rhs, bias, output }: &MatMul) {
        let (&[groups, m, k], n) = (&lhs.layout.shape[..], rhs.layout.shape[2]) else { panic!("{lhs:?}") };
        assert_eq!([&rhs.layout.shape[..], &output.layout.shape], [[groups, k, n], [groups, m, n]]);
        assert!(output.layout.is_contiguous());
        assert!(
            bias.iter()
                .all(|bias| groups == 1 && bias.layout.is_contiguous() && bias.layout.shape[..] == [n])
        );
        for Layout { shape, strides, .. } in [&lhs.layout, &rhs.layout] {
            let dense = |a: usize, b: usize| {
                (shape[a] == 1 || strides[a] == 1) && (shape[b] == 1 || strides[b] >= shape[a] as isize)
            };
            assert!(strides[0] >= 0 && (dense(1, 2) || dense(2, 1)));
        }
        let (lhs, rhs) = (self.load(lhs), self.load(rhs));
        let bias = bias.as_ref().map_or(vec![0.0.into(); n], |bias| self.load(bias));
        let element = |index: usize| {
            let (row, column) = (index / n, index % n);
            let term = |i: usize| lhs[row * k + i].to_f64() * rhs[(row / m * k + i) * n + column].to_f64();
            Scalar::Float((0..k).map(term).sum::<f64>() + bias[column].to_f64())
        };
        self.store(output, &(0..groups * m * n).map(element).collect::<Vec<_>>());
    }

    fn indexed(&mut self, Indexed { source, indices, output }: &Indexed, scatters: bool) {
        assert!([source, indices, output].iter().all(|view| view.layout.is_contiguous()));
        assert!(matches!(indices.dtype, DType::I32 | DType::I64));
        let (table, picked) = if scatters { (output, source) } else { (source, output) };
        let mut results = if scatters { self.load(output) } else { vec![0.into(); output.layout.count()] };
        self.read.clear();
        let (elements, indices) = (self.load(source), self.load(indices));
        let (rows, inner) = (table.layout.shape[1], table.layout.shape[2]);
        for index in 0..picked.layout.count() {
            let row = indices[index / inner % indices.len()].to_i64() as usize;
            let position = (index / inner / indices.len() * rows).wrapping_add(row).wrapping_mul(inner);
            match position.wrapping_add(index % inner) {
                _ if row >= rows => {}
                position if scatters => {
                    results[position] = Function::Add.evaluate(&[results[position], elements[index]])
                }
                position => results[index] = elements[position],
            }
        }
        self.store(output, &results);
    }

    fn scan(&mut self, Scan { steps, batch, cell, operands, stores, finals }: &Scan) {
        let read: HashSet<usize> = (cell.nodes.iter().flat_map(|node| node.op.inputs()))
            .chain(cell.states.iter().map(|state| state.next))
            .chain(stores.iter().map(|&(node, _)| node))
            .collect();
        assert_eq!(read.len(), cell.nodes.len(), "an unused node");
        for state in 0..cell.states.len() {
            let is_read = cell.nodes.iter().any(|node| node.op == Op::State(state));
            assert!(is_read || finals.iter().any(|&(stored, _)| stored == state), "an unused state");
        }
        let operands: Vec<Vec<Scalar>> = operands.iter().map(|view| self.load(view)).collect();
        let forward = graph::Scan { cell: cell.clone(), steps: *steps, batch: *batch, reverse: false };
        let results = scan::run(&forward, &operands.iter().map(Vec::as_slice).collect::<Vec<_>>());
        stores.iter().for_each(|(node, view)| self.store(view, &results.steps[*node]));
        finals.iter().for_each(|(state, view)| self.store(view, &results.finals[*state]));
    }
}
