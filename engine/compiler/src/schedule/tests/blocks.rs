//! Long loops in blocks of steps.

use ritornello_ir::kernel::Program;
use ritornello_ir::{Array, Graph, Result, Value};

use super::{checked, kinds};
use crate::random_graph::{RandomGraph, two_state_scan};
use crate::schedule;

/// A prime, so that the last block is shorter.
const STEPS: usize = 211;

/// Turns `[STEPS, 2, 3]` into the operand of a scan, and then any other outputs.
type Hoisted = for<'g> fn(Value<'g>, &mut RandomGraph<'g>) -> Result<Vec<Value<'g>>>;

/// The program in blocks, and the size of the arena without them.
fn program(hoisted: Hoisted, reverse: bool) -> Result<(Program, usize)> {
    let graph = Graph::default();
    let mut random = RandomGraph::new(&graph, 0);
    let [w, x, h] = [&[3, 3][..], &[STEPS, 2, 3], &[2, 3]].map(|shape| random.input(shape));
    let mut outputs = hoisted(x, &mut random)?;
    let [all, _, last, _] = two_state_scan(&[outputs.remove(0), h, w, x, h], reverse);
    outputs.push(last);
    // With no long output for a temporary to reuse.
    let whole = schedule(&graph, &outputs)?.arena_bytes;
    outputs.push(all);
    Ok((checked(&mut random, &outputs)?, whole))
}

fn scans(program: &Program) -> usize {
    kinds(&program.kernels).into_iter().filter(|&kind| kind == "scan").count()
}

#[test]
fn hoisted_results_take_memory_for_one_block() -> Result<()> {
    let chains: [Hoisted; 5] = [
        |x, random| Ok(vec![x.matmul(random.input(&[3, 3]))? + random.input(&[3])]),
        |x, random| Ok(vec![x.tanh().matmul(random.input(&[3, 3]))?.flip(0)?]),
        |x, _| Ok(vec![x.exp().softmax(&[2])?]),
        |x, _| Ok(vec![Value::concat(&[x.slice(2, 0..1)?.sin(), x.slice(2, 1..3)?.cos()], 2)?]),
        |x, _| {
            let tokens: Vec<i32> = (0..2 * STEPS as i32).map(|index| index * 7 % 11).collect();
            let table = x.reshape(&[2 * STEPS, 3])?;
            Ok(vec![table.gather(0, x.graph().literal(Array::vector(&tokens)))?.reshape(&x.shape())?])
        },
    ];
    for (index, chain) in chains.into_iter().enumerate() {
        for reverse in [false, true] {
            let (program, whole) = program(chain, reverse)?;
            assert!(scans(&program) > 2, "chain {index}: {:?}", kinds(&program.kernels));
            assert!(program.arena_bytes < whole / 2, "chain {index}: {} of {whole}", program.arena_bytes);
        }
    }
    Ok(())
}

#[test]
fn what_other_steps_or_kernels_read_stays_whole() -> Result<()> {
    let chains: [Hoisted; 4] = [
        |x, _| Ok(vec![x.exp(), x.exp()]),
        |x, _| Ok(vec![x.exp(), x.exp().sum(&[0])?]),
        |x, _| Ok(vec![x.exp().reshape(&[2, STEPS, 3])?.permute(&[1, 0, 2])?]),
        |x, _| Ok(vec![x.exp().slice(0, 3..4)?.broadcast_to(&x.shape())?]),
    ];
    for (index, chain) in chains.into_iter().enumerate() {
        assert_eq!(scans(&program(chain, false)?.0), 1, "chain {index}");
    }
    Ok(())
}

#[test]
fn a_result_read_in_both_directions_is_complete_before_the_first_block() -> Result<()> {
    let both: Hoisted = |x, random| {
        let product = x.matmul(random.input(&[3, 3]))?;
        Ok(vec![product + product.flip(0)?])
    };
    let (program, _) = program(both, false)?;
    assert!(scans(&program) > 2);
    assert_eq!(kinds(&program.kernels).into_iter().filter(|&kind| kind == "product").count(), 1);
    Ok(())
}
