//! What a sweep computes: the common ground of formulas and the elementwise parts of cells.

use ritornello_ir::kernel::{Formula, Instruction, View};
use ritornello_ir::{DType, Function, Layout, Reduction, Scalar, Shape};
use smallvec::SmallVec;

/// Elements in a tile, so that a handful of registers fit the first cache.
const TILE_ELEMENTS: usize = 1024;
/// The side of a tile that is read across its rows, as in a transposition.
const SQUARE_SIDE: usize = TILE_ELEMENTS.isqrt();

/// Nodes to compute over an index space, and what to do with them.
///
/// Every layout has the shape of the index space, except that it may have fewer columns if the space is one
/// tile wide, or a single column.
pub struct Recipe {
    /// At least two axes.
    pub shape: Shape,
    pub tile: Tile,
    /// Every node comes after those it reads.
    pub nodes: Vec<Node>,
    pub sinks: Vec<(usize, Sink)>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Tile {
    pub rows: usize,
    pub columns: usize,
}

pub struct Node {
    pub dtype: DType,
    pub source: Source,
}

pub enum Source {
    Constant(Scalar),
    Load(View),
    Position(Layout),
    Apply(Function, SmallVec<[usize; 3]>),
    /// The columns of a node that lie in the tile, combined into one.
    Reduce {
        reduction: Reduction,
        input: usize,
        width: usize,
    },
    /// The rows of a node that lie in the tile, combined into one. It is computed as `F32`, `F64` or `I64`.
    ReduceRows(Reduction, usize),
}

/// What becomes of a node.
pub enum Sink {
    /// Converted to the view's type and written.
    Store(View),
    /// Converted to the view's type, `F32`, `F64` or `I64`, and combined with what the view holds.
    Accumulate(Reduction, View),
    /// Must be true, or else the node `culprit` is reported.
    Check { culprit: usize, message: usize },
}

impl Source {
    pub fn inputs(&self) -> &[usize] {
        match self {
            Self::Constant(_) | Self::Load(_) | Self::Position(_) => &[],
            Self::Apply(_, inputs) => inputs,
            Self::Reduce { input, .. } | Self::ReduceRows(_, input) => std::slice::from_ref(input),
        }
    }
}

impl Tile {
    pub const SINGLE: Self = Self { rows: 1, columns: 1 };

    /// The least that holds both.
    pub fn union(self, other: Self) -> Self {
        Self { rows: self.rows.max(other.rows), columns: self.columns.max(other.columns) }
    }

    /// As many whole rows as make a tile.
    pub fn of_rows(rows: usize, columns: usize) -> Self {
        Self { rows: (TILE_ELEMENTS / columns).clamp(1, rows), columns }
    }
}

impl Recipe {
    /// The formula's instructions, with every layout passed through `arrange`, and no sinks yet.
    pub fn of(formula: &Formula, arrange: impl Fn(&Layout) -> Layout) -> Self {
        let node = |(dtype, instruction): &(DType, Instruction)| Node {
            dtype: *dtype,
            source: match instruction {
                Instruction::Constant(value) => Source::Constant(*value),
                Instruction::Load(view) => Source::Load(view.with(arrange(&view.layout))),
                Instruction::Position(layout) => Source::Position(arrange(layout)),
                Instruction::Apply(function, inputs) => Source::Apply(*function, inputs.clone()),
            },
        };
        let shape = arrange(&Layout::contiguous(&formula.shape)).shape;
        let &[.., rows, columns] = &shape[..] else { unreachable!("a recipe has rows and columns") };
        let transposes = formula.loads().any(
            |view| matches!(arrange(&view.layout).strides[..], [.., 1, across] if across.unsigned_abs() > 4),
        );
        let tile = Tile::of_rows(rows, columns.min(if transposes { SQUARE_SIDE } else { TILE_ELEMENTS }));
        Self { shape, tile, nodes: formula.instructions.iter().map(node).collect(), sinks: Vec::new() }
    }

    /// Copies one view to another of the same shape, converting the type.
    pub fn copy(from: &View, to: &View) -> Self {
        let instructions = vec![(from.dtype, Instruction::Load(from.clone()))];
        let mut recipe =
            Self::of(&Formula { shape: from.layout.shape.clone(), instructions }, Self::with_rows);
        recipe.sinks.push((0, Sink::Store(to.with(Self::with_rows(&to.layout)))));
        recipe
    }

    /// Gives a layout at least two axes.
    pub fn with_rows(layout: &Layout) -> Layout {
        Layout::new(layout.offset, (layout.shape.len()..2).map(|_| (1, 0)).chain(layout.axes()))
    }

    pub fn push(&mut self, dtype: DType, source: Source) -> usize {
        self.nodes.push(Node { dtype, source });
        self.nodes.len() - 1
    }

    /// The views that are loaded or stored.
    pub fn views(&self) -> impl Iterator<Item = &View> {
        let loads = self
            .nodes
            .iter()
            .filter_map(|node| if let Source::Load(view) = &node.source { Some(view) } else { None });
        let stores = self
            .sinks
            .iter()
            .filter_map(|(_, sink)| if let Sink::Store(view) = sink { Some(view) } else { None });
        loads.chain(stores)
    }

    /// For each node, its part of a tile, less what it only repeats.
    pub fn extents(&self) -> Vec<Tile> {
        let mut extents: Vec<Tile> = Vec::new();
        for node in &self.nodes {
            let inputs =
                node.source.inputs().iter().map(|&input| extents[input]).fold(Tile::SINGLE, Tile::union);
            extents.push(match &node.source {
                Source::Load(View { layout, .. }) | Source::Position(layout) => self.varying(layout),
                Source::Constant(_) | Source::Apply(..) => inputs,
                Source::Reduce { .. } => Tile { columns: 1, ..inputs },
                Source::ReduceRows(..) => Tile { rows: 1, ..inputs },
            });
        }
        extents
    }

    /// A layout's part of a tile.
    pub fn whole(&self, layout: &Layout) -> Tile {
        let Tile { rows, columns } = self.tile;
        Tile { rows, columns: columns.min(layout.shape[layout.shape.len() - 1]) }
    }

    /// A layout's part of a tile, less what it only repeats.
    pub fn varying(&self, layout: &Layout) -> Tile {
        let (whole, rank) = (self.whole(layout), layout.strides.len());
        let along = |axis: usize, size| if layout.strides[axis] == 0 { 1 } else { size };
        Tile { rows: along(rank - 2, whole.rows), columns: along(rank - 1, whole.columns) }
    }

    /// How often each node is read on the way to a sink.
    pub fn uses(&self) -> Vec<usize> {
        let mut uses = vec![0; self.nodes.len()];
        for (node, sink) in &self.sinks {
            uses[*node] += 1;
            if let Sink::Check { culprit, .. } = sink {
                uses[*culprit] += 1;
            }
        }
        for (index, node) in self.nodes.iter().enumerate().rev() {
            if uses[index] > 0 {
                node.source.inputs().iter().for_each(|&input| uses[input] += 1);
            }
        }
        uses
    }
}
