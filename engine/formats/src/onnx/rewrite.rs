//! Operators whose translation depends on their opset or attributes, or takes several operators.

use ritornello_ir::Array;

use super::builder::op;
use super::constant::fill;
use super::graph::Scope;
use super::node::{Node, with_gaps};
use super::tensor::element_type;
use super::{Result, ensure, rules};

pub fn batch_normalization(scope: &Scope<'_>, node: &Node<'_>) -> Result<()> {
    node.only("spatial", 1)?;
    node.only("training_mode", 0)?;
    ensure!(node.outputs.len() == 1, "the outputs of training mode are not supported");
    rules::BATCH_NORMALIZATION.apply(scope, node)
}

pub fn cast(scope: &Scope<'_>, node: &Node<'_>) -> Result<()> {
    let to = element_type(node.int("to")?.ok_or("attribute \"to\" is missing")?)?;
    node.dismiss(rules::EIGHT_BIT_FLOATS);
    scope.write(op("Cast", node.inputs_from(0)?).with("to", to.long_name()), &node.outputs);
    Ok(())
}

pub fn clip(scope: &Scope<'_>, node: &Node<'_>) -> Result<()> {
    if node.opset < 11 { rules::OLD_CLIP } else { rules::CLIP }.apply(scope, node)
}

pub fn dft(scope: &Scope<'_>, node: &Node<'_>) -> Result<()> {
    if node.opset < 20 { rules::OLD_DFT } else { rules::DFT }.apply(scope, node)
}

pub fn dropout(scope: &Scope<'_>, node: &Node<'_>) -> Result<()> {
    node.at_most(3, 2)?;
    let constant = |index: usize, role: &str| {
        let number =
            |blob| scope.importer.constants.number(blob).ok_or(format!("expected a constant for {role}"));
        node.optional(index).map(number).transpose()
    };
    let (x, seed) = (node.input(0)?, node.int("seed")?);
    if constant(2, "training_mode")?.is_some_and(|mode| mode.is_true()) {
        let ratio = constant(1, "the ratio")?.map_or(0.5, |ratio| ratio.to_f64() as f32);
        let mut def = op("Dropout", [x]).with("is_test", 0).with("ratio", ratio);
        if let Some(seed) = seed {
            def.device_option.get_or_insert_default().random_seed = Some(seed as u32);
        }
        let mask = node.outputs.get(1).cloned().unwrap_or_else(|| scope.fresh("mask"));
        scope.write(def, [&node.outputs[0], &mask]);
        return Ok(());
    }
    node.dismiss(&["ratio"]);
    scope.write(op("Copy", [x]), &node.outputs[..1]);
    if let Some(mask) = node.outputs.get(1) {
        let as_bool = op("ConstantFill", [x]).with("value", 1).with("dtype", "bool");
        scope.write(if node.opset < 10 { op("OnesLike", [x]) } else { as_bool }, [mask]);
    }
    Ok(())
}

/// The statistics are computed in `f32` or wider, and come out in the stash type.
pub fn layer_normalization(scope: &Scope<'_>, node: &Node<'_>) -> Result<()> {
    node.at_most(3, 3)?;
    let stash_type = element_type(node.int("stash_type")?.unwrap_or(1))?.long_name();
    let mut def = op("OnnxLayerNormalization", node.inputs_from(0)?);
    def.arg.extend(node.argument("axis", "axis")?.into_iter().chain(node.argument("epsilon", "epsilon")?));
    let statistics = Vec::from_iter(node.outputs[1..].iter().map(|_| scope.fresh("statistic")));
    scope.write(def, node.outputs[..1].iter().chain(&statistics));
    for (statistic, output) in statistics.iter().zip(&node.outputs[1..]) {
        scope.write(op("Cast", [statistic]).with("to", stash_type), [output]);
    }
    Ok(())
}

/// The defaults differ from Caffe2's.
pub fn local_response(scope: &Scope<'_>, node: &Node<'_>) -> Result<()> {
    let mut def = op("LRN", node.inputs_from(0)?);
    def.arg.extend(node.argument("size", "size")?);
    for (name, default) in [("alpha", 1e-4), ("beta", 0.75), ("bias", 1.0)] {
        def = def.with(name, node.float(name)?.unwrap_or(default));
    }
    scope.write(def, &node.outputs);
    Ok(())
}

pub fn max_pool(scope: &Scope<'_>, node: &Node<'_>) -> Result<()> {
    ensure!(node.outputs.len() == 1, "the output Indices is not supported");
    node.dismiss(&["storage_order"]);
    rules::MAX_POOL.apply(scope, node)
}

/// Before opset 11, `Resize` is `Upsample` under another name.
pub fn resize(scope: &Scope<'_>, node: &Node<'_>) -> Result<()> {
    if node.op_type == "Resize" && node.opset >= 11 {
        return rules::RESIZE.apply(scope, node);
    }
    node.at_most(2, 1)?;
    let scales = match node.floats("scales")? {
        Some(scales) => scope.result(fill(&Array::vector(&scales))),
        None => node.input(1)?.into(),
    };
    let mut def = with_gaps("OnnxResize", [Some(node.input(0)?), None, Some(&scales)]);
    def.arg.extend(node.argument("mode", "mode")?);
    scope.write(
        def.with("coordinate_transformation_mode", "asymmetric").with("nearest_mode", "simple"),
        &node.outputs,
    );
    Ok(())
}

pub fn reverse_sequence(scope: &Scope<'_>, node: &Node<'_>) -> Result<()> {
    node.at_most(2, 1)?;
    let axes = (node.int("time_axis")?.unwrap_or(0), node.int("batch_axis")?.unwrap_or(1));
    ensure!(matches!(axes, (0, 1) | (1, 0)), "expected time and batch on axes 0 and 1, but got {axes:?}");
    let swapped = |x: &str| op("OnnxMoveAxis", [x]).with("from", axes.0);
    let reversed = scope.apply("ReversePackedSegs", [&scope.result(swapped(node.input(0)?)), node.input(1)?]);
    scope.write(swapped(&reversed), &node.outputs);
    Ok(())
}

pub fn softmax(scope: &Scope<'_>, node: &Node<'_>) -> Result<()> {
    if node.opset < 13 { rules::OLD_SOFTMAX } else { rules::SOFTMAX }.apply(scope, node)
}

pub fn split(scope: &Scope<'_>, node: &Node<'_>) -> Result<()> {
    let outputs = node.outputs.len() as i64;
    let stated = node.int("num_outputs")?.unwrap_or(outputs);
    ensure!(stated == outputs, "num_outputs is {stated}, but there are {outputs} outputs");
    rules::SPLIT.apply(scope, node)
}

/// `Sum` and `Mean`, whose terms broadcast.
pub fn sum(scope: &Scope<'_>, node: &Node<'_>) -> Result<()> {
    let first = node.input(0)?.to_owned();
    let sum = node.inputs_from(1)?.into_iter().fold(first, |sum, term| scope.apply("Add", [&sum, term]));
    let mean = op("Scale", [&sum]).with("scale", 1.0 / node.inputs.len() as f32);
    scope.write(if node.op_type == "Mean" { mean } else { op("Copy", [&sum]) }, &node.outputs);
    Ok(())
}
