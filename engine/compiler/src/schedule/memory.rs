//! Moves constant work to the setup, and lays the temporaries out in one arena.

use std::collections::BTreeMap;

use ritornello_ir::kernel::{Buffer, BufferIndex, Kernel, Program, Work};
use ritornello_ir::{Result, TypeError};

use super::buffers::{Buffers, Slot};
use super::merge::{gather_maps, merge_maps};
use super::{Aim, Policy, blocks, reuse};

const ALIGNMENT: usize = 256;
/// A constant result up to this many elements is worth keeping, however cheap it is to make.
const ALWAYS_KEPT: usize = 1 << 16;

/// A program of these kernels, still without its messages.
pub fn program(kernels: Vec<Kernel>, mut buffers: Buffers, policy: Policy, aim: Aim) -> Result<Program> {
    let mut program = Program::default();
    let repeated = repeated(&kernels, &mut buffers.0, policy.sets_up, aim);
    for (kernel, repeated) in kernels.into_iter().zip(repeated) {
        if repeated { &mut program.kernels } else { &mut program.setup }.push(kernel);
    }
    merge_maps(&mut program.setup);
    merge_maps(&mut program.kernels);
    if aim == Aim::FewLaunches {
        gather_maps(&mut program.kernels);
    }
    if let Some(block_bytes) = policy.block_bytes {
        blocks::split(&mut program.kernels, &mut buffers, block_bytes);
    }

    let Buffers(mut slots) = buffers;
    let is_temporary = |slot: &Slot| matches!(slot.buffer, Buffer::Scratch(_));
    let mut arena = Arena::default();
    for view in program.kernels.iter().flat_map(|kernel| kernel.work.reads()) {
        let slot = &mut slots[view.buffer];
        if is_temporary(slot) && !slot.varies {
            slot.buffer = Buffer::Kept(arena.take(slot.bytes)?);
        }
    }
    let works = || program.setup.iter().chain(&program.kernels).map(|kernel| &kernel.work);
    reuse::in_outputs(works(), &mut slots);
    let timeline: Vec<_> = works().map(touched).collect();
    let mut uses_left = vec![0_usize; slots.len()];
    timeline.iter().flatten().for_each(|&buffer| uses_left[buffer] += 1);
    let mut offsets = vec![None; slots.len()];
    for mut buffers in timeline {
        buffers.retain(|&buffer| is_temporary(&slots[buffer]));
        for &buffer in &buffers {
            if offsets[buffer].is_none() {
                offsets[buffer] = Some(arena.take(slots[buffer].bytes)?);
            }
        }
        for buffer in buffers {
            uses_left[buffer] -= 1;
            if let (0, Some(offset)) = (uses_left[buffer], offsets[buffer]) {
                arena.give_back(offset, slots[buffer].bytes);
            }
        }
    }
    let placed = |(slot, offset): (Slot, Option<usize>)| offset.map_or(slot.buffer, Buffer::Scratch);
    program.buffers = slots.into_iter().zip(offsets).map(placed).collect();
    program.arena_bytes = arena.size;
    Ok(program)
}

fn touched(work: &Work) -> Vec<BufferIndex> {
    work.views().map(|view| view.buffer).collect()
}

/// Which kernels must run every time. Marks what they write as varying.
///
/// Writing a buffer that varies counts as much as reading one, so that no buffer is only partly kept.
fn repeated(kernels: &[Kernel], slots: &mut [Slot], sets_up: bool, aim: Aim) -> Vec<bool> {
    if !sets_up {
        slots.iter_mut().for_each(|slot| slot.varies = true);
        return vec![true; kernels.len()];
    }
    let mut users = vec![Vec::new(); slots.len()];
    let mut pending = Vec::new();
    for (index, Kernel { work, .. }) in kernels.iter().enumerate() {
        let buffers = touched(work);
        buffers.iter().for_each(|&buffer| users[buffer].push(index));
        if buffers.iter().any(|&buffer| slots[buffer].varies)
            || aim == Aim::LittleMemory && unfit_for_setup(work)
        {
            pending.push(index);
        }
    }
    let mut repeated = vec![false; kernels.len()];
    while let Some(index) = pending.pop() {
        if !std::mem::replace(&mut repeated[index], true) {
            for view in kernels[index].work.writes() {
                slots[view.buffer].varies = true;
                pending.append(&mut users[view.buffer]);
            }
        }
    }
    repeated
}

/// A large expansion of a few values would only hold memory. That of a step is held throughout its loop in any case.
fn unfit_for_setup(work: &Work) -> bool {
    let Work::Map(map) = work else { return false };
    let written: usize = map.formula.shape.iter().product();
    let expands = map.formula.loads().all(|view| view.layout.without_repeats().count() < written);
    expands && written > ALWAYS_KEPT && !map.stores.is_empty()
}

/// Hands out aligned ranges of one block of memory, which grows as needed.
#[derive(Default)]
struct Arena {
    size: usize,
    /// The end of each free range, by its start. No two touch.
    free: BTreeMap<usize, usize>,
}

impl Arena {
    fn take(&mut self, bytes: usize) -> Result<usize> {
        let bytes = bytes.next_multiple_of(ALIGNMENT);
        let ranges = || self.free.iter().map(|(&start, &end)| (start, end));
        let best =
            ranges().filter(|(start, end)| end - start >= bytes).min_by_key(|(start, end)| end - start);
        let at_the_end = ranges().next_back().filter(|&(_, end)| end == self.size);
        let (start, free_end) = best.or(at_the_end).unwrap_or((self.size, self.size));
        let end = start.checked_add(bytes).filter(|&end| isize::try_from(end).is_ok());
        let end = end.ok_or_else(|| TypeError("the intermediate results are too large to address".into()))?;
        self.free.remove(&start);
        if end < free_end {
            self.free.insert(end, free_end);
        }
        self.size = self.size.max(end);
        Ok(start)
    }

    fn give_back(&mut self, start: usize, bytes: usize) {
        let end = start + bytes.next_multiple_of(ALIGNMENT);
        let end = self.free.remove(&end).unwrap_or(end);
        let before = self.free.range(..start).next_back().filter(|&(_, &end)| end == start);
        self.free.insert(before.map_or(start, |(&start, _)| start), end);
    }
}
