//! Puts a kernel's source together from its stages, its constants and its fixed text.

use std::fmt::{Display, Write};

use ritornello_ir::kernel::View;
use ritornello_ir::kernel::chunked::Stage;
use ritornello_ir::{DType, Layout};

use crate::codegen::{INDEXING, Parameters, StageSource};
use crate::kernels::{Pass, SCRATCH};

pub const PTX: &str = include_str!("ptx.cuh");

/// A byte of the memory that a kernel has for itself.
pub fn scratch(offset: usize) -> View {
    View { buffer: SCRATCH, dtype: DType::U8, layout: Layout { offset, ..Layout::contiguous(&[]) } }
}

/// One launch in the making.
pub struct Source {
    pub parameters: Parameters,
    constants: String,
    stages: String,
    packable: bool,
    approximates: bool,
}

impl Source {
    /// With `approximates`, functions of `F32` may be as inexact as those of half types always are.
    pub fn new(approximates: bool) -> Self {
        let (parameters, constants, stages) = Default::default();
        Self { parameters, constants, stages, packable: true, approximates }
    }

    /// Adds an `int`, or a `bool` in effect.
    pub fn constant(&mut self, name: &str, value: impl Display) {
        writeln!(self.constants, "constexpr int {name} = {value};").expect("a string takes any text");
    }

    /// Adds a struct of that name, whose accesses take `lanes` channels at once, and its parameters in lower case.
    pub fn stage(&mut self, name: &str, stage: &Stage, lanes: usize) {
        let StageSource { text, parameters, packable } =
            StageSource::new(name, stage, lanes, self.approximates);
        self.stages += &text;
        self.packable &= packable;
        self.parameters.member(name, &name.to_lowercase(), parameters);
    }

    /// The launch of the kernel of that name, which is the last of the texts. Its shape is left to the caller.
    pub fn call(self, name: &'static str, texts: &[&str]) -> Pass {
        let (Self { parameters, constants, stages, packable, .. }, raw) = (self, include_str!("stage.cuh"));
        let source = |packed: bool| {
            let declarations = format!("constexpr bool PACKED = {packed};\n{constants}\n{stages}");
            [&[INDEXING, PTX, raw, &declarations, &parameters.declaration()], texts].concat().join("\n")
        };
        let (source, plain_source) = (source(packable), packable.then(|| source(false)));
        Pass { name, source, plain_source, parameters, packable, ..Pass::default() }
    }
}
