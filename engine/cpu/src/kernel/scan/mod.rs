//! The `simd` schedule: a fused loop whose step is a few products and sweeps.

mod lookahead;
mod plan;
mod stages;

use std::ops::Range;

use ritornello_core::device::{Address, Binding, Device, KernelReport, Memory};
use ritornello_core::{Result, interrupt};
use ritornello_ir::kernel::{BufferIndex, Fault, Scan, View};

use super::{Compiled, Frame, report};
use crate::pool::{Pool, share};
use crate::product::{Packed, Panels, Product};
use crate::routine::Operand;
use crate::sweep::{Recipe, Sweep};
use crate::{Cpu, denormals};
use lookahead::Lookahead;
use plan::{NEXT_STATES, Plan, STATES, WALKS};
use stages::Stages;

/// Operations over the whole loop that make a thread worth waking.
const WORK_PER_THREAD: usize = 1 << 20;
/// Multiplications in one product that outweigh handing a part of it to another thread.
const PRODUCT_PER_THREAD: usize = 1 << 15;
/// With fewer rows than this, a thread spends its time reading weights, so it is better given fewer weights.
const ROWS_PER_THREAD: usize = 4;
/// Operations between two chances to interrupt the loop.
const WORK_PER_POLL: usize = 1 << 30;
/// The operations that any step costs, however small its cell.
const STEP_OVERHEAD: usize = 256;

pub struct ScanKernel {
    steps: usize,
    steps_per_poll: usize,
    weights: Vec<Packed>,
    /// One for each thread that the batch is split among.
    runners: Vec<Runner>,
}

/// Takes some rows through all steps.
struct Runner {
    start: Vec<Sweep>,
    step: Vec<Action>,
    finish: Vec<Sweep>,
    walks: Vec<(BufferIndex, isize)>,
    cursors: Vec<Address>,
    lookahead: Option<Lookahead>,
    memory: Memory,
}

enum Action {
    Sweep(Sweep),
    Product(StepProduct),
}

struct StepProduct {
    group: usize,
    rows: usize,
    /// A cursor, and the operand relative to it.
    lhs: (BufferIndex, Operand),
    rhs: Panels,
    output: (BufferIndex, Operand),
    threads: usize,
}

impl ScanKernel {
    pub fn new(cpu: &Cpu, scan: &Scan) -> Result<Self> {
        let stages = Stages::new(cpu.isa, scan);
        let weights = Vec::from_iter(
            stages.groups.iter().map(|group| Packed::new(cpu, group.tiles, group.pieces(scan))),
        );

        let multiplications: usize = stages.groups.iter().map(|group| group.depth * group.columns).sum();
        let per_row = multiplications + scan.cell.nodes.iter().map(|node| node.width).sum::<usize>();
        let per_step = per_row.saturating_mul(scan.batch);
        let threads = cpu.pool.enlist(per_step.saturating_mul(scan.steps) / WORK_PER_THREAD);
        let splits_products =
            scan.batch < threads * ROWS_PER_THREAD && multiplications >= 2 * PRODUCT_PER_THREAD;
        let (parts, helpers) = if splits_products { (1, threads) } else { (threads.min(scan.batch), 1) };

        let plans = (0..parts).map(|part| plan::plan(scan, &stages, share(scan.batch, part, parts)));
        let runners = plans.map(|plan| Runner::new(cpu, plan, &weights, helpers)).collect::<Result<_>>()?;
        let steps_per_poll = WORK_PER_POLL.div_ceil(per_step.max(STEP_OVERHEAD));
        Ok(Self { steps: scan.steps, steps_per_poll, weights, runners })
    }
}

impl Compiled for ScanKernel {
    unsafe fn launch(&mut self, Frame { cpu, buffers, .. }: Frame<'_>) -> Result<Option<Fault>> {
        // SAFETY: the caller vouches for the buffers.
        self.weights.iter_mut().try_for_each(|weights| unsafe { weights.refresh(cpu, buffers) })?;
        let mut steps = 0..0;
        loop {
            steps = steps.end..self.steps.min(steps.end + self.steps_per_poll);
            cpu.pool.each(&mut self.runners, |_, runner| {
                runner.find_weights(&self.weights);
                // SAFETY: the caller vouches for the buffers, the steps come in order, and the runners write different rows.
                denormals::flushed(|| unsafe { runner.run(steps.clone(), self.steps, buffers, &cpu.pool) })
            });
            if steps.end == self.steps {
                return Ok(None);
            }
            interrupt::poll()?;
        }
    }

    fn describe(&self) -> KernelReport {
        let (mut routines, mut threads, mut bytes) = (0, self.runners.len(), self.runners[0].memory.bytes());
        let mut products = Vec::new();
        for action in &self.runners[0].step {
            match action {
                Action::Sweep(sweep) => {
                    routines += sweep.routines();
                    bytes += sweep.workspace_bytes();
                }
                Action::Product(product) => {
                    products.push(format!(
                        "{}[{}, {}]",
                        product.rhs.dtype, product.rhs.depth, product.rhs.columns
                    ));
                    threads = threads.max(product.threads);
                }
            }
        }
        let split = if self.runners.len() > 1 {
            " by rows"
        } else if threads > 1 {
            " by columns"
        } else {
            ""
        };
        let detail =
            format!("products: [{}], routines: {routines}, threads: {threads}{split}", products.join(", "));
        report(
            "simd",
            detail,
            bytes * self.runners.len() + self.weights.iter().map(Packed::bytes).sum::<usize>(),
        )
    }
}

impl Runner {
    fn new(cpu: &Cpu, plan: Plan, weights: &[Packed], helpers: usize) -> Result<Self> {
        let memory = cpu.allocate(2 * plan.state_bytes + plan.scratch_bytes)?;
        let mut cursors: Vec<Address> =
            (0..WALKS).map(|own| memory.address() + own * plan.state_bytes).collect();
        cursors.resize(WALKS + plan.walks.len(), 0);

        let action = |action: &plan::Action| match action {
            plan::Action::Sweep(recipe) => Sweep::new(cpu, recipe).map(Action::Sweep),
            plan::Action::Product { group, lhs, output } => {
                let relative = |view: &View| (view.buffer, Operand::of(view, 0));
                let (rows, rhs) = (lhs.layout.shape[0], weights[*group].matrix(0).padded());
                let threads = (rows * rhs.depth * rhs.columns / PRODUCT_PER_THREAD).clamp(1, helpers);
                Ok(Action::Product(StepProduct {
                    group: *group,
                    rows,
                    lhs: relative(lhs),
                    rhs,
                    output: relative(output),
                    threads,
                }))
            }
        };
        let sweeps =
            |recipes: &[Recipe]| recipes.iter().map(|recipe| Sweep::new(cpu, recipe)).collect::<Result<_>>();
        let step = plan.step.iter().map(action).collect::<Result<_>>()?;
        Ok(Self {
            start: sweeps(&plan.start)?,
            step,
            finish: sweeps(&plan.finish)?,
            lookahead: Lookahead::new(&plan),
            walks: plan.walks,
            cursors,
            memory,
        })
    }

    /// Packing may have moved them.
    fn find_weights(&mut self, weights: &[Packed]) {
        for action in &mut self.step {
            if let Action::Product(product) = action {
                product.rhs = weights[product.group].matrix(0).padded();
            }
        }
    }

    /// Runs some of the `total` steps.
    ///
    /// # Safety
    /// As for a launch. The weights are packed, and the earlier steps have just run.
    unsafe fn run(&mut self, steps: Range<usize>, total: usize, buffers: &[Binding], pool: &Pool) {
        let cursors = &mut self.cursors[..];
        // SAFETY: at each step, the plan's views are parts of the scan's views or of the runner's memory.
        unsafe {
            if steps.start == 0 {
                for (cursor, &(buffer, _)) in cursors[WALKS..].iter_mut().zip(&self.walks) {
                    *cursor = buffers[buffer].address;
                }
                self.start.iter_mut().for_each(|sweep| sweep.run(|cursor| cursors[cursor]));
            }
            for step in steps.clone() {
                self.lookahead.iter_mut().for_each(Lookahead::start_step);
                for action in &mut self.step {
                    match action {
                        Action::Sweep(sweep) => sweep.run(|cursor| cursors[cursor]),
                        // The weights read last are still in the cache, so the next step starts with them.
                        Action::Product(product) => {
                            product.run(cursors, step % 2 == 1, self.lookahead.as_mut(), pool)
                        }
                    }
                }
                cursors.swap(STATES, NEXT_STATES);
                for (cursor, &(_, stride)) in cursors[WALKS..].iter_mut().zip(&self.walks) {
                    *cursor = cursor.wrapping_add_signed(stride);
                }
            }
            if steps.end == total {
                self.finish.iter_mut().for_each(|sweep| sweep.run(|cursor| cursors[cursor]));
            }
        }
    }
}

impl StepProduct {
    /// # Safety
    /// The operands are valid at these cursors, and the weights are packed.
    #[inline]
    unsafe fn run(
        &self,
        cursors: &[Address],
        backward: bool,
        lookahead: Option<&mut Lookahead>,
        pool: &Pool,
    ) {
        let at = |(cursor, operand): (BufferIndex, Operand)| Operand {
            address: cursors[cursor] + operand.address,
            ..operand
        };
        let product = Product {
            rows: self.rows,
            lhs: at(self.lhs),
            rhs: &self.rhs,
            first_row: 0,
            depth: self.rhs.depth,
            addend: None,
            output: at(self.output),
            backward,
        };
        let panels = self.rhs.count;
        // SAFETY: the caller vouches for the cursors, and the parts write different columns.
        unsafe {
            match (self.threads, lookahead) {
                (1, None) => product.run(0..panels, |_| ()),
                (1, Some(lookahead)) => product.run(0..panels, |work| lookahead.advance(work, cursors)),
                (threads, _) => pool.run(threads, &|part| {
                    denormals::flushed(|| product.run(share(panels, part, threads), |_| ()))
                }),
            }
        }
    }
}
