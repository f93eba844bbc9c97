//! The arguments of a time loop and of its gradient, parsed and validated.

mod backward;
mod shapes;

use std::sync::Arc;

use ritornello_core::{CheckedNet, CheckedOp, Error, Result, ensure};

pub use backward::{Backward, OutputGradient, Reach, Target};
pub use shapes::Extent;

/// A forward loop, as `RecurrentNetwork` has it and its gradient repeats it.
pub struct LoopLayout {
    /// What runs at each step.
    pub step_net: Arc<CheckedNet>,
    /// The blob that holds the step number.
    pub timestep: String,
    /// The forward inputs. The first is the sequence.
    pub inputs: Vec<String>,
    /// The buffers that carry values from step to step.
    pub states: Vec<State>,
    /// How the step net sees the sequences and states.
    pub links: Vec<Link>,
    /// The forward outputs in order, but for the tape.
    pub aliases: Vec<Alias>,
    /// The last forward output, which holds what the gradient needs.
    pub tape: String,
}

/// A buffer of the initial rows, followed by one row for each step.
#[derive(Debug, Clone)]
pub struct State {
    /// The buffer's blob.
    pub buffer: String,
    /// The forward input that has the initial rows.
    pub initial: usize,
}

/// At step `t`, `internal` is a view of `window` rows of `external`, from row `t + offset`.
#[derive(Debug, Clone)]
pub struct Link {
    pub internal: String,
    pub external: String,
    pub offset: usize,
    pub window: usize,
}

/// After the loop, `destination` is the rows of `source` from `offset` on. A negative one counts from the end.
#[derive(Debug, Clone)]
pub struct Alias {
    pub source: String,
    pub destination: String,
    pub offset: i64,
}

impl LoopLayout {
    /// The loop of a `RecurrentNetwork`.
    pub fn of(op: &CheckedOp) -> Result<Self> {
        let this = Self::parse(op, &op.def().input, &op.def().output)?;
        let named = op.texts("alias_dst")?;
        let outputs: Vec<&str> = this.aliases.iter().map(|alias| alias.destination.as_str()).collect();
        ensure!(
            named == outputs,
            "expected the outputs to begin with alias_dst, {named:?}, but got {outputs:?}"
        );
        Ok(this)
    }

    /// Reads the arguments of either operator, given the forward inputs and outputs.
    fn parse(op: &CheckedOp, inputs: &[String], outputs: &[String]) -> Result<Self> {
        same_length(op, &["recurrent_states", "initial_recurrent_state_ids"])?;
        let initials = indices(op, "initial_recurrent_state_ids", inputs.len(), "inputs")?;
        let buffers = op.texts("recurrent_states")?;
        distinct("recurrent_states", &buffers)?;
        let state = |(buffer, initial): (&str, usize)| State { buffer: buffer.into(), initial };

        let count = same_length(op, &["alias_src", "alias_dst", "alias_offset"])?;
        ensure!(
            outputs.len() == count + 1,
            "expected an output for each of the {count} names in alias_dst and one for the tape, but got {}",
            outputs.len()
        );
        let sources = op.texts("alias_src")?.into_iter().zip(op.ints("alias_offset"));
        let aliases = sources.zip(outputs).map(|((source, &offset), destination)| Alias {
            source: source.into(),
            destination: destination.clone(),
            offset,
        });

        Ok(Self {
            step_net: required_net(op, "step_net")?,
            timestep: op.text("timestep")?.into(),
            inputs: inputs.to_vec(),
            states: buffers.into_iter().zip(initials).map(state).collect(),
            links: Link::parse_all(op, "link")?,
            aliases: aliases.collect(),
            tape: outputs[count].clone(),
        })
    }

    /// The index of the first input of that name.
    pub fn input_of(&self, blob: &str) -> Option<usize> {
        self.inputs.iter().position(|input| input == blob)
    }

    /// The index of the state that has this buffer.
    pub fn state_of(&self, buffer: &str) -> Option<usize> {
        self.states.iter().position(|state| state.buffer == buffer)
    }
}

impl Link {
    /// The links in the arguments that begin with `prefix`.
    fn parse_all(op: &CheckedOp, prefix: &str) -> Result<Vec<Self>> {
        let [internal, external, offset, window] =
            ["internal", "external", "offset", "window"].map(|field| format!("{prefix}_{field}"));
        let count = same_length(op, &[&internal, &external, &offset])?;
        let mut windows = op.sizes(&window)?;
        if windows.is_empty() {
            windows.resize(count, 1);
        } else {
            same_length(op, &[&internal, &window])?;
        }
        let (internals, externals, offsets) =
            (op.texts(&internal)?, op.texts(&external)?, op.sizes(&offset)?);
        for name in &internals {
            ensure!(!externals.contains(name), "{name:?} is in both {internal} and {external}");
        }
        let link = |index: usize| Self {
            internal: internals[index].into(),
            external: externals[index].into(),
            offset: offsets[index],
            window: windows[index],
        };
        Ok((0..count).map(link).collect())
    }
}

fn required_net(op: &CheckedOp, name: &str) -> Result<Arc<CheckedNet>> {
    op.net(name).cloned().ok_or_else(|| Error::invalid(format_args!("argument {name:?} holds no net")))
}

/// The length that some list arguments have in common.
fn same_length(op: &CheckedOp, names: &[&str]) -> Result<usize> {
    let length = |name: &str| op.argument(name).map_or(0, |list| list.strings.len() + list.ints.len());
    let (first, expected) = (names[0], length(names[0]));
    for &name in names {
        let found = length(name);
        ensure!(found == expected, "expected {expected} entries in {name}, as in {first}, but got {found}");
    }
    Ok(expected)
}

/// A list argument of indices into `count` things.
fn indices(op: &CheckedOp, name: &str, count: usize, things: &str) -> Result<Vec<usize>> {
    let indices = op.sizes(name)?;
    for &index in &indices {
        ensure!(index < count, "{name} has the index {index}, but there are {count} {things}");
    }
    Ok(indices)
}

fn distinct(argument: &str, names: &[&str]) -> Result<()> {
    for (index, name) in names.iter().enumerate() {
        ensure!(!names[..index].contains(name), "{argument} has {name:?} twice");
    }
    Ok(())
}
