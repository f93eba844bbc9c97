//! Internal to Ritornello: stacked recurrent layers, with all weights in one flat tensor as cuDNN lays them out.
//!
//! There is no kernel here. Each layer and direction is a loop for the step compiler, and its backward loop is
//! the derivative of the same formulas.

mod cell;
mod layers;
mod parameters;
mod pass;
mod recurrent;
mod stack;
mod tape;
mod weights;

pub use cell::Cell;
pub use stack::{Stack, StackCall};
pub use weights::{Block, Choice, Layout, Part};
