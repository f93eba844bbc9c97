//! Makes a node of the cell from each piece, and hoists what is better done for all steps at once.

use std::collections::BTreeMap;
use std::ops::Range;

use foldhash::HashMap;
use ritornello_ir::graph::{self, NodeId};
use ritornello_ir::scan::{Node, NodeIndex, Op, State, Term};
use ritornello_ir::{Function, Reduction, Value};

use super::body::{Body, Dependence};
use super::cuts::Cuts;
use super::draft::{Draft, join};
use super::rows::{self, Form, Rows, Run};
use super::{Fused, Result};
use crate::extrema;

/// A cell with a node for every piece of `rows`.
pub fn translate<'g>(fused: &Fused<'g>, rows: &Rows<'g>, cuts: &Cuts) -> Result<Draft<'g>> {
    let body = &fused.body;
    let (draft, nodes, broadcast) = Default::default();
    let mut translator = Translator { fused, body, rows, cuts, draft, nodes, broadcast };
    let mut next_values = Vec::new();
    for (&id, carried) in &body.states {
        let state = body.graph.value(id);
        let initial = carried.initial.reshape(&[body.batch, body.width(state)])?;
        for columns in cuts.pieces(state) {
            let draft = &mut translator.draft;
            let op = Op::State(next_values.len());
            let node = draft.add(Node { op, dtype: state.dtype(), width: columns.len() });
            translator.nodes.insert((id, columns.clone()), node);
            next_values.push((draft.operand(initial.slice(1, columns.clone())?), carried.next, columns));
        }
    }
    for &id in rows.0.keys() {
        let pieces = translator.pieces(body.graph.value(id))?.into_iter().map(|(_, node)| node).collect();
        translator.draft.pieces.insert(id, pieces);
    }
    for (initial, next, columns) in next_values {
        let next = translator.node(next, &columns)?;
        translator.draft.cell.states.push(State { initial, next });
    }
    Ok(translator.draft)
}

struct Translator<'a, 'g> {
    fused: &'a Fused<'g>,
    body: &'a Body<'g>,
    rows: &'a Rows<'g>,
    cuts: &'a Cuts,
    draft: Draft<'g>,
    nodes: HashMap<(NodeId, Range<usize>), NodeIndex>,
    /// By node of one column and width, the node that has its value in every column.
    broadcast: HashMap<(NodeIndex, usize), NodeIndex>,
}

impl<'g> Translator<'_, 'g> {
    fn pieces(&mut self, value: Value<'g>) -> Result<Vec<(Range<usize>, NodeIndex)>> {
        let pieces = self.cuts.pieces(value).into_iter();
        pieces.map(|columns| self.node(value, &columns).map(|node| (columns, node))).collect()
    }

    /// The node for one piece of a recurrent value, or for any columns of another.
    fn node(&mut self, value: Value<'g>, columns: &Range<usize>) -> Result<NodeIndex> {
        let key = (value.id(), columns.clone());
        if let Some(&node) = self.nodes.get(&key) {
            return Ok(node);
        }
        let form = match self.body.dependence(value) {
            Dependence::Recurrent => Some(self.rows.0[&value.id()].clone()),
            Dependence::Sequence if stays_in_cell(value) => rows::form(self.body, value).ok(),
            _ => None,
        };
        let node = match form {
            Some(Form::Elementwise(function)) => self.apply(function, value, columns)?,
            Some(Form::Runs(ref runs)) if let Some(run) = covering(runs, columns) => {
                let node = self.node(run.source, &run.behind(columns))?;
                if run.repeated { self.broadcast(node, columns.len())? } else { node }
            }
            Some(Form::Product) => self.product(value, columns)?,
            Some(Form::Reduce(reduction)) => self.reduce(reduction, value.input(0))?,
            _ => self.load(value, columns)?,
        };
        self.nodes.insert(key, node);
        Ok(node)
    }

    fn load(&mut self, value: Value<'g>, columns: &Range<usize>) -> Result<NodeIndex> {
        let Body { steps, batch, .. } = *self.body;
        // An invariant is stretched over time last, so that no copy of it is as long as the sequence.
        let (source, length) =
            if self.body.is_invariant(value) { (value, 1) } else { (self.fused.stack(value)?, steps) };
        let part = source.reshape(&[length, batch, self.body.width(value)])?.slice(2, columns.clone())?;
        Ok(self.draft.load(part.broadcast_to(&[steps, batch, columns.len()])?))
    }

    fn apply(&mut self, function: Function, value: Value<'g>, columns: &Range<usize>) -> Result<NodeIndex> {
        let mut inputs = Vec::new();
        for input in value.inputs() {
            inputs.push(self.node(input, columns)?);
        }
        if function == Function::Add {
            return Ok(self.draft.combine(function, &inputs));
        }
        let op = Op::Apply(function, inputs.into());
        Ok(self.draft.add(Node { op, dtype: value.dtype(), width: columns.len() }))
    }

    /// Some columns of a product, with a term for each piece of the left side that needs a state.
    fn product(&mut self, value: Value<'g>, columns: &Range<usize>) -> Result<NodeIndex> {
        let weights = value.input(1);
        let (mut terms, mut early_vectors, mut early_weights) = (Vec::new(), Vec::new(), Vec::new());
        for (rows, vector) in self.pieces(value.input(0))? {
            if self.draft.recurrent[vector] {
                let matrix = self.draft.operand(weights.slice(1, columns.clone())?.slice(0, rows)?);
                terms.push(Term { vector, matrix });
            } else if !self.draft.is_zero(vector) {
                early_vectors.push(self.draft.outside(self.body, vector, &mut HashMap::default())?);
                early_weights.push(weights.slice(0, rows)?);
            }
        }
        let op = if terms.is_empty() { Op::Constant(0.0.into()) } else { Op::Product(terms) };
        let mut parts = vec![self.draft.add(Node { op, dtype: value.dtype(), width: columns.len() })];
        if !early_vectors.is_empty() {
            // At its full width this is one product, which the other pieces share.
            let early = join(&early_vectors, 2)?.matmul(join(&early_weights, 0)?)?;
            parts.push(self.draft.load(early.slice(2, columns.clone())?));
        }
        Ok(self.draft.combine(Function::Add, &parts))
    }

    /// Pieces of one width are combined column by column first, so that they share a reduction.
    fn reduce(&mut self, reduction: Reduction, input: Value<'g>) -> Result<NodeIndex> {
        let mut by_width: BTreeMap<usize, Vec<NodeIndex>> = BTreeMap::new();
        for (columns, node) in self.pieces(input)? {
            by_width.entry(columns.len()).or_default().push(node);
        }
        let mut partial = Vec::new();
        for nodes in by_width.values() {
            let op = Op::Reduce(reduction, self.draft.combine(reduction.function(), nodes));
            partial.push(self.draft.add(Node { op, dtype: input.dtype(), width: 1 }));
        }
        Ok(self.draft.combine(reduction.function(), &partial))
    }

    /// Repeats a node of one column. Its elementwise work is redone in each column, which needs no exchange.
    fn broadcast(&mut self, index: NodeIndex, width: usize) -> Result<NodeIndex> {
        if let Some(&node) = self.broadcast.get(&(index, width)) {
            return Ok(node);
        }
        let Node { op, dtype, .. } = self.draft.cell.nodes[index].clone();
        let op = match op {
            _ if width == 1 => op,
            Op::Constant(_) | Op::Reduce(..) => op,
            Op::Load(operand) => {
                let shape = [self.body.steps, self.body.batch, width];
                Op::Load(self.draft.operand(self.draft.operands[operand].broadcast_to(&shape)?))
            }
            Op::Apply(function, mut inputs) => {
                for input in &mut inputs {
                    *input = self.broadcast(*input, width)?;
                }
                Op::Apply(function, inputs)
            }
            // The maximum of one column is that column.
            Op::State(_) | Op::Product(_) => Op::Reduce(Reduction::Max, index),
        };
        let node = self.draft.add(Node { op, dtype, width });
        self.broadcast.insert((index, width), node);
        Ok(node)
    }
}

fn covering<'a, 'g>(runs: &'a [Run<'g>], columns: &Range<usize>) -> Option<&'a Run<'g>> {
    runs.iter().find(|run| run.columns.start <= columns.start && columns.end <= run.columns.end)
}

/// Whether a value that needs no state is cheaper to compute in the cell than to write and read back.
///
/// Arithmetic on floats is. What lies behind a broadcast is small, and so are masks of lengths or of dropout.
fn stays_in_cell(value: Value<'_>) -> bool {
    let is_random = |x: &Value<'_>| x.node().op == graph::Op::Apply(Function::Uniform);
    let involved = [vec![value], value.inputs()].concat();
    match value.node().op {
        graph::Op::Broadcast => false,
        // Only the hoisted elements are sure to include their own extremum.
        graph::Op::Apply(Function::Eq) if involved.iter().any(|x| extrema::pinned_by(x.base()).is_some()) => {
            false
        }
        graph::Op::Apply(_) => {
            involved.iter().any(|x| x.dtype().is_float()) && !involved.iter().any(is_random)
        }
        _ => rows::is_columnwise(value),
    }
}
