//! The lowering of `RecurrentNetwork`.

use std::collections::BTreeMap;

use ritornello_core::compiler::loops::Fused;
use ritornello_core::ir::{DType, Value};
use ritornello_core::{Error, Lowering, Result};

use super::step::{MAX_ROWS, Rows, StepBuilder};
use super::tape::FusedTape;
use crate::layout::{Backward, Extent, LoopLayout};

/// Lowers the step net to one loop, and writes the tape if there is a backward step net.
pub fn lower<'g>(op: &Lowering<'g>) -> Result<Vec<Value<'g>>> {
    let layout = LoopLayout::of(op)?;
    let mut readers = op.output_readers(layout.aliases.len()).iter();
    if let Some(reader) = readers.find(|&reader| reader != "RecurrentNetworkGradient") {
        return Err(Error::declined(format_args!("its tape is read by {reader}")));
    }
    let extent = layout.extent(&op.input(0)?.ty())?;
    let mut step = StepBuilder::new(op.blobs(), &layout.timestep, extent, false)?;
    let states = (0..layout.states.len())
        .map(|index| State::begin(op, &layout, index, extent, &mut step))
        .collect::<Result<Vec<_>>>()?;
    let external = |name: &str| match layout.state_of(name) {
        Some(index) => states[index].blank_buffer(extent),
        None => op.blobs().read(name),
    };
    for link in &layout.links {
        step.link(link, external(&link.external)?)?;
    }
    step.run(&layout.step_net)?;
    states.iter().try_for_each(|state| state.carry(&mut step))?;
    let StepBuilder { looped, blobs, rows, .. } = step;
    let fused = looped.compile()?;

    let mut buffers = BTreeMap::new();
    for name in layout.links.iter().map(|link| &*link.external) {
        if layout.state_of(name).is_none() && rows.written(name).next().is_some() {
            buffers.insert(name, rows.updated(&fused, name, external(name)?)?);
        }
    }
    for state in &states {
        buffers.insert(state.buffer, state.finish(&fused, &rows)?);
    }
    buffers.iter().for_each(|(name, &buffer)| op.write(name, buffer));

    let mut outputs = Vec::new();
    for alias in &layout.aliases {
        let source =
            buffers.get(&*alias.source).map_or_else(|| external(&alias.source), |&buffer| Ok(buffer))?;
        let wanted = alias.rows(&source.ty())?;
        outputs.push(match layout.state_of(&alias.source) {
            // These rows need no other step to be stored.
            Some(index) if wanted.start >= extent.steps && !wanted.is_empty() => states[index]
                .last(&fused)?
                .slice(0, wanted.start - extent.steps..wanted.end - extent.steps)?,
            _ => source.slice(0, wanted)?,
        });
    }

    // A fault in the backward step net is for the gradient to report, if it ever runs.
    let tape = Backward::of_forward(op).and_then(|backward| {
        let Some(backward) = backward else { return Ok(FusedTape::default()) };
        let buffers = states.iter().map(|state| buffers[state.buffer]).collect();
        FusedTape::record(op, &backward, &fused, &blobs, buffers, &outputs)
    });
    tape.map_err(Error::declined)?.write(op, &layout.tape)?;
    outputs.push(op.graph().full(DType::U8, &[0], 0)?);
    Ok(outputs)
}

/// A state buffer with `K` initial rows. Step `t` begins with rows `t..t + K`, and adds the next.
struct State<'a, 'g> {
    buffer: &'a str,
    initial: Value<'g>,
    /// The loop's variable for each of the `K` rows.
    carried: Vec<Value<'g>>,
}

impl<'a, 'g> State<'a, 'g> {
    fn begin(
        op: &Lowering<'g>,
        layout: &'a LoopLayout,
        index: usize,
        extent: Extent,
        step: &mut StepBuilder<'g>,
    ) -> Result<Self> {
        let (buffer, given) = (&*layout.states[index].buffer, op.input(layout.states[index].initial)?);
        let mut shape = layout.initial_rows(index, &given.ty(), extent)?.shape;
        let initial = given.broadcast_to(&shape)?;
        let depth = std::mem::replace(&mut shape[0], 1);
        if depth > MAX_ROWS {
            let reason = format_args!("the state {buffer:?} has more than {MAX_ROWS} initial rows");
            return Err(Error::declined(reason));
        }
        let mut carried = Vec::new();
        for offset in 0..depth {
            carried.push(step.looped.state(initial.slice(0, offset..offset + 1)?));
            step.rows.define(buffer, offset, carried[offset]);
        }
        step.rows.define(buffer, depth, op.graph().full(initial.dtype(), &shape, 0)?);
        Ok(Self { buffer, initial, carried })
    }

    /// Stands in for the buffer where only its type matters.
    fn blank_buffer(&self, extent: Extent) -> Result<Value<'g>> {
        let mut shape = self.initial.shape();
        shape[0] += extent.steps;
        Ok(self.initial.graph().full(self.initial.dtype(), &shape, 0)?)
    }

    fn carry(&self, step: &mut StepBuilder<'g>) -> Result<()> {
        for (offset, &row) in self.carried.iter().enumerate() {
            step.looped.carry(row, step.rows.get(self.buffer, offset + 1))?;
        }
        Ok(())
    }

    /// The last `K` rows.
    fn last(&self, fused: &Fused<'g>) -> Result<Value<'g>> {
        let rows = self.carried.iter().map(|&row| Ok(fused.last(row)?)).collect::<Result<Vec<_>>>()?;
        Ok(if rows.is_empty() { self.initial } else { Value::concat(&rows, 0)? })
    }

    /// The whole buffer after the loop.
    fn finish(&self, fused: &Fused<'g>, rows: &Rows<'g>) -> Result<Value<'g>> {
        let newest = self.carried.len();
        let parts = if rows.written(self.buffer).all(|offset| offset == newest) {
            [self.initial, rows.stack(fused, self.buffer, newest)?]
        } else {
            // A step changes what an earlier one wrote, so a row is only final when it is the oldest.
            [rows.stack(fused, self.buffer, 0)?, self.last(fused)?]
        };
        Ok(Value::concat(&parts, 0)?)
    }
}
