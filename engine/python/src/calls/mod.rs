//! The way from a cell's call to its launch. A GPU may be idle meanwhile, so a plain warm call runs no Python on it.

mod reads;
mod recordings;

pub use reads::Reads;
pub use recordings::Recordings;
