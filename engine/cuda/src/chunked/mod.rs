//! The `chunked` schedule: loops that run many steps at once.
//!
//! A matrix state takes three kernels, in `matrix`. A scan that is affine in its states takes one, in `diagonal`. Where
//! the states would leave most of the GPU idle, time is also cut into segments that run side by side.

mod diagonal;
mod linear;
mod matrix;
mod source;
#[cfg(all(test, target_os = "linux"))]
mod tests;

use ritornello_ir::kernel::chunked::Chunking;

pub(crate) use self::diagonal::plan as diagonal;
pub(crate) use self::matrix::{recurrence, right_reads};
use crate::{Architecture, Limits, Schedule};

/// The shared memory that is kept for the sums of a kernel's stages.
const SUM_BYTES: usize = 20 << 10;

/// What the compiler is told, unless the GPU has no products of `BF16` or another schedule was asked for.
pub(crate) fn chunking(limits: &Limits, forced: Option<Schedule>, tf32: bool) -> Option<Chunking> {
    let is_allowed =
        limits.architecture >= Architecture::SM_80 && forced.is_none_or(|x| x == Schedule::Chunked);
    is_allowed.then_some(Chunking {
        shared_bytes: limits.shared_bytes_per_block - SUM_BYTES,
        has_tensor_cores: true,
        tf32,
        is_forced: forced.is_some(),
    })
}

/// Cuts `units` of time into segments, and returns the length and the number of those.
///
/// A second pass must be repaid, so there is only one unless `blocks` fill at most a quarter of the GPU.
fn segments(units: usize, least_units: usize, blocks: usize, limits: &Limits) -> (usize, usize) {
    const MOST: usize = 32;
    const LEAST: usize = 4;
    let wanted = (2 * limits.multiprocessors / blocks).min(units / least_units).min(MOST);
    let is_idle = LEAST * blocks <= limits.multiprocessors && wanted >= LEAST;
    let length = units.div_ceil(if is_idle { wanted } else { 1 });
    (length, units.div_ceil(length))
}
