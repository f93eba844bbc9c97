//! The vector interpreter's instructions: small loops over a tile, compiled for each instruction set.

pub mod arithmetic;
pub mod broadcast;
pub mod convert;
pub mod dot;
mod fold;
mod math;
pub mod movement;
pub mod random;
pub mod reduce;

use ritornello_core::device::Address;
use ritornello_ir::kernel::View;

use crate::memory::{advance, byte_offset, byte_stride, pointer};

/// One loop over a tile.
///
/// Its caller promises that the processor has the instruction set it was chosen for, that the operands have
/// the types it was chosen for and are valid over the tile, and that the output overlaps no input.
pub type Routine = unsafe fn(&Arguments);

/// What a routine works on.
#[derive(Debug, Clone, Copy, Default)]
pub struct Arguments {
    /// The output, then the inputs.
    pub operands: [Operand; 5],
    pub rows: usize,
    pub columns: usize,
}

/// A tile in memory. Strides are in bytes. Unless a routine says otherwise, its columns lie side by side.
#[derive(Debug, Clone, Copy, Default)]
pub struct Operand {
    pub address: Address,
    pub row_stride: isize,
    pub column_stride: isize,
}

impl Operand {
    /// The last two axes of a view whose buffer starts at `base`.
    #[inline]
    pub fn of(view: &View, base: Address) -> Self {
        let rank = view.layout.shape.len();
        Self {
            address: base + byte_offset(view),
            row_stride: if rank > 1 { byte_stride(view, rank - 2) } else { 0 },
            column_stride: byte_stride(view, rank - 1),
        }
    }

    #[inline(always)]
    pub fn at(&self, row: usize, column: usize) -> Address {
        advance(advance(self.address, row, self.row_stride), column, self.column_stride)
    }

    #[inline(always)]
    pub fn starting_at(self, row: usize, column: usize) -> Self {
        Self { address: self.at(row, column), ..self }
    }

    #[inline(always)]
    pub fn transposed(self) -> Self {
        Self { row_stride: self.column_stride, column_stride: self.row_stride, ..self }
    }
}

impl Arguments {
    #[inline(always)]
    pub fn new(operands: &[Operand], rows: usize, columns: usize) -> Self {
        let mut call = Self { rows, columns, ..Self::default() };
        call.operands[..operands.len()].copy_from_slice(operands);
        call
    }

    /// The start of one row of an operand.
    #[inline(always)]
    fn row<T>(&self, operand: usize, row: usize) -> *mut T {
        pointer(self.operands[operand].at(row, 0))
    }

    /// Sets one element of the output.
    ///
    /// # Safety
    /// The element lies in the tile, and is of type `T`.
    #[inline(always)]
    unsafe fn write<T>(&self, row: usize, column: usize, value: T) {
        // SAFETY: the caller vouches for the place and the type.
        unsafe { self.row::<T>(0, row).add(column).write(value) }
    }
}

/// A [`Routine`] compiled for an instruction set.
macro_rules! routine {
    ($isa:ty, |$call:ident| $body:expr) => {{
        let routine: $crate::routine::Routine = |call| {
            // SAFETY: the body stays within the tile, for which the caller of a `Routine` vouches.
            unsafe {
                <$isa as $crate::isa::Isa>::enter(
                    call,
                    #[inline(always)]
                    |$call| $body,
                )
            }
        };
        routine
    }};
}
use routine;

/// A [`Routine`] that runs its body once for each row of the tile.
macro_rules! by_row {
    ($isa:ty, |$call:ident, $row:ident| $body:expr) => {
        $crate::routine::routine!($isa, |$call| for $row in 0..$call.rows {
            $body
        })
    };
}
use by_row;

/// Elements that a pointwise routine reads before it writes any, and so can keep in vectors.
pub const CHUNK: usize = 16;

/// Writes one row of the output. Each input names a pointer to its row and, in the body, an element of it.
macro_rules! each_column {
    ($call:ident, $row:expr, |$($input:ident: $type:ty),+| $body:expr) => {{
        use $crate::routine::CHUNK;
        if $call.columns < CHUNK {
            for column in 0..$call.columns {
                $(let $input = *$input.add(column);)+
                $call.write($row, column, $body);
            }
        } else {
            let (mut column, last) = (0, $call.columns - CHUNK);
            loop {
                $(let $input = $input.add(column).cast::<[$type; CHUNK]>().read();)+
                for lane in 0..CHUNK {
                    $(let $input = $input[lane];)+
                    $call.write($row, column + lane, $body);
                }
                if column == last {
                    break;
                }
                // A ragged end overlaps the chunk before it, which is harmless since no input is written.
                column = last.min(column + CHUNK);
            }
        }
    }};
}
use each_column;

/// A [`Routine`] that computes each element of the output from the same element of each input.
macro_rules! pointwise {
    ($isa:ty, |$($input:ident: $type:ty),+| $body:expr) => {
        $crate::routine::by_row!($isa, |call, row| {
            let mut operand = 0;
            $(
                operand += 1;
                let $input = call.row::<$type>(operand, row);
            )+
            $crate::routine::each_column!(call, row, |$($input: $type),+| $body)
        })
    };
}
use pointwise;

/// Evaluates an expression with `$bits` standing for the unsigned integer as large as a `DType`.
macro_rules! with_bits {
    ($dtype:expr, |$bits:ident| $body:expr) => {
        $crate::routine::with_type!($dtype.size(), $bits = {1 => u8, 2 => u16, 4 => u32, _ => u64}, $body)
    };
}
pub(crate) use with_bits;

/// Evaluates an expression with `$number` standing for the Rust type that a `DType` is computed as.
macro_rules! with_number {
    ($dtype:expr, |$number:ident| $body:expr) => {{
        use ritornello_ir::DType::*;
        $crate::routine::with_type!(
            $dtype,
            $number = {
                F32 | F16 | BF16 => f32, F64 => f64, I8 => i8, I16 => i16, I32 => i32, I64 => i64,
                U16 => u16, U32 => u32, _ => u8
            },
            $body
        )
    }};
}
use with_number;

macro_rules! with_type {
    ($key:expr, $name:ident = {$($pattern:pat => $type:ty),+}, $body:expr) => {
        match $key {
            $($pattern => {
                type $name = $type;
                $body
            })+
        }
    };
}
pub(crate) use with_type;
