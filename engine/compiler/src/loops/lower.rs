//! Compiles each [`Op::Loop`] of a graph: to chunks or a scan if it can, and otherwise to the least loop that will do.

use foldhash::HashMap;
use ritornello_ir::graph::{self, NodeId, Op, ancestors, rewrite};
use ritornello_ir::kernel::chunked::Chunking;
use ritornello_ir::{Graph, Value};

use super::body::{Body, Dependence};
use super::factor::factor;
use super::fused::Recurrence;
use super::narrow::narrow;
use super::placement::Placement;
use super::stepped::{Reading, Stepped};
use super::{Fused, LoopBuilder, Refusal, Result, scan};
use crate::chunks::Chunker;

/// A scan reads flat rows, so it would copy a broadcast within them for every step. Up to this size that pays, if the
/// loop has weights. Without any it can be a tile, which needs no copy.
const MAX_COPIED_BYTES: usize = 256 << 10;
/// A cell with more nodes than this is slower than its step, if it has many times as many or is cut in many pieces.
const MAX_UNROLLED_NODES: usize = 300;
const MAX_UNROLLING: usize = 6;
const MAX_UNROLLED_PIECES: usize = 16;

/// Equals of `outputs`, and then all requirements: the graph's and those of the loops' steps.
pub fn lower<'g>(
    graph: &'g Graph,
    outputs: &[Value<'g>],
    chunking: Option<Chunking>,
) -> ritornello_ir::Result<[Vec<Value<'g>>; 2]> {
    let Some(mut chunker) = chunking.map(Chunker::new) else { return lower_with(graph, outputs, None) };
    let lowered = lower_with(graph, outputs, Some(&mut chunker))?;
    if chunker.give_up_if_read(&lowered.concat()) {
        lower_with(graph, outputs, Some(&mut chunker))
    } else {
        Ok(lowered)
    }
}

fn lower_with<'g>(
    graph: &'g Graph,
    outputs: &[Value<'g>],
    mut chunker: Option<&mut Chunker<'g>>,
) -> ritornello_ir::Result<[Vec<Value<'g>>; 2]> {
    let requirements = graph.requirements();
    let roots = [outputs, &requirements].concat();
    let mut readers: HashMap<NodeId, Vec<Value<'g>>> = HashMap::default();
    for value in ancestors(&roots, |_| false) {
        if value.node().op.is_loop_result() && value.input(0).as_loop().is_some_and(|x| x.reason.is_empty()) {
            readers.entry(value.input(0).id()).or_default().push(value);
        }
    }
    if readers.is_empty() {
        return Ok([outputs.to_vec(), requirements]);
    }
    let (mut results, mut checks) = (HashMap::default(), Vec::new());
    let mut lowered = rewrite(&roots, |old, inputs| {
        let Some((looped, readers)) = old.as_loop().zip(readers.get(&old.id())) else {
            return results.remove(&old.id()).map_or_else(|| old.with_inputs(inputs), Ok);
        };
        let wanted: Vec<Op> = readers.iter().map(|reader| reader.node().op.clone()).collect();
        let mut values = match chunker.as_mut().map_or(Ok(None), |x| x.compile(&looped, inputs, &wanted)) {
            Ok(Some(values)) => values,
            Ok(None) => compile(graph, &looped, inputs, &wanted)?,
            Err(Refusal(reason)) => {
                let looped = graph::Loop { unchunked: reason.into(), ..graph::Loop::clone(&looped) };
                compile(graph, &looped, inputs, &wanted)?
            }
        };
        checks.extend(values.drain(readers.len()..));
        results.extend(readers.iter().map(|reader| reader.id()).zip(values));
        Ok(old)
    })?;
    let mut requirements = [lowered.split_off(outputs.len()), checks].concat();
    requirements.retain(|requirement| matches!(requirement.node().op, Op::Require(_)));
    Ok([lowered, requirements])
}

/// What is wanted of a loop: a reading of a value of its body.
type Wanted<'g> = (Reading, Value<'g>);

/// The values of a loop's `results`, and then its requirements.
pub fn compile<'g>(
    graph: &'g Graph,
    looped: &graph::Loop,
    inputs: &[Value<'g>],
    results: &[Op],
) -> Result<Vec<Value<'g>>> {
    let (body, wanted) = inline(graph, looped, inputs, results)?;
    let mut fused = Fused::new(body);
    if fused.body.steps == 0 || fused.body.states.is_empty() {
        return answers(&fused, &wanted);
    }
    let reason = match fuse(&fused) {
        Ok(recurrence) => {
            fused.recurrence = Some(recurrence);
            return answers(&fused, &wanted);
        }
        Err(Refusal(reason)) => reason,
    };
    let factored =
        |&(reading, value)| if reading == Reading::Total { factor(&fused.body, value) } else { value };
    let values: Vec<_> = wanted.iter().map(factored).collect();
    let values = narrow(&mut fused.body, &values)?;
    let wanted = Vec::from_iter(wanted.iter().map(|&(reading, _)| reading).zip(values));
    let (mut roots, mut stored, mut remembered) = (Vec::new(), Vec::new(), Vec::new());
    for &(reading, value) in &wanted {
        match (reading, fused.body.states.get(&value.id())) {
            (Reading::Steps, _) => stored.push(value),
            (Reading::Total, _) => roots.push(value),
            (Reading::History, Some(carried)) => {
                remembered.push(value);
                stored.extend([value, carried.next]);
            }
            _ => {}
        }
    }
    let placement = Placement::new(&fused.body, &[roots, stored.clone()].concat(), &stored);
    fused.recurrence = Some(Recurrence::Stepped(Stepped::new(placement, remembered)));
    let answers = answers(&fused, &wanted)?;
    let Some(Recurrence::Stepped(stepped)) = &fused.recurrence else { unreachable!("it was just set") };
    stepped.finish(&fused, &answers, &graph::Loop { reason: reason.into(), ..looped.clone() })
}

/// Builds as much of a loop's step as some results and the requirements need.
fn inline<'g>(
    graph: &'g Graph,
    looped: &graph::Loop,
    inputs: &[Value<'g>],
    results: &[Op],
) -> Result<(Body<'g>, Vec<Wanted<'g>>)> {
    let step = &looped.step;
    let mut builder = LoopBuilder::new(graph, looped.steps, looped.batch, looped.reverse);
    let values = step.body().inline(graph, step.needed_by(results), |index| match index {
        _ if step.slices().contains(&index) => builder.slice_of(inputs[index]),
        _ if step.states().contains(&index) => Ok(builder.state(inputs[index])),
        _ if index == step.time() => builder.step(),
        _ => Ok(inputs[index]),
    })?;
    for (state, next) in step.states().zip(step.next()) {
        if let Some((state, next)) = values[state].zip(values[next]) {
            builder.carry(state, next)?;
        }
    }
    let value = |node: NodeId| values[node].expect("all that is needed was inlined");
    let wanted = results.iter().map(|result| match *result {
        Op::Steps(node) => (Reading::Steps, value(node)),
        Op::Total(node) => (Reading::Total, value(node)),
        Op::Final(state) => (Reading::Last, value(step.states().start + state)),
        Op::History(state) => (Reading::History, value(step.states().start + state)),
        _ => unreachable!("only its results read a loop"),
    });
    let checks = step.body().requirements().iter().map(|&node| (Reading::Steps, value(node)));
    Ok((builder.body, wanted.chain(checks).collect()))
}

fn answers<'g>(fused: &Fused<'g>, wanted: &[Wanted<'g>]) -> Result<Vec<Value<'g>>> {
    let answer = |&(reading, value): &Wanted<'g>| match reading {
        Reading::Steps if matches!(value.node().op, Op::Require(_)) => fused.requirement(value),
        Reading::Steps => fused.stack(value),
        Reading::Total => fused.sum(value),
        Reading::Last => fused.last(value),
        Reading::History => fused.history(value),
    };
    wanted.iter().map(answer).collect()
}

/// The recurrence as a scan, or why it is better stepped.
fn fuse<'g>(fused: &Fused<'g>) -> Result<Recurrence<'g>> {
    let body = &fused.body;
    let next: Vec<_> = body.states.values().map(|carried| carried.next).collect();
    let is_read = |value: Value<'g>| !body.is_recurrent(value) && !matches!(value.node().op, Op::Apply(_));
    let recurrence = ancestors(&next, |value| is_read(value) || body.is_invariant(value));
    let is_product = |&value: &Value<'g>| body.is_recurrent(value) && value.node().op == Op::MatMul;
    let most_bytes = if recurrence.iter().any(is_product) { MAX_COPIED_BYTES } else { 0 };
    let is_costly = |&&x: &&Value<'g>| is_read(x) && x.bytes() > most_bytes && is_copied_for_scan(body, x);
    if let Some(&copied) = recurrence.iter().find(is_costly) {
        return Err(Refusal::of(copied, "broadcasts an input over a state with several axes"));
    }
    let scanned = scan(fused)?;
    let (divided, pieces) = scanned.most_divided(body);
    let is_unrolled = scanned.size() > MAX_UNROLLING * recurrence.len() || pieces > MAX_UNROLLED_PIECES;
    if scanned.size() > MAX_UNROLLED_NODES && is_unrolled {
        return Err(Refusal::of(divided, "would need code of its own for each head or row"));
    }
    Ok(Recurrence::Scanned(scanned))
}

/// Whether a scan could only read `value` from a copy, which is much larger than what it is made from.
fn is_copied_for_scan<'g>(body: &Body<'g>, value: Value<'g>) -> bool {
    let base = value.base();
    let is_outer_product = base.node().op == Op::MatMul
        && base.input(0).size(-1) == Ok(1)
        && !base.inputs().iter().any(|&factor| body.is_invariant(factor));
    let as_rows = || value.layout_in_base()?.reshape(&[body.batch, value.count().checked_div(body.batch)?]);
    body.dependence(value) == Dependence::Sequence
        && (is_outer_product || value.count() > base.count() && as_rows().is_none())
}
