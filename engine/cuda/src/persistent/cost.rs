//! Predicts the time of a step, so that a tiling is chosen without trying any.
//!
//! Timing candidates would make results depend on the day, since tilings round differently. The figures are
//! cycles on Hopper, fitted to the `survey` test.

use ritornello_ir::DType;
use ritornello_ir::scan::Op;

use super::analysis::{Analysis, Matrix};
use super::tiling::{Choice, MatrixTiling, PACKET, Tiling, WARP};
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
    let per_piece = match (shape.scalar, matrix.is_split) {
        (true, _) => 8.7 * choice.rows as f64,
        (_, true) => 60.0 * n_tiles as f64,
        _ => 10.9 * n_tiles as f64,
    };
    // A warp that has a scheduler to itself cannot keep it busy.
    let arithmetic = (warps.div_ceil(SCHEDULERS) as f64).max(1.3) * pieces as f64 * per_piece;
    let vectors = warps * shape.k_tiles * if shape.scalar { choice.rows } else { 4 * n_tiles };
    let reads = 0.1 * vectors as f64 + shape.bytes(shape.k_tiles - shape.held) as f64 / SHARED_BANDWIDTH;
    let sums = warps * shape.tiles * (4 * n_tiles + choice.rows.div_ceil(2));
    arithmetic.max(reads) + 0.8 * arithmetic.min(reads) + 0.3 * sums as f64 + 2.0 * shape.k_tiles as f64
}

/// The registers that a thread needs for everything but weights.
pub fn other_registers(analysis: &Analysis<'_>, tiling: &Tiling, multiplying: usize) -> usize {
    let cell = &analysis.scan.cell;
    let loads = cell.nodes.iter().filter(|node| matches!(node.op, Op::Load(_))).count();
    let lasting = tiling.slots * (loads + cell.states.len() + analysis.waiting_values + 13);
    let collecting = if tiling.choice.schedule == Schedule::Grid { 4 * IN_FLIGHT } else { 0 };
    let computing = tiling.slots * (8 + analysis.scan.stores.len());
    26 + lasting + multiplying.max(collecting).max(computing)
}

/// Packets that a thread of a grid asks for at once.
pub const IN_FLIGHT: usize = 8;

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
    let busy_warps = (tiling.units * choice.rows).div_ceil(WARP).div_ceil(SCHEDULERS);
    let elementwise = 0.2 * (instructions * (busy_warps + tiling.slots)) as f64;
    let exchanges = (0..analysis.exchanges).map(|exchange| {
        let sections = tiling.sections.iter().filter(|section| section.exchange == exchange);
        exchange_cycles(choice, choice.team * sections.map(|section| section.bytes).sum::<usize>())
    });
    let step = products + elementwise + exchanges.sum::<f64>();
    step * choice.teams(scan.batch).div_ceil(resident_teams(choice, limits).max(1)) as f64
}

/// From a block's last result until it has received that many bytes, with the barriers around that.
fn exchange_cycles(choice: &Choice, bytes: usize) -> f64 {
    let in_turn = |count: usize, at_once: usize| count.div_ceil(at_once) as f64;
    let crossing = match choice.schedule {
        Schedule::Cluster if choice.bulk => {
            200.0 + 120.0 * in_turn(choice.team - 1, choice.warps) + 0.06 * bytes as f64
        }
        Schedule::Cluster => 280.0 + 0.075 * bytes as f64,
        Schedule::Grid => {
            200.0
                + 650.0 * in_turn(bytes, PACKET * IN_FLIGHT * choice.threads())
                + 8.0 * choice.team as f64
                + 0.035 * bytes as f64
        }
        _ => 0.0,
    };
    390.0 + 6.0 * choice.warps as f64 + crossing
}

/// One step under the `stepped` schedule.
pub fn stepped_cycles(analysis: &Analysis<'_>, limits: &Limits) -> f64 {
    let (batch, multiprocessors) = (analysis.scan.batch, limits.multiprocessors as f64);
    let products = analysis.matrices.iter().map(|matrix| {
        let depth: usize = matrix.vectors.iter().map(|&vector| analysis.width(vector)).sum();
        let weights = (depth * matrix.width * matrix.products.len()) as f64;
        let rate = if matrix.is_split { 60.0 } else { 4000.0 / matrix.dtype.size() as f64 };
        6000.0 + weights * (batch as f64 / rate + matrix.dtype.size() as f64 / 16.0) / multiprocessors
    });
    let traffic =
        (analysis.streams().count() + analysis.scan.stores.len() + 8) * 4 * batch * analysis.widest();
    products.sum::<f64>() + 4000.0 * (analysis.exchanges + 1) as f64 + traffic as f64 / 16.0 / multiprocessors
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn resident_clusters_never_exceed_the_multiprocessors() {
        let clusters = |team, multiprocessors| {
            let choice = Choice { schedule: Schedule::Cluster, team, rows: 1, warps: 4, bulk: false };
            resident_teams(&choice, &Limits { multiprocessors, ..Limits::h100() })
        };
        for (team, multiprocessors) in (1..=16).flat_map(|team| (1..200).map(move |count| (team, count))) {
            let fitting = usize::from(team <= multiprocessors)..=multiprocessors / team;
            assert!(fitting.contains(&clusters(team, multiprocessors)), "{team} on {multiprocessors}");
        }
        assert_eq!([clusters(4, 16), clusters(4, 132), clusters(16, 132)], [4, 31, 7]);
    }
}
