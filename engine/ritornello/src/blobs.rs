//! The parts that blobs play in a net.

use std::collections::HashSet;

pub use ritornello_schemas::names::required;

use crate::proto::{NetDef, OperatorDef};

/// The blobs that the net's own operators write.
pub fn written(net: &NetDef) -> impl Iterator<Item = &str> {
    net.op.iter().flat_map(|op| &op.output).map(String::as_str)
}

/// The blobs that the net reads and then replaces, as training does its weights.
pub fn updated(net: &NetDef) -> Vec<&str> {
    let written: HashSet<&str> = written(net).collect();
    required(net).into_iter().filter(|name| written.contains(name)).collect()
}

/// The net's `external_output`, or else the results that nothing reads. A tape is never one:
/// it is no tensor, and keeping it would cost memory.
pub fn default_outputs(net: &NetDef) -> Vec<String> {
    let (mut seen, mut tapes, mut unread) = (HashSet::new(), HashSet::new(), Vec::new());
    for op in net.op.iter().rev() {
        tapes.extend(kept_for_gradient(op));
        unread.extend(op.output.iter().rev().filter(|&name| seen.insert(name)));
        seen.extend(&op.input);
    }
    unread.reverse();
    let outputs = if net.external_output.is_empty() { unread } else { net.external_output.iter().collect() };
    outputs.into_iter().filter(|name| !tapes.contains(name)).cloned().collect()
}

/// The outputs that only an operator's gradient understands, beginning with its tape.
pub fn kept_for_gradient(op: &OperatorDef) -> &[String] {
    let results = match op.r#type() {
        "RecurrentNetwork" => op.output.len().saturating_sub(1),
        "Recurrent" => 3,
        _ => op.output.len(),
    };
    op.output.get(results..).unwrap_or_default()
}

/// Quotes the first few names.
pub fn listed(names: &[&str]) -> String {
    const SHOWN: usize = 8;
    let quoted = names.iter().take(SHOWN).map(|name| format!("{name:?}"));
    let rest = (names.len() > SHOWN).then(|| format!("and {} more", names.len() - SHOWN));
    quoted.chain(rest).collect::<Vec<_>>().join(", ")
}
