//! What an operator's schema says about its gradient.

use std::sync::Arc;

use ritornello_schemas::OperatorDef;

use crate::{CheckedOp, Error, Result};

/// The operator that fills the gradient of an output that nothing depends on.
pub(crate) const ZEROS: &str = "ZerosLike";

/// Emits the gradient operators for one use of an operator.
pub type MakeFn = dyn Fn(&mut GradientMaker<'_>) -> Result<()> + Send + Sync;

/// How gradients pass through an operator.
#[derive(Clone, Default)]
pub enum Gradient {
    /// Asking for one is an error.
    #[default]
    Undefined,
    /// None reaches the inputs.
    Stopped,
    /// It is the derivative of the lowering.
    Derived,
    /// A function emits other operators.
    Made(Arc<MakeFn>),
}

/// Collects the gradient operators for one use of an operator.
///
/// The emitted operators may read the forward inputs and outputs, and must not overwrite an output's gradient.
pub struct GradientMaker<'a> {
    op: &'a CheckedOp,
    inputs: Vec<String>,
    outputs: Vec<String>,
    output_gradients: Vec<Option<String>>,
    input_gradients: Vec<String>,
    emitted: Vec<OperatorDef>,
    replacement: Option<OperatorDef>,
}

impl<'a> GradientMaker<'a> {
    /// `output_gradients` names the gradient of each output that has one. `input_gradients` are the distinct
    /// names to write the inputs' gradients under.
    pub fn new(
        op: &'a CheckedOp,
        output_gradients: Vec<Option<String>>,
        input_gradients: Vec<String>,
    ) -> Self {
        let (inputs, outputs) = (op.def().input.clone(), op.def().output.clone());
        let (emitted, replacement) = Default::default();
        Self { op, inputs, outputs, output_gradients, input_gradients, emitted, replacement }
    }

    /// Sets the names that the forward inputs and outputs have once the whole forward pass has run.
    #[must_use]
    pub fn reading(self, inputs: Vec<String>, outputs: Vec<String>) -> Self {
        Self { inputs, outputs, ..self }
    }

    /// The forward operator.
    pub fn op(&self) -> &'a CheckedOp {
        self.op
    }

    /// The name to read a forward input under. If the net overwrites the blob, it is that of a copy.
    pub fn input(&self, index: usize) -> Result<String> {
        self.op.input_name(index).map(|_| self.inputs[index].clone())
    }

    /// The name to read a forward output under. If the net overwrites the blob, it is that of a copy.
    pub fn output(&self, index: usize) -> Result<String> {
        self.op.output_name(index).map(|_| self.outputs[index].clone())
    }

    /// The name to write an input's gradient under. An input whose name nothing writes gets no gradient.
    pub fn input_gradient(&self, index: usize) -> Result<String> {
        let name = self.input_gradients.get(index).cloned();
        name.ok_or_else(|| Error::invalid(format_args!("there is no input {index}")))
    }

    /// [`Self::input`] for every input.
    pub fn inputs(&self) -> &[String] {
        &self.inputs
    }

    /// [`Self::input_gradient`] for every input.
    pub fn input_gradients(&self) -> Vec<String> {
        self.input_gradients.clone()
    }

    /// Renames the gradients of all other inputs, so that what is written there is dropped.
    pub(crate) fn keep_input_gradients(&mut self, kept: &[usize]) {
        let others = self.input_gradients.iter_mut().enumerate().filter(|(index, _)| !kept.contains(index));
        others.for_each(|(_, name)| *name = format!("_{name}_unused"));
    }

    /// Whether any gradient reaches an output.
    pub fn has_output_gradient(&self, index: usize) -> bool {
        matches!(self.output_gradients.get(index), Some(Some(_)))
    }

    /// The name of an output's gradient, which is filled with zeros first if none reaches it.
    pub fn output_gradient(&mut self, index: usize) -> Result<String> {
        let output = self.output(index)?;
        if let Some(name) = &self.output_gradients[index] {
            return Ok(name.clone());
        }
        let zeros = format!("{output}_grad_zeros");
        self.emit(OperatorDef::new(ZEROS, [&output], [&zeros]));
        self.output_gradients[index] = Some(zeros.clone());
        Ok(zeros)
    }

    /// Adds an operator, on the forward operator's device.
    pub fn emit(&mut self, mut def: OperatorDef) {
        def.is_gradient_op = Some(true);
        def.device_option = def.device_option.or_else(|| self.op.def().device_option.clone());
        self.emitted.push(def);
    }

    /// Adds an operator that carries the forward operator's arguments and engine.
    pub fn emit_with_arguments(&mut self, kind: &str, inputs: &[String], outputs: &[String]) {
        let forward = self.op.def();
        let (arg, engine) = (forward.arg.clone(), forward.engine.clone());
        self.emit(OperatorDef { arg, engine, ..OperatorDef::new(kind, inputs, outputs) });
    }

    /// Has another definition run in place of the forward operator, such as one with a backward step net.
    /// It must have the same inputs and outputs.
    pub fn replace_forward(&mut self, def: OperatorDef) {
        self.replacement = Some(def);
    }

    /// What [`Self::replace_forward`] was given.
    pub fn replacement(&self) -> Option<&OperatorDef> {
        self.replacement.as_ref()
    }

    /// The operators emitted, in order.
    pub fn finish(self) -> Vec<OperatorDef> {
        self.emitted
    }
}
