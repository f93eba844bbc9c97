//! The `CUDNN` engine against the default one.

use std::io::Write;

use ritornello::proto::{NetDef, OperatorDef};
use ritornello::{Array, Device, Gradients, Model, Options, Precision, Session, State};
use ritornello_core::net::member_name;
use ritornello_core::random;

use super::{CELLS, RESULTS, Stack, parameters, sequences, values};
use crate::support::{Blobs, assert_close, blobs, floats, gpu, net, op, relative_error, run};

/// In f32, cuDNN is itself nearly 1e-5 from the exact result after two layers.
const F32_TOLERANCE: f64 = 1e-4;

/// A GPU, if there is cuDNN too. Otherwise the test is reported as skipped, or fails under `RITO_REQUIRE_CUDNN`.
pub fn cudnn() -> Option<Device> {
    let device = gpu()?;
    let Err(reason) = ritornello_cudnn::version() else { return Some(device) };
    assert!(std::env::var_os("RITO_REQUIRE_CUDNN").is_none(), "RITO_REQUIRE_CUDNN is set, but {reason}");
    let test = std::thread::current();
    writeln!(std::io::stderr(), "skipped {} on {device:?}: {reason}", test.name().unwrap_or("a test"))
        .unwrap();
    None
}

pub fn under(engine: &str, mut net: NetDef) -> NetDef {
    net.op.iter_mut().for_each(|op| op.engine = Some(engine.into()));
    net
}

/// A session that has run once, with cuDNN running every operator that it has.
fn try_by_cudnn(net: NetDef, inputs: &Blobs, outputs: &[&str], options: Options) -> Result<Session, String> {
    let builder =
        Model::from_net(under("CUDNN", net)).inputs(inputs.clone()).outputs(outputs.iter().copied());
    let mut session = builder.options(options).build().unwrap().session().unwrap();
    session.run().map_err(|error| error.to_string())?;
    let is_cudnns = |label: &str| label.contains("(Recurrent") || label.contains("(Dropout");
    match session.explain().operators.iter().find(|op| (op.engine == "CUDNN") != is_cudnns(&op.operator)) {
        Some(op) => Err(format!("the wrong engine ran {op:?}")),
        None => Ok(session),
    }
}

fn by_cudnn(net: NetDef, inputs: &Blobs, outputs: &[&str], options: Options) -> Session {
    try_by_cudnn(net, inputs, outputs, options).unwrap()
}

#[test]
fn the_cpu_takes_the_default_engine_and_says_so() {
    let stack = Stack::of("gru");
    let model = Model::from_net(under("CUDNN", stack.training())).inputs(stack.inputs()).build().unwrap();
    let mut session = model.session().unwrap();
    session.run().unwrap();
    assert!(session.explain().operators.iter().all(|op| op.engine == "DEFAULT"));
}

/// The same weights give the same results under cuDNN as in f32 on the `reference` device.
fn assert_agree(stacks: &[Stack], reference: Device, device: Device) {
    let mut disagreements = Vec::new();
    for stack in stacks {
        let inputs = stack.inputs();
        let want = run(&stack.training(), &inputs, &RESULTS, Options::default().device(reference)).unwrap();
        // In a half type, a ReLU that lands on the other side of zero would change its gradients altogether.
        let half_types =
            [(Precision::F16, 3e-2), (Precision::BF16, 1e-1)].into_iter().filter(|_| stack.cell != "relu");
        for (precision, tolerance) in [(Precision::F32, F32_TOLERANCE)].into_iter().chain(half_types) {
            let options = Options::default().device(device).precision(precision);
            let errors = try_by_cudnn(stack.training(), &inputs, &RESULTS, options).map(|got| {
                RESULTS.map(|name| (name, relative_error(&got.fetch(name).unwrap(), &want[name])))
            });
            if !errors.as_ref().is_ok_and(|errors| errors.iter().all(|&(_, error)| error <= tolerance)) {
                disagreements.push(format!("{stack:?} in {precision:?}: {errors:?}"));
            }
        }
    }
    assert!(disagreements.is_empty(), "{}", disagreements.join("\n"));
}

#[test]
fn both_engines_give_the_same_results() {
    let Some(device) = cudnn() else { return };
    assert_agree(&CELLS.map(Stack::of), Device::Cpu, device);
}

#[test]
fn both_engines_skip_the_input_alike() {
    let Some(device) = cudnn() else { return };
    let stacks =
        CELLS.map(|cell| [1, 2].map(|directions| Stack { directions, ..Stack::of(cell).skipping() }));
    assert_agree(stacks.as_flattened(), Device::Cpu, device);
}

#[test]
fn both_engines_agree_on_a_large_stack() {
    let Some(device) = cudnn() else { return };
    let stack = Stack { layers: 4, steps: 32, batch: 32, width: 256, hidden: 256, ..Stack::of("lstm") };
    assert_agree(&[stack], device, device);
}

#[test]
fn both_engines_find_each_gate_in_the_same_place() {
    let Some(device) = cudnn() else { return };
    for stack in CELLS.map(Stack::of).into_iter().flat_map(|stack| [stack, stack.skipping()]) {
        let ((operators, names), inputs) = (parameters::gate_by_gate(&stack), stack.inputs());
        let fetched: Vec<&str> = names.iter().map(String::as_str).chain(["copy"]).collect();
        let want = run(&net(operators.clone()), &inputs, &fetched, Options::default()).unwrap();
        let got = by_cudnn(net(operators), &inputs, &fetched, Options::default().device(device));
        for name in fetched {
            assert_eq!(got.fetch(name).unwrap(), want[name], "{name} of {stack:?}");
        }
    }
}

#[test]
fn stepping_under_cudnn_agrees_with_one_call() {
    let Some(device) = cudnn() else { return };
    sequences::assert_stepping_agrees("CUDNN", device, F32_TOLERANCE);
}

#[test]
fn cudnn_infers_without_dropout() {
    let Some(device) = cudnn() else { return };
    let stack = Stack { dropout: 0.5, ..Stack::of("gru") };
    let (net, inputs) = (net([stack.forward().with("is_test", true)]), stack.inputs());
    let want = run(&net, &inputs, &["y"], Options::default()).unwrap();
    let got = by_cudnn(net, &inputs, &["y"], Options::default().device(device));
    assert_close(&got.fetch("y").unwrap(), &want["y"], F32_TOLERANCE);
}

#[test]
fn cudnn_tells_its_sizes_before_it_runs() {
    let Some(device) = cudnn() else { return };
    let stack = Stack { dropout: 0.5, ..Stack::of("lstm") };
    let net = under("CUDNN", net([stack.forward(), stack.backward(), dropout("y", "z")]));
    let model = Model::from_net(net).inputs(stack.inputs()).options(Options::default().device(device));
    let mut session = model.build().unwrap().session().unwrap();
    let sizes = session.sizes().unwrap();
    assert!(sizes[..3].iter().all(|sizes| sizes.engine == "CUDNN"), "{sizes:?}");
    let [forward, backward, dropout] = [0, 1, 2].map(|index| sizes[index].bytes.unwrap());
    assert!(
        [forward.tape, forward.random_state, backward.workspace].iter().all(|&size| size > 0),
        "{sizes:?}"
    );
    session.run().unwrap();
    assert_eq!(dropout.mask, session.fetch("z_mask").unwrap().ty().bytes());
}

#[test]
fn what_cudnn_does_not_take_falls_back_and_says_why() {
    let Some(device) = gpu() else { return };
    let stack = Stack { steps: 0, ..Stack::of("lstm") };
    let (net, inputs) = (under("CUDNN", stack.training()), stack.inputs());
    let model = Model::from_net(net).inputs(inputs.clone()).options(Options::default().device(device));
    let mut session = model.build().unwrap().session().unwrap();
    session.run().unwrap();
    assert_eq!(
        ["hT", "dc0"].map(|name| session.fetch(name).unwrap()),
        ["h0", "dcT"].map(|name| inputs[name].clone())
    );
    let ran = &session.explain().operators[0];
    assert!(
        ran.engine == "DEFAULT" && ran.passed_over.as_ref().is_some_and(|why| why.contains("cuDNN")),
        "{ran:?}"
    );
}

#[test]
fn cudnn_refuses_a_scratch_that_is_another_calls_or_used_up() {
    let Some(device) = cudnn() else { return };
    sequences::assert_refuses_other_scratch("CUDNN", device);
    let stack = Stack::of("lstm");
    let twice = under("CUDNN", net([stack.forward(), stack.backward(), stack.backward()]));
    let error = run(&twice, &stack.inputs(), &["dx"], Options::default().device(device)).unwrap_err();
    assert!(error.to_string().contains("used this one up"), "{error}");
}

fn dropout(input: &str, output: &str) -> OperatorDef {
    op("Dropout", input, &format!("{output} {output}_mask")).with("is_test", false).with("ratio", 0.25)
}

#[test]
fn cudnn_drops_its_share_and_the_gradient_has_the_same_mask() {
    let Some(device) = cudnn() else { return };
    let inputs = blobs([("x", floats(&[100, 100], &[1.0; 10_000]))]);
    let both = Gradients::of("y").add_to(&net([dropout("x", "y")])).unwrap();
    let session = by_cudnn(both, &inputs, &["y", "x_grad"], Options::default().device(device));
    let y = session.fetch("y").unwrap();
    assert!((2250..2750).contains(&values(&y).iter().filter(|&&value| value == 0.0).count()));
    assert_close(&session.fetch("x_grad").unwrap(), &y, 1e-6);
}

#[test]
fn dropout_in_bf16_falls_back_as_told_beforehand() {
    let Some(device) = cudnn() else { return };
    let both = under("CUDNN", Gradients::of("y").add_to(&net([dropout("x", "y")])).unwrap());
    let model = Model::from_net(both).inputs(blobs([("x", floats(&[100], &[1.0; 100]))]));
    let options = Options::default().device(device).precision(Precision::BF16);
    let mut session = model.outputs(["y", "x_grad"]).options(options).build().unwrap().session().unwrap();
    assert!(session.sizes().unwrap().iter().all(|sizes| sizes.engine == "DEFAULT"));
    session.run().unwrap();
    assert!(session.explain().operators.iter().all(|op| op.engine == "DEFAULT"));
    assert_eq!(session.fetch("x_grad").unwrap(), session.fetch("y").unwrap());
}

#[test]
fn a_checkpoint_keeps_the_states_of_an_engine_that_is_absent() {
    let model = Model::from_net(net([dropout("x", "y")])).inputs(blobs([("x", floats(&[1], &[1.0]))]));
    let model = model.build().unwrap();
    let (mut first, mut second) = (model.session().unwrap(), model.session().unwrap());
    let without = first.save().unwrap();
    first.feed(&member_name(random::STATE, "cudnn operator 0"), &Array::vector(&[1_u8, 2, 3])).unwrap();
    let with = State::from_bytes(&first.save().unwrap().to_bytes().unwrap()).unwrap();
    assert_ne!(with, without);
    for state in [with, without] {
        second.restore(&state).unwrap();
        assert_eq!(second.save().unwrap(), state);
    }
}

#[test]
fn a_checkpoint_carries_cudnns_random_states() {
    let Some(device) = cudnn() else { return };
    let stack = Stack { dropout: 0.5, ..Stack::of("lstm") };
    let net = net([stack.forward(), stack.backward(), dropout("y", "z")]);
    let mut session = by_cudnn(net, &stack.inputs(), &["z", "dw"], Options::default().device(device));
    let next = |session: &mut Session| {
        session.run().unwrap();
        ["z", "dw"].map(|name| session.fetch(name).unwrap())
    };
    let before = next(&mut session);
    let saved = State::from_bytes(&session.save().unwrap().to_bytes().unwrap()).unwrap();
    let want = next(&mut session);
    assert_ne!(want[0], before[0]);
    for mut session in [session.model().session().unwrap(), session] {
        session.restore(&saved).unwrap();
        next(&mut session).iter().zip(&want).for_each(|(got, want)| assert_close(got, want, 1e-6));
    }
}
