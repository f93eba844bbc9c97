//! Which blobs must reach memory.

use std::collections::{HashMap, HashSet};

use super::{CheckedNet, CheckedOp};

/// Separates a blob's name from that of one of its members.
pub(crate) const MEMBER: char = '\0';

/// The blob for one member of a compound blob, such as one tensor of a tape. It lives as long as its owner.
pub fn member_name(owner: &str, member: &str) -> String {
    format!("{owner}{MEMBER}{member}")
}

/// The blobs that can be read after a run.
#[derive(Debug, Clone)]
pub enum Keep {
    /// Every blob.
    All,
    /// These, and those that the next run reads.
    Only(Vec<String>),
}

/// For each blob, how far into the net it is needed.
pub(crate) struct Liveness {
    /// The index of the last operator that may read each blob. `None` keeps everything.
    needed_until: Option<HashMap<String, usize>>,
}

impl Liveness {
    pub fn new(net: &CheckedNet, keep: &Keep) -> Self {
        let Keep::Only(wanted) = keep else { return Self { needed_until: None } };
        let mut needed_until = HashMap::new();
        for (index, op) in net.ops.iter().enumerate() {
            needed_until.extend(op.mentions().into_iter().map(|name| (name.to_owned(), index)));
        }
        let lasting = wanted.iter().map(String::as_str).chain(net.free_inputs());
        needed_until.extend(lasting.map(|name| (name.to_owned(), usize::MAX)));
        Self { needed_until: Some(needed_until) }
    }

    /// Whether operator `index`, a later one, or anything after the run may read a blob.
    pub fn is_needed_from(&self, name: &str, index: usize) -> bool {
        let owner = name.split(MEMBER).next().unwrap_or(name);
        self.needed_until.as_ref().is_none_or(|until| until.get(owner).is_some_and(|&last| last >= index))
    }
}

impl CheckedNet {
    /// The blobs that the net, or a net inside it, reads before it writes them.
    pub fn free_inputs(&self) -> Vec<&str> {
        let (mut known, mut free) = (HashSet::new(), Vec::new());
        for op in &self.ops {
            let nested = op.nets.values().flat_map(|net| net.free_inputs());
            free.extend(
                op.def.input.iter().map(String::as_str).chain(nested).filter(|&name| known.insert(name)),
            );
            known.extend(op.def.output.iter().map(String::as_str));
        }
        free
    }

    /// The blobs that the net writes before it reads them, which belong to one call of it.
    pub fn locals(&self) -> HashSet<&str> {
        let free: HashSet<&str> = self.free_inputs().into_iter().collect();
        self.written().filter(|name| !free.contains(name)).collect()
    }

    /// The outputs of the net's own operators, in order.
    pub fn written(&self) -> impl Iterator<Item = &str> {
        self.ops.iter().flat_map(|op| &op.def.output).map(String::as_str)
    }

    /// Whether a blob is one of those.
    pub fn writes(&self, blob: &str) -> bool {
        self.written().any(|output| output == blob)
    }
}

impl CheckedOp {
    /// Every blob that the operator might read: links name blobs in lists of strings.
    fn mentions(&self) -> Vec<&str> {
        let listed = self.def.arg.iter().flat_map(|arg| &arg.strings).filter_map(|s| str::from_utf8(s).ok());
        let nested = self.nets.values().flat_map(|net| &net.ops).flat_map(|op| op.mentions());
        self.def.input.iter().map(String::as_str).chain(listed).chain(nested).collect()
    }
}
