//! Runs generated kernels on the host, in `f64`, so that layouts of every kind are checked without a GPU.

use ritornello_compiler::tile::of_step;
use ritornello_core::Result;
use ritornello_ir::kernel::{Reduce, Window, Work};
use ritornello_ir::{Array, DType, Scalar};

use super::super::analysis::{Analysis, Mode};
use super::super::routes::Routes;
use super::super::search::Walk;
use super::super::{Plan, alignment, cost, source};
use super::steps::{self, Extent};
use crate::Limits;
use crate::driver::Launch;
use crate::kernels::SCRATCH;
use crate::testing::{HostKernels, Problem, assert_close};

#[test]
fn any_layout_gives_the_results_of_the_definition() -> Result<()> {
    let cases = std::env::var("RITO_TILE_LAYOUTS").map_or(30, |count| count.parse().unwrap());
    for case in 0..cases {
        let (keys, values) = [(8, 16), (5, 6), (12, 4)][case % 3];
        let extent = Extent {
            dtype: DType::F64,
            steps: 4 + case / 8 % 2,
            batch: 3,
            keys,
            values,
            reverse: case % 5 < 2,
        };
        check(steps::ALL[case % steps::ALL.len()], extent, case as u64)?;
    }
    Ok(())
}

fn check(step: &str, extent: Extent, seed: u64) -> Result<()> {
    let problem = Problem::default();
    let (looped, inputs) = steps::looped(&problem, step, extent)?;
    let (step, steps) = (looped.step.clone(), looped.steps);
    let results = looped.run(&problem.graph, &inputs)?.loop_results()?;
    let arrays = inputs
        .iter()
        .chain(&results)
        .map(|&value| Ok(problem.expected(value)?))
        .collect::<Result<Vec<_>>>()?;

    // A buffer for each window. The results' hold NaN at first.
    let (mut buffers, mut windows) = (Vec::new(), Vec::new());
    for (buffer, array) in arrays.iter().enumerate() {
        let result = buffer.checked_sub(inputs.len());
        let bytes = array.bytes().len();
        let mut window =
            Window { buffer, is_constant: step.constants().contains(&buffer), ..Window::default() };
        if step.slices().contains(&buffer) || result.is_some_and(|index| index < step.outputs().len()) {
            window.stride = (bytes / steps) as isize * if extent.reverse { -1 } else { 1 };
            window.offset = if extent.reverse { bytes - bytes / steps } else { 0 };
        } else {
            window.alternates = !window.is_constant;
        }
        buffers.push(if result.is_some() { vec![0xff; bytes] } else { array.bytes().to_vec() });
        windows.push(window);
    }

    let tile = of_step(&step, &Vec::from_iter(step.body().results()), &[]).unwrap();
    let mode = Mode { rereads: seed % 2 == 1, ..Mode::default() };
    let analysis = Analysis::new(&tile, &windows, mode);
    let mut walk = Walk { analysis: &analysis, draws: seed << 32 };
    let layout = (0..40).fold(walk.start(), |layout, _| walk.moved(&layout));
    let estimate = cost::Estimate { chunk: 2, ..cost::estimate(&analysis, &layout, &Limits::h100()) };
    let (routes, plan) = (Routes::new(&analysis, &layout, steps), Plan { mode, layout, estimate });
    let mut scratch = vec![f64::NAN; routes.scratch_bytes / size_of::<f64>()];
    let starts: Vec<_> = buffers.iter_mut().map(|buffer| buffer.as_mut_ptr() as usize).collect();
    let parts = scratch.as_mut_ptr() as usize;
    let start = |window: &Window| {
        window.offset + if window.buffer == SCRATCH { parts } else { starts[window.buffer] }
    };
    let alignments: Vec<_> = routes.windows.iter().map(|window| alignment(start(window), window)).collect();
    let parameters: Vec<_> = routes.parameters(&tile, steps, start).collect();
    let (source, shared_bytes) = source::generate(&analysis, &plan, &alignments);
    let launch = Launch { shared_bytes, ..Launch::new(plan.layout.blocks(), plan.layout.threads()) };
    // SAFETY: the parameters point into buffers of the windows' sizes.
    unsafe { HostKernels::new(&[("tile", source)]).launch(0, &launch, &parameters) };

    let got =
        arrays.iter().zip(&buffers).map(|(like, bytes)| Array::from_bytes(like.dtype(), like.shape(), bytes));
    let mut got = got.collect::<ritornello_ir::Result<Vec<_>>>()?;
    for finisher in &routes.finishers {
        let Work::Reduce(Reduce { formula, reduction, output, .. }) = finisher else { unreachable!() };
        let (at, like) = (&formula.loads().next().unwrap().layout, &arrays[output.buffer - 1]);
        let element = |index| match scratch[at.position(index)] {
            value if like.dtype().is_float() => Scalar::Float(value),
            value => Scalar::Int(value.to_bits() as i64),
        };
        let terms: Vec<_> = (0..at.count()).map(element).collect();
        let combine = |a, b| reduction.function().evaluate(&[a, b]);
        let totals: Vec<_> =
            terms.chunks(at.shape[2]).filter_map(|parts| parts.iter().copied().reduce(combine)).collect();
        got[output.buffer - 1] = Array::from_scalars(like.dtype(), like.shape(), totals.into_iter())?;
    }
    assert_close(&got, &arrays, &format!("case {seed}, {:?}", plan.layout));
    Ok(())
}
