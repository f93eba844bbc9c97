//! Cells with a matrix state, in many spellings.

use std::sync::Arc;

use ritornello_compiler::autodiff::Recording;
use ritornello_compiler::steps::{Masks, masked, without_transitions};
use ritornello_ir::graph::{Arguments, Loop, Step};
use ritornello_ir::{Array, DType, Graph, Result, Scalar, TensorType, Value};

use crate::Problem;

/// What a step reads: columns `[batch, heads, keys, 1]`, rows `[batch, heads, 1, values]` and numbers.
#[derive(Clone, Copy)]
pub struct Inputs<'g> {
    pub query: Value<'g>,
    pub key: Value<'g>,
    pub other_key: Value<'g>,
    /// From 0 to 1, and sometimes exactly those or next to nothing.
    pub decay: Value<'g>,
    pub value: Value<'g>,
    pub rate: Value<'g>,
}

/// From the inputs, a matrix and a column that are carried, to the output and the next states.
pub type Cell = for<'g> fn(Inputs<'g>, Value<'g>, Value<'g>) -> Result<[Value<'g>; 3]>;

#[derive(Clone, Copy)]
pub struct Extent {
    pub dtype: DType,
    pub steps: usize,
    pub batch: usize,
    pub heads: usize,
    pub keys: usize,
    pub values: usize,
    pub reverse: bool,
    /// Whether the state is values by keys.
    pub is_transposed: bool,
    pub storage: Storage,
    pub masks: Masks,
}

/// Two spans, of which the second is ragged, and two ragged tiles of keys.
pub const SMALL: Extent = Extent {
    dtype: DType::F32,
    steps: 37,
    batch: 2,
    heads: 1,
    keys: 20,
    values: 6,
    reverse: false,
    is_transposed: false,
    storage: Storage::HeadsFirst,
    masks: Masks { live: false, reset: false },
};

/// How the matrices of a row are carried from step to step.
#[derive(Clone, Copy)]
pub enum Storage {
    HeadsFirst,
    HeadsBetween,
    Flat,
}

fn read<'g>(probe: Value<'g>, state: Value<'g>) -> Result<Value<'g>> {
    (probe * state).sum(&[2])
}

pub fn gated_attention<'g>(x: Inputs<'g>, state: Value<'g>, column: Value<'g>) -> Result<[Value<'g>; 3]> {
    let state = x.decay * state + x.key * x.value;
    Ok([read(x.query, state)?, state, column])
}

pub fn gated_delta<'g>(x: Inputs<'g>, state: Value<'g>, column: Value<'g>) -> Result<[Value<'g>; 3]> {
    let state = state * x.decay.slice(2, 0..1)?;
    let state = state + x.key.matmul(x.rate * (x.value - x.key.transpose()?.matmul(state)?))?;
    Ok([x.query.transpose()?.matmul(state)?, state, column])
}

/// It forgets so slowly that the first state still shows after a thousand steps.
pub fn slow_delta<'g>(x: Inputs<'g>, state: Value<'g>, column: Value<'g>) -> Result<[Value<'g>; 3]> {
    gated_delta(Inputs { decay: 1.0 - x.decay / 200, rate: x.rate / 50, ..x }, state, column)
}

/// Two writes, and the keys along the state's last axis.
pub fn transposed_rwkv<'g>(x: Inputs<'g>, state: Value<'g>, column: Value<'g>) -> Result<[Value<'g>; 3]> {
    let erased = state.matmul(x.other_key)?.matmul((x.other_key * x.rate).transpose()?)?;
    let state = state * x.decay.transpose()? - erased + (x.key * x.value).transpose()?;
    Ok([state.matmul(x.query)?.transpose()?, state, column])
}

/// The second write reads the first, and neither is linear in its read.
pub fn two_bent_deltas<'g>(x: Inputs<'g>, state: Value<'g>, column: Value<'g>) -> Result<[Value<'g>; 3]> {
    let state = state + x.key * (x.value - read(x.key, state)?.tanh());
    let state = state - x.other_key * (x.value * read(x.other_key, state)?).sin() / (x.rate + 2);
    Ok([read(x.query, state)?, state, column])
}

/// Two reads in one product, and two writes in another.
pub fn block_delta<'g>(x: Inputs<'g>, state: Value<'g>, column: Value<'g>) -> Result<[Value<'g>; 3]> {
    let keys = Value::concat(&[x.key, x.other_key], 3)?;
    let next = x.decay * state + keys.matmul(x.value - keys.transpose()?.matmul(state)?)?;
    Ok([read(x.query, state)?, next, column])
}

/// The delta rule with a decay for each row, as papers write it.
pub fn transition<'g>(x: Inputs<'g>, state: Value<'g>, column: Value<'g>) -> Result<[Value<'g>; 3]> {
    let is_diagonal = x.key.positions_along(2)?.eq(x.key.positions_along(2)?.transpose()?);
    let erase = is_diagonal.cast(DType::F32) - x.rate * x.key.matmul(x.key.transpose()?)?;
    let state = erase.matmul(is_diagonal.select(x.decay, 0))?.matmul(state)? + x.key * x.value;
    Ok([read(x.query, state)?, state, column])
}

/// More writes and reads than share a pass over the state on a CPU.
pub fn three_deltas<'g>(x: Inputs<'g>, mut state: Value<'g>, column: Value<'g>) -> Result<[Value<'g>; 3]> {
    for key in [x.key, x.other_key, x.key * x.decay] {
        state = state + key * (x.value - x.rate * read(key, state)?);
    }
    Ok([read(x.query, state)?, x.decay * state, column])
}

/// The output sees the new write scaled, so the gradient of that scale sums a matrix that has no state in it.
pub fn with_bonus<'g>(x: Inputs<'g>, state: Value<'g>, column: Value<'g>) -> Result<[Value<'g>; 3]> {
    let new = x.key * x.value;
    Ok([read(x.query, x.other_key * new + state)?, x.decay * state + new, column])
}

/// A mask says which rows are overwritten.
pub fn overwriting<'g>(x: Inputs<'g>, state: Value<'g>, column: Value<'g>) -> Result<[Value<'g>; 3]> {
    let state = x.decay.lt(0.92).select(x.key * x.value, state);
    Ok([read(x.query, state)?, state, column])
}

/// The column scales the keys, and normalises the output.
pub fn normalised<'g>(x: Inputs<'g>, state: Value<'g>, column: Value<'g>) -> Result<[Value<'g>; 3]> {
    let column = x.decay * column + x.key;
    let state = x.decay * state + column.sin() * x.value;
    Ok([read(x.query, state)? / (read(x.query, column)?.abs() + 1), state, column])
}

/// The read is along the axis that does not decay.
pub fn slots<'g>(x: Inputs<'g>, state: Value<'g>, column: Value<'g>) -> Result<[Value<'g>; 3]> {
    let state = x.decay * state + (1.0 - x.decay) * x.value;
    Ok([(state * x.value.cos()).sum(&[3])?, state, column])
}

/// The results of a cell's loop, and then the gradients of all its inputs if those are wanted.
pub fn results<'g>(
    problem: &'g Problem,
    cell: Cell,
    extent: Extent,
    with_gradients: bool,
) -> Result<Vec<Value<'g>>> {
    let Extent { dtype, steps, batch, heads, keys, values, reverse, is_transposed, storage, masks } = extent;
    let matrix = if is_transposed { [values, keys] } else { [keys, values] };
    let [column, row, number, matrix] =
        [[keys, 1], [1, values], [1, 1], matrix].map(|[m, n]| [batch, heads, m, n]);
    let (order, stored) = match storage {
        Storage::HeadsFirst => ([0, 1, 2, 3], matrix),
        Storage::HeadsBetween => ([0, 2, 1, 3], [batch, matrix[2], heads, matrix[3]]),
        Storage::Flat => ([0, 1, 2, 3], [batch, 1, 1, heads * keys * values]),
    };
    let graph = Graph::default();
    let input = |dtype, shape: [usize; 4]| graph.input(graph.size(), TensorType::new(dtype, &shape));
    let arguments = Arguments {
        slices: [column, column, column, column, row, number].map(|shape| input(dtype, shape)).into(),
        states: [stored, column].map(|shape| input(DType::F32, shape)).into(),
        constants: vec![graph.input(graph.size(), TensorType::new(DType::F32, &[heads, 1, 1]))],
        time: graph.input(graph.size(), Step::time_type()),
    };
    let [query, key, other_key, decay, value, rate] =
        std::array::from_fn(|x| arguments.slices[x].cast(DType::F32));
    // A row that has ended reads zeros, of which this makes NaN.
    let value = value * (rate / rate.abs()) * (arguments.constants[0] + 1);
    let inputs = Inputs { query, key, other_key, decay, value, rate };
    let state = arguments.states[0].permute(&order)?.reshape(&matrix)?;
    let [y, state, column] = cell(inputs, state, arguments.states[1])?;
    let next = [state.permute(&order)?.reshape(&stored)?, column];
    let mut step = Step::new(&arguments, &[y.cast(dtype)], &next, &[])?;
    if masks != Masks::default() {
        step = masked(&step, batch, masks)?;
    }

    let looped = Loop::new(Arc::new(without_transitions(step)?), steps, batch, reverse);
    let given = |ty: &TensorType, element: &dyn Fn(usize) -> f64| {
        Array::from_scalars(ty.dtype, &ty.shape, (0..ty.count()).map(|index| Scalar::Float(element(index))))
    };
    let mut inputs = Vec::new();
    for (index, ty) in looped.input_types()?.iter().enumerate() {
        let is_live = |at: usize| at / batch + 7 * (at % batch) < steps;
        inputs.push(match index {
            3 => problem.input(given(ty, &|at| {
                [0.0, 1.0, 1e-20].get(at * 7 % 97).map_or(0.99 - (at % 5) as f64 / 50.0, |&x| x)
            })?),
            5 => problem.input(given(ty, &|at| 0.3 + (at % 7) as f64 / 10.0)?),
            6 if masks.live => problem.input(given(ty, &|at| is_live(at).into())?),
            _ if ty.dtype == DType::Bool => problem.input(given(ty, &|at| (at % 23 == 9).into())?),
            _ => problem.random(ty.dtype, &ty.shape, (keys as f64).sqrt().recip()),
        });
    }
    let results = looped.clone().run(&problem.graph, &inputs)?.loop_results()?;
    if !with_gradients {
        return Ok(results);
    }
    let mut recording = Recording::new(&problem.graph);
    let inputs: Vec<_> = inputs.into_iter().map(|input| recording.argument(input)).collect();
    let with_cotangent = |result: Value<'g>| (result, problem.random(result.dtype(), &result.shape(), 1.0));
    let recorded = looped.run(&problem.graph, &inputs)?.loop_results()?.into_iter().map(with_cotangent);
    let gradients = recording.gradients(&Vec::from_iter(recorded))?;
    Ok(results.into_iter().chain(gradients.into_iter().filter(|x| x.dtype().is_float())).collect())
}
