//! Internal to Ritornello: stacked recurrent layers, with all weights in one flat tensor as cuDNN lays them out.
//!
//! There is no kernel here. Each layer and direction is a step, which the compiler fuses and differentiates like any other.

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
