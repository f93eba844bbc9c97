//! How a net ran, and what it will need. The words in these reports are for people, and may change between releases.

mod loops;

use std::fmt;

pub use loops::Loop;
pub use ritornello_core::Bytes;
use ritornello_core::Instance;
use ritornello_core::execute::{Compiled, KernelSummary, LoopReport};
pub use ritornello_core::execute::{Estimate as Sizes, OperatorReport as Operator};
use ritornello_core::ir::kernel::Work;
use serde::Serialize;

/// How each loop, operator and kernel ran. It prints as text, and serializes as `rito explain --json` does.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Explanation {
    /// The recurrent operators, in order.
    pub loops: Vec<Loop>,
    /// All operators outside step nets, in order.
    pub operators: Vec<Operator>,
    /// The generated kernels, in the order that they ran.
    pub kernels: Vec<Kernel>,
    /// Memory for values that no blob holds.
    pub scratch_bytes: usize,
}

/// One generated kernel.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Kernel {
    /// The operator that it works for.
    pub operator: String,
    /// What it computes, with sizes.
    pub work: String,
    /// How the device does that.
    pub method: String,
    /// Tile sizes and the like.
    pub detail: String,
    /// Memory that it keeps for itself, such as packed weights.
    pub workspace_bytes: usize,
    /// Its source, on a device that compiles any.
    #[serde(skip)]
    pub source: Option<String>,
}

impl Explanation {
    /// Internal to Ritornello's own crates.
    #[doc(hidden)]
    pub fn new(instance: &Instance) -> Self {
        let report = instance.report();
        let tape_bytes = |label: &str| loops::tape_bytes(label, &report.kernels, instance);
        let loops =
            report.loops.iter().map(|x| Loop::new(x, &report.kernels, || tape_bytes(&x.operator))).collect();
        Self {
            loops,
            operators: report.operators,
            kernels: report.kernels.into_iter().map(Kernel::new).collect(),
            scratch_bytes: report.scratch_bytes,
        }
    }

    /// Internal to Ritornello's own crates: a program that is one loop, and no part of a net.
    #[doc(hidden)]
    pub fn of_loop(label: &str, compiled: &Compiled, tape_bytes: usize) -> Self {
        let kernels: Vec<_> = compiled.summaries(0).collect();
        let none = || LoopReport {
            operator: label.into(),
            schedule: LoopReport::NONE.into(),
            detail: String::new(),
        };
        // The small states beside a chunked matrix have loops of their own.
        let loops = kernels.iter().filter(|kernel| kernel.is_loop());
        let main = loops.min_by_key(|summary| !matches!(summary.kernel.work, Work::Chunked(_)));
        let report = main.map_or_else(none, KernelSummary::as_loop);
        Self {
            loops: vec![Loop::new(&report, &kernels, || Some(tape_bytes))],
            operators: Vec::new(),
            kernels: kernels.into_iter().map(Kernel::new).collect(),
            scratch_bytes: compiled.arena_bytes,
        }
    }
}

impl Kernel {
    fn new(KernelSummary { report, kernel, .. }: KernelSummary) -> Self {
        Self {
            operator: kernel.origin.to_string(),
            work: describe(&kernel.work),
            method: report.method,
            detail: report.detail,
            workspace_bytes: report.workspace_bytes,
            source: report.source,
        }
    }
}

/// What a kernel computes, with sizes. Internal to Ritornello's own crates.
#[doc(hidden)]
pub fn describe(work: &Work) -> String {
    match work {
        Work::Map(map) => format!("elementwise {:?}", map.formula.shape),
        Work::Reduce(reduce) => format!("reduction of {:?}", reduce.formula.shape),
        Work::MatMul(product) => {
            let (lhs, rhs) = (&product.lhs.layout.shape, &product.rhs.layout.shape);
            let groups = if lhs[0] == 1 { String::new() } else { format!(", {} times", lhs[0]) };
            format!("product {:?} x {:?}{groups}", &lhs[1..], &rhs[1..])
        }
        Work::Conv(conv) => {
            format!("convolution {:?} * {:?}", conv.input.layout.shape, conv.weights.layout.shape)
        }
        Work::Gather(indexed) => format!("gather of {:?}", indexed.output.layout.shape),
        Work::ScatterAdd(indexed) => format!("scatter of {:?}", indexed.source.layout.shape),
        Work::Scan(scan) => format!("loop of {} steps, batch {}", scan.steps, scan.batch),
        Work::Loop(looped) => format!("loop of {} steps, {} kernels each", looped.steps, looped.step.len()),
        Work::Chunked(chunked) => format!("matrix recurrence over {:?}", chunked.keys.map.formula.shape),
        Work::RightReads(reads) => format!("right reads over {:?}", reads.keys.map.formula.shape),
    }
}

impl fmt::Display for Explanation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.loops.iter().try_for_each(|found| writeln!(f, "{found}"))?;
        if !self.operators.is_empty() {
            writeln!(f, "operators")?;
        }
        for op in &self.operators {
            let how = if op.lowered { "generated code".to_owned() } else { format!("{} kernel", op.engine) };
            writeln!(f, "  {}: {how} on {}", op.operator, op.device)?;
            op.passed_over.iter().try_for_each(|why| writeln!(f, "    not its own engine: {why}"))?;
        }
        let gap = if self.operators.is_empty() { "" } else { "\n" };
        writeln!(f, "{gap}kernels, with {} bytes of scratch", self.scratch_bytes)?;
        self.kernels.iter().try_for_each(|k| writeln!(f, "  {}: {} ({})", k.operator, k.work, k.method))
    }
}
