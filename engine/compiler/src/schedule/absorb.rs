//! Moves maps and sums over channels into the kernels of matrix recurrences, where those hold their operands anyway.

use std::ops::Range;

use ritornello_ir::kernel::chunked::{MOST_SUMS, Stage};
use ritornello_ir::kernel::{Buffer, Instruction, Kernel, Map, Register, View, Work};
use ritornello_ir::{DType, Layout, Reduction, Shape};

use super::buffers::Buffers;
use super::formula::layouts;

/// What a stage may grow to. Its loads are held in registers.
const MOST_VIEWS: usize = 20;
const MOST_INSTRUCTIONS: usize = 256;

/// A kernel, and which of its stages: that of the keys or that of the values, in the order in which they run.
type Place = (usize, usize);

/// A kernel as a part of a stage.
struct Guest {
    map: Map,
    sum: Option<(Register, View)>,
}

/// Moves each kernel into the stage that spares the most traffic, and drops the stores that nothing reads any more.
pub fn into_stages(kernels: &mut Vec<Kernel>, buffers: &Buffers) {
    let mut index = 0;
    while index < kernels.len() && kernels.iter().any(|kernel| kernel.work.stages().is_some()) {
        let places = (0..kernels.len()).rev().flat_map(|host| [(host, 1), (host, 0)]);
        let offers = places.flat_map(|place| [false, true].map(|swaps| offer(kernels, index, place, swaps)));
        match offers.flatten().max_by_key(|&(spared, ..)| spared) {
            Some((_, (host, stage), guest)) => {
                add(kernels[host].work.stages_mut().expect("it made an offer")[stage], guest);
                kernels.remove(index);
            }
            None => index += 1,
        }
    }
    let read: Vec<_> =
        kernels.iter().flat_map(|kernel| kernel.work.reads()).map(|view| view.buffer).collect();
    for stage in kernels.iter_mut().filter_map(|kernel| kernel.work.stages_mut()).flatten() {
        let is_output = |view: &View| matches!(buffers.0[view.buffer].buffer, Buffer::Output(_));
        stage.map.stores.retain(|(_, view)| is_output(view) || read.contains(&view.buffer));
    }
}

/// The bytes that a kernel would no longer move as a part of a stage, if it can be one and they are most of its loads.
fn offer(kernels: &[Kernel], index: usize, place: Place, swaps: bool) -> Option<(usize, Place, Guest)> {
    let stage = kernels[place.0].work.stages()?[place.1];
    let guest = Guest::new(&kernels[index].work, &stage.map.formula.shape, swaps)?;
    // The values of one recurrence are divided among blocks that never meet.
    let takes_sums =
        stage.sums.len() < MOST_SUMS && !matches!((&kernels[place.0].work, place.1), (Work::Chunked(_), 1));
    let is_stored = |view: &View| stage.map.stores.iter().any(|(_, stored)| stored == view);
    let is_loaded = |view: &View| stage.map.formula.loads().any(|loaded| loaded == view);
    let (mut spared, mut added, mut views) = (0, 0, stage.views().count() + guest.map.stores.len());
    for view in guest.map.formula.loads() {
        let bytes = view.distinct_bytes();
        match (is_stored(view), is_loaded(view)) {
            (true, _) => spared += 2 * bytes,
            (_, true) => spared += bytes,
            _ => (added, views) = (added + bytes, views + 1),
        }
    }
    let size = stage.map.formula.instructions.len() + guest.map.formula.instructions.len();
    let fits = views <= MOST_VIEWS && size <= MOST_INSTRUCTIONS && (takes_sums || guest.sum.is_none());
    (fits && spared > added && keeps_order(kernels, index, place, &guest)).then_some((spared, place, guest))
}

/// Whether the guest would still come after all that it reads, and before all that reads it.
fn keeps_order(kernels: &[Kernel], index: usize, (host, stage): Place, guest: &Guest) -> bool {
    let written: Vec<&View> = guest.map.stores.iter().chain(&guest.sum).map(|(_, view)| view).collect();
    let is_read = |view: &View| guest.map.formula.loads().any(|load| load.buffer == view.buffer);
    let is_written = |view: &View| written.iter().any(|store| store.buffer == view.buffer);
    let passed: Range<usize> = index.min(host) + 1..index.max(host);
    let is_independent =
        |work: &Work| !(work.views().any(is_written) || work.writes().into_iter().any(is_read));
    let (work, Some(stages)) = (&kernels[host].work, kernels[host].work.stages()) else { return false };

    // Within the host, a value passes in a register, or from the first stage to the second at the same step.
    let meets = |from: usize, store: &View, to: usize, load: &View| match (from, to) {
        _ if store.buffer != load.buffer => true,
        (0, 1) => steps_of(store) == steps_of(load) && store.layout.shape.last() == Some(&1),
        _ => false,
    };
    let reads_in_time = guest.map.formula.loads().all(|load| {
        let is_held = stages[stage].map.stores.iter().any(|(_, store)| store == load);
        is_held || (0..2).all(|from| stages[from].writes().all(|store| meets(from, store, stage, load)))
    });
    let writes_in_time = written.iter().all(|store| {
        (0..2).all(|to| stages[to].map.formula.loads().all(|load| meets(stage, store, to, load)))
    });
    let is_apart_from_state = match work {
        Work::Chunked(chunked) => !chunked.state.views().any(|view| is_read(view) || is_written(view)),
        _ => true,
    };
    kernels[passed].iter().all(|kernel| is_independent(&kernel.work))
        && reads_in_time
        && writes_in_time
        && is_apart_from_state
}

/// Where a view's steps and groups start, and how far apart its channels are.
fn steps_of(view: &View) -> (usize, &[isize]) {
    (view.layout.offset, &view.layout.strides)
}

impl Guest {
    /// A kernel over the index space of a stage. With `swaps`, it walks the steps within the first of the groups.
    fn new(work: &Work, shape: &[usize], swaps: bool) -> Option<Self> {
        let mut order: Shape = (0..shape.len()).collect();
        order.swap(0, usize::from(swaps));
        let arranged = |layout: &Layout, channels: usize| {
            let mut walked: Shape = order.iter().map(|&axis| shape[axis]).collect();
            *walked.last_mut()? = channels;
            (layout.count() == walked.iter().product())
                .then(|| Some(layout.reshape(&walked)?.permute(&order)))?
        };
        let channels = shape[shape.len() - 1];
        let (mut map, sum) = match work {
            Work::Map(map) if map.checks.is_empty() => (map.clone(), None),
            Work::Reduce(reduce) if reduce.reduction == Reduction::Sum && reduce.stores.is_empty() => {
                let output = &reduce.output;
                (output.dtype.computed_as() == DType::F32).then_some(())?;
                let sum = (reduce.operand, output.with(arranged(&output.layout, 1)?));
                (Map { formula: reduce.formula.clone(), ..Map::default() }, Some(sum))
            }
            _ => return None,
        };
        for layout in layouts(&mut map) {
            *layout = arranged(layout, channels)?;
        }
        Some(Self { map, sum })
    }
}

fn add(stage: &mut Stage, Guest { map, sum }: Guest) {
    let (instructions, mut registers) = (&mut stage.map.formula.instructions, Vec::new());
    for (dtype, mut instruction) in map.formula.instructions {
        if let Instruction::Apply(_, operands) = &mut instruction {
            operands.iter_mut().for_each(|operand| *operand = registers[*operand]);
        }
        let stored = stage
            .map
            .stores
            .iter()
            .find(|(_, view)| matches!(&instruction, Instruction::Load(x) if x == view));
        let new = (dtype, instruction);
        let is_equal = |&known: &Register| instructions[known] == new && !stage.given.contains(&known);
        let known = stored.map(|&(register, _)| register).or_else(|| (0..instructions.len()).find(is_equal));
        registers.push(known.unwrap_or(instructions.len()));
        instructions.extend(known.is_none().then_some(new));
    }
    stage.map.stores.extend(map.stores.into_iter().map(|(register, view)| (registers[register], view)));
    stage.sums.extend(sum.map(|(register, view)| (registers[register], view)));
}
