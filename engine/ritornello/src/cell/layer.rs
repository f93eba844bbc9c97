//! From a finished cell to nets.

use ritornello_core::{bail, ensure};
use ritornello_schemas::links::{self, Network};

use super::draft::{Draft, Fill, State};
use crate::Result;
use crate::proto::{NetDef, OperatorDef};

/// A [`Cell`](super::Cell) as ordinary nets, to run, differentiate, save or join with others.
#[derive(Debug, Clone)]
pub struct Layer {
    net: NetDef,
    inference_net: NetDef,
    init: NetDef,
    weights: Vec<String>,
}

impl Layer {
    pub(super) fn new(draft: &Draft) -> Result<Self> {
        if let Some(mistake) = &draft.mistake {
            bail!("{mistake}");
        }
        ensure!(!draft.inputs.is_empty(), "it has no input, so nothing fixes the number of steps");
        ensure!(!draft.states.is_empty(), "it has no state or output");
        let step = step(draft)?;
        let without_dropout = step
            .iter()
            .cloned()
            .map(|op| if op.r#type() == "Dropout" { op.with("is_test", true) } else { op });
        Ok(Self {
            inference_net: net(draft, without_dropout.collect()),
            net: net(draft, step),
            init: init(draft),
            weights: draft.weights.iter().map(|weight| weight.blob.clone()).collect(),
        })
    }

    /// The net that runs the cell over its inputs: one `RecurrentNetwork`.
    pub fn net(&self) -> NetDef {
        self.net.clone()
    }

    /// As [`net`](Self::net), with dropout turned off.
    pub fn inference_net(&self) -> NetDef {
        self.inference_net.clone()
    }

    /// The net that makes the weights and initial states.
    pub fn init(&self) -> NetDef {
        self.init.clone()
    }

    /// The blobs to train.
    pub fn weights(&self) -> &[String] {
        &self.weights
    }
}

/// The cell's operators, and then those that write each state's next row.
fn step(draft: &Draft) -> Result<Vec<OperatorDef>> {
    let mut ops = draft.ops.clone();
    let [timestep, integers, column, live] =
        ["timestep", "lengths", "ends", "live"].map(|name| draft.inner(name));
    if let Some(lengths) = &draft.lengths {
        ops.extend([
            OperatorDef::new("Cast", [lengths], [&integers]).with("to", "INT32"),
            OperatorDef::new("ExpandDims", [&integers], [&column]).with("dims", [0, 2]),
            OperatorDef::new("LT", [&timestep, &column], [&live]),
        ]);
    }
    for state in &draft.states {
        let Some(value) = &state.next else { bail!("state {:?} has no next value", state.blob) };
        ops.push(match draft.lengths {
            Some(_) => OperatorDef::new("Where", [&live, value, &state.previous.blob], [next(state)]),
            None => OperatorDef::new("Copy", [value], [next(state)]),
        });
    }
    Ok(ops)
}

fn next(state: &State) -> String {
    format!("{}/next", state.inner)
}

fn net(draft: &Draft, step: Vec<OperatorDef>) -> NetDef {
    let state = |state: &State| links::State {
        initial: state.initial(),
        buffer: format!("{}/rows", state.inner),
        previous: state.previous.blob.clone(),
        next: next(state),
        steps: state.blob.clone(),
        last: state.last(),
    };
    let network = Network {
        step_net: NetDef::new(format!("{}_step", draft.name), step),
        sequences: draft.inputs.iter().map(|input| (input.blob.clone(), input.row.blob.clone())).collect(),
        states: draft.states.iter().map(state).collect(),
        constants: draft
            .weights
            .iter()
            .map(|weight| weight.blob.clone())
            .chain(draft.lengths.clone())
            .collect(),
        timestep: draft.inner("timestep"),
        tape: draft.inner("tape"),
    };
    NetDef::new(&draft.name, [network.into()])
}

fn init(draft: &Draft) -> NetDef {
    let fill = |blob: &str, shape: &[usize], fill: &Fill| {
        let shape: Vec<i64> = shape.iter().map(|&size| i64::try_from(size).unwrap_or(i64::MAX)).collect();
        let of_kind = |kind| OperatorDef::new(kind, [""; 0], [blob]).with("shape", shape);
        match *fill {
            Fill::Constant(value) => of_kind("ConstantFill").with("value", value),
            Fill::Xavier => of_kind("XavierFill"),
        }
    };
    let weights = draft.weights.iter().map(|weight| fill(&weight.blob, &weight.shape, &weight.fill));
    let states = draft
        .states
        .iter()
        .map(|state| fill(&state.initial(), &[state.previous.width], &Fill::Constant(0.0)));
    NetDef::new(format!("{}_init", draft.name), weights.chain(states))
}
