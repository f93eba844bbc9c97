mod blocks;
mod loops;
mod machine;
mod tile;

use ritornello_ir::graph::Op;
use ritornello_ir::kernel::{Kernel, Program, Work};
use ritornello_ir::{Array, DType, Graph, Result, TensorType, Value};

use self::machine::Machine;
use crate::random_graph::{RandomGraph, two_state_scan};
use crate::{Policy, evaluate, schedule, schedule_by};

/// Schedules the outputs and holds two runs, on different inputs, to `evaluate`. The second runs loops as tiles.
fn checked<'g>(random: &mut RandomGraph<'g>, outputs: &[Value<'g>]) -> Result<Program> {
    let program =
        schedule_by(Policy { block_bytes: Some(1), ..Policy::default() }, outputs[0].graph(), outputs)?;
    let types: Vec<TensorType> = outputs.iter().map(|output| output.ty()).collect();
    let mut inputs = random.inputs.clone();
    let mut machine = Machine::new(&program, &inputs);
    for takes_tiles in [false, true] {
        machine.takes_tiles = takes_tiles;
        inputs.iter_mut().skip(1).step_by(2).for_each(|input| *input = random.array(input.shape()));
        for (got, &output) in machine.run(&inputs, &types).unwrap().iter().zip(outputs) {
            let want = evaluate(output, &|index| inputs.get(index).cloned())?;
            let close =
                got.scalars().zip(want.scalars()).all(|(a, b)| (a.to_f64() - b.to_f64()).abs() < 1e-9);
            assert!(close, "{output:?} is {got:?}, not {want:?}");
        }
    }
    Ok(program)
}

fn kinds(kernels: &[Kernel]) -> Vec<&'static str> {
    let kind = |kernel: &Kernel| match &kernel.work {
        Work::Map(_) => "map",
        Work::Reduce(_) => "reduce",
        Work::MatMul(product) if product.bias.is_some() => "product with bias",
        Work::MatMul(_) => "product",
        Work::Conv(_) | Work::Chunked(_) | Work::RightReads(_) => "optional",
        Work::Gather(_) => "gather",
        Work::ScatterAdd(_) => "scatter",
        Work::Scan(_) => "scan",
        Work::Loop(_) => "loop",
    };
    kernels.iter().map(kind).collect()
}

#[test]
fn random_programs_agree_with_the_definition() -> Result<()> {
    for seed in 0..1000 {
        let graph = Graph::default();
        let mut random = RandomGraph::new(&graph, seed);
        for _ in 0..=seed % 30 {
            random.grow(true)?;
        }
        graph.take_error()?;
        let outputs: Vec<Value> = (0..=random.below(5)).map(|_| random.pick()).collect();
        println!("seed {seed}");
        checked(&mut random, &outputs)?;
    }
    Ok(())
}

#[test]
fn a_cell_is_one_product_and_one_formula() -> Result<()> {
    let graph = Graph::default();
    let mut random = RandomGraph::new(&graph, 0);
    let [w, h, bias, c] = [&[12, 3][..], &[1, 2, 3], &[12], &[1, 2, 3]].map(|shape| random.input(shape));
    let [i, f, o, g] = (h.matmul(w.transpose()?)? + bias).chunks(2)?;
    let c = f.sigmoid() * c + i.sigmoid() * g.tanh();
    let h = o.sigmoid() * c.tanh();
    let program = checked(&mut random, &[Value::concat(&[h, c], 2)?, h, c])?;
    assert_eq!(kinds(&program.kernels), ["product with bias", "map"]);
    assert_eq!(program.arena_bytes, 256);
    Ok(())
}

#[test]
fn products_write_into_nested_concatenations() -> Result<()> {
    let graph = Graph::default();
    let mut random = RandomGraph::new(&graph, 0);
    let [w, x, bias] = [&[3, 3][..], &[2, 3], &[3]].map(|shape| random.input(shape));
    let first = x.matmul(w)? + bias;
    let inner = Value::concat(&[first, first.matmul(w)?], 0)?.reshape(&[2, 6])?;
    let program = checked(&mut random, &[Value::concat(&[inner, x.tanh().reshape(&[1, 6])?], 0)?])?;
    assert_eq!((program.kernels.len(), program.arena_bytes), (3, 0));
    Ok(())
}

#[test]
fn a_reduction_takes_in_its_formula() -> Result<()> {
    let graph = Graph::default();
    let mut random = RandomGraph::new(&graph, 0);
    let [a, b] = [(); 2].map(|()| random.input(&[2, 3, 4, 5]));
    let program = checked(&mut random, &[((a - b) * (a - b)).sum(&[0, 1])?])?;
    let [Kernel { work: Work::Reduce(reduce), .. }] = &program.kernels[..] else { panic!("{program:?}") };
    assert_eq!((&reduce.formula.shape[..], reduce.kept), (&[20, 6][..], 1));
    Ok(())
}

#[test]
fn constant_work_runs_once_unless_it_only_expands() -> Result<()> {
    let graph = Graph::default();
    let mut random = RandomGraph::new(&graph, 0);
    let [w, x] = [[3, 3], [2, 3]].map(|shape| random.input(&shape));
    let program = checked(&mut random, &[x.matmul(w.tanh())?, w.exp()])?;
    assert_eq!((kinds(&program.setup), kinds(&program.kernels)), (vec!["map"], vec!["product", "map"]));
    let at_once =
        schedule_by(Policy { sets_up: false, ..Policy::default() }, &graph, &[x.matmul(w.tanh())?])?;
    assert_eq!((at_once.setup.len(), kinds(&at_once.kernels)), (0, vec!["map", "product"]));

    let expanded = w.reshape(&[9, 1])?.broadcast_to(&[9, 100_000])?.tanh();
    assert!(
        schedule(&graph, &[x.reshape(&[6, 1])?.broadcast_to(&[6, 9])?.matmul(expanded)?])?.setup.is_empty()
    );
    Ok(())
}

#[test]
fn a_scan_computes_only_what_is_read_and_writes_any_strides() -> Result<()> {
    let graph = Graph::default();
    let mut random = RandomGraph::new(&graph, 0);
    let [h, x, w, y] = [&[2, 3][..], &[3], &[3, 3], &[4, 2, 3]].map(|shape| random.input(shape));
    let operands = [x.broadcast_to(&[4, 2, 3])?, h, w, y.exp(), h];
    let [[forward, ..], [backward, _, last, _]] =
        [false, true].map(|reverse| two_state_scan(&operands, reverse));
    let batch_first = Value::concat(&[forward, backward], 2)?.permute(&[1, 0, 2])?;
    let program = checked(&mut random, &[batch_first, last])?;
    assert_eq!((kinds(&program.kernels), program.arena_bytes), (vec!["scan"; 2], 0));
    assert!(program.kernels.iter().all(|kernel| kernel.work.reads().len() == 3));
    Ok(())
}

#[test]
fn a_scan_of_no_steps_keeps_its_initial_state() -> Result<()> {
    let graph = Graph::default();
    let mut random = RandomGraph::new(&graph, 0);
    let [x, h, w] = [&[0, 2, 3][..], &[2, 3], &[3, 3]].map(|shape| random.input(shape));
    let program = checked(&mut random, &two_state_scan(&[x, h, w, x, -h], false))?;
    assert!(!kinds(&program.kernels).contains(&"scan"));
    Ok(())
}

#[test]
fn a_failed_requirement_names_its_culprit_in_every_run() -> Result<()> {
    let graph = Graph::default();
    graph.set_origin("Gather".into());
    let table = graph.literal(Array::vector(&[1.0, 2.0]));
    table.gather(0, graph.literal(Array::vector(&[1, 7])))?;
    let program = schedule(&graph, &[])?;
    let message = "Gather: index 7 is out of range for an axis of size 2";
    assert_eq!(Machine::new(&program, &[]).run(&[], &[]).unwrap_err(), message);
    assert_eq!(evaluate(graph.requirements()[0], &|_| None).unwrap_err().0, message);
    Ok(())
}

#[test]
fn the_copies_into_a_concatenation_share_a_kernel() -> Result<()> {
    let graph = Graph::default();
    let mut random = RandomGraph::new(&graph, 0);
    let parts = [(); 60].map(|()| random.input(&[2, 3]));
    assert_eq!(checked(&mut random, &[Value::concat(&parts, 1)?])?.kernels.len(), 2);
    Ok(())
}

#[test]
fn side_results_do_not_keep_a_whole_chain_in_memory() -> Result<()> {
    let graph = Graph::default();
    let mut random = RandomGraph::new(&graph, 0);
    let [w, mut x] = [(); 2].map(|()| random.input(&[2, 2]));
    let mut outputs = Vec::new();
    for _ in 0..10 {
        x = x.matmul(w)?;
        outputs.push(x.sum(&[0])?);
    }
    assert_eq!(checked(&mut random, &outputs)?.arena_bytes, 512);
    Ok(())
}

#[test]
fn a_temporary_reuses_an_output_that_is_written_later() -> Result<()> {
    let graph = Graph::default();
    let mut random = RandomGraph::new(&graph, 0);
    let [w, x] = [[8, 8], [64, 8]].map(|shape| random.input(&shape));
    let last = x.matmul(w)?.matmul(w)?.matmul(w)?;
    assert_eq!(checked(&mut random, &[last])?.arena_bytes, last.ty().bytes());
    // As large, but with no promise of the temporaries' alignment.
    let narrow = last.cast(DType::Bool).reshape(&[512, 1])?.broadcast_to(&[512, 8])?;
    assert_eq!(schedule(&graph, &[narrow])?.arena_bytes, 2 * last.ty().bytes());
    Ok(())
}

#[test]
fn wide_formulas_are_cut() -> Result<()> {
    let graph = Graph::default();
    let mut random = RandomGraph::new(&graph, 0);
    let mut sums = vec![random.input(&[2])];
    for index in 0..150 {
        sums.push(sums[index] + random.input(&[2]));
    }
    assert_eq!(checked(&mut random, &sums[150..])?.kernels.len(), 2);
    checked(&mut random, &[&sums[100..], &sums[90..]].concat())?;
    Ok(())
}

#[test]
fn a_deep_graph_needs_neither_stack_nor_memory() -> Result<()> {
    let graph = Graph::default();
    let w = graph.add(Op::Input { index: 0, constant: false }, &[], TensorType::new(DType::F32, &[8, 8]));
    let result = (0..20_000).try_fold(w, |x, _| x.tanh().matmul(w))?;
    let program = schedule(&graph, &[result])?;
    assert_eq!((program.kernels.len(), program.arena_bytes), (40_000, 512));
    Ok(())
}

#[test]
fn impossible_programs_are_errors() -> Result<()> {
    let graph = Graph::default();
    let variable = graph.add(Op::Variable(0), &[], TensorType::new(DType::F32, &[1]));
    assert!(schedule(&graph, &[variable.exp()]).unwrap_err().0.contains("outside its loop"));

    let huge = graph.positions(&[1 << 30, 1 << 29])?.cast(DType::F64);
    let total = huge.sin().transpose()?.matmul(huge.cos())?.sum(&[0, 1])?;
    assert!(schedule(&graph, &[total]).unwrap_err().0.contains("too large"));
    Ok(())
}
