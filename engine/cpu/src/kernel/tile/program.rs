//! A compiled plan, for one thread.

use std::ops::Range;

use ritornello_core::Result;
use ritornello_core::device::{Address, Binding};
use ritornello_ir::tile::Axes;

use super::places::{Cursor, LOCAL};
use super::plan::Plan;
use crate::Cpu;
use crate::memory::{advance, miss_cycles, prefetch};
use crate::sweep::{Recipe, Sweep};

pub struct Program {
    steps: usize,
    cursors: Vec<Cursor>,
    before: Vec<Sweep>,
    step: Vec<(Axes, Sweep)>,
    after: Vec<Sweep>,
    touched_bytes: usize,
    /// For each cursor, its buffer as the patch sees it, and its address at the current step.
    starts: Vec<Address>,
    addresses: Vec<Address>,
}

impl Program {
    pub fn new(cpu: &Cpu, plan: &Plan, steps: usize) -> Result<Self> {
        let all =
            |recipes: &[Recipe]| recipes.iter().map(|recipe| Sweep::new(cpu, recipe)).collect::<Result<_>>();
        let step = plan.step.iter().map(|(axes, recipe)| Ok((*axes, Sweep::new(cpu, recipe)?)));
        Ok(Self {
            steps,
            cursors: plan.cursors.clone(),
            before: all(&plan.before)?,
            step: step.collect::<Result<_>>()?,
            after: all(&plan.after)?,
            touched_bytes: plan.touched_bytes,
            starts: vec![0; plan.cursors.len()],
            addresses: vec![0; plan.cursors.len()],
        })
    }

    pub fn sweeps_a_step(&self) -> usize {
        self.step.len()
    }

    pub fn workspace_bytes(&self) -> usize {
        let sweeps = self.step.iter().map(|(_, sweep)| sweep).chain(&self.before).chain(&self.after);
        sweeps.map(Sweep::workspace_bytes).sum()
    }

    /// For all steps of one patch.
    pub fn cycles(&self) -> f64 {
        let step =
            self.step.iter().map(|(_, sweep)| sweep.cycles()).sum::<f64>() + miss_cycles(self.touched_bytes);
        self.steps as f64 * step + self.before.iter().chain(&self.after).map(Sweep::cycles).sum::<f64>()
    }

    /// Takes the patch that starts at `origin` through some steps.
    ///
    /// # Safety
    /// The loop's windows are valid in `buffers`. `local` has room for the plan, and is as the step before left it. No
    /// other thread uses that, or what the patch writes.
    pub unsafe fn run(&mut self, buffers: &[Binding], local: Address, origin: &[usize], steps: Range<usize>) {
        for (start, Cursor { window, strides, .. }) in self.starts.iter_mut().zip(&self.cursors) {
            let buffer = if window.buffer == LOCAL { local } else { buffers[window.buffer].address };
            *start = strides.iter().fold(buffer, |at, &(axis, stride)| advance(at, origin[axis], stride));
        }
        // The last states are copied out as a further step would find them.
        for step in steps.start..steps.end + usize::from(steps.end == self.steps) {
            for ((address, start), cursor) in self.addresses.iter_mut().zip(&self.starts).zip(&self.cursors) {
                *address = start.wrapping_add(cursor.window.offset_at(step));
                let next = address.wrapping_add_signed(cursor.window.stride);
                cursor.lines.iter().for_each(|&line| prefetch(next.wrapping_add(line)));
            }
            // SAFETY: the cursors are where the plan expects them at this step, and the caller vouches for the rest.
            let run = |sweep: &mut Sweep| unsafe { sweep.run(|cursor| self.addresses[cursor]) };
            if step == 0 {
                self.before.iter_mut().for_each(run);
            }
            if step == self.steps {
                return self.after.iter_mut().for_each(run);
            }
            let due = self.step.iter_mut().filter(|(axes, _)| axes.iter().all(|axis| origin[axis] == 0));
            due.for_each(|(_, sweep)| run(sweep));
        }
    }
}
