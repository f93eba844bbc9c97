//! Steps that between them use every kind of node.

use std::sync::Arc;

use ritornello_ir::graph::Loop;
use ritornello_ir::{DType, Result, Value, text};

use crate::testing::Problem;

pub const ALL: [&str; 5] = [DELTA_RULE, VITERBI, SELECTIVE, SHUFFLES, ATTENTION];

/// One sum feeds the state, and one along each axis is only stored.
pub const DELTA_RULE: &str = "step 1
    %k: f32[B,K,1] = input slice
    %v: f32[B,1,V] = input slice
    %s: f32[B,K,V] = input state
    %row: f32[B,1,K] = reshape %k
    %seen: f32[B,1,V] = matmul %row %s
    %bent: f32[B,1,V] = tanh %seen
    %error: f32[B,1,V] = sub %v %bent
    %written: f32[B,K,V] = matmul %k %error
    %next: f32[B,K,V] = add %s %written
    %y: f32[B,1,V] = matmul %row %next
    %z: f32[B,K,1] = reduce_max %next 2
    outputs %y %z
    next %next";

/// The state comes out along another axis than it went in by.
const VITERBI: &str = "step 1
    %x: f32[B,1,K] = input slice
    %score: f32[B,K,1] = input state
    %moves: f32[K,K] = input constant
    %paths: f32[B,K,K] = add %score %moves
    %best: f32[B,1,K] = reduce_max %paths 1
    %is_best: bool[B,K,K] = eq %paths %best
    %places: i64[K,1] = iota
    %none: i64[] = full 1000
    %candidates: i64[B,K,K] = select %is_best %places %none
    %from: i64[B,1,K] = reduce_min %candidates 1
    %sum: f32[B,1,K] = add %best %x
    %next: f32[B,K,1] = reshape %sum
    outputs %from %is_best
    next %next";

/// Every axis is parallel, and one state lacks most of them.
const SELECTIVE: &str = "step 1
    %u: f32[B,K,1] = input slice
    %b: f32[B,1,V] = input slice
    %gate: f32[B,1,1] = input slice
    %h: f32[B,K,V] = input state
    %sum: f32[B,1,1] = input state
    %decay: f32[K,V] = input constant
    %kept: f32[B,K,V] = mul %h %decay
    %new: f32[B,K,V] = mul %u %b
    %scaled: f32[B,K,V] = mul %new %sum
    %next: f32[B,K,V] = add %kept %scaled
    %later: f32[B,1,1] = add %sum %gate
    %across: f32[1,1,V] = reduce_sum %next 0 1
    %down: f32[B,K,1] = reduce_sum %scaled 2
    outputs %across %down %h
    next %next %later";

/// Views of every kind. Without the eighth it is chaotic, and a last bit grows by millions in 37 steps.
const SHUFFLES: &str = "step 1
    %x: f32[B,2,6] = input slice
    %p: f32[B,4,4] = input state
    %turned: f32[B,4,4] = permute %p 0 2 1
    %square: f32[B,4,4] = matmul %p %turned
    %eighth: f32[] = full 0.125
    %damped: f32[B,4,4] = mul %square %eighth
    %odd: f32[B,2,4] = slice %damped 1 3 -2
    %bent: f32[B,2,6] = cos %x
    %sum: f32[B,2,6] = add %bent %x
    %part: f32[B,2,4] = slice %sum 2 5 -1
    %joined: f32[B,4,4] = concat %odd %part 1
    %next: f32[B,4,4] = sin %joined
    %three: f32[B,4,3] = slice %next 2 1 1
    %folded: f32[B,3,4] = reshape %three
    %total: f32[B,3,1] = reduce_product %folded 2
    %y: f32[B,3,4] = mul %folded %total
    outputs %y
    next %next";

/// Two products with weights, and a softmax over a row's own memory between them.
pub const ATTENTION: &str = "step 1
    %x: f32[B,V] = input slice
    %h: f32[B,V] = input state
    %in: f32[V,V] = input constant
    %out: f32[V,V] = input constant
    %memory: f32[B,K,V] = input constant
    %product: f32[B,V] = matmul %h %in
    %query: f32[B,V,1] = reshape %product
    %scores: f32[B,K,1] = matmul %memory %query
    %powers: f32[B,K,1] = exp %scores
    %total: f32[B,1,1] = reduce_sum %powers 1
    %weights: f32[B,K,1] = div %powers %total
    %row: f32[B,1,K] = reshape %weights
    %read: f32[B,1,V] = matmul %row %memory
    %context: f32[B,V] = reshape %read
    %mixed: f32[B,V] = matmul %context %out
    %next: f32[B,V] = add %mixed %x
    outputs %weights
    next %next";

/// The sizes of a problem. `K` and `V` in a step stand for `keys` and `values`.
#[derive(Clone, Copy)]
pub struct Extent {
    pub dtype: DType,
    pub steps: usize,
    pub batch: usize,
    pub keys: usize,
    pub values: usize,
    pub reverse: bool,
}

/// A loop that the compiler takes as it is, and random inputs for it.
pub fn looped<'g>(problem: &'g Problem, step: &str, extent: Extent) -> Result<(Loop, Vec<Value<'g>>)> {
    let text = step.replace('K', &extent.keys.to_string()).replace('V', &extent.values.to_string());
    let step = Arc::new(text::parse_as(&text, extent.batch, extent.dtype)?);
    let looped =
        Loop { reason: "a test".into(), ..Loop::new(step, extent.steps, extent.batch, extent.reverse) };
    let scale = (extent.keys as f64).sqrt().recip();
    let inputs = looped.input_types()?.iter().map(|ty| problem.random(ty.dtype, &ty.shape, scale)).collect();
    Ok((looped, inputs))
}
