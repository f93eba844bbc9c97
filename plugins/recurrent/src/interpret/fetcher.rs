//! `RecurrentNetworkBlobFetcher`, which shows what happened inside each step.

use std::collections::BTreeMap;
use std::sync::Arc;

use ritornello_core::ir::Array;
use ritornello_core::{Arg, CheckedOp, Context, Error, Operator, Result, Schema, random, register};

use super::{InterpretedTape, on_every_device};
use crate::samples;

const NAME: &str = "RecurrentNetworkBlobFetcher";

register!(schemas: [schema()], kernels: on_every_device(NAME, kernel));

fn schema() -> Schema {
    let doc = "Copies each blob of each step `t` of a loop to the blob `<prefix>_<name><t>`. \
               A loop whose tape it reads is interpreted.";
    Schema::new(NAME, doc)
        .input("tape", "The last output of a `RecurrentNetwork`.")
        .output("names", "The names of the copies, one a line, as the `u8` bytes of their UTF-8.")
        .arg(Arg::text("prefix", "How the names of the copies begin.").default("rnn"))
        .infer(|_, _| Err(Error::declined("the names depend on the steps in the tape")))
        .stops_gradient()
        .sample(samples::fetcher)
}

fn kernel(op: &Arc<CheckedOp>) -> Result<impl Operator + use<>> {
    let op = op.clone();
    Ok(move |context: &mut dyn Context| {
        let (tape, prefix) = (InterpretedTape::read(context, &op, 0)?, op.text("prefix")?);
        let scope = context.scope()?;
        let mut names = String::new();
        for (step, frame) in tape.steps.iter().enumerate() {
            let in_order: BTreeMap<_, _> = frame.iter().filter(|(name, _)| *name != random::STATE).collect();
            for (name, tensor) in in_order.into_iter().filter_map(|(name, blob)| Some((name, blob.tensor()?)))
            {
                let name = format!("{prefix}_{name}{step}");
                scope.runtime.store(scope.workspace, &name, tensor.clone())?;
                names.extend([&name, "\n"]);
            }
        }
        let names = scope.runtime.upload(scope.place, &Array::vector(names.as_bytes()))?;
        scope.runtime.store(scope.workspace, op.output_name(0)?, names).map(drop)
    })
}
