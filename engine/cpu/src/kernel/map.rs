//! A formula with its stores and checks: one sweep, whose tiles the threads share out.

use ritornello_core::Result;
use ritornello_core::device::KernelReport;
use ritornello_ir::kernel::{Check, Fault, Map};

use super::{Compiled, Frame, report};
use crate::Cpu;
use crate::pool::share;
use crate::sweep::{Recipe, Sink, Sweep};

/// Elements times instructions that make a thread worth waking.
const WORK_PER_THREAD: usize = 1 << 18;

pub struct MapKernel {
    /// One for each thread.
    sweeps: Vec<Sweep>,
}

impl MapKernel {
    pub fn new(cpu: &Cpu, map: &Map) -> Result<Self> {
        let mut recipe = Recipe::of(&map.formula, Recipe::with_rows);
        for (register, view) in &map.stores {
            recipe.sinks.push((*register, Sink::Store(view.with(Recipe::with_rows(&view.layout)))));
        }
        for &Check { holds, culprit, message } in &map.checks {
            recipe.sinks.push((holds, Sink::Check { culprit, message }));
        }
        let work = recipe.shape.iter().product::<usize>().saturating_mul(recipe.nodes.len());
        // Which fault comes first must not depend on the number of threads.
        let threads = if map.checks.is_empty() { cpu.pool.enlist(work / WORK_PER_THREAD) } else { 1 };
        Ok(Self { sweeps: (0..threads).map(|_| Sweep::new(cpu, &recipe)).collect::<Result<_>>()? })
    }
}

impl Compiled for MapKernel {
    unsafe fn launch(&mut self, Frame { cpu, buffers, .. }: Frame<'_>) -> Result<Option<Fault>> {
        let parts = self.sweeps.len();
        cpu.pool.each(&mut self.sweeps, |part, sweep| {
            // SAFETY: the caller vouches for the buffers, and the parts write different tiles.
            unsafe { sweep.run_tiles(share(sweep.tiles(), part, parts), |buffer| buffers[buffer].address) }
        });
        Ok(self.sweeps[0].take_fault())
    }

    fn cycles(&self) -> f64 {
        self.sweeps[0].cycles()
    }

    fn describe(&self) -> KernelReport {
        let (sweep, threads) = (&self.sweeps[0], self.sweeps.len());
        let detail = format!("routines: {}, tiles: {}, threads: {threads}", sweep.routines(), sweep.tiles());
        report("map", detail, threads * sweep.workspace_bytes())
    }
}
