//! A formula combined over some axes.
//!
//! Rows that fit a tile are combined on the spot. Anything longer is gathered in 64-bit totals, so that
//! rounding errors do not grow with the number of elements. Products are first summed down each tile in their own type,
//! as those of a matrix product are.

use ritornello_core::Result;
use ritornello_core::device::{Device, KernelReport, Memory};
use ritornello_ir::kernel::{BufferIndex, Fault, Formula, Instruction, Reduce, View};
use ritornello_ir::{DType, Function, Layout, Reduction};

use super::map::MapKernel;
use super::{Compiled, Frame, report};
use crate::Cpu;
use crate::sweep::{Recipe, Sink, Source, Sweep, Tile};

/// Stands for the kernel's own totals among the program's buffers.
const TOTALS: BufferIndex = BufferIndex::MAX;
/// The tile of a sum down wide columns. It is tall, so that the totals are seldom touched.
const BAND: Tile = Tile { rows: 16, columns: 128 };

pub struct ReduceKernel {
    sweeps: Vec<Sweep>,
    totals: Memory,
    epilogue: Option<MapKernel>,
}

impl ReduceKernel {
    pub fn new(cpu: &Cpu, reduce: &Reduce) -> Result<Self> {
        let &Reduce { ref formula, operand, kept, reduction, ref output, ref stores, ref epilogue } = reduce;
        let epilogue = epilogue.as_ref().map(|map| MapKernel::new(cpu, map)).transpose()?;
        let rank = formula.shape.len();
        // A sum down the columns of a matrix is taken some rows at a time.
        let dense_loads = |axis: usize| formula.loads().filter(|view| view.layout.strides[axis] == 1).count();
        let by_columns = dense_loads(kept - 1) > dense_loads(rank - 1);
        let mut order: Vec<usize> = (0..rank).collect();
        if by_columns {
            order[kept - 1..].rotate_left(1);
        }
        let mut recipe = Recipe::of(formula, |layout| layout.permute(&order));
        if by_columns {
            let columns = recipe.tile.columns.min(BAND.columns);
            let rows = (BAND.rows * BAND.columns / columns).min(recipe.shape[rank - 2]);
            recipe.tile = Tile { rows, columns };
        }
        let store =
            |(register, view): &(_, View)| (*register, Sink::Store(view.with(view.layout.permute(&order))));
        recipe.sinks.extend(stores.iter().map(store));

        let mut value = operand;
        let (dtype, width) = (recipe.nodes[value].dtype, recipe.shape[rank - 1]);
        if !by_columns {
            value = recipe.push(dtype, Source::Reduce { reduction, input: value, width });
        }
        let results = Layout::contiguous(&formula.shape[..kept]);
        let results = Layout::new(0, results.axes().chain((kept..rank).map(|_| (1, 0)))).permute(&order);
        if !by_columns && rank == kept + 1 && width == recipe.tile.columns {
            let results = output.with(Layout { offset: output.layout.offset, ..results });
            recipe.sinks.push((value, Sink::Store(results)));
            return Ok(Self { sweeps: vec![Sweep::new(cpu, &recipe)?], totals: cpu.allocate(0)?, epilogue });
        }

        let count = output.layout.count();
        let wide = if dtype.is_float() { DType::F64 } else { DType::I64 };
        let totals =
            View { buffer: TOTALS, dtype: wide, layout: Recipe::with_rows(&Layout::contiguous(&[count])) };
        if recipe.tile.rows > 1 && results.strides[rank - 2] == 0 {
            let is_product = matches!(recipe.nodes[value].source, Source::Apply(Function::Mul, _));
            let is_exact = matches!(reduction, Reduction::Max | Reduction::Min);
            if !(dtype.is_float() && (is_product || is_exact)) {
                value = recipe.push(wide, Source::Apply(Function::Cast(wide), [value][..].into()));
            }
            value = recipe.push(recipe.nodes[value].dtype, Source::ReduceRows(reduction, value));
        }
        recipe.sinks.push((value, Sink::Accumulate(reduction, totals.with(results))));
        let identity = vec![(wide, Instruction::Constant(reduction.identity(wide)))];
        let mut clear =
            Recipe::of(&Formula { shape: [count][..].into(), instructions: identity }, Recipe::with_rows);
        clear.sinks.push((0, Sink::Store(totals.clone())));
        let finish = Recipe::copy(&totals, &output.with(Layout::new(output.layout.offset, [(count, 1)])));

        let sweeps =
            [clear, recipe, finish].iter().map(|recipe| Sweep::new(cpu, recipe)).collect::<Result<_>>()?;
        Ok(Self { sweeps, totals: cpu.allocate(count * wide.size())?, epilogue })
    }
}

impl Compiled for ReduceKernel {
    unsafe fn launch(&mut self, frame: Frame<'_>) -> Result<Option<Fault>> {
        let base = |buffer: BufferIndex| {
            if buffer == TOTALS { self.totals.address() } else { frame.buffers[buffer].address }
        };
        for sweep in &mut self.sweeps {
            // SAFETY: the caller vouches for the buffers, and the totals were sized for their view.
            unsafe { sweep.run(base) };
        }
        // SAFETY: the epilogue's views are among the kernel's, for which the caller vouches.
        self.epilogue.as_mut().map_or(Ok(None), |map| unsafe { map.launch(frame) })
    }

    fn cycles(&self) -> f64 {
        self.sweeps.iter().map(Sweep::cycles).chain(self.epilogue.iter().map(Compiled::cycles)).sum()
    }

    fn describe(&self) -> KernelReport {
        let registers: usize = self.sweeps.iter().map(Sweep::workspace_bytes).sum();
        let detail = if self.sweeps.len() == 1 { "row by row" } else { "into 64-bit totals" };
        report("reduce", detail.into(), registers + self.totals.bytes())
    }
}
