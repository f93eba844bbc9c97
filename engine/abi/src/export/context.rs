//! What a running kernel sees, over the C table.

use std::ffi::CString;
use std::ptr;
use std::sync::{LazyLock, Mutex, PoisonError};

use ritornello_core::device::{Address, Device, Executable, Memory, Place, SourceLaunch};
use ritornello_core::ir::kernel::Kernel;
use ritornello_core::ir::{Array, DType, TensorType};
use ritornello_core::{Context, Opaque, Output, Result, Tensor, bail};

use super::engine::{Engine, member};
use super::{destroy, leak};
use crate::{convert, sys};

/// The type of this library's opaque blobs. Its own address makes it unique: another library's `Opaque` may be
/// laid out differently.
static OPAQUE: LazyLock<CString> = LazyLock::new(|| {
    convert::c_message(format_args!("a value of the Rust library at {:p}", &raw const OPAQUE))
});

/// The context and the device of one run.
pub struct Bridge {
    /// A kernel may share its device among threads, and the table serves one at a time.
    engine: Mutex<Engine<'static>>,
    place: Place,
}

// SAFETY: the table is only reached through the lock, and works from any thread while the callback waits.
unsafe impl Send for Bridge {}
// SAFETY: a shared reference reaches the table only through the lock.
unsafe impl Sync for Bridge {}

/// A count on a `RitoOwner`.
struct Retained(sys::Owner, unsafe extern "C" fn(sys::Owner));

// SAFETY: the header lets any thread release an owner.
unsafe impl Send for Retained {}
// SAFETY: a shared reference offers nothing.
unsafe impl Sync for Retained {}

impl Drop for Retained {
    fn drop(&mut self) {
        // SAFETY: this gives up the count that `Bridge::memory` took.
        unsafe { (self.1)(self.0) };
    }
}

impl Bridge {
    /// # Safety
    /// The bridge is dropped before the callback returns. `Device` has no lifetime to say so with.
    pub unsafe fn new(engine: Engine<'_>) -> Result<Self> {
        // SAFETY: the longer lifetime is never used, since the caller drops the bridge within the callback.
        let engine = unsafe { std::mem::transmute::<Engine<'_>, Engine<'static>>(engine) };
        Ok(Self { place: engine.place()?, engine: Mutex::new(engine) })
    }

    fn with<T>(&self, work: impl FnOnce(Engine<'_>) -> T) -> T {
        work(*self.engine.lock().unwrap_or_else(PoisonError::into_inner))
    }

    fn ask(&self, member: impl FnOnce(Engine<'_>) -> sys::Status) -> Result<()> {
        self.with(|engine| engine.check(member(engine)))
    }

    /// The memory and type that a member hands out, which may then outlive the callback.
    fn memory(
        &self,
        wanted: Option<&TensorType>,
        member: impl FnOnce(Engine<'_>, *mut sys::Tensor) -> sys::Status,
    ) -> Result<(Memory, TensorType)> {
        let shape = wanted.map_or_else(Vec::new, |ty| convert::integers(&ty.shape));
        let wanted = wanted.map_or(sys::Tensor::NONE, |ty| convert::describe(ty.dtype, &shape));
        self.with(|engine| {
            let tensor = engine.filled(wanted, |tensor| member(engine, tensor))?;
            let (retain, release) = engine.field(|rito| (rito.retain, rito.release));
            // SAFETY: the engine filled in a valid tensor, whose memory lasts while its owner is retained.
            unsafe {
                let ty = convert::tensor_type(&tensor)?;
                retain(tensor.owner);
                Ok((
                    Memory::new(tensor.data.expose_provenance(), ty.bytes(), Retained(tensor.owner, release)),
                    ty,
                ))
            }
        })
    }

    fn scratch_memory(&self, ty: &TensorType) -> Result<(Memory, TensorType)> {
        // SAFETY: the member is given a valid tensor.
        self.memory(Some(ty), |engine, tensor| unsafe { member!(engine, scratch(tensor)) })
    }

    /// # Safety
    /// The memory is an output or scratch that was just handed out.
    unsafe fn writable(&self, (memory, ty): (Memory, TensorType)) -> Result<Output> {
        // SAFETY: the engine hands out such memory once, and reads it only after the run.
        Ok(unsafe { Output::new(Tensor::borrowing(memory, self.place, ty)?) })
    }

    /// # Safety
    /// Each address is valid for `bytes` bytes on the side that the direction gives.
    unsafe fn transfer(&self, direction: i32, from: Address, to: Address, bytes: usize) -> Result<()> {
        let (from, to) = (ptr::with_exposed_provenance(from), ptr::with_exposed_provenance_mut(to));
        // SAFETY: the caller gives addresses that are valid for `bytes` bytes, each on its side.
        self.ask(|engine| unsafe { member!(engine, copy(direction, to, from, bytes)) })
    }
}

impl Context for Bridge {
    fn device(&self) -> &dyn Device {
        self
    }

    fn input(&mut self, index: usize) -> Result<Tensor> {
        // SAFETY: the member is given a place for the tensor.
        let (memory, ty) =
            self.memory(None, |engine, tensor| unsafe { member!(engine, input(index as i32, tensor)) })?;
        Tensor::borrowing(memory, self.place, ty)
    }

    fn host_input(&mut self, index: usize) -> Result<Array> {
        // SAFETY: the engine fills in a valid tensor on the host.
        self.with(|engine| unsafe {
            convert::array(
                &engine
                    .filled(sys::Tensor::NONE, |tensor| member!(engine, host_input(index as i32, tensor)))?,
            )
        })
    }

    fn opaque_input(&mut self, index: usize) -> Result<Opaque> {
        let mut value = ptr::null();
        // SAFETY: only `opaque_output` below writes a blob of this type, and the engine keeps it alive.
        unsafe {
            self.ask(|engine| member!(engine, opaque_input(index as i32, OPAQUE.as_ptr(), &raw mut value)))?;
            Ok((*value.cast::<Opaque>()).clone())
        }
    }

    fn output(&mut self, index: usize, ty: TensorType) -> Result<Output> {
        // SAFETY: the member is given a valid tensor, and hands out an output.
        unsafe {
            self.writable(
                self.memory(Some(&ty), |engine, tensor| member!(engine, output(index as i32, tensor)))?,
            )
        }
    }

    fn opaque_output(&mut self, index: usize, value: Opaque) -> Result<()> {
        // SAFETY: the value is given with the function that frees it.
        self.ask(|engine| unsafe {
            member!(
                engine,
                opaque_output(index as i32, OPAQUE.as_ptr(), leak(value), Some(destroy::<Opaque>))
            )
        })
    }

    fn scratch(&mut self, ty: TensorType) -> Result<Output> {
        // SAFETY: the memory is scratch.
        unsafe { self.writable(self.scratch_memory(&ty)?) }
    }

    fn random(&mut self) -> Result<(u64, u64)> {
        let (mut key, mut draw) = (0, 0);
        // SAFETY: the member is given a place for each number.
        self.ask(|engine| unsafe { member!(engine, random(&raw mut key, &raw mut draw)) })?;
        Ok((key, draw))
    }
}

impl Device for Bridge {
    fn place(&self) -> Place {
        self.place
    }

    fn allocate(&self, bytes: usize) -> Result<Memory> {
        Ok(self.scratch_memory(&TensorType::checked(DType::U8, &[bytes])?)?.0)
    }

    unsafe fn upload(&self, from: &[u8], to: Address) -> Result<()> {
        // SAFETY: `from` is a host slice, and the caller has that much room at `to` on the device.
        unsafe { self.transfer(sys::TO_DEVICE, from.as_ptr().expose_provenance(), to, from.len()) }
    }

    unsafe fn download(&self, from: Address, to: &mut [u8]) -> Result<()> {
        // SAFETY: `to` is a host slice, and the caller has that many bytes at `from` on the device.
        unsafe { self.transfer(sys::TO_HOST, from, to.as_mut_ptr().expose_provenance(), to.len()) }
    }

    unsafe fn copy(&self, from: Address, to: Address, bytes: usize) -> Result<()> {
        // SAFETY: the caller has `bytes` bytes on the device at both addresses.
        unsafe { self.transfer(sys::WITHIN_DEVICE, from, to, bytes) }
    }

    fn compile(&self, _: &[Kernel]) -> Result<Box<dyn Executable>> {
        bail!("a loaded operator reaches the compiler only through its lowering")
    }

    unsafe fn launch_source(&self, launch: &SourceLaunch<'_>) -> Result<()> {
        let (source, name) = (convert::c_text(launch.source)?, convert::c_text(launch.name)?);
        let (starts, sizes): (Vec<_>, Vec<_>) =
            launch.arguments.iter().map(|bytes| (bytes.as_ptr().cast(), bytes.len())).unzip();
        let launch = sys::Launch {
            source: source.as_ptr(),
            name: name.as_ptr(),
            grid: launch.grid,
            block: launch.block,
            arguments: starts.as_ptr(),
            argument_sizes: sizes.as_ptr(),
            argument_count: sizes.len(),
        };
        // SAFETY: the launch's pointers outlive the call, and the caller answers for the kernel.
        self.ask(|engine| unsafe { member!(engine, launch(&raw const launch)) })
    }

    fn stream(&self) -> Result<usize> {
        Ok(self.with(|engine| engine.field(|rito| rito.stream.expose_provenance())))
    }

    fn synchronize(&self) -> Result<()> {
        // SAFETY: the member takes no pointer.
        self.ask(|engine| unsafe { member!(engine, synchronize()) })
    }
}
