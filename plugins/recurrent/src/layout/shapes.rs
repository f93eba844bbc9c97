//! The checks of shapes that both executions of a loop make.

use std::ops::Range;

use ritornello_core::ir::TensorType;
use ritornello_core::{Result, bail, ensure};

use super::{Alias, Backward, Link, LoopLayout, Reach};

/// The sizes that the sequence fixes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Extent {
    pub steps: usize,
    pub batch: usize,
}

impl LoopLayout {
    /// The sizes of a run over a sequence of this type.
    pub fn extent(&self, sequence: &TensorType) -> Result<Extent> {
        let [steps, batch, ..] = sequence.shape[..] else {
            bail!("expected the sequence {:?} to be [T, B, ...], but got {sequence}", self.inputs[0]);
        };
        Ok(Extent { steps, batch })
    }

    /// The type `[K, B, ...]` of the initial rows of a state, which its initial value broadcasts to.
    pub fn initial_rows(&self, state: usize, initial: &TensorType, extent: Extent) -> Result<TensorType> {
        let (name, batch) = (&self.inputs[self.states[state].initial], extent.batch);
        let shape = match initial.shape[..] {
            [width] => vec![1, batch, width],
            [rows, width] if rows == batch => vec![1, batch, width],
            [_, rows, _, ..] if rows == batch => initial.shape.to_vec(),
            _ => bail!(
                "expected the initial state {name:?} to be [D], [{batch}, D] or [K, {batch}, D] \
                 for a batch of {batch}, but got {initial}"
            ),
        };
        Ok(TensorType::checked(initial.dtype, &shape)?)
    }

    /// The type `[K + T, B, ...]` of the buffer of a state.
    pub fn buffer_type(&self, state: usize, initial: &TensorType, extent: Extent) -> Result<TensorType> {
        let mut buffer = self.initial_rows(state, initial, extent)?;
        buffer.shape[0] += extent.steps;
        Ok(TensorType::checked(buffer.dtype, &buffer.shape)?)
    }
}

impl Link {
    /// Checks that the link stays inside its external blob at every step.
    pub fn check(&self, external: &TensorType, extent: Extent) -> Result<()> {
        extent.steps.checked_sub(1).map_or(Ok(()), |last| self.rows(external, last).map(drop))
    }

    /// Whether the two links have a row in common at every step.
    pub fn overlaps(&self, other: &Self) -> bool {
        let end = |link: &Self| link.offset.saturating_add(link.window);
        self.external == other.external && self.offset.max(other.offset) < end(self).min(end(other))
    }

    /// The rows of the external blob that the link has at a step.
    pub fn rows(&self, external: &TensorType, step: usize) -> Result<Range<usize>> {
        let Self { internal, external: name, offset, window } = self;
        let start = step.saturating_add(*offset);
        let end = start.saturating_add(*window);
        ensure!(
            external.shape.first().is_some_and(|&rows| end <= rows),
            "the link {internal:?}, with offset {offset} and window {window}, needs {end} rows of {name:?} \
             at step {step}, but that is {external}"
        );
        Ok(start..end)
    }
}

impl Alias {
    /// The rows of the source that the output has.
    pub fn rows(&self, source: &TensorType) -> Result<Range<usize>> {
        let Self { source: name, destination, offset } = self;
        let inside = source.shape.first().and_then(|&rows| {
            let start = if *offset < 0 { offset + rows as i64 } else { *offset };
            usize::try_from(start).ok().filter(|&start| start <= rows).map(|start| start..rows)
        });
        let Some(rows) = inside else {
            bail!("the alias_offset {offset} of {destination:?} is outside the rows of {name:?}, {source}");
        };
        Ok(rows)
    }
}

impl Backward {
    /// Checks that a state with a buffer of this type can have a gradient.
    pub fn check_state(&self, state: usize, buffer: &TensorType, extent: Extent) -> Result<()> {
        let name = &self.forward.inputs[self.forward.states[state].initial];
        ensure!(
            buffer.shape.first() == Some(&(extent.steps + 1)),
            "a gradient needs the initial state {name:?} to be one step, but its buffer is {buffer} for {} steps",
            extent.steps
        );
        Ok(())
    }

    /// Checks the arriving gradient of that index, which is the blob `name`, against its state's buffer.
    pub fn check_output_gradient(
        &self,
        index: usize,
        name: &str,
        gradient: &TensorType,
        buffer: &TensorType,
    ) -> Result<()> {
        let output = self.output_gradients[index];
        let mut expected = buffer.clone();
        expected.shape[0] = match output.reach {
            Reach::EveryStep => buffer.shape[0].saturating_sub(1),
            Reach::LastStep => 1,
        };
        let output = &self.forward.aliases[output.alias].destination;
        ensure!(
            *gradient == expected,
            "expected the gradient {name:?} to be {expected} like {output:?}, but got {gradient}"
        );
        Ok(())
    }
}
