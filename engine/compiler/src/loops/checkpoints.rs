//! Spares the memory of a matrix state's history, which only the loop of its gradient reads.
//!
//! Both loops are cut into chunks of steps. The first keeps its states at the start of each chunk, and on the way
//! back each chunk is replayed from there, just before the second needs it. The result is two loops over chunks,
//! whose steps hold the loops as they were.

use std::ops::Range;
use std::sync::Arc;

use foldhash::HashMap;
use ritornello_ir::graph::{Arguments, Loop, NodeId, Op, Step, ancestors, rewrite};
use ritornello_ir::{Graph, Result, TensorType, Value};

use crate::steps::has_matrix_state;

/// Fewer chunks would save too little to repay a replay.
const LEAST_CHUNKS: usize = 3;

/// Equals of `roots`, whose loops have been lowered. A chunk's history may take `chunk_bytes`, if that saves launches.
pub fn checkpoint<'g>(mut roots: Vec<Value<'g>>, chunk_bytes: usize) -> Result<Vec<Value<'g>>> {
    while let Some(pair) = Pair::find(&roots, chunk_bytes) {
        let (mut results, mut spans) = (HashMap::default(), Vec::new());
        roots = rewrite(&roots, |old, inputs| {
            if old.id() == pair.forward.id() {
                spans = pair.run_forward(inputs, &mut results)?;
            } else if old.id() == pair.backward.id() {
                pair.run_backward(inputs, &spans, &mut results)?;
            } else {
                return results.get(&old.id()).map_or_else(|| old.with_inputs(inputs), |&new| Ok(new));
            }
            Ok(old)
        })?;
    }
    Ok(roots)
}

/// A loop, and one in the other direction that alone reads some of its results.
struct Pair<'g> {
    forward: Value<'g>,
    backward: Value<'g>,
    /// For each sequence of `backward` that is replayed, the result of `forward` and its first row there.
    replayed: HashMap<usize, (Op, usize)>,
    /// The other results of each loop.
    results: [Vec<Value<'g>>; 2],
    chunk: usize,
}

/// Some steps in chunks of one length, with the inputs of their replay as a loop over those chunks takes them.
struct Span<'g> {
    steps: Range<usize>,
    chunk: usize,
    inputs: Vec<Value<'g>>,
}

impl<'g> Pair<'g> {
    fn find(roots: &[Value<'g>], chunk_bytes: usize) -> Option<Self> {
        let values = ancestors(roots, |_| false);
        let has_matrix = |looped: Arc<Loop>| {
            let (step, body) = (&looped.step, looped.step.body());
            has_matrix_state(step, step.slices())
                && !(0..body.size()).any(|id| body.node(id).op.is_loop_result())
        };
        let mut candidates = values.iter().filter(|value| value.as_loop().is_some_and(has_matrix)).peekable();
        candidates.peek()?;
        let mut readers: HashMap<NodeId, Vec<Value<'g>>> = HashMap::default();
        for &value in &values {
            value.node().inputs.iter().for_each(|&input| readers.entry(input).or_default().push(value));
        }
        roots.iter().for_each(|&root| readers.entry(root.id()).or_default().push(root));
        candidates.find_map(|&forward| {
            let backwards =
                values.iter().filter(|value| value.id() > forward.id() && value.as_loop().is_some());
            backwards.into_iter().find_map(|&backward| Self::new(forward, backward, &readers, chunk_bytes))
        })
    }

    fn new(
        forward: Value<'g>,
        backward: Value<'g>,
        readers: &HashMap<NodeId, Vec<Value<'g>>>,
        chunk_bytes: usize,
    ) -> Option<Self> {
        let (first, second) = (forward.as_loop()?, backward.as_loop()?);
        if first.steps != second.steps || first.reverse == second.reverse {
            return None;
        }
        let (mut replayed, mut kept, mut bytes) = (HashMap::default(), Vec::new(), 0);
        for &result in &readers[&forward.id()] {
            let mut uses = Vec::new();
            if matches!(result.node().op, Op::Final(_))
                || !only_feeds(result, 0, backward, readers, &mut uses)
            {
                kept.push(result);
                continue;
            }
            bytes += result.bytes() / result.shape()[0];
            replayed
                .extend(uses.into_iter().map(|(sequence, row)| (sequence, (result.node().op.clone(), row))));
        }
        let has_history = replayed.values().any(|(result, _)| matches!(result, Op::History(_)));
        let most = first.steps.isqrt().max(chunk_bytes.checked_div(bytes)?).min(first.steps);
        // Steps that are left over take loops and copies of their own.
        let chunk =
            (most.div_ceil(2)..=most).rfind(|&chunk| first.steps.is_multiple_of(chunk)).unwrap_or(most);
        let results = [kept, readers[&backward.id()].clone()];
        (has_history && first.steps >= LEAST_CHUNKS * most).then_some(Self {
            forward,
            backward,
            replayed,
            results,
            chunk,
        })
    }

    /// The spans come in the order in which they run.
    fn run_forward(
        &self,
        inputs: &[Value<'g>],
        new: &mut HashMap<NodeId, Value<'g>>,
    ) -> Result<Vec<Span<'g>>> {
        let looped = self.forward.as_loop().expect("it is a loop");
        let (step, rest) = (&looped.step, looped.steps % self.chunk);
        let spans = match looped.reverse {
            false => [(0..looped.steps - rest, self.chunk), (looped.steps - rest..looped.steps, rest)],
            true => [(rest..looped.steps, self.chunk), (0..rest, rest)],
        };
        let (mut run, mut replays) = (Run::new(&looped, inputs, &self.results[0]), Vec::new());
        for (steps, chunk) in spans.into_iter().filter(|&(_, chunk)| chunk > 0) {
            let sequences = inputs[step.slices()].iter().map(|&sequence| in_chunks(sequence, &steps, chunk));
            let mut replay = sequences.collect::<Result<Vec<_>>>()?;
            let outer = run.span(&steps, chunk, replay.clone(), &[], |slices, _| Ok(slices.to_vec()))?;
            let first = usize::from(looped.reverse);
            for state in 0..step.states().len() {
                replay.push(
                    outer.loop_result(Op::History(state))?.slice(0, first..first + steps.len() / chunk)?,
                );
            }
            replay.extend(&inputs[step.constants()]);
            replays.push(Span { steps, chunk, inputs: replay });
        }
        run.finish(new).map(|()| replays)
    }

    fn run_backward(
        &self,
        inputs: &[Value<'g>],
        spans: &[Span<'g>],
        new: &mut HashMap<NodeId, Value<'g>>,
    ) -> Result<()> {
        let [forward, looped] =
            [self.forward, self.backward].map(|node| node.as_loop().expect("it is a loop"));
        let mut run = Run::new(&looped, inputs, &self.results[1]);
        for Span { steps, chunk, inputs: replay } in spans.iter().rev() {
            let (changing, constants) = replay.split_at(forward.step.constants().start);
            let given = looped.step.slices().filter(|sequence| !self.replayed.contains_key(sequence));
            let given = given.map(|sequence| in_chunks(inputs[sequence], steps, *chunk));
            let sequences = changing.iter().copied().map(Ok).chain(given).collect::<Result<_>>()?;
            run.span(steps, *chunk, sequences, constants, |slices, constants| {
                let (changing, given) = slices.split_at(changing.len());
                let replay = Loop { steps: *chunk, ..Loop::clone(&forward) };
                let (replay, mut given) =
                    (replay.run(slices[0].graph(), &[changing, constants].concat())?, given.iter());
                let sequence = |index: usize| match self.replayed.get(&index) {
                    None => Ok(*given.next().expect("all others are given")),
                    Some((result, row)) => {
                        let shape = [&[*chunk], &looped.step.body().node(index).ty.shape[..]].concat();
                        replay.loop_result(result.clone())?.slice(0, *row..row + chunk)?.reshape(&shape)
                    }
                };
                looped.step.slices().map(sequence).collect()
            })?;
        }
        run.finish(new)
    }
}

/// Whether `value`, which starts at that row of a result, is only ever a sequence of a loop. Lists which ones.
fn only_feeds<'g>(
    value: Value<'g>,
    row: usize,
    looped: Value<'g>,
    readers: &HashMap<NodeId, Vec<Value<'g>>>,
    uses: &mut Vec<(usize, usize)>,
) -> bool {
    readers[&value.id()].iter().all(|&reader| match reader.node().op {
        // A root is its own reader.
        _ if reader.id() == value.id() => false,
        Op::Slice { axis: 0, start, step: 1 } => only_feeds(reader, row + start, looped, readers, uses),
        Op::Reshape if reader.shape().first() == value.shape().first() => {
            only_feeds(reader, row, looped, readers, uses)
        }
        Op::Loop(ref read) if reader.id() == looped.id() => {
            let places =
                reader.inputs().into_iter().enumerate().filter(|(_, input)| input.id() == value.id());
            uses.extend(places.map(|(place, _)| (place, row)));
            uses.iter().all(|(place, _)| read.step.slices().contains(place))
        }
        _ => false,
    })
}

fn in_chunks<'g>(sequence: Value<'g>, steps: &Range<usize>, chunk: usize) -> Result<Value<'g>> {
    sequence
        .slice(0, steps.clone())?
        .reshape(&[&[steps.len() / chunk, chunk], &sequence.shape()[1..]].concat())
}

/// A loop that is run one span after another.
struct Run<'a, 'g> {
    looped: &'a Loop,
    inputs: &'a [Value<'g>],
    /// The results that have a row for each step, each with its parts so far.
    stacked: Vec<(Value<'g>, Vec<Value<'g>>)>,
    finals: Vec<Value<'g>>,
    states: Vec<Value<'g>>,
}

impl<'a, 'g> Run<'a, 'g> {
    fn new(looped: &'a Loop, inputs: &'a [Value<'g>], results: &[Value<'g>]) -> Self {
        let (finals, stacked): (Vec<_>, Vec<_>) =
            results.iter().partition(|x| matches!(x.node().op, Op::Final(_)));
        let states = inputs[looped.step.states()].to_vec();
        let parts = |result: Value<'g>| match result.node().op {
            Op::History(state) => Vec::from_iter(states[state].insert_axis(0)),
            _ => Vec::new(),
        };
        let stacked = stacked.into_iter().map(|result| (result, parts(result))).collect();
        Self { looped, inputs, stacked, finals, states }
    }

    /// Adds a loop over chunks. `inner` makes a chunk's sequences from its slices of `sequences`, and from `constants`.
    fn span(
        &mut self,
        steps: &Range<usize>,
        chunk: usize,
        sequences: Vec<Value<'g>>,
        constants: &[Value<'g>],
        inner: impl for<'s> FnOnce(&[Value<'s>], &[Value<'s>]) -> Result<Vec<Value<'s>>>,
    ) -> Result<Value<'g>> {
        let (graph, own) = (Graph::default(), &self.inputs[self.looped.step.constants()]);
        let input = |ty: TensorType| graph.input(graph.size(), ty);
        let arguments = Arguments {
            slices: sequences.iter().map(|x| input(TensorType::new(x.dtype(), &x.shape()[1..]))).collect(),
            states: self.states.iter().map(|state| input(state.ty())).collect(),
            constants: own.iter().chain(constants).map(|constant| input(constant.ty())).collect(),
            time: input(Step::time_type()),
        };
        let (own_inside, others) = arguments.constants.split_at(own.len());
        let inputs = [&inner(&arguments.slices, others)?, &arguments.states, own_inside].concat();
        let node = Loop { steps: chunk, ..self.looped.clone() }.run(&graph, &inputs)?;
        let rows = |(result, _): &(Value<'g>, _)| {
            let first = usize::from(matches!(result.node().op, Op::History(_)) && !self.looped.reverse);
            node.loop_result(result.node().op.clone())?.slice(0, first..first + chunk)
        };
        let outputs = self.stacked.iter().map(rows).collect::<Result<Vec<_>>>()?;
        let next = (0..self.states.len()).map(|state| node.loop_result(Op::Final(state)));
        let step = Arc::new(Step::new(&arguments, &outputs, &next.collect::<Result<Vec<_>>>()?, &[])?);

        let outer = Loop { step, steps: steps.len() / chunk, ..self.looped.clone() };
        let outer =
            outer.run(self.states[0].graph(), &[&sequences, &self.states, own, constants].concat())?;
        let mut results = outer.loop_results()?;
        self.states = results.split_off(self.stacked.len());
        for ((_, parts), part) in self.stacked.iter_mut().zip(results) {
            let part = part.reshape(&[&[steps.len()], &part.shape()[2..]].concat())?;
            parts.insert(if self.looped.reverse { 0 } else { parts.len() }, part);
        }
        Ok(outer)
    }

    /// Notes the new equal of each result.
    fn finish(self, new: &mut HashMap<NodeId, Value<'g>>) -> Result<()> {
        for (result, parts) in self.stacked {
            new.insert(result.id(), Value::concat(&parts, 0)?);
        }
        for result in self.finals {
            let Op::Final(state) = result.node().op else { unreachable!("they were chosen so") };
            new.insert(result.id(), self.states[state]);
        }
        Ok(())
    }
}
