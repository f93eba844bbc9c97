//! Adding gradient operators to a net.
//!
//! [`differentiate`] walks a net backward and asks each operator's schema for its gradient operators. It serves
//! step nets as well as whole ones, for which [`with_gradients`] puts the result together.

mod builder;
mod derived;
mod fills;
mod named;
mod versions;

use std::collections::BTreeSet;
use std::sync::Arc;

use ritornello_schemas::{NetDef, OperatorDef};

pub use builder::{Differentiated, Seed, differentiate};
pub use derived::{derived_from, make as derive_from_lowering};
pub use named::Forward;

use crate::net::Settings;
pub use crate::schema::{Gradient, GradientMaker};
use crate::{CheckedNet, Result, ensure, suggestion};

/// The usual name of a blob's gradient.
pub fn gradient_name(blob: &str) -> String {
    format!("{blob}_grad")
}

/// The net, followed by operators that write `X_grad` for every blob `X` that the seeds depend on.
/// The seeded blobs join its outputs, and so do the gradients of its inputs and fills.
pub fn with_gradients(net: &NetDef, seeds: &[Seed], settings: Arc<Settings>) -> Result<NetDef> {
    let checked = CheckedNet::new(net, settings)?;
    let blobs: BTreeSet<&str> =
        net.op.iter().flat_map(|op| op.input.iter().chain(&op.output)).map(|name| &**name).collect();
    for Seed { blob, .. } in seeds {
        ensure!(blobs.contains(&**blob), "the net has no blob {blob:?}{}", suggestion(blob, blobs.clone()));
    }
    let Differentiated { forward, mut backward, gradients } = differentiate(&checked, seeds)?;

    let fills = net.op.iter().filter(|op| op.input.is_empty()).flat_map(|op| &op.output);
    let sources: BTreeSet<&str> = fills.map(|name| &**name).chain(checked.free_inputs()).collect();
    let mut net = net.clone();
    extend_once(&mut net.external_output, seeds.iter().map(|seed| &seed.blob));
    for (blob, gradient) in gradients {
        let usual = gradient_name(&blob);
        if gradient != usual {
            let is_given = seeds.iter().any(|seed| seed.gradient.as_ref() == Some(&usual));
            let is_taken = is_given || blobs.contains(&*usual);
            ensure!(!is_taken, "the gradient of {blob:?} would be {usual:?}, but that name is in use");
            backward.push(OperatorDef {
                is_gradient_op: Some(true),
                ..OperatorDef::new("Copy", [gradient], [&usual])
            });
        }
        extend_once(&mut net.external_output, sources.contains(&*blob).then_some(&usual));
    }
    if !net.external_input.is_empty() {
        extend_once(&mut net.external_input, seeds.iter().filter_map(|seed| seed.gradient.as_ref()));
    }
    Ok(NetDef { op: [forward, backward].concat(), ..net })
}

fn extend_once<'a>(names: &mut Vec<String>, more: impl IntoIterator<Item = &'a String>) {
    for name in more {
        if !names.contains(name) {
            names.push(name.clone());
        }
    }
}
