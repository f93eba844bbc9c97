//! Internal to Ritornello: both sides of the C interface for plugins, `ritornello.h`.
//!
//! [`load`] turns what a library defines into ordinary schemas and kernels, so the executor cannot tell them
//! from linked ones. [`export`] goes the other way, inside a library written in Rust.

#[doc(hidden)]
pub mod convert;
mod declaration;
mod events;
pub mod export;
mod host;
mod library;
mod primitive;
pub mod sys;

pub use events::OnEvent;
pub use library::load;
