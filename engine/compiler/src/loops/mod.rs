//! Turns the body of a time loop into one scan, with large products before and after it.
//!
//! The body is built in the same graph as everything around it, from the placeholders that a [`LoopBuilder`] hands
//! out. Compiling it takes these passes:
//!
//! 1. `body` finds what each value depends on: nothing that changes, the time step, or a state.
//! 2. `rows` sees each value of the recurrence as one vector for each row of the batch, with help from `transposes`.
//! 3. `cuts` splits those vectors into pieces, until no slice or concatenation is left.
//! 4. `translate` makes a node of the cell from each piece, and hoists what needs no state.
//! 5. `merge` joins products that are only added up.
//!
//! The [`Fused`] loop then answers for any value of the body, through `scanned`, `vectorise` and `sum`.
//!
//! `lower` does all this for each loop that is a node of a graph. Such a loop is never refused: if it is no scan,
//! `narrow`, `factor` and `placement` find what can still move out of it, and `stepped` keeps the rest as a smaller loop.
//! A body that is being built and is no scan becomes such a node too, through `deferred`. `any_length` keeps the
//! result for other lengths. Once the length is known, `checkpoints` cuts long loops with matrix states into chunks.

mod any_length;
mod body;
mod checkpoints;
mod cuts;
mod deferred;
mod draft;
mod factor;
mod fused;
mod lower;
mod merge;
mod narrow;
mod placement;
mod rows;
mod scanned;
mod stepped;
mod sum;
#[cfg(test)]
mod tests;
mod translate;
mod transposes;
mod vectorise;

use ritornello_ir::{Graph, TensorType, TypeError, Value};

pub use any_length::AnyLength;
use body::{Body, Carried};
pub(crate) use checkpoints::checkpoint;
use cuts::Cuts;
use deferred::Deferred;
pub use fused::Fused;
use fused::Recurrence;
pub(crate) use lower::{compile, lower};
use rows::Rows;
use scanned::Scanned;

/// Why a loop cannot be fused.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Refusal(pub String);

pub(crate) type Result<T> = std::result::Result<T, Refusal>;

impl Refusal {
    /// Blames the operator that made `value`.
    pub(crate) fn of(value: Value<'_>, reason: impl std::fmt::Display) -> Self {
        let origin = value.graph().origin(value.id());
        Self(format!("{} {reason}", if origin.is_empty() { "the step" } else { &origin }))
    }
}

impl From<TypeError> for Refusal {
    fn from(error: TypeError) -> Self {
        Self(error.0)
    }
}

impl From<Refusal> for TypeError {
    fn from(Refusal(reason): Refusal) -> Self {
        Self(reason)
    }
}

/// A loop whose body is being built.
pub struct LoopBuilder<'g> {
    body: Body<'g>,
    /// How many of the graph's requirements come from before the loop.
    outer_requirements: usize,
}

impl<'g> LoopBuilder<'g> {
    /// Starts a loop over `batch` independent rows. With `reverse`, it begins at the last step.
    pub fn new(graph: &'g Graph, steps: usize, batch: usize, reverse: bool) -> Self {
        Self { body: Body::new(graph, steps, batch, reverse), outer_requirements: graph.requirement_count() }
    }

    /// Stands for `sequence[t]` at step `t`.
    pub fn slice_of(&mut self, sequence: Value<'g>) -> ritornello_ir::Result<Value<'g>> {
        if sequence.size(0)? != self.body.steps {
            return Err(TypeError(format!("expected {} steps, but got {}", self.body.steps, sequence.ty())));
        }
        let ty = TensorType::new(sequence.dtype(), &sequence.shape()[1..]);
        if let Some(value) = sequence.as_constant().filter(|_| self.body.steps > 0) {
            return self.body.graph.full(ty.dtype, &ty.shape, value);
        }
        let slice = self.body.graph.variable(ty);
        if slice.count() > 0 {
            self.body.sequences.insert(slice.id(), sequence);
        }
        Ok(slice)
    }

    /// Stands for `t`, an `I64` with no axes.
    pub fn step(&mut self) -> ritornello_ir::Result<Value<'g>> {
        self.slice_of(self.body.graph.positions(&[self.body.steps])?)
    }

    /// Stands for a state at the start of a step. It stays as it is unless [`Self::carry`] says otherwise.
    pub fn state(&mut self, initial: Value<'g>) -> Value<'g> {
        let state = self.body.graph.variable(initial.ty());
        if state.count() > 0 {
            self.body.states.insert(state.id(), Carried { initial, next: state });
        }
        state
    }

    /// Makes `next` the value of `state` in the following step.
    pub fn carry(&mut self, state: Value<'g>, next: Value<'g>) -> ritornello_ir::Result<()> {
        if next.ty() != state.ty() {
            return Err(TypeError(format!("a state of {} cannot become {}", state.ty(), next.ty())));
        }
        if let Some(carried) = self.body.states.get_mut(&state.id()) {
            carried.next = next;
        }
        Ok(())
    }

    /// Ends the body. Its requirements now hold for every step. Only a loop inside it is refused.
    pub fn compile(self) -> Result<Fused<'g>> {
        let graph = self.body.graph;
        let requirements = graph.withdraw_requirements(self.outer_requirements);
        let mut fused = Fused::new(self.body);
        if fused.body.steps == 0 {
            return Ok(fused);
        }
        fused.body.check_nesting()?;
        if !fused.body.states.is_empty() {
            fused.recurrence = Some(match scan(&fused) {
                Ok(scanned) => Recurrence::Scanned(scanned),
                Err(_) => Recurrence::Deferred(Deferred::new(&fused.body)?),
            });
        }
        for requirement in requirements {
            graph.add_requirement(fused.requirement(requirement)?);
        }
        Ok(fused)
    }
}

/// Runs the passes that turn the recurrence into a scan.
fn scan<'g>(fused: &Fused<'g>) -> Result<Scanned<'g>> {
    let body = &fused.body;
    body.check_depth()?;
    let recurrence = Rows::of_recurrence(body)?;
    let cuts = Cuts::find(body, &recurrence)?;
    // Elementwise work that merely follows from the states is cheapest in the cell, unless it would cut them finer.
    let extended = recurrence.with_followers(body);
    let (cuts, rows) = match Cuts::find(body, &extended) {
        Ok(more) if more.agree_with(&cuts) => (more, extended),
        _ => (cuts, recurrence),
    };
    let draft = translate::translate(fused, &rows, &cuts)?;
    Ok(Scanned::new(body, merge::merge_products(draft))?)
}
