//! The schedules that run a whole sequence in one launch: `block`, `cluster` and `grid`.
//!
//! A team of blocks takes some rows of the batch through every step. Each block has a share of every vector's
//! columns, and keeps the weights for them on chip. A thread computes the same few elements throughout, so
//! states never leave its registers. Before a product or a row reduction the team exchanges vectors, and the
//! schedules differ only in how (`team.cuh`).

mod analysis;
mod cost;
mod kernels;
mod matrix;
mod search;
mod source;
mod step;
#[cfg(test)]
mod tests;
mod text;
mod tiling;
mod traffic;
mod variance;

use std::sync::Arc;

use ritornello_core::device::KernelReport;
use ritornello_core::{Error, Result};
use ritornello_ir::kernel::{Scan, View};

use crate::driver::Launch;
use crate::kernels::{Frame, Prepared};
use crate::{Cuda, Schedule};
use kernels::{Kernels, launch};
use traffic::{strides, views};

/// What fits in a kernel's 4 KiB of parameters.
const MOST_VIEWS: usize = 120;
const PACK_THREADS: usize = 256;

/// A scan that runs as one launch, or a few if the batch is large.
pub struct Persistent {
    kernels: Arc<Kernels>,
    steps: usize,
    batch: usize,
    views: Vec<View>,
    parameters: Vec<u64>,
}

/// The fastest persistent form of a scan, unless none fits or stepping would be faster.
pub fn prepare(cuda: &Cuda, scan: &Scan) -> Result<Option<Persistent>> {
    let is_small = |size: usize| size < 1 << 30;
    let fits = is_small(scan.steps) && is_small(scan.batch) && views(scan).len() <= MOST_VIEWS;
    let kernels = if fits { Kernels::remembered(cuda, scan)? } else { None };
    match (kernels, cuda.forced_schedule()) {
        (Some(kernels), _) => Ok(Some(Persistent::new(kernels, scan))),
        (None, None | Some(Schedule::Stepped)) => Ok(None),
        (None, Some(schedule)) => {
            let limits = cuda.limits();
            Err(Error::invalid(format_args!("the loop does not fit the {schedule} schedule on {limits}")))
        }
    }
}

impl Persistent {
    fn new(kernels: Arc<Kernels>, scan: &Scan) -> Self {
        let views = views(scan).into_iter().cloned().collect();
        Self { kernels, steps: scan.steps, batch: scan.batch, views, parameters: Vec::new() }
    }

    fn mail_bytes(&self) -> usize {
        self.kernels.teams_per_launch * self.kernels.tiling.mail_bytes()
    }

    /// Fills in `Parameters` of `element.cuh`.
    fn set_parameters(&mut self, frame: &Frame<'_>, first_row: usize) {
        let header = [
            self.steps,
            self.batch,
            first_row,
            frame.scratch,
            frame.scratch + self.kernels.tiling.packed_bytes,
        ];
        self.parameters.clear();
        self.parameters.extend(header.map(|word| word as u64));
        for view in &self.views {
            self.parameters.push(frame.address(view) as u64);
            self.parameters.extend(strides(view).map(|stride| stride as u64));
        }
    }
}

impl Prepared for Persistent {
    fn scratch_bytes(&self) -> usize {
        self.kernels.tiling.packed_bytes + self.mail_bytes()
    }

    fn launches(&self) -> usize {
        1 + 2 * self.kernels.tiling.choice.teams(self.batch).div_ceil(self.kernels.teams_per_launch)
    }

    unsafe fn enqueue(&mut self, frame: &Frame<'_>) -> Result<()> {
        let (choice, packed_bytes) = (self.kernels.tiling.choice, self.kernels.tiling.packed_bytes);
        let teams = choice.teams(self.batch);
        for first in (0..teams).step_by(self.kernels.teams_per_launch) {
            self.set_parameters(frame, first * choice.rows);
            let pack = Launch::new(packed_bytes.div_ceil(8 * PACK_THREADS), PACK_THREADS);
            let scan = launch(&self.kernels.tiling, self.kernels.teams_per_launch.min(teams - first));
            // SAFETY: the kernels were generated for these views, and the scratch holds weights and mail.
            unsafe {
                if first == 0 && packed_bytes > 0 {
                    self.kernels.pack.launch(frame.stream, &pack, &self.parameters)?;
                }
                if self.mail_bytes() > 0 {
                    frame.stream.fill(frame.scratch + packed_bytes, 0, self.mail_bytes())?;
                }
                self.kernels.scan.launch(frame.stream, &scan, &self.parameters)?;
            }
        }
        Ok(())
    }

    fn report(&self) -> KernelReport {
        KernelReport {
            method: self.kernels.tiling.choice.schedule.name().into(),
            detail: self.kernels.tiling.to_string(),
            workspace_bytes: 0,
            source: Some(self.kernels.source.clone()),
        }
    }
}
