//! Decides where each result is written, so that outputs and concatenations need few copies.
//!
//! An output or a concatenation asks for its value in a view. The request travels backward through every node
//! that only rearranges, until it meets a kernel that can write there, or has to be met with a copy.

use ritornello_ir::graph::{Node, Op};
use ritornello_ir::kernel::{Buffer, View};
use ritornello_ir::{Layout, Value, inverse_order};

use super::buffers::Buffers;
use super::channels;
use super::fuse::Task;
use super::live::Live;

/// How many places a formula or a scan writes one value to. Further places get copies.
pub const STORES_PER_NODE: usize = 2;

/// Where one node's value goes. Every view has the node's shape.
#[derive(Clone, Default)]
pub struct Placement {
    /// Written by the node itself. Readers use the first.
    pub stores: Vec<View>,
    /// Filled by copying afterwards.
    pub copies: Vec<View>,
    /// Whether a later task, or a copy out of a view, reads the value.
    pub is_read: bool,
}

/// A placement for each node id.
pub fn placements(live: &Live, tasks: &[Task], buffers: &mut Buffers) -> Vec<Placement> {
    let mut placements = vec![Placement::default(); live.size()];
    for (index, &id) in live.outputs.iter().enumerate().filter(|&(_, &id)| live[id].ty.count() > 0) {
        placements[id].copies.push(buffers.add(Buffer::Output(index), &live[id].ty, true));
    }
    let channel_axes = channels::axes(live);
    for (task, &id) in tasks.iter().rev().flat_map(|task| task.iter().rev().map(move |id| (task, id))) {
        let node = &live[id];
        let mut placement = std::mem::take(&mut placements[id]);
        let mut reads_inputs = true;
        let reads_stepped = node.op.is_loop_result() && matches!(live[node.inputs[0]].op, Op::Loop(_));
        if let Some(axis) = channel_axes[id].filter(|_| matches!(node.op, Op::Apply(_) | Op::Concat(_))) {
            placement.keep_innermost(axis, node, buffers);
        }
        match node.op {
            _ if live.rematerialised.contains_key(&id) => {}
            // The last state is read where the last step left it.
            Op::Final(_) if reads_stepped => {}
            _ if reads_stepped => placement.settle(node, Writes::Contiguous, buffers),
            Op::Apply(_) | Op::Require(_) | Op::Steps(_) | Op::Final(_) => {
                placement.settle(node, Writes::Strided(STORES_PER_NODE), buffers);
            }
            Op::Reduce(_) | Op::MatMul | Op::Gather | Op::ScatterAdd => {
                placement.settle(node, Writes::Contiguous, buffers);
            }
            Op::Conv(_) => placement.stores.push(temporary_along(1, node, buffers)),
            Op::Concat(axis) => {
                placement.settle(node, Writes::Strided(1), buffers);
                let (whole, mut start) = (&placement.stores[0], 0);
                for &part in &node.inputs {
                    let size = live[part].ty.shape[axis];
                    placements[part].copies.push(whole.with(whole.layout.slice(axis, start, size, 1)));
                    start += size;
                }
                reads_inputs = false;
            }
            _ if node.op.is_view() => {
                let input = node.inputs[0];
                placement.copies.retain(|view| {
                    let undone = undo(&node.op, &view.layout, &live[input].ty.shape);
                    undone.map(|layout| placements[input].copies.push(view.with(layout))).is_none()
                });
                placement.is_read |= !placement.copies.is_empty();
                reads_inputs = placement.is_read;
            }
            _ => {}
        }
        for &input in &node.inputs {
            placements[input].is_read |= reads_inputs && task.binary_search(&input).is_err();
        }
        placements[id] = placement;
    }
    placements
}

/// Whether a sequence can be an output with its first two axes in either order, and need no copy for that.
pub fn takes_any_strides(sequence: Value<'_>) -> bool {
    let is_rearranged = |value: &Value<'_>| matches!(value.node().op, Op::Reshape | Op::Permute(_));
    let mut values = std::iter::successors(Some(sequence), |x| is_rearranged(x).then(|| x.input(0)));
    values.all(|value| {
        let has_both_axes = value.shape().starts_with(&sequence.shape()[..2]);
        has_both_axes
            && match value.node().op {
                Op::Steps(_) => value.input(0).as_loop().is_none(),
                Op::Concat(_) => value.inputs().into_iter().all(takes_any_strides),
                Op::Apply(_) => true,
                _ => is_rearranged(&value),
            }
    })
}

/// What a producer is able to write.
#[derive(Clone, Copy, PartialEq)]
enum Writes {
    Contiguous,
    /// Up to that many views with any strides.
    Strided(usize),
}

impl Placement {
    /// Gives a value that is read a first store in which `axis` is innermost.
    fn keep_innermost(&mut self, axis: usize, node: &Node, buffers: &mut Buffers) {
        match self.copies.iter().position(|view| view.layout.strides[axis] == 1) {
            Some(index) => self.stores.push(self.copies.remove(index)),
            None if self.is_read => self.stores.push(temporary_along(axis, node, buffers)),
            None => {}
        }
    }

    /// Turns as many requested copies as possible into stores. A value that is read gets one fit to read.
    fn settle(&mut self, node: &Node, writes: Writes, buffers: &mut Buffers) {
        let contiguous = self.copies.iter().position(|view| view.layout.is_contiguous());
        // What reads the steps of a scan takes them as rows, which may as well be part of longer ones.
        let takes_rows = matches!(node.op, Op::Steps(_)) && writes != Writes::Contiguous;
        let padded = || self.copies.iter().position(|view| takes_rows && is_padded(&view.layout));
        match contiguous.or_else(padded) {
            _ if !self.stores.is_empty() => {}
            Some(index) => self.stores.push(self.copies.remove(index)),
            None if self.is_read || writes == Writes::Contiguous => {
                self.stores.push(buffers.temporary(&node.ty))
            }
            None => {}
        }
        if let Writes::Strided(most) = writes {
            let more = self.copies.len().min(most - self.stores.len());
            self.stores.extend(self.copies.drain(..more));
        }
    }
}

fn temporary_along(axis: usize, node: &Node, buffers: &mut Buffers) -> View {
    buffers.temporary(&node.ty).with(channels::layout(axis, &node.ty.shape))
}

/// Whether a layout is contiguous but for equal gaps between its rows.
fn is_padded(layout: &Layout) -> bool {
    let width = layout.shape[layout.shape.len() - 1];
    let rows = layout.reshape(&[layout.count() / width, width]);
    rows.is_some_and(|rows| rows.strides[0] >= width as isize && matches!(rows.strides[1], 0 | 1))
}

/// Where a view's input must lie for the view to lie in `layout`, if the view loses and repeats nothing.
fn undo(view: &Op, layout: &Layout, input: &[usize]) -> Option<Layout> {
    match *view {
        Op::Reshape => layout.reshape(input),
        Op::Permute(ref order) => Some(layout.permute(&inverse_order(order))),
        Op::Slice { axis, start, step: -1 } if layout.shape[..] == *input => {
            Some(layout.slice(axis, start, input[axis], -1))
        }
        _ => None,
    }
}
