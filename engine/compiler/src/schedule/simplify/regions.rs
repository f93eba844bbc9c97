//! Makes the work between two products a loop of one step, which a device can run as one tile.
//!
//! A softmax or a layer norm is otherwise a launch for each of its reductions, and one more.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use ritornello_ir::graph::{Arguments, Loop, NodeId, Op, Step, ancestors};
use ritornello_ir::{Result, Value};

use super::sets::DisjointSets;
use crate::small_product;

/// One reduction is a single kernel anyway, with the elementwise work around it.
const LEAST_REDUCTIONS: usize = 2;

/// Equals of `results`.
pub fn as_loops<'g>(results: &[Value<'g>]) -> Result<Vec<Value<'g>>> {
    let values = ancestors(results, |_| false);
    let mut readers: HashMap<NodeId, Vec<NodeId>> = HashMap::default();
    for value in values.iter().filter(|value| !value.node().op.is_view()) {
        value.inputs().iter().for_each(|x| readers.entry(x.base().id()).or_default().push(value.id()));
    }
    let mut new: HashMap<NodeId, Value<'g>> = HashMap::default();
    for region in regions(&values) {
        if region.iter().filter(|&&value| is_reduction(value)).count() < LEAST_REDUCTIONS {
            for value in region {
                let inputs = value.inputs().into_iter().map(|input| renewed(&new, input));
                let inputs = inputs.collect::<Result<Vec<_>>>()?;
                new.insert(value.id(), value.graph().on_behalf_of(value, || value.with_inputs(&inputs))?);
            }
            continue;
        }
        let members: HashSet<NodeId> = region.iter().map(|value| value.id()).collect();
        let leaves = |value: &Value<'g>| {
            results.iter().any(|result| result.base().id() == value.id())
                || readers[&value.id()].iter().any(|reader| !members.contains(reader))
        };
        let outputs: Vec<_> = region.iter().copied().filter(leaves).collect();
        let looped = one_step(&outputs, &members, &new)?;
        for (output, stacked) in outputs.iter().zip(looped.loop_results()?) {
            new.insert(output.id(), stacked.reshape(&output.shape())?);
        }
    }
    results.iter().map(|&result| renewed(&new, result)).collect()
}

/// The work of a step in connected sets, each after those that it reads. A kernel of its own is alone in its set.
fn regions<'g>(values: &[Value<'g>]) -> Vec<Vec<Value<'g>>> {
    // For what changes from step to step, the most kernels of their own on a path to it.
    let mut depths: HashMap<NodeId, usize> = HashMap::default();
    let (mut sets, mut work) = (DisjointSets::default(), Vec::new());
    for &value in values {
        let inputs: Vec<_> = value.inputs().into_iter().map(Value::base).collect();
        let Some(&deepest) = inputs.iter().filter_map(|input| depths.get(&input.id())).max() else {
            depths.extend(
                matches!(value.node().op, Op::Input { constant: false, .. }).then(|| (value.id(), 0)),
            );
            continue;
        };
        if value.node().op.is_view() {
            continue;
        }
        depths.insert(value.id(), deepest + usize::from(!fits_tile(value)));
        work.push(value);
        for input in inputs.into_iter().filter(|&input| fits_tile(value) && fits_tile(input)) {
            if depths.get(&input.id()) == Some(&deepest) {
                sets.join(value.id(), input.id());
            }
        }
    }
    let mut regions: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for value in work {
        regions
            .entry((depths[&value.id()], fits_tile(value), sets.root(value.id())))
            .or_default()
            .push(value);
    }
    regions.into_values().collect()
}

/// The loop that makes `outputs` from the new equals of all that the members read.
fn one_step<'g>(
    outputs: &[Value<'g>],
    members: &HashSet<NodeId>,
    new: &HashMap<NodeId, Value<'g>>,
) -> Result<Value<'g>> {
    let graph = outputs[0].graph();
    let is_argument = |value: Value<'g>| !members.contains(&value.id()) && !value.node().op.is_free();
    let mut constants = ancestors(outputs, is_argument);
    constants.retain(|&value| is_argument(value));
    let inputs = constants.iter().map(|&value| renewed(new, value)).collect::<Result<Vec<_>>>()?;
    let time = graph.variable(Step::time_type());
    let arguments = Arguments { slices: Vec::new(), states: Vec::new(), constants, time };
    let step = Arc::new(Step::new(&arguments, outputs, &[], &[])?);
    Loop { reason: "it is part of a step".into(), ..Loop::new(step, 1, 1, false) }.run(graph, &inputs)
}

/// The same view of what has replaced a value's base.
fn renewed<'g>(new: &HashMap<NodeId, Value<'g>>, value: Value<'g>) -> Result<Value<'g>> {
    match value.node().op.is_view() {
        true => value.with_inputs(&[renewed(new, value.input(0))?]),
        false => Ok(new.get(&value.id()).copied().unwrap_or(value)),
    }
}

fn fits_tile(value: Value<'_>) -> bool {
    match value.node().op {
        Op::Apply(_) | Op::Reduce(_) | Op::Concat(_) => true,
        Op::MatMul => small_product::is_small(value.input(0), value.input(1)),
        _ => false,
    }
}

fn is_reduction(value: Value<'_>) -> bool {
    matches!(value.node().op, Op::Reduce(_))
        || value.node().op == Op::MatMul && value.input(0).size(-1) != Ok(1)
}
