//! A matrix state that only decays and takes outer products, as primitives over whole sequences.
//!
//! Only the loop compiler makes these, for a device that has their kernels. A state is `[groups.., keys, values]`, and
//! each vector is `[steps, groups.., keys]` or `[steps, groups.., values]`. Every read sees the state as its step
//! finds it.

use super::Subgraph;

/// The recurrence `S = decay * S + sum(outer(key, value))`, with its left reads `probe @ S`.
///
/// The inputs are the first state, the decay, the keys, the probes, and then all else that `values` takes.
/// `Steps` gives a read, and `Final` the last state.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Chunked {
    /// Whether time runs from the last step to the first.
    pub reverse: bool,
    /// How many `BF16` numbers stand for each factor of a product. Three are as good as an `F32`.
    pub parts: usize,
    /// The number of reads.
    pub probes: usize,
    /// One element of each value, from that of each read and each further input.
    pub values: Subgraph,
}

/// The right reads `S @ value` of two [`Chunked`] states that run in opposite directions, each by the other's values.
///
/// The inputs are the two recurrences, their decays, all their keys, and all their values. `Steps` gives the read by
/// each value, and then the sum of the two states' product along each row.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct RightReads {
    /// The number of keys and values that each has.
    pub writes: [usize; 2],
}
