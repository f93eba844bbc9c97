//! Single-assignment graphs of primitives over tensors of known shape.
//!
//! A graph is built through [`Value`]s, and simplifies as it grows: equal nodes are shared, constants are
//! folded, and views of views collapse.

mod chunked;
mod contraction;
mod elementwise;
mod node;
mod rewrite;
mod step;
mod subgraph;
mod view;
mod window;

use std::cell::RefCell;
use std::fmt;
use std::rc::Rc;
use std::sync::Arc;

use foldhash::HashMap;

pub use chunked::{Chunked, RightReads};
pub use elementwise::Operand;
pub use node::{Node, NodeId, Op, Scan};
pub use rewrite::{ancestors, rewrite};
pub use step::{Arguments, Loop, Step};
pub use subgraph::Subgraph;
pub use window::{Track, Window};

use crate::{Array, DType, Function, Result, Scalar, Shape, TensorType, TypeError, resolve_axis};

/// A growing list of nodes.
#[derive(Default)]
pub struct Graph(RefCell<Nodes>);

#[derive(Default)]
struct Nodes {
    list: Vec<(Rc<Node>, Arc<str>)>,
    ids: HashMap<Rc<Node>, NodeId>,
    requirements: Vec<NodeId>,
    origin: Arc<str>,
    /// No node before this one is in a loop.
    first_variable: Option<NodeId>,
    error: Option<TypeError>,
}

/// A tensor in a graph.
///
/// Methods that change a shape return a `Result`. Elementwise ones do not, so that formulas read as formulas:
/// they leave their first error with the graph, for [`Graph::take_error`].
#[derive(Clone, Copy)]
pub struct Value<'g> {
    graph: &'g Graph,
    id: NodeId,
}

impl Graph {
    /// Adds a node as it is. The caller answers for its type, and the methods of [`Value`] are the safe way.
    pub fn add<'g>(&'g self, op: Op, inputs: &[Value<'g>], ty: TensorType) -> Value<'g> {
        let node = if ty.count() == 0 && !matches!(op, Op::Scan(_)) {
            Node { op: Op::Constant(Scalar::Int(0).cast(ty.dtype)), inputs: Default::default(), ty }
        } else {
            Node { op, inputs: inputs.iter().map(|input| input.id).collect(), ty }
        };
        let nodes = &mut *self.0.borrow_mut();
        if matches!(node.op, Op::Variable(_)) {
            nodes.first_variable.get_or_insert(nodes.list.len());
        }
        let id = *nodes.ids.entry(Rc::new(node)).or_insert_with_key(|node| {
            nodes.list.push((node.clone(), nodes.origin.clone()));
            nodes.list.len() - 1
        });
        Value { graph: self, id }
    }

    /// A tensor that is supplied when the graph runs, and may differ from run to run.
    pub fn input(&self, index: usize, ty: TensorType) -> Value<'_> {
        self.add(Op::Input { index, constant: false }, &[], ty)
    }

    /// A new placeholder for what differs from step to step. An empty one is a constant, like every empty value.
    pub fn variable(&self, ty: TensorType) -> Value<'_> {
        self.add(Op::Variable(self.size()), &[], ty)
    }

    /// A tensor with `value` in every element.
    pub fn full(&self, dtype: DType, shape: &[usize], value: impl Into<Scalar>) -> Result<Value<'_>> {
        Ok(self.constant(TensorType::checked(dtype, shape)?, value.into()))
    }

    /// A tensor with no axes.
    pub fn scalar(&self, dtype: DType, value: impl Into<Scalar>) -> Value<'_> {
        self.constant(TensorType::new(dtype, &[]), value.into())
    }

    fn constant(&self, ty: TensorType, value: Scalar) -> Value<'_> {
        self.add(Op::Constant(value.cast(ty.dtype.computed_as())), &[], ty)
    }

    /// A tensor of given values. Unlike a constant's, they never become part of a kernel's source.
    pub fn literal(&self, array: Array) -> Value<'_> {
        let ty = array.ty().clone();
        self.add(Op::Literal(array), &[], ty)
    }

    /// Each element's row-major position, as an `I64`.
    pub fn positions(&self, shape: &[usize]) -> Result<Value<'_>> {
        let count = TensorType::checked(DType::I64, shape)?.count();
        self.add(Op::Iota, &[], TensorType::new(DType::I64, &[count])).reshape(shape)
    }

    /// Makes a run fail with `message` wherever `condition` is false. `{}` in it stands for the integer that
    /// `culprit` has there.
    pub fn require<'g>(&'g self, condition: Value<'g>, culprit: Value<'g>, message: &str) -> Result<()> {
        Function::Not.result_type(&[condition.dtype()])?;
        if condition.count() == 0 || condition.as_constant().is_some_and(Scalar::is_true) {
            return Ok(());
        }
        let culprit = culprit.cast(DType::I64).broadcast_to(&condition.shape())?;
        let message = format!("{}: {message}", self.0.borrow().origin);
        self.add_requirement(self.add(Op::Require(message.into()), &[condition, culprit], condition.ty()));
        Ok(())
    }

    /// Lists a `Require` node among those that every run evaluates.
    pub fn add_requirement(&self, requirement: Value<'_>) {
        self.0.borrow_mut().requirements.push(requirement.id);
    }

    /// The `Require` nodes that every run evaluates.
    pub fn requirements(&self) -> Vec<Value<'_>> {
        self.0.borrow().requirements.iter().map(|&id| self.value(id)).collect()
    }

    /// The number of requirements so far.
    pub fn requirement_count(&self) -> usize {
        self.0.borrow().requirements.len()
    }

    /// Withdraws all requirements but the first `kept`, and returns them.
    pub fn withdraw_requirements(&self, kept: usize) -> Vec<Value<'_>> {
        self.0.borrow_mut().requirements.drain(kept..).map(|id| self.value(id)).collect()
    }

    /// Names the operator that further nodes belong to, and returns the name before.
    pub fn set_origin(&self, origin: Arc<str>) -> Arc<str> {
        std::mem::replace(&mut self.0.borrow_mut().origin, origin)
    }

    /// Builds nodes that count as made by the operator that made `value`.
    pub fn on_behalf_of<T>(&self, value: Value<'_>, build: impl FnOnce() -> T) -> T {
        let before = self.set_origin(value.graph.origin(value.id));
        let built = build();
        self.set_origin(before);
        built
    }

    /// The operator that first made a node.
    pub fn origin(&self, id: NodeId) -> Arc<str> {
        self.0.borrow().list[id].1.clone()
    }

    /// Reports the first error of an elementwise method since the last call.
    pub fn take_error(&self) -> Result<()> {
        self.0.borrow_mut().error.take().map_or(Ok(()), Err)
    }

    /// The number of nodes, which is the id that the next one gets.
    pub fn size(&self) -> usize {
        self.0.borrow().list.len()
    }

    /// The value of a node.
    pub fn value(&self, id: NodeId) -> Value<'_> {
        Value { graph: self, id }
    }
}

impl<'g> Value<'g> {
    /// The graph that the value is in.
    pub fn graph(self) -> &'g Graph {
        self.graph
    }

    /// The node's index.
    pub fn id(self) -> NodeId {
        self.id
    }

    /// How the value is computed.
    pub fn node(self) -> Rc<Node> {
        self.graph.0.borrow().list[self.id].0.clone()
    }

    /// One of the values that this one is computed from.
    pub fn input(self, index: usize) -> Self {
        self.graph.value(self.node().inputs[index])
    }

    /// The values that this one is computed from.
    pub fn inputs(self) -> Vec<Self> {
        self.node().inputs.iter().map(|&id| self.graph.value(id)).collect()
    }

    /// The element type and shape.
    pub fn ty(self) -> TensorType {
        self.node().ty.clone()
    }

    /// The element type.
    pub fn dtype(self) -> DType {
        self.node().ty.dtype
    }

    /// The sizes of the axes.
    pub fn shape(self) -> Shape {
        self.node().ty.shape.clone()
    }

    /// The number of axes.
    pub fn rank(self) -> usize {
        self.node().ty.shape.len()
    }

    /// The number of elements.
    pub fn count(self) -> usize {
        self.node().ty.count()
    }

    /// Checks an axis, where a negative one counts from the end.
    pub fn axis(self, axis: i64) -> Result<usize> {
        resolve_axis(axis, self.rank())
    }

    /// [`Self::axis`] for each of a list.
    pub fn axes(self, axes: &[i64]) -> Result<Vec<usize>> {
        axes.iter().map(|&axis| self.axis(axis)).collect()
    }

    /// The size of an axis, where a negative one counts from the end.
    pub fn size(self, axis: i64) -> Result<usize> {
        Ok(self.shape()[self.axis(axis)?])
    }

    /// The size in memory.
    pub fn bytes(self) -> usize {
        self.node().ty.bytes()
    }

    /// The value that this one is a view of, through any number of views, or else itself.
    pub fn base(self) -> Self {
        std::iter::successors(Some(self), |value| value.node().op.is_view().then(|| value.input(0)))
            .last()
            .unwrap_or(self)
    }

    /// The one value of all elements, if it is known.
    pub fn as_constant(self) -> Option<Scalar> {
        match self.node().op {
            Op::Constant(value) => Some(value),
            _ => None,
        }
    }

    /// A tensor of the same type and shape with `value` in every element.
    pub fn full_like(self, value: impl Into<Scalar>) -> Self {
        self.graph.constant(self.ty(), value.into())
    }
}

impl fmt::Debug for Value<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "%{}: {}", self.id, self.ty())
    }
}
