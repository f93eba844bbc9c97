//! Times many tilings of the benchmark's loops beside their predictions, for fitting the cost model.
//!
//! `RITO_SURVEY='lstm.train f16 32 256, gru.infer f32 1 128'` lists net, type, batch and width.
//! `RITO_SURVEY_COUNT` sets how many tilings to time for each loop. Run it with `--ignored --nocapture`.

use std::path::Path;
use std::time::Instant;

use ritornello_core::device::{Binding, Device, Memory};
use ritornello_ir::kernel::Scan;

use super::nets::{STEPS, program, scans};
use crate::kernels::{Frame, Prepared, in_parallel};
use crate::persistent::analysis::Analysis;
use crate::persistent::tiling::{Choice, Tiling};
use crate::persistent::traffic::views;
use crate::persistent::{Kernels, Persistent, search, source};
use crate::{Cuda, Limits, testing};

/// The best predicted, taking turns among the kinds of tiling so that a wrong prediction shows.
fn varied(mut tilings: Vec<(Tiling, f64)>, count: usize) -> Vec<(Tiling, f64)> {
    let mut picked: Vec<(Tiling, f64)> = Vec::new();
    while picked.len() < count && !tilings.is_empty() {
        let handicap = |(tiling, cycles): &(Tiling, f64)| {
            let traits =
                |c: &Choice| [c.schedule as usize, c.team, c.rows, c.warps, (c.bulk || c.direct).into()];
            let shared = |other: &Choice| {
                traits(other).iter().zip(traits(&tiling.choice)).filter(|(a, b)| *a == b).count()
            };
            cycles
                * picked
                    .iter()
                    .map(|(other, _)| 1.0 + 0.2 * 0.3_f64.powi(4 - shared(&other.choice) as i32))
                    .product::<f64>()
        };
        let best =
            (0..tilings.len()).min_by(|&a, &b| handicap(&tilings[a]).total_cmp(&handicap(&tilings[b])));
        picked.push(tilings.remove(best.unwrap()));
    }
    picked
}

fn filled(cuda: &Cuda, bytes: usize) -> Memory {
    let memory = cuda.allocate(bytes).unwrap();
    // SAFETY: the memory has that size.
    unsafe { cuda.stream.fill(memory.address(), 0x11, bytes) }.unwrap();
    memory
}

fn microseconds_per_step(cuda: &Cuda, scan: &Scan, kernel: &mut Persistent) -> f64 {
    let mut sizes = Vec::new();
    for view in views(scan) {
        let reach =
            view.layout.axes().map(|(size, stride)| (size - 1) * stride.max(0) as usize).sum::<usize>();
        sizes.resize(sizes.len().max(view.buffer + 1), 0);
        sizes[view.buffer] = sizes[view.buffer].max((view.layout.offset + reach + 1) * view.dtype.size());
    }
    let memory: Vec<_> = sizes.into_iter().map(|bytes| filled(cuda, bytes)).collect();
    let buffers: Vec<_> =
        memory.iter().map(|memory| Binding { address: memory.address(), stamp: None }).collect();
    let scratch = filled(cuda, kernel.scratch_bytes());
    let frame = Frame {
        stream: &cuda.stream,
        buffers: &buffers,
        scratch: scratch.address(),
        fault: 0,
        launches_early: false,
    };
    let time = |_| {
        cuda.synchronize().unwrap();
        let start = Instant::now();
        // SAFETY: every buffer reaches as far as its views.
        (0..2).for_each(|_| unsafe { kernel.enqueue(&frame) }.unwrap());
        cuda.synchronize().unwrap();
        start.elapsed().as_secs_f64() * 1e6 / (2 * STEPS) as f64
    };
    (0..3).map(time).fold(f64::INFINITY, f64::min)
}

#[test]
#[ignore = "a measurement, not a test"]
fn survey() {
    let cuda = testing::gpu(None);
    let limits = cuda.as_ref().map_or_else(Limits::h100, |cuda| cuda.limits().clone());
    let count = std::env::var("RITO_SURVEY_COUNT").map_or(16, |count| count.parse().unwrap());
    for request in std::env::var("RITO_SURVEY").unwrap().split(',').map(str::trim) {
        for (index, scan) in scans(&program(request)).enumerate() {
            let analysis = Analysis::of(scan, false).unwrap();
            let tilings = varied(search::tilings(&analysis, &limits, None), count);
            let prepare = |(tiling, _): &(Tiling, f64)| {
                let Some(cuda) = &cuda else { return Ok(None) };
                let kernels = Kernels::new(cuda.context(), &analysis, tiling.clone())?;
                Ok(kernels.map(|kernels| Persistent::new(kernels.into(), scan)))
            };
            for ((tiling, cycles), kernel) in tilings.iter().zip(in_parallel(&tilings, prepare).unwrap()) {
                let Choice { schedule, team, rows, warps, bulk, direct } = tiling.choice;
                let shapes: Vec<_> =
                    tiling.matrices.iter().map(|m| [m.across, m.along, m.tiles, m.k_tiles, m.held]).collect();
                print!(
                    "{request} #{index} {schedule} {team} {rows} {warps} {bulk} {direct} {shapes:?} predicted {cycles:.0}"
                );
                if let (Some(cuda), Some(mut kernel)) = (&cuda, kernel) {
                    let (registers, spilt) = (
                        kernel.kernels.scan.registers().unwrap(),
                        kernel.kernels.scan.local_bytes().unwrap(),
                    );
                    print!(
                        " registers {registers} local {spilt} us {:.3}",
                        microseconds_per_step(cuda, scan, &mut kernel)
                    );
                } else if let Some(folder) = std::env::var_os("RITO_SURVEY_SOURCES") {
                    let name =
                        format!("{request} {index} {schedule} {team} {rows} {warps} {bulk} {direct}.cu");
                    std::fs::write(
                        Path::new(&folder).join(name.replace(' ', "_")),
                        source::generate(&analysis, tiling),
                    )
                    .unwrap();
                }
                println!();
            }
        }
    }
}
