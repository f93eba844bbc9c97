//! Each test runs its kernels where there is a GPU, and elsewhere compiles them for two architectures.

mod contractions;
mod device;
mod loops;
mod maps;

use ritornello_core::Result;
use ritornello_ir::Value;
use ritornello_ir::kernel::Work;

use super::product::Patch;
use super::{generated, stepped};
use crate::testing::{self, Problem};
use crate::{Limits, Schedule};

fn check<'g>(problem: &'g Problem, outputs: &[Value<'g>]) -> Result<()> {
    if let Some(cuda) = testing::gpu(Some(Schedule::Stepped)) {
        problem.assert_agrees(&cuda, outputs)?;
    } else if testing::has_nvrtc() {
        for limits in [Limits::a100(), Limits::h100()] {
            let sources = sources(problem, outputs, &limits)?;
            sources.iter().for_each(|source| testing::assert_compiles(source, limits.architecture));
        }
    }
    Ok(())
}

fn sources<'g>(problem: &'g Problem, outputs: &[Value<'g>], limits: &Limits) -> Result<Vec<String>> {
    let program = problem.program(outputs)?;
    let mut waiting: Vec<Work> =
        program.setup.into_iter().chain(program.kernels).map(|kernel| kernel.work).collect();
    let (mut calls, mut thin) = (Vec::new(), Vec::new());
    while let Some(work) = waiting.pop() {
        match &work {
            _ if let Some(plan) = generated(&work, limits, None) => calls.extend(plan.calls),
            Work::Scan(scan) => waiting.push(Work::Loop(stepped::unroll(scan).0)),
            Work::Loop(looped) => {
                for work in &looped.step {
                    let Work::MatMul(product) = work else { continue };
                    let patch = Patch::best(product, looped.windows[product.rhs.buffer].is_constant, limits);
                    thin.extend(patch.map(|patch| patch.source(product, false)));
                }
                waiting.extend([&looped.before[..], &looped.step, &looped.after].concat());
            }
            _ => {}
        }
    }
    Ok(calls.into_iter().map(|call| call.source).chain(thin).collect())
}
