//! The interpreter of `RecurrentNetworkGradient`.

use std::sync::Arc;

use ritornello_core::execute::{Routine, Scope};
use ritornello_core::ir::TensorType;
use ritornello_core::{Blob, CheckedOp, Context, Operator, Result, Tensor, ensure, register};

use super::accumulate::RowAdder;
use super::step::Stepper;
use super::{InterpretedTape, on_every_device, tensor};
use crate::layout::{Backward, Extent, Reach, Target};

register!(kernels: on_every_device("RecurrentNetworkGradient", Gradient::new));

struct Gradient {
    op: Arc<CheckedOp>,
    layout: Backward,
    stepper: Stepper,
    /// For each state, what zeroes its gradient.
    zeroers: Vec<Routine>,
    /// For each arriving gradient, what adds it to its state's.
    adders: Vec<RowAdder>,
    totals: Vec<Total>,
}

/// The routines that compute one target.
#[derive(Default)]
struct Total {
    start: Routine,
    add: Routine,
    finish: Routine,
}

/// The tensors of one run.
struct Pass {
    arriving: Vec<Tensor>,
    states: Vec<Tensor>,
    /// Each target so far.
    totals: Vec<Tensor>,
}

impl Gradient {
    fn new(op: &Arc<CheckedOp>) -> Result<Self> {
        let layout = Backward::of_gradient(op)?;
        Ok(Self {
            op: op.clone(),
            // The forward links are in the frames of the tape already.
            stepper: Stepper::new(&layout.step_net, &layout.links, &layout.forward.timestep),
            zeroers: layout.state_gradients.iter().map(|_| Routine::default()).collect(),
            adders: layout.output_gradients.iter().map(|_| RowAdder::default()).collect(),
            totals: layout.targets.iter().map(|_| Total::default()).collect(),
            layout,
        })
    }

    /// Checks that the tape was recorded from inputs of these types.
    fn check_tape(&self, tape: &InterpretedTape, inputs: &[Tensor], extent: Extent) -> Result<()> {
        let forward = &self.layout.forward;
        let buffer = |index: usize| {
            let buffer = forward.buffer_type(index, inputs[forward.states[index].initial].ty(), extent)?;
            self.layout.check_state(index, &buffer, extent).map(|()| buffer)
        };
        let buffers: Vec<TensorType> = (0..forward.states.len()).map(buffer).collect::<Result<_>>()?;
        let listed =
            |types: &[TensorType]| types.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ");
        ensure!(
            tape.steps.len() == extent.steps && tape.buffers == buffers,
            "expected the tape {:?} to have {} steps of the states ({}), but it has {} of ({})",
            forward.tape,
            extent.steps,
            listed(&buffers),
            tape.steps.len(),
            listed(&tape.buffers)
        );
        Ok(())
    }

    /// Zeroes every gradient, and checks those that arrive.
    fn start(&mut self, scope: &Scope<'_>, tape: &InterpretedTape, inputs: &[Tensor]) -> Result<Pass> {
        let Backward { forward, output_gradients, targets, .. } = &self.layout;
        let mut pass = Pass { arriving: Vec::new(), states: Vec::new(), totals: Vec::new() };
        for ((state, buffer), zeroer) in forward.states.iter().zip(&tape.buffers).zip(&mut self.zeroers) {
            // These two inputs decide the buffer's type.
            let deciding = [&inputs[0], &inputs[state.initial]];
            pass.states.push(
                zeroer.call(scope, deciding, |graph, _| Ok(graph.full(buffer.dtype, &buffer.shape, 0)?))?,
            );
        }
        for (index, output) in output_gradients.iter().enumerate() {
            let name = self.op.input_name(index)?;
            let gradient = scope.runtime.bring(scope.workspace.tensor(name)?, scope.place)?;
            self.layout.check_output_gradient(index, name, gradient.ty(), &tape.buffers[output.state])?;
            if output.reach == Reach::LastStep {
                self.adders[index].add(
                    scope,
                    &gradient,
                    &pass.states[output.state],
                    0,
                    tape.steps.len() as i64,
                )?;
            }
            pass.arriving.push(gradient);
        }
        for (target, Total { start, .. }) in targets.iter().zip(&mut self.totals) {
            pass.totals.push(match *target {
                Target::Rows { input, .. } => {
                    start.call(scope, [&inputs[input]], |_, [x]| Ok(x.full_like(0)))?
                }
                Target::Sum { input, .. } => start.call(scope, [&inputs[input]], |_, [x]| {
                    Ok(x.cast(x.dtype().computed_as()).full_like(0))
                })?,
                Target::Initial { state, .. } => pass.states[state].rows(0..1)?,
            });
        }
        Ok(pass)
    }

    /// Runs the steps from the last to the first, with the frame that they share as the innermost.
    fn run_steps(
        &mut self,
        scope: &mut Scope<'_>,
        tape: &InterpretedTape,
        pass: &mut Pass,
        extent: Extent,
    ) -> Result<()> {
        let sequences =
            self.layout.targets.iter().zip(&pass.totals).filter_map(|(target, total)| match target {
                Target::Rows { buffer, .. } => Some((buffer, total)),
                Target::Sum { .. } | Target::Initial { .. } => None,
            });
        let buffers = sequences.chain(self.layout.state_gradients.iter().zip(&pass.states));
        let shared = scope.workspace.innermost();
        shared.extend(buffers.map(|(name, buffer)| (name.clone(), Blob::Link(buffer.clone()))));
        for link in &self.layout.links {
            let name = &link.external;
            if !scope.workspace.innermost().contains_key(name) {
                let copy = scope.runtime.duplicate(scope.workspace.tensor(name)?, scope.place)?;
                scope.workspace.innermost().insert(name.clone(), Blob::Link(copy));
            }
            link.check(scope.workspace.tensor(name)?.ty(), extent)?;
        }
        // Each step gets a copy of its frame, so that the tape serves any number of gradients.
        let mut steps = tape.steps.iter().enumerate().rev();
        steps.try_for_each(|(step, frame)| {
            scope.within(&mut frame.clone(), |scope| self.run_step(scope, pass, step))
        })
    }

    fn run_step(&mut self, scope: &mut Scope<'_>, pass: &mut Pass, step: usize) -> Result<()> {
        let Backward { forward, output_gradients, targets, .. } = &self.layout;
        for ((output, gradient), adder) in output_gradients.iter().zip(&pass.arriving).zip(&mut self.adders) {
            if output.reach == Reach::EveryStep {
                adder.add(scope, gradient, &pass.states[output.state], step, 1)?;
            }
        }
        self.stepper.run(scope, step)?;
        for ((target, total), Total { add, .. }) in targets.iter().zip(&mut pass.totals).zip(&mut self.totals)
        {
            let Target::Sum { input, term: name } = target else { continue };
            let (param, term) = (&forward.inputs[*input], tensor(scope, name)?);
            ensure!(
                term.ty().count() == total.ty().count(),
                "expected the gradient {name:?} to have the shape {:?} of {param:?}, but got {}",
                total.shape(),
                term.ty()
            );
            let term = term.reshape(total.shape())?;
            *total =
                add.call(scope, [total, &term], |_, [total, term]| Ok(total + term.cast(total.dtype())))?;
        }
        Ok(())
    }
}

impl Operator for Gradient {
    fn run(&mut self, context: &mut dyn Context) -> Result<()> {
        let tape = InterpretedTape::read(context, &self.op, self.op.input_count() - 1)?;
        let mut scope = context.scope()?;
        let forward = &self.layout.forward;
        let inputs: Vec<Tensor> =
            forward.inputs.iter().map(|name| tensor(&scope, name)).collect::<Result<_>>()?;
        let extent = forward.extent(inputs[0].ty())?;
        self.check_tape(&tape, &inputs, extent)?;
        let mut pass = self.start(&scope, &tape, &inputs)?;
        let mut shared = self.stepper.shared_frame(&scope)?;
        scope.within(&mut shared, |scope| self.run_steps(scope, &tape, &mut pass, extent))?;

        for (name, gradient) in self.layout.state_gradients.iter().zip(pass.states) {
            scope.workspace.innermost().insert(name.clone(), Blob::Tensor(gradient));
        }
        for (index, (target, total)) in self.layout.targets.iter().zip(pass.totals).enumerate() {
            let gradient = match *target {
                Target::Rows { .. } => total,
                Target::Sum { input, .. } | Target::Initial { input, .. } => {
                    let finish = &mut self.totals[index].finish;
                    finish.call(&scope, [&total, &inputs[input]], |_, [total, x]| {
                        Ok(total.sum_to(&x.shape())?.cast(x.dtype()))
                    })?
                }
            };
            scope.runtime.store(scope.workspace, self.op.output_name(index)?, gradient)?;
        }
        Ok(())
    }
}
