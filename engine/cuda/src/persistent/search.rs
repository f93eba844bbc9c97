//! Lists the tilings worth considering.

use std::collections::HashSet;

use super::analysis::Analysis;
use super::cost;
use super::tiling::{Choice, Tiling};
use crate::{Architecture, Limits, Schedule};

const LARGEST_CLUSTER: usize = 16;
const MOST_ROWS: usize = 32;
/// Each is unrolled, and takes registers.
const MOST_ELEMENTS: usize = 8;
/// Tilings to compile before giving up, if the driver keeps finding them unfit.
const ATTEMPTS: usize = 4;

/// The best tiling of each of a few kinds of team, if it is forced or beats stepping.
pub fn candidates(analysis: &Analysis<'_>, limits: &Limits, forced: Option<Schedule>) -> Vec<Tiling> {
    let bound = if forced.is_some() { f64::INFINITY } else { cost::stepped_cycles(analysis, limits) };
    let mut kinds = HashSet::new();
    let found = tilings(analysis, limits, forced).into_iter().filter_map(|(tiling, cycles)| {
        (cycles < bound && kinds.insert((tiling.choice.schedule, tiling.choice.team))).then_some(tiling)
    });
    found.take(ATTEMPTS).collect()
}

/// Every tiling that fits, the fastest first, with its predicted cycles for a step.
pub fn tilings(analysis: &Analysis<'_>, limits: &Limits, only: Option<Schedule>) -> Vec<(Tiling, f64)> {
    let has_tensor_cores = limits.architecture >= Architecture::SM_80;
    let mut found: Vec<_> = teams(analysis, limits)
        .filter(|&(schedule, _)| has_tensor_cores && only.is_none_or(|only| only == schedule))
        .flat_map(|(schedule, team)| choices(schedule, team, analysis, limits))
        .filter_map(|choice| Tiling::new(analysis, choice, limits))
        .filter(|tiling| tiling.slots <= MOST_ELEMENTS)
        .map(|tiling| {
            let cycles = cost::step_cycles(analysis, &tiling, limits);
            (tiling, cycles)
        })
        .collect();
    found.sort_by(|a, b| a.1.total_cmp(&b.1));
    found
}

/// The schedules that the GPU has, each with the sizes of team in which no block is idle.
fn teams(analysis: &Analysis<'_>, limits: &Limits) -> impl Iterator<Item = (Schedule, usize)> {
    let (widest, independent) = (analysis.widest(), analysis.exchanges == 0);
    let mut sizes: Vec<usize> =
        (1..=widest.div_ceil(8)).map(|packets| widest.div_ceil(8 * packets)).collect();
    sizes.dedup();
    sizes.into_iter().rev().flat_map(move |team| {
        let offered = [
            (Schedule::Block, team == 1 || independent),
            (Schedule::Cluster, limits.clusters && team <= LARGEST_CLUSTER.min(limits.multiprocessors)),
            (Schedule::Grid, limits.cooperative && team <= limits.multiprocessors),
        ];
        offered.into_iter().filter_map(move |(schedule, offered)| offered.then_some((schedule, team)))
    })
}

fn choices(schedule: Schedule, team: usize, analysis: &Analysis<'_>, limits: &Limits) -> Vec<Choice> {
    let (batch, has_products) = (analysis.scan.batch, !analysis.matrices.is_empty());
    let base = Choice { schedule, team, rows: 1, warps: 0, bulk: false, direct: false };
    let resident = cost::resident_teams(&base, limits).max(1);
    // The fewest rows that get through the batch in some number of waves, and round numbers up to the batch.
    let is_fewest = |rows: usize| rows == batch.div_ceil(resident * batch.div_ceil(resident * rows));
    let is_round = |rows: usize| (rows.is_power_of_two() || rows.is_multiple_of(8)) && rows < 2 * batch;
    let mut choices = Vec::new();
    for rows in (1..=MOST_ROWS).filter(|&rows| is_fewest(rows) || is_round(rows)) {
        for warps in [4, 8, 12, 16] {
            choices.push(Choice { rows, warps, ..base });
            match schedule {
                Schedule::Cluster => choices.push(Choice { rows, warps, bulk: true, ..base }),
                Schedule::Grid if has_products => choices.push(Choice { rows, warps, direct: true, ..base }),
                _ => {}
            }
        }
    }
    choices
}
