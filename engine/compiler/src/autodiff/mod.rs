//! Reverse-mode differentiation of primitives.
//!
//! A graph shares equal nodes and collapses views, so one argument of a function may well be another, or be
//! gone from the result. A [`Recording`] therefore hands out stand-ins that nothing sees through, and builds
//! the gradients from the real values afterwards.

mod cotangent;
mod rules;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use foldhash::{HashMap, HashSet};
use ritornello_ir::graph::{NodeId, Op, ancestors};
use ritornello_ir::{Function, Graph, Result, TypeError, Value};

use crate::steps;
use cotangent::Cotangent;
pub use rules::{activation_vjp, elementwise_vjp};

/// The gradients of a formula's arguments, which are an array or a vector, given those of its results.
pub fn vjp<'g, A: Clone + AsMut<[Value<'g>]>, E: From<TypeError>>(
    mut arguments: A,
    cotangents: &[Value<'g>],
    formula: impl FnOnce(A) -> std::result::Result<Vec<Value<'g>>, E>,
) -> std::result::Result<A, E> {
    let mut recording = Recording::new(arguments.as_mut()[0].graph());
    arguments.as_mut().iter_mut().for_each(|argument| *argument = recording.argument(*argument));
    let results: Vec<_> = formula(arguments.clone())?.into_iter().zip(cotangents.iter().copied()).collect();
    arguments.as_mut().copy_from_slice(&recording.gradients(&results)?);
    Ok(arguments)
}

/// A computation that is being built in order to be differentiated.
pub struct Recording<'g> {
    graph: &'g Graph,
    /// Each stand-in, with the value that it stands for.
    arguments: Vec<(Value<'g>, Value<'g>)>,
    outer_requirements: usize,
}

impl<'g> Recording<'g> {
    /// Starts with no arguments.
    pub fn new(graph: &'g Graph) -> Self {
        Self { graph, arguments: Vec::new(), outer_requirements: graph.requirement_count() }
    }

    /// An equal of `value` that varies independently of every other.
    pub fn argument(&mut self, value: Value<'g>) -> Value<'g> {
        let mut stand_in = value;
        if value.dtype().is_float() && value.count() > 0 {
            let earlier = self.arguments.iter().rfind(|(_, real)| real.id() == value.id());
            let inner = earlier.map_or(value, |&(stand_in, _)| stand_in);
            stand_in = self.graph.add(Op::Apply(Function::Cast(value.dtype())), &[inner], value.ty());
        }
        self.arguments.push((stand_in, value));
        stand_in
    }

    /// The gradient of each argument, given results and their gradients. Where none arrives it is zero.
    pub fn gradients(self, results: &[(Value<'g>, Value<'g>)]) -> Result<Vec<Value<'g>>> {
        let requirements = self.graph.withdraw_requirements(self.outer_requirements);
        let roots = results.iter().map(|&(result, _)| result).chain(requirements.iter().copied());
        let real = self.real_values(&roots.collect::<Vec<_>>())?;
        let real_of = |value: Value<'g>| real.get(&value.id()).copied().unwrap_or(value);
        requirements.into_iter().for_each(|requirement| self.graph.add_requirement(real_of(requirement)));

        let mut cotangents: BTreeMap<NodeId, Cotangent<'g>> = BTreeMap::new();
        let is_active = |value: Value<'g>| value.dtype().is_float() && real.contains_key(&value.id());
        for &(result, gradient) in results.iter().filter(|(result, _)| is_active(*result)) {
            if gradient.ty() != result.ty() {
                return Err(TypeError(format!(
                    "expected a gradient of {}, but got {}",
                    result.ty(),
                    gradient.ty()
                )));
            }
            cotangents.entry(result.id()).or_default().add(gradient);
        }
        let mut gradients: Vec<_> = self.arguments.iter().map(|(_, value)| value.full_like(0)).collect();
        // By loop, those of its results that have a gradient so far.
        let mut loops: HashMap<NodeId, Vec<(Op, Value<'g>)>> = HashMap::default();
        while let Some((id, cotangent)) = cotangents.pop_last() {
            let value = self.graph.value(id);
            let gradient = cotangent.total(real_of(value))?;
            if let Some(index) = self.arguments.iter().position(|(stand_in, _)| stand_in.id() == id) {
                gradients[index] = gradient;
                continue;
            }
            let (op, inputs) = (&value.node().op, value.inputs());
            if op.is_loop_result() && inputs[0].as_loop().is_some() {
                loops.entry(inputs[0].id()).or_default().push((op.clone(), gradient));
                cotangents.entry(inputs[0].id()).or_default();
                continue;
            }
            if let Some(results) = loops.remove(&id) {
                let wanted: Vec<bool> = inputs.iter().map(|&input| is_active(input)).collect();
                for (input, gradient) in
                    inputs.iter().zip(steps::pull_back(real_of(value), &results, &wanted)?)
                {
                    gradient
                        .into_iter()
                        .for_each(|gradient| cotangents.entry(input.id()).or_default().add(gradient));
                }
                continue;
            }
            let operands: Vec<_> = inputs.iter().map(|&input| real_of(input)).collect();
            for (index, input) in inputs.into_iter().enumerate().filter(|&(_, input)| is_active(input)) {
                let sum = cotangents.entry(input.id()).or_default();
                match *op {
                    Op::Slice { axis, start, step } => sum.add_slice(gradient, axis, start, step)?,
                    _ => sum.add(rules::pull_back(op, &operands, real_of(value), gradient, index)?),
                }
            }
        }
        self.graph.take_error()?;
        Ok(gradients)
    }

    /// For each node between the stand-ins and `roots`, the same computation on the real arguments.
    fn real_values(&self, roots: &[Value<'g>]) -> Result<HashMap<NodeId, Value<'g>>> {
        let standing = self.arguments.iter().filter(|(stand_in, value)| stand_in.id() != value.id());
        let mut real: HashMap<_, _> = standing.map(|&(stand_in, value)| (stand_in.id(), value)).collect();
        let first = real.keys().copied().min().unwrap_or(NodeId::MAX);
        let given: HashSet<NodeId> = self.arguments.iter().flat_map(|(a, b)| [a.id(), b.id()]).collect();
        let is_leaf = |value: Value<'g>| value.id() <= first || given.contains(&value.id());
        for value in ancestors(roots, is_leaf).into_iter().filter(|&value| !is_leaf(value)) {
            if value.node().inputs.iter().any(|input| real.contains_key(input)) {
                let inputs =
                    value.inputs().into_iter().map(|input| real.get(&input.id()).copied().unwrap_or(input));
                real.insert(value.id(), value.with_inputs(&inputs.collect::<Vec<_>>())?);
            }
        }
        Ok(real)
    }
}
