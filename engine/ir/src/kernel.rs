//! What a device runs: kernels over strided views of numbered buffers.
//!
//! No view is empty, every view lies inside its buffer, and what a kernel writes overlaps nothing that it
//! reads, but from one of its [stages](Work::stages) to the next. Views promise only the alignment of their elements.

pub mod chunked;
mod listing;
mod optional;

use std::sync::Arc;

use smallvec::SmallVec;

use chunked::{Chunked, RightReads, Stage};
pub use optional::{Conv, Features};

use crate::scan::{Cell, NodeIndex};
use crate::tile::Tile;
use crate::{Array, DType, Function, Layout, Reduction, Scalar};

/// The index of a buffer in [`Program::buffers`].
pub type BufferIndex = usize;
/// The index of an instruction in [`Formula::instructions`], standing for its result.
pub type Register = usize;

/// A graph, cut into kernels and given memory.
#[derive(Debug, Default)]
pub struct Program {
    /// What each buffer is.
    pub buffers: Vec<Buffer>,
    /// The size of the memory that [`Buffer::Scratch`] and [`Buffer::Kept`] lie in.
    pub arena_bytes: usize,
    /// Kernels that read only constants. They run once.
    pub setup: Vec<Kernel>,
    /// Kernels of every run, in order.
    pub kernels: Vec<Kernel>,
    /// The message for each [`Check::message`]. `{}` stands for the offending value.
    pub messages: Vec<String>,
}

/// Where a buffer's memory comes from.
#[derive(Debug, Clone)]
pub enum Buffer {
    /// The graph's input of that index.
    Input(usize),
    /// In the graph's output of that index. Before the result, the memory may hold a second buffer.
    Output(usize),
    /// Values known when compiling.
    Literal(Array),
    /// At that byte offset in the arena, which other buffers use before and after.
    Scratch(usize),
    /// At that byte offset in the arena, written by the setup and never again.
    Kept(usize),
}

/// Elements of a buffer.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub struct View {
    pub buffer: BufferIndex,
    pub dtype: DType,
    pub layout: Layout,
}

impl View {
    /// Other elements of the same buffer.
    #[must_use]
    pub fn with(&self, layout: Layout) -> Self {
        Self { buffer: self.buffer, dtype: self.dtype, layout }
    }

    /// The size of its elements, of which a repeated one counts once.
    pub fn distinct_bytes(&self) -> usize {
        self.layout.without_repeats().count() * self.dtype.size()
    }
}

/// One piece of work for a device.
#[derive(Debug, Clone)]
pub struct Kernel {
    /// The operator that the work is for, as traces and reports name it.
    pub origin: Arc<str>,
    /// What to compute.
    pub work: Work,
}

/// The kinds of kernel.
#[derive(Debug, Clone)]
#[allow(missing_docs)]
pub enum Work {
    Map(Map),
    Reduce(Reduce),
    MatMul(MatMul),
    Conv(Box<Conv>),
    /// `output[o, m, i] = source[o, indices[m], i]`, or zero for an index out of range.
    Gather(Indexed),
    /// `output[o, indices[m], i] += source[o, m, i]` in an order fixed by the shape, skipping an index out of range.
    ScatterAdd(Indexed),
    Scan(Scan),
    Loop(Loop),
    Chunked(Box<Chunked>),
    RightReads(Box<RightReads>),
}

/// An elementwise computation over an index space. All its layouts have that space's shape.
#[derive(Debug, Clone, Default)]
pub struct Formula {
    /// The index space, with neighbouring axes merged wherever all layouts allow. It has at least one axis.
    pub shape: crate::Shape,
    /// Every instruction comes after those it reads.
    pub instructions: Vec<(DType, Instruction)>,
}

/// One step of a [`Formula`].
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Instruction {
    /// The same value everywhere.
    Constant(Scalar),
    /// An element from memory.
    Load(View),
    /// The position that a layout gives, as an `I64`.
    Position(Layout),
    /// A function of earlier results.
    Apply(Function, SmallVec<[Register; 3]>),
}

/// Evaluates a formula and stores results.
#[derive(Debug, Clone, Default)]
#[allow(missing_docs)]
pub struct Map {
    pub formula: Formula,
    pub stores: Vec<(Register, View)>,
    pub checks: Vec<Check>,
}

/// A condition whose failure at any element is reported as a [`Fault`].
#[derive(Debug, Clone, Copy)]
pub struct Check {
    /// A `Bool` that must be true.
    pub holds: Register,
    /// An `I64` to report where it is not.
    pub culprit: Register,
    /// An index into [`Program::messages`].
    pub message: usize,
}

/// A failed [`Check`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct Fault {
    pub message: usize,
    pub culprit: i64,
}

/// Evaluates a formula and combines one result over the trailing axes, in an order fixed by the shape.
#[derive(Debug, Clone)]
pub struct Reduce {
    /// What to evaluate.
    pub formula: Formula,
    /// The result that is combined.
    pub operand: Register,
    /// How many leading axes of the formula's shape remain. At least one axis is on each side.
    pub kept: usize,
    /// How to combine.
    pub reduction: Reduction,
    /// Contiguous, with one element for each index of the kept axes.
    pub output: View,
    /// Results of the formula that are stored on the way, as a [`Map`] would.
    pub stores: Vec<(Register, View)>,
    /// Runs afterwards. It has no checks, as many elements as the output, and each reads only its own of those.
    pub epilogue: Option<Box<Map>>,
}

/// `output[g] = lhs[g] * rhs[g] + bias`, in one float type or as [`Features`] allow. Half types are summed in `F32`.
///
/// In each matrix of `lhs` and `rhs`, one axis has stride 1 (or size 1), and the other's stride is at least
/// the first one's size (or it has size 1). The stride between matrices may be zero but not negative.
#[derive(Debug, Clone)]
pub struct MatMul {
    /// `[groups, m, k]`.
    pub lhs: View,
    /// `[groups, k, n]`.
    pub rhs: View,
    /// `[n]`, contiguous. Only with one group.
    pub bias: Option<View>,
    /// `[groups, m, n]`, contiguous.
    pub output: View,
}

/// The contiguous operands of a gather or a scatter.
#[derive(Debug, Clone)]
pub struct Indexed {
    /// `[outer, _, inner]`.
    pub source: View,
    /// `[m]`, of type `I32` or `I64`.
    pub indices: View,
    /// `[outer, _, inner]`.
    pub output: View,
}

/// Runs a cell for every row of a batch, from step 0 upward. A backward loop has negative time strides.
#[derive(Debug, Clone)]
pub struct Scan {
    /// The number of time steps.
    pub steps: usize,
    /// The number of rows.
    pub batch: usize,
    /// One step, with no unused nodes or states.
    pub cell: Cell,
    /// What the cell's operand indices refer to.
    pub operands: Vec<View>,
    /// Nodes to store at every step, each to a `[steps, batch, width]` view. A node may appear twice.
    pub stores: Vec<(NodeIndex, View)>,
    /// States to store after the last step, by index, each to a `[batch, width]` view.
    pub finals: Vec<(usize, View)>,
}

/// Runs kernels once for each time step. Their buffers are the loop's windows, and none has checks.
#[derive(Debug, Clone, Default)]
pub struct Loop {
    /// The number of time steps.
    pub steps: usize,
    /// What the kernels' buffer indices refer to.
    pub windows: Vec<Window>,
    /// Kernels that run before the first step, with the windows as that finds them.
    pub before: Vec<Work>,
    /// The kernels of one step.
    pub step: Vec<Work>,
    /// Kernels that run after the last step, with the windows as the first found them.
    pub after: Vec<Work>,
    /// All that is read through the windows.
    pub reads: Vec<View>,
    /// All that is written through them.
    pub writes: Vec<View>,
    /// The same work over named axes, with windows of its own, for a device that can run it in one piece.
    pub tile: Option<(Arc<Tile>, Vec<Window>)>,
    /// Why the loop is not a [`Scan`].
    pub reason: Arc<str>,
    /// Why its matrix state is not [`Chunked`], on a device that could.
    pub unchunked: Arc<str>,
}

/// One of the program's buffers, seen from a point that moves with the time step.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Window {
    /// Whose start the offset counts from.
    pub buffer: BufferIndex,
    /// In bytes, before any move.
    pub offset: usize,
    /// In bytes, from one step to the next.
    pub stride: isize,
    /// Whether it goes back and forth between its second and third position. Its first is then never written over.
    pub alternates: bool,
    /// How many moves it has made before the first step.
    pub lead: usize,
    /// Whether every step finds the same contents.
    pub is_constant: bool,
}

impl Window {
    /// The offset in bytes at a step.
    pub fn offset_at(&self, step: usize) -> usize {
        self.offset.wrapping_add_signed(self.position_at(step) as isize * self.stride)
    }

    /// How many strides it is from its offset at a step.
    pub fn position_at(&self, step: usize) -> usize {
        match step + self.lead {
            moves @ 1.. if self.alternates => 2 - moves % 2,
            moves => moves,
        }
    }
}

impl Formula {
    /// The views that the formula reads.
    pub fn loads(&self) -> impl Iterator<Item = &View> {
        self.instructions.iter().filter_map(|(_, instruction)| match instruction {
            Instruction::Load(view) => Some(view),
            _ => None,
        })
    }
}

impl Work {
    /// The views read, and then those written.
    pub fn views(&self) -> impl Iterator<Item = &View> {
        self.reads().into_iter().chain(self.writes())
    }

    /// The views read, apart from the output that a scatter adds to.
    pub fn reads(&self) -> Vec<&View> {
        match self {
            Self::Map(map) => map.formula.loads().collect(),
            Self::Reduce(Reduce { formula, epilogue, .. }) => {
                formula.loads().chain(epilogue.iter().flat_map(|map| map.formula.loads())).collect()
            }
            Self::MatMul(product) => [&product.lhs, &product.rhs].into_iter().chain(&product.bias).collect(),
            Self::Conv(conv) => {
                [&conv.input, &conv.weights].into_iter().chain(conv.epilogue.formula.loads()).collect()
            }
            Self::Gather(indexed) | Self::ScatterAdd(indexed) => vec![&indexed.source, &indexed.indices],
            Self::Scan(scan) => scan.operands.iter().collect(),
            Self::Loop(looped) => looped.reads.iter().collect(),
            Self::Chunked(x) => {
                [&x.state, &x.keys, &x.values].iter().flat_map(|x| x.map.formula.loads()).collect()
            }
            Self::RightReads(x) => {
                x.keys.map.formula.loads().chain(x.values.map.formula.loads()).chain(&x.checkpoints).collect()
            }
        }
    }

    /// The views written.
    pub fn writes(&self) -> Vec<&View> {
        match self {
            Self::Map(map) => map.stores.iter().map(|(_, view)| view).collect(),
            Self::Conv(conv) => conv.epilogue.stores.iter().map(|(_, view)| view).collect(),
            Self::Reduce(Reduce { stores, output, epilogue, .. }) => {
                let stores = stores.iter().chain(epilogue.iter().flat_map(|map| &map.stores));
                stores.map(|(_, view)| view).chain([output]).collect()
            }
            Self::MatMul(MatMul { output, .. })
            | Self::Gather(Indexed { output, .. })
            | Self::ScatterAdd(Indexed { output, .. }) => vec![output],
            Self::Scan(scan) => scan.stores.iter().chain(&scan.finals).map(|(_, view)| view).collect(),
            Self::Loop(looped) => looped.writes.iter().collect(),
            Self::Chunked(x) => {
                let stores = [&x.state, &x.keys, &x.values].into_iter().flat_map(Stage::writes);
                stores.chain(&x.checkpoints).collect()
            }
            Self::RightReads(x) => x.values.writes().chain(x.keys.writes()).collect(),
        }
    }
}
