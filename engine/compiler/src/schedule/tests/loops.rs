use std::cell::Cell;
use std::sync::Arc;

use ritornello_ir::graph::Loop;
use ritornello_ir::kernel::{Kernel, View, Work};
use ritornello_ir::{Graph, Result, Value, text, tile};

use super::{checked, kinds};
use crate::evaluate;
use crate::loops::AnyLength;
use crate::random_graph::RandomGraph;
use crate::steps::tests::{random_loop, random_step, results_and_gradients};

#[test]
fn random_loops_and_their_gradients_agree_with_the_definition() -> Result<()> {
    let (mut stepped, mut tiled, mut nested) = (0, 0, 0);
    for seed in 0..300 {
        println!("seed {seed}");
        let graph = Graph::default();
        let mut random = RandomGraph::new(&graph, seed);
        let (looped, inputs) = random_loop(&mut random, random_step(seed)?)?;
        let values = results_and_gradients(&looped, &inputs, |result| Some(random.input(&result.shape())))?;
        let mut values = values.concat();
        values.retain(|_| random.below(4) > 0);
        values.push(inputs[0]);
        let kernels = checked(&mut random, &values)?.kernels;
        stepped += usize::from(kinds(&kernels).contains(&"loop"));
        let loops =
            || kernels.iter().filter_map(|x| if let Work::Loop(x) = &x.work { Some(x) } else { None });
        tiled += usize::from(loops().any(|looped| looped.tile.is_some()));
        nested +=
            usize::from(loops().flat_map(|looped| &looped.step).any(|work| matches!(work, Work::Loop(_))));
    }
    assert!((50..250).contains(&stepped), "{stepped} of the loops are stepped");
    assert!(2 * tiled > stepped, "only {tiled} of {stepped} have a tile");
    assert!(nested > 10, "only {nested} have loops inside them");
    Ok(())
}

#[test]
fn a_tile_needs_no_exchange_for_a_slice_of_a_sum_of_inputs() -> Result<()> {
    let step = "step 1
        %x: f64[B,3,5] = input slice
        %h: f64[B,5,2] = input state
        %bias: f64[5] = input constant
        %sum: f64[B,3,5] = add %x %bias
        %some: f64[B,2,5] = slice %sum 1 1 1
        %gate: f64[B,5,2] = permute %some 0 2 1
        %next: f64[B,5,2] = mul %gate %h
        outputs %next
        next %next";
    let step = text::parse(step, 3)?;
    let tile = crate::tile::of_step(&step, &Vec::from_iter(step.body().results()), &[]).unwrap();
    assert!(!tile.nodes.iter().any(|node| matches!(node.op, tile::Op::Exchange(_))));
    Ok(())
}

#[test]
fn weights_that_the_rows_share_are_repeated_once_for_all_steps() -> Result<()> {
    let step = "step 1
        %h: f32[B,2,64,64] = input state
        %w: f32[2,64,64] = input constant
        %product: f32[B,2,64,64] = matmul %h %w
        %next: f32[B,2,64,64] = tanh %product
        outputs %next
        next %next";
    let (graph, looped) = (Graph::default(), Loop::new(Arc::new(text::parse(step, 9)?), 3, 9, false));
    let inputs = looped.input_types()?.into_iter().enumerate().map(|(index, ty)| graph.input(index, ty));
    let looped = Loop { reason: "a test".into(), ..looped }.run(&graph, &Vec::from_iter(inputs))?;
    let kernels = crate::schedule(&graph, &looped.loop_results()?)?.kernels;
    let is_lean = |x: &Kernel| matches!(&x.work, Work::Loop(x) if (x.before.len(), x.step.len()) == (1, 2));
    assert!(kernels.iter().any(is_lean));
    Ok(())
}

#[test]
fn batch_major_sequences_are_read_where_they_lie() -> Result<()> {
    let mut pitched = 0;
    for seed in 0..300 {
        println!("seed {seed}");
        let graph = Graph::default();
        let mut random = RandomGraph::new(&graph, seed);
        let (looped, mut inputs) = random_loop(&mut random, random_step(seed)?)?;
        for sequence in inputs[looped.step.slices()].iter_mut().filter(|sequence| sequence.rank() > 1) {
            *sequence = random.input(&sequence.move_axis(0, 1)?.shape()).move_axis(0, 1)?;
        }
        let values = results_and_gradients(&looped, &inputs, |result| Some(random.input(&result.shape())))?;
        let is_pitched =
            |view: &View| matches!(view.layout.strides[..], [step, row, ..] if step != 0 && row > step.abs());
        let reads_in_place = |x: &Kernel| matches!(&x.work, Work::Loop(x) if x.reads.iter().any(is_pitched));
        pitched += usize::from(checked(&mut random, &values.concat())?.kernels.iter().any(reads_in_place));
    }
    assert!(pitched > 10, "only {pitched} loops read such a view");
    Ok(())
}

#[test]
fn one_compiled_loop_serves_every_length() -> Result<()> {
    for seed in 0..100 {
        let (step, any_length, builds) = (Arc::new(random_step(seed)?), AnyLength::new(None), Cell::new(0));
        let looped = |steps| Loop::new(step.clone(), steps, 1 + seed as usize % 2, seed % 3 == 0);
        let make = function_of_length(|graph, steps| {
            builds.set(builds.get() + 1);
            let types = looped(steps).input_types()?.into_iter().enumerate();
            let inputs: Vec<_> = types.map(|(index, ty)| graph.input(index, ty)).collect();
            Ok(results_and_gradients(&looped(steps), &inputs, |result| Some(result.full_like(0.5)))?.concat())
        });
        for steps in [2, 3, 5] {
            let (graph, plain) = (Graph::default(), Graph::default());
            let mut random = RandomGraph::new(&graph, seed);
            random.inputs = looped(steps).input_types()?.iter().map(|ty| random.array(&ty.shape)).collect();
            let (outputs, input) =
                (any_length.build(&graph, steps, make)?, |index: usize| random.inputs.get(index).cloned());
            for (&got, want) in outputs.iter().zip(make(&plain, steps)?) {
                let (got, want) = (evaluate(got, &input)?, evaluate(want, &input)?);
                assert_eq!(got.ty(), want.ty());
                let mut pairs = got.scalars().zip(want.scalars()).map(|(a, b)| (a.to_f64(), b.to_f64()));
                let is_close = pairs.all(|(a, b)| (a - b).abs() < 1e-9 * (1.0 + b.abs()));
                assert!(is_close, "seed {seed}, {steps} steps: {got:?}, not {want:?}");
            }
        }
        assert_eq!(builds.get(), 2 + 3, "seed {seed}: two samples, and the plain graphs");
    }
    Ok(())
}

/// Gives a closure the lifetimes that it needs.
fn function_of_length<F: for<'g> Fn(&'g Graph, usize) -> Result<Vec<Value<'g>>>>(function: F) -> F {
    function
}

#[test]
fn a_matrix_state_is_written_and_read_by_one_kernel() -> Result<()> {
    let step = "step 1
        %k: f64[B,2,80] = input slice
        %v: f64[B,2,3] = input slice
        %s: f64[B,2,80,3] = input state
        %column: f64[2*B,80,1] = reshape %k
        %row: f64[2*B,1,3] = reshape %v
        %outer: f64[2*B,80,3] = matmul %column %row
        %written: f64[B,2,80,3] = reshape %outer
        %norm: f64[B,2,80,3] = tanh %s
        %next: f64[B,2,80,3] = add %norm %written
        %matrices: f64[2*B,80,3] = reshape %next
        %query: f64[2*B,1,80] = reshape %k
        %y: f64[2*B,1,3] = matmul %query %matrices
        %fed: f64[B,2,1,3] = reshape %y
        %last: f64[B,2,1,3] = input state
        outputs %last
        next %next %fed";
    let graph = Graph::default();
    let mut random = RandomGraph::new(&graph, 0);
    let looped = Loop::new(Arc::new(text::parse(step, 2)?), 3, 2, false);
    let inputs: Vec<_> = looped.input_types()?.iter().map(|ty| random.input(&ty.shape)).collect();
    let program = checked(&mut random, &looped.run(&graph, &inputs)?.loop_results()?)?;
    let steps = program
        .kernels
        .iter()
        .filter_map(|x| if let Work::Loop(x) = &x.work { Some(&x.step[..]) } else { None });
    assert!(matches!(steps.collect::<Vec<_>>()[..], [[Work::Reduce(_)]]));
    Ok(())
}

#[test]
fn a_matrix_state_is_kept_only_at_checkpoints() -> Result<()> {
    let step = "step 1
        %k: f64[B,10,1] = input slice
        %s: f64[B,10,10] = input state
        %row: f64[B,1,10] = reshape %k
        %seen: f64[B,1,10] = matmul %row %s
        %bent: f64[B,1,10] = cos %seen
        %written: f64[B,10,10] = matmul %k %bent
        %decayed: f64[B,10,10] = sin %s
        %next: f64[B,10,10] = add %decayed %written
        outputs %bent
        next %next";
    let step = Arc::new(text::parse(step, 2)?);
    // Chunks of about the square root, which divide the steps where they can.
    for (steps, reverse, chunks) in [(9, false, 3), (11, false, 3), (13, true, 4), (50, true, 10)] {
        let graph = Graph::default();
        let (mut random, looped) = (RandomGraph::new(&graph, 0), Loop::new(step.clone(), steps, 2, reverse));
        let inputs: Vec<_> = looped.input_types()?.iter().map(|ty| random.input(&ty.shape) * 0.3).collect();
        let values = results_and_gradients(&looped, &inputs, |result| Some(result.full_like(0.5)))?.concat();
        let program = checked(&mut random, &values)?;
        let longest = |x: &Kernel| if let Work::Loop(x) = &x.work { x.steps } else { 0 };
        assert_eq!(program.kernels.iter().map(longest).max(), Some(chunks));
    }
    Ok(())
}
