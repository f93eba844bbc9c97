//! Runs a long scan, and the work hoisted out of it, a block of steps at a time.
//!
//! The hoisted results then take memory for one block. The states pass from block to block in full precision.

use std::collections::BTreeSet;
use std::ops::Range;

use ritornello_ir::kernel::{Buffer, BufferIndex, Formula, Instruction, Kernel, Scan, View, Work};
use ritornello_ir::{Layout, TensorType};

use super::buffers::Buffers;

/// Each block has kernels of its own, which take time to compile.
const MAX_BLOCKS: usize = 32;

/// Splits every scan whose hoisted results would fill two blocks of `block_bytes`.
pub fn split(kernels: &mut Vec<Kernel>, buffers: &mut Buffers, block_bytes: usize) {
    let temporaries = buffers.0.iter().filter(|slot| matches!(slot.buffer, Buffer::Scratch(_)));
    if temporaries.fold(0_usize, |sum, slot| sum.saturating_add(slot.bytes)) / block_bytes < 2 {
        return;
    }
    let mut index = 0;
    while index < kernels.len() {
        let following = kernels.len() - index - 1;
        if let Some(group) = Group::around(index, kernels, buffers, block_bytes) {
            let blocks = group.blocks(kernels, buffers);
            let stays = |index: &usize| !group.members.contains(index);
            let earlier = (0..index).filter(stays).map(|index| kernels[index].clone());
            let replacement: Vec<Kernel> = earlier.chain(blocks).collect();
            kernels.splice(..=index, replacement);
        }
        index = kernels.len() - following;
    }
}

/// A scan, and the kernels that can make its operands block by block.
struct Group {
    time: Time,
    /// Indices of kernels. The last is the scan.
    members: BTreeSet<usize>,
    /// The temporaries that only the members use.
    hoisted: BTreeSet<BufferIndex>,
    block_steps: usize,
}

impl Group {
    fn around(
        index: usize,
        kernels: &[Kernel],
        Buffers(slots): &Buffers,
        block_bytes: usize,
    ) -> Option<Self> {
        let Work::Scan(scan) = &kernels[index].work else { return None };
        let is_temporary = |buffer: BufferIndex| matches!(slots[buffer].buffer, Buffer::Scratch(_));
        let is_sequence = |view: &&View| matches!(view.layout.strides[..], [stride, _, _] if stride != 0);
        let sequences = scan.operands.iter().filter(is_sequence).filter(|view| is_temporary(view.buffer));
        let largest = sequences.max_by_key(|view| slots[view.buffer].bytes)?;
        let time = Time { steps: scan.steps, backward: largest.layout.strides[0] < 0 };

        let uses = |user: usize, buffer| kernels[user].work.views().any(|view| view.buffer == buffer);
        let (mut members, mut hoisted) = (BTreeSet::from([index]), BTreeSet::new());
        let mut read: BTreeSet<BufferIndex> = scan.operands.iter().map(|view| view.buffer).collect();
        for (candidate, Kernel { work, .. }) in kernels[..index].iter().enumerate().rev() {
            let written: Vec<BufferIndex> = work.writes().iter().map(|view| view.buffer).collect();
            let can_wait = |&buffer: &BufferIndex| {
                let in_step = |user: usize| {
                    (user == candidate || members.contains(&user))
                        && time.keeps_to_its_step(&kernels[user].work, buffer, slots[buffer].bytes)
                };
                is_temporary(buffer) && (candidate..=index).filter(|&user| uses(user, buffer)).all(in_step)
            };
            let feeds = written.iter().any(|buffer| read.contains(buffer));
            if feeds && !matches!(work, Work::Scan(_)) && written.iter().all(can_wait) {
                members.insert(candidate);
                read.extend(work.reads().iter().map(|view| view.buffer));
                hoisted.extend(written);
            }
        }
        hoisted
            .retain(|&buffer| (0..kernels.len()).all(|user| members.contains(&user) || !uses(user, buffer)));

        let bytes = hoisted.iter().fold(0_usize, |sum, &buffer| sum.saturating_add(slots[buffer].bytes));
        let weights: usize = members.iter().map(|&member| weight_bytes(&kernels[member].work)).sum();
        // A device may pack the weights for each block. All those copies must stay under a quarter of one block.
        let count = (bytes / block_bytes).min((bytes / 4 / weights.max(1)).isqrt()).min(MAX_BLOCKS);
        (count.min(time.steps) > 1).then(|| Self {
            time,
            members,
            hoisted,
            block_steps: time.steps.div_ceil(count),
        })
    }

    /// The members' kernels for one block after another. Shrinks the hoisted buffers to suit.
    fn blocks(&self, kernels: &[Kernel], buffers: &mut Buffers) -> Vec<Kernel> {
        let (steps, mut blocks, mut states) = (self.time.steps, Vec::new(), Vec::new());
        for start in (0..steps).step_by(self.block_steps) {
            let end = steps.min(start + self.block_steps);
            let rows = self.time.mirrored(start..end);
            for Kernel { origin, work } in self.members.iter().map(|&member| &kernels[member]) {
                let mut work = self.time.part(work, &rows).expect("a member has a part for every step");
                for view in
                    views_mut(&mut work).into_iter().filter(|view| self.hoisted.contains(&view.buffer))
                {
                    view.layout.offset -=
                        buffers.0[view.buffer].bytes / steps * rows.start / view.dtype.size();
                }
                if let Work::Scan(scan) = &mut work {
                    resume(scan, std::mem::take(&mut states));
                    if end < steps {
                        states = suspend(scan, buffers);
                    }
                }
                blocks.push(Kernel { origin: origin.clone(), work });
            }
        }
        for &buffer in &self.hoisted {
            buffers.0[buffer].bytes = buffers.0[buffer].bytes / steps * self.block_steps;
        }
        blocks
    }
}

/// How a scan walks over the rows of the hoisted results, which have one row for each step.
#[derive(Clone, Copy)]
struct Time {
    steps: usize,
    backward: bool,
}

impl Time {
    /// The rows that some steps read, or the steps that read some rows.
    fn mirrored(self, range: Range<usize>) -> Range<usize> {
        if self.backward { self.steps - range.end..self.steps - range.start } else { range }
    }

    /// Whether the work for each step touches only that step's row of a buffer.
    fn keeps_to_its_step(self, work: &Work, buffer: BufferIndex, bytes: usize) -> bool {
        // Offsets are linear in the step, so what holds at both ends holds between them.
        [0, self.steps - 1].into_iter().all(|row| {
            let is_inside = |view: &View| {
                let (count, span) = (bytes / view.dtype.size(), span(&view.layout));
                let width = count / self.steps;
                count.is_multiple_of(self.steps) && row * width <= span.start && span.end <= (row + 1) * width
            };
            let part = self.part(work, &(row..row + 1));
            part.is_some_and(|part| part.views().filter(|view| view.buffer == buffer).all(is_inside))
        })
    }

    /// The share of the work that goes with some rows, if its leading axis divides evenly among the steps.
    fn part(self, work: &Work, rows: &Range<usize>) -> Option<Work> {
        let mut part = work.clone();
        match &mut part {
            Work::Map(map) => {
                self.cut_formula(&mut map.formula, rows)?;
                map.stores.iter_mut().try_for_each(|(_, view)| self.cut(&mut view.layout, 0, rows))?;
            }
            Work::Reduce(reduce) if reduce.stores.is_empty() && reduce.epilogue.is_none() => {
                self.cut_formula(&mut reduce.formula, rows)?;
                reduce.output.layout = reduce.output.layout.reshape(&[reduce.output.layout.count()])?;
                self.cut(&mut reduce.output.layout, 0, rows)?;
            }
            Work::MatMul(product) if product.output.layout.shape[0] == 1 => {
                self.cut(&mut product.lhs.layout, 1, rows)?;
                self.cut(&mut product.output.layout, 1, rows)?;
            }
            Work::Gather(gather) if gather.output.layout.shape[0] == 1 => {
                self.cut(&mut gather.indices.layout, 0, rows)?;
                self.cut(&mut gather.output.layout, 1, rows)?;
            }
            Work::Scan(scan) => {
                let steps = self.mirrored(rows.clone());
                let views = scan.operands.iter_mut().chain(scan.stores.iter_mut().map(|(_, view)| view));
                let mut sequences = views.filter(|view| view.layout.shape.len() == 3);
                sequences.try_for_each(|view| self.cut(&mut view.layout, 0, &steps))?;
                scan.steps = steps.len();
            }
            _ => return None,
        }
        Some(part)
    }

    fn cut_formula(self, formula: &mut Formula, rows: &Range<usize>) -> Option<()> {
        formula.shape[0] = self.per_step(formula.shape[0])? * rows.len();
        formula.instructions.iter_mut().try_for_each(|(_, instruction)| match instruction {
            Instruction::Load(View { layout, .. }) | Instruction::Position(layout) => {
                self.cut(layout, 0, rows)
            }
            _ => Some(()),
        })
    }

    fn cut(self, layout: &mut Layout, axis: usize, rows: &Range<usize>) -> Option<()> {
        let each = self.per_step(layout.shape[axis])?;
        *layout = layout.slice(axis, each * rows.start, each * rows.len(), 1);
        Some(())
    }

    fn per_step(self, size: usize) -> Option<usize> {
        size.is_multiple_of(self.steps).then(|| size / self.steps)
    }
}

/// Makes a scan start from these states, if there are any.
fn resume(scan: &mut Scan, states: Vec<View>) {
    for (state, view) in scan.cell.states.iter_mut().zip(states) {
        state.initial = scan.operands.len();
        scan.operands.push(view);
    }
}

/// Makes a scan leave all its states in new temporaries, and returns those.
fn suspend(scan: &mut Scan, buffers: &mut Buffers) -> Vec<View> {
    let nodes = scan.cell.states.iter().map(|state| &scan.cell.nodes[state.next]);
    let types = nodes.map(|node| TensorType::new(node.dtype.computed_as(), &[scan.batch, node.width]));
    let states: Vec<View> = types.map(|ty| buffers.add(Buffer::Scratch(0), &ty, true)).collect();
    scan.finals = states.iter().cloned().enumerate().collect();
    states
}

/// The size of the matrices that every block reads whole.
fn weight_bytes(work: &Work) -> usize {
    let matrices = match work {
        Work::MatMul(product) => vec![&product.rhs],
        Work::Scan(scan) => scan.operands.iter().filter(|view| view.layout.shape.len() == 2).collect(),
        _ => Vec::new(),
    };
    matrices.iter().map(|view| view.layout.count() * view.dtype.size()).sum()
}

/// From the first position that a layout reaches to the last.
fn span(layout: &Layout) -> Range<usize> {
    layout.axes().fold(layout.offset..layout.offset + 1, |Range { start, end }, (size, stride)| {
        let reach = (size - 1) * stride.unsigned_abs();
        if stride < 0 { start - reach..end } else { start..end + reach }
    })
}

/// The views of a kernel that may be of hoisted results.
fn views_mut(work: &mut Work) -> Vec<&mut View> {
    fn loads(formula: &mut Formula) -> impl Iterator<Item = &mut View> {
        formula.instructions.iter_mut().filter_map(|(_, instruction)| match instruction {
            Instruction::Load(view) => Some(view),
            _ => None,
        })
    }
    match work {
        Work::Map(map) => {
            loads(&mut map.formula).chain(map.stores.iter_mut().map(|(_, view)| view)).collect()
        }
        Work::Reduce(reduce) => loads(&mut reduce.formula).chain([&mut reduce.output]).collect(),
        Work::MatMul(product) => vec![&mut product.lhs, &mut product.output],
        Work::Gather(indexed) | Work::ScatterAdd(indexed) => vec![&mut indexed.indices, &mut indexed.output],
        Work::Scan(scan) => {
            scan.operands.iter_mut().chain(scan.stores.iter_mut().map(|(_, view)| view)).collect()
        }
        Work::Conv(_) | Work::Loop(_) | Work::Chunked(_) | Work::RightReads(_) => Vec::new(),
    }
}
