mod run;

use std::sync::Arc;

use ritornello_compiler::steps::Masks;
use ritornello_core::Result;
use ritornello_ir::graph::Loop;
use ritornello_ir::kernel::Work;
use ritornello_ir::{DType, text};
use ritornello_problems::matrix_cells::{self as cells, Cell, Extent, SMALL, Storage};

use crate::testing::{self, Problem};
use crate::{Architecture, Limits};

const BOTH_MASKS: Masks = Masks { live: true, reset: true };
/// Whether `F32` products may be rounded, and the error that is then allowed.
const STRICT: (bool, f64) = (false, 1e-5);
const ROUNDED: (bool, f64) = (true, 1e-4);
const HALF: (bool, f64) = (false, 1.5e-2);

fn check(cell: Cell, extent: Extent, accuracy: (bool, f64), shift: usize) -> Result<Vec<&'static str>> {
    let problem = Problem::default();
    let mut launches =
        run::assert_agrees(&problem, &cells::results(&problem, cell, extent, true)?, accuracy, shift)?;
    launches.retain(|name| !["map", "reduce", "prepare", "diagonal"].contains(name));
    Ok(launches)
}

const ONE_PASS_EACH_WAY: [&str; 3] = ["recur", "recur", "right_reads"];

#[test]
fn a_decay_for_each_channel_may_be_zero_or_one() -> Result<()> {
    assert_eq!(check(cells::gated_attention, SMALL, STRICT, 0)?, ONE_PASS_EACH_WAY);
    Ok(())
}

#[test]
fn the_delta_rule_takes_lengths_and_resets() -> Result<()> {
    let extent = Extent { masks: BOTH_MASKS, keys: 5, values: 19, reverse: true, ..SMALL };
    assert_eq!(check(cells::gated_delta, extent, STRICT, 0)?, ONE_PASS_EACH_WAY);
    Ok(())
}

#[test]
fn either_axis_may_have_the_keys() -> Result<()> {
    let extent = Extent { dtype: DType::BF16, masks: BOTH_MASKS, heads: 2, keys: 8, values: 4, ..SMALL };
    let extent = Extent { is_transposed: true, ..extent };
    assert_eq!(check(cells::transposed_rwkv, extent, HALF, 0)?, ONE_PASS_EACH_WAY);
    Ok(())
}

#[test]
fn a_value_may_be_any_function_of_the_reads() -> Result<()> {
    assert_eq!(
        check(cells::two_bent_deltas, Extent { keys: 8, values: 4, ..SMALL }, ROUNDED, 1)?,
        ONE_PASS_EACH_WAY
    );
    Ok(())
}

#[test]
fn one_product_may_read_or_write_several_vectors() -> Result<()> {
    let extent = Extent { batch: 1, heads: 2, keys: 7, steps: 18, ..SMALL };
    assert_eq!(check(cells::block_delta, extent, ROUNDED, 0)?, ONE_PASS_EACH_WAY);
    Ok(())
}

#[test]
fn a_state_may_be_multiplied_by_its_transition() -> Result<()> {
    let extent = Extent { keys: 16, steps: 18, masks: Masks { live: false, reset: true }, ..SMALL };
    assert_eq!(check(cells::transition, extent, ROUNDED, 0)?, ONE_PASS_EACH_WAY);
    Ok(())
}

#[test]
fn a_state_may_be_stored_in_any_way_and_masked_by_rows() -> Result<()> {
    for storage in [Storage::Flat, Storage::HeadsBetween] {
        let extent = Extent { storage, heads: 2, batch: 1, keys: 5, steps: 18, ..SMALL };
        assert_eq!(check(cells::overwriting, extent, ROUNDED, 0)?, ONE_PASS_EACH_WAY);
    }
    Ok(())
}

#[test]
fn other_states_run_before_and_after_the_matrix() -> Result<()> {
    assert_eq!(
        check(cells::normalised, Extent { keys: 6, steps: 20, ..SMALL }, STRICT, 0)?,
        ONE_PASS_EACH_WAY
    );
    Ok(())
}

#[test]
fn a_read_may_be_along_the_axis_that_does_not_decay() -> Result<()> {
    assert!(check(cells::slots, Extent { keys: 4, ..SMALL }, STRICT, 0)?.contains(&"right_reads"));
    Ok(())
}

#[test]
fn a_long_sequence_is_cut_into_segments() -> Result<()> {
    let extent = Extent { steps: 1030, batch: 1, keys: 3, values: 2, ..SMALL };
    let launches = check(cells::slow_delta, extent, ROUNDED, 0)?;
    assert_eq!(launches, ["recur", "recur", "recur", "recur", "right_reads"]);
    Ok(())
}

#[test]
fn the_state_passes_from_interval_to_interval() -> Result<()> {
    // Too short for segments.
    let extent = Extent { steps: 780, batch: 1, keys: 3, values: 2, ..SMALL };
    let launches = check(cells::slow_delta, extent, ROUNDED, 0)?;
    assert_eq!(launches, ["recur", "recur", "recur", "recur", "right_reads"]);
    Ok(())
}

#[test]
fn a_step_that_cannot_be_chunked_says_why() -> Result<()> {
    let refused: [(Cell, &str); 4] = [
        (|x, state, column| Ok([column, (state + x.key * x.value).tanh(), column]), "not linear"),
        (
            |x, state, column| Ok([column, state * x.decay * x.value + x.key * x.value, column]),
            "both its rows",
        ),
        (
            |x, state, column| {
                Ok([column, state + x.key * (x.key * state).sum(&[2])?.softmax(&[3])?, column])
            },
            "a read",
        ),
        (|x, state, column| Ok([state, state + x.key * x.value, column]), "leaves the step"),
    ];
    for (cell, reason) in refused {
        let problem = Problem::default();
        let program = run::program(
            &problem,
            &cells::results(&problem, cell, Extent { batch: 16, keys: 70, values: 80, ..SMALL }, false)?,
            false,
        )?;
        let said = |work: &Work| matches!(work, Work::Loop(looped) if looped.unchunked.contains(reason));
        assert!(program.kernels.iter().any(|kernel| said(&kernel.work)), "{reason}");
    }
    Ok(())
}

#[test]
fn an_affine_scan_runs_its_steps_side_by_side() -> Result<()> {
    let rotation = "step 1
        %x: f32[B,W] = input slice
        %gate: f32[B,W] = input slice
        %real: f32[B,W] = input state
        %imaginary: f32[B,W] = input state
        %cos: f32[B,W] = cos %gate
        %sin: f32[B,W] = sin %gate
        %a: f32[B,W] = mul %cos %real
        %b: f32[B,W] = mul %sin %imaginary
        %c: f32[B,W] = mul %sin %real
        %d: f32[B,W] = mul %cos %imaginary
        %e: f32[B,W] = sub %a %b
        %next: f32[B,W] = add %e %x
        %turned: f32[B,W] = add %c %d
        %is_kept: bool[B,W] = lt %gate %cos
        %other: f32[B,W] = select %is_kept %turned %x
        %y: f32[B,W] = tanh %other
        outputs %y
        next %next %other";
    for (steps, width, reverse, launches) in [(1, 2, false, 1), (150, 35, true, 1), (2100, 2, false, 2)] {
        let (problem, step) =
            (Problem::default(), text::parse(&rotation.replace('W', &width.to_string()), 2)?);
        let looped = Loop::new(Arc::new(step), steps, 2, reverse);
        let inputs: Vec<_> =
            looped.input_types()?.iter().map(|ty| problem.random(ty.dtype, &ty.shape, 0.8)).collect();
        let outputs = looped.run(&problem.graph, &inputs)?.loop_results()?;
        let found = run::assert_agrees(&problem, &outputs, STRICT, 0)?;
        assert_eq!(found.iter().filter(|&&name| name == "diagonal").count(), launches);
    }
    Ok(())
}

#[test]
fn the_kernels_compile_for_ampere_and_do_not_depend_on_the_steps() -> Result<()> {
    let sources = |steps| {
        let (problem, batch) = (Problem::default(), Limits::h100().multiprocessors);
        let extent = Extent { dtype: DType::BF16, steps, batch, keys: 32, values: 32, ..SMALL };
        let calls = run::calls(&run::program(
            &problem,
            &cells::results(&problem, cells::gated_delta, extent, true)?,
            false,
        )?);
        let chunked =
            calls.into_iter().filter(|call| ["prepare", "recur", "right_reads"].contains(&call.name));
        Result::Ok(chunked.map(|call| call.source).collect::<Vec<_>>())
    };
    let short = sources(5)?;
    assert!(short.len() == 5 && short == sources(70)?);
    short
        .iter()
        .filter(|_| testing::has_nvrtc())
        .for_each(|x| testing::assert_compiles(x, Architecture::SM_80));
    Ok(())
}
