//! The elementwise work around a state, as sweeps between the program's buffers and a thread's own blocks.

use ritornello_core::Result;
use ritornello_core::device::{Binding, Device, Memory};
use ritornello_ir::kernel::chunked::{SPAN, Stage};
use ritornello_ir::kernel::{BufferIndex, Register, View};
use ritornello_ir::{DType, Layout, Reduction};

use super::strip::WIDTH;
use crate::Cpu;
use crate::memory::{LINE, pointer};
use crate::routine::Operand;
use crate::sweep::{Recipe, Sink, Source, Sweep, Tile};

/// The index of a part's first block, beyond any of the program's buffers.
const OWN: BufferIndex = BufferIndex::MAX / 2;

/// The memory of a kernel's blocks.
pub struct Blocks {
    pub cpu: Cpu,
    memory: Vec<Memory>,
}

/// Rows of one register's values.
#[derive(Clone, Copy)]
pub struct Block {
    pub register: Register,
    pub dtype: DType,
    pub rows: Operand,
}

/// A sweep over some of a stage's formula. It runs on a few rows of one group at a time.
pub struct Part {
    sweep: Sweep,
    blocks: Vec<Operand>,
    /// The rows of a tile, and the tiles of a group.
    rows: usize,
    tiles: usize,
}

/// What a [`Part`] does.
#[derive(Clone, Copy)]
pub struct Job<'a> {
    /// Registers that are not computed, but found in these blocks.
    pub reads: &'a [Block],
    pub writes: &'a [Block],
    /// Whether it also does the stage's own stores and sums.
    pub finishes: bool,
}

impl<'a> Job<'a> {
    pub fn filling(writes: &'a [Block]) -> Self {
        Self { reads: &[], writes, finishes: false }
    }

    pub fn finishing(reads: &'a [Block]) -> Self {
        Self { reads, writes: &[], finishes: true }
    }
}

impl Blocks {
    pub fn new(cpu: &Cpu) -> Self {
        Self { cpu: cpu.clone(), memory: Vec::new() }
    }

    pub fn bytes(&self) -> usize {
        self.memory.iter().map(Memory::bytes).sum()
    }

    /// Its rows are padded to whole strips. What lies there never reaches another column.
    pub fn matrix(&mut self, dtype: DType, [rows, columns]: [usize; 2]) -> Result<Operand> {
        let row_bytes = columns.next_multiple_of(WIDTH) * dtype.size();
        let memory = self.memory.push_mut(self.cpu.allocate(rows * row_bytes + LINE)?);
        // SAFETY: that is the size of the memory.
        unsafe { pointer::<u8>(memory.address()).write_bytes(0, memory.bytes()) };
        let (row_stride, column_stride) = (row_bytes as isize, dtype.size() as isize);
        Ok(Operand { address: memory.address().next_multiple_of(LINE), row_stride, column_stride })
    }

    /// For each of some registers of a stage, `F32` vectors for the steps of a span.
    pub fn spans(&mut self, stage: &Stage, registers: &[Register]) -> Result<Vec<Block>> {
        let (dtype, shape) = (DType::F32, [SPAN, stage.channels()]);
        registers
            .iter()
            .map(|&register| Ok(Block { register, dtype, rows: self.matrix(dtype, shape)? }))
            .collect()
    }
}

impl Part {
    /// With so many steps at a time.
    pub fn of_steps(cpu: &Cpu, stage: &Stage, rows: usize, job: Job<'_>) -> Result<Self> {
        let last = stage.map.formula.shape.len() - 1;
        Self::new(cpu, stage, &Vec::from_iter((1..last).chain([0, last])), rows, job)
    }

    /// With a whole state at a time, which has a row for each key.
    pub fn of_state(cpu: &Cpu, stage: &Stage, job: Job<'_>) -> Result<Self> {
        let order = Vec::from_iter((1..stage.map.formula.shape.len()).chain([0]));
        Self::new(cpu, stage, &order, stage.channels(), job)
    }

    fn new(cpu: &Cpu, stage: &Stage, order: &[usize], rows: usize, job: Job<'_>) -> Result<Self> {
        let mut recipe = Recipe::of(&stage.map.formula, |layout| layout.permute(order));
        let shape = recipe.shape.clone();
        let &[ref groups @ .., height, columns] = &shape[..] else { unreachable!("it has rows and columns") };
        recipe.tile = Tile { rows: rows.min(height), columns };

        let blocks = [job.reads, job.writes].concat();
        let mut views = blocks.iter().enumerate().map(|(index, &Block { register, dtype, rows })| {
            let own = [(height, rows.row_stride / rows.column_stride), (columns, 1)];
            let layout = Layout::new(0, groups.iter().map(|&size| (size, 0)).chain(own));
            (register, View { buffer: OWN + index, dtype, layout })
        });
        for (register, view) in views.by_ref().take(job.reads.len()) {
            recipe.nodes[register].source = Source::Load(view);
        }
        recipe.sinks.extend(views.map(|(register, view)| (register, Sink::Store(view))));
        if job.finishes {
            let store = |view: &View| Sink::Store(view.with(view.layout.permute(order)));
            recipe.sinks.extend(stage.map.stores.iter().map(|(register, view)| (*register, store(view))));
            for &(input, ref view) in &stage.sums {
                let sum = Source::Reduce { reduction: Reduction::Sum, input, width: columns };
                let sum = recipe.push(DType::F32, sum);
                recipe.sinks.push((sum, store(view)));
            }
        }
        let (sweep, blocks) = (Sweep::new(cpu, &recipe)?, blocks.iter().map(|block| block.rows).collect());
        Ok(Self { sweep, blocks, rows, tiles: height.div_ceil(rows) })
    }

    /// Runs on the rows from `first`, where the blocks start with the row `start`.
    ///
    /// # Safety
    /// The stage's views are valid in `buffers`, the blocks have room for those rows, and no other thread has the group.
    #[inline]
    pub unsafe fn run(&mut self, buffers: &[Binding], group: usize, first: usize, start: usize) {
        let base = |buffer: BufferIndex| match buffer.checked_sub(OWN) {
            Some(own) => self.blocks[own].at(start.wrapping_neg(), 0),
            None => buffers[buffer].address,
        };
        let tile = group * self.tiles + first / self.rows;
        // SAFETY: the caller vouches for the views and the blocks.
        unsafe { self.sweep.run_tiles(tile..tile + 1, base) };
    }
}
