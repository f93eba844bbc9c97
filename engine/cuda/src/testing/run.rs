//! A program with its buffers on a GPU.

use ritornello_core::Result;
use ritornello_core::device::{Binding, Device, Executable, Memory};
use ritornello_ir::kernel::{Buffer, Program};
use ritornello_ir::{Array, TensorType};

use crate::Cuda;

/// Fills outputs, the arena and the margins around them. As floats, these bytes are NaN.
const POISON: u8 = 0xff;
const MARGIN: usize = 256;

pub struct Run {
    cuda: Cuda,
    pub executable: Box<dyn Executable>,
    pub bindings: Vec<Binding>,
    pub scratch: Memory,
    outputs: Vec<(TensorType, Memory, usize)>,
    _memory: Vec<Memory>,
}

impl Run {
    /// Uploads the inputs and runs the setup. Inputs and outputs start `shift` elements past an aligned address.
    pub fn new(
        cuda: &Cuda,
        program: &Program,
        inputs: &[Array],
        outputs: &[TensorType],
        shift: usize,
    ) -> Result<Self> {
        let place = |ty: &TensorType| -> Result<_> {
            let start = MARGIN + shift * ty.dtype.size();
            Ok((ty.clone(), poisoned(cuda, start + ty.bytes() + MARGIN)?, start))
        };
        let outputs = outputs.iter().map(place).collect::<Result<Vec<_>>>()?;
        let mut memory = vec![poisoned(cuda, program.arena_bytes)?];
        let mut bindings = Vec::new();
        for buffer in &program.buffers {
            let mut upload = |array: &Array| -> Result<_> {
                let (_, block, start) = place(array.ty())?;
                let address = block.address() + start;
                memory.push(block);
                // SAFETY: the block was made for the array.
                unsafe { cuda.upload(array.bytes(), address) }.map(|()| address)
            };
            let address = match *buffer {
                Buffer::Input(index) => upload(&inputs[index])?,
                Buffer::Literal(ref array) => upload(array)?,
                Buffer::Output(index) => outputs[index].1.address() + outputs[index].2,
                Buffer::Scratch(offset) | Buffer::Kept(offset) => memory[0].address() + offset,
            };
            bindings.push(Binding { address, stamp: None });
        }
        let (mut setup, executable) = (cuda.compile(&program.setup)?, cuda.compile(&program.kernels)?);
        let scratch = poisoned(cuda, setup.scratch_bytes().max(executable.scratch_bytes()))?;
        // SAFETY: every buffer has its memory.
        unsafe { setup.launch(&bindings, scratch.address()) }?;
        Ok(Self { cuda: cuda.clone(), executable, bindings, scratch, outputs, _memory: memory })
    }

    /// Queues the program once.
    pub fn launch(&mut self) -> Result<()> {
        // SAFETY: every buffer has its memory.
        unsafe { self.executable.launch(&self.bindings, self.scratch.address()) }
    }

    /// The outputs of a fresh run.
    pub fn outputs(&mut self) -> Result<Vec<Array>> {
        self.launch()?;
        self.fetch()
    }

    /// Takes the outputs, around which nothing may have been written, and poisons them for the next run.
    pub fn fetch(&self) -> Result<Vec<Array>> {
        self.cuda.synchronize()?;
        let fetch = |(ty, block, start): &(TensorType, Memory, usize)| {
            let mut bytes = vec![0; block.bytes()];
            // SAFETY: the whole block is read.
            unsafe { self.cuda.download(block.address(), &mut bytes) }?;
            poison(&self.cuda, block)?;
            let elements: Vec<u8> = bytes.drain(*start..start + ty.bytes()).collect();
            assert!(bytes.iter().all(|&byte| byte == POISON), "a kernel wrote outside its {ty} output");
            Ok(Array::from_bytes(ty.dtype, &ty.shape, &elements)?)
        };
        self.outputs.iter().map(fetch).collect()
    }
}

fn poisoned(cuda: &Cuda, bytes: usize) -> Result<Memory> {
    let block = cuda.allocate(bytes)?;
    poison(cuda, &block).map(|()| block)
}

fn poison(cuda: &Cuda, block: &Memory) -> Result<()> {
    // SAFETY: the whole block is written.
    unsafe { cuda.stream.fill(block.address(), POISON, block.bytes()) }
}
