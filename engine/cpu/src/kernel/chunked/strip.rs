//! The steps of a few columns of a state. One step's writes and the next one's reads share a pass, as far as they fit.

use ritornello_ir::kernel::chunked::MOST_CHANNELS;

use super::pass::{Call, MOST_FUSED, Passes, passes};
use super::stage::Block;
use crate::InstructionSet;
use crate::memory::pointer;
use crate::routine::{Arguments, Operand, Routine, dot};

/// The columns of a strip.
pub const WIDTH: usize = 32;
/// The decay of all passes of a step but the first.
static ONES: [f32; MOST_CHANNELS] = [1.0; MOST_CHANNELS];

/// A vector with a number for each row, and the one along the columns that it is multiplied by or gives.
pub type Pair = [Operand; 2];

/// What a span does to a state. Each vector is a block, with a row for each step.
pub struct Steps {
    shape: [usize; 2],
    decay: Decay,
    writes: Vec<Pair>,
    reads: Vec<Pair>,
    passes: Passes,
    read: Routine,
    /// Whether a decay is zero anywhere in the current span.
    has_zeros: bool,
}

/// The side of a state that has the decay's elements, with their block.
#[derive(Clone, Copy)]
pub enum Decay {
    Rows(Operand),
    Columns(Operand),
}

/// A strip's way from one step to the next.
#[derive(Clone, Copy)]
pub struct Move {
    pub column: usize,
    /// Both start at that column, and they may be the same.
    pub from: Operand,
    pub to: Operand,
    pub step: usize,
    /// The step whose reads follow, unless the span ends.
    pub next: Option<usize>,
}

impl Steps {
    pub fn new(
        isa: InstructionSet,
        shape: [usize; 2],
        decay: Decay,
        writes: [&[Block]; 2],
        reads: [&[Block]; 2],
    ) -> Self {
        let pairs =
            |[down, across]: [&[Block]; 2]| down.iter().zip(across).map(|(a, b)| [a.rows, b.rows]).collect();
        let passes = match decay {
            Decay::Rows(_) => passes::<true>(isa),
            Decay::Columns(_) => passes::<false>(isa),
        };
        let read = dot::columns(isa, true);
        Self { shape, decay, writes: pairs(writes), reads: pairs(reads), passes, read, has_zeros: false }
    }

    /// Must follow each change of the blocks.
    ///
    /// # Safety
    /// They have so many steps.
    pub unsafe fn begin_span(&mut self, count: usize) {
        // SAFETY: the caller vouches for the steps.
        self.has_zeros = (0..count).any(|step| has_zero(unsafe { self.decays(step) }));
    }

    /// Makes the reads of a span's first step.
    ///
    /// # Safety
    /// The strip is valid, and it and the step lie within the blocks.
    pub unsafe fn start(&self, strip: Operand, column: usize, step: usize) {
        // SAFETY: the caller vouches for all.
        unsafe { self.read_apart(&self.reads, strip, column, step) }
    }

    /// # Safety
    /// As for [`Self::start`], with both strips and both steps.
    #[inline]
    pub unsafe fn advance(&self, mut way: Move) {
        let (Decay::Rows(mut decay) | Decay::Columns(mut decay)) = self.decay;
        let reads = way.next.map_or(&[][..], |_| &self.reads);
        let (fused, others) = reads.split_at(reads.len().min(MOST_FUSED));
        // SAFETY: the caller vouches for all.
        unsafe {
            if self.has_zeros && has_zero(self.decays(way.step)) {
                self.clear(&way);
                way.from = way.to;
            }
            for (index, writes) in self.writes.chunks(MOST_FUSED).enumerate() {
                let reads = if (index + 1) * MOST_FUSED < self.writes.len() { &[] } else { fused };
                let call = Call { way: &way, rows: self.shape[0], decay, writes, reads };
                self.passes[writes.len() - 1][reads.len()](&call);
                (way.from, decay) =
                    (way.to, Operand { address: ONES.as_ptr().expose_provenance(), row_stride: 0, ..decay });
            }
            way.next.inspect(|&next| self.read_apart(others, way.to, way.column, next));
        }
    }

    /// Copies the strip without what has a decay of zero. A reset must leave nothing, even of an infinity or a NaN.
    ///
    /// # Safety
    /// As for [`Self::advance`].
    unsafe fn clear(&self, &Move { column, from, to, step, .. }: &Move) {
        // SAFETY: the caller vouches for the step and both strips.
        unsafe {
            let decays = self.decays(step);
            for row in 0..self.shape[0] {
                let mut elements = *pointer::<[f32; WIDTH]>(from.at(row, 0));
                match self.decay {
                    Decay::Rows(_) if decays[row] == 0.0 => elements = [0.0; WIDTH],
                    Decay::Rows(_) => {}
                    Decay::Columns(_) => {
                        let pairs = elements.iter_mut().zip(&decays[column..]);
                        pairs.for_each(|(x, &decay)| *x = if decay == 0.0 { 0.0 } else { *x });
                    }
                }
                *pointer(to.at(row, 0)) = elements;
            }
        }
    }

    /// # Safety
    /// As for [`Self::start`].
    #[inline]
    unsafe fn read_apart(&self, reads: &[Pair], strip: Operand, column: usize, step: usize) {
        for [probe, read] in reads {
            let operands = [read.starting_at(step, column), probe.starting_at(step, 0).transposed(), strip];
            // SAFETY: the caller vouches for the strip, and the blocks are padded to whole ones.
            unsafe { (self.read)(&Arguments::new(&operands, self.shape[0], WIDTH)) };
        }
    }

    /// # Safety
    /// The step lies within the block, which nothing changes meanwhile.
    unsafe fn decays(&self, step: usize) -> &[f32] {
        let (block, count) = match self.decay {
            Decay::Rows(block) => (block, self.shape[0]),
            Decay::Columns(block) => (block, self.shape[1]),
        };
        // SAFETY: the caller vouches for the step.
        unsafe { std::slice::from_raw_parts(pointer(block.at(step, 0)), count) }
    }
}

/// It does not stop at the first, so that it is vectorised.
fn has_zero(numbers: &[f32]) -> bool {
    numbers.iter().fold(false, |any, &number| any | (number == 0.0))
}
