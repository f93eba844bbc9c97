//! The interpreter of `RecurrentNetwork`.

use std::collections::BTreeSet;
use std::sync::Arc;

use ritornello_core::execute::{Routine, Scope};
use ritornello_core::ir::Value;
use ritornello_core::{Blob, CheckedOp, Context, Frame, Operator, Result, Tensor, register};

use super::step::Stepper;
use super::{InterpretedTape, on_every_device, tensor};
use crate::layout::{Extent, Link, LoopLayout};

register!(kernels: on_every_device("RecurrentNetwork", Forward::new));

struct Forward {
    layout: LoopLayout,
    stepper: Stepper,
    /// For each state, what makes its buffer.
    starters: Vec<Routine>,
    /// Whether anything may read the blobs of each step. If not, all steps use one frame.
    keeps_steps: bool,
    recomputed: Vec<String>,
    /// The linked blobs, other than states, that a step may write to.
    written: BTreeSet<String>,
}

impl Forward {
    fn new(op: &Arc<CheckedOp>) -> Result<Self> {
        let layout = LoopLayout::of(op)?;
        let may_write = |link: &&Link| {
            let is_view = |name: &String| *name == link.internal || *name == link.external;
            layout.state_of(&link.external).is_none()
                && layout.step_net.any(&|op| op.schema().links || op.def().output.iter().any(is_view))
        };
        Ok(Self {
            written: layout.links.iter().filter(may_write).map(|link| link.external.clone()).collect(),
            stepper: Stepper::new(&layout.step_net, &layout.links, &layout.timestep),
            starters: layout.states.iter().map(|_| Routine::default()).collect(),
            keeps_steps: op.net("backward_step_net").is_some()
                || !op.output_readers(layout.aliases.len()).is_empty(),
            recomputed: op.texts("recompute_blobs_on_backward")?.into_iter().map(String::from).collect(),
            layout,
        })
    }

    /// Each state's buffer: its initial rows, and zeros for the steps.
    fn start_states(&mut self, scope: &Scope<'_>, sequence: &Tensor, extent: Extent) -> Result<Vec<Tensor>> {
        let layout = &self.layout;
        let start = |(index, starter): (usize, &mut Routine)| {
            let initial = tensor(scope, &layout.inputs[layout.states[index].initial])?;
            // The sequence is an input so that a change in its shape makes the routine anew.
            starter.call(scope, [&initial, sequence], |graph, [initial, _]| {
                let mut rows = layout.initial_rows(index, &initial.ty(), extent)?;
                let first = initial.broadcast_to(&rows.shape)?;
                rows.shape[0] = extent.steps;
                Ok(Value::concat(&[first, graph.full(rows.dtype, &rows.shape, 0)?], 0)?)
            })
        };
        self.starters.iter_mut().enumerate().map(start).collect()
    }

    /// The frame of all that links point into.
    fn shared_frame(&self, scope: &Scope<'_>, buffers: &[Tensor]) -> Result<Frame> {
        let mut frame = self.stepper.shared_frame(scope)?;
        for (state, buffer) in self.layout.states.iter().zip(buffers) {
            frame.insert(state.buffer.clone(), Blob::Link(buffer.clone()));
        }
        for link in &self.layout.links {
            if !frame.contains_key(&link.external) {
                frame.insert(link.external.clone(), Blob::Link(self.sequence(scope, &link.external)?));
            }
        }
        Ok(frame)
    }

    /// An outer blob to link into. One that the steps write is a copy, which replaces it after the loop.
    fn sequence(&self, scope: &Scope<'_>, name: &str) -> Result<Tensor> {
        let sequence = scope.workspace.tensor(name)?;
        // Code is compiled for the very constant that it reads, which would be another row at each step.
        if self.written.contains(name) || sequence.is_constant() {
            return scope.runtime.duplicate(sequence, scope.place);
        }
        scope.runtime.bring(sequence, scope.place)
    }

    /// Runs all steps, and returns the outputs and the frames that are kept.
    fn run_steps(&mut self, scope: &mut Scope<'_>, extent: Extent) -> Result<(Vec<Tensor>, Vec<Frame>)> {
        for link in &self.layout.links {
            link.check(scope.workspace.tensor(&link.external)?.ty(), extent)?;
        }
        let (mut frame, mut kept) = (Frame::default(), Vec::new());
        for step in 0..extent.steps {
            scope.within(&mut frame, |scope| self.stepper.run(scope, step))?;
            if self.keeps_steps {
                kept.push(self.record(&mut frame));
            }
        }
        let outputs = self.layout.aliases.iter().map(|alias| {
            let source = scope.workspace.tensor(&alias.source)?;
            source.rows(alias.rows(source.ty())?)
        });
        Ok((outputs.collect::<Result<_>>()?, kept))
    }

    /// Takes the blobs of a step that is over, which nothing may write through any more.
    fn record(&self, frame: &mut Frame) -> Frame {
        let record = |(name, blob)| match blob {
            Blob::Link(view) => Some((name, Blob::Tensor(view))),
            _ if self.recomputed.contains(&name) => None,
            blob => Some((name, blob)),
        };
        frame.drain().filter_map(record).collect()
    }
}

impl Operator for Forward {
    fn run(&mut self, context: &mut dyn Context) -> Result<()> {
        let mut scope = context.scope()?;
        let sequence = tensor(&scope, &self.layout.inputs[0])?;
        let extent = self.layout.extent(sequence.ty())?;
        let buffers = self.start_states(&scope, &sequence, extent)?;
        let mut shared = self.shared_frame(&scope, &buffers)?;
        let (outputs, steps) = scope.within(&mut shared, |scope| self.run_steps(scope, extent))?;

        let tape =
            InterpretedTape { buffers: buffers.iter().map(|buffer| buffer.ty().clone()).collect(), steps };
        for (state, buffer) in self.layout.states.iter().zip(buffers) {
            scope.workspace.innermost().insert(state.buffer.clone(), Blob::Tensor(buffer));
        }
        for (name, blob) in shared {
            if let (true, Blob::Link(sequence)) = (self.written.contains(&name), blob) {
                scope.runtime.store(scope.workspace, &name, sequence)?;
            }
        }
        for (alias, output) in self.layout.aliases.iter().zip(outputs) {
            scope.runtime.store(scope.workspace, &alias.destination, output)?;
        }
        context.opaque_output(self.layout.aliases.len(), Arc::new(tape))
    }
}
