//! A program compiled for a device, with the memory that it works in.

use std::sync::Arc;

use ritornello_compiler::Policy;
use ritornello_ir::kernel::{Buffer, Program};
use ritornello_ir::{Graph, Value};

use super::{KernelSummary, Runtime};
use crate::device::{Address, Binding, Device, Executable, Memory, Place, fresh_stamp};
use crate::{Error, Result, Tensor};

/// A graph that is ready to launch.
pub struct Compiled {
    pub(super) program: Program,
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
    pub(super) fn new<'g>(
        graph: &'g Graph,
        outputs: &[Value<'g>],
        place: Place,
        runtime: &Runtime,
    ) -> Result<Self> {
        Self::on(runtime.device(place)?, true, None, graph, outputs)
    }

    /// For [`Self::launch_at`], where work on constants is not worth doing ahead since its results would not last.
    ///
    /// `block_bytes` stands in for [`Device::block_bytes`] where the device has none.
    pub fn for_borrowed_memory<'g>(
        graph: &'g Graph,
        outputs: &[Value<'g>],
        device: Arc<dyn Device>,
        block_bytes: Option<usize>,
    ) -> Result<Self> {
        Self::on(device, false, block_bytes, graph, outputs)
    }

    fn on<'g>(
        device: Arc<dyn Device>,
        sets_up: bool,
        block_bytes: Option<usize>,
        graph: &'g Graph,
        outputs: &[Value<'g>],
    ) -> Result<Self> {
        let (block_bytes, launches_slowly, features) =
            (device.block_bytes().or(block_bytes), device.launches_slowly(), device.features());
        let policy = Policy { block_bytes, sets_up, launches_slowly, features };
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

    pub(super) fn place(&self) -> Place {
        self.device.place()
    }

    /// Queues the program.
    ///
    /// # Safety
    /// `input` and `outputs` give tensors of the types that the graph has. The outputs are on this device,
    /// and overlap neither each other nor any input.
    pub(super) unsafe fn launch<'t>(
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
        // SAFETY: every input and output was just bound to a tensor on this device, of the graph's type.
        unsafe { self.launch_as_bound() }
    }

    /// Queues the program with each input and output at an address, and keeps no memory afterwards.
    ///
    /// It waits for nothing, so on a GPU a failed requirement is reported by a later launch.
    ///
    /// # Safety
    /// The addresses are valid on this device for the types that the graph has. No output overlaps anything else.
    pub unsafe fn launch_at(
        &mut self,
        input: impl Fn(usize) -> Address,
        output: impl Fn(usize) -> Address,
    ) -> Result<()> {
        for (buffer, binding) in self.program.buffers.iter().zip(&mut self.bindings) {
            match *buffer {
                Buffer::Input(index) => *binding = Binding { address: input(index), stamp: None },
                Buffer::Output(index) => *binding = Binding { address: output(index), stamp: None },
                _ => {}
            }
        }
        // SAFETY: every input and output was just bound to an address that the caller holds valid.
        let launched = unsafe { self.launch_as_bound() };
        self.release();
        launched.and_then(|()| self.report_fault())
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
                // The program keeps the array alive, and no kernel writes to a literal.
                Buffer::Literal(array) if self.device.place() == Place::Cpu => Binding {
                    address: array.bytes().as_ptr().expose_provenance(),
                    stamp: Some(fresh_stamp()),
                },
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
    pub(super) fn check(&mut self) -> Result<()> {
        if !std::mem::take(&mut self.unchecked) {
            return Ok(());
        }
        self.device.synchronize()?;
        self.report_fault()
    }

    fn report_fault(&mut self) -> Result<()> {
        let Some(fault) = self.setup.take_fault().or(self.kernels.take_fault()) else { return Ok(()) };
        // The setup must run again, or the next launch would not notice a fault in it.
        self.release();
        let message = &self.program.messages[fault.message];
        Err(Error::invalid(message.replace("{}", &fault.culprit.to_string())))
    }

    /// Gives up memory until the next launch.
    pub(super) fn release(&mut self) {
        self.arena = None;
        self.copies.fill(None);
    }

    /// The kernels of every run, as parts of a segment with that number.
    pub fn summaries(&self, segment: usize) -> impl Iterator<Item = KernelSummary> {
        let kernels = self.program.kernels.iter().cloned().zip(self.kernels.describe());
        kernels.map(move |(kernel, report)| KernelSummary { report, kernel, segment })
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
