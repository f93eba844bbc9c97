//! The innermost loop of a product: a few rows times a few panels, summed in registers.

use half::{bf16, f16};
use ritornello_core::device::Address;
use ritornello_ir::DType;

use crate::isa::{InstructionSet, Isa, Load, Vector, with_isa};
use crate::memory::{advance, pointer, prefetch};
use crate::routine::Operand;

/// The most rows that a tile has.
pub const MAX_ROWS: usize = 6;
/// The size of one row of sums of the widest panel.
pub const MAX_PANEL_BYTES: usize = 128;

/// `output = addend + lhs * panels`, over a whole number of rows and panels.
#[derive(Clone, Copy)]
pub struct Task<'a> {
    /// Any strides.
    pub lhs: Operand,
    /// Where in `lhs`, in bytes, each run of `depth` columns starts. A convolution has several.
    pub runs: &'a [isize],
    pub depth: usize,
    pub panels: Address,
    pub panel_stride: isize,
    pub addend: Option<Operand>,
    pub output: Operand,
    /// Weights that a later tile needs, which a tile of many rows asks for as it goes: where they start, and how many
    /// bytes to move on with each column of `lhs`.
    pub upcoming: (Address, usize),
}

/// The caller promises the instruction set, and operands that are valid for the tile's rows and panels.
pub type TileRoutine = unsafe fn(&Task<'_>);

/// The routines for one type of weight.
pub struct Tiles {
    /// Columns in a panel, which is a power of two.
    pub width: usize,
    /// Rows of a panel whose elements lie side by side, since one instruction multiplies them all. A power of two.
    pub interleaved: usize,
    /// The type of the addend and the output.
    pub sums: DType,
    /// By the number of rows less one, then by the number of panels less one, as far as the registers reach.
    pub routines: [&'static [TileRoutine]; MAX_ROWS],
}

/// The table of [`Tiles::routines`], from a generic routine whose last parameters are the rows and the panels.
macro_rules! routines {
    ($tile:ident $parameters:tt: $($rows:literal x [$($panels:literal),+]),+) => {
        [$(&[$($crate::product::tile::routines!(@one $tile $parameters $rows $panels)),+]),+]
    };
    (@one $tile:ident [$($parameter:tt),*] $rows:literal $panels:literal) => {
        $tile::<$($parameter,)* $rows, $panels>
    };
}
pub(super) use routines;

impl Tiles {
    /// Panels of two vectors. `I8` weights need [`Self::of_bytes`] to exist.
    pub fn of(isa: InstructionSet, weights: DType) -> &'static Self {
        with_isa!(isa, |I| match weights {
            DType::I8 => Self::of_bytes(isa).expect("the device has offered products of bytes"),
            DType::F64 => const { &Self::wide::<I, <I as Isa>::F64, f64>(DType::F64) },
            DType::F16 => const { &Self::wide::<I, <I as Isa>::F32, f16>(DType::F32) },
            DType::BF16 => const { &Self::wide::<I, <I as Isa>::F32, bf16>(DType::F32) },
            _ => const { &Self::wide::<I, <I as Isa>::F32, f32>(DType::F32) },
        })
    }

    /// For `U8` rows and `I8` weights, where the processor multiplies those faster than floats.
    pub fn of_bytes(isa: InstructionSet) -> Option<&'static Self> {
        match isa {
            #[cfg(target_arch = "x86_64")]
            InstructionSet::Avx512 if is_x86_feature_detected!("avx512vnni") => Some(&super::bytes::VNNI),
            #[cfg(target_arch = "x86_64")]
            InstructionSet::Avx512 | InstructionSet::Avx2 => Some(&super::bytes::AVX2),
            _ => None,
        }
    }

    /// Panels of one vector, for `F32` weights.
    pub fn narrow(isa: InstructionSet) -> &'static Self {
        with_isa!(isa, |I| const { &Self::of_one_vector::<I, <I as Isa>::F32>() })
    }

    /// The narrow panels if they spare so few columns a vector of padding, and otherwise the wide ones.
    pub fn fitting(isa: InstructionSet, weights: DType, columns: usize) -> &'static Self {
        let narrow = Self::narrow(isa);
        let is_better = weights == DType::F32 && matches!(columns.div_ceil(narrow.width), 1 | 3 | 5);
        if is_better { narrow } else { Self::of(isa, weights) }
    }

    const fn of_one_vector<I: Isa, V: Load<f32, Element = f32>>() -> Self {
        Self {
            width: V::LANES,
            interleaved: 1,
            sums: DType::F32,
            routines: if I::REGISTERS >= 32 {
                routines!(tile[I, V, f32, 1]: 1 x [1, 2, 3], 2 x [1, 2, 3], 3 x [1, 2, 3], 4 x [1, 2, 3],
                    5 x [1, 2, 3], 6 x [1, 2, 3])
            } else {
                routines!(tile[I, V, f32, 1]: 1 x [1, 2], 2 x [1, 2], 3 x [1, 2], 4 x [1, 2], 5 x [1, 2],
                    6 x [1, 2])
            },
        }
    }

    const fn wide<I: Isa, V: Load<W> + Load<<V as Vector>::Element>, W>(sums: DType) -> Self {
        Self {
            width: 2 * V::LANES,
            interleaved: 1,
            sums,
            routines: if I::REGISTERS >= 32 {
                routines!(tile[I, V, W, 2]: 1 x [1, 2, 3, 4, 5, 6], 2 x [1, 2, 3], 3 x [1, 2], 4 x [1, 2],
                    5 x [1, 2], 6 x [1, 2])
            } else {
                routines!(tile[I, V, W, 2]: 1 x [1, 2, 3, 4, 5, 6], 2 x [1, 2, 3], 3 x [1, 2], 4 x [1],
                    5 x [1], 6 x [1])
            },
        }
    }
}

/// Where each row starts. Seeing that they are evenly spaced, the compiler would add them up again in the innermost
/// loop, on the ports that multiply.
#[inline(always)]
pub fn row_starts<const ROWS: usize>(rows: Operand, offset: isize) -> [Address; ROWS] {
    let starts = std::array::from_fn(|row| rows.at(row, 0).wrapping_add_signed(offset));
    if ROWS > 2 { std::hint::black_box(starts) } else { starts }
}

/// Every sum runs over the depth in order, so that a result does not depend on the tile it falls in.
///
/// # Safety
/// As for a [`TileRoutine`].
#[allow(clippy::needless_range_loop, reason = "the indices also give addresses")]
unsafe fn tile<I: Isa, V, W, const VECTORS: usize, const ROWS: usize, const PANELS: usize>(task: &Task<'_>)
where
    V: Load<W> + Load<<V as Vector>::Element>,
{
    // SAFETY: all accesses are within the tile, for which the caller of a `TileRoutine` vouches.
    unsafe {
        I::enter(
            task,
            #[inline(always)]
            |task| {
                let mut sums = [[[V::splat(V::Element::default()); VECTORS]; PANELS]; ROWS];
                let (mut line, mut upcoming) = (pointer::<W>(task.panels), task.upcoming.0);
                for &run in task.runs {
                    let starts = row_starts::<ROWS>(task.lhs, run);
                    for k in 0..task.depth {
                        // Beside 12 sums, 16 registers hold three rows' factors, or else two vectors of weights.
                        let held = if ROWS > 3 { 2 } else { 1 };
                        for group in 0..(PANELS * VECTORS).div_ceil(held) {
                            let vectors = [group * held, ((group + 1) * held).min(PANELS * VECTORS) - 1];
                            let at = |vector: usize| {
                                let panel = line.byte_offset((vector / VECTORS) as isize * task.panel_stride);
                                panel.add(vector % VECTORS * V::LANES)
                            };
                            let weights = [Load::<W>::load(at(vectors[0])), Load::<W>::load(at(vectors[1]))];
                            for row in 0..ROWS {
                                let factor =
                                    V::splat(*pointer(advance(starts[row], k, task.lhs.column_stride)));
                                let sums = sums[row].as_flattened_mut();
                                [sums[vectors[0]], sums[vectors[1]]] = [
                                    factor.mul_add(weights[0], sums[vectors[0]]),
                                    factor.mul_add(weights[1], sums[vectors[1]]),
                                ];
                            }
                        }
                        line = line.add(VECTORS * V::LANES);
                        // With fewer rows, the loads themselves keep the memory busy.
                        if ROWS > 3 {
                            (0..PANELS)
                                .for_each(|panel| prefetch(advance(upcoming, panel, task.panel_stride)));
                            upcoming = upcoming.wrapping_add(task.upcoming.1);
                        }
                    }
                }
                for row in 0..ROWS {
                    for vector in 0..PANELS * VECTORS {
                        let at = |operand: &Operand| pointer::<V>(operand.at(row, 0)).add(vector);
                        let mut sum = sums[row][vector / VECTORS][vector % VECTORS];
                        if let Some(addend) = &task.addend {
                            sum = sum.add(<V as Load<V::Element>>::load(at(addend).cast()));
                        }
                        at(&task.output).write_unaligned(sum);
                    }
                }
            },
        );
    }
}
