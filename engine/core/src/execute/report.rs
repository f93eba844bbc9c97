//! How the last run went.

use std::sync::Arc;

use ritornello_ir::graph::Loop;
use ritornello_ir::kernel::{Kernel, Work};
use serde::Serialize;

use super::Runner;
use super::segment::Segment;
use crate::CheckedOp;
use crate::device::KernelReport;
use crate::net::Method;

/// How each operator and loop of a net ran.
#[derive(Debug, Default)]
#[allow(missing_docs)]
pub struct Report {
    pub operators: Vec<OperatorReport>,
    pub loops: Vec<LoopReport>,
    /// Each loop that reached the compiler as a step, with its origin. A step net that fuses is never one.
    pub steps: Vec<(Arc<str>, Arc<Loop>)>,
    /// The generated kernels, in the order that they ran.
    pub kernels: Vec<KernelSummary>,
    /// Memory for values that no blob holds.
    pub scratch_bytes: usize,
}

/// How one operator ran.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct OperatorReport {
    /// Its place in the net.
    pub operator: String,
    /// Where it ran.
    pub device: String,
    /// The engine of its kernel, or `DEFAULT`.
    pub engine: String,
    /// Whether it ran as generated code, rather than by a kernel of its own.
    pub lowered: bool,
    /// Why an engine that it asks for, and that its device has, did not run it.
    pub passed_over: Option<String>,
}

/// What reports call an engine. Only the default one has no name.
pub(super) fn engine_name(engine: &str) -> String {
    if engine.is_empty() { "DEFAULT" } else { engine }.to_owned()
}

/// How one loop ran.
#[derive(Debug)]
pub struct LoopReport {
    /// Its place in the net.
    pub operator: String,
    /// The device's schedule, `interpreted`, `unrolled`, or `none` if no step depends on another.
    pub schedule: String,
    /// The schedule's sizes, or why the loop is interpreted.
    pub detail: String,
}

impl LoopReport {
    /// The schedule of a loop that has a copy of its body for each iteration.
    pub const UNROLLED: &str = "unrolled";
    /// That of a loop in which no step depends on another.
    pub const NONE: &str = "none";
}

/// One generated kernel.
#[derive(Debug)]
pub struct KernelSummary {
    /// How the device runs it.
    pub report: KernelReport,
    /// What it computes.
    pub kernel: Kernel,
    /// Kernels with the same number were compiled together, and number their buffers alike.
    pub segment: usize,
}

impl KernelSummary {
    /// Whether the kernel goes through the time steps.
    pub fn is_loop(&self) -> bool {
        matches!(self.kernel.work, Work::Scan(_) | Work::Loop(_) | Work::Chunked(_))
    }

    /// How such a kernel ran.
    pub fn as_loop(&self) -> LoopReport {
        let (operator, KernelReport { method, detail, .. }) = (self.kernel.origin.to_string(), &self.report);
        LoopReport { operator, schedule: method.clone(), detail: detail.clone() }
    }
}

impl Runner {
    /// Describes the last run.
    pub fn report(&self) -> Report {
        let mut report = Report::default();
        let ops = self.outline.net.ops();
        for &(index, choice) in &self.path {
            let (slot, first) = (&self.slots[index], report.operators.len());
            match (&self.outline.methods[index][choice], slot.segments.first()) {
                (Method::Lowering, Some(Segment { body: Ok(body), .. })) => {
                    report.scratch_bytes += body.compiled.arena_bytes;
                    report.steps.extend(body.steps.iter().cloned());
                    report.kernels.extend(body.compiled.summaries(index));
                    ops[index..index + body.length].iter().for_each(|op| report.add_lowered(op));
                }
                (Method::Kernel(kernel), _) => {
                    report.add_kernel(&ops[index], &kernel.engine, slot.declined().map(ToString::to_string));
                }
                (Method::Lowering, _) => {}
            }
            if let Some((ran, reason)) = report.operators.get_mut(first).zip(slot.passed_over.as_ref()) {
                ran.passed_over = Some(reason.to_string().replace(&format!("{}: ", ran.operator), ""));
            }
        }
        report
    }
}

impl Report {
    fn add_lowered(&mut self, op: &CheckedOp) {
        self.add_operator(op, "", true);
        let is_scan = |x: &&KernelSummary| x.is_loop() && x.kernel.origin.starts_with(&**op.label());
        let mut scans = self.kernels.iter().filter(is_scan).map(KernelSummary::as_loop);
        let (operator, detail) = (op.label().to_string(), String::new());
        if op.schema().is_loop {
            let (schedule, detail) =
                scans.next().map_or((LoopReport::NONE.into(), detail), |scan| (scan.schedule, scan.detail));
            return self.loops.push(LoopReport { operator, schedule, detail });
        }
        if op.schema().unrolls && scans.clone().all(|scan| scan.operator != operator) {
            self.loops.push(LoopReport { operator, schedule: LoopReport::UNROLLED.into(), detail });
        }
        for inner in scans {
            if self.loops.iter().all(|known| known.operator != inner.operator) {
                self.loops.push(inner);
            }
        }
    }

    fn add_kernel(&mut self, op: &CheckedOp, engine: &str, declined: Option<String>) {
        self.add_operator(op, engine, false);
        if op.schema().repeats() {
            let (schedule, detail) = match engine {
                "" => ("interpreted".into(), declined.unwrap_or_else(|| "fusion is off".into())),
                engine => (engine.to_lowercase(), String::new()),
            };
            self.loops.push(LoopReport { operator: op.label().to_string(), schedule, detail });
        }
    }

    fn add_operator(&mut self, op: &CheckedOp, engine: &str, lowered: bool) {
        let (operator, device, engine) =
            (op.label().to_string(), op.place().to_string(), engine_name(engine));
        self.operators.push(OperatorReport { operator, device, engine, lowered, passed_over: None });
    }
}
