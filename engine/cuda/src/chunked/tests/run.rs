//! Runs a chunked program on a GPU, or else on the host.

use ritornello_compiler::{Policy, schedule_by};
use ritornello_core::Result;
use ritornello_core::device::Device;
use ritornello_ir::kernel::{Buffer, Features, Program, View, Work};
use ritornello_ir::{Array, DType, TensorType, Value};

use super::super::source::PTX;
use crate::kernels::{self, Pass, SCRATCH};
use crate::testing::{self, HostKernels, Problem, Run};
use crate::{Limits, Schedule};

pub fn program<'g>(problem: &'g Problem, outputs: &[Value<'g>], tf32: bool) -> Result<Program> {
    let chunking = super::super::chunking(&Limits::h100(), Some(Schedule::Chunked), tf32);
    let features = Features { chunking, ..Features::default() };
    problem.graph.take_error()?;
    Ok(schedule_by(Policy { features, sets_up: false, ..Policy::default() }, &problem.graph, outputs)?)
}

pub fn calls(program: &Program) -> Vec<Pass> {
    let (limits, forced) = (Limits::h100(), Some(Schedule::Chunked));
    let plan = |work: &Work| match work {
        Work::Loop(looped) => panic!("{}; {}", looped.reason, looped.unchunked),
        _ => kernels::generated(work, &limits, super::super::chunking(&limits, forced, false)).unwrap(),
    };
    program.kernels.iter().flat_map(|x| plan(&x.work).calls).collect()
}

/// Holds each output to its definition, and returns the names of the launches. `shift` misaligns inputs and outputs.
pub fn assert_agrees<'g>(
    problem: &'g Problem,
    outputs: &[Value<'g>],
    (tf32, tolerance): (bool, f64),
    shift: usize,
) -> Result<Vec<&'static str>> {
    let program = program(problem, outputs, tf32)?;
    let (calls, types) = (calls(&program), Vec::from_iter(outputs.iter().map(|output| output.ty())));
    let got = match testing::gpu(Some(Schedule::Chunked)).filter(|cuda| cuda.features().chunking.is_some()) {
        Some(cuda) => Run::new(&cuda, &program, &problem.inputs(), &types, shift)?.outputs()?,
        None => on_host(&program, &calls, &problem.inputs(), &types, shift)?,
    };
    problem.assert_within(tolerance, outputs, &got)?;
    Ok(calls.iter().map(|call| call.name).collect())
}

fn on_host(
    program: &Program,
    calls: &[Pass],
    inputs: &[Array],
    outputs: &[TensorType],
    shift: usize,
) -> Result<Vec<Array>> {
    // As floats, these bytes are NaN.
    let mut memory = vec![u128::MAX; 1 << 20];
    let (mut free, end) = (memory.as_mut_ptr().expose_provenance(), memory.as_ptr_range().end.addr());
    let mut take = |ty: &TensorType| {
        let start = free + shift * ty.dtype.size();
        free += (ty.bytes() + 64).next_multiple_of(size_of::<u128>());
        assert!(free < end);
        start
    };
    let arena = take(&TensorType::new(DType::U8, &[program.arena_bytes])).next_multiple_of(size_of::<u128>());
    let results: Vec<_> = outputs.iter().map(&mut take).collect();
    let mut upload = |array: &Array| {
        let start = take(array.ty());
        // SAFETY: the memory was just taken for the array.
        unsafe { std::ptr::copy(array.bytes().as_ptr(), start as *mut u8, array.bytes().len()) };
        start
    };
    let start = |buffer: &Buffer| match *buffer {
        Buffer::Input(index) => upload(&inputs[index]),
        Buffer::Literal(ref array) => upload(array),
        Buffer::Output(index) => results[index],
        Buffer::Scratch(offset) | Buffer::Kept(offset) => arena + offset,
    };
    let starts: Vec<_> = program.buffers.iter().map(start).collect();
    let address = |view: &View| {
        view.layout.offset * view.dtype.size()
            + if view.buffer == SCRATCH { free } else { starts[view.buffer] }
    };

    let is_packed = |call: &Pass| call.packable && call.parameters.are_aligned(address);
    let source =
        |call: &Pass| call.plain_source.clone().filter(|_| !is_packed(call)).unwrap_or(call.source.clone());
    let sources = calls.iter().map(|call| (call.name, source(call).replace(PTX, include_str!("ptx.hpp"))));
    let kernels = HostKernels::new(&Vec::from_iter(sources));
    for (index, call) in calls.iter().enumerate() {
        let words: Vec<_> = call.parameters.values(address, 0, is_packed(call)).collect();
        // SAFETY: every buffer has its memory, and the scratch has all the rest.
        unsafe { kernels.launch(index, &call.launch(is_packed(call)), &words) };
    }
    let download = |(ty, &start): (&TensorType, &usize)| {
        // SAFETY: the memory was taken for this output, and is still there.
        let bytes = unsafe { std::slice::from_raw_parts(start as *const u8, ty.bytes()) };
        Ok(Array::from_bytes(ty.dtype, &ty.shape, bytes)?)
    };
    outputs.iter().zip(&results).map(download).collect()
}
