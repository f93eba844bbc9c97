//! Predicts the time of a step, so that a tiling is chosen without trying any.
//!
//! Timing candidates would make results depend on the day, since tilings round differently. The figures are
//! cycles on Hopper, fitted to the `survey` test.

use ritornello_ir::DType;
use ritornello_ir::scan::Op;

use super::analysis::{Analysis, Matrix};
use super::matrix::MatrixTiling;
use super::tiling::{Choice, PACKET, Section, Tiling, WARP};
use crate::{Limits, Schedule};

/// Warp schedulers in a multiprocessor, each with a tensor core.
const SCHEDULERS: usize = 4;
/// Bytes that shared memory delivers in a cycle.
const SHARED_BANDWIDTH: f64 = 128.0;

/// Up to this many rows, plain `F32` arithmetic beats tensor cores.
pub fn most_scalar_rows(matrix: &Matrix) -> usize {
    match matrix.dtype {
        DType::F32 if matrix.is_split => 4,
        DType::F32 => 1,
        _ => 0,
    }
}

/// From the arrival of the vectors until every thread has its products.
pub fn product_cycles(choice: &Choice, matrix: &Matrix, shape: &MatrixTiling) -> f64 {
    let warps = shape.across * shape.along;
    let (pieces, n_tiles) = (shape.tiles * shape.k_tiles, choice.rows.div_ceil(8));
    let (per_piece, per_read) = match (shape.scalar, matrix.is_split) {
        (true, _) => (8.2 * choice.rows as f64, 2.7 * choice.rows as f64),
        (_, true) => (56.0 * n_tiles as f64, 4.4 * n_tiles as f64),
        _ => (8.8 * n_tiles as f64, 4.4 * n_tiles as f64),
    };
    // A warp that has a scheduler to itself cannot keep it busy.
    let arithmetic = (warps.div_ceil(SCHEDULERS) as f64).max(1.35) * pieces as f64 * per_piece;
    let vectors = if choice.direct { 0.0 } else { (warps * shape.k_tiles) as f64 * per_read };
    let reads = vectors + shape.bytes(shape.k_tiles - shape.held) as f64 / SHARED_BANDWIDTH;
    let sums = warps * shape.tiles * (4 * n_tiles + choice.rows.div_ceil(2));
    // Warps with no part need a branch around the product.
    let branch = if warps < choice.warps { 110.0 } else { 0.0 };
    let adding = (matrix.products.len() * shape.along) as f64 * instruction_cycles(choice, matrix.width);
    arithmetic.max(reads) + 0.47 * arithmetic.min(reads) + sums as f64 + branch + adding
}

/// One instruction for each element of a vector.
fn instruction_cycles(choice: &Choice, width: usize) -> f64 {
    let elements = choice.share(width) * choice.rows;
    0.8 * elements.div_ceil(SCHEDULERS * WARP) as f64 + 1.35 * elements.div_ceil(choice.threads()) as f64
}

/// The registers that a thread needs for everything but weights.
pub fn other_registers(analysis: &Analysis<'_>, tiling: &Tiling, multiplying: usize) -> usize {
    let cell = &analysis.scan.cell;
    let loads = cell.nodes.iter().filter(|node| matches!(node.op, Op::Load(_))).count();
    let lasting = tiling.slots * (loads + cell.states.len() + analysis.waiting_values + 13);
    let choice = &tiling.choice;
    let collected =
        tiling.sections.iter().filter(|section| choice.schedule == Schedule::Grid && !section.is_direct);
    let packets = collected.map(|section| {
        trip_size((choice.team * section.bytes).div_ceil(PACKET * choice.threads()), IN_FLIGHT)
    });
    let collecting = 4 * packets.max().unwrap_or(0);
    let computing = tiling.slots * (8 + analysis.scan.stores.len());
    26 + lasting + multiplying.max(collecting).max(computing)
}

/// Packets that a thread of a grid asks for at once.
pub const IN_FLIGHT: usize = 8;

/// What each trip takes, when `count` are read in the fewest equal trips of at most `most`.
pub fn trip_size(count: usize, most: usize) -> usize {
    count.div_ceil(count.div_ceil(most))
}

/// The teams that can run at once, before the driver is asked.
pub fn resident_teams(choice: &Choice, limits: &Limits) -> usize {
    match choice.schedule {
        // A cluster lies within one group of 16 or 18 multiprocessors, and one group may be smaller. A slice of
        // a GPU may be a single group, or part of one.
        Schedule::Cluster if choice.team > 2 => {
            let groups = limits.multiprocessors.saturating_sub(4) / 16;
            let in_one_group = limits.multiprocessors.min(16) / choice.team;
            (groups * in_one_group).saturating_sub(1).max(in_one_group)
        }
        _ => limits.multiprocessors / choice.team,
    }
}

/// One step of the whole batch.
pub fn step_cycles(analysis: &Analysis<'_>, tiling: &Tiling, limits: &Limits) -> f64 {
    let choice = &tiling.choice;
    let pairs = analysis.matrices.iter().zip(&tiling.matrices);
    let products: f64 = pairs.map(|(matrix, shape)| product_cycles(choice, matrix, shape)).sum();
    let scan = analysis.scan;
    let instructions = 2 * scan.cell.nodes.len() + 4 * (analysis.streams().count() + scan.stores.len());
    let elementwise = instructions as f64 * instruction_cycles(choice, analysis.widest());
    let exchanges: f64 = (0..analysis.exchanges).map(|exchange| exchange_cycles(tiling, exchange)).sum();
    let waves = choice.teams(scan.batch).div_ceil(resident_teams(choice, limits).max(1));
    (products + elementwise + exchanges) * waves as f64
}

/// From a block's last result until it has received everything, with the barriers around that.
fn exchange_cycles(tiling: &Tiling, exchange: usize) -> f64 {
    let (choice, team) = (&tiling.choice, tiling.choice.team as f64);
    let sections = || tiling.sections.iter().enumerate().filter(|(_, section)| section.exchange == exchange);
    let bytes = sections().map(|(_, section)| (choice.team * section.bytes) as f64).sum::<f64>();
    let crossing = match choice.schedule {
        Schedule::Cluster if choice.bulk => {
            160.0 * (choice.team - 1).div_ceil(choice.warps) as f64 + 10.0 * team + 0.06 * bytes
        }
        Schedule::Cluster => 35.0 + 10.0 * team + 0.06 * bytes,
        Schedule::Grid => {
            let reading = |(index, section): (usize, &Section)| {
                let bytes = choice.team * section.bytes;
                if section.is_direct {
                    let trips = tiling.matrices[index].k_tiles.div_ceil(IN_FLIGHT / choice.rows.div_ceil(8));
                    400.0 * trips as f64 + 0.012 * bytes as f64
                } else {
                    let trips = bytes.div_ceil(PACKET * IN_FLIGHT * choice.threads());
                    200.0 + 280.0 * trips as f64 + 0.025 * bytes as f64
                }
            };
            240.0 + 12.0 * team + sections().map(reading).sum::<f64>()
        }
        _ => 0.0,
    };
    150.0 + crossing
}

/// One step under the `stepped` schedule.
pub fn stepped_cycles(analysis: &Analysis<'_>, limits: &Limits) -> f64 {
    let (batch, multiprocessors) = (analysis.scan.batch, limits.multiprocessors as f64);
    let products = analysis.matrices.iter().map(|matrix| {
        let depth: usize = matrix.vectors.iter().map(|&vector| analysis.width(vector)).sum();
        let weights = (depth * matrix.width * matrix.products.len()) as f64;
        let rate = if matrix.is_split { 60.0 } else { 4000.0 / matrix.dtype.size() as f64 };
        4500.0 + weights * (batch as f64 / rate).max(matrix.dtype.size() as f64 / 16.0) / multiprocessors
    });
    let traffic =
        (analysis.streams().count() + analysis.scan.stores.len() + 8) * 4 * batch * analysis.widest();
    products.sum::<f64>() + 3000.0 * (analysis.exchanges + 1) as f64 + traffic as f64 / 16.0 / multiprocessors
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn resident_clusters_never_exceed_the_multiprocessors() {
        let clusters = |team, multiprocessors| {
            let choice =
                Choice { schedule: Schedule::Cluster, team, rows: 1, warps: 4, bulk: false, direct: false };
            resident_teams(&choice, &Limits { multiprocessors, ..Limits::h100() })
        };
        for (team, multiprocessors) in (1..=16).flat_map(|team| (1..200).map(move |count| (team, count))) {
            let fitting = usize::from(team <= multiprocessors)..=multiprocessors / team;
            assert!(fitting.contains(&clusters(team, multiprocessors)), "{team} on {multiprocessors}");
        }
        assert_eq!([clusters(4, 16), clusters(4, 132), clusters(16, 132)], [4, 31, 7]);
    }
}
