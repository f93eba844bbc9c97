//! A loop whose parallel axes are the outer loop, so that a patch of its states stays in the cache throughout.
//!
//! [`patch`] cuts the axes, [`tasks`] groups the nodes that run over the same ones, and [`plan`] makes each group a
//! sweep. Nothing in that depends on the number of threads, which only share out the patches.

mod grid;
mod patch;
mod places;
mod plan;
mod program;
mod tasks;

use std::ops::Range;

use ritornello_core::device::KernelReport;
use ritornello_core::{Result, interrupt};
use ritornello_ir::kernel::{Fault, Window};
use ritornello_ir::tile::Tile;

use self::grid::Grid;
use self::patch::Analysis;
use self::plan::Plan;
use self::program::Program;
use super::{Compiled, Frame, report};
use crate::{Cpu, denormals};

/// Work that makes a thread worth waking.
const CYCLES_PER_THREAD: f64 = if cfg!(test) { 1.0 } else { 1e5 };
/// About how long each thread works between two polls for an interrupt.
const CYCLES_PER_POLL: f64 = if cfg!(test) { 1e4 } else { 1e7 };

pub struct TileKernel {
    steps: usize,
    grid: Grid,
    /// One for each thread.
    workers: Vec<Worker>,
    local_bytes: usize,
    cycles: f64,
}

struct Worker {
    /// For a whole patch, and then for a shorter one if there is any.
    programs: Vec<Program>,
    /// The patches that are left, the first of which starts at `origin` and has come as far as `step`.
    patches: Range<usize>,
    origin: Vec<usize>,
    step: usize,
}

impl TileKernel {
    /// With the innermost axis that is estimated to be fastest, unless the tile cannot be cut into patches.
    pub fn new(cpu: &Cpu, tile: &Tile, windows: &[Window], steps: usize) -> Result<Option<Self>> {
        let analysis = Analysis::new(tile, windows);
        let others = analysis.largest().iter().filter(|axis| analysis.memory_order.last() != Some(axis));
        let mut best: Option<(f64, Grid, Vec<Plan>)> = None;
        for innermost in [None].into_iter().chain(others.map(Some)) {
            let patch = analysis.patch(innermost);
            let last = patch.ragged(&tile.sizes);
            let patches = [&patch].into_iter().chain(last.iter().map(|(_, last)| last));
            let plans: Option<Vec<_>> = patches.map(|patch| Plan::new(&analysis, patch)).collect();
            let Some(plans) = plans else { continue };
            let grid = Grid::new(tile, patch, last.map(|(axis, _)| axis));
            let cycles = grid.count() as f64 * Program::new(cpu, &plans[0], steps)?.cycles();
            if best.as_ref().is_none_or(|(least, ..)| cycles < *least) {
                best = Some((cycles, grid, plans));
            }
        }
        let Some((cycles, grid, plans)) = best else { return Ok(None) };
        let threads = cpu.pool.enlist(grid.groups().min((cycles / CYCLES_PER_THREAD) as usize));
        let worker = |_| {
            let programs = plans.iter().map(|plan| Program::new(cpu, plan, steps)).collect::<Result<_>>()?;
            Ok(Worker { programs, patches: 0..0, origin: vec![0; tile.sizes.len()], step: 0 })
        };
        let workers = (0..threads).map(worker).collect::<Result<_>>()?;
        let local_bytes = plans.iter().map(|plan| plan.local_bytes).max().unwrap_or(0);
        Ok(Some(Self { steps, grid, workers, local_bytes, cycles }))
    }
}

impl Compiled for TileKernel {
    unsafe fn launch(&mut self, Frame { cpu, buffers, scratch }: Frame<'_>) -> Result<Option<Fault>> {
        let Self { steps, ref grid, ref mut workers, local_bytes, cycles } = *self;
        let steps_per_poll =
            (CYCLES_PER_POLL / cycles * grid.count() as f64 * steps as f64).max(1.0) as usize;
        let threads = workers.len();
        for (part, worker) in workers.iter_mut().enumerate() {
            (worker.patches, worker.step) = (grid.share(part, threads), 0);
        }
        loop {
            cpu.pool.each(workers, |part, Worker { programs, patches, origin, step }| {
                let mut budget = steps_per_poll;
                denormals::flushed(|| {
                    while budget > 0 && patches.start < patches.end {
                        let span = *step..*step + budget.min(steps - *step);
                        let program = &mut programs[usize::from(grid.locate(patches.start, origin))];
                        // SAFETY: the caller vouches for the buffers and the scratch. The workers have different
                        // parts of that, and their shares of the patches write different elements.
                        unsafe { program.run(buffers, scratch + part * local_bytes, origin, span.clone()) };
                        budget -= span.len();
                        *step = if span.end < steps { span.end } else { 0 };
                        patches.start += usize::from(*step == 0);
                    }
                });
            });
            if workers.iter().all(|worker| worker.patches.is_empty()) {
                return Ok(None);
            }
            interrupt::poll()?;
        }
    }

    fn scratch_bytes(&self) -> usize {
        self.workers.len() * self.local_bytes
    }

    fn cycles(&self) -> f64 {
        self.cycles
    }

    fn describe(&self) -> KernelReport {
        let (patch, threads, programs) = (&self.grid.patch, self.workers.len(), &self.workers[0].programs);
        let axes = patch.ordered((0..patch.extents.len()).collect());
        let extents = Vec::from_iter(axes.into_iter().map(|axis| patch.extents[axis]));
        let (patches, sweeps) = (self.grid.count(), programs[0].sweeps_a_step());
        let detail = format!("{patches} patches of {extents:?}, sweeps a step: {sweeps}, threads: {threads}");
        report("tile", detail, threads * programs.iter().map(Program::workspace_bytes).sum::<usize>())
    }
}
