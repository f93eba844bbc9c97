//! Giving the slots of a listing their addresses.

use std::mem::offset_of;

use ritornello_core::Result;
use ritornello_core::device::Device;
use ritornello_ir::{Array, Layout};

use super::listing::{Home, Listing, Slot, is_dense};
use super::{Anchor, Invocation, Recipe, Sweep};
use crate::Cpu;
use crate::memory::LINE;
use crate::routine::{Arguments, Operand};

pub fn assemble(cpu: &Cpu, recipe: &Recipe, listing: Listing) -> Result<Sweep> {
    let (offsets, bytes) = allocate_registers(&listing);
    let registers = cpu.allocate(bytes)?;
    // Steps hold addresses into this, so it must never grow past its capacity.
    let mut failures = Vec::with_capacity(recipe.sinks.len());

    let mut operands = Vec::with_capacity(listing.slots.len());
    for (slot, offset) in listing.slots.iter().zip(offsets) {
        let size = slot.dtype.size() as isize;
        let register = Operand {
            address: registers.address() + offset,
            row_stride: if slot.extent.rows > 1 { slot.extent.columns as isize * size } else { 0 },
            column_stride: size,
        };
        let moving = |layout: &Layout| Operand {
            address: 0,
            row_stride: layout.strides[layout.strides.len() - 2] * size,
            column_stride: if is_dense(layout) {
                size
            } else {
                layout.strides[layout.strides.len() - 1] * size
            },
        };
        operands.push(match &slot.home {
            Home::Register => register,
            Home::Constant(value) => {
                let element = Array::from_scalars(slot.dtype, &[], std::iter::once(*value))?;
                // SAFETY: the register was sized for this row.
                unsafe { cpu.upload(&element.bytes().repeat(slot.extent.columns), register.address)? };
                register
            }
            Home::Memory(view) => moving(&view.layout),
            Home::Position(layout) => moving(layout),
            Home::Failure(message) => {
                let (_, culprit) = failures.push_mut((*message, None));
                Operand { address: std::ptr::from_mut(culprit).expose_provenance(), ..Operand::default() }
            }
        });
    }

    let (mut steps, mut anchors) = (Vec::with_capacity(listing.lines.len()), Vec::new());
    for line in &listing.lines {
        let mut call = Arguments::default();
        for (operand, &index) in line.slots.iter().enumerate() {
            call.operands[operand] = operands[index];
            let slot = &listing.slots[index];
            let (buffer, layout) = match &slot.home {
                Home::Memory(view) => (Some(view.buffer), &view.layout),
                Home::Position(layout) => (None, layout),
                _ => continue,
            };
            let size = slot.dtype.size();
            let strides = layout.strides.iter().map(|stride| stride * size as isize).collect();
            let target = steps.len() * size_of::<Invocation>()
                + offset_of!(Invocation, call.operands)
                + operand * size_of::<Operand>()
                + offset_of!(Operand, address);
            anchors.push(Anchor { target, buffer, offset: layout.offset * size, strides });
        }
        let inputs = line.slots.len() - 1;
        let mut step = Invocation {
            routine: line.routine,
            call,
            extent: line.extent,
            inputs,
            pointwise: line.pointwise,
        };
        step.resize(recipe.tile);
        steps.push(step);
    }

    let tile = (2..recipe.shape.len()).map(|_| 1).chain([recipe.tile.rows, recipe.tile.columns]);
    let axes: Vec<_> = recipe.shape.iter().copied().zip(tile).collect();
    let tiles = axes.iter().map(|&(size, step)| size.div_ceil(step)).product();
    let corner = vec![0; axes.len()];
    Ok(Sweep { steps, anchors, axes, corner, current: recipe.tile, tiles, failures, registers })
}

/// The offset of each register or constant, and the size of all. A register is reused after its last reader.
fn allocate_registers(listing: &Listing) -> (Vec<usize>, usize) {
    let size =
        |slot: &Slot| (slot.extent.rows * slot.extent.columns * slot.dtype.size()).next_multiple_of(LINE);
    let mut offsets = vec![0; listing.slots.len()];
    let mut end = 0;
    let mut grow = |bytes| {
        end += bytes;
        end - bytes
    };
    for (slot, offset) in listing.slots.iter().zip(&mut offsets) {
        if matches!(slot.home, Home::Constant(_)) {
            *offset = grow(size(slot));
        }
    }

    let mut last_line = vec![0; listing.slots.len()];
    for (number, line) in listing.lines.iter().enumerate() {
        line.slots.iter().for_each(|&slot| last_line[slot] = number);
    }
    let is_register = |slot: usize| matches!(listing.slots[slot].home, Home::Register);
    let mut free: Vec<usize> = Vec::new();
    for (number, line) in listing.lines.iter().enumerate() {
        let output = line.slots[0];
        if is_register(output) {
            let bytes = size(&listing.slots[output]);
            let reusable = free.iter().rposition(|&dead| size(&listing.slots[dead]) == bytes);
            offsets[output] = reusable.map_or_else(|| grow(bytes), |found| offsets[free.remove(found)]);
        }
        for &slot in &line.slots {
            if is_register(slot) && last_line[slot] == number && !free.contains(&slot) {
                free.push(slot);
            }
        }
    }
    (offsets, end)
}
