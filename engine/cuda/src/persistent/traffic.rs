//! Writes the loads and stores of the time loop.
//!
//! A lone warp takes several cycles over each instruction, so addresses are not worked out at each step.
//! Accesses with the same strides share a cursor, which moves on by one addition.

use ritornello_ir::DType;
use ritornello_ir::kernel::{Scan, View};
use ritornello_ir::scan::{NodeIndex, Op};

use super::analysis::Analysis;
use super::text::{Lines, block, each_slot, value};
use super::tiling::Tiling;
use crate::codegen::expression::{load, storage_type, store};

/// What a cache fetches at once, and `Prefetcher::SECTOR`.
const SECTOR: usize = 32;
/// A block that reads more sectors than this for each thread has steps long enough to hide its loads.
const MOST_PREFETCHERS: usize = 2;

/// A kernel's views in order: the operands, then the stores, then the finals.
pub fn views(scan: &Scan) -> Vec<&View> {
    scan.operands.iter().chain(scan.stores.iter().chain(&scan.finals).map(|(_, view)| view)).collect()
}

/// The strides of step, row and column, in bytes.
pub fn strides(view: &View) -> [isize; 3] {
    let strides = match view.layout.strides[..] {
        [step, row, column] => [step, row, column],
        [row, column] => [0, row, column],
        _ => unreachable!("a scan's views have two or three axes"),
    };
    strides.map(|stride| stride * view.dtype.size() as isize)
}

/// All that a kernel's source knows of a view. The rest is in its parameters, so no length changes this.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Pattern {
    dtype: DType,
    moves: bool,
    has_dense_rows: bool,
    /// The first view with the same strides.
    motion: usize,
    /// A view, and the bytes from its start to this one's. Parts of one row, such as gates, share the first.
    base: (usize, isize),
}

/// One for each of the [`views`].
pub fn patterns(scan: &Scan) -> Vec<Pattern> {
    let views = views(scan);
    let all_strides: Vec<_> = views.iter().map(|view| strides(view)).collect();
    let pattern = |(index, view): (usize, &&View)| {
        let own @ [step, row, column] = all_strides[index];
        let size = view.dtype.size() as isize;
        let alike = || (0..=index).filter(|&other| all_strides[other] == own);
        let reach = if row == 0 { step.abs() } else { row.abs().min(step.abs()) };
        let base = alike()
            .filter(|&other| views[other].buffer == view.buffer)
            .map(|other| (other, (view.layout.offset as isize - views[other].layout.offset as isize) * size))
            .find(|(_, distance)| distance.abs() < reach);
        Pattern {
            dtype: view.dtype,
            moves: step != 0,
            has_dense_rows: column == size,
            motion: alike().next().unwrap_or(index),
            base: base.unwrap_or((index, 0)),
        }
    };
    views.iter().enumerate().map(pattern).collect()
}

pub struct Traffic<'a> {
    analysis: &'a Analysis<'a>,
    tiling: &'a Tiling,
    views: Vec<Pattern>,
    accesses: Vec<Access>,
}

/// A load or store that every step makes.
struct Access {
    node: NodeIndex,
    view: usize,
    is_load: bool,
    /// How many steps ahead of the loop's counter it is.
    ahead: usize,
}

impl<'a> Traffic<'a> {
    pub fn new(analysis: &'a Analysis<'a>, tiling: &'a Tiling) -> Self {
        let scan = analysis.scan;
        let access = |node: NodeIndex, view, is_load| {
            let is_rotated = analysis.stages[node] == 0 && analysis.exchanges > 0;
            Access { node, view, is_load, ahead: usize::from(is_rotated) + usize::from(is_load) }
        };
        let loads = analysis.streams().map(|(node, operand)| access(node, operand, true));
        let stores =
            scan.stores.iter().zip(scan.operands.len()..).map(|(&(node, _), view)| access(node, view, false));
        Self { analysis, tiling, views: patterns(scan), accesses: loads.chain(stores).collect() }
    }

    /// Declares what is loaded into, and the cursors as they stand at step -1.
    pub fn declarations(&self) -> Lines {
        let mut lines = Lines::new();
        for (node, operand) in self.loads() {
            let stored = storage_type(self.views[operand].dtype);
            lines.push(format!("Loaded<{stored}>::Type loaded{node}[SLOTS] = {{}};"));
        }
        for (index, access) in self.cursors() {
            let start = self.offset(access.view, access.node, access.ahead as isize - 1);
            lines.push(format!("i64 cursor{index}[SLOTS];"));
            lines.push(format!("EACH_SLOT cursor{index}[slot] = coords[slot].{start};"));
        }
        lines
    }

    /// Moves the cursors on by a step.
    pub fn advance(&self) -> Lines {
        let advance =
            |(index, access): (_, &Access)| format!("cursor{index}[slot] += p.views[{}].step;", access.view);
        each_slot(self.cursors().map(advance).collect())
    }

    /// Loads the initial states, and the operands of step 0.
    pub fn first_loads(&self) -> Lines {
        let states = self.analysis.scan.cell.states.iter().enumerate().map(|(index, state)| {
            let dtype = self.views[state.initial].dtype;
            let element =
                format!("*({}*)({})", storage_type(dtype), self.first_address(state.initial, state.next));
            format!("if ({}) state{index}[slot] = {};", self.is_real(state.next), load(dtype, &element))
        });
        let first = |(node, operand)| {
            self.fetch(node, operand, &self.first_address(operand, node), &self.is_real(node))
        };
        let loads = self.loads().map(first);
        states.chain(loads).collect()
    }

    /// The value of a node that loads an operand.
    pub fn loaded(&self, node: NodeIndex, operand: usize) -> String {
        load(self.views[operand].dtype, &format!("loaded{node}[slot]"))
    }

    /// Starts a stage's loads for the step after, and stores its results.
    pub fn of_stage(&self, stage: usize) -> Lines {
        let accesses = self.accesses.iter().filter(|access| self.analysis.stages[access.node] == stage);
        let line = |access @ &Access { node, view, is_load, ahead }| {
            let cursor = self
                .cursors()
                .find(|(_, other)| self.move_alike(access, other))
                .map_or(0, |(index, _)| index);
            let address = format!("{} + cursor{cursor}[slot]", self.base(view));
            let wanted = format!("t + {ahead} < steps && {}", self.is_real(node));
            if is_load {
                self.fetch(node, view, &address, &wanted)
            } else {
                self.write(view, &address, &wanted, &value(node))
            }
        };
        accesses.map(line).collect()
    }

    /// Stores the states after the last step.
    pub fn finals(&self) -> Lines {
        let scan = self.analysis.scan;
        let write = |(&(state, _), view): (&(usize, View), usize)| {
            let node = scan.cell.states[state].next;
            self.write(
                view,
                &self.first_address(view, node),
                &self.is_real(node),
                &format!("state{state}[slot]"),
            )
        };
        scan.finals.iter().zip(scan.operands.len() + scan.stores.len()..).map(write).collect()
    }

    /// Shares out the sectors that the block reads in a step. Returns the setup, and what each step does.
    pub fn prefetchers(&self) -> (Lines, Lines) {
        let choice = &self.tiling.choice;
        let (mut considered, mut count) = (Lines::new(), 0);
        for (node, operand) in self.analysis.streams() {
            let view = self.views[operand];
            let (size, share) = (view.dtype.size(), choice.share(self.analysis.width(node)));
            let sectors = if view.has_dense_rows { (share * size).div_ceil(SECTOR) } else { 1 };
            let sizes = format!("{}, {size}, {sectors}", self.tiling.extent(self.analysis, node));
            let number = format!("i * THREADS + THREADS - 1 - threadIdx.x - {count}");
            considered.push(format!("prefetchers[i].consider<{sizes}>(p, p.views[{operand}], {number});"));
            count += choice.rows * sectors;
        }
        let each = count.div_ceil(choice.threads());
        if !(1..=MOST_PREFETCHERS).contains(&each) {
            return Default::default();
        }
        let setup = block(&format!("EACH(i, {each})"), considered);
        (
            [vec![format!("Prefetcher prefetchers[{each}];")], setup].concat(),
            vec!["prefetch(prefetchers, t);".into()],
        )
    }

    /// Every node that loads, with its operand.
    fn loads(&self) -> impl Iterator<Item = (NodeIndex, usize)> {
        let nodes = self.analysis.scan.cell.nodes.iter().enumerate();
        nodes.filter_map(
            |(index, node)| if let Op::Load(operand) = node.op { Some((index, operand)) } else { None },
        )
    }

    /// The first of each set of accesses that move alike.
    fn cursors(&self) -> impl Iterator<Item = (usize, &Access)> {
        let is_first = |&(index, access): &(usize, &Access)| {
            !self.accesses[..index].iter().any(|other| self.move_alike(access, other))
        };
        self.accesses.iter().enumerate().filter(is_first)
    }

    fn move_alike(&self, a: &Access, b: &Access) -> bool {
        let motion = |access: &Access| {
            (self.views[access.view].motion, self.analysis.width(access.node), access.ahead)
        };
        motion(a) == motion(b)
    }

    /// Where a view starts.
    fn base(&self, view: usize) -> String {
        let (first, distance) = self.views[view].base;
        format!("p.views[{first}].base + {distance}")
    }

    fn offset(&self, view: usize, like: NodeIndex, step: isize) -> String {
        format!("offset<{}>(p, p.views[{view}], {step})", self.tiling.choice.share(self.analysis.width(like)))
    }

    fn first_address(&self, view: usize, like: NodeIndex) -> String {
        format!("p.views[{view}].base + coord.{}", self.offset(view, like, 0))
    }

    fn is_real(&self, like: NodeIndex) -> String {
        format!("coord.in_batch() && coord.exists<{}>()", self.tiling.extent(self.analysis, like))
    }

    fn fetch(&self, node: NodeIndex, view: usize, address: &str, wanted: &str) -> String {
        format!("fetch<{}>(loaded{node}[slot], {address}, {wanted});", storage_type(self.views[view].dtype))
    }

    fn write(&self, view: usize, address: &str, wanted: &str, value: &str) -> String {
        let dtype = self.views[view].dtype;
        format!("if ({wanted}) *({}*)({address}) = {};", storage_type(dtype), store(dtype, value))
    }
}
