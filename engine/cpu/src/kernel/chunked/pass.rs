//! The innermost loop: down the rows of a strip, with its other factors and its sums in registers.

use std::array;

use super::strip::{Move, Pair, WIDTH};
use crate::InstructionSet;
use crate::isa::{Isa, Vector, with_isa};
use crate::memory::pointer;
use crate::routine::Operand;

/// The most writes, and the most reads, of one pass.
pub const MOST_FUSED: usize = 2;

/// By the number of writes less one, and then by the number of reads.
pub type Passes = [[unsafe fn(&Call<'_>); MOST_FUSED + 1]; MOST_FUSED];

/// Decays a strip, adds some writes, and reads the result.
pub struct Call<'a> {
    pub way: &'a Move,
    pub rows: usize,
    pub decay: Operand,
    pub writes: &'a [Pair],
    pub reads: &'a [Pair],
}

/// For a decay that has an element for each row, or else for each column.
pub fn passes<const BY_ROWS: bool>(isa: InstructionSet) -> Passes {
    with_isa!(isa, up_to_256, |I| [
        [pass::<I, BY_ROWS, 1, 0>, pass::<I, BY_ROWS, 1, 1>, pass::<I, BY_ROWS, 1, 2>],
        [pass::<I, BY_ROWS, 2, 0>, pass::<I, BY_ROWS, 2, 1>, pass::<I, BY_ROWS, 2, 2>],
    ])
}

/// # Safety
/// The processor has the instruction set, the strips and the steps are valid, and there are so many writes and reads.
unsafe fn pass<I: Isa, const BY_ROWS: bool, const WRITES: usize, const READS: usize>(call: &Call<'_>) {
    // SAFETY: the caller vouches for all.
    unsafe {
        I::enter(
            call,
            #[inline(always)]
            |call| match 4 * (WRITES + READS + usize::from(!BY_ROWS) + 1) <= I::REGISTERS {
                true => call.run::<I::F32, BY_ROWS, WRITES, READS, 4>(),
                false => call.run::<I::F32, BY_ROWS, WRITES, READS, 2>(),
            },
        );
    }
}

impl Call<'_> {
    /// Holds so many `VECTORS` of each row in registers.
    ///
    /// # Safety
    /// As for [`pass`].
    #[inline(always)]
    unsafe fn run<
        V: Vector<Element = f32>,
        const BY_ROWS: bool,
        const WRITES: usize,
        const READS: usize,
        const VECTORS: usize,
    >(
        &self,
    ) {
        let (&Move { column: first, from, to, step, next }, rows) = (self.way, self.rows);
        let decay = pointer::<f32>(self.decay.at(step, if BY_ROWS { 0 } else { first }));
        for column in (0..WIDTH).step_by(VECTORS * V::LANES) {
            let start = |[down, across]: Pair, step| -> (*mut f32, *mut [V; VECTORS]) {
                (pointer(down.at(step, 0)), pointer(across.at(step, first + column)))
            };
            // SAFETY: the caller vouches for the strips, and the blocks are aligned and padded to whole ones.
            unsafe {
                let writes: [_; WRITES] = array::from_fn(|x| start(self.writes[x], step));
                let writes = writes.map(|(down, across)| (down, *across));
                let reads: [_; READS] = array::from_fn(|x| start(self.reads[x], next.unwrap_or(step)));
                let decays = (!BY_ROWS).then(|| decay.add(column).cast::<[V; VECTORS]>().read_unaligned());
                // Adding this changes no bit of a product, so the compiler drops it.
                let nothing = [V::splat(-0.0); VECTORS];
                let mut sums = [nothing; READS];
                for row in 0..rows {
                    let number = |column: *const f32| [V::splat(*column.add(row)); VECTORS];
                    let decays = decays.unwrap_or_else(|| number(decay));
                    let mut new = mul_add(*pointer(from.at(row, column)), decays, nothing);
                    for (down, across) in writes {
                        new = mul_add(number(down), across, new);
                    }
                    *pointer(to.at(row, column)) = new;
                    for read in 0..READS {
                        sums[read] = mul_add(number(reads[read].0), new, sums[read]);
                    }
                }
                (0..READS).for_each(|read| *reads[read].1 = sums[read]);
            }
        }
    }
}

/// # Safety
/// The processor has such vectors.
#[inline(always)]
unsafe fn mul_add<V: Vector, const N: usize>(a: [V; N], b: [V; N], mut sums: [V; N]) -> [V; N] {
    for x in 0..N {
        // SAFETY: the caller vouches for the instruction set.
        sums[x] = unsafe { a[x].mul_add(b[x], sums[x]) };
    }
    sums
}
