//! Runs kernels that are generated as source.

use ritornello_core::Result;
use ritornello_core::device::KernelReport;

use super::{Frame, Prepared, in_parallel};
use crate::codegen::{Parameters, THREADS};
use crate::driver::{Context, Function, Launch};

/// One launch, planned without a GPU. Pairs are indexed as in [`Parameters`].
pub(crate) struct Pass {
    /// The kernel's name in the source.
    pub name: &'static str,
    pub source: String,
    /// If `source` only runs packed, the one that runs plain. It is compiled when it is first needed.
    pub plain_source: Option<String>,
    pub parameters: Parameters,
    /// Whether to pack when the pointers allow it.
    pub packable: bool,
    /// Blocks along the grid's first axis.
    pub blocks: [usize; 2],
    /// Blocks along its second.
    pub layers: usize,
    pub threads: usize,
    pub shared_bytes: usize,
    /// Whether it is [launched early](Launch::is_early) in any frame.
    pub is_early: bool,
}

/// The launches that make up one kernel of a program.
pub(crate) struct Plan {
    pub method: &'static str,
    pub calls: Vec<Pass>,
    pub scratch_bytes: usize,
}

pub(super) struct Generated {
    context: &'static Context,
    plan: Plan,
    /// For each call, that of its source and that of its plain source.
    functions: Vec<(Function, Option<Function>)>,
    /// Kept so that a launch allocates nothing.
    words: Vec<u64>,
}

impl Default for Pass {
    fn default() -> Self {
        let (name, source, plain_source, parameters, packable, blocks) = Default::default();
        Self {
            name,
            source,
            plain_source,
            parameters,
            packable,
            blocks,
            layers: 1,
            threads: THREADS,
            shared_bytes: 0,
            is_early: false,
        }
    }
}

impl Pass {
    pub fn launch(&self, packed: bool) -> Launch {
        let launch = Launch::new(self.blocks[usize::from(packed)], self.threads);
        Launch { grid: [launch.grid[0], self.layers as u32, 1], shared_bytes: self.shared_bytes, ..launch }
    }
}

impl From<Pass> for Plan {
    fn from(call: Pass) -> Self {
        Self { method: call.name, calls: vec![call], scratch_bytes: 0 }
    }
}

impl Generated {
    pub fn new(context: &'static Context, plan: Plan) -> Result<Self> {
        let functions =
            in_parallel(&plan.calls, |call| Ok((context.function(&call.source, call.name)?, None)))?;
        Ok(Self { context, plan, functions, words: Vec::new() })
    }
}

impl Prepared for Generated {
    fn scratch_bytes(&self) -> usize {
        self.plan.scratch_bytes
    }

    fn launches(&self) -> usize {
        self.functions.len()
    }

    unsafe fn enqueue(&mut self, frame: &Frame<'_>) -> Result<()> {
        for (call, (function, plain)) in self.plan.calls.iter().zip(&mut self.functions) {
            let packed = call.packable && call.parameters.are_aligned(|view| frame.address(view));
            let function = match (&call.plain_source, plain) {
                (Some(source), plain @ None) if !packed => {
                    plain.insert(self.context.function(source, call.name)?)
                }
                (_, Some(plain)) if !packed => plain,
                _ => function,
            };
            self.words.clear();
            self.words.extend(call.parameters.values(|view| frame.address(view), frame.fault, packed));
            let launch = Launch { is_early: frame.launches_early || call.is_early, ..call.launch(packed) };
            // SAFETY: the words are those that the source declares, and the kernel stays within its views.
            unsafe { function.launch(frame.stream, &launch, &self.words) }?;
        }
        Ok(())
    }

    fn report(&self) -> KernelReport {
        let calls = &self.plan.calls;
        let describe = |call: &Pass| {
            let blocks = call.blocks[usize::from(call.packable)] * call.layers;
            format!("{blocks} x {} threads{}", call.threads, if call.packable { ", packed" } else { "" })
        };
        KernelReport {
            method: self.plan.method.into(),
            detail: calls.iter().map(describe).collect::<Vec<_>>().join("; "),
            source: Some(calls.iter().map(|call| &*call.source).collect::<Vec<_>>().join("\n")),
            ..KernelReport::default()
        }
    }
}
