//! From a step net to its backward step net, with links and parameters.

use std::collections::{BTreeMap, BTreeSet};

use ritornello_core::gradient::{Differentiated, Seed, differentiate, gradient_name};
use ritornello_core::proto::names::Names;
use ritornello_core::proto::{NetDef, OperatorDef};
use ritornello_core::{CheckedOp, Result, bail};

use super::roles::{self, Role};
use crate::layout::{LoopLayout, OutputGradient};

/// A step net and its gradient.
pub struct BackwardStep {
    /// The step net, which now keeps a copy of each value that it overwrites and its gradient needs.
    pub forward: NetDef,
    /// The internal name of each forward link.
    pub forward_links: Vec<String>,
    pub backward: NetDef,
    pub links: Vec<GradientLink>,
    /// The entries of `param` and `param_grads`.
    pub params: Vec<(usize, String)>,
}

/// A backward link.
pub struct GradientLink {
    pub internal: String,
    pub buffer: Buffer,
    pub offset: usize,
}

/// The gradient buffer behind a backward link.
#[derive(Clone)]
pub enum Buffer {
    /// That of the state of this index.
    State(usize),
    /// That of the first input.
    Sequence,
    /// That of another input with a row for each step, which is in `param_grads` under this name.
    Param(String),
}

struct Deriver<'a> {
    layout: &'a LoopLayout,
    roles: Vec<Role>,
    names: Names,
    step: BackwardStep,
}

impl BackwardStep {
    /// The backward step of a loop whose outputs get these gradients.
    pub fn derive(op: &CheckedOp, layout: &LoopLayout, arriving: &[OutputGradient]) -> Result<Self> {
        let device_option = layout.step_net.device_option();
        let net = |name: &str| NetDef { device_option: device_option.cloned(), ..NetDef::new(name, []) };
        let forward_links = layout.links.iter().map(|link| link.internal.clone()).collect();
        let (links, params) = Default::default();
        let step =
            Self { forward: net("step"), forward_links, backward: net("backward_step"), links, params };
        let mut deriver = Deriver { layout, roles: roles::of_links(layout)?, names: names_in(layout), step };
        deriver.protect_sequences();
        let mut gradients = deriver.differentiate(op, arriving)?;
        deriver.link_rows(&mut gradients)?;
        deriver.list_params(gradients)?;
        deriver.repeat_reshapes();
        Ok(deriver.step)
    }
}

impl Deriver<'_> {
    /// Has a step that works in place on its row of an input work on a copy, since other gradient operators
    /// need that input as it was.
    fn protect_sequences(&mut self) {
        for (internal, role) in self.step.forward_links.iter_mut().zip(&self.roles) {
            if matches!(role, Role::Row(_)) && self.layout.step_net.writes(internal) {
                let linked = self.names.fresh(format!("{internal}_linked"));
                let copy = std::mem::replace(internal, linked);
                self.step.forward.op.push(OperatorDef::new("Copy", [&internal], [copy]));
            }
        }
        self.step.forward.op.extend(self.layout.step_net.ops().iter().map(|op| op.def().clone()));
    }

    /// Differentiates the step from each state that a gradient reaches, whether from an output or from a later
    /// step. Returns the gradients of the blobs that the step reads.
    fn differentiate(
        &mut self,
        op: &CheckedOp,
        arriving: &[OutputGradient],
    ) -> Result<BTreeMap<String, String>> {
        let net = op.check_nested("step_net", &self.step.forward)?;
        let mut reached: BTreeSet<usize> = arriving.iter().map(|output| output.state).collect();
        loop {
            let (mut seeds, mut links, mut names) = (Vec::new(), Vec::new(), self.names.clone());
            for (blob, role) in self.step.forward_links.iter().zip(&self.roles) {
                if let Role::Next(state) = *role
                    && reached.contains(&state)
                {
                    let internal = names.fresh(format!("{blob}_grad_arriving"));
                    seeds.push(Seed { blob: blob.clone(), gradient: Some(internal.clone()) });
                    links.push(GradientLink { internal, buffer: Buffer::State(state), offset: 1 });
                }
            }
            let Differentiated { forward, backward, mut gradients } = differentiate(&net, &seeds)?;
            let before = reached.len();
            reached.extend(self.step.forward_links.iter().zip(&self.roles).filter_map(|(blob, role)| {
                match role {
                    Role::Previous(state) if gradients.contains_key(blob) => Some(state),
                    _ => None,
                }
            }));
            if reached.len() == before {
                names.reserve(forward.iter().chain(&backward).flat_map(blobs_of));
                (self.step.forward.op, self.step.backward.op) = (forward, backward);
                (self.step.links, self.names) = (links, names);
                let read = net.free_inputs();
                gradients.retain(|blob, _| read.contains(&blob.as_str()) && *blob != self.layout.timestep);
                return Ok(gradients);
            }
        }
    }

    /// Has the backward step reshape linked rows for itself, or else the tape would hold a copy of them all.
    fn repeat_reshapes(&mut self) {
        let BackwardStep { forward, forward_links, backward, .. } = &mut self.step;
        let writers = |name: &String| forward.op.iter().filter(|op| op.output.contains(name)).count();
        let is_read = |name: &String| backward.op.iter().any(|op| op.input.contains(name));
        let is_repeatable = |op: &&OperatorDef| {
            op.r#type() == "Reshape"
                && op.input.iter().all(|name| forward_links.contains(name) && writers(name) == 0)
                && op.output.iter().all(|name| !forward_links.contains(name) && writers(name) == 1)
                && op.output.iter().any(is_read)
        };
        let repeated: Vec<_> = forward.op.iter().filter(is_repeatable).cloned().collect();
        backward.op.splice(..0, repeated);
    }

    /// Takes the gradients of the linked blobs, and links them to rows of the gradient buffers.
    fn link_rows(&mut self, gradients: &mut BTreeMap<String, String>) -> Result<()> {
        let mut buffers: BTreeMap<&str, (Role, BTreeMap<usize, Vec<String>>)> = BTreeMap::new();
        for ((link, internal), &role) in
            self.layout.links.iter().zip(&self.step.forward_links).zip(&self.roles)
        {
            // Before the step writes its next state, that row is zeros, which need no gradient.
            if let Some(gradient) = gradients.remove(internal).filter(|_| !matches!(role, Role::Next(_))) {
                let (_, rows) = buffers.entry(&link.external).or_insert((role, BTreeMap::new()));
                rows.entry(link.offset).or_default().push(gradient);
            }
        }
        for (external, (role, rows)) in buffers {
            let buffer = match role {
                Role::Previous(state) | Role::Next(state) => Buffer::State(state),
                Role::Row(0) => Buffer::Sequence,
                Role::Row(input) => {
                    let name = self.names.fresh(gradient_name(external));
                    self.step.params.push((input, name.clone()));
                    Buffer::Param(name)
                }
                Role::Unlisted => return not_an_input(external),
            };
            // With links at several offsets, several steps add to each row.
            let is_shared = rows.len() > 1;
            for (offset, mut parts) in rows {
                let internal = if parts.len() == 1 && !is_shared {
                    parts.remove(0)
                } else {
                    let row = self.names.fresh(format!("{external}_grad_row"));
                    parts.extend(is_shared.then(|| row.clone()));
                    self.step.backward.op.push(OperatorDef::new("Sum", parts, [&row]));
                    row
                };
                self.step.links.push(GradientLink { internal, buffer: buffer.clone(), offset });
            }
        }
        Ok(())
    }

    /// Lists the gradients of the blobs that every step reads whole.
    fn list_params(&mut self, gradients: BTreeMap<String, String>) -> Result<()> {
        for (blob, mut term) in gradients {
            let Some(input) = self.layout.input_of(&blob) else { return not_an_input(&blob) };
            if input == 0 {
                // Its usual name is that of the buffer which the links fill.
                let other = self.names.fresh(format!("{term}_whole"));
                self.step.backward.op.push(OperatorDef::new("Copy", [&term], [&other]));
                term = other;
            }
            self.step.params.push((input, term));
        }
        Ok(())
    }
}

/// The names of a forward loop, and those that the format gives to its gradient buffers.
fn names_in(layout: &LoopLayout) -> Names {
    let buffers = layout.states.iter().map(|state| &state.buffer).chain(&layout.inputs[..1]);
    let linked = layout.links.iter().flat_map(|link| [&link.internal, &link.external]);
    let mut names = Names::default();
    names.reserve(buffers.clone().map(|buffer| gradient_name(buffer)));
    names.reserve(buffers.chain(linked).chain(&layout.inputs).chain([&layout.timestep]));
    names.reserve(layout.step_net.ops().iter().flat_map(|op| blobs_of(op.def())));
    names
}

fn blobs_of(op: &OperatorDef) -> impl Iterator<Item = &String> {
    op.input.iter().chain(&op.output)
}

fn not_an_input(blob: &str) -> Result<()> {
    bail!("a gradient reaches {blob:?}, which the step net reads but the operator does not list as an input")
}
