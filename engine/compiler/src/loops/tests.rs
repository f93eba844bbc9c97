//! Each body is run fused and unrolled, and the two must agree on every stack, sum and last state.

use ritornello_ir::graph::Op;
use ritornello_ir::kernel::{self, Work};
use ritornello_ir::{Array, DType, Graph, Reduction, Result, Scalar, Value, scan};

use super::LoopBuilder;
use super::body::MAX_DEPTH;
use crate::{evaluate, schedule};

const WIDTH: usize = 4;

/// What a body works with: the step, a `[1, batch, 2 * WIDTH]` slice and two `[1, batch, WIDTH]` states.
#[derive(Clone, Copy)]
struct StepBuilder<'g> {
    t: Value<'g>,
    x: Value<'g>,
    h: Value<'g>,
    c: Value<'g>,
    batch: usize,
}

/// Gives the next `h` and `c`, and then any other values of interest.
type Body = for<'g> fn(StepBuilder<'g>) -> Result<Vec<Value<'g>>>;

/// Arbitrary numbers, which depend on the seed and the shape alone.
fn numbers<'g>(graph: &'g Graph, seed: usize, shape: &[usize]) -> Value<'g> {
    let values = (0..shape.iter().product()).map(|index: usize| ((index * 7 + seed) as f64).sin().into());
    graph.literal(Array::from_scalars(DType::F64, shape, values).unwrap())
}

impl<'g> StepBuilder<'g> {
    fn weights(self, seed: usize, shape: &[usize]) -> Value<'g> {
        numbers(self.t.graph(), seed, shape)
    }

    fn project(self, value: Value<'g>, seed: usize, width: usize) -> Result<Value<'g>> {
        value.matmul(self.weights(seed, &[width, value.size(-1)?]).transpose()?)
    }
}

/// The stack and the sum of each value of the body, and then the last states.
fn fused(
    graph: &Graph,
    body: Body,
    steps: usize,
    batch: usize,
    reverse: bool,
) -> super::Result<Vec<Value<'_>>> {
    let mut looped = LoopBuilder::new(graph, steps, batch, reverse);
    let x = looped.slice_of(numbers(graph, 0, &[steps, 1, batch, 2 * WIDTH]))?;
    let [h, c] = [1, 2].map(|seed| looped.state(numbers(graph, seed, &[1, batch, WIDTH])));
    let values = body(StepBuilder { t: looped.step()?, x, h, c, batch })?;
    graph.take_error()?;
    looped.carry(h, values[0])?;
    looped.carry(c, values[1])?;
    let fused = looped.compile()?;
    let all = values.iter().flat_map(|&value| [fused.stack(value), fused.sum(value)]);
    all.chain([fused.last(h), fused.last(c)]).collect()
}

fn unrolled(graph: &Graph, body: Body, steps: usize, batch: usize, reverse: bool) -> Result<Vec<Value<'_>>> {
    let sequence = numbers(graph, 0, &[steps, batch, 2 * WIDTH]);
    let [mut h, mut c] = [1, 2].map(|seed| numbers(graph, seed, &[1, batch, WIDTH]));
    let mut by_step = vec![Vec::new(); steps];
    for t in (0..steps).map(|index| if reverse { steps - 1 - index } else { index }) {
        let x = sequence.slice(0, t..t + 1)?;
        by_step[t] = body(StepBuilder { t: graph.scalar(DType::I64, t as i64), x, h, c, batch })?;
        (h, c) = (by_step[t][0], by_step[t][1]);
    }
    let mut results = Vec::new();
    for index in 0..by_step[0].len() {
        let rows: Result<Vec<_>> = by_step.iter().map(|values| values[index].insert_axis(0)).collect();
        let stack = Value::concat(&rows?, 0)?;
        results.extend([stack, stack.sum(&[0])?.reshape(&stack.shape()[1..])?]);
    }
    Ok([results, vec![h, c]].concat())
}

fn host(value: Value<'_>) -> Vec<f64> {
    evaluate(value, &|_| None).unwrap().scalars().map(Scalar::to_f64).collect()
}

fn assert_agrees(body: Body) {
    for (steps, batch, reverse) in [(3, 2, false), (3, 4, true), (4, 1, false), (1, 3, true), (1, 1, false)] {
        let graph = Graph::default();
        let got = fused(&graph, body, steps, batch, reverse).unwrap();
        let want = unrolled(&graph, body, steps, batch, reverse).unwrap();
        for (index, (got, want)) in got.into_iter().zip(want).enumerate() {
            let place = format!("result {index} of {steps} steps and {batch} rows");
            assert_eq!(got.ty(), want.ty(), "{place}");
            let (got, want) = (host(got), host(want));
            let close = got.iter().zip(&want).all(|(a, b)| (a - b).abs() <= 1e-10 * (1.0 + b.abs()));
            assert!(close, "{place}: got {got:?}, want {want:?}");
        }
    }
}

/// The kernels that compute the chosen results of [`fused`].
fn kernels(body: Body, batch: usize, chosen: &[usize]) -> Vec<Work> {
    let graph = Graph::default();
    let results = fused(&graph, body, 5, batch, false).unwrap();
    let outputs: Vec<Value<'_>> = chosen.iter().map(|&index| results[index]).collect();
    let program = schedule(&graph, &outputs).unwrap();
    program.setup.into_iter().chain(program.kernels).map(|kernel| kernel.work).collect()
}

fn only_scan(kernels: &[Work]) -> &kernel::Scan {
    let mut scans =
        kernels.iter().filter_map(|work| if let Work::Scan(scan) = work { Some(scan) } else { None });
    let scan = scans.next().unwrap();
    assert!(scans.next().is_none());
    scan
}

/// The number of terms in each product of a cell.
fn terms(cell: &scan::Cell) -> Vec<usize> {
    let products = cell.nodes.iter().filter(|node| matches!(node.op, scan::Op::Product(_)));
    products.map(|node| node.op.inputs().len()).collect()
}

/// The inner size of each large product.
fn inner_sizes(kernels: &[Work]) -> Vec<usize> {
    let inner =
        |work: &Work| if let Work::MatMul(product) = work { Some(product.lhs.layout.shape[2]) } else { None };
    kernels.iter().filter_map(inner).collect()
}

/// Why the loop is no scan.
fn refusal(body: Body) -> String {
    let graph = Graph::default();
    graph.set_origin("the culprit".into());
    let program = schedule(&graph, &fused(&graph, body, 3, 2, false).unwrap()).unwrap();
    let reason = |kernel: &kernel::Kernel| {
        if let Work::Loop(x) = &kernel.work { Some(x.reason.to_string()) } else { None }
    };
    program.setup.iter().chain(&program.kernels).find_map(reason).unwrap_or_else(|| "fused".into())
}

/// An LSTM with one product over the input and the state. It also gives something like a weight's gradient.
fn joined_lstm(s: StepBuilder<'_>) -> Result<Vec<Value<'_>>> {
    let joined = Value::concat(&[s.x, s.h], 2)?;
    let gates = s.project(joined, 3, 4 * WIDTH)? + s.weights(4, &[4 * WIDTH]);
    let [i, f, o, g] = gates.chunks(2)?;
    let c = f.sigmoid() * s.c + i.sigmoid() * g.tanh();
    let live = s.t.lt(s.t.graph().positions(&[s.batch, 1])? + 1);
    let outer = gates.flatten_at(2)?.transpose()?.matmul(s.h.flatten_at(2)?)?;
    Ok(vec![live.select(o.sigmoid() * c.tanh(), s.h), c, outer, gates, gates.sum(&[1])?, s.c, joined])
}

fn normalised(s: StepBuilder<'_>) -> Result<Vec<Value<'_>>> {
    let gates = s.project(s.h, 3, 2 * WIDTH)? + s.x;
    let mean = gates.mean(&[2])?;
    let deviation = ((gates - mean).pow(2).mean(&[2])? + s.x.abs().mean(&[2])?).sqrt();
    let [a, b] = ((gates - mean) / deviation).chunks(2)?;
    Ok(vec![a.tanh() * s.c, b.sigmoid(), deviation, mean])
}

fn three_products(s: StepBuilder<'_>) -> Result<Vec<Value<'_>>> {
    let first = s.project(s.h.tanh(), 3, WIDTH)?;
    let h = s.h + first + s.c + s.project(s.c, 4, WIDTH)? + s.project(s.h * s.c, 5, WIDTH)?;
    Ok(vec![h.sin(), s.c.cos(), first])
}

#[test]
fn the_input_part_of_a_product_is_hoisted_whole() {
    assert_agrees(joined_lstm);
    let kernels = kernels(joined_lstm, 3, &[0]);
    assert_eq!(terms(&only_scan(&kernels).cell), [1; 4]);
    assert_eq!(inner_sizes(&kernels), [2 * WIDTH]);
}

#[test]
fn a_sum_of_outer_products_is_one_product_after_the_scan() {
    for batch in [1, 3] {
        assert_eq!(inner_sizes(&kernels(joined_lstm, batch, &[5])), [2 * WIDTH, 5 * batch]);
    }
}

#[test]
fn a_last_state_alone_stores_no_steps() {
    let kernels = kernels(joined_lstm, 3, &[14]);
    assert_eq!((only_scan(&kernels).stores.len(), only_scan(&kernels).finals.len()), (0, 1));
}

#[test]
fn a_sum_of_elementwise_work_stores_no_steps() {
    let kernels = kernels(joined_lstm, 3, &[9]);
    assert_eq!((only_scan(&kernels).stores.len(), only_scan(&kernels).finals.len()), (0, 4));
}

#[test]
fn a_piece_is_stored_once_for_itself_and_for_the_whole() {
    let body: Body = |s| {
        let (h, c) = (s.h.sin(), s.c.cos());
        Ok(vec![h, c, Value::concat(&[h, c], 2)?, h.flatten_at(2)?.transpose()?.matmul(s.x.flatten_at(2)?)?])
    };
    let kernels = kernels(body, 3, &[4, 7]);
    assert_eq!((kernels.len(), only_scan(&kernels).stores.len()), (2, 2));
}

#[test]
fn the_cell_is_the_same_for_any_batch() {
    let cell = |batch| only_scan(&kernels(joined_lstm, batch, &[0])).cell.clone();
    assert_eq!(cell(1), cell(WIDTH));
}

#[test]
fn reductions_are_shared_by_the_pieces_and_repeated_without_an_exchange() {
    assert_agrees(normalised);
    let kernels = kernels(normalised, 3, &[0]);
    let cell = &only_scan(&kernels).cell;
    assert_eq!(cell.nodes.iter().filter(|node| matches!(node.op, scan::Op::Reduce(..))).count(), 2);
    assert!(cell.nodes.iter().all(|node| node.width == WIDTH));
}

#[test]
fn products_that_are_added_up_become_one() {
    assert_agrees(three_products);
    assert_eq!(terms(&only_scan(&kernels(three_products, 3, &[0])).cell), [3]);
}

#[test]
fn columns_that_no_state_needs_are_computed_afterwards() {
    let body: Body = |s| {
        let parts = s.project(Value::concat(&[s.h, s.c], 2)?, 3, WIDTH + 3)?.split(2, &[3, WIDTH])?;
        Ok(vec![parts[1].tanh(), s.h, parts[0], parts[0].sum(&[2])?])
    };
    assert_agrees(body);
    let kernels = kernels(body, 3, &[4]);
    assert_eq!((terms(&only_scan(&kernels).cell), inner_sizes(&kernels)), (vec![2], vec![2 * WIDTH]));
}

#[test]
fn states_may_swap_shift_stay_or_ignore_the_past() {
    assert_agrees(|s| Ok(vec![s.c, s.h, s.h]));
    assert_agrees(|s| Ok(vec![Value::concat(&[s.x.slice(2, 0..1)?, s.h.slice(2, 0..WIDTH - 1)?], 2)?, s.c]));
    assert_agrees(|s| Ok(vec![s.x.tanh().slice(2, 1..1 + WIDTH)?, s.c.full_like(2), s.h * s.c]));
}

#[test]
fn rows_may_be_rearranged_within_themselves() {
    assert_agrees(|s| {
        let square = s.h.reshape(&[s.batch, 2, 2])?;
        let twice = Value::concat(&[square.transpose()?, square.flip(2)?], 2)?;
        let repeated = s.c.slice(2, 1..3)?.reshape(&[s.batch, 1, 2])?.broadcast_to(&[s.batch, 2, 2])?;
        let next = [twice.strided_slice(2, 0, 2, 3)?.sin(), repeated + square];
        next.iter().map(|value| value.reshape(&s.h.shape())).collect()
    });
}

#[test]
fn groups_of_a_row_have_their_own_products_and_reductions() {
    assert_agrees(|s| {
        let heads = s.project(s.h.reshape(&[s.batch, 2, 2])?, 3, 2)?;
        let h = heads - heads.reduce(Reduction::Max, &[2])? + heads.sum(&[1])?.sin();
        let cube = (s.x * Value::concat(&[s.h, s.c], 2)?).reshape(&[s.batch, 2, 2, 2])?;
        let c = cube.sum(&[1, 3])?.reshape(&[s.batch, 1, 2])? * heads;
        Ok(vec![h.reshape(&s.h.shape())?.tanh(), c.reshape(&s.h.shape())?.tanh()])
    });
}

#[test]
fn weights_may_be_on_the_left_or_differ_from_head_to_head() {
    assert_agrees(|s| {
        let columns = s.weights(3, &[WIDTH, WIDTH]).matmul(s.h.flatten_at(2)?.transpose()?)?;
        let h = (columns + s.weights(4, &[WIDTH, 1])).tanh().transpose()?;
        let heads = s.c.reshape(&[s.batch, 2, 2])?.permute(&[1, 0, 2])?;
        let c = (heads.matmul(s.weights(5, &[2, 2, 2]))?.sin() * heads).permute(&[1, 0, 2])?;
        Ok(vec![h.reshape(&s.h.shape())?, c.reshape(&s.h.shape())?, columns, heads])
    });
}

#[test]
fn one_column_may_gate_a_whole_row() {
    assert_agrees(|s| Ok(vec![s.project(s.h, 3, 1)?.sigmoid() * s.c, s.h + s.c.slice(2, 2..3)?]));
}

#[test]
fn anything_goes_outside_the_recurrence() {
    assert_agrees(|s| {
        let graph = s.t.graph();
        let indices = (graph.positions(&[s.batch])? + s.t) % 3;
        let table = s.weights(3, &[3, WIDTH]);
        let h = s.h * table.gather(0, indices)? + s.x.mean(&[1])?.slice(2, 0..WIDTH)?;
        let rows = h.flatten_at(2)?;
        let grouped = s.x.reshape(&[s.batch, 2, WIDTH])?.matmul(rows.insert_axis(2)?)?;
        let scattered = table.scatter_add(0, indices, rows)?;
        let on_the_left = table.matmul(rows.transpose()?)?;
        Ok(vec![h, s.c, grouped, scattered, on_the_left * 3, h.gather(2, indices)?, -h.sum(&[1, 2])?, table])
    });
}

#[test]
fn no_steps_or_no_rows_need_no_scan() {
    for (steps, batch) in [(0, 2), (3, 0)] {
        let graph = Graph::default();
        let results = fused(&graph, joined_lstm, steps, batch, false).unwrap();
        assert_eq!(results[0].shape()[..], [steps, 1, batch, WIDTH]);
        assert_eq!(host(results[5]), [0.0; 4 * WIDTH * WIDTH]);
        assert_eq!(host(results[14]), host(numbers(&graph, 1, &[1, batch, WIDTH])));
        assert!((0..graph.size()).all(|id| !matches!(graph.value(id).node().op, Op::Scan(_))));
    }
}

#[test]
fn a_requirement_holds_for_every_step() {
    let graph = Graph::default();
    let body: Body = |s| s.t.graph().require(s.t.lt(2), s.t, "late").map(|()| vec![s.h, s.c]);
    fused(&graph, body, 3, 2, false).unwrap();
    let [requirement] = graph.requirements()[..] else { panic!("expected one requirement") };
    assert_eq!(host(requirement.input(0)), [1.0, 1.0, 0.0]);
}

#[test]
fn a_state_is_not_rounded_on_its_way_to_the_next_step() {
    let graph = Graph::default();
    let mut looped = LoopBuilder::new(&graph, 8, 1, false);
    let total = looped.state(graph.full(DType::F16, &[1, 1], 2048).unwrap());
    looped.carry(total, (total.cast(DType::F32) + 0.5).cast(DType::F16)).unwrap();
    assert_eq!(host(looped.compile().unwrap().last(total).unwrap()), [2052.0]);
}

#[test]
fn a_refusal_names_the_operator_and_the_reason() {
    let mixing: [Body; 3] = [
        |s| Ok(vec![s.h - s.h.mean(&[1])?, s.c]),
        |s| Ok(vec![s.h.flip(1)?, s.c]),
        |s| Ok(vec![s.h.transpose()?.reshape(&s.h.shape())?, s.c]),
    ];
    for reason in mixing.map(refusal) {
        assert!(reason.starts_with("the culprit mixes the rows of the batch"), "{reason}");
    }
    let attends: Body = |s| Ok(vec![s.h.matmul(s.x.reshape(&[WIDTH, WIDTH])?)?, s.c]);
    assert!(refusal(attends).contains("not the same for every step"));
    let shuffles: Body = |s| Ok(vec![s.project(s.project(s.h, 3, 100)?.flip(2)?, 4, WIDTH)?, s.c]);
    assert!(refusal(shuffles).contains("more than 64 pieces"));
}

#[test]
fn long_chains_are_fused_or_refused_without_overflowing_the_stack() {
    fn chain(s: StepBuilder<'_>, length: usize) -> Result<Vec<Value<'_>>> {
        let long = (0..length).fold(s.x, |value, _| value.sin());
        Ok(vec![s.h + long.slice(2, 0..WIDTH)?, s.c, long])
    }
    assert_eq!(refusal(|s| chain(s, MAX_DEPTH - 3)), "fused");
    assert!(refusal(|s| chain(s, 100 * MAX_DEPTH)).contains("a chain of more than"));
}
