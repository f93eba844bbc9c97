//! The forms that a loop takes on its way through the compiler.

use ritornello_core::execute::{KernelSummary, Report};
use ritornello_core::ir::kernel::Work;
use ritornello_core::{Result, ensure};

/// What `rito explain --show` prints. `docs/tour.md` goes through them.
#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Form {
    Step,
    Cell,
    Kernels,
    Source,
}

impl Form {
    /// This form of everything in the last run that has it.
    pub fn of(self, report: &Report) -> Result<String> {
        let each_kernel = |body: fn(&KernelSummary) -> Option<String>| {
            let listed = |kernel: &KernelSummary| {
                let work = ritornello::explain::describe(&kernel.kernel.work);
                Some(format!("// {}: {work}\n{}", kernel.kernel.origin, body(kernel)?))
            };
            report.kernels.iter().filter_map(listed).collect()
        };
        let (parts, why_none): (Vec<String>, _) = match self {
            Self::Step => (
                report.steps.iter().map(|(origin, looped)| format!("// {origin}\n{}", looped.step)).collect(),
                "no loop has a step in primitives; a step net that fuses goes straight to --show cell",
            ),
            Self::Cell => (each_kernel(|x| inside(&x.kernel.work)), "no loop was compiled step by step"),
            Self::Kernels => (each_kernel(|x| Some(signature(&x.kernel.work))), "no kernel was generated"),
            Self::Source => (
                each_kernel(|x| x.report.source.clone()),
                "no source was generated; only --device cuda compiles any",
            ),
        };
        ensure!(!parts.is_empty(), "{why_none}");
        Ok(parts.join("\n"))
    }
}

/// What stays inside a loop: its cell, its tile, or the kernels of one step.
fn inside(work: &Work) -> Option<String> {
    match work {
        Work::Scan(scan) => Some(scan.to_string()),
        Work::Loop(looped) => Some(match &looped.tile {
            Some((tile, _)) => tile.to_string(),
            None => looped.step.iter().map(signature).collect(),
        }),
        _ => None,
    }
}

fn signature(work: &Work) -> String {
    format!("    {}\n", work.signature())
}
