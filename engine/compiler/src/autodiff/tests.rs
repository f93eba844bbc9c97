use ritornello_ir::graph::Op;
use ritornello_ir::{Array, DType, Function, Graph, Reduction, Result, TensorType, Value};

use super::Recording;
use crate::evaluate;
use crate::random_graph::RandomGraph;

fn floats(value: Value<'_>, inputs: &[Array]) -> Vec<f64> {
    evaluate(value, &|index| inputs.get(index).cloned()).unwrap().values().unwrap().to_vec()
}

/// The gradients of the sum of `function`'s result at the given vectors.
fn gradients(at: &[&[f64]], function: impl for<'g> Fn(&[Value<'g>]) -> Value<'g>) -> Vec<Vec<f64>> {
    let graph = Graph::default();
    let mut recording = Recording::new(&graph);
    let arguments: Vec<_> =
        at.iter().map(|values| recording.argument(graph.literal(Array::vector(values)))).collect();
    let result = function(&arguments);
    let gradients = recording.gradients(&[(result, result.full_like(1))]).unwrap();
    gradients.into_iter().map(|gradient| floats(gradient, &[])).collect()
}

#[test]
fn elementwise_rules_match_finite_differences() {
    let is_of_floats = |f: &Function| f.result_type(&vec![DType::F64; f.arity()]) == Ok(DType::F64);
    for function in Function::ALL.into_iter().filter(is_of_floats) {
        let at = &[&[0.7, 2.3][..], &[1.6, 0.9]][..function.arity()];
        let got = gradients(at, |x| Value::try_apply(function, x).unwrap());
        for (argument, element) in (0..at.len()).flat_map(|argument| [(argument, 0), (argument, 1)]) {
            let moved = |by: f64| {
                let operand =
                    |index: usize| (at[index][element] + if index == argument { by } else { 0.0 }).into();
                function.evaluate(&(0..at.len()).map(operand).collect::<Vec<_>>()).to_f64()
            };
            let want = (moved(1e-6) - moved(-1e-6)) / 2e-6;
            assert!((got[argument][element] - want).abs() < 1e-7, "{function:?}: {got:?}, not {want}");
        }
    }
}

#[test]
fn ties_and_zeros_have_their_usual_gradients() {
    assert_eq!(gradients(&[&[-1.0, 0.0, 1.0]], |x| x[0].max(0)), [[0.0, 0.0, 1.0]]);
    assert_eq!(gradients(&[&[-1.0, 0.0, 1.0]], |x| x[0].abs()), [[-1.0, 0.0, 1.0]]);
    assert_eq!(gradients(&[&[-1.0, 0.0]], |x| x[0].pow(2) + x[0].pow(0)), [[-2.0, 0.0]]);
    assert_eq!(gradients(&[&[1.0, 2.0]], |x| x[0].lt(1.5).select(x[0], x[0] * 3.0)), [[1.0, 3.0]]);
    assert_eq!(
        gradients(&[&[1.5]], |x| x[0].cast(DType::F32) + x[0].cast(DType::I32).cast(DType::F32)),
        [[1.0]]
    );
    let reduced = |reduction, at| gradients(&[at], |x| x[0].reduce(reduction, &[0]).unwrap());
    assert_eq!(reduced(Reduction::Max, &[2.0, 1.0, 2.0]), [[0.5, 0.0, 0.5]]);
    assert_eq!(reduced(Reduction::Product, &[2.0, 0.0, 3.0]), [[0.0, 6.0, 0.0]]);
    assert_eq!(reduced(Reduction::Product, &[2.0, 0.0, 0.0]), [[0.0; 3]]);
}

#[test]
fn equal_arguments_vary_independently() {
    assert_eq!(gradients(&[&[3.0], &[3.0], &[3.0]], |x| x[0] * 2.0 - x[1]), [[2.0], [-1.0], [0.0]]);
}

#[test]
fn gradients_reuse_the_forward_values_and_join_the_parts_of_a_split() -> Result<()> {
    let graph = Graph::default();
    let x = graph.add(Op::Input { index: 0, constant: false }, &[], TensorType::new(DType::F32, &[2, 4]));
    let mut recording = Recording::new(&graph);
    let [a, b] = recording.argument(x).chunks(1)?.map(Value::exp);
    let gradient = recording.gradients(&[(a, a.full_like(1)), (b, b.full_like(1))])?[0];
    assert_eq!(gradient.id(), Value::concat(&x.chunks::<2>(1)?.map(Value::exp), 1)?.id());
    Ok(())
}

#[test]
fn random_graphs_match_finite_differences() -> Result<()> {
    for seed in 0..500 {
        let graph = Graph::default();
        let mut random = RandomGraph::new(&graph, seed);
        for _ in 0..=seed % 20 {
            random.grow(false)?;
        }
        let (result, size, count) = (random.pick(), graph.size(), random.inputs.len());
        let mut recording = Recording::new(&graph);
        let mut recorded: Vec<Value> = Vec::new();
        for value in (0..size).map(|id| graph.value(id)) {
            let inputs: Vec<_> = value.node().inputs.iter().map(|&input| recorded[input]).collect();
            let is_input = matches!(value.node().op, Op::Input { .. });
            recorded.push(if is_input { recording.argument(value) } else { value.with_inputs(&inputs)? });
        }
        let weights = graph.literal(random.array(&result.shape()));
        let gradients = recording.gradients(&[(recorded[result.id()], weights)])?;

        let directions: Vec<Array> =
            random.inputs.clone().iter().map(|input| random.array(input.shape())).collect();
        let along = |index: usize| directions[index].scalars().map(|x| x.to_f64());
        let loss = |by: f64| -> f64 {
            let moved = random.inputs.iter().enumerate().map(|(index, input)| {
                let values =
                    input.scalars().zip(along(index)).map(|(x, step)| (x.to_f64() + by * step).into());
                Array::from_scalars(DType::F64, input.shape(), values).unwrap()
            });
            floats(result * weights, &moved.collect::<Vec<_>>()).iter().sum()
        };
        let terms = |index| floats(gradients[index], &random.inputs).into_iter().zip(along(index));
        let got: f64 = (0..count).flat_map(terms).map(|(slope, step)| slope * step).sum();
        let want = (loss(1e-6) - loss(-1e-6)) / 2e-6;
        assert!((got - want).abs() < 1e-6 * (1.0 + want.abs()), "seed {seed}: {got}, not {want}");
    }
    Ok(())
}
