//! Writes the CUDA C of a tiled cell: `pack`, which arranges the weights, and `scan`, which runs every step.

use ritornello_ir::scan::Op;

use super::analysis::{Analysis, Matrix};
use super::cost::IN_FLIGHT;
use super::matrix::MatrixTiling;
use super::step::StepWriter;
use super::text::indented;
use super::tiling::{Choice, DISCARDS, Section, Tiling};
use super::traffic::{Traffic, views};
use crate::codegen::expression::storage_type;
use crate::codegen::{MMA, factor_type};

pub const LIBRARY: [&str; 5] = [
    MMA,
    include_str!("team.cuh"),
    include_str!("element.cuh"),
    include_str!("reduction.cuh"),
    include_str!("matrix.cuh"),
];

pub fn generate(analysis: &Analysis<'_>, tiling: &Tiling) -> String {
    let mut lines = vec!["#include \"prelude.cuh\"".to_owned()];
    lines.extend(constants(analysis, tiling));
    lines.extend(LIBRARY.map(String::from));
    lines.extend(types(analysis, tiling));
    lines.push("extern \"C\" __global__ void pack(const __grid_constant__ Parameters p) {".into());
    for (index, matrix) in analysis.matrices.iter().enumerate() {
        lines.extend(packing(analysis, tiling, index, matrix));
    }
    lines.push("}".into());
    lines.push("extern \"C\" __global__ void __launch_bounds__(THREADS, 1) scan(const __grid_constant__ Parameters p) {".into());
    lines.extend(StepWriter { analysis, tiling, traffic: Traffic::new(analysis, tiling) }.body());
    lines.push("}".into());
    indented(&lines)
}

fn constants(analysis: &Analysis<'_>, tiling: &Tiling) -> Vec<String> {
    let choice @ Choice { schedule, team, rows, bulk, direct, .. } = tiling.choice;
    let constants = [
        ("TEAM", team),
        ("ROWS", rows),
        ("THREADS", choice.threads()),
        ("UNITS", tiling.units),
        ("SLOTS", tiling.slots),
        ("SUBWARP", tiling.subwarp()),
        ("READERS", tiling.readers()),
        ("STAGES", analysis.exchanges),
        ("BULK", bulk.into()),
        ("DIRECT", direct.into()),
        ("IN_FLIGHT", IN_FLIGHT),
        ("INBOXES", choice.inboxes()),
        ("INBOX_BYTES", tiling.inbox_bytes),
        ("ROUND_BYTES", tiling.round_bytes),
        ("EXCHANGE_AT", tiling.exchange_at),
        ("DISCARDS", DISCARDS),
        ("DISCARDS_AT", tiling.discards_at),
        ("VIEWS", views(analysis.scan).len()),
    ];
    let constants = constants.map(|(name, value)| format!("constexpr int {name} = {value};"));
    [format!("#define SCHEDULE_{}", schedule.name().to_uppercase())].into_iter().chain(constants).collect()
}

fn types(analysis: &Analysis<'_>, tiling: &Tiling) -> Vec<String> {
    let sections = tiling.sections.iter().enumerate().map(
        |(index, Section { at, bytes, outbox_at, mail_at, is_direct, .. })| {
            format!("using Section{index} = Section<{at}, {bytes}, {outbox_at}, {mail_at}, {is_direct}>;")
        },
    );
    let matrices =
        analysis.matrices.iter().zip(&tiling.matrices).enumerate().map(|(index, (matrix, shape))| {
            let MatrixTiling { across, along, tiles, k_tiles, held, scalar, spill_at, sums_at, .. } = shape;
            let factors = factor_type(matrix.dtype, !matrix.is_split && !scalar);
            let units = tiling.choice.share(matrix.width);
            let sizes = format!(
                "{units}, {across}, {along}, {tiles}, {k_tiles}, {held}, {scalar}, {spill_at}, {sums_at}"
            );
            format!("using Matrix{index} = Matrix<{factors}, {sizes}>;")
        });
    sections.chain(matrices).collect()
}

/// Finds the term that an element of a block's matrix comes from, or else gives zero.
fn packing(analysis: &Analysis<'_>, tiling: &Tiling, index: usize, matrix: &Matrix) -> Vec<String> {
    let (choice, stored) = (&tiling.choice, storage_type(matrix.dtype));
    let (units, columns) = (choice.share(matrix.width), choice.columns(analysis, matrix));
    let packed_at = tiling.matrices[index].packed_at;
    let mut lines = vec![
        format!(
            "Matrix{index}::pack(p.packed + {packed_at}, [&](int row, int column, int rank) -> {stored} {{"
        ),
        format!("const int product = row / {units}, n = rank * {units} + row % {units};"),
        format!("const int sender = column / {columns}, sent = column % {columns};"),
        "int view = -1, k = 0;".into(),
    ];
    for (number, &product) in matrix.products.iter().enumerate() {
        let Op::Product(terms) = &analysis.scan.cell.nodes[product].op else { continue };
        let mut first = 0;
        for term in terms {
            let width = analysis.width(term.vector);
            let share = choice.share(width);
            let k = format!("sender * {share} + sent - {first}");
            let inside = format!("product == {number} && u32(sent - {first}) < {share} && {k} < {width}");
            lines.push(format!("if ({inside}) view = {}, k = {k};", term.matrix));
            first += share;
        }
    }
    lines.extend([
        format!("if (view < 0 || n >= {}) return 0;", matrix.width),
        format!(
            "return *({stored}*)(p.views[view].base + k * p.views[view].row + n * p.views[view].column);"
        ),
        "});".into(),
    ]);
    lines
}
