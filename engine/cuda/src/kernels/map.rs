//! Elementwise kernels.

use ritornello_ir::kernel::{Formula, Instruction, Map, View};

use super::generated::Pass;
use crate::Limits;
use crate::codegen::{Evaluator, THREADS};

/// The side, in threads, of the tile that a transposing map walks in.
const TILE: usize = THREADS.isqrt();

pub(super) fn plan(map: &Map, limits: &Limits) -> Pass {
    let shape = &map.formula.shape;
    let last = shape.len() - 1;
    let mut evaluator = Evaluator::new(&map.formula, &map.stores, last);
    evaluator.check(&map.checks);

    let lanes = [1, evaluator.lanes];
    let mut extents: Vec<[usize; 2]> = shape.iter().map(|&size| [size; 2]).collect();
    extents[last] = lanes.map(|lanes| shape[last].div_ceil(lanes));
    let count =
        |extents: &[[usize; 2]]| [0, 1].map(|way| extents.iter().map(|pair| pair[way]).product::<usize>());
    let threads = count(&extents);
    let across = transposed_axis(map);
    let (blocks, limit) = match across {
        None => (threads.map(|threads| threads.div_ceil(THREADS)), threads),
        Some(across) => {
            for axis in [across, last] {
                extents[axis] = extents[axis].map(|size| size.div_ceil(TILE));
            }
            (count(&extents), [shape[across]; 2])
        }
    };
    evaluator.parameters.divisors("extents", &extents);
    evaluator.parameters.either("limit", limit);
    evaluator.parameters.either("lanes", lanes);
    evaluator.parameters.number("length", shape[last]);

    // A map that the GPU holds at once is done soonest with a thread for each element.
    let is_large = 2 * threads[0] > limits.multiprocessors * limits.threads_per_multiprocessor;
    let constants = format!("constexpr int ACROSS = {}, TILE = {TILE};\n\n", across.unwrap_or(last));
    Pass {
        name: "map",
        source: evaluator.source("", &(constants + include_str!("map.cu"))),
        packable: evaluator.packable && is_large && shape[last] >= evaluator.lanes,
        parameters: evaluator.parameters,
        blocks,
        ..Pass::default()
    }
}

/// The axis along which some view is contiguous although the map walks it in long strides.
fn transposed_axis(map: &Map) -> Option<usize> {
    let (&length, outer) = map.formula.shape.split_last()?;
    let views = map.formula.loads().chain(map.stores.iter().map(|(_, view)| view));
    views
        .filter(|view| length >= TILE && view.layout.strides[outer.len()].abs() > 1)
        .find_map(|view| view.layout.axes().position(|(size, stride)| stride == 1 && size >= TILE))
}

/// The formula whose one instruction loads a view.
pub(super) fn loading(view: &View) -> Formula {
    Formula {
        shape: view.layout.shape.clone(),
        instructions: vec![(view.dtype, Instruction::Load(view.clone()))],
    }
}

/// Copies between views of one shape, of one type or of two float types.
pub(super) fn copying(from: &View, to: &View) -> Map {
    Map { formula: loading(from), stores: vec![(0, to.clone())], checks: Vec::new() }
}
