//! One way to divide a cell over the GPU, and the memory that follows from it.

use std::fmt;

use ritornello_ir::DType;
use ritornello_ir::scan::NodeIndex;

use super::analysis::{Analysis, Matrix};
use super::cost;
use super::matrix::{MatrixTiling, REGISTERS_PER_PIECE};
use crate::{Limits, Schedule};

/// The bytes that vectors travel in.
pub const PACKET: usize = 16;
const WORDS_PER_PACKET: usize = PACKET / size_of::<f32>();
pub const WARP: usize = 32;
/// The words that a thread's prefetches fill in turn.
pub const DISCARDS: usize = 4;

/// The free choices.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Choice {
    pub schedule: Schedule,
    /// Blocks that share the columns of the same rows.
    pub team: usize,
    /// Rows of the batch that a team computes.
    pub rows: usize,
    pub warps: usize,
    /// Whether a cluster sends with the copy engine, rather than with stores.
    pub bulk: bool,
    /// Whether a grid's warps read the vectors of products straight from the mail, each its own part.
    pub direct: bool,
}

/// A choice that fits.
#[derive(Debug, Clone)]
pub struct Tiling {
    pub choice: Choice,
    /// A block's columns of the widest vector.
    pub units: usize,
    /// Elements for each thread.
    pub slots: usize,
    /// One for each of the analysis's matrices.
    pub matrices: Vec<MatrixTiling>,
    /// One for each matrix, and then those of the reductions.
    pub sections: Vec<Section>,
    /// For each reduction, its section and its first word in a packet.
    pub partials: Vec<(usize, usize)>,
    pub inbox_bytes: usize,
    /// What a grid's mail takes for one round.
    pub round_bytes: usize,
    /// Where a cluster's barriers or a grid's outbox lie in shared memory.
    pub exchange_at: usize,
    pub discards_at: usize,
    pub shared_bytes: usize,
    pub packed_bytes: usize,
}

/// A part of an inbox.
#[derive(Debug, Clone, Copy)]
pub struct Section {
    pub exchange: usize,
    pub at: usize,
    /// What each block contributes.
    pub bytes: usize,
    pub outbox_at: usize,
    pub mail_at: usize,
    pub is_direct: bool,
}

impl Choice {
    pub fn threads(&self) -> usize {
        self.warps * WARP
    }

    /// A block's columns of a vector: whole packets, even of a half type.
    pub fn share(&self, width: usize) -> usize {
        width.div_ceil(self.team).next_multiple_of(PACKET / DType::F16.size())
    }

    /// A block's columns of all the vectors of a matrix.
    pub fn columns(&self, analysis: &Analysis<'_>, matrix: &Matrix) -> usize {
        matrix.vectors.iter().map(|&vector| self.share(analysis.width(vector))).sum()
    }

    /// The teams needed for a batch.
    pub fn teams(&self, batch: usize) -> usize {
        batch.div_ceil(self.rows)
    }

    /// The inboxes in a block's shared memory.
    pub fn inboxes(&self) -> usize {
        if self.schedule == Schedule::Cluster { 2 } else { 1 }
    }

    fn discard_bytes(&self) -> usize {
        DISCARDS * self.threads() * size_of::<u32>()
    }
}

impl Tiling {
    /// Lays out a choice, if its registers and shared memory fit a block.
    pub fn new(analysis: &Analysis<'_>, choice: Choice, limits: &Limits) -> Option<Self> {
        let units = choice.share(analysis.widest());
        let mut tiling = Self {
            choice,
            units,
            slots: (units * choice.rows).div_ceil(choice.threads()),
            matrices: Vec::new(),
            sections: Vec::new(),
            partials: Vec::new(),
            inbox_bytes: 0,
            round_bytes: 0,
            exchange_at: 0,
            discards_at: 0,
            shared_bytes: 0,
            packed_bytes: 0,
        };
        tiling.lay_out_inbox(analysis, limits)?;
        tiling.hold_weights(analysis, limits)?;
        tiling.lay_out_shared_memory(analysis);
        (tiling.shared_bytes <= limits.shared_bytes_per_block).then_some(tiling)
    }

    /// A node's width and a block's share of it, as template arguments.
    pub fn extent(&self, analysis: &Analysis<'_>, node: NodeIndex) -> String {
        format!("{}, {}", analysis.width(node), self.choice.share(analysis.width(node)))
    }

    /// The lanes that combine their part of a row by shuffles.
    pub fn subwarp(&self) -> usize {
        (1 << self.units.trailing_zeros()).min(WARP)
    }

    /// The lanes that share the reading of a row's partial results. Four reads take less time than a shuffle.
    pub fn readers(&self) -> usize {
        let partials = self.choice.team * self.units / self.subwarp();
        partials.div_ceil(4).next_power_of_two().min(self.subwarp())
    }

    /// The global memory that one team of a grid exchanges through.
    pub fn mail_bytes(&self) -> usize {
        if self.choice.schedule == Schedule::Grid { 2 * self.round_bytes } else { 0 }
    }

    fn lay_out_inbox(&mut self, analysis: &Analysis<'_>, limits: &Limits) -> Option<()> {
        let choice = self.choice;
        for matrix in &analysis.matrices {
            let packets = choice.columns(analysis, matrix) * matrix.dtype.size() / PACKET;
            let tiles = (matrix.products.len() * choice.share(matrix.width)).div_ceil(16);
            let spare =
                |working| Some(self.spare_registers(analysis, limits, working)? / analysis.matrices.len());
            let inboxes = if choice.direct { 0 } else { choice.inboxes() * choice.team };
            let taken = (inboxes + 1) * packets * choice.rows * PACKET + choice.discard_bytes();
            let (sizes, room) = (
                [tiles, (packets * choice.team).div_ceil(4)],
                limits.shared_bytes_per_block.saturating_sub(taken),
            );
            let shape = MatrixTiling::best(&choice, matrix, sizes, room, spare)?;
            self.add_section(matrix.exchange, packets, 4 * shape.k_tiles * shape.along, choice.direct);
            self.matrices.push(shape);
        }
        let subwarps = self.units / self.subwarp();
        for (index, reduction) in analysis.reductions.iter().enumerate() {
            let earlier =
                analysis.reductions[..index].iter().rposition(|other| other.exchange == reduction.exchange);
            let free = earlier.map(|earlier| {
                let (section, word) = self.partials[earlier];
                (section, word + analysis.reductions[earlier].statistic.words())
            });
            let place = match free {
                Some((section, word)) if word + reduction.statistic.words() <= WORDS_PER_PACKET => {
                    (section, word)
                }
                _ => (self.add_section(reduction.exchange, subwarps, subwarps * choice.team, false), 0),
            };
            self.partials.push(place);
        }
        Some(())
    }

    /// Sizes are in packets for each row: what each block sends, and what is read, padding included.
    fn add_section(&mut self, exchange: usize, sent: usize, read: usize, is_direct: bool) -> usize {
        let (row_bytes, outbox_at) = (self.choice.rows * PACKET, self.outbox_bytes());
        let (at, bytes, mail_at) = (self.inbox_bytes, sent * row_bytes, self.round_bytes);
        self.sections.push(Section { exchange, at, bytes, outbox_at, mail_at, is_direct });
        let room = (read * row_bytes).next_multiple_of(128);
        self.round_bytes += room;
        self.inbox_bytes += if is_direct { 0 } else { room };
        self.sections.len() - 1
    }

    fn outbox_bytes(&self) -> usize {
        self.sections.iter().map(|section| section.bytes).sum()
    }

    /// A thread's registers that nothing but weights needs.
    fn spare_registers(&self, analysis: &Analysis<'_>, limits: &Limits, multiplying: usize) -> Option<usize> {
        let threads = self.choice.warps.next_multiple_of(4) * WARP;
        let available = (limits.registers_per_multiprocessor / threads / 8 * 8).min(255);
        available.checked_sub(cost::other_registers(analysis, self, multiplying))
    }

    /// Gives the registers that the cell leaves to the weights.
    fn hold_weights(&mut self, analysis: &Analysis<'_>, limits: &Limits) -> Option<()> {
        let choice = self.choice;
        let pairs = self.matrices.iter().zip(&analysis.matrices);
        let multiplying = pairs.map(|(shape, matrix)| shape.working_registers(&choice, matrix)).max();
        let mut left = self.spare_registers(analysis, limits, multiplying.unwrap_or(0))?;
        for shape in &mut self.matrices {
            shape.held = shape.k_tiles.min(left / (shape.tiles * REGISTERS_PER_PIECE));
            left -= shape.held * shape.tiles * REGISTERS_PER_PIECE;
        }
        Some(())
    }

    fn lay_out_shared_memory(&mut self, analysis: &Analysis<'_>) {
        let choice = self.choice;
        let mut end = 0;
        let mut take = |bytes: usize| {
            end += bytes.next_multiple_of(128);
            end - bytes.next_multiple_of(128)
        };
        take(choice.inboxes() * self.inbox_bytes);
        self.exchange_at = take(match choice.schedule {
            Schedule::Cluster => analysis.exchanges * choice.inboxes() * size_of::<u64>(),
            Schedule::Grid => self.outbox_bytes(),
            _ => 0,
        });
        self.discards_at = take(choice.discard_bytes());
        for shape in &mut self.matrices {
            shape.sums_at = take(shape.sums_bytes(&choice));
            shape.spill_at = take(shape.bytes(shape.k_tiles - shape.held));
            shape.packed_at = self.packed_bytes;
            self.packed_bytes += choice.team * shape.bytes(shape.k_tiles);
        }
        self.shared_bytes = end;
    }
}

impl fmt::Display for Tiling {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Choice { team, rows, warps, .. } = self.choice;
        let bytes = |k_tiles: fn(&MatrixTiling) -> usize| {
            self.matrices.iter().map(|m| m.bytes(k_tiles(m))).sum::<usize>()
        };
        let (held, spilt) = (bytes(|m| m.held) >> 10, bytes(|m| m.k_tiles - m.held) >> 10);
        write!(f, "teams of {team} x {warps} warps on {rows} rows; ")?;
        write!(f, "a block holds {held} KiB of weights in registers and {spilt} KiB in shared memory")
    }
}
