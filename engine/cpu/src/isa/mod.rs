//! The vector instruction sets, and compiling one piece of generic code for each.

#[cfg(target_arch = "aarch64")]
pub mod arm;
pub mod portable;
#[cfg(target_arch = "x86_64")]
pub mod x86;

use std::fmt;

use half::{bf16, f16};

/// A family of vector instructions.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum InstructionSet {
    /// Whatever every processor of the architecture has.
    Portable,
    /// AVX2 with FMA and F16C.
    Avx2,
    /// AVX-512 F, BW, DQ and VL.
    Avx512,
    /// 64-bit Arm's Advanced SIMD.
    Neon,
}

impl InstructionSet {
    /// Those that this processor has, slowest first.
    pub fn available() -> impl Iterator<Item = Self> {
        [Self::Portable, Self::Neon, Self::Avx2, Self::Avx512].into_iter().filter(|set| set.is_available())
    }

    /// The fastest that this processor has.
    pub fn best() -> Self {
        Self::available().last().unwrap_or(Self::Portable)
    }

    pub(crate) fn is_available(self) -> bool {
        match self {
            Self::Portable => true,
            #[cfg(target_arch = "x86_64")]
            Self::Avx2 => x86::has_avx2(),
            #[cfg(target_arch = "x86_64")]
            Self::Avx512 => x86::has_avx512(),
            #[cfg(target_arch = "aarch64")]
            Self::Neon => std::arch::is_aarch64_feature_detected!("neon"),
            _ => false,
        }
    }
}

impl fmt::Display for InstructionSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Portable => "portable code",
            Self::Avx2 => "AVX2",
            Self::Avx512 => "AVX-512",
            Self::Neon => "NEON",
        })
    }
}

/// An instruction set as a type.
pub(crate) trait Isa: 'static {
    /// Whether there is a fused multiply-add.
    const FUSES: bool = true;
    /// The number of vector registers.
    const REGISTERS: usize;
    type F32: Vector<Element = f32> + Load<f32> + Load<f16> + Load<bf16>;
    type F64: Vector<Element = f64> + Load<f64>;

    /// Calls `body`, which is compiled for this instruction set as far as it is inlined.
    ///
    /// # Safety
    /// The processor has the instruction set.
    unsafe fn enter<A>(argument: &A, body: impl FnOnce(&A));

    /// # Safety
    /// The processor has the instruction set.
    #[inline(always)]
    unsafe fn transpose(square: [[u32; 8]; 8]) -> [[u32; 8]; 8] {
        std::array::from_fn(|row| square.map(|line| line[row]))
    }

    /// `a * b + c`, rounded once where that is fast.
    #[inline(always)]
    fn mul_add(a: f32, b: f32, c: f32) -> f32 {
        if Self::FUSES { a.mul_add(b, c) } else { a * b + c }
    }
}

/// One vector register of floats. Only products name these: elsewhere plain loops vectorise well enough.
///
/// Every method needs the processor to have the instruction set, and a pointer to be valid for a whole vector.
pub(crate) trait Vector: Copy {
    type Element: Copy + Default;
    const LANES: usize = size_of::<Self>() / size_of::<Self::Element>();

    unsafe fn splat(value: Self::Element) -> Self;
    unsafe fn add(self, other: Self) -> Self;
    unsafe fn sub(self, other: Self) -> Self;
    unsafe fn mul_add(self, factor: Self, addend: Self) -> Self;
}

/// A vector that can be read from elements of type `T`, widening them if need be.
pub(crate) trait Load<T>: Vector {
    unsafe fn load(from: *const T) -> Self;
}

/// Implements [`Vector`] from its intrinsics.
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
macro_rules! vector {
    ($vector:ty, $element:ty, $splat:ident, $add:ident, $sub:ident, |$a:ident, $b:ident, $c:ident| $mul_add:expr) => {
        impl $crate::isa::Vector for $vector {
            type Element = $element;

            #[inline(always)]
            unsafe fn splat(value: $element) -> Self {
                // SAFETY: the caller vouches for the instruction set.
                unsafe { $splat(value) }
            }

            #[inline(always)]
            unsafe fn add(self, other: Self) -> Self {
                // SAFETY: the caller vouches for the instruction set.
                unsafe { $add(self, other) }
            }

            #[inline(always)]
            unsafe fn sub(self, other: Self) -> Self {
                // SAFETY: the caller vouches for the instruction set.
                unsafe { $sub(self, other) }
            }

            #[inline(always)]
            unsafe fn mul_add(self, $b: Self, $c: Self) -> Self {
                let $a = self;
                // SAFETY: the caller vouches for the instruction set.
                unsafe { $mul_add }
            }
        }
        $crate::isa::load!($vector, $element, |from| from.cast::<Self>().read_unaligned());
    };
}
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
pub(crate) use vector;

/// Implements [`Load`].
macro_rules! load {
    ($vector:ty, $element:ty, |$from:ident| $body:expr) => {
        impl $crate::isa::Load<$element> for $vector {
            #[inline(always)]
            unsafe fn load($from: *const $element) -> Self {
                // SAFETY: the caller vouches for the instruction set and the pointer.
                unsafe { $body }
            }
        }
    };
}
pub(crate) use load;

/// Evaluates an expression with `$isa` standing for the [`Isa`] of an [`InstructionSet`].
///
/// With `up_to_256`, AVX-512 shares the code for AVX2, which keeps the library small.
macro_rules! with_isa {
    ($set:expr, |$isa:ident| $body:expr) => {
        match $set {
            #[cfg(target_arch = "x86_64")]
            $crate::InstructionSet::Avx512 => {
                type $isa = $crate::isa::x86::Avx512;
                $body
            }
            set => $crate::isa::with_isa!(set, up_to_256, |$isa| $body),
        }
    };
    ($set:expr, up_to_256, |$isa:ident| $body:expr) => {
        match $set {
            #[cfg(target_arch = "x86_64")]
            $crate::InstructionSet::Avx2 | $crate::InstructionSet::Avx512 => {
                type $isa = $crate::isa::x86::Avx2;
                $body
            }
            #[cfg(target_arch = "aarch64")]
            $crate::InstructionSet::Neon => {
                type $isa = $crate::isa::arm::Neon;
                $body
            }
            _ => {
                type $isa = $crate::isa::portable::Portable;
                $body
            }
        }
    };
}
pub(crate) use with_isa;
