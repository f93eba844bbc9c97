//! Gathers and scatters.

use ritornello_ir::kernel::{Indexed, Reduce, View};
use ritornello_ir::{Function, Layout, Reduction};

use super::generated::{Pass, Plan};
use super::{SCRATCH, map, reduce};
use crate::codegen::expression::{apply, load, register_type, storage_type};
use crate::codegen::{INDEXING, Parameters, THREADS};

const WARP: usize = 32;
/// Enough to fill any GPU. It is fixed, because it decides the order of a scatter's sums.
const WARPS: usize = 8192;
/// The updates that repay a table, and the tables that repay a second launch.
const LEAST_SEGMENT: usize = 32;
const LEAST_SEGMENTS: usize = 4;
/// More would gain little, since each reads all the indices of its segment.
const MOST_PARTITIONS: usize = 1024;

pub(super) fn gather(indexed: &Indexed) -> Pass {
    let (lanes, inner) = (16 / indexed.output.dtype.size(), indexed.output.layout.shape[2]);
    let threads = [1, lanes].map(|lanes| indexed.output.layout.count() / lanes);
    let mut parameters = parameters(indexed, &indexed.source, lanes);
    parameters.either("threads", threads);
    parameters.either("lanes", [1, lanes]);
    Pass {
        name: "gather",
        source: source(&parameters, include_str!("gather.cu")),
        parameters,
        packable: inner.is_multiple_of(lanes),
        blocks: threads.map(|threads| threads.div_ceil(THREADS)),
        ..Pass::default()
    }
}

/// Where many updates fall on few rows, each segment of them is added to a table of its own, and then the tables are summed.
pub(super) fn scatter_add(indexed: &Indexed) -> Plan {
    let Indexed { indices, output, .. } = indexed;
    let (rows, count) = (output.layout.shape[1], output.layout.count());
    let worthwhile = indices.layout.count() / LEAST_SEGMENT.max(2 * rows);
    let segments = worthwhile.min(WARPS / (count / rows).div_ceil(WARP));
    let segments = if segments < LEAST_SEGMENTS { 1 } else { segments };
    // Rounding after every update would lose the small ones, so a half type takes a wider table too.
    if segments == 1 && !output.dtype.is_half() {
        return scatter(indexed, None).into();
    }
    let layout = Layout::new(0, [(count, 1), (segments, count as isize)]);
    let tables = View { buffer: SCRATCH, dtype: output.dtype.computed_as(), layout };
    let sum = Reduce {
        formula: map::loading(&tables),
        operand: 0,
        kept: 1,
        reduction: Reduction::Sum,
        output: output.clone(),
        stores: Vec::new(),
        epilogue: None,
    };
    let calls = vec![scatter(indexed, Some(&tables)), reduce::in_one_pass(&sum)];
    Plan { method: "scatter_add", calls, scratch_bytes: tables.distinct_bytes() }
}

/// Into the output, or else into `[elements, segments]` tables.
fn scatter(indexed: &Indexed, tables: Option<&View>) -> Pass {
    let Indexed { source: updates, indices, output } = indexed;
    let (rows, segments) = (output.layout.shape[1], tables.map_or(1, |tables| tables.layout.shape[1]));
    let (columns, length) = (output.layout.count() / rows, indices.layout.count().div_ceil(segments));
    let strips = columns.div_ceil(WARP);
    let partitions =
        1 << (WARPS / (strips * segments)).clamp(1, rows.min(length).min(MOST_PARTITIONS)).ilog2();
    let mut parameters = parameters(indexed, output, 1);
    parameters.pointer("tables", tables.unwrap_or(output), 1);
    for (name, number) in [("columns", columns), ("partitions", partitions), ("length", length)] {
        parameters.number(name, number);
    }
    let dtype = output.dtype.computed_as();
    let kernel = format!(
        "typedef {} Value;\nconstexpr bool IN_PLACE = {};\nINLINE Value loaded({} x) {{ return {}; }}\n\
         INLINE Value add(Value total, Value update) {{ return {}; }}\n\n{}",
        register_type(dtype),
        tables.is_none(),
        storage_type(updates.dtype),
        load(updates.dtype, "x"),
        apply(Function::Add, dtype, &["total", "update"], false),
        include_str!("scatter.cu"),
    );
    Pass {
        name: "scatter_add",
        source: source(&parameters, &kernel),
        parameters,
        blocks: [(strips * partitions * WARP).div_ceil(THREADS); 2],
        layers: segments,
        ..Pass::default()
    }
}

/// `table` is the view that the indices point into.
fn parameters(Indexed { source, indices, output }: &Indexed, table: &View, lanes: usize) -> Parameters {
    let mut parameters = Parameters::default();
    parameters.pointer("source", source, lanes);
    parameters.pointer("indices", indices, 1);
    parameters.pointer("output", output, lanes);
    parameters.number("rows", table.layout.shape[1]);
    parameters.number("picked", indices.layout.count());
    parameters.number("inner", table.layout.shape[2]);
    parameters
}

fn source(parameters: &Parameters, kernel: &str) -> String {
    format!("{INDEXING}\nconstexpr int THREADS = {THREADS};\n\n{}\n{kernel}", parameters.declaration())
}
