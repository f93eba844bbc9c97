//! The lowering of `RecurrentNetworkGradient`.

use ritornello_core::ir::Value;
use ritornello_core::{Error, Lowering, Result, ensure};

use super::step::StepBuilder;
use super::tape::{FusedTape, Saved};
use crate::layout::{Backward, Reach, Target};

/// Lowers the backward step net to one loop in reverse time, followed by the sums over time.
pub fn lower<'g>(op: &Lowering<'g>) -> Result<Vec<Value<'g>>> {
    let layout = Backward::of_gradient(op)?;
    let tape = FusedTape::read(op, &layout)?;
    let arriving =
        (0..layout.output_gradients.len()).map(|index| op.input(index)).collect::<Result<Vec<_>>>()?;
    for (index, (output, gradient)) in layout.output_gradients.iter().zip(&arriving).enumerate() {
        let buffer = tape.buffers[output.state].ty();
        layout.check_output_gradient(index, op.input_name(index)?, &gradient.ty(), &buffer)?;
    }
    let Gradients { inputs, states } = gradients(op, &layout, &tape, &arriving)?;
    layout.state_gradients.iter().zip(states).for_each(|(name, buffer)| op.write(name, buffer));
    Ok(inputs)
}

/// All that a backward loop computes.
pub struct Gradients<'g> {
    /// One for each target.
    pub inputs: Vec<Value<'g>>,
    /// One for each state buffer.
    pub states: Vec<Value<'g>>,
}

/// The backward loop over a tape, given one gradient for each output that takes one.
pub fn gradients<'g>(
    op: &Lowering<'g>,
    layout: &Backward,
    tape: &FusedTape<'g>,
    arriving: &[Value<'g>],
) -> Result<Gradients<'g>> {
    let forward = &layout.forward;
    let input = |index: usize| op.blobs().read(&forward.inputs[index]);
    let extent = forward.extent(&input(0)?.ty())?;
    let mut step = StepBuilder::new(op.blobs(), &forward.timestep, extent, true)?;
    for (name, saved) in &tape.blobs {
        step.blobs.set(
            name,
            match *saved {
                Saved::Once(value) | Saved::Unread(value) => value,
                Saved::Steps(stack) => step.looped.slice_of(stack)?,
            },
        );
    }
    let mut carried = Vec::new();
    for (state, &buffer) in tape.buffers.iter().enumerate() {
        layout.check_state(state, &buffer.ty(), extent)?;
        carried.push(begin_state(&mut step, layout, state, buffer, arriving)?);
    }
    for link in &forward.links {
        step.show(link, external(op, layout, tape, &link.external)?)?;
    }
    for link in &layout.links {
        step.link(link, external(op, layout, tape, &link.external)?)?;
    }
    step.run(&layout.step_net)?;
    for (name, &state) in layout.state_gradients.iter().zip(&carried) {
        step.looped.carry(state, step.rows.get(name, 0))?;
    }
    let StepBuilder { looped, blobs, rows, .. } = step;
    let fused = looped.compile()?;

    let gradient = |target: &Target| match *target {
        Target::Rows { input: index, ref buffer } => rows.updated(&fused, buffer, input(index)?.full_like(0)),
        Target::Initial { input: index, state } => {
            Ok(fused.last(carried[state])?.sum_to(&input(index)?.shape())?)
        }
        Target::Sum { input: index, ref term } => {
            let unwritten = || Error::invalid(format_args!("the backward step net does not write {term:?}"));
            let (value, param) = (blobs.local(term).ok_or_else(unwritten)?, input(index)?.ty());
            let name = &forward.inputs[index];
            let fits = value.shape() == param.shape;
            ensure!(
                fits,
                "expected the gradient {term:?} to be {param} like {name:?}, but got {}",
                value.ty()
            );
            Ok(fused.sum(value)?.cast(param.dtype))
        }
    };
    let buffer = |(name, &state): (&String, &Value<'g>)| {
        Ok(Value::concat(&[fused.last(state)?, rows.stack(&fused, name, 1)?], 0)?)
    };
    Ok(Gradients {
        inputs: layout.targets.iter().map(gradient).collect::<Result<_>>()?,
        states: layout.state_gradients.iter().zip(&carried).map(buffer).collect::<Result<_>>()?,
    })
}

/// Defines the two rows of a state's gradient, and returns the variable that carries it back in time.
fn begin_state<'g>(
    step: &mut StepBuilder<'g>,
    layout: &Backward,
    state: usize,
    buffer: Value<'g>,
    arriving: &[Value<'g>],
) -> Result<Value<'g>> {
    let arriving = |reach: Reach| {
        let all = layout.output_gradients.iter().zip(arriving);
        all.filter(move |(output, _)| (output.state, output.reach) == (state, reach)).map(|(_, &value)| value)
    };
    let zeros = buffer.full_like(0).slice(0, 0..1)?;
    let carried = step.looped.state(arriving(Reach::LastStep).fold(zeros, |total, last| total + last));
    let mut total = carried;
    for sequence in arriving(Reach::EveryStep) {
        total = total + step.looped.slice_of(sequence)?.insert_axis(0)?;
    }
    let name = &layout.state_gradients[state];
    step.rows.define(name, 0, zeros);
    step.rows.define(name, 1, total);
    Ok(carried)
}

/// What the external of a link holds before the loop.
fn external<'g>(op: &Lowering<'g>, layout: &Backward, tape: &FusedTape<'g>, name: &str) -> Result<Value<'g>> {
    let filled = layout.targets.iter().find_map(|target| match target {
        Target::Rows { input, buffer } if buffer == name => Some(&layout.forward.inputs[*input]),
        _ => None,
    });
    if let Some(input) = filled {
        Ok(op.blobs().read(input)?.full_like(0))
    } else if let Some(state) = layout.state_gradients.iter().position(|gradient| gradient == name) {
        Ok(tape.buffers[state].full_like(0))
    } else if let Some(state) = layout.forward.state_of(name) {
        Ok(tape.buffers[state])
    } else {
        op.blobs().read(name)
    }
}
