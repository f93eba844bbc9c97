//! Time loops whose step is a graph of primitives.

use std::ops::Range;
use std::sync::Arc;

use super::{Graph, NodeId, Op, Subgraph, Value};
use crate::{DType, Result, TensorType, TypeError, ensure};

/// What one time step computes. It has no length and no direction.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Step {
    body: Subgraph,
    vjp: Option<Subgraph>,
    slices: usize,
    states: usize,
}

/// The arguments of a step, or something for each of them.
#[derive(Debug, Clone)]
pub struct Arguments<T> {
    /// This step's part of each sequence.
    pub slices: Vec<T>,
    /// As the step finds them.
    pub states: Vec<T>,
    /// The same at every step.
    pub constants: Vec<T>,
    /// The index of the slices in their sequences, an `I64` with no axes.
    pub time: T,
}

/// A step and the extent that it runs over. Its inputs are the sequences, the first states and the constants.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Loop {
    /// What each step computes.
    pub step: Arc<Step>,
    /// The length of every sequence.
    pub steps: usize,
    /// How many rows the step may be independent over. This decides no result, only whether the loop fuses.
    pub batch: usize,
    /// Whether time runs from the last step to the first.
    pub reverse: bool,
    /// Why the loop does not fuse, once the compiler has tried.
    pub reason: Arc<str>,
    /// Why its matrix state is not chunked, on a device that could.
    pub unchunked: Arc<str>,
}

impl<T: Copy> Arguments<T> {
    /// Those that a loop has an input for.
    pub fn inputs(&self) -> Vec<T> {
        [&self.slices[..], &self.states, &self.constants].concat()
    }

    /// All, in the order in which a body takes them.
    pub fn all(&self) -> Vec<T> {
        [self.inputs(), vec![self.time]].concat()
    }
}

impl Step {
    /// The step that makes `outputs` and `next`, which has one value for each state.
    pub fn new<'g>(
        arguments: &Arguments<Value<'g>>,
        outputs: &[Value<'g>],
        next: &[Value<'g>],
        requirements: &[Value<'g>],
    ) -> Result<Self> {
        same_types("next states", next, arguments.states.iter().map(|state| state.ty()))?;
        same_types("time", &[arguments.time], [Self::time_type()].into_iter())?;
        let body = Subgraph::capture(&arguments.all(), &[outputs, next].concat(), requirements)?;
        Ok(Self { body, vjp: None, slices: arguments.slices.len(), states: next.len() })
    }

    /// The same step with its own derivative: from a cotangent for each output and next state, to a gradient for
    /// each slice, state and constant.
    pub fn with_vjp<'g>(
        self,
        arguments: &Arguments<Value<'g>>,
        cotangents: &[Value<'g>],
        gradients: &[Value<'g>],
    ) -> Result<Self> {
        same_types("cotangents", cotangents, self.body.results().map(|id| self.body.node(id).ty.clone()))?;
        same_types("gradients", gradients, arguments.inputs().iter().map(|input| input.ty()))?;
        let vjp = Subgraph::capture(&[&arguments.all(), cotangents].concat(), gradients, &[])?;
        Ok(Self { vjp: Some(vjp), ..self })
    }

    /// The type of [`Arguments::time`].
    pub fn time_type() -> TensorType {
        TensorType::new(DType::I64, &[])
    }

    /// From [`Arguments::all`] to the outputs and then the next states.
    pub fn body(&self) -> &Subgraph {
        &self.body
    }

    /// From those arguments and then the cotangents, to the gradients. Without one, they are derived.
    pub fn vjp(&self) -> Option<&Subgraph> {
        self.vjp.as_ref()
    }

    /// The nodes of the body's slices.
    pub fn slices(&self) -> Range<NodeId> {
        0..self.slices
    }

    /// The nodes of its states.
    pub fn states(&self) -> Range<NodeId> {
        self.slices..self.slices + self.states
    }

    /// The nodes of its constants.
    pub fn constants(&self) -> Range<NodeId> {
        self.states().end..self.time()
    }

    /// The node of its time, which is also the number of a loop's inputs.
    pub fn time(&self) -> NodeId {
        self.body.arguments().len() - 1
    }

    /// The nodes of its outputs.
    pub fn outputs(&self) -> Range<NodeId> {
        self.body.results().start..self.next().start
    }

    /// The nodes of its next states.
    pub fn next(&self) -> Range<NodeId> {
        self.body.size() - self.states..self.body.size()
    }

    /// An input of `graph` for each argument.
    pub fn placeholders<'g>(&self, graph: &'g Graph) -> Arguments<Value<'g>> {
        let input = |index| graph.input(index, self.body.node(index).ty.clone());
        let [slices, states, constants] =
            [self.slices(), self.states(), self.constants()].map(|nodes| nodes.map(input).collect());
        Arguments { slices, states, constants, time: input(self.time()) }
    }

    /// The nodes of the body that some results of a loop need, at any step.
    pub fn needed_by<'a>(&self, results: impl IntoIterator<Item = &'a Op>) -> Vec<NodeId> {
        let roots = results.into_iter().filter_map(|result| match *result {
            Op::Steps(node) | Op::Total(node) => Some(node),
            Op::Final(state) | Op::History(state) => Some(self.states().start + state),
            _ => None,
        });
        let next = |id| self.states().contains(&id).then(|| self.next().start + id - self.slices);
        let needed = self.body.needed(roots.chain(self.body.requirements().iter().copied()), next);
        (0..needed.len()).filter(|&id| needed[id]).collect()
    }
}

impl Loop {
    /// A loop that the compiler has not seen yet.
    pub fn new(step: Arc<Step>, steps: usize, batch: usize, reverse: bool) -> Self {
        Self { step, steps, batch, reverse, reason: Arc::default(), unchunked: Arc::default() }
    }

    /// The type that each input must have.
    pub fn input_types(&self) -> Result<Vec<TensorType>> {
        let types = self.step.body.arguments().take(self.step.time()).enumerate();
        types
            .map(
                |(index, ty)| if index < self.step.slices { stacked(self.steps, ty) } else { Ok(ty.clone()) },
            )
            .collect()
    }

    /// Adds the loop to a graph. [`Value::loop_result`] reads it.
    pub fn run<'g>(self, graph: &'g Graph, inputs: &[Value<'g>]) -> Result<Value<'g>> {
        same_types("inputs", inputs, self.input_types()?.into_iter())?;
        // A float, so that gradients pass through it.
        Ok(graph.add(Op::Loop(Arc::new(self)), inputs, TensorType::new(DType::F32, &[])))
    }
}

impl Value<'_> {
    /// What this value is the node of, if it is a loop.
    pub fn as_loop(self) -> Option<Arc<Loop>> {
        if let Op::Loop(looped) = &self.node().op { Some(looped.clone()) } else { None }
    }

    /// One of the results of this loop, for which [`Op::is_loop_result`] holds.
    pub fn loop_result(self, result: Op) -> Result<Self> {
        let looped = self.as_loop().ok_or_else(|| TypeError(format!("{self:?} is not a loop")))?;
        let (body, first_state) = (&looped.step.body, looped.step.slices);
        let ty = match result {
            Op::Steps(node) => stacked(looped.steps, &body.node(node).ty)?,
            Op::Total(node) => body.node(node).ty.clone(),
            Op::Final(state) => body.node(first_state + state).ty.clone(),
            Op::History(state) => stacked(looped.steps + 1, &body.node(first_state + state).ty)?,
            _ => return Err(TypeError(format!("{result:?} is not a result of a loop"))),
        };
        Ok(self.graph.add(result, &[self], ty))
    }

    /// Each output of this loop at every step, and then each last state.
    pub fn loop_results(self) -> Result<Vec<Self>> {
        let looped = self.as_loop().ok_or_else(|| TypeError(format!("{self:?} is not a loop")))?;
        let results = looped.step.outputs().map(Op::Steps).chain((0..looped.step.states).map(Op::Final));
        results.map(|result| self.loop_result(result)).collect()
    }
}

fn stacked(steps: usize, ty: &TensorType) -> Result<TensorType> {
    TensorType::checked(ty.dtype, &[&[steps], &ty.shape[..]].concat())
}

fn same_types(what: &str, values: &[Value<'_>], expected: impl Iterator<Item = TensorType>) -> Result<()> {
    let (given, expected): (Vec<_>, Vec<_>) =
        (values.iter().map(|value| value.ty()).collect(), expected.collect());
    let list = |types: &[TensorType]| types.iter().map(TensorType::to_string).collect::<Vec<_>>().join(", ");
    ensure!(given == expected, "expected {what} of ({}), but got ({})", list(&expected), list(&given));
    Ok(())
}
