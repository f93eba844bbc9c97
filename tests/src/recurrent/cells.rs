//! Cells written as expressions.

use ritornello::cell::{Cell, Layer};
use ritornello::{Array, Fuse, Model, Options};

use super::{looped, shaped};
use crate::support::{Blobs, assert_close, assert_gradients, blobs, devices, floats, net, op, random, run};

/// What the layer's init net makes, but with random values.
fn scrambled(layer: &Layer) -> Blobs {
    let init = layer.init();
    let names: Vec<&str> = init.op.iter().map(|op| op.output[0].as_str()).collect();
    let made = run(&init, &Blobs::new(), &names, Options::default()).unwrap();
    (50..).zip(made).map(|(seed, (name, array))| (name, random(array.shape(), seed))).collect()
}

#[test]
fn an_lstm_of_expressions_equals_lstm_unit() {
    let cell = Cell::new("cell");
    let (h, c) = (cell.state("h", 5), cell.state("c", 5));
    let [i, f, o, g] = (cell.input("x", 20) + h.linear("gates", 20)).split();
    let next_c = (f + 0.5).sigmoid() * c + i.sigmoid() * g.tanh();
    cell.next(c, next_c);
    cell.next(h, o.sigmoid() * next_c.tanh());
    cell.lengths("lengths");
    let layer = cell.build().unwrap();

    let step = [
        op("FC", "h cell/gates_w cell/gates_b", "gates").with("axis", 2),
        op("Sum", "gates x_t", "gates"),
        op("LSTMUnit", "h c gates lengths timestep", "h_next c_next").with("forget_bias", 0.5),
    ];
    let states = [("h", "cell/h_initial"), ("c", "cell/c_initial")];
    let by_hand = net([looped("x cell/h_initial cell/c_initial", "x", &states, step)]);
    let mut inputs = scrambled(&layer);
    inputs.extend(blobs([("x", random(&[6, 3, 20], 1)), ("lengths", Array::vector(&[6_i64, 0, 4]))]));
    let want = run(&by_hand, &inputs, &["h_all", "c_last"], Options::default().fuse(Fuse::Off)).unwrap();
    for device in devices() {
        let options = Options::default().device(device).fuse(Fuse::Require);
        let got = run(&layer.net(), &inputs, &["cell/h", "cell/c_last"], options).unwrap();
        assert_close(&got["cell/h"], &want["h_all"], 1e-5);
        assert_close(&got["cell/c_last"], &want["c_last"], 1e-5);
    }
}

#[test]
fn expressions_compute_what_they_say() {
    let cell = Cell::new("c");
    let x = cell.input("x", 1);
    let parts = [
        2.0 - x,
        x / 4.0,
        1.0 / x,
        -x,
        x.relu(),
        x.abs().sqrt(),
        x.exp().ln(),
        x.max(1.0),
        x.min(x * x - 13.0),
    ];
    cell.output("y", cell.concat(parts) + cell.weight("shift", 9, 10.0));
    let layer = cell.build().unwrap();
    let model =
        Model::from_net(layer.net()).init(layer.init()).inputs([("x", floats(&[1, 2, 1], &[4.0, -1.0]))]);
    let mut session = model.build().unwrap().session().unwrap();
    session.run().unwrap();
    let want = [
        [-2.0, 1.0, 0.25, -4.0, 4.0, 2.0, 4.0, 4.0, 3.0],
        [3.0, -0.25, -1.0, 1.0, 0.0, 1.0, -1.0, 1.0, -12.0],
    ];
    let want: Vec<f32> = want.as_flattened().iter().map(|value| value + 10.0).collect();
    assert_close(&session.fetch("c/y").unwrap(), &floats(&[1, 2, 9], &want), 1e-6);
}

#[test]
fn every_input_weight_and_initial_state_gets_its_gradient() {
    let cell = Cell::new("c");
    let (x, gate, h) = (cell.input("x", 2), cell.input("gate", 1), cell.state("h", 3));
    let [a, b] = cell.concat([x, h.dropout(0.3)]).linear("mix", 6).layer_norm().split();
    let decay = cell.weight("decay", 2, 0.0).linear("projection", 3).sigmoid();
    let next = decay * h * gate + a.linear("twice", 3).tanh().linear("twice", 3).max(b);
    cell.next(h, next);
    cell.output("y", next.variational_dropout(0.3).linear("out", 2));
    cell.lengths("lengths");
    let layer = cell.build().unwrap();

    let mut inputs = scrambled(&layer);
    inputs.extend(shaped(&[("x", &[4, 3, 2]), ("gate", &[4, 3, 1])]));
    let wrt: Vec<String> = inputs.keys().cloned().collect();
    inputs.insert("lengths".into(), Array::vector(&[4, 0, 2]));
    let wrt: Vec<&str> = wrt.iter().map(String::as_str).collect();
    assert_gradients(&layer.net(), &inputs, &["c/y", "c/h_last"], &wrt, Fuse::Require);
}

#[test]
fn the_first_mistake_is_reported() {
    let mistake = |write: &dyn Fn(&Cell), phrase: &str| {
        let cell = Cell::new("c");
        write(&cell);
        let error = cell.build().unwrap_err().to_string();
        assert!(error.starts_with("cell \"c\": ") && error.contains(phrase), "{error}");
    };
    mistake(&|c| c.output("y", c.input("x", 2) + c.input("z", 3)), "the widths 2 and 3");
    mistake(&|c| c.output("y", c.input("x", 2) + c.input("x", 1)), "both width 2 and 1");
    mistake(&|c| c.output("y", c.input("x", 5).split::<2>()[0]), "5 does not split into 2");
    mistake(&|c| c.output("y", c.input("x", 2) + c.state("h", 2)), "\"c/h\" has no next value");
    mistake(&|c| c.output("h_last", c.input("x", 2) + c.state("h", 2)), "\"c/h_last\" is in use");
    mistake(&|c| c.output("y", c.input("x", 2).linear("f", 3).linear("f", 3)), "as [3, 2] and [3, 3]");
    mistake(&|c| c.output("y", c.input("x", 2).dropout(2.0)), "ratio from 0 to 1");
    mistake(&|c| c.output("y", c.weight("w", 2, 0.0)), "not only on weights");
    mistake(&|c| c.output("y", c.concat([])), "nothing to concatenate");
    mistake(&|c| c.output("y", Cell::new("other").input("x", 2)), "another cell");
    mistake(&|c| c.next(c.state("h", 3), c.input("x", 2)), "has width 3, but its next value has 2");
    mistake(&|c| c.next(c.input("x", 2), c.state("h", 2)), "not a state");
    mistake(&|c| c.next(c.state("h", 2), c.state("g", 2)), "no input");
}
