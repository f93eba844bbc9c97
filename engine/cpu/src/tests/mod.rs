//! Graphs are scheduled, run on every instruction set that this processor has, and held to their definition.

mod chunks;
mod convolutions;
mod elementwise;
mod products;
mod scans;
mod tiles;

use std::ops::Deref;

use ritornello_compiler::{Policy, schedule_by};
use ritornello_core::device::{Binding, Device, Executable, Memory};
use ritornello_core::{ErrorKind, Result};
use ritornello_ir::kernel::Buffer;
use ritornello_ir::{Array, DType, TensorType, Value};
use ritornello_problems::Problem;

use crate::{Cpu, CpuOptions, InstructionSet};

const FLOATS: [DType; 4] = [DType::F32, DType::F64, DType::F16, DType::BF16];

/// A problem that can be run on this processor.
#[derive(Default)]
struct Case(Problem);

impl Deref for Case {
    type Target = Problem;

    fn deref(&self) -> &Problem {
        &self.0
    }
}

/// A compiled case with its memory.
struct Loaded {
    cpu: Cpu,
    executable: Box<dyn Executable>,
    scratch: Memory,
    bindings: Vec<Binding>,
    /// The buffer of each input that is read, by the input's index.
    inputs: Vec<(usize, usize)>,
    outputs: Vec<(TensorType, Memory)>,
    _memory: Vec<Memory>,
}

impl Case {
    fn load(&self, outputs: &[Value<'_>], isa: InstructionSet, threads: usize) -> Result<Loaded> {
        self.graph.take_error()?;
        let cpu = Cpu::new(CpuOptions { threads, instruction_set: Some(isa), ..CpuOptions::default() })?;
        let program =
            schedule_by(Policy { features: cpu.features(), ..Policy::default() }, &self.graph, outputs)?;
        let outputs = outputs.iter().map(|output| Ok((output.ty(), cpu.allocate(output.ty().bytes())?)));
        let outputs: Vec<_> = outputs.collect::<Result<_>>()?;
        let mut memory = vec![cpu.allocate(program.arena_bytes)?];
        let arena = memory[0].address();
        let mut upload = |array: &Array| -> Result<usize> {
            let address = memory.push_mut(cpu.allocate(array.bytes().len())?).address();
            // SAFETY: the memory was just allocated at this size.
            unsafe { cpu.upload(array.bytes(), address) }.map(|()| address)
        };
        let (mut bindings, mut inputs, arrays) = (Vec::new(), Vec::new(), self.inputs());
        for buffer in &program.buffers {
            let address = match buffer {
                Buffer::Input(index) => {
                    inputs.push((*index, bindings.len()));
                    upload(&arrays[*index])?
                }
                Buffer::Literal(array) => upload(array)?,
                Buffer::Output(index) => outputs[*index].1.address(),
                Buffer::Scratch(offset) | Buffer::Kept(offset) => arena + offset,
            };
            bindings.push(Binding { address, stamp: None });
        }
        let executable = cpu.compile(&[program.setup, program.kernels].concat())?;
        let scratch = cpu.allocate(executable.scratch_bytes())?;
        Ok(Loaded { cpu, executable, scratch, bindings, inputs, outputs, _memory: memory })
    }

    /// Holds each element to within `roundings` times the precision of its type, in two runs.
    fn check(&self, outputs: &[Value<'_>], roundings: f64) -> Result<()> {
        let expected: Vec<Array> =
            outputs.iter().map(|&output| Ok(self.expected(output)?)).collect::<Result<_>>()?;
        for isa in InstructionSet::available() {
            let mut loaded = self.load(outputs, isa, 1)?;
            let first = loaded.run()?;
            for (index, (got, want)) in first.iter().zip(&expected).enumerate() {
                let tolerance = roundings * epsilon(want.dtype());
                for (element, (a, b)) in got.scalars().zip(want.scalars()).enumerate() {
                    let (x, y) = (a.to_f64(), b.to_f64());
                    let close = (x - y).abs() < tolerance * y.abs().clamp(1.0, f64::MAX);
                    let alike = a == b || (tolerance > 0.0 && close) || (x.is_nan() && y.is_nan());
                    assert!(
                        alike,
                        "{isa}: element {element} of output {index}, {}, is {a:?}, not {b:?}",
                        want.ty()
                    );
                }
            }
            assert!(loaded.run()? == first, "{isa}: a second run differs");
        }
        Ok(())
    }

    /// Holds the bits to those of one thread, and returns how the kernels describe themselves with three.
    fn check_threads(&self, outputs: &[Value<'_>]) -> Result<String> {
        let isa = InstructionSet::best();
        let mut shared = self.load(outputs, isa, 3)?;
        assert!(shared.run()? == self.load(outputs, isa, 1)?.run()?, "threads change the result");
        Ok(shared.executable.describe().into_iter().map(|report| report.detail + "\n").collect())
    }
}

impl Loaded {
    fn run(&mut self) -> Result<Vec<Array>> {
        // SAFETY: each buffer has memory of its own, at the size that the program asks for.
        unsafe { self.executable.launch(&self.bindings, self.scratch.address())? };
        let download = |(ty, memory): &(TensorType, Memory)| {
            let mut bytes = vec![0; ty.bytes()];
            // SAFETY: the memory was allocated for this type.
            unsafe { self.cpu.download(memory.address(), &mut bytes)? };
            Ok(Array::from_bytes(ty.dtype, &ty.shape, &bytes)?)
        };
        self.outputs.iter().map(download).collect()
    }

    fn binding(&mut self, input: usize) -> &mut Binding {
        &mut self.bindings[self.inputs.iter().find(|(index, _)| *index == input).unwrap().1]
    }
}

fn epsilon(dtype: DType) -> f64 {
    match dtype {
        DType::F64 => f64::EPSILON,
        DType::F32 => f32::EPSILON.into(),
        DType::F16 => half::f16::EPSILON.into(),
        DType::BF16 => half::bf16::EPSILON.into(),
        _ => 0.0,
    }
}

#[test]
fn memory_is_aligned_and_runs_out_with_an_error() -> Result<()> {
    let cpu = Cpu::new(CpuOptions::default())?;
    for bytes in [0, 1, 100, 5 << 20] {
        assert_eq!(cpu.allocate(bytes)?.address() % 64, 0);
    }
    for bytes in [1 << 60, usize::MAX] {
        assert_eq!(cpu.allocate(bytes).err().map(|error| error.kind()), Some(ErrorKind::OutOfMemory));
    }
    Ok(())
}

#[test]
fn a_missing_instruction_set_is_an_error() {
    let foreign = if cfg!(target_arch = "x86_64") { InstructionSet::Neon } else { InstructionSet::Avx2 };
    let error =
        Cpu::new(CpuOptions { instruction_set: Some(foreign), ..CpuOptions::default() }).err().unwrap();
    assert!(error.to_string().starts_with(&format!("this processor lacks {foreign}")));
}
