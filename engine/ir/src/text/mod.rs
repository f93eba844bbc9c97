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

/// The item of that name in a table such as [`Function::NAMED`](crate::Function::NAMED).
pub fn by_name<T: Copy>(table: &[(&str, T)], name: &str) -> Option<T> {
    table.iter().find(|row| row.0 == name).map(|row| row.1)
}

/// The inverse of [`by_name`].
pub fn name_of<T: PartialEq>(table: &[(&'static str, T)], item: &T) -> Option<&'static str> {
    table.iter().find(|row| row.1 == *item).map(|row| row.0)
}
