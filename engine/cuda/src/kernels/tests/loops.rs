use std::sync::Arc;

use ritornello_core::Result;
use ritornello_ir::graph::Loop;
use ritornello_ir::kernel::Work;
use ritornello_ir::{DType, text};

use super::{check, sources, stepped};
use crate::Limits;
use crate::testing::Problem;
use crate::testing::cells::{self, Extent};

const SMALL: Extent = Extent { dtype: DType::F32, steps: 5, batch: 3, width: 10, reverse: false };

#[test]
fn every_cell_runs_stepped() -> Result<()> {
    for extent in [
        SMALL,
        Extent { dtype: DType::F16, batch: 8, width: 64, reverse: true, ..SMALL },
        Extent { dtype: DType::BF16, width: 7, ..SMALL },
        Extent { dtype: DType::F64, steps: 1, batch: 1, width: 1, reverse: true },
    ] {
        for cell in cells::ALL {
            let problem = Problem::default();
            check(&problem, &cell(&problem, extent))?;
        }
    }
    Ok(())
}

#[test]
fn a_loop_may_be_too_long_for_a_graph_or_wide_enough_to_pack() -> Result<()> {
    for extent in [
        Extent { steps: 17_000, batch: 2, width: 2, ..SMALL },
        Extent { steps: 2, batch: 600, width: 256, ..SMALL },
    ] {
        let problem = Problem::default();
        check(&problem, &cells::masked_swap(&problem, extent)[..1])?;
    }
    Ok(())
}

/// Its reductions store on their way, and are followed by elementwise work.
const MATRIX_STATE: &str = "step 1
    %k: f32[B,N,1] = input slice
    %s: f32[B,N,8] = input state
    %h: f32[B,1,8] = input state
    %written: f32[B,N,8] = matmul %k %h
    %sum: f32[B,N,8] = add %s %written
    %next: f32[B,N,8] = tanh %sum
    %column: f32[B,1,8] = reduce_max %next 1
    %row: f32[B,N,1] = reduce_sum %next 2
    %bent: f32[B,1,8] = sin %column
    %y: f32[B,N,1] = mul %row %k
    outputs %y
    next %next %bent";

#[test]
fn a_loop_that_is_no_scan_runs_stepped() -> Result<()> {
    for (dtype, rows, reverse) in [(DType::F32, 70, false), (DType::F64, 4099, true)] {
        let step = text::parse_as(&MATRIX_STATE.replace('N', &rows.to_string()), 3, dtype)?;
        let (looped, problem) = (Loop::new(Arc::new(step), 5, 3, reverse), Problem::default());
        let inputs: Vec<_> =
            looped.input_types()?.iter().map(|ty| problem.random(dtype, &ty.shape, 1.0)).collect();
        check(&problem, &looped.run(inputs[0].graph(), &inputs)?.loop_results()?)?;
    }
    Ok(())
}

#[test]
fn an_lstm_step_is_one_product_and_one_map() -> Result<()> {
    let problem = Problem::default();
    let program = problem.program(&cells::lstm(&problem, SMALL))?;
    let Work::Scan(scan) = &program.kernels[0].work else { panic!("{program:?}") };
    assert!(matches!(stepped::unroll(scan).0.step[..], [Work::MatMul(_), Work::Map(_)]));
    Ok(())
}

#[test]
fn no_source_depends_on_the_steps_or_the_batch() -> Result<()> {
    for cell in cells::ALL {
        let [short, long] = [SMALL, Extent { steps: 70, batch: 33, ..SMALL }].map(|extent| {
            let problem = Problem::default();
            let mut outputs = cell(&problem, extent);
            outputs.push(outputs[0].tanh().sum(&[2])?);
            sources(&problem, &outputs, &Limits::h100())
        });
        assert_eq!(short?, long?);
    }
    Ok(())
}

#[test]
fn a_thin_product_takes_any_sizes_and_either_layout() -> Result<()> {
    let step = "step 1
        %x: f32[B,K] = input slice
        %h: f32[B,K] = input state
        %w: f32[N,K] = input constant
        %bias: f32[N] = input constant
        %turned: f32[K,N] = permute %w 1 0
        %product: f32[B,N] = matmul %h %turned
        %y: f32[B,N] = add %product %bias
        %back: f32[B,K] = matmul %y %w
        %next: f32[B,K] = add %back %x
        outputs %y
        next %next";
    let sizes = [[1, 5, 3], [19, 136, 1100], [70, 1043, 50], [64, 64, 1536]];
    for ([batch, depth, width], dtype) in
        sizes.into_iter().zip([DType::F32, DType::F16, DType::F32, DType::BF16])
    {
        let step = text::parse_as(
            &step.replace('K', &depth.to_string()).replace('N', &width.to_string()),
            batch,
            dtype,
        )?;
        let looped = Loop { reason: "a test".into(), ..Loop::new(Arc::new(step), 2, batch, false) };
        let (problem, scale) = (Problem::default(), (depth.max(width) as f64).sqrt().recip());
        let inputs: Vec<_> =
            looped.input_types()?.iter().map(|ty| problem.random(dtype, &ty.shape, scale)).collect();
        let outputs = looped.run(&problem.graph, &inputs)?.loop_results()?;
        let sources = sources(&problem, &outputs, &Limits::h100())?;
        assert_eq!(sources.iter().filter(|source| source.contains(" thin(")).count(), 2);
        check(&problem, &outputs)?;
    }
    Ok(())
}

#[test]
fn small_matrices_are_multiplied_in_groups_whichever_side_is_constant() -> Result<()> {
    let step = "step 1
        %x: f32[B,N,K] = input slice
        %h: f32[B,N,K] = input state
        %w: f32[N,N] = input constant
        %mixed: f32[B,N,K] = matmul %w %h
        %turned: f32[B,K,N] = permute %x 0 2 1
        %y: f32[B,N,N] = matmul %mixed %turned
        %back: f32[B,N,K] = matmul %y %h
        %next: f32[B,N,K] = add %back %x
        outputs %y
        next %next";
    for ([batch, nodes, width], dtype) in
        [([5, 50, 66], DType::F32), ([3, 13, 37], DType::F16), ([2, 64, 128], DType::F32)]
    {
        let text = step.replace('K', &width.to_string()).replace('N', &nodes.to_string());
        let looped = Loop::new(Arc::new(text::parse_as(&text, batch, dtype)?), 3, batch, false);
        let (problem, scale) = (Problem::default(), (width as f64).sqrt().recip());
        let inputs: Vec<_> =
            looped.input_types()?.iter().map(|ty| problem.random(dtype, &ty.shape, scale)).collect();
        let outputs =
            Loop { reason: "a test".into(), ..looped }.run(&problem.graph, &inputs)?.loop_results()?;
        let sources = sources(&problem, &outputs, &Limits::h100())?;
        assert_eq!(sources.iter().filter(|source| source.contains(" thin(")).count(), 3);
        check(&problem, &outputs)?;
    }
    Ok(())
}
