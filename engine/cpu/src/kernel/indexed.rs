//! Gathers and scatters.

use half::{bf16, f16};
use ritornello_core::Result;
use ritornello_core::device::{Address, Binding, KernelReport};
use ritornello_ir::DType;
use ritornello_ir::kernel::{Fault, Indexed, View};

use super::{Compiled, Frame, report};
use crate::memory::{byte_offset, pointer};
use crate::routine::arithmetic::Number;
use crate::routine::with_bits;

pub struct Gather(pub Indexed);
pub struct ScatterAdd(pub Indexed);

impl Compiled for Gather {
    unsafe fn launch(&mut self, Frame { buffers, .. }: Frame<'_>) -> Result<Option<Fault>> {
        let Indexed { source, indices, output } = &self.0;
        let inner = source.layout.shape[2];
        // SAFETY: the caller vouches for the views, and `pair_rows` yields only rows within them.
        with_bits!(source.dtype, |T| unsafe {
            pair_rows::<T>(buffers, indices, output, source, |to, from| match from {
                Some(from) if inner == 1 => *to = *from,
                Some(from) => to.copy_from_nonoverlapping(from, inner),
                None => to.write_bytes(0, inner),
            });
        });
        Ok(None)
    }

    fn describe(&self) -> KernelReport {
        report("gather", String::new(), 0)
    }
}

impl ScatterAdd {
    /// # Safety
    /// As for a launch, and the elements are of type `T`.
    unsafe fn add<T: Copy>(&self, buffers: &[Binding], plus: impl Fn(T, T) -> T) {
        let Indexed { source, indices, output } = &self.0;
        let inner = source.layout.shape[2];
        // SAFETY: the caller vouches for the views, and `pair_rows` yields only rows within them.
        unsafe {
            pair_rows::<T>(buffers, indices, source, output, |from, to| {
                let Some(to) = to else { return };
                (0..inner).for_each(|index| *to.add(index) = plus(*to.add(index), *from.add(index)));
            });
        }
    }
}

impl Compiled for ScatterAdd {
    unsafe fn launch(&mut self, Frame { buffers, .. }: Frame<'_>) -> Result<Option<Fault>> {
        // SAFETY: the element type is that of the views, and the caller vouches for those.
        unsafe {
            match self.0.source.dtype {
                DType::F32 => self.add(buffers, f32::plus),
                DType::F64 => self.add(buffers, f64::plus),
                DType::F16 => self.add(buffers, |a: f16, b| a + b),
                DType::BF16 => self.add(buffers, |a: bf16, b| a + b),
                DType::Bool => self.add(buffers, u8::larger),
                DType::I64 => self.add(buffers, i64::plus),
                // A sum that wraps has the same bits with or without a sign.
                DType::I32 | DType::U32 => self.add(buffers, u32::plus),
                DType::I16 | DType::U16 => self.add(buffers, u16::plus),
                DType::I8 | DType::U8 => self.add(buffers, u8::plus),
                other => unreachable!("a scatter of {other}"),
            }
        }
        Ok(None)
    }

    fn describe(&self) -> KernelReport {
        report("scatter", String::new(), 0)
    }
}

/// Visits each row of `listed` with the row of `table` that its index names, if that is in range.
///
/// # Safety
/// The view of the indices is valid in `buffers`.
unsafe fn pair_rows<T>(
    buffers: &[Binding],
    indices: &View,
    listed: &View,
    table: &View,
    visit: impl Fn(*mut T, Option<*mut T>),
) {
    let start = |view: &View| -> Address { buffers[view.buffer].address + byte_offset(view) };
    let (first_index, first_listed, first_entry) = (start(indices), start(listed), start(table));
    let (count, entries, inner) = (listed.layout.shape[1], table.layout.shape[1], table.layout.shape[2]);
    let row = |first: Address, row: usize| pointer::<T>(first).wrapping_add(row * inner);
    for outer in 0..table.layout.shape[0] {
        for position in 0..count {
            // SAFETY: the caller vouches for the view of the indices.
            let index = unsafe {
                match indices.dtype {
                    DType::I32 => i64::from(*pointer::<i32>(first_index).add(position)),
                    _ => *pointer::<i64>(first_index).add(position),
                }
            };
            let index = usize::try_from(index).ok().filter(|&index| index < entries);
            visit(
                row(first_listed, outer * count + position),
                index.map(|index| row(first_entry, outer * entries + index)),
            );
        }
    }
}
