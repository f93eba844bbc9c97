//! The cells, tapes and kernel source of the benchmark's loops, so that a change to them shows without a GPU.
//!
//! A change here outdates the figures in `docs/performance-gpu.md`. `UPDATE_EXPECT=1` accepts it.

use std::fmt::Write;

use expect_test::expect_file;
use ritornello_ir::kernel::{Program, Work};

use super::{best_source, nets};
use crate::Limits;
use crate::persistent::source::LIBRARY;
use crate::persistent::text::indented;

const LOOPS: [&str; 12] = [
    "lstm.infer f16 1 128",
    "lstm.infer f32 64 256",
    "lstm.train f16 16 512",
    "lstm.train f32 32 1024",
    "gru.infer f16 256 384",
    "gru.train f32 1 128",
    "gru.train bf16 16 512",
    "lstm_primitives.train f16 64 256",
    "peephole_lstm.train f16 64 256",
    "layer_norm_lstm.infer f32 16 512",
    "layer_norm_lstm.train f16 64 256",
    "slstm.train f32 16 512",
];

#[test]
fn the_benchmarks_loops_compile_as_recorded() {
    for request in LOOPS {
        let path = format!("../../../snapshots/{}.txt", request.replace(' ', "-"));
        expect_file![path].assert_eq(&listing(&nets::program(request)));
    }
}

fn listing(program: &Program) -> String {
    let mut text = format!("arena: {} bytes\n", program.arena_bytes);
    for work in program.kernels.iter().map(|kernel| &kernel.work) {
        writeln!(text, "{}", work.signature()).unwrap();
        if let Work::Scan(scan) = work {
            text += &scan.to_string();
            // The headers are files of their own.
            let source = best_source(scan, &Limits::h100(), None);
            text += &source.replace(&indented(&LIBRARY.map(String::from)), "");
        }
    }
    text
}
