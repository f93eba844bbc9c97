use ritornello_compiler::steps::Masks;
use ritornello_compiler::{Policy, schedule_by};
use ritornello_core::Result;
use ritornello_ir::DType;
use ritornello_ir::kernel::Features;
use ritornello_problems::matrix_cells::{self as cells, Cell, Extent, SMALL, Storage};

use super::Case;
use crate::{CHUNKING, InstructionSet};

const BOTH_MASKS: Masks = Masks { live: true, reset: true };

/// Holds a cell and its gradients to their definition, and to the same bits in any run and on any number of threads.
fn check(cell: Cell, extent: Extent) -> Result<()> {
    let case = Case::default();
    let outputs = cells::results(&case, cell, extent, true)?;
    let mut results = Vec::new();
    for isa in InstructionSet::available() {
        let mut loaded = case.load(&outputs, isa, 1)?;
        assert!(loaded.executable.describe().iter().filter(|kernel| kernel.method == "chunked").count() >= 3);
        let first = loaded.run()?;
        assert!(loaded.run()? == first, "{isa}: a second run differs");
        results.extend(first);
    }
    let tolerance = if extent.dtype == DType::F32 { 1e-5 } else { 1.5e-2 };
    case.assert_within(tolerance, &outputs.repeat(InstructionSet::available().count()), &results)?;
    assert!(case.check_threads(&outputs)?.contains(&format!("{}, threads: 2", extent.values)));
    Ok(())
}

#[test]
fn a_state_may_have_several_strips_and_spans_in_either_direction() -> Result<()> {
    check(cells::gated_attention, Extent { keys: 35, values: 3, ..SMALL })?;
    check(cells::gated_delta, Extent { masks: BOTH_MASKS, keys: 3, values: 35, reverse: true, ..SMALL })
}

#[test]
fn a_value_may_be_any_function_of_any_number_of_reads() -> Result<()> {
    for cell in [cells::two_bent_deltas, cells::block_delta, cells::three_deltas] {
        check(cell, Extent { keys: 8, values: 4, steps: 5, ..SMALL })?;
    }
    Ok(())
}

#[test]
fn a_state_may_be_stored_in_any_way() -> Result<()> {
    let extent = Extent { heads: 2, batch: 1, keys: 5, steps: 9, ..SMALL };
    check(cells::overwriting, Extent { storage: Storage::Flat, ..extent })?;
    check(cells::overwriting, Extent { storage: Storage::HeadsBetween, ..extent })?;
    check(
        cells::transposed_rwkv,
        Extent { dtype: DType::BF16, masks: BOTH_MASKS, is_transposed: true, ..extent },
    )
}

#[test]
fn other_states_and_right_reads_run_around_the_matrix() -> Result<()> {
    check(cells::normalised, Extent { keys: 6, steps: 9, ..SMALL })?;
    check(cells::slots, Extent { keys: 4, ..SMALL })
}

#[test]
fn no_matrix_is_made_for_every_step() -> Result<()> {
    let (case, extent) = (Case::default(), Extent { keys: 6, values: 5, steps: 9, ..SMALL });
    let outputs = cells::results(&case, cells::with_bonus, extent, true)?;
    let features = Features { chunking: Some(CHUNKING), ..Features::default() };
    let program = schedule_by(Policy { features, ..Policy::default() }, &case.graph, &outputs)?;
    let floats = program.kernels.iter().flat_map(|x| x.work.views()).filter(|x| x.dtype == DType::F32);
    let largest = floats.map(|view| view.layout.count()).max();
    assert_eq!(largest, Some(extent.steps * extent.batch * extent.keys));
    check(cells::with_bonus, extent)
}
