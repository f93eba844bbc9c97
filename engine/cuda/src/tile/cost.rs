//! Estimates the cycles that one step takes under a layout, and under the `stepped` schedule.

use ritornello_ir::kernel::Work;
use ritornello_ir::tile::{Axes, Exchange, NodeIndex, Op, Strides};

use super::analysis::{Analysis, elements};
use super::layout::{LANE_BITS, Layout, WARP, each_bit};
use crate::Limits;
use crate::codegen::expression::instructions;

/// Latencies in cycles.
const INSTRUCTION: f64 = 4.0;
const SHUFFLE: f64 = 28.0;
const BARRIER: f64 = 70.0;
const FETCH: f64 = 1400.0;
const L2: f64 = 500.0;
const LAUNCH: f64 = 3000.0;
const PRODUCT_LAUNCH: f64 = 8000.0;
/// The bytes in a cycle that one multiprocessor gets from L2, and from memory while all others ask too.
const L2_RATE: f64 = 40.0;
const MEMORY_RATE: f64 = 14.0;
/// The bytes in a cycle that one warp can ask of L2, when it waits for them in registers.
const WARP_RATE: f64 = 6.0;
/// For each instruction, the cycles in which a warp cannot issue, and those of its first fetch.
const STALL: f64 = 2.5;
const COLD_FETCH: f64 = 4.0;

const MOST_REGISTERS: usize = 255;
/// For addresses, counters and short-lived values.
const SPARE_REGISTERS: usize = 40;
/// A longer step is slow to compile, and misses the instruction cache.
const MOST_INSTRUCTIONS: f64 = 8000.0;
const MOST_BLOCKS: usize = 1 << 30;
const MOST_RESIDENT_BLOCKS: usize = 16;
const LONGEST_CHUNK: usize = 32;
/// What the driver keeps of the shared memory for each block.
const RESERVED_BYTES: usize = 1024;

/// What a layout would cost.
#[derive(Debug, Clone, Copy)]
pub struct Estimate {
    pub cycles: f64,
    /// How many times over it uses its scarcest resource. It fits up to 1.
    pub load: f64,
    /// Those that each thread issues in a step.
    pub instructions: f64,
    /// How many steps of the streams are fetched at a time.
    pub chunk: usize,
}

/// The work of one step.
#[derive(Default)]
struct Tally {
    instructions: f64,
    /// For each warp, the cycles of the unit that does loads, stores and shuffles.
    transfers: f64,
    /// Between one block and L2.
    block_bytes: usize,
    /// Those of them that are read straight into registers.
    awaited_bytes: usize,
    /// Between the whole chip and memory.
    memory_bytes: usize,
    /// The reductions that are stored in parts.
    finishers: usize,
}

pub fn estimate(analysis: &Analysis<'_>, layout: &Layout, limits: &Limits) -> Estimate {
    let (tile, threads, blocks) = (analysis.tile, layout.threads(), layout.blocks());
    let mut tally = Tally::default();
    // When each node is ready. In a sequence, only what waits for a state counts.
    let mut ready: Vec<Option<f64>> = Vec::with_capacity(tile.nodes.len());
    for (index, node) in tile.nodes.iter().enumerate() {
        let mut latency = tally.node(analysis, layout, index);
        let inputs = node.op.inputs();
        let is_reread =
            |&input: &NodeIndex| analysis.is_inlined[input] && matches!(tile.nodes[input].op, Op::Load(_));
        latency += if inputs.iter().any(is_reread) { L2 } else { 0.0 };
        ready.push(match node.op {
            Op::State(_) => Some(0.0),
            Op::Load(_) if analysis.mode.runs_once => Some(L2),
            _ => inputs
                .into_iter()
                .filter_map(|input| ready[input])
                .reduce(f64::max)
                .map(|time| time + latency),
        });
    }
    for (index, access) in &tile.stores {
        if analysis.stores_each_step(access) && analysis.split_stores[*index].is_none() {
            let (axes, size) = (access.at.axes(), tile.nodes[*index].dtype.size());
            tally.access(layout, &access.at.strides, size, Memory::Global);
            tally.block_bytes += layout.extent(axes) * size;
            tally.memory_bytes += elements(tile, axes) * size;
        }
    }
    let barriers = layout.barriers(analysis).into_iter().filter(|&waits| waits).count();
    let stored = tile.stores.iter().filter(|_| analysis.mode.runs_once).map(|&(node, _)| node);
    let ends = tile.states.iter().map(|state| state.next).chain(stored);
    let path = ends.filter_map(|node| ready[node]).fold(0.0, f64::max);
    let latency = path + BARRIER * barriers as f64;

    let registers = registers(analysis, layout);
    let staged: usize = analysis.streams().map(|(node, _)| layout.staged_bytes(analysis, node)).sum();
    let exchanged: usize =
        (0..tile.nodes.len()).filter_map(|node| layout.exchanged_bytes(analysis, node)).sum();
    let least_bytes = 2 * (staged + exchanged);
    let sharing = blocks.div_ceil(limits.multiprocessors);
    let resident = (sharing.min(MOST_RESIDENT_BLOCKS).min(limits.threads_per_multiprocessor / threads))
        .min(limits.registers_per_multiprocessor / (threads * registers))
        .min(limits.shared_bytes_per_multiprocessor / (least_bytes + RESERVED_BYTES))
        .max(1);
    let room = (limits.shared_bytes_per_multiprocessor / resident - RESERVED_BYTES)
        .min(limits.shared_bytes_per_block);
    let chunk = (room.saturating_sub(2 * exchanged) / (2 * staged).max(1)).clamp(1, LONGEST_CHUNK);

    // These overlap, though never perfectly.
    let warps = resident * threads / WARP;
    let overlapped = [
        tally.instructions * (warps.div_ceil(4) as f64 + STALL),
        tally.transfers * warps as f64,
        (tally.block_bytes * resident) as f64 / L2_RATE,
        (tally.awaited_bytes * resident) as f64 / (WARP_RATE * warps as f64),
        FETCH / chunk as f64,
    ];
    let wave = latency + overlapped.iter().map(|cycles| cycles * cycles).sum::<f64>().sqrt();
    let loads = [
        registers as f64 / MOST_REGISTERS.min(limits.registers_per_multiprocessor / threads) as f64,
        least_bytes as f64 / limits.shared_bytes_per_block as f64,
        tally.instructions / MOST_INSTRUCTIONS,
        blocks as f64 / MOST_BLOCKS as f64,
    ];
    let start = LAUNCH * (1 + tally.finishers) as f64 + COLD_FETCH * tally.instructions;
    let memory = memory_cycles(tally.memory_bytes, limits);
    Estimate {
        cycles: (wave * sharing.div_ceil(resident) as f64).hypot(memory)
            + if analysis.mode.runs_once { start } else { 0.0 },
        load: loads.into_iter().fold(0.0, f64::max),
        instructions: tally.instructions,
        chunk,
    }
}

/// One kernel that is no loop, in a row of others.
pub fn launch_cycles(work: &Work, limits: &Limits) -> f64 {
    let distinct = |(size, stride): (usize, isize)| if stride == 0 { 1 } else { size };
    let bytes =
        work.views().map(|view| view.layout.axes().map(distinct).product::<usize>() * view.dtype.size());
    memory_cycles(bytes.sum(), limits) + if matches!(work, Work::MatMul(_)) { PRODUCT_LAUNCH } else { LAUNCH }
}

fn memory_cycles(bytes: usize, limits: &Limits) -> f64 {
    bytes as f64 / (MEMORY_RATE * limits.multiprocessors as f64)
}

/// The most that a thread needs at once.
fn registers(analysis: &Analysis<'_>, layout: &Layout) -> usize {
    let nodes = &analysis.tile.nodes;
    let mut changes = vec![0; nodes.len() + 1];
    for (index, node) in nodes.iter().enumerate().filter(|&(index, _)| !analysis.is_inlined[index]) {
        let (first, last) = match node.op {
            Op::Constant(_) => continue,
            Op::State(_) => (0, analysis.last_reader[index]),
            _ if analysis.is_resident(index) && analysis.mode.runs_once => (0, analysis.last_reader[index]),
            _ if analysis.is_resident(index) => (0, nodes.len()),
            _ => (index, analysis.last_reader[index]),
        };
        let words = (layout.held(node.axes) * node.dtype.size().div_ceil(4)) as isize;
        changes[first] += words;
        changes[last] -= words;
    }
    let live = changes.into_iter().scan(0, |live, change| {
        *live += change;
        Some(*live as usize)
    });
    SPARE_REGISTERS + live.max().unwrap_or(0)
}

#[derive(PartialEq)]
enum Memory {
    Global,
    Shared,
}

impl Tally {
    /// Adds a node's work, and returns its latency.
    fn node(&mut self, analysis: &Analysis<'_>, layout: &Layout, index: NodeIndex) -> f64 {
        let node = &analysis.tile.nodes[index];
        let (held, size) = (layout.held(node.axes), node.dtype.computed_as().size());
        match &node.op {
            Op::Load(access) if analysis.windows[access.window].is_constant => {
                let once = usize::from(analysis.mode.runs_once);
                for _ in 0..if analysis.is_inlined[index] { analysis.uses[index] } else { once } {
                    self.access(layout, &access.at.strides, node.dtype.size(), Memory::Global);
                    let bytes = (layout.extent(node.axes) * node.dtype.size()).next_multiple_of(32);
                    self.block_bytes += bytes;
                    self.awaited_bytes += bytes;
                }
                0.0
            }
            Op::Load(access) => {
                let bytes = layout.staged_bytes(analysis, index);
                self.access(layout, &layout.staged(access).strides, node.dtype.size(), Memory::Shared);
                self.instructions += bytes as f64 / layout.threads() as f64;
                self.block_bytes += bytes.next_multiple_of(32);
                self.memory_bytes += elements(analysis.tile, node.axes) * node.dtype.size();
                0.0
            }
            &Op::Apply(function, _) => {
                let instructions = instructions(function, node.dtype);
                self.instructions += instructions * held as f64;
                INSTRUCTION * instructions.max(1.0)
            }
            &Op::Reduce(.., combined) => self.reduction(analysis, layout, index, combined),
            Op::Exchange(Exchange { writes, read, size: unit }) => {
                let kept = layout.packed((node.axes - read.axes()).iter(), *unit);
                for Strides { strides, .. } in writes.iter().map(|(_, at)| at).chain([read]) {
                    self.access(layout, &[&kept.strides[..], strides].concat(), size, Memory::Shared);
                }
                0.0
            }
            _ => 0.0,
        }
    }

    fn reduction(
        &mut self,
        analysis: &Analysis<'_>,
        layout: &Layout,
        index: NodeIndex,
        combined: Axes,
    ) -> f64 {
        let node = &analysis.tile.nodes[index];
        let (mut held, size) = (layout.held(node.axes), node.dtype.computed_as().size());
        let (in_thread, rounds) = (layout.held(combined), (layout.bits(combined) & LANE_BITS).count_ones());
        let ragged = combined.iter().any(|axis| layout.0[axis].is_ragged());
        self.instructions += (held * in_thread) as f64 * if ragged { 1.5 } else { 0.5 };
        for _ in 0..rounds {
            let halves = analysis.split_stores[index].is_some() && held.is_multiple_of(2);
            held /= 1 + usize::from(halves);
            self.instructions += held as f64 * if halves { 4.0 } else { 2.0 };
            self.transfers += (held * size.div_ceil(4)) as f64;
        }
        if analysis.split_stores[index].is_some() {
            let (parts, bytes) = (layout.parts(combined), elements(analysis.tile, node.axes) * size);
            self.instructions += 3.0 * held as f64;
            self.transfers += 2.0 * held as f64;
            self.block_bytes +=
                (layout.extent(node.axes) * size).next_multiple_of(32) * layout.warps(combined);
            // Parts are also read back, and cost memory that is worth saving.
            self.memory_bytes += if parts == 1 { bytes } else { 4 * parts * bytes };
            self.finishers += usize::from(parts > 1);
        } else if layout.warps(combined) > 1 {
            let at = layout.packed(node.axes.iter(), 1);
            (0..=layout.warps(combined)).for_each(|_| self.access(layout, &at.strides, size, Memory::Shared));
            self.instructions += (held * layout.warps(combined)) as f64;
        }
        INSTRUCTION * in_thread as f64 + SHUFFLE * f64::from(rounds)
    }

    /// Adds the loads or stores of each thread's elements.
    fn access(&mut self, layout: &Layout, strides: &[(usize, isize)], size: usize, memory: Memory) {
        let (mut count, mut width, mut lanes, mut clashes) = (1, 1, 1, 1);
        // Neighbours move together only if every row of them is aligned.
        let rows = strides.iter().map(|&(_, stride)| stride.unsigned_abs()).filter(|&stride| stride > 1);
        let widest = 1 << rows.fold(16 / size, |bits, stride| bits | stride).trailing_zeros();
        for &(axis, stride) in strides {
            let share = layout.0[axis];
            count *= share.held;
            width *= if stride == 1 && !share.is_ragged() { share.run().min(widest) } else { 1 };
            for (place, _) in each_bit(share.bits & LANE_BITS).enumerate() {
                // Lanes that are this far apart wait for the same bank, or need cache lines of their own.
                let distance = (stride.unsigned_abs() * size * share.run()) << place;
                let is_clash =
                    if memory == Memory::Shared { distance.is_multiple_of(128) } else { distance >= 128 };
                (lanes, clashes) = (2 * lanes, clashes << usize::from(is_clash));
            }
        }
        let instructions = (count / width) as f64;
        self.instructions += instructions;
        self.transfers +=
            instructions * (lanes * width * size).div_ceil(128).max(clashes).max(width.div_ceil(2)) as f64;
    }
}
