//! The text form of a [`Step`](crate::graph::Step), which front ends write and saved cells hold.
//!
//! ```text
//! step 1
//! %0: f32[B,4] = input slice
//! %1: f32[B,4] = input state
//! %2: f32[4,4] = input constant
//! %3: f32[B,4] = matmul %1 %2 @ cell.py:7
//! %4: f32[B,4] = add %0 %3 @ cell.py:7
//! outputs %4
//! next %4
//! ```
//!
//! `docs/step-compiler.md` has the grammar. The first line gives the version, and every later release reads it.

mod parse;
mod print;
#[cfg(test)]
mod tests;

pub use parse::{parse, parse_as};

const HEADER: &str = "step 1";
