//! A program compiled for a device, with the memory that it works in.

use std::sync::Arc;

use ritornello_compiler::Policy;
use ritornello_ir::kernel::{Buffer, BufferIndex, Program};
use ritornello_ir::{Graph, Value};

use super::Runtime;
use crate::device::{Address, Binding, Device, Executable, KernelReport, Memory, Place};
use crate::tensor::fresh_stamp;
use crate::{Error, Result, Tensor};

/// A graph that is ready to launch.
pub(super) struct Compiled {
    pub program: Program,
    /// The program's arena, and after it the kernels' scratch.
    pub arena_bytes: usize,
    device: Arc<dyn Device>,
    setup: Box<dyn Executable>,
    kernels: Box<dyn Executable>,
    /// Holds while the setup's results are in it.
    arena: Option<Memory>,
    /// For each buffer, the copy on this device of a literal or of an input that lives on another.
    copies: Vec<Option<(Tensor, Binding)>>,
    bindings: Vec<Binding>,
    unchecked: bool,
}

impl Compiled {
    pub fn new<'g>(graph: &'g Graph, outputs: &[Value<'g>], place: Place, runtime: &Runtime) -> Result<Self> {
        let device = runtime.device(place)?;
        let policy = Policy { block_bytes: device.block_bytes(), sets_up: runtime.keeps_arenas };
        let program = ritornello_compiler::schedule_by(policy, graph, outputs)?;
        let (setup, kernels) = (device.compile(&program.setup)?, device.compile(&program.kernels)?);
        Ok(Self {
            arena_bytes: program.arena_bytes + setup.scratch_bytes().max(kernels.scratch_bytes()),
            setup,
            kernels,
            arena: None,
            copies: vec![None; program.buffers.len()],
            bindings: vec![Binding::default(); program.buffers.len()],
            unchecked: false,
            program,
            device,
        })
    }

    pub fn place(&self) -> Place {
        self.device.place()
    }

    /// Queues the program.
    ///
    /// # Safety
    /// `input` and `outputs` give tensors of the types that the graph has. The outputs are on this device,
    /// and overlap neither each other nor any input.
    pub unsafe fn launch<'t>(
        &mut self,
        input: impl Fn(usize) -> Result<&'t Tensor>,
        outputs: &[Tensor],
        runtime: &Runtime,
    ) -> Result<()> {
        let place = self.place();
        for ((buffer, binding), copy) in
            self.program.buffers.iter().zip(&mut self.bindings).zip(&mut self.copies)
        {
            match buffer {
                Buffer::Input(index) => {
                    *binding = stage(input(*index)?, place, copy, runtime)?;
                    binding.stamp.take_if(|_| !runtime.keeps_packed_inputs);
                }
                Buffer::Output(index) => {
                    outputs[*index].touch();
                    *binding = Binding { address: outputs[*index].address(), stamp: None };
                }
                _ => {}
            }
        }
        // SAFETY: the caller's promise.
        unsafe { self.launch_as_bound() }
    }

    /// Queues the program, with each of these buffers at its address.
    ///
    /// # Safety
    /// As for [`Self::launch`]. The buffers are all the inputs and outputs, and lie on this device.
    pub unsafe fn launch_at(
        &mut self,
        addresses: impl Iterator<Item = (BufferIndex, Address)>,
    ) -> Result<()> {
        addresses.for_each(|(buffer, address)| self.bindings[buffer] = Binding { address, stamp: None });
        // SAFETY: the caller's promise.
        unsafe { self.launch_as_bound() }
    }

    /// # Safety
    /// The bindings of the inputs and outputs are valid.
    unsafe fn launch_as_bound(&mut self) -> Result<()> {
        let (arena, is_new) = match self.arena.take() {
            Some(arena) => (arena, false),
            None => (self.new_arena()?, true),
        };
        let scratch = arena.address() + self.program.arena_bytes;
        // SAFETY: the caller vouches for inputs and outputs, and the rest was sized from the program.
        unsafe {
            if is_new {
                self.setup.launch(&self.bindings, scratch)?;
            }
            self.kernels.launch(&self.bindings, scratch)?;
        }
        self.arena = Some(arena);
        self.unchecked = !self.program.messages.is_empty();
        Ok(())
    }

    /// Allocates the arena and the literals, and binds their buffers.
    fn new_arena(&mut self) -> Result<Memory> {
        let arena = self.device.allocate(self.arena_bytes.max(1))?;
        for ((buffer, binding), copy) in
            self.program.buffers.iter().zip(&mut self.bindings).zip(&mut self.copies)
        {
            *binding = match buffer {
                Buffer::Input(_) | Buffer::Output(_) => continue,
                Buffer::Literal(array) => {
                    copy.insert((Tensor::from_array(&*self.device, array)?, Binding::default())).0.binding()
                }
                Buffer::Scratch(offset) => Binding { address: arena.address() + offset, stamp: None },
                Buffer::Kept(offset) => {
                    Binding { address: arena.address() + offset, stamp: Some(fresh_stamp()) }
                }
            };
        }
        Ok(arena)
    }

    /// Reports a failed requirement of the last launch. If it had any, this waits for it.
    pub fn check(&mut self) -> Result<()> {
        if !std::mem::take(&mut self.unchecked) {
            return Ok(());
        }
        self.device.synchronize()?;
        let Some(fault) = self.setup.take_fault().or(self.kernels.take_fault()) else { return Ok(()) };
        // The setup must run again, or the next launch would not notice a fault in it.
        self.release();
        let message = &self.program.messages[fault.message];
        Err(Error::invalid(message.replace("{}", &fault.culprit.to_string())))
    }

    /// Gives up memory until the next launch.
    pub fn release(&mut self) {
        self.arena = None;
        self.copies.fill(None);
    }

    pub fn describe(&self) -> Vec<KernelReport> {
        self.kernels.describe()
    }
}

/// Binds an input, through a copy if it lives on another device.
fn stage(
    input: &Tensor,
    place: Place,
    copy: &mut Option<(Tensor, Binding)>,
    runtime: &Runtime,
) -> Result<Binding> {
    let source = input.binding();
    if input.place() == place {
        return Ok(source);
    }
    match copy {
        Some((copy, copied)) if source.stamp.is_some() && *copied == source => Ok(copy.binding()),
        Some((copy, copied)) => {
            runtime.copy(input, copy)?;
            *copied = source;
            Ok(copy.binding())
        }
        None => Ok(copy.insert((runtime.duplicate(input, place)?, source)).0.binding()),
    }
}
