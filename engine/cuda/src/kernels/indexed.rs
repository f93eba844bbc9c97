//! Gathers and scatters.

use ritornello_ir::kernel::{Indexed, View};
use ritornello_ir::{Function, Layout};

use super::generated::{Pass, Plan};
use super::{SCRATCH, map};
use crate::Limits;
use crate::codegen::expression::{apply, load, register_type, storage_type};
use crate::codegen::{INDEXING, Parameters, THREADS};

const WARP: usize = 32;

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

pub(super) fn scatter_add(indexed: &Indexed, limits: &Limits) -> Plan {
    let Indexed { output, .. } = indexed;
    if !output.dtype.is_half() {
        return scatter(indexed, limits).into();
    }
    // Rounding after every update would lose the small ones, so the sums are made in a wider copy.
    let layout = Layout::contiguous(&output.layout.shape);
    let wide = View { buffer: SCRATCH, dtype: output.dtype.computed_as(), layout };
    let flat = |view: &View| view.with(Layout::new(view.layout.offset, [(view.layout.count(), 1)]));
    let copy = |from, to| map::plan(&map::copying(&flat(from), &flat(to)), limits);
    let widened = Indexed { output: wide.clone(), ..indexed.clone() };
    Plan {
        method: "scatter_add",
        calls: vec![copy(output, &wide), scatter(&widened, limits), copy(&wide, output)],
        scratch_bytes: wide.layout.count() * wide.dtype.size(),
    }
}

fn scatter(indexed: &Indexed, limits: &Limits) -> Pass {
    let Indexed { source: updates, indices, output } = indexed;
    let rows = output.layout.shape[1];
    let columns = output.layout.count() / rows;
    let resident_warps = limits.multiprocessors * limits.threads_per_multiprocessor / WARP;
    let strips = columns.div_ceil(WARP);
    let partitions = 1 << (resident_warps / strips).clamp(1, rows.min(indices.layout.count())).ilog2();
    let mut parameters = parameters(indexed, output, 1);
    parameters.number("columns", columns);
    parameters.number("partitions", partitions);
    let kernel = format!(
        "typedef {} Value;\nINLINE Value add(Value total, {} update) {{ return {}; }}\n\n{}",
        register_type(output.dtype),
        storage_type(updates.dtype),
        apply(Function::Add, output.dtype, &["total", &load(updates.dtype, "update")], false),
        include_str!("scatter.cu"),
    );
    Pass {
        name: "scatter_add",
        source: source(&parameters, &kernel),
        parameters,
        packable: false,
        blocks: [(strips * partitions * WARP).div_ceil(THREADS); 2],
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
