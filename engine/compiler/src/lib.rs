//! Internal to Ritornello: the passes from primitives to kernels.
//!
//! The compiler knows no device and no operator by name.

pub mod autodiff;
mod evaluate;
pub mod loops;
#[cfg(test)]
mod random_graph;
mod schedule;

pub use evaluate::evaluate;
pub use schedule::{Policy, schedule, schedule_by};
