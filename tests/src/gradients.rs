//! Gradients of whole nets, against finite differences.

use ritornello::proto::OperatorDef;
use ritornello::{Array, DType, Fuse, Gradients, Model, Options};
use ritornello_core::{Arg, Schema, register};

use crate::support::{Blobs, Rito, assert_gradients, blobs, devices, floats, net, op, random, run};

register!(schemas: [
    Schema::new("TestGated", "Two outputs from a formula that has no gradient of its own.")
        .input("X", "")
        .input("W", "")
        .output("gated", "")
        .output("norm", "")
        .arg(Arg::float("gain", "").default(1.0_f32))
        .lower(|op| {
            let [value, gate] = op.input(0)?.matmul(op.input(1)?.transpose()?)?.chunks(1)?;
            Ok(vec![value * gate.sigmoid() * op.float("gain")?, (gate * gate).mean(&[1])?.sqrt()])
        })
        .derived_gradient(),
    Schema::new("TestOpaque", "Has no gradient.").input("X", "").output("Y", "").lower(|op| op.all_inputs()),
]);

fn doubles<const N: usize>(shapes: [(&str, &[usize]); N]) -> Blobs {
    blobs(
        shapes.into_iter().zip(0..).map(|((name, shape), seed)| (name, random(shape, seed).cast(DType::F64))),
    )
}

/// Compares the gradient of `loss` with central differences, for every float input.
#[track_caller]
fn check(operators: impl IntoIterator<Item = OperatorDef>, inputs: &Blobs) {
    let floats = inputs.iter().filter(|(_, input)| input.dtype() == DType::F64);
    let wrt: Vec<&str> = floats.map(|(name, _)| name.as_str()).collect();
    assert_gradients(&net(operators), inputs, &["loss"], &wrt, Fuse::Require);
}

#[test]
fn a_shared_blob_gets_the_sum_of_its_gradients() {
    let operators =
        [op("FC", "x w b", "h"), op("FC", "h w b", "y"), op("Mul", "y y", "z"), op("Add", "z h", "loss")];
    check(operators, &doubles([("x", &[2, 3]), ("w", &[3, 3]), ("b", &[3])]));
}

#[test]
fn in_place_operators_and_overwritten_blobs_keep_their_values() {
    let operators = [
        op("Mul", "x w", "h"),
        op("Tanh", "h", "h"),
        op("Mul", "h x", "h"),
        op("Sigmoid", "x", "x"),
        op("Mul", "h h", "h"),
        op("Mul", "h x", "loss"),
        op("Exp", "loss", "loss"),
        op("Negative", "w", "w"),
    ];
    check(operators, &doubles([("x", &[2, 3]), ("w", &[2, 3])]));
}

#[test]
fn a_unit_that_overwrites_its_state_keeps_it_for_the_gradient() {
    for (kind, inputs, outputs, gates) in [("GRUUnit", "h g t", "h", 6), ("LSTMUnit", "h c g t", "h c", 8)] {
        let step = op("ConstantFill", "", "t").with("shape", [1]).with("dtype", 2);
        let unit = op(kind, inputs, outputs).with("sequence_lengths", false);
        let inputs = doubles([("h", &[1, 1, 2]), ("c", &[1, 1, 2]), ("g", &[1, 1, gates])]);
        check([step, unit, op("Mul", "h c", "loss")], &inputs);
    }
}

#[test]
fn an_output_without_a_gradient_counts_as_zero() {
    let operators = [op("Split", "x", "a unused b"), op("Mul", "a b", "loss")];
    check(operators, &doubles([("x", &[2, 6])]));
}

#[test]
fn a_formula_is_enough_for_a_gradient() {
    let inputs = doubles([("x", &[4, 3]), ("w", &[6, 3])]);
    let gated = |inputs, outputs| op("TestGated", inputs, outputs).with("gain", 1.5_f32);
    check([gated("x w", "x norm"), gated("x w", "y unused"), op("Mul", "y norm", "loss")], &inputs);
    check([gated("x x", "unused loss")], &doubles([("x", &[4, 3])]));
}

#[test]
fn a_derived_gradient_fuses_inside_a_step_net() {
    let step = [
        op("Add", "x_t h_prev", "sum"),
        op("Squeeze", "sum", "sum").with("dims", [0_i64]),
        op("TestGated", "sum w", "sum norm"),
        op("Mul", "sum norm", "sum"),
        op("ExpandDims", "sum", "h").with("dims", [0_i64]),
    ];
    let recurrence = op("RecurrentNetwork", "x h0 w", "all tape")
        .with("step_net", net(step))
        .with("recurrent_states", ["states"])
        .with("initial_recurrent_state_ids", [1_i64])
        .with("link_internal", ["x_t", "h_prev", "h"])
        .with("link_external", ["x", "states", "states"])
        .with("link_offset", [0_i64, 0, 1])
        .with("alias_src", ["states"])
        .with("alias_dst", ["all"])
        .with("alias_offset", [1_i64]);
    let inputs = doubles([("x", &[3, 2, 3]), ("h0", &[1, 2, 3]), ("w", &[6, 3])]);
    check([recurrence, op("Sqr", "all", "loss"), op("Tanh", "all", "h0")], &inputs);
}

#[test]
fn dropout_passes_a_gradient_in_both_modes() {
    for is_test in [false, true] {
        let dropout = op("Dropout", "h", "h mask").with("is_test", is_test);
        check([op("Tanh", "x", "h"), dropout, op("Mul", "h x", "loss")], &doubles([("x", &[3, 4])]));
    }
}

#[test]
fn integer_inputs_do_not_get_in_the_way() {
    let mut inputs = doubles([("table", &[4, 3])]);
    inputs.extend(blobs([("words", Array::vector(&[2, 0, 2])), ("labels", Array::vector(&[1, 0, 2]))]));
    check([op("Gather", "table words", "rows"), op("SoftmaxWithLoss", "rows labels", "p loss")], &inputs);
}

#[test]
fn losses_and_given_gradients_add_up_and_stop_where_told() {
    let forward = net([
        op("TestOpaque", "x", "a"),
        op("StopGradient", "a", "a"),
        op("Mul", "a x", "y"),
        op("Sqr", "y", "z"),
    ]);
    let both = Gradients::of("y").given("z", "dz").add_to(&forward).unwrap();
    let inputs = blobs([("x", floats(&[2], &[1.0, 2.0])), ("dz", floats(&[2], &[0.5, -1.0]))]);
    for device in devices() {
        let got =
            run(&both, &inputs, &["x_grad", "y_grad", "dz"], Options::default().device(device)).unwrap();
        assert_eq!(got["y_grad"], floats(&[2], &[2.0, -7.0]));
        assert_eq!(got["x_grad"], floats(&[2], &[2.0, -14.0]));
        assert_eq!(got["dz"], inputs["dz"]);
    }
}

#[test]
fn an_operator_without_a_gradient_is_named() {
    let error =
        Gradients::of("y").add_to(&net([op("Exp", "x", "h"), op("TestOpaque", "h", "y")])).unwrap_err();
    assert!(
        error.to_string().starts_with("operator 1 (TestOpaque): the operator has no gradient"),
        "{error}"
    );
}

#[test]
fn the_command_writes_a_net_that_runs() {
    let rito = Rito::default();
    rito.write_net("net.pb", &net([op("Mul", "x w", "loss")]));
    rito.write_tensors("in.npz", &blobs([("x", floats(&[1], &[2.0])), ("w", floats(&[1], &[3.0]))]));
    rito.succeeds("grad net.pb --loss loss --output train.pbtxt");
    rito.succeeds("run train.pbtxt --input in.npz --output out.npz");
    let want =
        [("loss", 6.0), ("x_grad", 3.0), ("w_grad", 2.0)].map(|(name, value)| (name, floats(&[1], &[value])));
    assert_eq!(rito.read_tensors("out.npz"), blobs(want));

    rito.refuses("grad net.pb --loss los --output bad.pb", &["net.pb", "did you mean \"loss\""]);
    rito.refuses("grad train.pbtxt --loss loss --output bad.pb", &["\"loss_grad\"", "in use"]);
    assert!(!rito.path("bad.pb").exists());
}

#[test]
fn the_tape_of_a_step_loop_is_what_its_derived_gradient_reads() {
    let step = "step 1
        %x: f32[B,3] = input slice
        %h: f32[B,3] = input state
        %w: f32[3,3] = input constant
        %product: f32[B,3] = matmul %h %w
        %sum: f32[B,3] = add %x %product
        %y: f32[B,3] = tanh %sum
        outputs %y
        next %y";
    let shapes: [(&str, &[usize]); 4] =
        [("x", &[5, 2, 3]), ("h", &[2, 3]), ("w", &[3, 3]), ("dy", &[5, 2, 3])];
    let tapes = |net| {
        let inputs = blobs(shapes.map(|(name, shape)| (name, random(shape, 1))));
        let mut session = Model::from_net(net).inputs(inputs).build().unwrap().session().unwrap();
        session.run().unwrap();
        session.explain().loops.iter().map(|found| found.tape_bytes.unwrap()).collect::<Vec<_>>()
    };
    let forward = net([op("StepLoop", "x h w", "y last").with("step", step)]);
    let training = Gradients::default().given("y", "dy").add_to(&forward).unwrap();
    // Each step's result, for the slope of `tanh`, and the state that it began with, for the gradient of `w`.
    assert_eq!(tapes(training), [2 * (5 * 2 * 3) * 4, 0]);
    assert_eq!(tapes(forward), [0]);
}
