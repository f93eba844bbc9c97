//! What became of each loop.

use std::collections::HashSet;
use std::fmt;

use ritornello_core::Instance;
use ritornello_core::execute::{KernelSummary, LoopReport};
use ritornello_core::gradient::derived_from;
use ritornello_core::ir::kernel::{Scan, View, Work};
use ritornello_core::net::member_name;
use serde::Serialize;

use super::describe;
use crate::blobs;

/// How one recurrent operator ran.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Loop {
    /// Its place in the net.
    pub operator: String,
    /// The device's schedule, such as `simd` or `cluster`, or else `interpreted` or `unrolled`.
    pub schedule: String,
    /// The schedule's sizes, or why the loop is interpreted.
    pub detail: String,
    /// Why a loop launches kernels at each step, where the compiler could not fuse it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unfused: Option<String>,
    /// Why a matrix state goes step by step, on a device that could run it in chunks.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unchunked: Option<String>,
    /// How many times in a step every hidden unit waits for every other. `None` without a fused loop.
    pub stages: Option<usize>,
    /// Work that is done for all steps at once, before the loop.
    pub hoisted: Vec<String>,
    /// Work that is done for all steps at once, after the loop, such as a weight's gradient.
    pub sunk: Vec<String>,
    /// What the loop stores for its gradient. `None` without a fused loop.
    pub tape_bytes: Option<usize>,
}

impl Loop {
    /// `tape_bytes` is asked only about a compiled loop.
    pub(super) fn new(
        report: &LoopReport,
        kernels: &[KernelSummary],
        tape_bytes: impl FnOnce() -> Option<usize>,
    ) -> Self {
        let is_unrolled = report.schedule == LoopReport::UNROLLED;
        let own: Vec<_> = working_for(&report.operator, kernels).filter(|_| !is_unrolled).collect();
        let first_scan = own.iter().position(|kernel| kernel.is_loop());
        let [hoisted, sunk] = around_scans(&own, first_scan.unwrap_or(own.len()));
        let loops = || {
            own.iter().filter_map(|summary| match &summary.kernel.work {
                Work::Loop(looped) => Some((looped, &summary.report.method)),
                _ => None,
            })
        };
        let local = |reason: &str| reason.replace(&format!("{} > ", report.operator), "");
        Self {
            operator: report.operator.clone(),
            schedule: report.schedule.clone(),
            detail: report.detail.clone(),
            unfused: loops()
                .find(|(_, method)| *method == "stepped")
                .map(|(looped, _)| local(&looped.reason)),
            unchunked: loops().map(|(looped, _)| local(&looped.unchunked)).find(|reason| !reason.is_empty()),
            stages: own.iter().filter_map(|kernel| scan(kernel)).flat_map(|scan| scan.cell.stages()).max(),
            hoisted,
            sunk,
            tape_bytes: first_scan.and_then(|_| tape_bytes()),
        }
    }
}

/// Describes the work that comes before the first scan or feeds a later one, and then the rest.
fn around_scans(kernels: &[&KernelSummary], first_scan: usize) -> [Vec<String>; 2] {
    let (mut awaited, mut lists) = (HashSet::new(), [Vec::new(), Vec::new()]);
    for (index, summary) in kernels.iter().enumerate().rev() {
        let (work, is_scan) = (&summary.kernel.work, summary.is_loop());
        let is_early = index < first_scan || work.writes().iter().any(|view| awaited.contains(&view.buffer));
        if is_early || is_scan {
            awaited.extend(work.reads().iter().map(|view| view.buffer));
        }
        if !is_scan {
            lists[usize::from(!is_early)].push(describe(work));
        }
    }
    lists.map(|list| counted(list.into_iter().rev()))
}

/// Each description once, with the number of its kernels if there are several.
fn counted(descriptions: impl Iterator<Item = String>) -> Vec<String> {
    let mut counts: Vec<(String, usize)> = Vec::new();
    for description in descriptions {
        match counts.iter_mut().find(|(known, _)| *known == description) {
            Some((_, count)) => *count += 1,
            None => counts.push((description, 1)),
        }
    }
    let worded = |(work, count)| if count == 1 { work } else { format!("{work} ({count} kernels)") };
    counts.into_iter().map(worded).collect()
}

/// The kernels of an operator and of its step nets.
fn working_for<'a>(label: &'a str, kernels: &'a [KernelSummary]) -> impl Iterator<Item = &'a KernelSummary> {
    kernels.iter().filter(move |summary| summary.kernel.origin.starts_with(label))
}

fn scan(summary: &KernelSummary) -> Option<&Scan> {
    match &summary.kernel.work {
        Work::Scan(scan) => Some(scan),
        _ => None,
    }
}

/// A tape that the gradient reads when compiled apart is members of one of the loop's outputs. If the two are
/// compiled together, it is just what one stores and the other reads.
pub(super) fn tape_bytes(label: &str, kernels: &[KernelSummary], instance: &Instance) -> Option<usize> {
    let ops = instance.plan().net().ops();
    let def = ops.iter().find(|op| &**op.label() == label)?.def();
    let tape = blobs::kept_for_gradient(def).first();
    let is_member = |name: &str| tape.is_some_and(|tape| name.starts_with(&member_name(tape, "")));
    let members = instance.workspace().iter().filter(|(name, _)| is_member(name));
    let in_blobs: usize = members.filter_map(|(_, blob)| Some(blob.tensor()?.ty().bytes())).sum();

    let gradients = ops.iter().filter(|op| match tape {
        Some(tape) => op.schema().is_loop && op.def().input.contains(tape),
        None => derived_from(op).is_some_and(|forward| forward.def().output == def.output),
    });
    let readers: Vec<_> = gradients.flat_map(|op| working_for(op.label(), kernels)).collect();
    let is_read = |segment: usize, stored: &View| {
        let together = readers.iter().filter(|reader| reader.segment == segment);
        together.flat_map(|reader| reader.kernel.work.reads()).any(|read| read.buffer == stored.buffer)
    };
    let stored = working_for(label, kernels).flat_map(|kernel| {
        let stores = match &kernel.kernel.work {
            Work::Scan(scan) => scan.stores.iter().map(|(_, view)| view).collect(),
            Work::Loop(looped) => looped.writes.iter().collect(),
            _ => Vec::new(),
        };
        stores.into_iter().filter(|view| is_read(kernel.segment, view))
    });
    let in_scratch: usize = stored.map(|view| view.layout.count() * view.dtype.size()).sum();
    Some(in_blobs.max(in_scratch))
}

impl fmt::Display for Loop {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}", self.operator)?;
        let rows = [
            ("schedule", self.schedule.clone()),
            ("detail", self.detail.clone()),
            ("unfused", self.unfused.clone().unwrap_or_default()),
            ("unchunked", self.unchunked.clone().unwrap_or_default()),
            ("stages", self.stages.map(|stages| stages.to_string()).unwrap_or_default()),
            ("hoisted", self.hoisted.join("; ")),
            ("sunk", self.sunk.join("; ")),
            ("tape", self.tape_bytes.map(|bytes| format!("{bytes} bytes")).unwrap_or_default()),
        ];
        let mut known = rows.iter().filter(|(_, value)| !value.is_empty());
        known.try_for_each(|(heading, value)| writeln!(f, "  {heading:<9} {value}"))
    }
}
