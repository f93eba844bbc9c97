//! How a block's warps share a matrix, in the terms of `matrix.cuh`.

use super::analysis::Matrix;
use super::cost;
use super::tiling::{Choice, WARP};

/// Registers in which a thread holds its part of one tile and K tile of a matrix.
pub const REGISTERS_PER_PIECE: usize = 8;

/// Warps lie `across` its tiles and `along` its K tiles, and each has so many of both.
#[derive(Debug, Clone, Copy, Default)]
pub struct MatrixTiling {
    pub across: usize,
    pub along: usize,
    pub tiles: usize,
    pub k_tiles: usize,
    /// The K tiles in registers. The others are in shared memory.
    pub held: usize,
    pub scalar: bool,
    pub spill_at: usize,
    pub sums_at: usize,
    pub packed_at: usize,
}

impl MatrixTiling {
    pub fn workers(&self) -> usize {
        self.across * self.along * WARP
    }

    /// A block's bytes for that many K tiles of each warp.
    pub fn bytes(&self, k_tiles: usize) -> usize {
        k_tiles * self.tiles * self.workers() * REGISTERS_PER_PIECE * size_of::<u32>()
    }

    pub fn sums_bytes(&self, choice: &Choice) -> usize {
        self.along * choice.rows * (self.across * self.tiles * 16 + 4) * size_of::<f32>()
    }

    /// The fastest way to share `tiles` by `k_tiles` among the warps, if possible in `room` of shared memory.
    /// `spare` gives the registers that are left for weights, when multiplying takes a given number.
    pub fn best(
        choice: &Choice,
        matrix: &Matrix,
        [tiles, k_tiles]: [usize; 2],
        room: usize,
        spare: impl Fn(usize) -> Option<usize>,
    ) -> Option<Self> {
        let most_across = if choice.direct { 1 } else { choice.warps.min(tiles) };
        let shapes = (1..=most_across).filter_map(|across| {
            let (tiles_each, k_tiles_each) =
                (tiles.div_ceil(across), k_tiles.div_ceil(choice.warps / across));
            let shape = Self {
                across: tiles.div_ceil(tiles_each),
                along: k_tiles.div_ceil(k_tiles_each),
                tiles: tiles_each,
                k_tiles: k_tiles_each,
                scalar: !choice.direct && choice.rows <= cost::most_scalar_rows(matrix),
                ..Self::default()
            };
            let held = spare(shape.working_registers(choice, matrix))? / (tiles_each * REGISTERS_PER_PIECE);
            Some(Self { held: held.min(k_tiles_each), ..shape })
        });
        let cycles = |shape: &Self| cost::product_cycles(choice, matrix, shape);
        let overflows =
            |shape: &Self| shape.sums_bytes(choice) + shape.bytes(shape.k_tiles - shape.held) > room;
        shapes.min_by(|a, b| overflows(a).cmp(&overflows(b)).then(cycles(a).total_cmp(&cycles(b))))
    }

    /// Sums and operands that a thread holds while it multiplies.
    pub fn working_registers(&self, choice: &Choice, matrix: &Matrix) -> usize {
        let n_tiles = choice.rows.div_ceil(8);
        let packets = n_tiles
            * if choice.direct { cost::trip_size(self.k_tiles, cost::IN_FLIGHT / n_tiles) } else { 1 };
        match (self.scalar, matrix.is_split) {
            (true, _) => choice.rows * (2 * self.tiles + 4),
            (_, true) => 8 * self.tiles * n_tiles + 4 * (n_tiles + packets) + 8,
            _ => (4 * self.tiles * n_tiles).max(16) + 4 * packets,
        }
    }
}
