//! The example plugins inside a recurrent net, against plain arithmetic.

use ritornello::proto::NetDef;
use ritornello::{Array, Device, Fuse, Gradients, Model, Options, files};

use super::libraries::{load, squareplus};
use crate::support::{Blobs, Rito, assert_close, blobs, devices, gpu, random, root};

const STEPS: usize = 5;
const BATCH: usize = 3;
const WIDTH: usize = 4;

/// The example's net: `h = activation(x + h·Wᵀ + b)`.
fn recurrent_net(example: &str) -> NetDef {
    files::read_net(root().join(format!("examples/plugins/{example}/net.pbtxt"))).unwrap()
}

fn inputs() -> Blobs {
    let shapes: [(&str, &[usize]); 5] = [
        ("x", &[STEPS, BATCH, WIDTH]),
        ("start", &[1, BATCH, WIDTH]),
        ("w", &[WIDTH, WIDTH]),
        ("b", &[WIDTH]),
        ("dy", &[STEPS, BATCH, WIDTH]),
    ];
    blobs(shapes.into_iter().zip(0..).map(|((name, shape), seed)| (name, random(shape, seed))))
}

fn numbers(array: &Array) -> Vec<f64> {
    array.scalars().map(|value| value.to_f64()).collect()
}

/// Every state, from `x`, `start`, `w` and `b`.
fn reference([x, start, w, b]: &[Vec<f64>; 4], activation: fn(f64) -> f64) -> Vec<f64> {
    let mut states = start.clone();
    for (index, x) in x.iter().enumerate() {
        let (row, unit) = (index / WIDTH * WIDTH, index % WIDTH);
        let mixed: f64 = (0..WIDTH).map(|other| states[row + other] * w[unit * WIDTH + other]).sum();
        states.push(activation(x + mixed + b[unit]));
    }
    states.split_off(start.len())
}

/// Runs the net forward and backward, holds it to the reference and its differences, and returns the schedules.
fn check(example: &str, options: Options, activation: fn(f64) -> f64) -> Vec<(String, String)> {
    let (names, inputs) = (["x", "start", "w", "b"], inputs());
    let net = Gradients::default().given("y", "dy").options(options.clone()).add_to(&recurrent_net(example));
    let model = Model::from_net(net.unwrap()).inputs(inputs.clone()).options(options).build().unwrap();
    let mut session = model.session().unwrap();
    session.run().unwrap();
    let expect = |name: &str, shape: &[usize], want: &[f64]| {
        let want = Array::new(shape, want).unwrap().cast(ritornello::DType::F32);
        assert_close(&session.fetch(name).unwrap(), &want, 2e-5);
    };

    let (values, dy) = (names.map(|name| numbers(&inputs[name])), numbers(&inputs["dy"]));
    expect("y", inputs["x"].shape(), &reference(&values, activation));
    for (which, name) in names.into_iter().enumerate() {
        let loss = |element: usize, step: f64| {
            let mut moved = values.clone();
            moved[which][element] += step;
            reference(&moved, activation).iter().zip(&dy).map(|(y, dy)| y * dy).sum::<f64>()
        };
        let slopes =
            (0..values[which].len()).map(|element| (loss(element, 1e-6) - loss(element, -1e-6)) / 2e-6);
        expect(&format!("{name}_grad"), inputs[name].shape(), &slopes.collect::<Vec<_>>());
    }
    let explanation = serde_json::to_value(session.explain()).unwrap();
    let field = |each: &serde_json::Value, name| each[name].as_str().unwrap().to_owned();
    explanation["loops"]
        .as_array()
        .unwrap()
        .iter()
        .map(|each| (field(each, "schedule"), field(each, "detail")))
        .collect()
}

fn snake(x: f64) -> f64 {
    x + (0.5 * x).sin().powi(2) / 0.5
}

#[test]
fn snake_is_interpreted_and_named_as_the_reason() {
    let rito = Rito::default();
    let loops = check("snake", load(&[&rito.snake()]).unwrap(), snake);
    assert_eq!(loops.len(), 2);
    assert!(loops.iter().all(|(schedule, _)| schedule == "interpreted"), "{loops:?}");

    rito.write_net("net.pb", &recurrent_net("snake"));
    rito.write_tensors("inputs.npz", &inputs());
    let arguments = "net.pb --input inputs.npz --plugin libsnake.so";
    assert!(rito.succeeds(&format!("explain {arguments}")).contains("(Snake): it has no lowering"));
    rito.refuses(&format!("run {arguments} --fuse require"), &["cannot be fused", "Snake"]);
    rito.refuses(&format!("run {arguments} --device cuda"), &["Snake", "no kernel for cuda"]);
}

#[test]
fn snake_runs_on_a_gpu_with_its_second_library() {
    let Some(gpu) = gpu() else { return };
    let rito = Rito::default();
    check("snake", load(&[&rito.snake(), &rito.snake_for_cuda()]).unwrap().device(gpu), snake);
    let plugins = "--plugin libsnake.so --plugin libsnake_cuda.so";
    let checked =
        rito.succeeds(&format!("check --device cuda {plugins} --operator Snake --operator SnakeGradient"));
    assert_eq!(checked, "2 passed, 0 failed\n");
}

#[test]
fn squareplus_fuses_on_every_device() {
    let activation = |x: f64| (x + (x * x + 4.0).sqrt()) / 2.0;
    let options = load(&[&squareplus()]).unwrap();
    for device in devices() {
        let loops = check("squareplus", options.clone().device(device).fuse(Fuse::Require), activation);
        assert_eq!(loops.len(), 2);
        assert!(
            loops.iter().all(|(schedule, _)| !["interpreted", "none"].contains(&&**schedule)),
            "{loops:?}"
        );
    }
    check("squareplus", options.device(Device::Cpu).fuse(Fuse::Off), activation);
}
