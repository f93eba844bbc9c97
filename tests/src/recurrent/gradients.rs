//! Gradients derived from a forward step net, against finite differences.

use ritornello::proto::OperatorDef;
use ritornello::{Array, Fuse, Gradients};

use super::{looped, shaped};
use crate::support::{Blobs, assert_gradients, net, op};

fn inputs(steps: usize, batch: usize) -> Blobs {
    let sequence = [steps, batch, 3];
    shaped(&[
        ("x", &sequence),
        ("z", &sequence),
        ("h0", &[1, batch, 3]),
        ("c0", &[3]),
        ("w", &[3, 3]),
        ("b", &[3]),
    ])
}

fn fc(input: &str, output: &str) -> OperatorDef {
    op("FC", &format!("{input} w b"), output).with("axis", 2)
}

fn plain_step(state: &str) -> [OperatorDef; 3] {
    [fc(state, "a"), op("Add", "a x_t", "a"), op("Tanh", "a", &format!("{state}_next"))]
}

#[track_caller]
fn check_with(
    inputs: &Blobs,
    ops: impl IntoIterator<Item = OperatorDef>,
    outputs: &str,
    wrt: &str,
    fuse: Fuse,
) {
    let [outputs, wrt] = [outputs, wrt].map(|names| names.split_whitespace().collect::<Vec<_>>());
    assert_gradients(&net(ops), inputs, &outputs, &wrt, fuse);
}

#[track_caller]
fn check(ops: impl IntoIterator<Item = OperatorDef>, outputs: &str, wrt: &str) {
    check_with(&inputs(6, 2), ops, outputs, wrt, Fuse::Require);
}

#[test]
fn from_all_steps_the_last_or_both() {
    for outputs in ["h_all", "h_last", "h_all h_last"] {
        check([looped("x h0 w b", "x", &[("h", "h0")], plain_step("h"))], outputs, "x h0 w b");
    }
}

#[test]
fn with_no_steps_one_step_or_no_batch() {
    for (steps, batch) in [(0, 2), (1, 2), (3, 0), (3, 1)] {
        let network = looped("x c0 w b", "x", &[("h", "c0")], plain_step("h"));
        check_with(&inputs(steps, batch), [network], "h_all h_last", "x c0 w b", Fuse::Require);
    }
}

#[test]
fn through_a_sum_that_reads_a_next_state() {
    let upper =
        [op("Sum", "h_next x_t", "residual"), op("Mul", "residual c", "m"), op("Sigmoid", "m", "c_next")];
    let step = plain_step("h").into_iter().chain(upper);
    check([looped("x h0 c0 w b", "x", &[("h", "h0"), ("c", "c0")], step)], "c_all", "x h0 c0 w b");
}

#[test]
fn of_a_step_that_is_one_sum() {
    check([looped("x h0", "x", &[("h", "h0")], [op("Sum", "x_t h", "h_next")])], "h_all", "x h0");
}

#[test]
fn of_two_loops_over_one_sequence_with_one_weight() {
    let loops = ["h", "c"].map(|state| looped("x h0 w b", "x", &[(state, "h0")], plain_step(state)));
    check(loops, "h_all c_last", "x h0 w b");
}

#[test]
fn with_a_state_that_is_never_read_or_never_matters() {
    let network = |second: OperatorDef| {
        looped("x h0 c0 w b", "x", &[("h", "h0"), ("c", "c0")], plain_step("h").into_iter().chain([second]))
    };
    check([network(op("Sqr", "h_next", "c_next"))], "c_all", "x h0 c0 w b");
    check([network(op("Mul", "h_next c", "c_next"))], "h_all", "x h0 c0 w b");
}

#[test]
fn where_one_operator_reads_two_next_states() {
    let step = [
        op("Exp", "x_t", "gate"),
        op("Add", "h gate", "c_next"),
        op("Sqr", "n", "square"),
        op("Add", "square gate", "total"),
        op("Sqrt", "total", "n_next"),
        op("Div", "c_next n_next", "h_next"),
    ];
    check([looped("x h0 c0", "x", &[("h", "h0"), ("c", "c0"), ("n", "c0")], step)], "h_all", "x h0 c0");
}

#[test]
fn of_the_units_with_lengths() {
    let mut inputs =
        shaped(&[("x", &[4, 3, 12]), ("z", &[4, 3, 9]), ("h0", &[3, 3]), ("w", &[12, 3]), ("b", &[12])]);
    inputs.insert("lengths".into(), Array::vector(&[0, 2, 9]));
    for drop_states in [false, true] {
        let step = [
            fc("h", "gates"),
            op("Sum", "gates x_t", "gates"),
            op("LSTMUnit", "h c gates lengths timestep", "h_next c_next").with("drop_states", drop_states),
            op("GRUUnit", "g z_t lengths timestep", "g_next").with("drop_states", drop_states),
        ];
        let network = looped("x z h0 w b lengths", "x z", &[("h", "h0"), ("c", "h0"), ("g", "h0")], step);
        check_with(&inputs, [network], "h_all c_last g_all", "x z h0 w b", Fuse::Require);
    }
}

#[test]
fn of_a_step_that_works_in_place_on_its_input_and_next_state() {
    let step = [
        op("Mul", "x_t h", "x_t"),
        fc("x_t", "h_next"),
        op("Tanh", "h_next", "h_next"),
        op("Sqr", "h_next", "h_next"),
    ];
    check([op("Tanh", "z", "x"), looped("x h0 w b", "x", &[("h", "h0")], step)], "h_all", "z h0 w b");
}

#[test]
fn of_a_step_that_computes_its_next_state_in_another_shape() {
    let step = [
        op("Mul", "x_t h", "a"),
        op("Squeeze", "a", "h_next").with("dims", [0]),
        op("Tanh", "h_next", "h_next"),
        op("ExpandDims", "h_next", "h_next").with("dims", [0]),
    ];
    check([looped("x h0", "x", &[("h", "h0")], step)], "h_all", "x h0");
}

#[test]
fn when_the_net_overwrites_the_sequence_the_start_and_the_output() {
    let ops = [
        op("Tanh", "z", "x"),
        op("Sqr", "c0", "start"),
        looped("x start w b", "x", &[("h", "start")], plain_step("h")),
        op("Sqr", "h_all", "h_all"),
        op("Mul", "x h_all", "x"),
        op("Copy", "h_last", "start"),
    ];
    check(ops, "x start", "z c0 w b");
}

#[test]
fn of_a_sequence_that_is_linked_twice_and_read_whole() {
    let step = [
        op("Mul", "now later", "pair"),
        op("Add", "pair h", "a"),
        op("Mul", "a x", "broadcast"),
        op("Split", "broadcast", "first second").with("axis", 0),
        op("Sub", "first second", "h_next"),
    ];
    let network = looped("x h0 z", "", &[("h", "h0")], step)
        .with("link_internal", ["h", "h_next", "now", "later"])
        .with("link_external", ["h_rows", "h_rows", "z", "z"])
        .with("link_offset", [0, 1, 0, 1]);
    let inputs = shaped(&[("x", &[2, 2, 3]), ("z", &[3, 2, 3]), ("h0", &[3])]);
    check_with(&inputs, [network], "h_all", "x z h0", Fuse::Auto);
}

#[test]
fn through_dropout_in_a_step() {
    let dropout = op("Dropout", "h", "dropped mask").with("is_test", false).with("ratio", 0.4);
    let step = [dropout, fc("dropped", "a"), op("Add", "a x_t", "h_next")];
    check([looped("x h0 w b", "x", &[("h", "h0")], step)], "h_all", "x h0 w b");
}

#[test]
fn what_cannot_be_differentiated_is_refused() {
    let with_first = |first: OperatorDef| {
        looped("x h0 w b", "x", &[("h", "h0")], [first].into_iter().chain(plain_step("h")))
    };
    let plain = || with_first(op("Copy", "b", "unused"));
    for (network, phrase) in [
        (looped("x h0 b", "x", &[("h", "h0")], plain_step("h")), "\"w\", which the step net reads but"),
        (with_first(op("Sqr", "w", "w")), "\"w\", which steps pass on without a link"),
        (with_first(op("Sqr", "h", "h")), "the step writes \"h\" at 0"),
        (plain().with("link_window", [2, 1, 1]), "the link \"h\" has 2"),
        (plain().with("alias_offset", [0, -1]), "its alias_offset is 0"),
    ] {
        let error = Gradients::of("h_all").add_to(&net([network])).unwrap_err().to_string();
        assert!(error.contains(phrase), "{error}");
    }
}
