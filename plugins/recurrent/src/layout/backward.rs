//! What `RecurrentNetworkGradient` adds to the forward loop.

use std::sync::Arc;

use ritornello_core::gradient::gradient_name;
use ritornello_core::{CheckedNet, CheckedOp, Result, bail, ensure};

use super::{Link, LoopLayout, indices, required_net, same_length};

/// A backward loop. Every `.rename` argument has been applied to its names.
pub struct Backward {
    /// The loop that it differentiates.
    pub forward: LoopLayout,
    /// What runs at each step, from the last to the first.
    pub step_net: Arc<CheckedNet>,
    /// The links that it has beside the forward ones. Their windows are 1.
    pub links: Vec<Link>,
    /// For each state, the buffer of its gradient, which has as many rows as the state's own.
    pub state_gradients: Vec<String>,
    /// The gradients that arrive, which are the operator's first inputs.
    pub output_gradients: Vec<OutputGradient>,
    /// The gradients that it computes, which are the operator's outputs.
    pub targets: Vec<Target>,
}

/// The gradient of one forward output.
#[derive(Debug, Clone, Copy)]
pub struct OutputGradient {
    /// The index of the alias.
    pub alias: usize,
    /// The index of the state behind it.
    pub state: usize,
    /// Which rows of the state it has.
    pub reach: Reach,
}

/// The rows of a state that an output with a gradient has.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Reach {
    /// All but the initial one: offset 1.
    EveryStep,
    /// The last: offset -1.
    LastStep,
}

/// The gradient of one forward input, whose index is `input`.
#[derive(Debug, Clone)]
pub enum Target {
    /// A buffer like the input, which starts as zeros and whose rows are written through links.
    /// This is the sequence's gradient, and that of any `param` whose gradient is the external of a link.
    Rows { input: usize, buffer: String },
    /// The sum over the steps of a blob of the backward step net.
    Sum { input: usize, term: String },
    /// Row 0 of a state's gradient, in the shape of its initial value.
    Initial { input: usize, state: usize },
}

impl Backward {
    /// The loop of a `RecurrentNetworkGradient`.
    pub fn of_gradient(op: &CheckedOp) -> Result<Self> {
        let inputs = &op.def().input;
        let (gradients, outputs) = (op.ints("outputs_with_grads").len(), op.texts("alias_src")?.len() + 1);
        ensure!(
            inputs.len() > gradients + outputs,
            "expected {gradients} gradients, the forward inputs and {outputs} forward outputs, but got {} inputs",
            inputs.len()
        );
        let (inputs, outputs) = inputs[gradients..].split_at(inputs.len() - gradients - outputs);
        let this = Self::parse(op, LoopLayout::parse(op, inputs, outputs)?)?.renamed(op)?;
        ensure!(
            op.output_count() == this.targets.len(),
            "expected {} outputs (for the sequence, each param and each state), but got {}",
            this.targets.len(),
            op.output_count()
        );
        this.check_terms()?;
        Ok(this)
    }

    /// The backward loop that a `RecurrentNetwork` announces, if it has a `backward_step_net`.
    pub fn of_forward(op: &CheckedOp) -> Result<Option<Self>> {
        op.net("backward_step_net").map(|_| Self::parse(op, LoopLayout::of(op)?)).transpose()
    }

    fn parse(op: &CheckedOp, forward: LoopLayout) -> Result<Self> {
        let step_net = required_net(op, "backward_step_net")?;
        let links = Link::parse_all(op, "backward_link")?;
        ensure!(links.iter().all(|link| link.window == 1), "a backward link's window must be 1");

        let params = indices(op, "param", forward.inputs.len(), "forward inputs")?;
        let names: Vec<String> = if op.texts("param_grads")?.is_empty() {
            params.iter().map(|&input| gradient_name(&forward.inputs[input])).collect()
        } else {
            same_length(op, &["param", "param_grads"])?;
            op.texts("param_grads")?.into_iter().map(String::from).collect()
        };
        let mut targets = vec![Target::Rows { input: 0, buffer: gradient_name(&forward.inputs[0]) }];
        targets.extend(params.into_iter().zip(names).map(|(input, name)| {
            if links.iter().any(|link| link.external == name) {
                Target::Rows { input, buffer: name }
            } else {
                Target::Sum { input, term: name }
            }
        }));
        let initials = forward.states.iter().map(|state| state.initial);
        targets.extend(initials.enumerate().map(|(state, input)| Target::Initial { input, state }));

        let output_gradients = indices(op, "outputs_with_grads", forward.aliases.len(), "aliases")?
            .into_iter()
            .map(|alias| OutputGradient::of(&forward, alias))
            .collect::<Result<_>>()?;
        let state_gradients = forward.states.iter().map(|state| gradient_name(&state.buffer)).collect();
        Ok(Self { forward, step_net, links, state_gradients, output_gradients, targets })
    }

    /// A term that no step makes would be read from outside, where the last run left the total under its name.
    fn check_terms(&self) -> Result<()> {
        for target in &self.targets {
            let Target::Sum { term, .. } = target else { continue };
            let is_written = self.step_net.writes(term);
            let is_linked = self.links.iter().any(|link| link.internal == *term);
            ensure!(
                is_written || is_linked,
                "backward_step_net never writes {term:?}, which is in param_grads"
            );
        }
        Ok(())
    }

    /// Follows the `<blob>.rename` arguments, which Caffe2's memory optimiser leaves.
    fn renamed(mut self, op: &CheckedOp) -> Result<Self> {
        let links = self.forward.links.iter_mut().chain(&mut self.links);
        let targets = self.targets.iter_mut().filter_map(|target| match target {
            Target::Rows { buffer: name, .. } | Target::Sum { term: name, .. } => Some(name),
            Target::Initial { .. } => None,
        });
        let linked = links.flat_map(|link| [&mut link.internal, &mut link.external]);
        for name in linked.chain(targets).chain(&mut self.state_gradients) {
            let argument = format!("{name}.rename");
            if op.has(&argument) {
                *name = op.text(&argument)?.into();
            }
        }
        Ok(self)
    }
}

impl OutputGradient {
    /// Fails for an output that cannot take a gradient.
    pub fn of(forward: &LoopLayout, alias: usize) -> Result<Self> {
        let super::Alias { source, destination, offset } = &forward.aliases[alias];
        let Some(state) = forward.state_of(source) else {
            bail!("output {destination:?} cannot take a gradient: its alias_src {source:?} is not a state");
        };
        let reach = match offset {
            1 => Reach::EveryStep,
            -1 => Reach::LastStep,
            _ => bail!(
                "output {destination:?} cannot take a gradient: its alias_offset is {offset}, not 1 or -1"
            ),
        };
        Ok(Self { alias, state, reach })
    }
}
