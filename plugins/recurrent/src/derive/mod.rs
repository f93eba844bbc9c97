//! The gradient maker of `RecurrentNetwork`, which needs only the forward step net.
//!
//! A backward step net that the operator already has is replaced, since it was made for other outputs' gradients
//! and may be wrong.

mod roles;
mod step;

use std::collections::BTreeMap;

use ritornello_core::Result;
use ritornello_core::gradient::{GradientMaker, gradient_name};
use ritornello_core::proto::OperatorDef;

use crate::layout::{LoopLayout, OutputGradient};
use step::{BackwardStep, Buffer};

/// Gives the forward operator a backward step net, and emits the gradient operator.
pub fn gradient(maker: &mut GradientMaker<'_>) -> Result<()> {
    let op = maker.op();
    let layout = LoopLayout::of(op)?;
    let reached = (0..layout.aliases.len()).filter(|&alias| maker.has_output_gradient(alias));
    let arriving: Vec<OutputGradient> =
        reached.map(|alias| OutputGradient::of(&layout, alias)).collect::<Result<_>>()?;
    let step = BackwardStep::derive(op, &layout, &arriving)?;
    let with_arguments =
        |def: OperatorDef, inputs: &[String]| arguments(def, &layout, &step, &arriving, inputs);
    maker.replace_forward(with_arguments(op.def().clone(), &layout.inputs));

    let gradients =
        arriving.iter().map(|output| maker.output_gradient(output.alias)).collect::<Result<_>>()?;
    let inputs: Vec<String> = (0..op.input_count()).map(|index| maker.input(index)).collect::<Result<_>>()?;
    let outputs = (0..op.output_count()).map(|index| maker.output(index)).collect::<Result<_>>()?;
    let params = step.params.iter().map(|&(input, _)| input);
    let targets: Vec<usize> =
        [0].into_iter().chain(params).chain(layout.states.iter().map(|s| s.initial)).collect();
    let (results, sums) = name_results(maker, &targets)?;

    let def =
        OperatorDef::new("RecurrentNetworkGradient", [gradients, inputs.clone(), outputs].concat(), results);
    let def = OperatorDef { arg: op.def().arg.clone(), engine: op.def().engine.clone(), ..def };
    maker.emit(with_arguments(def, &inputs));
    sums.into_iter().for_each(|sum| maker.emit(sum));
    Ok(())
}

/// Names the gradient operator's outputs, which are for the inputs `targets`. An input with several roles, such
/// as zeros that start two states, also needs a `Sum`.
fn name_results(maker: &GradientMaker<'_>, targets: &[usize]) -> Result<(Vec<String>, Vec<OperatorDef>)> {
    let (mut results, mut parts) = (Vec::new(), BTreeMap::<String, Vec<String>>::new());
    for (index, &input) in targets.iter().enumerate() {
        let total = maker.input_gradient(input)?;
        if targets.iter().filter(|&&other| other == input).count() == 1 {
            results.push(total);
        } else {
            results.push(format!("{total}_part_{index}"));
            parts.entry(total).or_default().push(results[index].clone());
        }
    }
    Ok((results, parts.into_iter().map(|(total, parts)| OperatorDef::new("Sum", parts, [total])).collect()))
}

/// Sets the arguments of the backward loop, for an operator that has the forward inputs under these names.
fn arguments(
    def: OperatorDef,
    layout: &LoopLayout,
    step: &BackwardStep,
    arriving: &[OutputGradient],
    inputs: &[String],
) -> OperatorDef {
    let current = |name: &String| layout.input_of(name).map_or(name, |input| &inputs[input]).clone();
    let external = |buffer: &Buffer| match buffer {
        Buffer::State(state) => gradient_name(&layout.states[*state].buffer),
        Buffer::Sequence => gradient_name(&inputs[0]),
        Buffer::Param(name) => name.clone(),
    };
    let (links, params) = (&step.links, &step.params);
    def.with("step_net", step.forward.clone())
        .with("link_internal", listed(&step.forward_links, Clone::clone))
        .with("link_external", listed(&layout.links, |link| current(&link.external)))
        .with("backward_step_net", step.backward.clone())
        .with("backward_link_internal", listed(links, |link| link.internal.clone()))
        .with("backward_link_external", listed(links, |link| external(&link.buffer)))
        .with("backward_link_offset", listed(links, |link| link.offset as i64))
        .with("param", listed(params, |&(input, _)| input as i64))
        .with("param_grads", listed(params, |(_, name)| name.clone()))
        .with("outputs_with_grads", listed(arriving, |output| output.alias as i64))
        .with("recompute_blobs_on_backward", Vec::<String>::new())
}

fn listed<T, U>(items: &[T], field: impl Fn(&T) -> U) -> Vec<U> {
    items.iter().map(field).collect()
}
