//! Writes the kernels of matrix recurrences.

use ritornello_ir::graph::{self, Node, NodeId, Op, Subgraph};
use ritornello_ir::kernel::chunked::{ALIGNMENT, Chunked, RightReads, Stage, factor_bytes};
use ritornello_ir::kernel::{Instruction, Register, View};
use ritornello_ir::{DType, Shape, TensorType};

use super::emit::Emitter;
use super::formula::Builder;

impl Emitter<'_> {
    pub(super) fn chunked(&mut self, id: NodeId, chunked: &graph::Chunked) -> Chunked {
        let (live, &graph::Chunked { reverse, parts, probes, ref values }) = (self.live, chunked);
        let (inputs, writes) = (&live[id].inputs, values.results().len());
        let (vectors, others) = inputs[1..].split_at(1 + writes + probes);
        let (state, keys) = (self.state(id), self.stage(id, vectors, 0));

        let mut shape = keys.map.formula.shape.clone();
        *shape.last_mut().expect("a vector has an axis") = state.map.formula.shape[0];
        let mut builder = Builder::new(&shape);
        let given = self.given(&mut builder, id, probes);
        let others = others.iter().map(|&input| self.operand(&mut builder, input, &[]));
        let arguments: Vec<_> = given.iter().copied().chain(others).collect();
        let results = inline(&mut builder, values, &arguments);
        let values = Stage::new(builder.map, given, results);

        let bytes = keys.spans() * keys.groups() * keys.tiles() * values.tiles() * factor_bytes(parts);
        let is_read = live.readers(id).iter().any(|&reader| matches!(live[reader].op, Op::RightReads(_)));
        let checkpoints =
            is_read.then(|| self.buffers.temporary(&TensorType::new(DType::U8, &[bytes + ALIGNMENT])));
        self.sources.extend(checkpoints.clone().map(|view| (id, view.into())));
        Chunked { reverse, parts, state, keys, values, checkpoints }
    }

    pub(super) fn right_reads(&mut self, id: NodeId, reads: graph::RightReads) -> RightReads {
        let (inputs, writes) = (&self.live[id].inputs, reads.writes[0] + reads.writes[1]);
        let Op::Chunked(first) = &self.live[inputs[0]].op else {
            unreachable!("only recurrences have such reads")
        };
        let (keys, values) = inputs[2..].split_at(2 + writes);
        RightReads {
            reverse: first.reverse,
            parts: first.parts,
            writes: reads.writes,
            keys: self.stage(id, keys, writes + 1),
            values: self.stage(id, values, 0),
            checkpoints: [0, 1].map(|side| self.contiguous(&self.source(inputs[side]))),
        }
    }

    /// Makes some operands of a node, and stores the first `given` of its results.
    fn stage(&mut self, id: NodeId, operands: &[NodeId], given: usize) -> Stage {
        let mut builder = Builder::new(&self.live[operands[0]].ty.shape);
        let given = self.given(&mut builder, id, given);
        let results = operands.iter().map(|&input| self.operand(&mut builder, input, &[])).collect();
        Stage::new(builder.map, given, results)
    }

    fn given(&self, builder: &mut Builder, id: NodeId, count: usize) -> Vec<Register> {
        let given = |index| {
            let register = builder.push(DType::F32, Instruction::Constant(0.0.into()));
            builder.map.stores.extend(self.stores(id, &Op::Steps(index)).map(|view| (register, view)));
            register
        };
        (0..count).map(given).collect()
    }

    fn state(&mut self, id: NodeId) -> Stage {
        let first = self.live[id].inputs[0];
        let TensorType { dtype, shape } = &self.live[first].ty;
        let order: Shape = [shape.len() - 1].into_iter().chain(0..shape.len() - 1).collect();
        let ty = TensorType::new(*dtype, &order.iter().map(|&axis| shape[axis]).collect::<Shape>());
        let mut builder = Builder::new(&ty.shape);
        let last = builder.push(DType::F32, Instruction::Constant(0.0.into()));
        let stores =
            self.stores(id, &Op::Final(0)).map(|view| (last, view.with(view.layout.permute(&order))));
        builder.map.stores.extend(stores);
        let turned = Node { op: Op::Permute(order), inputs: [first][..].into(), ty };
        let results = vec![self.operand(&mut builder, first, &[&turned])];
        Stage::new(builder.map, vec![last], results)
    }

    /// Where a result of a node goes.
    fn stores(&self, id: NodeId, result: &Op) -> impl Iterator<Item = View> {
        let readers = self.live.readers(id).iter().filter(move |&&reader| self.live[reader].op == *result);
        readers.flat_map(|&reader| self.placements[reader].stores.clone())
    }
}

/// Adds a function of single elements to a formula, and returns its results.
fn inline(builder: &mut Builder, function: &Subgraph, arguments: &[Register]) -> Vec<Register> {
    let mut registers = arguments.to_vec();
    for Node { op, inputs, ty } in (arguments.len()..function.size()).map(|id| function.node(id)) {
        let operands = inputs.iter().map(|&input| registers[input]).collect();
        registers.push(match *op {
            Op::Apply(function) => builder.share(ty.dtype, Instruction::Apply(function, operands)),
            Op::Constant(value) => builder.share(ty.dtype, Instruction::Constant(value)),
            _ => operands[0],
        });
    }
    registers.split_off(function.results().start)
}
