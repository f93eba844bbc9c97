//! The names of blobs: those that a net reads from outside, and new ones.

use std::collections::{HashMap, HashSet};

use crate::NetDef;

/// The blobs that the net's own operators read before any of them writes them.
pub fn required(net: &NetDef) -> Vec<&str> {
    let (mut known, mut required) = (HashSet::new(), Vec::new());
    for op in &net.op {
        required.extend(op.input.iter().map(String::as_str).filter(|&name| known.insert(name)));
        known.extend(op.output.iter().map(String::as_str));
    }
    required
}

/// The names in use, each with the last number that was put after it.
#[derive(Clone, Default)]
pub struct Names(HashMap<String, usize>);

impl Names {
    /// Marks names as in use.
    pub fn reserve(&mut self, names: impl IntoIterator<Item = impl Into<String>>) {
        for name in names {
            self.0.entry(name.into()).or_insert(1);
        }
    }

    /// Takes a name that nothing has yet: the wanted one, or that with a number.
    pub fn fresh(&mut self, wanted: String) -> String {
        let mut name = wanted.clone();
        while self.0.contains_key(&name) {
            let last = self.0.entry(wanted.clone()).and_modify(|last| *last += 1).or_default();
            name = format!("{wanted}_{last}");
        }
        self.reserve([&name]);
        name
    }
}
