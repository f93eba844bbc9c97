//! Running one step of a forward or backward loop.

use std::collections::HashSet;
use std::sync::Arc;

use ritornello_core::device::Place;
use ritornello_core::execute::{Runner, Scope};
use ritornello_core::ir::Array;
use ritornello_core::{Blob, CheckedNet, Context, Error, Frame, Result, bail, random};

use super::link;
use crate::layout::Link;

/// A step net with its links. It is compiled once, for all steps and runs.
pub struct Stepper {
    runner: Runner,
    links: Vec<Link>,
    timestep: String,
    /// The blobs that the net writes before it reads them, which belong to one step.
    locals: Vec<String>,
    is_random: bool,
}

impl Stepper {
    pub fn new(net: &Arc<CheckedNet>, links: &[Link], timestep: &str) -> Self {
        let free: HashSet<&str> = net.free_inputs().into_iter().collect();
        let written: HashSet<&str> = net.written().collect();
        // Operators that are compiled together would not see each other's writes under another name.
        let is_aliased = |link: &Link| {
            let is_seen = free.contains(&*link.external)
                || links.iter().any(|other| other.internal != link.internal && other.overlaps(link));
            written.contains(&*link.external) || (written.contains(&*link.internal) && is_seen)
        };
        let runner = if links.iter().any(is_aliased) { Runner::one_by_one } else { Runner::new };
        Self {
            runner: runner(net.clone()),
            links: links.to_vec(),
            timestep: timestep.into(),
            locals: net.locals().into_iter().map(String::from).collect(),
            is_random: net.any(&|op| op.schema().random),
        }
    }

    /// Runs one step, in the innermost frame of the workspace.
    pub fn run(&mut self, scope: &mut Scope<'_>, step: usize) -> Result<()> {
        self.prepare(scope, step)
            .and_then(|()| scope.run(&mut self.runner))
            .map_err(|error| at_step(&error, step))
    }

    fn prepare(&self, scope: &mut Scope<'_>, step: usize) -> Result<()> {
        let Ok(number) = i32::try_from(step) else { bail!("the step number does not fit in an i32") };
        set_on_host(scope, &self.timestep, &Array::vector(&[number]))?;
        if self.is_random {
            let around = scope.runtime.download(scope.workspace.tensor(random::STATE_AROUND_LOOP)?)?;
            let &[seed, draw] = around.values()? else { bail!("the random state is not two integers") };
            set_on_host(scope, random::STATE, &Array::vector(&random::at_step([seed, draw], step)))?;
        }
        self.links.iter().try_for_each(|link| link::apply(scope, link, step))?;
        // A write goes to the frame where its name is found, which must not be an outer one by chance.
        let frame = scope.workspace.innermost();
        for name in &self.locals {
            if !frame.contains_key(name) {
                frame.insert(name.clone(), Blob::Opaque(Arc::new(())));
            }
        }
        Ok(())
    }

    /// The frame that all steps share, before any buffer is in it.
    pub fn shared_frame(&self, scope: &Scope<'_>) -> Result<Frame> {
        let mut frame = Frame::default();
        if self.is_random {
            let state = scope.runtime.bring(scope.workspace.tensor(random::STATE)?, Place::Cpu)?;
            frame.insert(random::STATE_AROUND_LOOP.into(), Blob::Tensor(state));
        }
        Ok(frame)
    }
}

/// Sets a blob of the innermost frame.
fn set_on_host(scope: &mut Scope<'_>, name: &str, array: &Array) -> Result<()> {
    let tensor = scope.runtime.upload(Place::Cpu, array)?;
    scope.workspace.innermost().insert(name.into(), Blob::Tensor(tensor));
    Ok(())
}

/// Names the step at the end of the first line, since the operator's place must stay at the start.
fn at_step(error: &Error, step: usize) -> Error {
    let message = error.to_string();
    let (cause, details) = message.split_at(message.find('\n').unwrap_or(message.len()));
    Error::new(error.kind(), format_args!("{cause} (at time step {step}){details}"))
}

/// The step number that a kernel has as its first input.
pub fn step_number(context: &mut dyn Context) -> Result<usize> {
    let array = context.host_input(0)?;
    let is_one_integer = array.dtype().is_integer() && array.ty().count() == 1;
    let Some(step) = array.scalars().next().filter(|_| is_one_integer).map(|step| step.to_i64()) else {
        bail!("expected the step number to be one integer, but got {}", array.ty());
    };
    usize::try_from(step)
        .map_err(|_| Error::invalid(format_args!("the step number may not be negative, but got {step}")))
}
