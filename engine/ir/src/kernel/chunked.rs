//! The kernels of [`graph::Chunked`](crate::graph::Chunked) and [`graph::RightReads`](crate::graph::RightReads).

use super::{Instruction, Map, Register, View, Work};

/// The steps whose writes are put off together, and the side of the matrices that a kernel works in.
pub const CHUNK: usize = 16;
/// The steps from one checkpoint to the next.
pub const SPAN: usize = 2 * CHUNK;

/// A view of bytes has this many to spare, so that a kernel can start at a multiple of it.
pub const ALIGNMENT: usize = 128;

/// The longest side of a state. A warp holds that many keys in its registers.
pub const MOST_CHANNELS: usize = 256;
/// The most [`Stage::sums`].
pub const MOST_SUMS: usize = 4;

/// What decides whether a device takes these kernels.
#[derive(Debug, Clone, Copy)]
pub struct Chunking {
    /// The memory that the threads of one group can share.
    pub shared_bytes: usize,
    /// Whether the products are of `BF16` parts. Otherwise they are of `F32`, which counts as three.
    pub has_tensor_cores: bool,
    /// Whether the factors of `F32` products may be rounded.
    pub tf32: bool,
    /// Whether to chunk even a state so small that it would be faster otherwise.
    pub is_forced: bool,
}

/// Elementwise work within a kernel, over `[steps, groups.., channels]`. It has no checks.
#[derive(Debug, Clone)]
pub struct Stage {
    /// The work, and what it stores.
    pub map: Map,
    /// The constants of the formula that stand for what the kernel computes.
    pub given: Vec<Register>,
    /// What the kernel takes from the formula.
    pub results: Vec<Register>,
    /// Results that are summed over the channels, each into a view whose last axis has size 1.
    pub sums: Vec<(Register, View)>,
}

/// Runs a recurrence, a chunk of steps at a time.
#[derive(Debug, Clone)]
pub struct Chunked {
    /// Whether time runs from the last step to the first.
    pub reverse: bool,
    /// How many `BF16` numbers stand for each factor of a product.
    pub parts: usize,
    /// Makes the first state and is given the last. The values take the place of the steps.
    pub state: Stage,
    /// Makes the decay, the keys and the probes.
    pub keys: Stage,
    /// Is given the reads, and makes the values.
    pub values: Stage,
    /// Bytes for the state at the start of each span, if anything reads them.
    pub checkpoints: Option<View>,
}

/// Reads two recurrences from their checkpoints, all spans at once.
#[derive(Debug, Clone)]
pub struct RightReads {
    /// Whether the first runs from the last step to the first. The second runs the other way.
    pub reverse: bool,
    /// As both were run.
    pub parts: usize,
    /// The number of keys and values that each has.
    pub writes: [usize; 2],
    /// Makes the decays and the keys, and is given the results.
    pub keys: Stage,
    /// Makes the values.
    pub values: Stage,
    /// As [`Chunked`] left them.
    pub checkpoints: [View; 2],
}

impl Stage {
    /// One with no sums.
    pub fn new(map: Map, given: Vec<Register>, results: Vec<Register>) -> Self {
        Self { map, given, results, sums: Vec::new() }
    }

    /// The views written.
    pub fn writes(&self) -> impl Iterator<Item = &View> {
        self.map.stores.iter().chain(&self.sums).map(|(_, view)| view)
    }

    /// Whether a register is stored, or any instruction reads it.
    pub fn needs(&self, register: Register) -> bool {
        let reads =
            |x: &Instruction| matches!(x, Instruction::Apply(_, operands) if operands.contains(&register));
        self.map.formula.instructions.iter().any(|(_, instruction)| reads(instruction))
            || self.map.stores.iter().chain(&self.sums).any(|&(stored, _)| stored == register)
    }

    /// The views read, and then those written.
    pub fn views(&self) -> impl Iterator<Item = &View> {
        self.map.formula.loads().chain(self.writes())
    }

    /// The size of the last axis.
    pub fn channels(&self) -> usize {
        self.map.formula.shape[self.map.formula.shape.len() - 1]
    }

    /// The same in chunks.
    pub fn tiles(&self) -> usize {
        self.channels().div_ceil(CHUNK)
    }

    /// The number of independent states.
    pub fn groups(&self) -> usize {
        self.map.formula.shape[1..self.map.formula.shape.len() - 1].iter().product()
    }

    /// The number of spans that cover the steps.
    pub fn spans(&self) -> usize {
        self.map.formula.shape[0].div_ceil(SPAN)
    }
}

impl Work {
    /// The stages of the keys and of the values, in the order in which they run. The second may read the first's sums.
    pub fn stages(&self) -> Option<[&Stage; 2]> {
        match self {
            Self::Chunked(work) => Some([&work.keys, &work.values]),
            Self::RightReads(work) => Some([&work.values, &work.keys]),
            _ => None,
        }
    }

    /// As [`Self::stages`].
    pub fn stages_mut(&mut self) -> Option<[&mut Stage; 2]> {
        match self {
            Self::Chunked(work) => Some([&mut work.keys, &mut work.values]),
            Self::RightReads(work) => Some([&mut work.values, &mut work.keys]),
            _ => None,
        }
    }
}

/// The bytes of a matrix of [`CHUNK`] rows and columns, as a factor of products.
pub const fn factor_bytes(parts: usize) -> usize {
    2 * parts * CHUNK * CHUNK
}

/// The bytes of one chunk's keys and probes, their overlaps, its whole decay, and the inverse that gives some of its values.
pub const fn record_bytes(parts: usize, tiles: usize, [keys, probes]: [usize; 2], inverted: usize) -> usize {
    let squares = keys * probes + inverted * inverted;
    factor_bytes(parts) * ((keys + probes) * tiles + squares) + tiles * CHUNK * size_of::<f32>()
}

/// The bytes of one span's values, and of their overlaps.
pub const fn span_bytes(parts: usize, tiles: usize, [first, second]: [usize; 2]) -> usize {
    factor_bytes(parts) * (2 * (first + second) * tiles + 6 * first * second)
}
