//! Writes a kernel for each task, and the copies that operands and placements call for.

use std::sync::Arc;

use foldhash::{HashMap, HashMapExt};
use ritornello_ir::graph::{self, Node, NodeId, Op};
use ritornello_ir::kernel::{
    Buffer, Check, Indexed, Instruction, Kernel, MatMul, Register, Scan, View, Work,
};
use ritornello_ir::{DType, Graph, Layout, Result, TensorType};

use super::Policy;
use super::buffers::Buffers;
use super::formula::{Builder, reshaped};
use super::fuse::Task;
use super::live::Live;
use super::place::Placement;
use super::source::Source;

/// The kernels in order, and the messages of their checks.
pub fn kernels(
    policy: Policy,
    graph: &Graph,
    live: &Live,
    tasks: &[Task],
    placements: &[Placement],
    buffers: &mut Buffers,
) -> Result<(Vec<Kernel>, Vec<String>)> {
    let mut emitter = Emitter {
        policy,
        graph,
        live,
        placements,
        buffers,
        sources: HashMap::with_capacity(live.size()),
        copies: HashMap::default(),
        origin: Arc::default(),
        kernels: Vec::new(),
        messages: Vec::new(),
    };
    for task in tasks {
        let reduction = task.iter().find(|&&id| matches!(live[id].op, Op::Reduce(_)));
        let root = *reduction.unwrap_or(&task[task.len() - 1]);
        emitter.origin = graph.origin(root);
        emitter.task(task, root)?;
    }
    Ok((emitter.kernels, emitter.messages))
}

pub struct Emitter<'a> {
    pub policy: Policy,
    pub graph: &'a Graph,
    pub live: &'a Live,
    pub placements: &'a [Placement],
    pub buffers: &'a mut Buffers,
    /// How to read each finished node.
    pub sources: HashMap<NodeId, Source>,
    /// The contiguous copies made so far.
    copies: HashMap<Source, View>,
    origin: Arc<str>,
    kernels: Vec<Kernel>,
    messages: Vec<String>,
}

impl Emitter<'_> {
    fn task(&mut self, task: &[NodeId], root: NodeId) -> Result<()> {
        let (live, placements) = (self.live, self.placements);
        let node = &live[root];
        let output = || placements[root].stores[0].clone();
        let work = match &node.op {
            _ if live.rematerialised.contains_key(&root) => None,
            Op::Apply(_) | Op::Require(_) => Some(Work::Map(self.formula(task, &node.ty).0.into_map())),
            Op::Reduce(reduction) => {
                let (formula, registers) = self.formula(task, &live[node.inputs[0]].ty);
                Some(Work::Reduce(formula.into_reduce(*reduction, registers[&root], &output())))
            }
            Op::MatMul => Some(Work::MatMul(self.product(node, &output()))),
            Op::Conv(window) => Some(Work::Conv(Box::new(self.convolution(node, window, &output())))),
            Op::Gather => Some(Work::Gather(self.indexed(node.inputs[0], node.inputs[1], output()))),
            Op::ScatterAdd => {
                self.copy(&self.source(node.inputs[0]), &output());
                Some(Work::ScatterAdd(self.indexed(node.inputs[2], node.inputs[1], output())))
            }
            Op::Scan(scan) => Some(Work::Scan(self.scan(root, scan))),
            Op::Loop(looped) => Some(Work::Loop(self.stepped(root, looped)?)),
            Op::Chunked(chunked) => Some(Work::Chunked(Box::new(self.chunked(root, chunked)))),
            &Op::RightReads(reads) => Some(Work::RightReads(Box::new(self.right_reads(root, reads)))),
            // The parts or the loop have written these.
            Op::Concat(_) | Op::Steps(_) | Op::Final(_) | Op::History(_) => None,
            _ => {
                let source = self.without_kernel(root, node);
                self.sources.extend(source.map(|source| (root, source)));
                None
            }
        };
        self.kernels.extend(work.map(|work| Kernel { origin: self.origin.clone(), work }));
        for &id in task {
            self.sources.extend(placements[id].stores.first().map(|view| (id, view.clone().into())));
            for view in &placements[id].copies {
                self.copy(&self.source(id), view);
            }
        }
        Ok(())
    }

    pub fn source(&self, id: NodeId) -> Source {
        self.sources[&id].clone()
    }

    /// How to read a leaf or a view. A view has no source if nothing reads it.
    fn without_kernel(&mut self, id: NodeId, node: &Node) -> Option<Source> {
        let shape = &node.ty.shape;
        Some(match &node.op {
            Op::Input { index, constant } => {
                self.buffers.add(Buffer::Input(*index), &node.ty, !constant).into()
            }
            Op::Literal(array) => self.buffers.add(Buffer::Literal(array.clone()), &node.ty, false).into(),
            Op::Constant(value) => Source::constant(*value, &node.ty),
            Op::Iota => Source::positions(shape),
            _ if !self.placements[id].is_read => return None,
            _ => self.viewed(&self.source(node.inputs[0]), node),
        })
    }

    fn viewed(&mut self, input: &Source, view: &Node) -> Source {
        let shape = &view.ty.shape;
        match view.op {
            Op::Permute(ref order) => input.with(input.layout.permute(order)),
            Op::Broadcast => input.with(input.layout.broadcast(shape)),
            Op::Slice { axis, start, step } => input.with(input.layout.slice(axis, start, shape[axis], step)),
            _ => self.reshape(input, shape),
        }
    }

    /// Has a formula load a node, or compute it if it is never stored. `views` apply to it from the last to the first.
    pub fn operand(&mut self, builder: &mut Builder, id: NodeId, views: &[&Node]) -> Register {
        let node = &self.live[id];
        match node.op {
            _ if !self.live.rematerialised.contains_key(&id) => builder
                .load(&views.iter().rev().fold(self.source(id), |source, view| self.viewed(&source, view))),
            Op::Apply(function) => {
                let operands = node.inputs.iter().map(|&input| self.operand(builder, input, views)).collect();
                builder.share(node.ty.dtype, Instruction::Apply(function, operands))
            }
            _ => self.operand(builder, node.inputs[0], &[views, &[node]].concat()),
        }
    }

    /// The elementwise nodes of a task, over the shape of `space`. A reduction gets its operand's register.
    fn formula(&mut self, task: &[NodeId], space: &TensorType) -> (Builder, HashMap<NodeId, Register>) {
        let mut builder = Builder::new(&space.shape);
        let mut registers = HashMap::default();
        for &id in task {
            let node = &self.live[id];
            let operand = |&input| {
                registers.get(&input).copied().unwrap_or_else(|| self.operand(&mut builder, input, &[]))
            };
            let operands = node.inputs.iter().map(operand).collect();
            let register = match &node.op {
                Op::Apply(function) => builder.push(node.ty.dtype, Instruction::Apply(*function, operands)),
                Op::Require(message) => {
                    let check =
                        Check { holds: operands[0], culprit: operands[1], message: self.messages.len() };
                    builder.map.checks.push(check);
                    self.messages.push(message.to_string());
                    check.holds
                }
                _ => {
                    registers.insert(id, operands[0]);
                    continue;
                }
            };
            registers.insert(id, register);
            builder.map.stores.extend(self.placements[id].stores.iter().map(|view| (register, view.clone())));
        }
        (builder, registers)
    }

    fn product(&mut self, node: &Node, output: &View) -> MatMul {
        let (lhs, rhs) = (self.matrices(node.inputs[0]), self.matrices(node.inputs[1]));
        let lhs = if lhs.dtype == DType::U8 { self.contiguous(&lhs.into()) } else { lhs };
        let shape = [lhs.layout.shape[0], lhs.layout.shape[1], rhs.layout.shape[2]];
        let bias =
            node.inputs.get(2).map(|&bias| reshaped(&self.contiguous(&self.source(bias)), &shape[2..]));
        MatMul { lhs, rhs, bias, output: reshaped(output, &shape) }
    }

    /// A factor as `[groups, rows, columns]`, in a layout that BLAS takes.
    fn matrices(&mut self, id: NodeId) -> View {
        let source = self.source(id);
        let (groups, matrix) = source.layout.shape.split_at(source.layout.shape.len() - 2);
        let shape = [groups.iter().product(), matrix[0], matrix[1]];
        let source = self.reshape(&source, &shape);
        if let Some(view) = source.view().filter(|view| suits_blas(&view.layout)) {
            return view;
        }
        // The copy neither repeats a shared matrix nor transposes.
        let strides = &source.layout.strides;
        let distinct = source.layout.slice(0, 0, if strides[0] == 0 { 1 } else { shape[0] }, 1);
        let order =
            if strides[1] != 0 && strides[1].abs() < strides[2].abs() { [0, 2, 1] } else { [0, 1, 2] };
        let copy = self.contiguous(&source.with(distinct.permute(&order)));
        copy.with(copy.layout.permute(&order).broadcast(&shape))
    }

    fn indexed(&mut self, source: NodeId, indices: NodeId, output: View) -> Indexed {
        let [source, indices] = [source, indices].map(|id| self.contiguous(&self.source(id)));
        Indexed { source, indices, output }
    }

    fn scan(&mut self, id: NodeId, scan: &graph::Scan) -> Scan {
        let live = self.live;
        let in_time_order = |view: &View| match view.layout.shape[..] {
            [steps, _, _] if scan.reverse => view.with(view.layout.slice(0, steps - 1, steps, -1)),
            _ => view.clone(),
        };
        let operands = live[id].inputs.iter().map(|&input| in_time_order(&self.in_memory(input))).collect();
        let (mut stores, mut finals) = (Vec::new(), Vec::new());
        for &reader in live.readers(id).iter().rev() {
            let views = self.placements[reader].stores.iter().map(in_time_order);
            match live[reader].op {
                Op::Steps(node) => stores.extend(views.map(|view| (node, view))),
                Op::Final(state) => finals.extend(views.map(|view| (state, view))),
                _ => {}
            }
        }
        Scan { steps: scan.steps, batch: scan.batch, cell: scan.cell.clone(), operands, stores, finals }
    }

    /// A node's value with any strides. What it repeats is stored only once.
    fn in_memory(&mut self, id: NodeId) -> View {
        let source = self.source(id);
        source.view().unwrap_or_else(|| {
            let copy = self.contiguous(&source.with(source.layout.without_repeats()));
            copy.with(copy.layout.broadcast(&source.layout.shape))
        })
    }

    fn reshape(&mut self, source: &Source, shape: &[usize]) -> Source {
        match source.layout.reshape(shape) {
            Some(layout) => source.with(layout),
            None => reshaped(&self.contiguous(source), shape).into(),
        }
    }

    pub fn contiguous(&mut self, source: &Source) -> View {
        let in_place = source.view().filter(|view| view.layout.is_contiguous());
        in_place.or_else(|| self.copies.get(source).cloned()).unwrap_or_else(|| {
            let copy = self.buffers.temporary(&TensorType::new(source.dtype, &source.layout.shape));
            self.copy(source, &copy);
            self.copies.insert(source.clone(), copy.clone());
            copy
        })
    }

    pub fn copy(&mut self, from: &Source, to: &View) {
        let mut builder = Builder::new(&to.layout.shape);
        let register = builder.load(from);
        builder.map.stores.push((register, to.clone()));
        self.kernels.push(Kernel { origin: self.origin.clone(), work: Work::Map(builder.into_map()) });
    }
}

/// Whether `[groups, rows, columns]` are matrices in row-major or column-major order, with any padding.
fn suits_blas(layout: &Layout) -> bool {
    let axis = |axis: usize| (layout.shape[axis], layout.strides[axis]);
    let lies_along = |(inner, step): (usize, isize), (outer, leading): (usize, isize)| {
        (inner == 1 || step == 1) && (outer == 1 || leading >= inner as isize)
    };
    layout.strides[0] >= 0 && (lies_along(axis(2), axis(1)) || lies_along(axis(1), axis(2)))
}
