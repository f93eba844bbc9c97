//! Stepping through a sequence, and what travels from a forward call to its gradient.

use ritornello::proto::OperatorDef;
use ritornello::{Array, Device, Fuse, Gradients, Model, Options};

use super::engines::under;
use super::{CELLS, RESULTS, Stack, values};
use crate::support::{Blobs, assert_close, devices, floats, net, op, run};

fn row(sequence: &Array, step: usize) -> Array {
    let &[_, batch, width] = sequence.shape() else { panic!("{sequence:?} is no sequence") };
    floats(&[1, batch, width], &values(sequence)[step * batch * width..][..batch * width])
}

/// One call for each step, and then their gradients from the last to the first.
fn step_by_step(stack: &Stack) -> Vec<OperatorDef> {
    let given = |t: usize| format!("x_{t} h_{t} c_{t} w");
    let forward = (0..stack.steps).map(|t| {
        stack.op("Recurrent", &given(t), &format!("y_{t} h_{next} c_{next} scratch_{t}", next = t + 1))
    });
    let backward = (0..stack.steps).rev().flat_map(|t| {
        let inputs = format!("{} scratch_{t} y_{t} dy_{t} dh dc", given(t));
        [stack.op("RecurrentGradient", &inputs, &format!("dx_{t} dh dc part")), op("Add", "dw part", "dw")]
    });
    forward.chain(backward).collect()
}

#[test]
fn stepping_agrees_with_one_call_on_the_whole_sequence() {
    devices().into_iter().for_each(|device| assert_stepping_agrees("DEFAULT", device, 1e-5));
}

pub fn assert_stepping_agrees(engine: &str, device: Device, tolerance: f64) {
    for cell in CELLS {
        let (stack, options) =
            (Stack { directions: 1, ..Stack::of(cell) }, Options::default().device(device));
        let mut inputs = stack.inputs();
        let whole = run(&under(engine, stack.training()), &inputs, &RESULTS, options.clone()).unwrap();

        let mut want = Blobs::new();
        for t in 0..stack.steps {
            inputs.extend(["x", "dy"].map(|name| (format!("{name}_{t}"), row(&inputs[name], t))));
            want.extend(["y", "dx"].map(|name| (format!("{name}_{t}"), row(&whole[name], t))));
        }
        let starts = [("h_0", "h0"), ("c_0", "c0"), ("dh", "dhT"), ("dc", "dcT")];
        inputs.extend(starts.map(|(name, source)| (name.to_owned(), inputs[source].clone())));
        inputs.insert("dw".into(), floats(inputs["w"].shape(), &vec![0.0; stack.weight_count()]));
        let ends = [("h_4", "hT"), ("c_4", "cT"), ("dh", "dh0"), ("dc", "dc0"), ("dw", "dw")];
        want.extend(ends.map(|(name, source)| (name.to_owned(), whole[source].clone())));

        let names: Vec<&str> = want.keys().map(String::as_str).collect();
        let got = run(&under(engine, net(step_by_step(&stack))), &inputs, &names, options).unwrap();
        names.into_iter().for_each(|name| assert_close(&got[name], &want[name], tolerance));
    }
}

#[test]
fn an_empty_sequence_passes_states_and_their_gradients_through() {
    let stack = Stack { steps: 0, ..Stack::of("lstm") };
    let inputs = stack.inputs();
    let got = run(&stack.training(), &inputs, &RESULTS, Options::default()).unwrap();
    for (output, input) in [("hT", "h0"), ("cT", "c0"), ("dh0", "dhT"), ("dc0", "dcT")] {
        assert_eq!(got[output], inputs[input]);
    }
    assert!(values(&got["dw"]).iter().all(|&gradient| gradient == 0.0));
}

#[test]
fn a_gradient_refuses_the_scratch_of_another_call() {
    devices().into_iter().for_each(|device| assert_refuses_other_scratch("DEFAULT", device));
}

pub fn assert_refuses_other_scratch(engine: &str, device: Device) {
    let stack = Stack::of("gru");
    let mut inputs = stack.inputs();
    inputs.insert("short".into(), row(&inputs["x"], 0));
    let others = [
        (stack.op("Recurrent", "short h0 c0 w", "a b c scratch"), "that of one with linear x [1, 3, 6]"),
        (stack.forward().with("dropout", 0.5), "dropout 0.5"),
        (stack.forward().with("is_test", true), "is_test = 0"),
        (op("Copy", "x", "scratch"), "to be the scratch blob"),
    ];
    for ((other, words), fuse) in others.iter().flat_map(|other| [(other, Fuse::Auto), (other, Fuse::Off)]) {
        let net = under(engine, net([stack.forward(), other.clone(), stack.backward()]));
        let error = run(&net, &inputs, &["dx"], Options::default().device(device).fuse(fuse))
            .unwrap_err()
            .to_string();
        assert!(error.contains(words), "{error}");
    }
}

#[test]
fn dropout_varies_with_the_run_and_the_seed_and_spares_inference() {
    let stack = Stack::of("tanh");
    let twice = |forward: OperatorDef| {
        let mut session = Model::from_net(net([forward])).inputs(stack.inputs()).build()?.session()?;
        let mut y = || session.run().and_then(|()| session.fetch("y"));
        ritornello::Result::Ok([y()?, y()?])
    };
    let dropping = stack.forward().with("dropout", 0.5);
    let [first, second] = twice(dropping.clone()).unwrap();
    assert_ne!(first, second);
    assert_eq!(twice(dropping.clone()).unwrap()[0], first);
    assert_ne!(twice(dropping.clone().with("seed", 1)).unwrap()[0], first);
    assert_eq!(twice(dropping.with("is_test", true)).unwrap(), twice(stack.forward()).unwrap());
}

#[test]
fn the_sizes_told_beforehand_are_those_of_the_tape() {
    let stack = Stack { dropout: 0.5, ..Stack::of("lstm") };
    let model =
        Model::from_net(stack.training()).inputs(stack.inputs()).options(Options::default().fuse(Fuse::Off));
    let mut session = model.build().unwrap().session().unwrap();
    let [forward, backward] = [0, 1].map(|index| session.sizes().unwrap()[index].bytes.unwrap());
    // Each pass keeps four gates and the history of two states, and the second layer its input and a mask of that.
    let [steps, history] = [stack.steps, stack.steps + 1].map(|rows| rows * stack.batch * stack.hidden);
    let tape = 4 * (4 * steps + 2 * history) + 2 * steps;
    assert_eq!((forward.tape, forward.mask, forward.random_state), (tape * 4, 2 * steps, 16));
    assert!(forward.workspace > 0 && backward.workspace > 0 && backward.tape == 0);
    session.run().unwrap();
    assert_eq!(session.explain().loops[0].tape_bytes, Some(forward.tape + forward.mask));
}

#[test]
fn an_lstm_is_one_product_and_one_loop_whose_tape_is_gates_and_states() {
    let stack = Stack { layers: 1, directions: 1, ..Stack::of("lstm") };
    let net = Gradients::default().given("y", "dy").add_to(&net([stack.forward()])).unwrap();
    let mut session = Model::from_net(net).inputs(stack.inputs()).build().unwrap().session().unwrap();
    session.run().unwrap();
    let forward = &session.explain().loops[0];
    assert_eq!((forward.schedule.as_str(), forward.stages), ("simd", Some(1)));
    assert_eq!(forward.hoisted.iter().filter(|work| work.starts_with("product")).count(), 1);
    assert_eq!(forward.tape_bytes, Some(stack.steps * stack.batch * (4 + 2) * stack.hidden * 4));
}
