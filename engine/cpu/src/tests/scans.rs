use std::hint::black_box;

use ritornello_compiler::loops::LoopBuilder;
use ritornello_core::{Error, Result};
use ritornello_ir::{Array, DType, Reduction, Value};

use super::{Case, FLOATS};
use crate::InstructionSet;

/// What a cell works with: a `[batch, 4 * width]` slice, a `[batch, 1]` mask and two `[batch, width]` states.
#[derive(Clone, Copy)]
struct StepBuilder<'g> {
    case: &'g Case,
    x: Value<'g>,
    active: Value<'g>,
    h: Value<'g>,
    c: Value<'g>,
    width: usize,
}

/// Gives the next `h` and `c`, and then anything else to store.
type Cell = for<'g> fn(StepBuilder<'g>) -> Result<Vec<Value<'g>>>;

impl<'g> StepBuilder<'g> {
    fn project(self, vector: Value<'g>, width: usize) -> Result<Value<'g>> {
        let depth = vector.size(1)?;
        let weights = self.case.random(vector.dtype(), &[width, depth], (depth as f64).sqrt().recip());
        Ok(vector.matmul(weights.transpose()?)?)
    }
}

fn lstm(step: StepBuilder<'_>) -> Result<Vec<Value<'_>>> {
    let [i, f, o, g] = (step.x + step.project(step.h, 4 * step.width)?).chunks(1)?;
    let c = f.sigmoid() * step.c + i.sigmoid() * g.tanh();
    Ok(vec![step.active.select(o.sigmoid() * c.tanh(), step.h), step.active.select(c, step.c), i, g.tanh()])
}

/// Three stages, a value that outlives two of them, a bottleneck, and reductions.
fn deep(step: StepBuilder<'_>) -> Result<Vec<Value<'_>>> {
    let [a, b, ..] = step.x.chunks::<4>(1)?;
    let reset = (a + step.project(step.h, step.width)?).sigmoid();
    let narrow = step.project(reset * step.h, 3)?.tanh();
    let wide = step.project(narrow, step.width)? + b;
    let centred = wide - wide.mean(&[1])? + narrow.reduce(Reduction::Max, &[1])?;
    Ok(vec![(reset * centred).tanh(), step.h, reset.gt(0.0), narrow])
}

/// The shape of a backward step: several vectors meet one matrix, whose product is the next state.
fn gathering(step: StepBuilder<'_>) -> Result<Vec<Value<'_>>> {
    let [a, b, ..] = step.x.chunks::<4>(1)?;
    let gates = Value::concat(&[a * step.h, (b + step.c).tanh(), step.h, step.c * 0.5], 1)?;
    Ok(vec![step.project(gates, step.width)?, step.c, gates])
}

fn without_products(step: StepBuilder<'_>) -> Result<Vec<Value<'_>>> {
    Ok(vec![step.c * step.x.slice(1, 0..step.width)? + 0.25, step.h])
}

fn fuse(
    case: &Case,
    cell: Cell,
    dtype: DType,
    [steps, batch, width]: [usize; 3],
    reverse: bool,
) -> Result<Vec<Value<'_>>> {
    let mut looped = LoopBuilder::new(&case.graph, steps, batch, reverse);
    let x = looped.slice_of(case.random(dtype, &[steps, batch, 4 * width], 1.0))?;
    let active = looped.slice_of(case.random(DType::F32, &[steps, batch, 1], 1.0).lt(0.6))?;
    let [h, c] = [batch, 1].map(|rows| case.random(dtype, &[rows, width], 1.0).broadcast_to(&[batch, width]));
    let (h, c) = (looped.state(h?), looped.state(c?));
    let values = cell(StepBuilder { case, x, active, h, c, width })?;
    looped.carry(h, values[0])?;
    looped.carry(c, values[1])?;
    let fused = looped.compile().map_err(Error::invalid)?;
    let results = values.iter().map(|&value| fused.stack(value)).chain([fused.last(h), fused.last(c)]);
    results.map(|result| result.map_err(Error::invalid)).collect()
}

#[test]
fn cells_of_every_type_and_size_agree_with_the_definition() -> Result<()> {
    for cell in [lstm, deep, gathering, without_products] {
        for dtype in FLOATS {
            for (sizes, reverse) in
                [([1, 1, 1], false), ([4, 1, 19], true), ([3, 5, 8], false), ([2, 14, 3], true)]
            {
                let case = Case::default();
                case.check(
                    &fuse(&case, cell, dtype, sizes, reverse)?,
                    if dtype.is_half() { 4.0 } else { 16.0 },
                )?;
            }
        }
        let case = Case::default();
        case.check(&fuse(&case, cell, DType::F32, [2, 35, 33], false)?, 16.0)?;
    }
    Ok(())
}

#[test]
fn the_gates_of_a_cell_are_one_product() -> Result<()> {
    let case = Case::default();
    let loaded =
        case.load(&fuse(&case, lstm, DType::F16, [2, 1, 16], false)?[..1], InstructionSet::best(), 1)?;
    let scan = loaded.executable.describe().into_iter().find(|report| report.method == "simd").unwrap();
    assert!(scan.detail.starts_with("products: [f16[16, 64]],"), "{}", scan.detail);
    Ok(())
}

#[test]
fn threads_do_not_change_a_loop() -> Result<()> {
    for (sizes, split) in [([40, 19, 32], "threads: 3 by rows"), ([16, 2, 160], "threads: 3 by columns")] {
        let case = Case::default();
        assert!(case.check_threads(&fuse(&case, lstm, DType::F32, sizes, false)?)?.contains(split));
    }
    Ok(())
}

#[test]
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
fn denormals_are_flushed_inside_a_loop_and_only_there() -> Result<()> {
    let case = Case::default();
    let mut looped = LoopBuilder::new(&case.graph, 130, 1, false);
    let state = looped.state(case.input(Array::new(&[1, 1], &[1.0f32])?));
    looped.carry(state, state * 0.5)?;
    let last = looped.compile().and_then(|fused| fused.last(state)).map_err(Error::invalid)?;
    assert_eq!(case.load(&[last], InstructionSet::best(), 1)?.run()?[0].values::<f32>()?[0].to_bits(), 0);
    assert_ne!((black_box(f32::MIN_POSITIVE) / 2.0).to_bits(), 0);
    Ok(())
}
