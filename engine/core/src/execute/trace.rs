//! Lowering a run of operators against the blobs that a workspace holds now.

use std::cell::{Cell, RefCell};
use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use ritornello_ir::graph::{NodeId, Op};
use ritornello_ir::{Array, Graph, TensorType};

use super::Runtime;
use super::guard::Guard;
use crate::lowering::{Blobs, Source};
use crate::{Blob, CheckedOp, Error, ErrorKind, Result, Tensor, Workspace};

/// Up to this many integers are taken for sizes, which rarely change, rather than for data.
pub(super) const SIZE_LIKE: usize = 64;

/// The evaluator keeps every element of every value that it passes through, outside the memory limit.
const MAX_EVALUATED: usize = 1 << 24;

/// Stands in a workspace for a tensor that has yet to be computed.
pub(super) struct Placeholder(TensorType);

impl Placeholder {
    /// The type of a tensor, or of a placeholder.
    pub fn type_of(blob: &Blob) -> Option<&TensorType> {
        match blob {
            Blob::Opaque(value) => value.downcast_ref().map(|Self(ty)| ty),
            _ => blob.tensor().map(Tensor::ty),
        }
    }

    pub fn blob(ty: TensorType) -> Blob {
        Blob::Opaque(Arc::new(Self(ty)))
    }
}

/// Builds one graph, and records what it assumed.
pub(super) struct Tracer<'a> {
    graph: Graph,
    workspace: &'a Workspace,
    runtime: &'a Runtime,
    /// Each blob looked at. An input of the graph has its blob's index here.
    guards: RefCell<Vec<(String, Guard)>>,
    indices: RefCell<HashMap<String, usize>>,
    lowered: Cell<usize>,
}

impl<'a> Tracer<'a> {
    pub fn new(workspace: &'a Workspace, runtime: &'a Runtime) -> Self {
        let (graph, guards, indices, lowered) = Default::default();
        Self { graph, workspace, runtime, guards, indices, lowered }
    }

    /// Lowers as many of `ops` as will, and returns their count and what they wrote.
    ///
    /// Only the first can decline. A later one that does ends the run, and gets another try at the head of
    /// the next, where all its inputs are in memory.
    pub fn lower(&self, ops: &[Arc<CheckedOp>]) -> Result<(usize, Blobs<'_>)> {
        let blobs = Blobs::new(self);
        for op in ops {
            match blobs.lower(op) {
                Err(error) if error.kind() == ErrorKind::Declined && self.lowered.get() > 0 => break,
                result => result?,
            }
            self.lowered.update(|count| count + 1);
        }
        Ok((self.lowered.get(), blobs))
    }

    pub fn has_loaded(&self, name: &str) -> bool {
        self.indices.borrow().contains_key(name)
    }

    pub fn into_guards(self) -> Vec<(String, Guard)> {
        self.guards.into_inner()
    }

    /// The graph inputs that a value depends on, if it is worth computing from them on the host.
    fn inputs_behind(&self, value: NodeId) -> Result<Vec<usize>> {
        let (mut pending, mut seen, mut inputs) = (vec![value], HashSet::from([value]), Vec::new());
        while let Some(id) = pending.pop() {
            let node = self.graph.value(id).node();
            if node.ty.count() > MAX_EVALUATED {
                let reason =
                    format!("a size or branch depends on {}, of over {MAX_EVALUATED} values", node.ty);
                return Err(Error::declined(reason));
            }
            let is_data = match node.op {
                Op::Variable(_) => return Err(Error::declined("a size or branch differs from step to step")),
                Op::Input { index, constant } => {
                    inputs.push(index);
                    !constant && (node.ty.dtype.is_float() || node.ty.count() > SIZE_LIKE)
                }
                Op::Scan(_) | Op::MatMul | Op::Conv(_) => true,
                _ => false,
            };
            if is_data && self.lowered.get() > 0 {
                return Err(Error::declined("a size or branch depends on data"));
            }
            pending.extend(node.inputs.iter().filter(|&&input| seen.insert(input)));
        }
        Ok(inputs)
    }
}

impl Source for Tracer<'_> {
    fn graph(&self) -> &Graph {
        &self.graph
    }

    fn load(&self, name: &str) -> Result<Option<NodeId>> {
        let blob = self.workspace.get(name);
        let index = *self.indices.borrow_mut().entry(name.to_owned()).or_insert_with(|| {
            let mut guards = self.guards.borrow_mut();
            guards.push((name.to_owned(), Guard::of(blob)));
            guards.len() - 1
        });
        let Some(blob) = blob else { return Ok(None) };
        let ty = Placeholder::type_of(blob).ok_or_else(|| not_a_tensor(name))?;
        let input = Op::Input { index, constant: blob.tensor().is_some_and(Tensor::is_constant) };
        Ok(Some(self.graph.add(input, &[], ty.clone()).id()))
    }

    fn evaluate(&self, value: NodeId) -> Result<Array> {
        let mut arrays = HashMap::new();
        for index in self.inputs_behind(value)? {
            let (name, guard) = &mut self.guards.borrow_mut()[index];
            let tensor = self.workspace.get(name).and_then(Blob::tensor).ok_or_else(|| not_a_tensor(name))?;
            let array = self.runtime.download(tensor)?;
            if !tensor.is_constant() {
                *guard = Guard::Elements(array.clone(), tensor.binding());
            }
            arrays.insert(index, array);
        }
        Ok(ritornello_compiler::evaluate(self.graph.value(value), &|index| arrays.get(&index).cloned())?)
    }

    fn missing(&self, name: &str) -> Error {
        self.workspace.missing(name)
    }
}

fn not_a_tensor(name: &str) -> Error {
    Error::declined(format_args!("blob {name:?} is not a tensor"))
}
