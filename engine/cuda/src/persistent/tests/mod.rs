//! Every schedule against the plain definition, and the generated source against the compiler.

mod nets;
mod snapshots;
mod survey;

use ritornello_core::device::Device;
use ritornello_ir::DType::{self, BF16, F16, F32};
use ritornello_ir::kernel::{Scan, Work};
use ritornello_ir::scan::Op;
use ritornello_ir::{Function, Value};

use super::analysis::Analysis;
use super::tiling::{Choice, Tiling};
use super::{Kernels, Persistent, search, source};
use crate::Schedule::{self, Block, Cluster, Grid};
use crate::kernels::{Frame, Prepared, in_parallel};
use crate::testing::cells::{self, Extent, MakeLoop};
use crate::testing::{self, Problem};
use crate::{Architecture, Cuda, CudaOptions, Limits};

fn extent(dtype: DType, [steps, batch, width]: [usize; 3]) -> Extent {
    Extent { dtype, steps, batch, width, reverse: width % 2 == 1 }
}

fn scan_of(cell: MakeLoop, extent: Extent) -> Scan {
    let problem = Problem::default();
    let kernels = problem.program(&cell(&problem, extent)).unwrap().kernels;
    kernels
        .into_iter()
        .find_map(|kernel| if let Work::Scan(scan) = kernel.work { Some(scan) } else { None })
        .unwrap()
}

fn best_source(scan: &Scan, limits: &Limits, only: Option<Schedule>) -> String {
    let analysis = Analysis::of(scan, false).unwrap();
    source::generate(&analysis, &search::tilings(&analysis, limits, only)[0].0)
}

#[test]
fn every_schedule_compiles_for_ampere_and_hopper() {
    if !testing::has_nvrtc() {
        return;
    }
    let (ampere, hopper) = (Limits::a100(), Limits::h100());
    let targets = [(&ampere, Block), (&ampere, Grid), (&hopper, Cluster), (&hopper, Grid)];
    for (number, cell) in cells::ALL.into_iter().enumerate() {
        for (offset, (limits, schedule)) in targets.into_iter().enumerate() {
            let scan = scan_of(cell, extent([F32, F16, BF16][(number + offset) % 3], [3, 300, 40]));
            testing::assert_compiles(&best_source(&scan, limits, Some(schedule)), limits.architecture);
        }
    }
}

#[test]
fn a_loop_compiles_for_consumer_gpus() {
    if !testing::has_nvrtc() {
        return;
    }
    let ([_, ada, blackwell, ..], scan) =
        (Limits::profiles(), scan_of(cells::lstm, extent(F16, [3, 16, 256])));
    for (limits, schedule) in [(ada, Grid), (blackwell, Cluster)] {
        testing::assert_compiles(&best_source(&scan, &limits, Some(schedule)), limits.architecture);
    }
}

#[test]
fn a_new_length_needs_no_new_kernel() {
    for cell in cells::ALL {
        let [short, long] = [2, 77].map(|steps| scan_of(cell, extent(F16, [steps, 5, 33])));
        assert!(best_source(&short, &Limits::h100(), None) == best_source(&long, &Limits::h100(), None));
    }
}

#[test]
fn a_variance_travels_with_its_mean() {
    let exchanges = |scan: &Scan| Analysis::of(scan, false).unwrap().exchanges;
    let mut scan = scan_of(cells::layer_normalised, extent(F32, [2, 3, 20]));
    assert_eq!(exchanges(&scan), 2);
    // With another divisor, the centre is no mean.
    let divisor = scan.cell.nodes.iter_mut().find(|node| node.op == Op::Constant(40.0.into())).unwrap();
    divisor.op = Op::Constant(39.0.into());
    assert_eq!(exchanges(&scan), 3);
}

#[test]
fn only_what_a_gpu_has_is_offered() {
    let scan = scan_of(cells::lstm, extent(F16, [2, 8, 256]));
    let analysis = Analysis::of(&scan, false).unwrap();
    let offered = |limits: &Limits, schedule| !search::tilings(&analysis, limits, Some(schedule)).is_empty();
    assert!(offered(&Limits::h100(), Cluster) && offered(&Limits::a100(), Grid));
    assert!(!offered(&Limits::a100(), Cluster) && !offered(&Limits::h100(), Block));
    assert!(!offered(&Limits { architecture: Architecture { major: 7, minor: 5 }, ..Limits::a100() }, Grid));
}

fn has_schedule(limits: &Limits, schedule: Schedule) -> bool {
    limits.architecture >= Architecture::SM_80 && (schedule != Cluster || limits.clusters)
}

/// The GPU, unless it lacks the schedule.
fn gpu_with(schedule: Option<Schedule>) -> Option<Cuda> {
    testing::gpu(schedule)
        .filter(|cuda| schedule.is_none_or(|schedule| has_schedule(cuda.limits(), schedule)))
}

fn assert_agrees(schedule: Schedule, sizes: &[[usize; 3]]) {
    if gpu_with(Some(schedule)).is_none() {
        return;
    }
    std::thread::scope(|scope| {
        for (cell, dtype) in
            cells::ALL.into_iter().flat_map(|cell| [F32, F16, BF16].map(|dtype| (cell, dtype)))
        {
            scope.spawn(move || {
                let cuda = testing::gpu(Some(schedule)).unwrap();
                for &size in sizes {
                    let problem = Problem::default();
                    let reports = problem.assert_agrees(&cuda, &cell(&problem, extent(dtype, size))).unwrap();
                    assert!(reports.iter().any(|report| report.method == schedule.name()));
                }
            });
        }
    });
}

#[test]
fn block_agrees_with_the_definition() {
    assert_agrees(Block, &[[1, 1, 1], [9, 3, 17], [5, 1, 96], [3, 1100, 24]]);
}

#[test]
fn cluster_agrees_with_the_definition() {
    assert_agrees(Cluster, &[[1, 1, 1], [9, 3, 100], [4, 37, 129], [3, 1100, 24]]);
}

#[test]
fn grid_agrees_with_the_definition() {
    assert_agrees(Grid, &[[1, 8, 1], [9, 3, 100], [4, 37, 129], [3, 1100, 24]]);
}

#[test]
fn tf32_is_one_product_of_rounded_factors() {
    let (problem, extent) = (Problem::default(), extent(F32, [6, 700, 96]));
    let (outputs, scan) = (cells::lstm(&problem, extent), scan_of(cells::lstm, extent));
    let analysis = Analysis::of(&scan, true).unwrap();
    let source = source::generate(&analysis, &search::tilings(&analysis, &Limits::h100(), None)[0].0);
    assert!(source.contains("Matrix<TF32"));
    if testing::has_nvrtc() {
        testing::assert_compiles(&source, Architecture::SM_90);
    }
    if gpu_with(Some(Grid)).is_some() {
        let cuda = Cuda::new(CudaOptions { tf32: true, ..CudaOptions::default() }).unwrap();
        let got = problem.load(&cuda, &outputs, 0).unwrap().outputs().unwrap();
        let error = testing::relative_error(&got[0], &problem.expected(outputs[0]).unwrap());
        assert!((1e-6..1e-3).contains(&error), "{error}");
    }
}

/// Small problems would never be given uneven teams, bulk copies, direct reads or weights in shared memory.
#[test]
fn every_kind_of_tiling_agrees_with_the_definition() {
    if testing::gpu(None).is_none() {
        return;
    }
    let choice = |schedule, [team, rows, warps]: [usize; 3]| Choice {
        schedule,
        team,
        rows,
        warps,
        bulk: false,
        direct: false,
    };
    let choices = [
        choice(Block, [1, 2, 8]),
        choice(Cluster, [3, 19, 8]),
        Choice { bulk: true, ..choice(Cluster, [5, 2, 4]) },
        choice(Grid, [2, 9, 16]),
        choice(Grid, [9, 1, 4]),
        Choice { direct: true, ..choice(Grid, [9, 19, 4]) },
        Choice { direct: true, ..choice(Grid, [5, 3, 8]) },
    ];
    let cases: Vec<_> = cells::ALL.into_iter().flat_map(|cell| [(cell, F32), (cell, F16)]).collect();
    let check = |&(cell, dtype): &(MakeLoop, DType)| {
        let (problem, extent) = (Problem::default(), extent(dtype, [7, 23, 69]));
        let (outputs, scan) = (cell(&problem, extent), scan_of(cell, extent));
        let expected: Vec<_> = outputs.iter().map(|&output| problem.expected(output).unwrap()).collect();
        let (analysis, cuda) = (Analysis::of(&scan, false).unwrap(), testing::gpu(None).unwrap());
        let mut run = problem.load(&cuda, &outputs, 0)?;
        // This leaves the scan's operands in place, and poisons its outputs.
        run.outputs()?;
        for choice in choices.into_iter().filter(|choice| has_schedule(cuda.limits(), choice.schedule)) {
            let tiling = Tiling::new(&analysis, choice, cuda.limits()).unwrap();
            let kernels = Kernels::new(cuda.context(), &analysis, tiling)?.unwrap();
            let mut kernel = Persistent::new(kernels.into(), &scan);
            let scratch = cuda.allocate(kernel.scratch_bytes())?;
            let frame = Frame {
                stream: &cuda.stream,
                buffers: &run.bindings,
                scratch: scratch.address(),
                fault: 0,
                launches_early: false,
            };
            // SAFETY: the bindings are those of the same program.
            unsafe { kernel.enqueue(&frame)? };
            testing::assert_close(&run.fetch()?, &expected, &format!("{choice:?}"));
        }
        Ok(())
    };
    in_parallel(&cases, check).unwrap();
}

/// The last step of row 0 of a plain recurrent layer, whose rows all get the same input.
fn last_step_of_first_row(problem: &Problem, extent: Extent) -> Value<'_> {
    let (mut cell, Extent { dtype, steps, width, .. }) = (cells::Builder::new(problem, extent), extent);
    let h = cell.state(width);
    let parts = [cell.product(&[h], width), cell.load(problem.random(dtype, &[steps, 1, width], 1.0), width)];
    let sum = cell.apply(Function::Add, &parts);
    let next = cell.apply(Function::Tanh, &[sum]);
    cell.finish(&[next], &[next])[0].slice(0, steps - 1..steps).unwrap().slice(1, 0..1).unwrap()
}

fn assert_first_row_agrees(schedule: Option<Schedule>, dtype: DType, [steps, batch, width]: [usize; 3]) {
    let Some(cuda) = gpu_with(schedule) else { return };
    let [whole, one_row] = [(); 2].map(|()| Problem::default());
    let output = last_step_of_first_row(&whole, extent(dtype, [steps, batch, width]));
    let expected =
        one_row.expected(last_step_of_first_row(&one_row, extent(dtype, [steps, 1, width]))).unwrap();
    let got = whole.load(&cuda, &[output], 0).unwrap().outputs().unwrap();
    testing::assert_close(&got, &[expected], &format!("{steps} steps of {batch} rows"));
}

#[test]
fn a_loop_may_have_100_000_steps_or_store_more_than_2_to_the_31_values() {
    assert_first_row_agrees(None, F32, [100_000, 2, 4]);
    assert_first_row_agrees(None, F16, [2100, 1 << 14, 64]);
}

/// In a wide grid, the lanes of a warp get their packets at different times.
#[test]
fn a_warp_stays_whole_while_it_waits() {
    for batch in [16, 32, 64] {
        assert_first_row_agrees(Some(Grid), F32, [20, batch, 512]);
    }
}

#[test]
fn two_grids_that_each_fill_the_gpu_both_finish() {
    if gpu_with(Some(Grid)).is_none() {
        return;
    }
    let start = std::sync::Barrier::new(2);
    let run = || {
        let (cuda, problem) = (testing::gpu(Some(Grid)).unwrap(), Problem::default());
        let output = last_step_of_first_row(&problem, extent(F16, [200, 64, 1024]));
        let mut run = problem.load(&cuda, &[output], 0).unwrap();
        start.wait();
        (0..50).for_each(|_| run.launch().unwrap());
        run.fetch().unwrap()
    };
    let [first, second] =
        std::thread::scope(|scope| [scope.spawn(run), scope.spawn(run)].map(|thread| thread.join().unwrap()));
    assert_eq!(first, second);
}
