//! What the conformance suite cannot know about the bundled operators: which values are right.

use ritornello::proto::{NetDef, OperatorDef};
use ritornello::{Array, Model, Options};

use crate::support::{Blobs, assert_close, blobs, devices, floats, random, run};

fn outputs_of(op: OperatorDef, inputs: &Blobs) -> impl Iterator<Item = Blobs> {
    devices().into_iter().map(move |device| {
        let outputs: Vec<&str> = op.output.iter().map(String::as_str).collect();
        run(&NetDef::new("one", [op.clone()]), inputs, &outputs, Options::default().device(device)).unwrap()
    })
}

#[test]
fn random_fills_have_the_stated_moments() {
    let fill = |kind| OperatorDef::new(kind, [""; 0], ["y"]).with("shape", [200, 50, 2]);
    // The mean, the variance and the kurtosis, which tells even from normal.
    let fills = [
        (fill("UniformFill").with("min", -1.0).with("max", 5.0), [2.0, 3.0, 1.8]),
        (fill("GaussianFill").with("mean", 1.0).with("std", 2.0), [1.0, 4.0, 3.0]),
        (fill("XavierFill"), [0.0, 1.0 / 100.0, 1.8]),
        (fill("MSRAFill"), [0.0, 2.0 / 400.0, 3.0]),
    ];
    for (op, [mean, variance, kurtosis]) in fills {
        for results in outputs_of(op.clone(), &Blobs::new()) {
            let standard =
                || results["y"].scalars().map(|value| (value.to_f64() - mean) / f64::sqrt(variance));
            for (power, want) in [(1, 0.0), (2, 1.0), (4, kurtosis)] {
                let got = standard().map(|value| value.powi(power)).sum::<f64>() / 20_000.0;
                assert!((got - want).abs() < 0.03 + 0.07 * want, "{}: moment {power} is {got}", op.r#type());
            }
        }
    }
}

#[test]
fn sparse_adagrad_updates_repeated_rows_in_order_across_blocks() {
    let indices: Vec<i32> = (0..1300).map(|place| place * place % 7).collect();
    let g = random(&[indices.len(), 1], 1);
    let (mut w, mut h) = ([0.5_f32; 7], [0.1_f32; 7]);
    let (start, rate) = ([("w", floats(&[7, 1], &w)), ("h", floats(&[7, 1], &h))], floats(&[1], &[-0.1]));
    for (&row, g) in indices.iter().zip(g.values::<f32>().unwrap()) {
        h[row as usize] += g * g;
        w[row as usize] -= 0.1 * g / (h[row as usize].sqrt() + 1e-5);
    }
    let inputs = blobs(start.into_iter().chain([("rows", Array::vector(&indices)), ("g", g), ("lr", rate)]));
    for results in
        outputs_of(OperatorDef::new("SparseAdagrad", ["w", "h", "rows", "g", "lr"], ["w", "h"]), &inputs)
    {
        assert_close(&results["w"], &floats(&[7, 1], &w), 1e-5);
        assert_close(&results["h"], &floats(&[7, 1], &h), 1e-5);
    }
}

#[test]
fn learning_rates_follow_a_counter_behind_a_mutex() {
    let counter = OperatorDef::new("ConstantFill", [""; 0], ["n"]).with("shape", [1]).with("value", 0);
    let init = NetDef::new("init", [counter, OperatorDef::new("CreateMutex", [""; 0], ["mutex"])]);
    let rate =
        |policy| OperatorDef::new("LearningRate", ["n"], ["lr"]).with("base_lr", 2.0).with("policy", policy);
    let policies = [
        (rate("poly").with("max_iter", 4).with("power", 2.0), [1.125, 0.5, 0.125, 0.0, 0.0]),
        (rate("linearWarmup").with("num_iter", 4).with("start_multiplier", 0.5), [1.25, 1.5, 1.75, 2.0, 2.0]),
        (rate("constantWarmup").with("num_iter", 3), [1.0, 1.0, 2.0, 2.0, 2.0]),
    ];
    for (op, rates) in policies {
        let net = NetDef::new("train", [OperatorDef::new("AtomicIter", ["mutex", "n"], ["n"]), op]);
        let mut session = Model::from_net(net).init(init.clone()).build().unwrap().session().unwrap();
        for want in rates {
            session.run().unwrap();
            assert_close(&session.fetch("lr").unwrap(), &floats(&[], &[want]), 1e-6);
        }
    }
}

#[test]
fn a_class_masked_with_minus_infinity_leaves_the_loss_finite() {
    let inputs =
        blobs([("x", floats(&[1, 3], &[4.0, f32::NEG_INFINITY, 4.0])), ("label", Array::vector(&[2]))]);
    for results in outputs_of(OperatorDef::new("SoftmaxWithLoss", ["x", "label"], ["p", "loss"]), &inputs) {
        assert_close(&results["loss"], &floats(&[], &[std::f32::consts::LN_2]), 1e-6);
    }
}

#[test]
fn channels_are_normalised_in_either_order() {
    let per_channel =
        [("scale", [2.0, 3.0]), ("bias", [1.0, 0.0]), ("mean", [1.0, -1.0]), ("var", [3.0, 8.0])];
    let parameters = per_channel.map(|(name, values)| (name, floats(&[2], &values)));
    let inputs = blobs(parameters.into_iter().chain([("x", floats(&[1, 2, 2], &[1.0, 2.0, 3.0, 4.0]))]));
    let batch = OperatorDef::new("SpatialBN", ["x", "scale", "bias", "mean", "var"], ["y"]);
    let batch = batch.with("is_test", 1).with("epsilon", 1.0);
    let local = OperatorDef::new("LRN", ["x"], ["y"]).with("size", 3).with("alpha", 3.0).with("beta", 1.0);
    for (op, order, want) in [
        (&batch, "NCHW", [1.0, 2.0, 4.0, 5.0]),
        (&batch, "NHWC", [1.0, 3.0, 3.0, 5.0]),
        (&local, "NCHW", [1.0 / 11.0, 2.0 / 21.0, 3.0 / 11.0, 4.0 / 21.0]),
        (&local, "NHWC", [1.0 / 6.0, 2.0 / 6.0, 3.0 / 26.0, 4.0 / 26.0]),
    ] {
        for results in outputs_of(op.clone().with("order", order), &inputs) {
            assert_close(&results["y"], &floats(&[1, 2, 2], &want), 1e-5);
        }
    }
}

#[test]
fn random_integers_reach_both_bounds_evenly() {
    let fill = OperatorDef::new("UniformIntFill", [""; 0], ["y"])
        .with("shape", [4000])
        .with("min", -1)
        .with("max", 2);
    for results in outputs_of(fill, &blobs([("unused", floats(&[], &[0.0]))])) {
        let values = results["y"].values::<i32>().unwrap();
        let counts = [-1, 0, 1, 2].map(|value| values.iter().filter(|&&drawn| drawn == value).count());
        assert!(
            counts.iter().sum::<usize>() == 4000 && counts.iter().all(|&count| count > 900),
            "{counts:?}"
        );
    }
}

#[test]
fn a_constant_index_out_of_range_fails_every_run() {
    for device in devices() {
        let model = Model::from_net(NetDef::new("one", [OperatorDef::new("Gather", ["x", "at"], ["y"])]));
        let model =
            model.weights([("at", Array::vector(&[1, 7]))]).inputs([("x", floats(&[2], &[1.0, 2.0]))]);
        let mut session =
            model.options(Options::default().device(device)).build().unwrap().session().unwrap();
        for _ in 0..3 {
            assert!(session.run().unwrap_err().to_string().contains("index 7 is out of range"));
        }
    }
}

#[test]
fn elementwise_linear_has_a_gradient_for_integers() {
    let matrix = |values: [i32; 4]| Array::new(&[2, 2], &values).unwrap();
    let inputs =
        blobs([("dy", matrix([1, 2, 3, 4])), ("x", matrix([5, 6, 7, 8])), ("a", Array::vector(&[2, -1]))]);
    let gradient = OperatorDef::new("ElementwiseLinearGradient", ["dy", "x", "a"], ["dx", "da", "db"]);
    for results in outputs_of(gradient, &inputs) {
        assert_eq!(results["dx"], matrix([2, -2, 6, -4]));
        assert_eq!((&results["da"], &results["db"]), (&Array::vector(&[26, 44]), &Array::vector(&[4, 6])));
    }
}
