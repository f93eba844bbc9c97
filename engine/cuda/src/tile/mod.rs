//! The `tile` schedule: a whole sequence in one launch, for a step whose rows have matrices of their own.
//!
//! The grid covers the axes along which no elements meet, such as the batch and the heads, so blocks never wait for each
//! other. A thread holds a patch of each state in registers throughout. Sums run in the thread, then by shuffles,
//! then through shared memory. What changes from step to step is fetched into shared memory a chunk of steps ahead.
//! Constants stay in registers too, or else are read from L2 at each step.

mod analysis;
mod cost;
mod elements;
mod layout;
mod routes;
mod scan;
mod search;
mod source;
mod step;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::sync::{Arc, LazyLock, Mutex};

use ritornello_core::device::{Binding, KernelReport};
use ritornello_core::{Error, Result};
use ritornello_ir::kernel::{Loop, Scan, Window, Work};
use ritornello_ir::tile::Tile;

use self::analysis::{Analysis, Mode, elements, reach};
use self::cost::Estimate;
use self::layout::Layout;
use self::routes::Routes;
use crate::driver::{Context, Function, Launch};
use crate::kernels::{self, Frame, Prepared};
use crate::{Cuda, Limits, Schedule, lock};

/// What fits in a kernel's 4 KiB of parameters, beside the sizes.
const MOST_WINDOWS: usize = 180;
/// Positions within a step are 32-bit integers.
const MOST_ELEMENTS: usize = 1 << 30;
/// A block takes longer to read more weights than a library takes to multiply by them.
const MOST_REREAD: usize = 1 << 19;
const WIDEST_ACCESS: usize = 16;

/// How a tile runs. It is the same for any number of steps above one.
#[derive(Clone)]
struct Plan {
    mode: Mode,
    layout: Layout,
    estimate: Estimate,
}

/// A loop that runs as one launch, and one more for each reduction that is stored in parts.
pub struct Tiled {
    context: &'static Context,
    tile: Arc<Tile>,
    /// As the loop gives them.
    windows: Vec<Window>,
    plan: Plan,
    steps: usize,
    routes: Routes,
    finishers: Vec<Box<dyn Prepared>>,
    compiled: Compiled,
    /// Kept so that a launch allocates nothing.
    parameters: Vec<u64>,
    bindings: Vec<Binding>,
}

/// The kernel for windows that are aligned in one way.
struct Compiled {
    alignments: Vec<usize>,
    source: String,
    function: Function,
    shared_bytes: usize,
}

/// The loop as a tile, unless it has none, that does not fit, or stepping would be faster.
pub fn prepare(cuda: &Cuda, looped: &Loop) -> Result<Option<Tiled>> {
    let (limits, forced) = (cuda.limits(), cuda.forced_schedule());
    match (
        planned(looped, limits).filter(|_| forced != Some(Schedule::Stepped)),
        forced == Some(Schedule::Tile),
    ) {
        (Some((tile, windows, plan)), is_forced) if is_forced || beats_stepping(&plan, looped, limits) => {
            Tiled::new(cuda, tile.clone(), windows.clone(), plan, looped.steps).map(Some)
        }
        (None, true) => {
            Err(Error::invalid(format_args!("the loop does not fit the tile schedule on {limits}")))
        }
        _ => Ok(None),
    }
}

/// The scan as a tile, if it has no product and fits.
pub fn prepare_scan(cuda: &Cuda, scan: &Scan) -> Result<Option<Tiled>> {
    let is_allowed = cuda.forced_schedule().is_none_or(|forced| forced == Schedule::Tile);
    let Some((tile, windows)) = scan::of_scan(scan).filter(|_| is_allowed) else { return Ok(None) };
    let tile = Arc::new(tile);
    let plan = remembered_plan(&tile, &windows, Mode::default(), cuda.limits());
    plan.map(|plan| Tiled::new(cuda, tile, windows, plan, scan.steps)).transpose()
}

impl Tiled {
    fn new(cuda: &Cuda, tile: Arc<Tile>, windows: Vec<Window>, plan: Plan, steps: usize) -> Result<Self> {
        let (context, analysis) = (cuda.context(), Analysis::new(&tile, &windows, plan.mode));
        let routes = Routes::new(&analysis, &plan.layout, steps);
        let finishers =
            routes.finishers.iter().map(|work| kernels::prepare(cuda, work)).collect::<Result<_>>()?;
        let alignments = routes.windows.iter().map(|window| alignment(window.offset, window)).collect();
        let compiled = Compiled::new(context, &analysis, &plan, alignments)?;
        let (parameters, bindings) = Default::default();
        Ok(Self { context, tile, windows, plan, steps, routes, finishers, compiled, parameters, bindings })
    }
}

fn planned<'a>(looped: &'a Loop, limits: &Limits) -> Option<(&'a Arc<Tile>, &'a Vec<Window>, Plan)> {
    let ((tile, windows), runs_once) = (looped.tile.as_ref()?, looped.steps == 1);
    Some((tile, windows, remembered_plan(tile, windows, Mode { runs_once, rereads: false }, limits)?))
}

/// Weighing the loops inside a step takes a search for each, which is spared if the other kernels alone are slower.
fn beats_stepping(plan: &Plan, looped: &Loop, limits: &Limits) -> bool {
    let others = looped.step.iter().filter(|work| !matches!(work, Work::Loop(_)));
    plan.estimate.cycles < others.map(|work| cost::launch_cycles(work, limits)).sum()
        || plan.estimate.cycles < stepped_cycles(looped, limits)
}

/// One step under the `stepped` schedule.
fn stepped_cycles(looped: &Loop, limits: &Limits) -> f64 {
    let cycles = |work: &Work| match work {
        Work::Loop(inner) => {
            let tiled = planned(inner, limits).map_or(f64::INFINITY, |(.., plan)| plan.estimate.cycles);
            inner.steps as f64 * tiled.min(stepped_cycles(inner, limits))
        }
        _ => cost::launch_cycles(work, limits),
    };
    looped.step.iter().map(cycles).sum()
}

/// A search takes longer than all else that a new length needs.
fn remembered_plan(tile: &Arc<Tile>, windows: &[Window], mode: Mode, limits: &Limits) -> Option<Plan> {
    type Key = (Arc<Tile>, Vec<(bool, bool)>, Vec<bool>, Mode, String);
    static PLANS: LazyLock<Mutex<HashMap<Key, Option<Plan>>>> = LazyLock::new(Mutex::default);
    let analysis = Analysis::new(tile, windows, mode);
    let kinds = windows.iter().map(|window| (window.is_constant, window.alternates)).collect();
    let splits = analysis.split_stores.iter().map(Option::is_some).collect();
    let key = (tile.clone(), kinds, splits, mode, limits.to_string());
    if let Some(plan) = lock(&PLANS).get(&key) {
        return plan.clone();
    }
    let plan = Plan::best(&analysis, limits);
    lock(&PLANS).entry(key).or_insert(plan).clone()
}

impl Plan {
    /// The faster of holding the large constants and reading them again.
    fn best(holding: &Analysis<'_>, limits: &Limits) -> Option<Self> {
        let large: usize = holding.large_constants().map(|node| holding.block_elements(node)).sum();
        let rereading = (1..=MOST_REREAD)
            .contains(&large)
            .then(|| Analysis::new(holding.tile, holding.windows, Mode { rereads: true, ..holding.mode }));
        let plans =
            [holding].into_iter().chain(&rereading).filter_map(|analysis| Self::new(analysis, limits));
        plans.min_by(|a, b| a.estimate.cycles.total_cmp(&b.estimate.cycles))
    }

    fn new(analysis: &Analysis<'_>, limits: &Limits) -> Option<Self> {
        let tile = analysis.tile;
        let kept = (0..tile.nodes.len())
            .filter(|&node| !analysis.is_inlined[node])
            .map(|node| tile.nodes[node].axes);
        // A value that no block could hold, such as a wide layer's weights, needs no search to be ruled out.
        let can_fit = kept
            .chain(tile.stores.iter().map(|(_, access)| access.at.axes()))
            .all(|axes| elements(tile, axes & analysis.serial) < limits.registers_per_multiprocessor);
        let held: usize = analysis.residents().map(|(node, _)| analysis.block_elements(node)).sum();
        let can_fit = can_fit && held < limits.registers_per_multiprocessor;
        let is_small = analysis.accesses().all(|access| reach(tile, &access.at) < MOST_ELEMENTS);
        let found = (can_fit && is_small && analysis.windows.len() <= MOST_WINDOWS)
            .then(|| search::best_layout(analysis, limits));
        found.flatten().map(|(layout, estimate)| Self { mode: analysis.mode, layout, estimate })
    }
}

impl Compiled {
    fn new(
        context: &'static Context,
        analysis: &Analysis<'_>,
        plan: &Plan,
        alignments: Vec<usize>,
    ) -> Result<Self> {
        let (source, shared_bytes) = source::generate(analysis, plan, &alignments);
        Ok(Self { function: context.function(&source, "tile")?, alignments, source, shared_bytes })
    }
}

/// The power of two that a window's address is a multiple of at every step.
fn alignment(start: usize, window: &Window) -> usize {
    1 << (start | window.stride.unsigned_abs() | WIDEST_ACCESS).trailing_zeros()
}

impl Prepared for Tiled {
    fn scratch_bytes(&self) -> usize {
        self.routes.scratch_bytes
            + self.finishers.iter().map(|kernel| kernel.scratch_bytes()).max().unwrap_or(0)
    }

    fn launches(&self) -> usize {
        1 + self.finishers.iter().map(|kernel| kernel.launches()).sum::<usize>()
    }

    unsafe fn enqueue(&mut self, frame: &Frame<'_>) -> Result<()> {
        let start = |window: &Window| frame.start(window.buffer).wrapping_add(window.offset);
        let alignments = self.routes.windows.iter().map(|window| alignment(start(window), window));
        if alignments.clone().zip(&self.compiled.alignments).any(|(found, &assumed)| found < assumed) {
            let least = alignments.zip(&self.compiled.alignments).map(|(found, &assumed)| found.min(assumed));
            let analysis = Analysis::new(&self.tile, &self.windows, self.plan.mode);
            self.compiled = Compiled::new(self.context, &analysis, &self.plan, least.collect())?;
        }
        self.parameters.clear();
        self.parameters.extend(self.routes.parameters(&self.tile, self.steps, start));
        let (layout, shared_bytes) = (&self.plan.layout, self.compiled.shared_bytes);
        let is_early = frame.launches_early;
        let launch = Launch { shared_bytes, is_early, ..Launch::new(layout.blocks(), layout.threads()) };
        // SAFETY: the kernel was generated for these windows, and the scratch holds the parts.
        unsafe { self.compiled.function.launch(frame.stream, &launch, &self.parameters) }?;

        // The finishers see the parts as one more buffer, since they have a scratch of their own.
        self.bindings.clear();
        self.bindings.push(Binding { address: frame.scratch, ..Binding::default() });
        self.bindings.extend(frame.buffers);
        let frame =
            Frame { buffers: &self.bindings, scratch: frame.scratch + self.routes.scratch_bytes, ..*frame };
        // SAFETY: they read the parts, and write what the loop's own windows see.
        self.finishers.iter_mut().try_for_each(|kernel| unsafe { kernel.enqueue(&frame) })
    }

    fn report(&self) -> KernelReport {
        let Plan { mode, layout, estimate } = &self.plan;
        let shares = layout.0.iter().map(|x| format!("{} x {} x {}", x.blocks(), x.threads(), x.held));
        let detail = format!(
            "{} blocks of {} threads; axes as blocks x threads x registers: {}; fetches {} steps ahead{}",
            layout.blocks(),
            layout.threads(),
            shares.collect::<Vec<_>>().join(", "),
            estimate.chunk,
            if mode.rereads { "; reads its weights from L2" } else { "" },
        );
        let source = Some(self.compiled.source.clone());
        KernelReport { method: Schedule::Tile.name().into(), detail, source, ..KernelReport::default() }
    }
}
