//! The `rito` command.

use std::fs;

use ritornello::files;
use ritornello::proto::NetDef;
use serde_json::{Value, json};

use crate::support::{Rito, assert_close, blobs, floats, net, op};

#[test]
fn bad_usage_has_exit_status_2() {
    for arguments in
        ["", "run", "run net.pb --device tpu", "run net.pb --fuse maybe", "explain net.pb --json --dot"]
    {
        assert_eq!(
            Rito::default().command(arguments).output().unwrap().status.code(),
            Some(2),
            "{arguments}"
        );
    }
}

const EXAMPLE: &str = "net.pbtxt --init init.pbtxt";

#[test]
fn the_example_runs_fused_and_agrees_with_the_interpreter() {
    let rito = Rito::with_example_lstm();
    assert!(rito.succeeds(&format!("run {EXAMPLE}")).starts_with("hidden_all: f32[20, 2, 8], min -0."));
    rito.succeeds(&format!("run {EXAMPLE} --fuse require --output fused.safetensors"));
    rito.succeeds(&format!("run {EXAMPLE} --fuse off --output plain.npz"));
    let (fused, plain) = (rito.read_tensors("fused.safetensors"), rito.read_tensors("plain.npz"));
    assert!(fused.keys().eq(["cell_last", "hidden_all", "hidden_last"]));
    fused.iter().for_each(|(name, array)| assert_close(array, &plain[name], 1e-5));
}

#[test]
fn inputs_come_from_archives_and_named_arrays_and_the_last_wins() {
    let rito = Rito::default();
    rito.write_net("net.pb", &net([op("Sub", "a=1 b", "y")]));
    rito.write_tensors("both.npz", &blobs([("a=1", floats(&[], &[0.0])), ("b", floats(&[2], &[1.0, 2.0]))]));
    rito.write_tensors("seed=2.npy", &blobs([("", floats(&[], &[5.0]))]));
    let summary = rito.succeeds("run net.pb --input both.npz --input a=1=seed=2.npy");
    assert_eq!(summary, "y: f32[2]\n  [4.0000, 3.0000]\n");
    rito.refuses("run net.pb --input seed=2.npy", &["--input BLOB=seed=2.npy"]);
    rito.refuses("run net.pb --input b=absent.npy", &["absent.npy"]);
}

#[test]
fn a_failed_run_leaves_the_earlier_output() {
    let rito = Rito::with_example_lstm();
    fs::write(rito.path("out.npz"), "earlier").unwrap();
    rito.refuses(
        &format!("run {EXAMPLE} --fetch hiden_all --output out.npz"),
        &["did you mean \"hidden_all\""],
    );
    rito.refuses(&format!("run {EXAMPLE} --device cuda:4000 --output out.npz"), &["error: "]);
    rito.refuses(
        &format!("run {EXAMPLE} --save-state absent/state --output out.npz"),
        &["folder does not exist"],
    );
    assert_eq!(fs::read(rito.path("out.npz")).unwrap(), b"earlier");
}

#[test]
fn the_extension_of_another_format_is_refused() {
    let rito = Rito::with_example_lstm();
    rito.refuses(&format!("run {EXAMPLE} --output y.csv"), &[".safetensors, .npz or .npy, not as .csv"]);
    rito.refuses(&format!("run {EXAMPLE} --output net.pbtxt"), &["not as .pbtxt"]);
    rito.refuses("convert net.pbtxt net.json", &[".pb or .pbtxt, not as .json"]);
}

#[test]
fn a_file_that_cannot_be_written_is_found_before_the_run() {
    let rito = Rito::default();
    // Its run would fail with another message.
    let fill = |name, size: i64| op("ConstantFill", "", name).with("shape", [size]);
    rito.write_net(
        "net.pb",
        &net([fill("a", 2), fill("b", 3), op("Add", "a b", "y"), op("Sub", "a b", "z")]),
    );
    fs::write(rito.path("kept"), "earlier").unwrap();
    let mut permissions = rito.path("kept").metadata().unwrap().permissions();
    permissions.set_readonly(true);
    fs::set_permissions(rito.path("kept"), permissions).unwrap();
    for flag in ["--output", "--save-state", "--trace"] {
        for (path, cause) in [("kept", "read-only"), (".", "a folder"), ("absent/", "does not exist")] {
            rito.refuses(&format!("run net.pb {flag} {path}"), &["cannot write", cause]);
        }
    }
    rito.refuses("run net.pb --output two.npy", &[".npy holds one tensor, not 2"]);
    rito.refuses("run net.pb --fetch a --fetch y --output two.npy", &[".npy holds one tensor, not 2"]);
    assert_eq!(fs::read_dir(rito.path("")).unwrap().count(), 2);
}

#[test]
fn an_input_that_no_net_reads_gets_a_warning() {
    let rito = Rito::with_example_lstm();
    rito.write_tensors("h.npy", &blobs([("", floats(&[8], &[0.5; 8]))]));
    let warnings = |blob: &str| {
        let done = rito.command(&format!("run {EXAMPLE} --input {blob}=h.npy")).output().unwrap();
        assert!(done.status.success());
        String::from_utf8(done.stderr).unwrap()
    };
    assert_eq!(warnings("hidden_init"), "");
    assert!(warnings("hiden_init").ends_with("which it does not read; did you mean \"hidden_init\"?\n"));
}

#[test]
fn explain_shows_each_loop_as_it_ran() {
    let rito = Rito::with_example_lstm();
    let fused = &rito.json(&format!("explain {EXAMPLE} --json"))["loops"][0];
    assert_eq!(
        (&fused["schedule"], &fused["stages"], &fused["tape_bytes"]),
        (&json!("simd"), &json!(1), &json!(0))
    );
    assert!(fused["hoisted"].to_string().contains("product [40, 4] x [4, 32]"), "{fused}");
    assert_eq!(
        rito.json(&format!("explain {EXAMPLE} --json --fuse off"))["loops"][0]["schedule"],
        "interpreted"
    );
    assert!(rito.succeeds("explain net.pbtxt --dot").contains("label=\"LSTMUnit\""));
    assert!(rito.succeeds(&format!("explain {EXAMPLE} --show cell")).contains("f32[8] = State(1)"));
    rito.refuses(&format!("explain {EXAMPLE} --show step"), &["--show cell"]);
    rito.refuses(&format!("explain {EXAMPLE} --source"), &["--device cuda"]);
}

#[test]
fn bench_times_whole_runs() {
    let rito = Rito::with_example_lstm();
    let times = rito.json(&format!("bench {EXAMPLE} --json --trace trace.json"));
    let [min, median, p99] = ["min_ms", "median_ms", "p99_ms"].map(|key| times[key].as_f64().unwrap());
    assert!(0.0 < min && min <= median && median <= p99);
    let trace: Value = serde_json::from_slice(&fs::read(rito.path("trace.json")).unwrap()).unwrap();
    let runs =
        trace["traceEvents"].as_array().unwrap().iter().filter(|slice| slice["name"] == "lstm").count();
    assert!(runs as u64 > times["runs"].as_u64().unwrap());
}

#[test]
fn a_trace_keeps_odd_names_as_they_are() {
    let (rito, name) = (Rito::default(), "\"}]\n<b>\\");
    rito.write_net("net.pb", &NetDef::new(name, [op("ConstantFill", "", "y")]));
    rito.succeeds("run net.pb --trace trace.json");
    let trace: Value = serde_json::from_slice(&fs::read(rito.path("trace.json")).unwrap()).unwrap();
    assert!(trace["traceEvents"].as_array().unwrap().iter().any(|slice| slice["name"] == name));
}

#[test]
fn convert_goes_to_binary_and_back() {
    let rito = Rito::with_example_lstm();
    rito.succeeds("convert net.pbtxt net.pb");
    rito.succeeds("convert net.pb again.pbtxt");
    let [first, again] = ["net.pbtxt", "again.pbtxt"].map(|name| files::read_net(rito.path(name)).unwrap());
    assert_eq!(first, again);
}

#[test]
fn the_command_describes_itself_and_the_machine() {
    let rito = Rito::default();
    assert_eq!(rito.succeeds("--version"), format!("rito {}\n", env!("CARGO_PKG_VERSION")));
    assert!(rito.succeeds("completions bash").contains("--save-state"));
    assert!(rito.succeeds("doctor").contains(std::env::consts::ARCH));
}
