//! One step of a loop, over named axes.
//!
//! No value has a shape or an order of elements here, only a set of axes. An elementwise node has the axes of its
//! inputs, so broadcasts, transposes and reshapes are gone, and a product is a multiplication and a sum. A device can
//! therefore deal each axis out to blocks, threads and registers once, and keep the states there for a whole sequence.

use std::fmt;
use std::ops::{BitAnd, BitOr, Sub};

use smallvec::SmallVec;

use crate::{DType, Function, Reduction, Scalar};

/// The index of an axis in [`Tile::sizes`].
pub type Axis = usize;
/// The index of a node in [`Tile::nodes`].
pub type NodeIndex = usize;

/// The work of one time step.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct Tile {
    /// The size of each axis, which is at least 2.
    pub sizes: Vec<usize>,
    /// Every node comes after those it reads.
    pub nodes: Vec<Node>,
    /// What is carried from step to step.
    pub states: Vec<State>,
    /// Nodes to store. One that lacks an axis of its access is repeated along it.
    pub stores: Vec<(NodeIndex, Access)>,
}

/// A value that is carried from one step to the next. It has the axes of its first value.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub struct State {
    pub initial: Access,
    pub next: NodeIndex,
}

/// One value computed at each step.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub struct Node {
    pub op: Op,
    pub dtype: DType,
    pub axes: Axes,
}

/// How a node is computed.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Op {
    /// One value, with no axes.
    Constant(Scalar),
    /// Each element's position, as an `I64`.
    Position(Strides),
    /// Elements from memory.
    Load(Access),
    /// The value that `Tile::states[i]` has at the start of the step.
    State(usize),
    /// An elementwise function. Each input is repeated along the axes that it lacks.
    Apply(Function, SmallVec<[NodeIndex; 3]>),
    /// Combines a node along some axes, and repeats it along those of them that it lacks.
    Reduce(Reduction, NodeIndex, Axes),
    /// Moves elements from some axes to others, as a slice, a concatenation or a true transpose does.
    Exchange(Exchange),
}

/// Writes nodes to a buffer and reads it another way. There is a buffer for each index of the axes that neither names.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Exchange {
    /// Together they fill the buffer.
    pub writes: Vec<(NodeIndex, Strides)>,
    /// Where each element of the result lies.
    pub read: Strides,
    /// The number of elements in the buffer.
    pub size: usize,
}

/// Elements that are seen through one of a [`Loop`](crate::kernel::Loop)'s windows.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub struct Access {
    pub window: usize,
    pub at: Strides,
}

/// A position, as an offset plus a multiple of the index along each of some axes.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct Strides {
    /// The position where every index is zero.
    pub offset: usize,
    /// No stride is zero, but in the first value of a state.
    pub strides: Vec<(Axis, isize)>,
}

/// A set of axes.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Axes(u128);

impl Tile {
    /// The axes of a node that is about to be added.
    pub fn axes_of(&self, op: &Op) -> Axes {
        match op {
            Op::Constant(_) => Axes::default(),
            Op::Position(at) | Op::Load(Access { at, .. }) => at.axes(),
            Op::State(state) => self.states[*state].initial.at.axes(),
            Op::Apply(_, inputs) => inputs.iter().map(|&input| self.nodes[input].axes).collect(),
            Op::Reduce(_, input, combined) => self.nodes[*input].axes - *combined,
            Op::Exchange(Exchange { writes, read, .. }) => {
                writes.iter().map(|(input, at)| self.nodes[*input].axes - at.axes()).collect::<Axes>()
                    | read.axes()
            }
        }
    }
}

impl Op {
    /// The nodes read within the step.
    pub fn inputs(&self) -> SmallVec<[NodeIndex; 3]> {
        match self {
            Self::Constant(_) | Self::Position(_) | Self::Load(_) | Self::State(_) => SmallVec::new(),
            Self::Apply(_, inputs) => SmallVec::from_slice(inputs),
            Self::Reduce(_, input, _) => SmallVec::from_slice(&[*input]),
            Self::Exchange(exchange) => exchange.writes.iter().map(|&(input, _)| input).collect(),
        }
    }
}

impl Strides {
    /// The axes that have a stride.
    pub fn axes(&self) -> Axes {
        self.strides.iter().map(|&(axis, _)| axis).collect()
    }
}

impl Axes {
    /// The most axes that a tile can have.
    pub const MAX: usize = u128::BITS as usize;

    /// The members in ascending order.
    pub fn iter(self) -> impl Iterator<Item = Axis> + Clone {
        let rests = std::iter::successors(Some(self.0), |&rest| Some(rest & rest.wrapping_sub(1)));
        rests.take_while(|&rest| rest != 0).map(|rest| rest.trailing_zeros() as Axis)
    }

    /// Whether the axis is a member.
    pub fn contains(self, axis: Axis) -> bool {
        self.0 >> axis & 1 == 1
    }
}

impl fmt::Debug for Axes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.iter()).finish()
    }
}

impl FromIterator<Axis> for Axes {
    fn from_iter<T: IntoIterator<Item = Axis>>(axes: T) -> Self {
        Self(axes.into_iter().fold(0, |set, axis| set | 1 << axis))
    }
}

impl FromIterator<Self> for Axes {
    fn from_iter<T: IntoIterator<Item = Self>>(sets: T) -> Self {
        sets.into_iter().fold(Self::default(), BitOr::bitor)
    }
}

impl BitOr for Axes {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl BitAnd for Axes {
    type Output = Self;

    fn bitand(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }
}

impl Sub for Axes {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }
}
