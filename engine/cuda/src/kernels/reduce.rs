//! Reductions, in an order that only the shape and the GPU decide.
//!
//! When there are too few results to fill the GPU, a first pass leaves partial results for a second.

use ritornello_ir::Layout;
use ritornello_ir::kernel::{Formula, Instruction, Map, Reduce, View};

use super::generated::{Pass, Plan};
use super::{SCRATCH, map};
use crate::Limits;
use crate::codegen::expression::{apply, constant, instructions, register_type, storage_type, store};
use crate::codegen::{Evaluator, Parameters, THREADS};

/// The packs that a thread combines before a larger team is worth its barriers.
const ITEMS_FOR_A_THREAD: usize = 4;
/// The packs that a thread combines before a second pass is worth its launch.
const ITEMS_FOR_A_LAYER: usize = 8;
/// Neighbouring packs of columns that a block reads from each row.
const COLUMN_PACKS: usize = 16;
/// Up to so many elements, of at least so many instructions, each gets a thread.
const FEW_ELEMENTS: usize = 1 << 19;
const MANY_INSTRUCTIONS: f64 = 40.0;

pub(super) fn plan(reduce: &Reduce, limits: &Limits) -> Plan {
    let resident_blocks = limits.multiprocessors * limits.threads_per_multiprocessor / THREADS;
    let (first, partial) = pass(reduce, resident_blocks);
    if first.layers == 1 {
        return first.into();
    }
    let second =
        Reduce { formula: map::loading(&partial), operand: 0, kept: 1, stores: Vec::new(), ..reduce.clone() };
    let scratch_bytes = partial.layout.count() * partial.dtype.size();
    Plan { method: "reduce", calls: vec![first, in_one_pass(&second)], scratch_bytes }
}

/// It needs no scratch.
pub(super) fn in_one_pass(reduce: &Reduce) -> Pass {
    pass(reduce, 1).0
}

/// One launch of about `wanted_blocks` or more, and the `[results, layers]` view of its partial results.
fn pass(reduce: &Reduce, wanted_blocks: usize) -> (Pass, View) {
    let Reduce { formula, operand, kept, output, stores, .. } = reduce;
    let shape = &formula.shape;
    let contiguous_loads =
        |axis: usize| formula.loads().filter(|view| view.layout.strides[axis] == 1).count();
    let columns = contiguous_loads(kept - 1) > contiguous_loads(shape.len() - 1);
    let axis = if columns { kept - 1 } else { shape.len() - 1 };
    let (mut evaluator, for_a_thread) = match is_costly_and_small(formula) {
        true => (Evaluator::of_elements(formula, stores, axis), 1),
        false => (Evaluator::new(formula, stores, axis), ITEMS_FOR_A_THREAD),
    };
    evaluator.hand_back(*operand);

    let mut extents = shape.clone();
    extents[axis] = shape[axis].div_ceil(evaluator.lanes);
    let [groups, items]: [usize; 2] =
        [&extents[..*kept], &extents[*kept..]].map(|sizes| sizes.iter().product());
    let largest_team = if columns { THREADS / groups.next_power_of_two().min(COLUMN_PACKS) } else { THREADS };
    // Few columns are better read in narrow strips than in a second pass.
    let whole = items.div_ceil(ITEMS_FOR_A_LAYER).next_power_of_two();
    let is_narrowed = whole <= THREADS / 2 && groups * whole <= THREADS * COLUMN_PACKS;
    let largest_team = if is_narrowed { largest_team.max(whole) } else { largest_team };
    let team = items.div_ceil(for_a_thread).next_power_of_two().min(largest_team);
    let blocks = groups.div_ceil(THREADS / team);
    let layers = (wanted_blocks / blocks).min(items / (team * ITEMS_FOR_A_LAYER)).max(1);

    let results = output.layout.count();
    let layout = Layout::new(0, [(results, 1), (layers, results as isize)]);
    let partial = View { buffer: SCRATCH, dtype: formula.instructions[*operand].0.computed_as(), layout };
    let parameters = &mut evaluator.parameters;
    parameters.divisors("extents", &extents.iter().map(|&size| [size; 2]).collect::<Vec<_>>());
    parameters.pointer("output", output, 1);
    parameters.pointer("partial", &partial, 1);
    parameters.either("packed", [0, 1]);
    let epilogue = epilogue(reduce.epilogue.as_deref().filter(|_| layers == 1), parameters);
    let sizes =
        [("length", shape[axis]), ("results", results), ("groups", groups), ("items", items), ("team", team)];
    sizes.into_iter().for_each(|(name, size)| parameters.number(name, size));

    let call = Pass {
        name: "reduce",
        source: evaluator.source(&epilogue, &kernel(reduce, &partial)),
        packable: evaluator.packable && shape[axis].is_multiple_of(evaluator.lanes),
        parameters: evaluator.parameters,
        blocks: [blocks; 2],
        layers,
        ..Pass::default()
    };
    (call, partial)
}

/// Whether each element is much work, and there are so few that several to a thread would leave the GPU idle.
fn is_costly_and_small(formula: &Formula) -> bool {
    let work = formula.instructions.iter().map(|(dtype, instruction)| match instruction {
        Instruction::Apply(function, _) => instructions(*function, *dtype),
        _ => 0.0,
    });
    formula.shape.iter().product::<usize>() <= FEW_ELEMENTS && work.sum::<f64>() >= MANY_INSTRUCTIONS
}

/// The C macro `EPILOGUE`, which does a map's work for the element of one number.
fn epilogue(map: Option<&Map>, parameters: &mut Parameters) -> String {
    let Some(Map { formula, stores, .. }) = map else { return "#define EPILOGUE(element)\n".into() };
    let mut evaluator = Evaluator::new(formula, stores, formula.shape.len() - 1);
    evaluator
        .parameters
        .divisors("extents", &formula.shape.iter().map(|&size| [size; 2]).collect::<Vec<_>>());
    let source =
        format!("namespace epilogue {{\n{}\n{}", evaluator.definitions(), include_str!("epilogue.cuh"));
    parameters.nested("epilogue", "after", evaluator.parameters);
    source
}

fn kernel(Reduce { kept, reduction, output, .. }: &Reduce, partial: &View) -> String {
    format!(
        "typedef {} Value;\nconstexpr int KEPT = {kept};\n\
         INLINE Value identity() {{ return {}; }}\n\
         INLINE Value combine(Value a, Value b) {{ return {}; }}\n\
         INLINE {} stored(Value total) {{ return {}; }}\n\n{}",
        register_type(partial.dtype),
        constant(partial.dtype, reduction.identity(partial.dtype)),
        apply(reduction.function(), partial.dtype, &["a", "b"], false),
        storage_type(output.dtype),
        store(output.dtype, "total"),
        include_str!("reduce.cu"),
    )
}
