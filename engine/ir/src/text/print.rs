//! Writing a step.

use std::fmt::{self, Display, Formatter};

use super::{HEADER, name_of};
use crate::graph::{Op, Step, ancestors};
use crate::{Function, Graph, Reduction, Scalar, Value};

/// The text for the one batch size that the step has.
impl Display for Step {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        // In one graph, the derivative shares the body's nodes.
        let graph = Graph::default();
        let arguments = self.placeholders(&graph);
        let mut inputs = arguments.all();
        let [results, requirements] = self.body().call(&graph, &inputs).map_err(|_| fmt::Error)?;
        let cotangents: Vec<_> = (self.vjp().iter().flat_map(|_| &results).zip(inputs.len()..))
            .map(|(result, index)| graph.input(index, result.ty()))
            .collect();
        inputs.extend(&cotangents);
        let gradients =
            self.vjp().map(|vjp| vjp.call(&graph, &inputs)).transpose().map_err(|_| fmt::Error)?;
        let gradients = gradients.map(|[gradients, _]| gradients);

        writeln!(f, "{HEADER}")?;
        let kinds =
            [&arguments.slices[..], &arguments.states, &arguments.constants, &[arguments.time], &cotangents];
        for (kind, values) in ["slice", "state", "constant", "time", "cotangent"].into_iter().zip(kinds) {
            values.iter().try_for_each(|&value| writeln!(f, "{} = input {kind}", declaration(value)))?;
        }
        let roots = [&results[..], &requirements, gradients.as_deref().unwrap_or_default()].concat();
        for value in ancestors(&roots, |_| false) {
            if inputs.iter().all(|input| input.id() != value.id()) {
                let origin = graph.origin(value.id());
                writeln!(f, "{}{}{origin}", statement(value), if origin.is_empty() { "" } else { " @ " })?;
            }
        }
        let (outputs, next) = results.split_at(self.outputs().len());
        writeln!(f, "outputs{}\nnext{}", names(outputs), names(next))?;
        gradients.iter().try_for_each(|gradients| writeln!(f, "gradients{}", names(gradients)))
    }
}

fn statement(value: Value<'_>) -> String {
    let inputs = names(&value.inputs());
    let computation = match &value.node().op {
        Op::Require(message) => {
            // The reader puts the origin in front again.
            let origin = format!("{}: ", value.graph().origin(value.id()));
            return format!("require{inputs} else {}", message.strip_prefix(&origin).unwrap_or(message));
        }
        Op::Constant(value) => format!("full {}", scalar(*value)),
        Op::Literal(array) => format!("literal{}", words(array.scalars().map(scalar))),
        Op::Iota => "iota".into(),
        Op::Apply(function) => format!("{}{inputs}", name_of(&Function::NAMED, function).unwrap_or("cast")),
        Op::Reshape => format!("reshape{inputs}"),
        Op::Permute(order) => format!("permute{inputs}{}", words(order)),
        Op::Broadcast => format!("broadcast{inputs}"),
        Op::Slice { axis, start, step } => format!("slice{inputs} {axis} {start} {step}"),
        Op::Concat(axis) => format!("concat{inputs} {axis}"),
        Op::Reduce(reduction) => {
            let axes = (0..value.rank()).filter(|&axis| value.shape()[axis] != value.input(0).shape()[axis]);
            format!("{}{inputs}{}", name_of(&Reduction::NAMED, reduction).unwrap_or_default(), words(axes))
        }
        Op::MatMul => format!("matmul{inputs}"),
        Op::Gather => format!("gather{inputs} 1"),
        Op::ScatterAdd => format!("scatter_add{inputs} 1"),
        // A loop inside the loop, which no reader takes.
        _ => format!("loop{inputs}"),
    };
    format!("{} = {computation}", declaration(value))
}

fn declaration(value: Value<'_>) -> String {
    format!("%{}: {}", value.id(), value.ty().to_string().replace(' ', ""))
}

fn names(values: &[Value<'_>]) -> String {
    words(values.iter().map(|value| format!("%{}", value.id())))
}

fn words(items: impl IntoIterator<Item = impl Display>) -> String {
    items.into_iter().map(|item| format!(" {item}")).collect()
}

fn scalar(value: Scalar) -> String {
    match value {
        Scalar::Float(value) => format!("{value:?}"),
        Scalar::Int(value) => value.to_string(),
    }
}
