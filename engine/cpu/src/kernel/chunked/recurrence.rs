//! Takes a state through all steps, with its left reads.

use ritornello_core::Result;
use ritornello_core::device::Binding;
use ritornello_ir::DType;
use ritornello_ir::kernel::chunked::{Chunked, SPAN, Stage};
use ritornello_ir::kernel::{Instruction, Register, View};

use super::stage::{Block, Blocks, Job, Part};
use super::strip::{Decay, Move, Steps, WIDTH};
use super::{Extent, Worker, in_order};
use crate::routine::{Arguments, Operand, Routine, movement};

pub struct Recurrence {
    extent: Extent,
    /// To make the first state, and to store the last.
    ends: [Part; 2],
    /// Before a span: the keys, and the values as far as they need no reads.
    before: [Part; 2],
    /// After each step's reads: the rest of its values, if any.
    feedback: Option<Part>,
    after: Part,
    state: Operand,
    steps: Steps,
    reverse: bool,
    checkpoints: Option<View>,
    copy: Routine,
}

impl Recurrence {
    pub fn new(blocks: &mut Blocks, work: &Chunked, extent: Extent) -> Result<Self> {
        let (Chunked { state, keys, values, .. }, cpu) = (work, &blocks.cpu.clone());
        let shape = [extent.keys, extent.values];
        let matrix = blocks.matrix(DType::F32, shape)?;
        let whole = |register| Block { register, dtype: DType::F32, rows: matrix };
        let (first, last) = (whole(state.results[0]), whole(state.given[0]));
        let (columns, rows) = (blocks.spans(keys, &keys.results)?, blocks.spans(values, &values.results)?);
        let reads = blocks.spans(values, &values.given)?;

        let (is_fed_back, inputs) = feedback(values);
        let (late, mut early): (Vec<_>, Vec<_>) = rows.iter().partition(|row| is_fed_back[row.register]);
        let mut known = reads.clone();
        for register in inputs {
            let dtype = values.map.formula.instructions[register].0.computed_as();
            let rows = blocks.matrix(dtype, [SPAN, extent.values])?;
            early.push(*known.push_mut(Block { register, dtype, rows }));
        }
        let (written, probes) = columns[1..].split_at(rows.len());
        let (decay, sweep) =
            (Decay::Rows(columns[0].rows), |stage, rows, job| Part::of_steps(cpu, stage, rows, job));
        Ok(Self {
            extent,
            ends: [
                Part::of_state(cpu, state, Job::filling(&[first]))?,
                Part::of_state(cpu, state, Job::finishing(&[last]))?,
            ],
            before: [
                sweep(keys, SPAN, Job { finishes: true, ..Job::filling(&columns) })?,
                sweep(values, SPAN, Job::filling(&early))?,
            ],
            feedback: match late[..] {
                [] => None,
                _ => Some(sweep(values, 1, Job { reads: &known, ..Job::filling(&late) })?),
            },
            after: sweep(values, SPAN, Job::finishing(&known))?,
            state: matrix,
            steps: Steps::new(cpu.isa, shape, decay, [written, &rows], [probes, &reads]),
            reverse: work.reverse,
            checkpoints: work.checkpoints.clone(),
            copy: movement::copy(cpu.isa, DType::F32),
        })
    }
}

/// Which registers depend on the reads, and the others that the values need for computing those.
fn feedback(values: &Stage) -> (Vec<bool>, Vec<Register>) {
    let instructions = &values.map.formula.instructions;
    let operands = |register: Register| match &instructions[register].1 {
        Instruction::Apply(_, operands) => &operands[..],
        _ => &[],
    };
    let mut is_fed_back = Vec::new();
    for register in 0..instructions.len() {
        let inherits = operands(register).iter().any(|&operand| is_fed_back[operand]);
        is_fed_back.push(inherits || values.given.contains(&register));
    }
    let (mut is_needed, mut inputs) = (vec![false; instructions.len()], Vec::new());
    values.results.iter().for_each(|&result| is_needed[result] = is_fed_back[result]);
    for register in (0..instructions.len()).rev() {
        match (is_needed[register], is_fed_back[register], &instructions[register].1) {
            (true, true, _) => operands(register).iter().for_each(|&operand| is_needed[operand] = true),
            (false, ..) | (.., Instruction::Constant(_)) => {}
            _ => inputs.push(register),
        }
    }
    (is_fed_back, inputs)
}

impl Worker for Recurrence {
    unsafe fn run(&mut self, buffers: &[Binding], group: usize) {
        let Self { extent, state, ref mut steps, reverse, .. } = *self;
        let strips =
            || (0..extent.values).step_by(WIDTH).map(|column| (column, state.starting_at(0, column)));
        // SAFETY: the caller vouches for the views, and the blocks were sized for a state and a span.
        unsafe {
            self.ends[0].run(buffers, group, 0, 0);
            for (span, _) in in_order(extent.spans, reverse) {
                if let Some(view) = &self.checkpoints {
                    let operands = [extent.checkpoint(view, buffers, group, span), state];
                    (self.copy)(&Arguments::new(&operands, extent.keys, extent.values));
                }
                let (start, count) = (span * SPAN, SPAN.min(extent.steps - span * SPAN));
                self.before.iter_mut().for_each(|part| part.run(buffers, group, start, start));
                steps.begin_span(count);
                for (index, (step, next)) in in_order(count, reverse).enumerate() {
                    if index == 0 {
                        strips().for_each(|(column, strip)| steps.start(strip, column, step));
                    }
                    self.feedback.iter_mut().for_each(|part| part.run(buffers, group, start + step, start));
                    strips()
                        .for_each(|(column, to)| steps.advance(Move { column, from: to, to, step, next }));
                }
                self.after.run(buffers, group, start, start);
            }
            self.ends[1].run(buffers, group, 0, 0);
        }
    }
}
