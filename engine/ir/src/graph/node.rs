//! The primitives.

use std::sync::Arc;

use smallvec::SmallVec;

use super::{Chunked, Loop, RightReads, Window};
use crate::scan::{Cell, NodeIndex};
use crate::{Array, Function, Reduction, Scalar, TensorType};

/// The index of a node in its graph. A node's inputs have lower indices.
pub type NodeId = usize;

/// A primitive applied to earlier nodes. Only constants and inputs are ever empty.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub struct Node {
    pub op: Op,
    pub inputs: SmallVec<[NodeId; 3]>,
    pub ty: TensorType,
}

/// What a node computes. Sizes that the node's own type gives are not repeated here.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Op {
    /// A tensor supplied when the graph runs.
    Input {
        /// Its place among the inputs.
        index: usize,
        /// Whether it is the same in every run.
        constant: bool,
    },
    /// Stands for a different tensor at each step of a loop. The loop compiler removes it.
    Variable(NodeId),
    /// One value in every element.
    Constant(Scalar),
    /// Given values.
    Literal(Array),
    /// The `I64` vector 0, 1, 2 and so on.
    Iota,
    /// An elementwise function of inputs that have the node's shape.
    Apply(Function),
    /// The same elements in the same order.
    Reshape,
    /// Axis `i` is the input's axis `order[i]`.
    Permute(SmallVec<[usize; 6]>),
    /// Stretches axes of size 1. The rank stays.
    Broadcast,
    /// Evenly spaced positions along one axis.
    #[allow(missing_docs)]
    Slice { axis: usize, start: usize, step: isize },
    /// Joins the inputs along an axis.
    Concat(usize),
    /// Combines the axes that have size 1 in the node's shape. The rank stays.
    Reduce(Reduction),
    /// `[m, k]` times `[k, n]`, after any leading axes, which both inputs have alike.
    MatMul,
    /// `[N, C, ...]` convolved with `[M, C / groups, ...]` filters.
    Conv(Arc<Window>),
    /// Combines the elements in each window of `[N, C, ...]`. The windows lie inside it.
    Pool(Reduction, Arc<Window>),
    /// Of `[outer, n, inner]` and `[m]` indices, the `[outer, m, inner]` chosen rows.
    Gather,
    /// `[outer, n, inner]` with, at `[m]` indices, `[outer, m, inner]` rows added.
    ScatterAdd,
    /// A fused loop over the inputs. It has no value of its own: `Steps` and `Final` read it.
    Scan(Arc<Scan>),
    /// A loop over the inputs whose step is a graph. Like a scan, it is read by its results, below.
    Loop(Arc<Loop>),
    /// A matrix recurrence. It has no value of its own either.
    Chunked(Arc<Chunked>),
    /// Reads of such recurrences from the other side.
    RightReads(RightReads),
    /// The values that a node of a loop's body takes, along a new first axis. A scan's are `[steps, batch, width]`.
    Steps(NodeIndex),
    /// The value of a state after the last step. A scan's is `[batch, width]`.
    Final(usize),
    /// The sum over all steps of a node of a loop's body.
    Total(NodeIndex),
    /// The `steps + 1` values that a loop's state has between steps, in the order of time.
    History(usize),
    /// Fails the run with this message where the first input is false, naming the second input's value there.
    Require(Arc<str>),
}

/// A cell and the extent that it runs over.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub struct Scan {
    pub cell: Cell,
    pub steps: usize,
    pub batch: usize,
    /// Whether time runs from the last step to the first.
    pub reverse: bool,
}

impl Op {
    /// Whether the node only rearranges or repeats the elements of its one input.
    pub fn is_view(&self) -> bool {
        matches!(self, Self::Reshape | Self::Permute(_) | Self::Broadcast | Self::Slice { .. })
    }

    /// Whether the node needs no memory of its own. A step makes such values itself, so that what a view repeats is
    /// passed in only once.
    pub fn is_free(&self) -> bool {
        self.is_view() || matches!(self, Self::Constant(_) | Self::Iota)
    }

    /// Whether the node is one of the results of the loop or scan that is its input.
    pub fn is_loop_result(&self) -> bool {
        matches!(self, Self::Steps(_) | Self::Final(_) | Self::Total(_) | Self::History(_))
    }
}
