//! The `stepped` schedule, which runs any loop by launching products and generated kernels for each step.

mod unroll;

use std::ops::Range;

use ritornello_core::Result;
use ritornello_core::device::{Binding, KernelReport};
use ritornello_ir::kernel::{Loop, Window, Work};

pub(super) use self::unroll::unroll;
use super::product::{Patch, Thin};
use super::{Frame, Prepared, in_parallel, prepare};
use crate::{Cuda, Schedule};

pub(super) struct Stepped {
    steps: usize,
    /// Those before the loop, those of a step, and those after it.
    kernels: Vec<Box<dyn Prepared>>,
    step: Range<usize>,
    windows: Vec<Window>,
    /// Where the windows are at the current step.
    bindings: Vec<Binding>,
    /// The scratch for states and packed weights. That of the kernels comes after it.
    own_bytes: usize,
    /// A launch takes about as long as one of these kernels, so the two are overlapped where the GPU can.
    launches_early: bool,
}

impl Stepped {
    /// The loop's windows may look into the first `scratch_bytes` of the scratch.
    pub fn new(cuda: &Cuda, looped: &Loop, scratch_bytes: usize) -> Result<Self> {
        let Loop { steps, windows, before, step, after, .. } = looped;
        let prepare = |work: &Work| match work {
            Work::MatMul(product)
                if let Some(patch) =
                    Patch::best(product, windows[product.rhs.buffer].is_constant, cuda.limits()) =>
            {
                Ok(Box::new(Thin::new(cuda, product, patch)?) as Box<dyn Prepared>)
            }
            _ => prepare(cuda, work),
        };
        Ok(Self {
            steps: *steps,
            step: before.len()..before.len() + step.len(),
            kernels: in_parallel(&[&before[..], step, after].concat(), prepare)?,
            bindings: vec![Binding::default(); windows.len()],
            windows: windows.clone(),
            own_bytes: scratch_bytes,
            launches_early: cuda.limits().early_launches,
        })
    }

    /// # Safety
    /// As for [`Prepared::enqueue`], and `time` is zero or one of the loop's steps.
    unsafe fn enqueue_at(&mut self, time: usize, kernels: Range<usize>, frame: &Frame<'_>) -> Result<()> {
        for (binding, window) in self.bindings.iter_mut().zip(&self.windows) {
            binding.address = frame.start(window.buffer).wrapping_add(window.offset_at(time));
        }
        self.kernels[kernels].iter_mut().try_for_each(|kernel| {
            // Only from the second step on has all that is constant surely been written.
            let launches_early = self.launches_early && (time > 0 || !kernel.reads_early());
            let frame = Frame {
                buffers: &self.bindings,
                scratch: frame.scratch + self.own_bytes,
                launches_early,
                ..*frame
            };
            // SAFETY: through the windows, the kernel sees parts of the loop's own views and scratch.
            unsafe { kernel.enqueue(&frame) }
        })
    }
}

impl Prepared for Stepped {
    fn scratch_bytes(&self) -> usize {
        self.own_bytes + self.kernels.iter().map(|kernel| kernel.scratch_bytes()).max().unwrap_or(0)
    }

    fn launches(&self) -> usize {
        let times = |index| if self.step.contains(&index) { self.steps } else { 1 };
        self.kernels.iter().enumerate().map(|(index, kernel)| times(index) * kernel.launches()).sum()
    }

    unsafe fn enqueue(&mut self, frame: &Frame<'_>) -> Result<()> {
        // SAFETY: at each step, every window lies within the views of the loop, for which the caller vouches.
        unsafe {
            self.enqueue_at(0, 0..self.step.start, frame)?;
            (0..self.steps).try_for_each(|time| self.enqueue_at(time, self.step.clone(), frame))?;
            self.enqueue_at(0, self.step.end..self.kernels.len(), frame)
        }
    }

    fn report(&self) -> KernelReport {
        let sources: Vec<_> =
            self.kernels[self.step.clone()].iter().filter_map(|kernel| kernel.report().source).collect();
        KernelReport {
            method: Schedule::Stepped.name().into(),
            detail: format!(
                "launches a step: {} cuBLAS, {} generated",
                self.step.len() - sources.len(),
                sources.len()
            ),
            source: Some(sources.join("\n")),
            ..KernelReport::default()
        }
    }
}
