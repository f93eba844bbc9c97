//! The kernels of a program, compiled for the CPU.

mod chunked;
mod conv;
mod indexed;
mod map;
mod matmul;
mod reduce;
mod scan;
mod stepped;
mod tile;

use std::sync::Arc;

use ritornello_core::device::{Address, Binding, Executable, KernelReport};
use ritornello_core::{Result, interrupt};
use ritornello_ir::kernel::{Fault, Kernel, Loop, Work};

pub use self::chunked::CHUNKING;
use crate::Cpu;

/// The estimates are rough, so a tile must promise this share of the stepped loop's time, or less.
const TILE_MARGIN: f64 = if cfg!(test) { f64::INFINITY } else { 0.9 };

/// One kernel, ready to run.
trait Compiled: Send {
    /// # Safety
    /// As for [`Executable::launch`].
    unsafe fn launch(&mut self, frame: Frame<'_>) -> Result<Option<Fault>>;

    /// How much of [`Frame::scratch`] it uses.
    fn scratch_bytes(&self) -> usize {
        0
    }

    /// A rough estimate of a launch on one thread. Only the kernels that a tile can stand in for have one.
    fn cycles(&self) -> f64 {
        0.0
    }

    fn describe(&self) -> KernelReport;
}

/// What a launch works with.
#[derive(Clone, Copy)]
struct Frame<'a> {
    cpu: &'a Cpu,
    buffers: &'a [Binding],
    /// Memory that all kernels share, aligned to a cache line.
    scratch: Address,
}

/// Kernels that run one after another.
pub struct Sequence {
    kernels: Vec<(Arc<str>, Box<dyn Compiled>)>,
    cpu: Cpu,
    fault: Option<Fault>,
}

impl Sequence {
    pub fn new(cpu: &Cpu, kernels: &[Kernel]) -> Result<Self> {
        let kernels = kernels.iter().map(|Kernel { origin, work }| {
            Ok((Arc::clone(origin), compile(cpu, work).map_err(|error| error.within(origin))?))
        });
        Ok(Self { kernels: kernels.collect::<Result<_>>()?, cpu: cpu.clone(), fault: None })
    }
}

fn compile(cpu: &Cpu, work: &Work) -> Result<Box<dyn Compiled>> {
    Ok(match work {
        Work::Map(map) => Box::new(map::MapKernel::new(cpu, map)?),
        Work::Reduce(reduce) => Box::new(reduce::ReduceKernel::new(cpu, reduce)?),
        Work::MatMul(product) => Box::new(matmul::MatMulKernel::new(cpu, product)?),
        Work::Conv(conv) => Box::new(conv::ConvKernel::new(cpu, conv)?),
        Work::Gather(operands) => Box::new(indexed::Gather(operands.clone())),
        Work::ScatterAdd(operands) => Box::new(indexed::ScatterAdd(operands.clone())),
        Work::Scan(scan) => Box::new(scan::ScanKernel::new(cpu, scan)?),
        Work::Loop(looped) => compile_loop(cpu, looped)?,
        Work::Chunked(work) => chunked::recurrence(cpu, work)?,
        Work::RightReads(work) => chunked::right_reads(cpu, work)?,
    })
}

/// As a tile, if it has one that is estimated to be faster than stepping.
fn compile_loop(cpu: &Cpu, looped: &Loop) -> Result<Box<dyn Compiled>> {
    let stepped = stepped::SteppedKernel::new(cpu, looped)?;
    let Some((tile, windows)) = &looped.tile else { return Ok(Box::new(stepped)) };
    let tiled = tile::TileKernel::new(cpu, tile, windows, looped.steps)?;
    Ok(match tiled {
        Some(tiled) if tiled.cycles() < TILE_MARGIN * stepped.cycles() => Box::new(tiled),
        _ => Box::new(stepped),
    })
}

impl Executable for Sequence {
    fn scratch_bytes(&self) -> usize {
        self.kernels.iter().map(|(_, kernel)| kernel.scratch_bytes()).max().unwrap_or(0)
    }

    unsafe fn launch(&mut self, buffers: &[Binding], scratch: Address) -> Result<()> {
        let frame = Frame { cpu: &self.cpu, buffers, scratch };
        for (origin, kernel) in &mut self.kernels {
            let _span = tracing::info_span!("kernel", operator = &**origin).entered();
            // SAFETY: the caller vouches for every buffer, and the scratch is as large as any kernel asked.
            let launched = interrupt::poll().and_then(|()| unsafe { kernel.launch(frame) });
            if let Some(fault) = launched.inspect_err(|_| self.fault = None)? {
                self.fault.get_or_insert(fault);
            }
        }
        Ok(())
    }

    fn take_fault(&mut self) -> Option<Fault> {
        self.fault.take()
    }

    fn describe(&self) -> Vec<KernelReport> {
        self.kernels.iter().map(|(_, kernel)| kernel.describe()).collect()
    }
}

fn report(method: &str, detail: String, workspace_bytes: usize) -> KernelReport {
    KernelReport { method: method.into(), detail, workspace_bytes, ..KernelReport::default() }
}
