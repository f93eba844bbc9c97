//! Cutting a step into sweeps and products, and deciding where the values that pass between them lie.
//!
//! A step is a chain of stages: a sweep over all rows, then the products that it made ready. Every view in a
//! plan is `[rows, width]`, and its buffer is a *cursor*: an address that moves on with each step.

use std::ops::Range;

use ritornello_ir::kernel::{BufferIndex, Scan, View};
use ritornello_ir::scan::{NodeIndex, Op, OperandIndex};
use ritornello_ir::{DType, Layout};

use super::stages::{Group, Stages};
use crate::memory::{LINE, byte_stride};
use crate::sweep::{Recipe, Sink, Source, Tile};

/// The cursor of the states as the step finds them.
pub const STATES: BufferIndex = 0;
/// The cursor of the states as the step leaves them.
pub const NEXT_STATES: BufferIndex = 1;
/// The cursor of values that live within a step.
pub const SCRATCH: BufferIndex = 2;
/// The first cursor that walks over one of the program's buffers.
pub const WALKS: BufferIndex = 3;

/// How some rows of the batch go through the loop.
#[derive(Default)]
pub struct Plan {
    /// For each cursor from [`WALKS`] on, its buffer and the bytes that it moves each step.
    pub walks: Vec<(BufferIndex, isize)>,
    pub state_bytes: usize,
    pub scratch_bytes: usize,
    pub start: Vec<Recipe>,
    pub step: Vec<Action>,
    pub finish: Vec<Recipe>,
}

pub enum Action {
    Sweep(Recipe),
    /// Multiplies by the matrices of that group. The output has room for whole panels.
    Product {
        group: usize,
        lhs: View,
        output: View,
    },
}

struct Planner<'a> {
    scan: &'a Scan,
    stages: &'a Stages,
    rows: Range<usize>,
    plan: Plan,
    /// Where each node can be read by later actions, in the type that it is computed as.
    homes: Vec<Option<View>>,
    /// What the sweep of each stage writes.
    writes: Vec<Vec<(NodeIndex, View)>>,
}

pub fn plan(scan: &Scan, stages: &Stages, rows: Range<usize>) -> Plan {
    let (homes, writes) = (vec![None; scan.cell.nodes.len()], vec![Vec::new(); stages.count]);
    let mut planner = Planner { scan, stages, rows, plan: Plan::default(), homes, writes };
    planner.place_states();
    planner.place_stores();
    let outputs: Vec<View> = stages.groups.iter().map(|group| planner.place_output(group)).collect();
    let operands: Vec<View> = stages.groups.iter().map(|group| planner.place_operand(group)).collect();
    planner.place_survivors();

    let mut products = operands.into_iter().zip(outputs).enumerate().peekable();
    for stage in 0..stages.count {
        let sweep = planner.sweep(stage);
        planner.plan.step.extend(sweep.map(Action::Sweep));
        while let Some((group, (lhs, output))) =
            products.next_if(|(group, _)| stages.groups[*group].stage == stage)
        {
            planner.plan.step.push(Action::Product { group, lhs, output });
        }
    }
    planner.plan
}

impl Planner<'_> {
    fn place_states(&mut self) {
        let Scan { cell, operands, finals, .. } = self.scan;
        let mut states = Vec::new();
        for state in &cell.states {
            let (dtype, width) = (cell.nodes[state.next].dtype.computed_as(), cell.nodes[state.next].width);
            let view = reserve(&mut self.plan.state_bytes, STATES, dtype, [self.rows.len(), width], width);
            let initial = self.cursor(&operands[state.initial]);
            self.plan.start.push(Recipe::copy(&initial, &view));
            self.write(state.next, View { buffer: NEXT_STATES, ..view.clone() });
            states.push(view);
        }
        for (state, view) in finals {
            let last = self.cursor(view);
            self.plan.finish.push(Recipe::copy(&states[*state], &last));
        }
        for (index, node) in cell.nodes.iter().enumerate() {
            if let Op::State(state) = node.op {
                self.homes[index] = Some(states[state].clone());
            }
        }
    }

    fn place_stores(&mut self) {
        for (node, view) in &self.scan.stores {
            let view = self.cursor(view);
            self.write(*node, view);
        }
    }

    /// The products of a group lie side by side.
    fn place_output(&mut self, group: &Group) -> View {
        let output = self.scratch(group.tiles.sums, group.columns.next_multiple_of(group.tiles.width));
        for &(product, column) in &group.products {
            self.homes[product] = Some(self.part(&output, column, product));
        }
        output
    }

    /// The vectors of a group must lie side by side too. Often they already do.
    fn place_operand(&mut self, group: &Group) -> View {
        if let Some(first) = self.homes[group.vectors[0].0].clone() {
            let whole = first.with(Layout::new(
                first.layout.offset,
                [(self.rows.len(), first.layout.strides[0]), (group.depth, 1)],
            ));
            let in_place = |&(vector, row): &(NodeIndex, usize)| {
                let wanted = (vector, self.part(&whole, row, vector));
                self.homes[vector].as_ref() == Some(&wanted.1)
                    || self.writes[self.stages.due[vector]].contains(&wanted)
            };
            if group.vectors.iter().all(in_place) {
                return whole;
            }
        }
        let dtype = if group.dtype.is_float() { group.tiles.sums } else { DType::U8 };
        let whole = self.scratch(dtype, group.depth);
        for &(vector, row) in &group.vectors {
            self.write(vector, self.part(&whole, row, vector));
        }
        whole
    }

    /// Finds a home for each value that a later sweep reads.
    fn place_survivors(&mut self) {
        let nodes = &self.scan.cell.nodes;
        let is_swept = |node: NodeIndex| matches!(nodes[node].op, Op::Apply(..) | Op::Reduce(..));
        for reader in (0..nodes.len()).filter(|&node| is_swept(node)) {
            for input in nodes[reader].op.inputs() {
                if is_swept(input)
                    && self.stages.due[input] < self.stages.due[reader]
                    && self.homes[input].is_none()
                {
                    let home = self.scratch(nodes[input].dtype.computed_as(), nodes[input].width);
                    self.write(input, home);
                }
            }
        }
    }

    fn write(&mut self, node: NodeIndex, view: View) {
        if view.dtype == self.scan.cell.nodes[node].dtype.computed_as() && view.buffer != NEXT_STATES {
            self.homes[node].get_or_insert_with(|| view.clone());
        }
        self.writes[self.stages.due[node]].push((node, view));
    }

    fn sweep(&mut self, stage: usize) -> Option<Recipe> {
        let writes = std::mem::take(&mut self.writes[stage]);
        if writes.is_empty() {
            return None;
        }
        let nodes = &self.scan.cell.nodes;
        let (rows, width) = (self.rows.len(), nodes.iter().map(|node| node.width).max()?);
        let sinks = writes.into_iter().map(|(node, view)| (node, Sink::Store(view))).collect();
        let mut recipe = Recipe {
            shape: [rows, width][..].into(),
            tile: Tile::of_rows(rows, width),
            nodes: Vec::with_capacity(nodes.len()),
            sinks,
        };
        // Every node is listed, so that indices agree. The sweep drops those that it does not need.
        for (index, node) in nodes.iter().enumerate() {
            let is_due = self.stages.due[index] >= stage;
            let source = match node.op {
                Op::Constant(value) => Source::Constant(value),
                Op::Load(operand) => Source::Load(self.operand(operand)),
                Op::Apply(function, ref inputs) if is_due => Source::Apply(function, inputs.clone()),
                Op::Reduce(reduction, input) if is_due => {
                    Source::Reduce { reduction, input, width: nodes[input].width }
                }
                _ => self.homes[index].clone().map_or(Source::Constant(0.into()), Source::Load),
            };
            recipe.push(node.dtype, source);
        }
        Some(recipe)
    }

    fn operand(&mut self, operand: OperandIndex) -> View {
        self.cursor(&self.scan.operands[operand])
    }

    /// These rows of a `[steps, batch, width]` or `[batch, width]` view, at the current step.
    fn cursor(&mut self, view: &View) -> View {
        let rank = view.layout.shape.len();
        let walk = (view.buffer, if rank == 3 { byte_stride(view, 0) } else { 0 });
        let walks = &mut self.plan.walks;
        let index = walks.iter().position(|&known| known == walk).unwrap_or_else(|| {
            walks.push(walk);
            walks.len() - 1
        });
        let layout = Layout::new(view.layout.offset, view.layout.axes().skip(rank - 2));
        View {
            buffer: WALKS + index,
            dtype: view.dtype,
            layout: layout.slice(0, self.rows.start, self.rows.len(), 1),
        }
    }

    fn scratch(&mut self, dtype: DType, width: usize) -> View {
        // An odd number of lines to a row scatters the rows over all cache sets.
        let pitch = ((width * dtype.size()).div_ceil(LINE) | 1) * LINE / dtype.size();
        reserve(&mut self.plan.scratch_bytes, SCRATCH, dtype, [self.rows.len(), width], pitch)
    }

    /// As many columns as the node has.
    fn part(&self, whole: &View, first_column: usize, node: NodeIndex) -> View {
        whole.with(whole.layout.slice(1, first_column, self.scan.cell.nodes[node].width, 1))
    }
}

fn reserve(
    used: &mut usize,
    buffer: BufferIndex,
    dtype: DType,
    [rows, width]: [usize; 2],
    pitch: usize,
) -> View {
    let layout = Layout::new(*used / dtype.size(), [(rows, pitch as isize), (width, 1)]);
    *used += (rows * pitch * dtype.size()).next_multiple_of(LINE);
    View { buffer, dtype, layout }
}
