//! The one declaration of an operator, from which validation, documentation and conformance checks come.

mod argument;
mod gradient;
mod sample;

use std::ops::RangeInclusive;
use std::sync::Arc;

use ritornello_ir::{TensorType, Value};

pub use argument::{Arg, ArgKind, Presence};
pub(crate) use gradient::ZEROS;
pub use gradient::{Gradient, GradientMaker};
pub use sample::Sample;

use crate::{CheckedOp, Lowering, Result};

/// Expresses an operator in primitives. It returns the outputs in order: any beyond those that the net names
/// are dropped, and any missing stay unwritten.
pub type LowerFn = dyn for<'g> Fn(&Lowering<'g>) -> Result<Vec<Value<'g>>> + Send + Sync;
/// Gives the output types for the input types. `None` stands for an opaque or unwritten blob.
pub type InferFn = dyn Fn(&CheckedOp, &[Option<TensorType>]) -> Result<Vec<Option<TensorType>>> + Send + Sync;
/// Checks argument values before the net runs.
pub type ValidateFn = dyn Fn(&CheckedOp) -> Result<()> + Send + Sync;

/// Everything about an operator that does not depend on a device.
#[derive(Clone, Default)]
#[non_exhaustive]
pub struct Schema {
    /// The `type` that nets use.
    pub name: String,
    /// Other names that it answers to.
    pub aliases: Vec<String>,
    /// What it computes.
    pub doc: String,
    /// The blobs read.
    pub inputs: Vec<Port>,
    /// The blobs written.
    pub outputs: Vec<Port>,
    /// The arguments understood. Others are ignored, as in Caffe2.
    pub args: Vec<Arg>,
    /// Input and output indices that nets commonly give one name. The engine makes any pair safe.
    pub in_place: Vec<(usize, usize)>,
    /// Whether it draws random numbers.
    pub random: bool,
    /// Whether it is a time loop, whose lowering is the fused form and whose kernel is the interpreter.
    pub is_loop: bool,
    /// Whether it is a loop that never fuses: its lowering unrolls it, and its kernel is the interpreter.
    pub unrolls: bool,
    /// Whether it makes blobs views of each other, so that a net using it runs operator by operator.
    pub links: bool,
    /// See [`ValidateFn`].
    pub validate: Option<Arc<ValidateFn>>,
    /// See [`LowerFn`].
    pub lower: Option<Arc<LowerFn>>,
    /// See [`InferFn`]. An operator with a lowering needs none.
    pub infer: Option<Arc<InferFn>>,
    /// How gradients pass through it.
    pub gradient: Gradient,
    /// Valid uses, for the conformance suite.
    pub samples: Vec<Arc<dyn Fn() -> Sample + Send + Sync>>,
}

/// An input or output.
#[derive(Debug, Clone)]
#[allow(missing_docs)]
pub struct Port {
    pub name: String,
    pub doc: String,
    pub count: Count,
}

/// How many blobs a port takes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Count {
    One,
    ZeroOrOne,
    Any,
}

impl Port {
    /// How many blobs a list of ports takes in all.
    pub fn arity(ports: &[Self]) -> RangeInclusive<usize> {
        let least = ports.iter().filter(|port| port.count == Count::One).count();
        let unbounded = ports.iter().any(|port| port.count == Count::Any);
        least..=if unbounded { usize::MAX } else { ports.len() }
    }
}

macro_rules! ports {
    ($($(#[$doc:meta])* $method:ident => $list:ident, $count:ident;)*) => {$(
        $(#[$doc])*
        #[must_use]
        pub fn $method(mut self, name: &str, doc: &str) -> Self {
            self.$list.push(Port { name: name.into(), doc: doc.into(), count: Count::$count });
            self
        }
    )*};
}

impl Schema {
    /// Starts the declaration of an operator.
    pub fn new(name: &str, doc: &str) -> Self {
        Self { name: name.into(), doc: doc.into(), ..Self::default() }
    }

    ports! {
        /// Adds an input.
        input => inputs, One;
        /// Adds an input that may be left out.
        optional_input => inputs, ZeroOrOne;
        /// Adds any number of inputs.
        more_inputs => inputs, Any;
        /// Adds an output.
        output => outputs, One;
        /// Adds an output that may be left out.
        optional_output => outputs, ZeroOrOne;
        /// Adds any number of outputs.
        more_outputs => outputs, Any;
    }

    /// Whether the operator is a loop of either kind.
    pub(crate) fn repeats(&self) -> bool {
        self.is_loop || self.unrolls
    }

    /// Adds another name.
    #[must_use]
    pub fn alias(mut self, name: &str) -> Self {
        self.aliases.push(name.into());
        self
    }

    /// Adds an argument.
    #[must_use]
    pub fn arg(mut self, arg: Arg) -> Self {
        self.args.push(arg);
        self
    }

    /// Adds an in-place pair.
    #[must_use]
    pub fn in_place(mut self, input: usize, output: usize) -> Self {
        self.in_place.push((input, output));
        self
    }

    /// Declares that the operator draws random numbers.
    #[must_use]
    pub fn random(self) -> Self {
        Self { random: true, ..self }
    }

    /// Declares that the operator is a time loop.
    #[must_use]
    pub fn time_loop(self) -> Self {
        Self { is_loop: true, ..self }
    }

    /// Declares that the operator is a loop, which its lowering may unroll.
    #[must_use]
    pub fn unrolled_loop(self) -> Self {
        Self { unrolls: true, ..self }
    }

    /// Declares that the operator makes blobs views of each other.
    #[must_use]
    pub fn links(self) -> Self {
        Self { links: true, ..self }
    }

    /// Sets the check of argument values.
    #[must_use]
    pub fn validate(self, validate: impl Fn(&CheckedOp) -> Result<()> + Send + Sync + 'static) -> Self {
        Self { validate: Some(Arc::new(validate)), ..self }
    }

    /// Sets the lowering.
    #[must_use]
    pub fn lower(
        self,
        lower: impl for<'g> Fn(&Lowering<'g>) -> Result<Vec<Value<'g>>> + Send + Sync + 'static,
    ) -> Self {
        Self { lower: Some(Arc::new(lower)), ..self }
    }

    /// Sets the type inference.
    #[must_use]
    pub fn infer(
        self,
        infer: impl Fn(&CheckedOp, &[Option<TensorType>]) -> Result<Vec<Option<TensorType>>>
        + Send
        + Sync
        + 'static,
    ) -> Self {
        Self { infer: Some(Arc::new(infer)), ..self }
    }

    /// Sets a function that emits the gradient operators.
    #[must_use]
    pub fn gradient(
        self,
        make: impl Fn(&mut GradientMaker<'_>) -> Result<()> + Send + Sync + 'static,
    ) -> Self {
        Self { gradient: Gradient::Made(Arc::new(make)), ..self }
    }

    /// Takes the gradient from the lowering.
    #[must_use]
    pub fn derived_gradient(self) -> Self {
        Self { gradient: Gradient::Derived, ..self }
    }

    /// Declares that no gradient reaches the inputs, as for a comparison or a fill.
    #[must_use]
    pub fn stops_gradient(self) -> Self {
        Self { gradient: Gradient::Stopped, ..self }
    }

    /// Adds a valid use. It is only built when the conformance suite asks.
    #[must_use]
    pub fn sample(mut self, sample: impl Fn() -> Sample + Send + Sync + 'static) -> Self {
        self.samples.push(Arc::new(sample));
        self
    }
}
