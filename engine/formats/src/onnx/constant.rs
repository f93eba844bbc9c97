//! Initializers and `Constant` nodes.

use std::cell::RefCell;
use std::collections::HashMap;
use std::path::Path;

use ritornello_ir::{Array, DType, Scalar};
use ritornello_schemas::OperatorDef;

use super::builder::op;
use super::graph::Scope;
use super::node::Node;
use super::tensor;
use super::{Result, ensure, proto};

/// A `Constant` of more elements is a weight. Smaller ones stay where they are, and fold into what reads them.
const SMALL: usize = 16;

/// The init net, and the values that rules may ask for.
pub struct Constants<'a> {
    model_path: Option<&'a Path>,
    weights: RefCell<Vec<OperatorDef>>,
    /// The constants of one element, by blob.
    numbers: RefCell<HashMap<String, Scalar>>,
}

impl<'a> Constants<'a> {
    pub fn new(model_path: Option<&'a Path>) -> Self {
        Self { model_path, weights: RefCell::default(), numbers: RefCell::default() }
    }

    pub fn add_initializer(&self, tensor: &proto::Tensor, blob: &str) -> Result<()> {
        self.add_weight(&tensor::decode(tensor, self.model_path)?, blob);
        Ok(())
    }

    fn add_weight(&self, array: &Array, blob: &str) {
        self.note(array, blob);
        self.weights.borrow_mut().push(OperatorDef { output: vec![blob.into()], ..fill(array) });
    }

    fn note(&self, array: &Array, blob: &str) {
        let number = array.scalars().next().filter(|_| array.ty().count() == 1);
        self.numbers.borrow_mut().extend(number.map(|number| (blob.to_owned(), number)));
    }

    /// The value of a blob that is a constant of one element.
    pub fn number(&self, blob: &str) -> Option<Scalar> {
        self.numbers.borrow().get(blob).copied()
    }

    pub fn take_weights(&self) -> Vec<OperatorDef> {
        self.weights.take()
    }

    fn attribute(&self, node: &Node<'_>, name: &str) -> Result<Option<Array>> {
        let Some(attribute) = node.take(name) else { return Ok(None) };
        let tensor =
            attribute.t.as_ref().ok_or_else(|| format!("expected a tensor for attribute {name:?}"))?;
        tensor::decode(tensor, self.model_path).map(Some)
    }
}

/// The operator that makes an array.
pub fn fill(array: &Array) -> OperatorDef {
    let start = |kind| {
        let shape: Vec<i64> = array.shape().iter().map(|&size| size as i64).collect();
        op(kind, [""; 0]).with("shape", shape).with("dtype", array.dtype().long_name())
    };
    match (array.dtype(), array.scalars().next().filter(|_| array.ty().count() == 1)) {
        (DType::F64, _) => start("GivenTensorDoubleFill").with("bytes", array.bytes()),
        (_, Some(Scalar::Float(value))) => start("ConstantFill").with("value", value as f32),
        (_, Some(Scalar::Int(value))) => start("ConstantFill").with("value", value),
        (_, None) if let Ok(values) = array.values::<f32>() => {
            start("GivenTensorFill").with("values", values.to_vec())
        }
        (dtype, None) if dtype.is_float() => start("GivenTensorFill")
            .with("values", Vec::from_iter(array.scalars().map(|value| value.to_f64() as f32))),
        (DType::I8 | DType::U8, None) => start("GivenTensorInt64Fill").with("bytes", array.bytes()),
        (_, None) => {
            start("GivenTensorInt64Fill").with("values", Vec::from_iter(array.scalars().map(Scalar::to_i64)))
        }
    }
}

pub fn constant(scope: &Scope<'_>, node: &Node<'_>) -> Result<()> {
    node.at_most(0, 1)?;
    let (constants, blob) = (&scope.importer.constants, &node.outputs[0]);
    let forms = [
        constants.attribute(node, "value")?,
        node.float("value_float")?.map(|value| Array::new(&[], &[value])).transpose()?,
        node.int("value_int")?.map(|value| Array::new(&[], &[value])).transpose()?,
        node.floats("value_floats")?.map(|values| Array::vector(&values)),
        node.ints("value_ints")?.map(|values| Array::vector(&values)),
    ];
    let given = Vec::from_iter(forms.into_iter().flatten());
    ensure!(given.len() == 1, "expected one dense value of numbers, but got {}", given.len());
    if given[0].ty().count() > SMALL {
        constants.add_weight(&given[0], blob);
    } else {
        constants.note(&given[0], blob);
        scope.write(fill(&given[0]), [blob]);
    }
    Ok(())
}

pub fn constant_of_shape(scope: &Scope<'_>, node: &Node<'_>) -> Result<()> {
    node.at_most(1, 1)?;
    let value = scope.importer.constants.attribute(node, "value")?.unwrap_or(Array::vector(&[0.0_f32]));
    let def = op("ConstantFill", [node.input(0)?, &scope.result(fill(&value))]);
    scope.write(def.with("input_as_shape", 1).with("dtype", value.dtype().long_name()), &node.outputs);
    Ok(())
}
