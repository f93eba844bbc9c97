//! Internal to Ritornello: the passes from primitives to kernels.
//!
//! The compiler knows no device and no operator by name.

pub mod autodiff;
mod chunks;
mod evaluate;
mod extrema;
pub mod loops;
#[cfg(test)]
mod random_graph;
mod schedule;
mod small_product;
pub mod steps;
pub mod tile;

pub use chunks::is_chunked;
pub use evaluate::evaluate;
pub use schedule::{Policy, schedule, schedule_by, takes_any_strides};
