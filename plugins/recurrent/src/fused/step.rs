//! One step of a loop, in which the links name rows of buffers.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use ritornello_core::compiler::loops::{Fused, LoopBuilder};
use ritornello_core::ir::{DType, Value};
use ritornello_core::lowering::Blobs;
use ritornello_core::{CheckedNet, CheckedOp, Error, Result, ensure};

use crate::layout::{Extent, Link};

/// The most rows in a window, and the most initial rows of a state. Each is a value of its own.
pub const MAX_ROWS: usize = 64;

/// The body of a loop, while its step net is lowered.
pub struct StepBuilder<'g> {
    pub looped: LoopBuilder<'g>,
    /// The step's own blobs, inside those of the net.
    pub blobs: Blobs<'g>,
    pub rows: Rows<'g>,
    extent: Extent,
    /// By internal name.
    links: HashMap<String, Link>,
}

/// By buffer and offset, the `[1, ...]` rows that a step sees.
#[derive(Default)]
pub struct Rows<'g>(BTreeMap<String, BTreeMap<usize, Row<'g>>>);

#[derive(Clone, Copy)]
struct Row<'g> {
    value: Value<'g>,
    is_written: bool,
    /// Whether it is a slice of a sequence, so that no step would see what another wrote.
    is_slice: bool,
}

impl<'g> StepBuilder<'g> {
    pub fn new(outer: &Blobs<'g>, timestep: &str, extent: Extent, reverse: bool) -> Result<Self> {
        let mut looped = LoopBuilder::new(outer.graph(), extent.steps, extent.batch, reverse);
        let step = looped.step()?;
        let blobs = outer.nested_step(step)?;
        blobs.set(timestep, step.cast(DType::I32).reshape(&[1])?);
        Ok(Self { looped, blobs, rows: Rows::default(), extent, links: HashMap::new() })
    }

    /// As [`Self::show`], and writing to the name writes the row.
    pub fn link(&mut self, link: &Link, external: Value<'g>) -> Result<()> {
        self.links.insert(link.internal.clone(), link.clone());
        self.show(link, external)
    }

    /// Names some rows of `external`. Those that have not been [defined](Rows::define) are sliced from there.
    pub fn show(&mut self, link: &Link, external: Value<'g>) -> Result<()> {
        link.check(&external.ty(), self.extent)?;
        if !(1..=MAX_ROWS).contains(&link.window) {
            let Link { internal, window, .. } = link;
            return Err(Error::declined(format_args!("the link {internal:?} has a window of {window}")));
        }
        let rows = self.rows.0.entry(link.external.clone()).or_default();
        for offset in offsets(link) {
            if let Entry::Vacant(row) = rows.entry(offset) {
                let sequence = external.strided_slice(0, offset, self.extent.steps, 1)?;
                let value = self.looped.slice_of(sequence)?.insert_axis(0)?;
                row.insert(Row { value, is_written: false, is_slice: true });
            }
        }
        self.blobs.set(&link.internal, self.rows.seen_by(link)?);
        Ok(())
    }

    /// Lowers a step net. Writing a linked blob changes its row, and so every other link to that row.
    pub fn run(&mut self, net: &CheckedNet) -> Result<()> {
        let mut outer_reads = net.free_inputs();
        outer_reads.retain(|name| self.blobs.local(name).is_none());
        for op in net.ops() {
            self.blobs.lower(op)?;
            for name in &op.def().output {
                self.write_through(op, name)?;
            }
        }
        for name in outer_reads {
            if self.blobs.local(name).is_some() || self.rows.changes(name) {
                return Err(Error::declined(format_args!("steps pass {name:?} on without a link")));
            }
        }
        for (name, rows) in &self.rows.0 {
            if rows.len() > 1 && rows.values().any(|row| row.is_slice && row.is_written) {
                return Err(Error::declined(format_args!(
                    "steps pass on rows of {name:?}, which is no state"
                )));
            }
        }
        Ok(())
    }

    fn write_through(&mut self, op: &CheckedOp, name: &str) -> Result<()> {
        let (Some(link), Some(value)) = (self.links.get(name), self.blobs.local(name)) else { return Ok(()) };
        let seen = self.rows.seen_by(link)?;
        ensure!(
            (value.dtype(), value.count()) == (seen.dtype(), seen.count()),
            "{}: expected {} for {name:?}, which is a link to {:?}, but got {}",
            op.label(),
            seen.ty(),
            link.external,
            value.ty()
        );
        // Only the blob that was written takes its new shape.
        let (value, written) = (value.reshape(&seen.shape())?, offsets(link));
        let rows = self.rows.0.get_mut(&link.external).expect("every link has rows");
        for (index, (_, row)) in rows.range_mut(written.clone()).enumerate() {
            *row = Row { value: value.slice(0, index..index + 1)?, is_written: true, ..*row };
        }
        let overlaps = |other: &&Link| {
            other.internal != name
                && other.external == link.external
                && offsets(other).any(|x| written.contains(&x))
        };
        for other in self.links.values().filter(overlaps) {
            self.blobs.set(&other.internal, self.rows.seen_by(other)?);
        }
        Ok(())
    }
}

/// The rows that a link sees at the first step.
fn offsets(link: &Link) -> Range<usize> {
    link.offset..link.offset.saturating_add(link.window)
}

impl<'g> Rows<'g> {
    /// Sets what a row holds when a step begins.
    pub fn define(&mut self, buffer: &str, offset: usize, value: Value<'g>) {
        let row = Row { value, is_written: false, is_slice: false };
        self.0.entry(buffer.into()).or_default().insert(offset, row);
    }

    /// What a row that was defined holds now.
    pub fn get(&self, buffer: &str, offset: usize) -> Value<'g> {
        self.0[buffer][&offset].value
    }

    fn seen_by(&self, link: &Link) -> Result<Value<'g>> {
        Ok(Value::concat(&Vec::from_iter(offsets(link).map(|offset| self.get(&link.external, offset))), 0)?)
    }

    /// The offsets at which the step writes to a buffer.
    pub fn written(&self, buffer: &str) -> impl Iterator<Item = usize> {
        let rows = self.0.get(buffer).into_iter().flatten();
        rows.filter(|(_, row)| row.is_written).map(|(&offset, _)| offset)
    }

    fn changes(&self, buffer: &str) -> bool {
        self.0.get(buffer).is_some_and(|rows| rows.values().any(|row| row.is_written || !row.is_slice))
    }

    /// What each step leaves in a row, as `[steps, ...]`.
    pub fn stack(&self, fused: &Fused<'g>, buffer: &str, offset: usize) -> Result<Value<'g>> {
        let stack = fused.stack(self.get(buffer, offset))?;
        let mut shape = stack.shape();
        shape.remove(1);
        Ok(stack.reshape(&shape)?)
    }

    /// A buffer that is no state, once the steps have written to it.
    pub fn updated(&self, fused: &Fused<'g>, buffer: &str, before: Value<'g>) -> Result<Value<'g>> {
        let Some(offset) = self.written(buffer).next() else { return Ok(before) };
        let written = self.stack(fused, buffer, offset)?;
        let rows = before.size(0)?;
        let [start, end] = [offset, offset.saturating_add(written.size(0)?)].map(|row| row.min(rows));
        Ok(Value::concat(&[before.slice(0, 0..start)?, written, before.slice(0, end..rows)?], 0)?)
    }
}
