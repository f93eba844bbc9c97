//! A loop that runs ordinary kernels at each step.

use ritornello_core::device::{Binding, KernelReport, fresh_stamp};
use ritornello_core::{Result, interrupt};
use ritornello_ir::kernel::{Fault, Loop, View, Window, Work};

use super::{Compiled, Frame, compile, report};
use crate::Cpu;
use crate::memory::miss_cycles;

/// A poll may read the clock, which takes as long as a small kernel.
const STEPS_PER_POLL: usize = 16;

pub struct SteppedKernel {
    steps: usize,
    /// Those before the loop, those of a step, and those after it.
    kernels: [Vec<Box<dyn Compiled>>; 3],
    windows: Vec<Window>,
    /// Where the windows are at the current step.
    bindings: Vec<Binding>,
    /// What the kernels of a step read and write, each counted by itself.
    touched_bytes: usize,
}

impl SteppedKernel {
    pub fn new(cpu: &Cpu, looped: &Loop) -> Result<Self> {
        let all = |works: &[Work]| works.iter().map(|work| compile(cpu, work)).collect::<Result<_>>();
        Ok(Self {
            steps: looped.steps,
            kernels: [all(&looped.before)?, all(&looped.step)?, all(&looped.after)?],
            windows: looped.windows.clone(),
            bindings: vec![Binding::default(); looped.windows.len()],
            touched_bytes: looped.step.iter().flat_map(Work::views).map(View::distinct_bytes).sum(),
        })
    }
}

impl Compiled for SteppedKernel {
    unsafe fn launch(&mut self, frame @ Frame { buffers, .. }: Frame<'_>) -> Result<Option<Fault>> {
        // With a stamp, weights are packed at the first step only.
        for (binding, window) in self.bindings.iter_mut().zip(&self.windows) {
            binding.stamp =
                window.is_constant.then(|| buffers[window.buffer].stamp.unwrap_or_else(fresh_stamp));
        }
        let steps = (0..self.steps).map(|step| (step, 1));
        for (step, part) in [(0, 0)].into_iter().chain(steps).chain([(0, 2)]) {
            if step % STEPS_PER_POLL == STEPS_PER_POLL - 1 {
                interrupt::poll()?;
            }
            for (binding, window) in self.bindings.iter_mut().zip(&self.windows) {
                binding.address = buffers[window.buffer].address + window.offset_at(step);
            }
            for kernel in &mut self.kernels[part] {
                // SAFETY: through the windows, the kernels see parts of the loop's own views. None has checks.
                unsafe { kernel.launch(Frame { buffers: &self.bindings, ..frame })? };
            }
        }
        Ok(None)
    }

    fn scratch_bytes(&self) -> usize {
        self.kernels.iter().flatten().map(|kernel| kernel.scratch_bytes()).max().unwrap_or(0)
    }

    fn cycles(&self) -> f64 {
        let [before, step, after] =
            self.kernels.each_ref().map(|kernels| kernels.iter().map(|kernel| kernel.cycles()).sum::<f64>());
        before + self.steps as f64 * (step + miss_cycles(self.touched_bytes)) + after
    }

    fn describe(&self) -> KernelReport {
        let workspace_bytes =
            self.kernels.iter().flatten().map(|kernel| kernel.describe().workspace_bytes).sum();
        report("stepped", format!("kernels a step: {}", self.kernels[1].len()), workspace_bytes)
    }
}
