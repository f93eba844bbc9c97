//! What a fused loop keeps for its gradient, as members of its last output.
//!
//! When both operators are compiled together, only the columns that the backward loop loads reach memory.

use std::collections::{BTreeMap, HashSet};

use ritornello_core::compiler::loops::Fused;
use ritornello_core::ir::graph::{NodeId, ancestors};
use ritornello_core::ir::{DType, Value};
use ritornello_core::lowering::Blobs;
use ritornello_core::net::member_name;
use ritornello_core::{Lowering, Result, bail};

use super::backward::{self, Gradients};
use crate::layout::Backward;

#[derive(Default)]
pub struct FusedTape<'g> {
    /// One for each state.
    pub buffers: Vec<Value<'g>>,
    /// The blobs of the forward step that the backward step net names, but for the linked ones.
    pub blobs: BTreeMap<String, Saved<'g>>,
}

/// One blob of the forward step.
#[derive(Clone, Copy)]
pub enum Saved<'g> {
    /// Its value, which is the same at every step.
    Once(Value<'g>),
    /// Its value at each step.
    Steps(Value<'g>),
    /// Zeros like it. Only its shape is used, as for the operands of a sum.
    Unread(Value<'g>),
}

impl<'g> FusedTape<'g> {
    /// The tape of a forward loop. Fails unless the backward loop can be fused too.
    pub fn record(
        op: &Lowering<'g>,
        layout: &Backward,
        fused: &Fused<'g>,
        step: &Blobs<'g>,
        buffers: Vec<Value<'g>>,
        outputs: &[Value<'g>],
    ) -> Result<Self> {
        let forward = &layout.forward;
        let is_supplied = |name: &str| {
            name == forward.timestep
                || forward.links.iter().chain(&layout.links).any(|link| link.internal == name)
        };
        let mut blobs = BTreeMap::new();
        for name in layout.step_net.free_inputs().into_iter().filter(|name| !is_supplied(name)) {
            if let Some(value) = step.local(name) {
                let saved = if fused.is_invariant(value) {
                    Saved::Once(value)
                } else {
                    Saved::Steps(fused.stack(value)?)
                };
                blobs.insert(name.to_owned(), saved);
            }
        }
        let mut tape = Self { buffers, blobs };
        for name in tape.unread(op, layout, outputs)? {
            let zeros = step.read(&name)?.full_like(0);
            tape.blobs.insert(name, Saved::Unread(zeros));
        }
        Ok(tape)
    }

    /// Lowers the backward loop on trial, and names the stacks whose values it does not use.
    fn unread(&self, op: &Lowering<'g>, layout: &Backward, outputs: &[Value<'g>]) -> Result<Vec<String>> {
        let graph = op.graph();
        let unknown = |like: Value<'g>| graph.variable(like.ty());
        let mut trial = Self { buffers: self.buffers.clone(), blobs: self.blobs.clone() };
        let mut stacks = Vec::new();
        for (name, saved) in &mut trial.blobs {
            if let Saved::Steps(stack) = saved {
                *stack = unknown(*stack);
                stacks.push((name.clone(), stack.id()));
            }
        }
        let arriving: Vec<_> =
            layout.output_gradients.iter().map(|output| unknown(outputs[output.alias])).collect();
        let requirements = graph.requirement_count();
        let Gradients { inputs, states } = backward::gradients(op, layout, &trial, &arriving)?;

        let roots = [graph.withdraw_requirements(requirements), inputs, states].concat();
        let used: HashSet<NodeId> = ancestors(&roots, |_| false).into_iter().map(Value::id).collect();
        Ok(stacks.into_iter().filter(|(_, id)| !used.contains(id)).map(|(name, _)| name).collect())
    }

    pub fn write(&self, op: &Lowering<'g>, owner: &str) -> Result<()> {
        let graph = op.graph();
        for (state, &buffer) in self.buffers.iter().enumerate() {
            op.write(&member(owner, "state", state), buffer);
        }
        for (name, &saved) in &self.blobs {
            let (kind, value) = match saved {
                Saved::Once(value) => (ONCE, value),
                Saved::Steps(stack) => (STEPS, stack),
                Saved::Unread(zeros) => (UNREAD, zeros.insert_axis(0)?.slice(0, 0..0)?),
            };
            op.write(&member(owner, "kind", name), graph.scalar(DType::I32, kind));
            op.write(&member(owner, "blob", name), value);
        }
        Ok(())
    }

    /// Declines if the forward loop was interpreted, whose tape is no tensor.
    pub fn read(op: &Lowering<'g>, layout: &Backward) -> Result<Self> {
        let (blobs, owner) = (op.blobs(), &*layout.forward.tape);
        blobs.read(owner)?;
        let mut tape = Self::default();
        for state in 0..layout.forward.states.len() {
            let Some(buffer) = blobs.find(&member(owner, "state", state))? else {
                bail!("expected {owner:?} to be the tape of a RecurrentNetwork with a backward_step_net");
            };
            tape.buffers.push(buffer);
        }
        for name in layout.step_net.free_inputs() {
            let Some(kind) = blobs.find(&member(owner, "kind", name))? else { continue };
            let value = blobs.read(&member(owner, "blob", name))?;
            let saved = match (&op.known_ints(kind)?[..], &value.shape()[..]) {
                ([STEPS], _) => Saved::Steps(value),
                ([UNREAD], [0, shape @ ..]) => Saved::Unread(op.graph().full(value.dtype(), shape, 0)?),
                _ => Saved::Once(value),
            };
            tape.blobs.insert(name.to_owned(), saved);
        }
        Ok(tape)
    }
}

/// The kinds of [`Saved`] blob. An unread one is written with no elements, as `[0, ...shape]`.
const ONCE: i64 = 0;
const STEPS: i64 = 1;
const UNREAD: i64 = 2;

fn member(owner: &str, role: &str, key: impl std::fmt::Display) -> String {
    member_name(owner, &format!("{role} {key}"))
}
