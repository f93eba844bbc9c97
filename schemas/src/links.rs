//! Writing a loop as a `RecurrentNetwork`, with its links and aliases.

use crate::{NetDef, OperatorDef};

/// A step net, and the names of the blobs through which it meets the net around it.
pub struct Network {
    /// What runs at each step.
    pub step_net: NetDef,
    /// Each sequence, and the blob in which a step finds its row. The first is `[T, B, ...]`.
    pub sequences: Vec<(String, String)>,
    /// What is carried from step to step.
    pub states: Vec<State>,
    /// The other blobs from outside that a step reads.
    pub constants: Vec<String>,
    /// Where a step finds its index.
    pub timestep: String,
    /// The last output, which the gradient reads.
    pub tape: String,
}

/// The blobs of one state.
pub struct State {
    /// Its value before the first step.
    pub initial: String,
    /// All its rows, which only the operator sees.
    pub buffer: String,
    /// Where a step finds it.
    pub previous: String,
    /// Where a step leaves it.
    pub next: String,
    /// The output with its value after each step, `[T, B, D]`.
    pub steps: String,
    /// The output with its value after the last, `[1, B, D]`.
    pub last: String,
}

impl From<Network> for OperatorDef {
    fn from(Network { step_net, sequences, states, constants, timestep, tape }: Network) -> Self {
        let mut links = Vec::from_iter(sequences.iter().map(|(sequence, row)| (&**row, &**sequence, 0)));
        let mut aliases = Vec::new();
        for State { buffer, previous, next, steps, last, .. } in &states {
            links.extend([(&**previous, &**buffer, 0), (next, buffer, 1)]);
            aliases.extend([(&**buffer, &**steps, 1), (buffer, last, -1)]);
        }
        let (internal, external, link_offsets): (Vec<_>, Vec<_>, Vec<i64>) = links.into_iter().collect();
        let (sources, outputs, alias_offsets): (Vec<_>, Vec<_>, Vec<i64>) = aliases.into_iter().collect();
        let inputs = sequences.iter().map(|(sequence, _)| sequence);
        let inputs = inputs.chain(states.iter().map(|state| &state.initial)).chain(&constants);
        Self::new("RecurrentNetwork", inputs, outputs.iter().chain([&&*tape]))
            .with("step_net", step_net)
            .with("timestep", timestep)
            .with("recurrent_states", Vec::from_iter(states.iter().map(|state| &*state.buffer)))
            .with(
                "initial_recurrent_state_ids",
                Vec::from_iter((sequences.len() as i64..).take(states.len())),
            )
            .with("link_internal", internal)
            .with("link_external", external)
            .with("link_offset", link_offsets)
            .with("alias_src", sources)
            .with("alias_dst", outputs)
            .with("alias_offset", alias_offsets)
    }
}
