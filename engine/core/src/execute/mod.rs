//! Running checked nets.

mod compiled;
mod estimate;
mod guard;
mod invocation;
mod report;
mod runner;
mod runtime;
mod scope;
mod segment;
mod trace;

pub use compiled::Compiled;
pub use estimate::Estimate;
pub(crate) use estimate::estimate;
pub use report::{KernelSummary, LoopReport, OperatorReport, Report};
pub use runner::Runner;
pub use runtime::Runtime;
pub use scope::{Routine, Scope};
