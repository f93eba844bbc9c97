//! From nets and weights to a model.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::fmt;
use std::path::Path;
use std::sync::Arc;

use ritornello_core::net::Keep;
use ritornello_core::{Frame, Instance, Plan, bail, random};
use ritornello_formats::{NetFile, decode_net, read_net};

use crate::budget::Budget;
use crate::interface::Interface;
use crate::model::{Loaded, Source};
use crate::proto::NetDef;
use crate::{Array, Error, Model, Options, Result, blobs, bundled, files};

/// The parts of a [`Model`], as they are gathered.
///
/// ```
/// use ritornello::proto::{NetDef, OperatorDef};
/// use ritornello::{Array, Model, Options};
///
/// let ops = [OperatorDef::new("Mul", ["x", "w"], ["scaled"]), OperatorDef::new("Relu", ["scaled"], ["y"])];
/// let model = Model::from_net(NetDef::new("layer", ops))
///     .weights([("w", Array::vector(&[2.0_f32, -1.0]))])
///     .also_outputs(["scaled"])
///     .options(Options::default().threads(0))
///     .build()?;
/// assert_eq!(model.outputs(), ["y", "scaled"]);
/// # Ok::<(), ritornello::Error>(())
/// ```
#[must_use]
pub struct ModelBuilder {
    net: Source,
    /// The operators that its file leaves to plugins.
    foreign: BTreeSet<String>,
    inits: Vec<Source>,
    weights: BTreeMap<String, Array>,
    inputs: BTreeMap<String, Array>,
    outputs: Vec<String>,
    extra_outputs: Vec<String>,
    options: Options,
}

impl Model {
    /// Starts a model from a file: a NetDef in binary or text form, or an ONNX model with its weights.
    pub fn from_file(path: impl AsRef<Path>) -> Result<ModelBuilder> {
        let file = read_net(path.as_ref()).map_err(Error::invalid)?;
        Ok(ModelBuilder::new(file, Some(path.as_ref().display().to_string())))
    }

    /// As [`from_file`](Self::from_file), from the contents of a file that refers to no other.
    pub fn from_bytes(bytes: &[u8]) -> Result<ModelBuilder> {
        Ok(ModelBuilder::new(decode_net(bytes).map_err(Error::invalid)?, None))
    }

    /// Starts a model from a net in memory.
    pub fn from_net(net: NetDef) -> ModelBuilder {
        ModelBuilder::new(net.into(), None)
    }
}

impl ModelBuilder {
    fn new(NetFile { net, init, foreign }: NetFile, label: Option<String>) -> Self {
        let source = |net| Source { net, label: label.clone() };
        let (net, inits) = (source(net), init.into_iter().map(source).collect());
        let (weights, inputs, outputs, extra_outputs, options) = Default::default();
        Self { net, foreign, inits, weights, inputs, outputs, extra_outputs, options }
    }

    /// Adds a net that runs once, when the model is built. What it writes are the model's weights.
    pub fn init(mut self, net: NetDef) -> Self {
        self.inits.push(Source { net, label: Some("the init net".into()) });
        self
    }

    /// As [`init`](Self::init), from a file.
    pub fn init_file(mut self, path: impl AsRef<Path>) -> Result<Self> {
        let label = Some(path.as_ref().display().to_string());
        self.inits.push(Source { net: files::read_net(path)?, label });
        Ok(self)
    }

    /// As [`init`](Self::init), from the contents of a file.
    pub fn init_bytes(self, bytes: &[u8]) -> Result<Self> {
        let file = decode_net(bytes).map_err(|cause| Error::invalid(cause).within("the init net"))?;
        bundled::require_plugins(&file.foreign, &Options::default())?;
        Ok(self.init(files::with_its_weights(file)))
    }

    /// Adds weights, which sessions share. The init net can read them, and cannot replace them.
    pub fn weights(mut self, weights: impl IntoIterator<Item = (impl Into<String>, Array)>) -> Self {
        self.weights.extend(weights.into_iter().map(|(name, array)| (name.into(), array)));
        self
    }

    /// Adds blobs that every session is fed at its start. The init net can read them, and cannot replace them.
    pub fn inputs(mut self, inputs: impl IntoIterator<Item = (impl Into<String>, Array)>) -> Self {
        self.inputs.extend(inputs.into_iter().map(|(name, array)| (name.into(), array)));
        self
    }

    /// Adds blobs to those that can be fetched. Other results may never reach memory.
    ///
    /// With none, the outputs are the net's `external_output`, or else the blobs that nothing reads.
    pub fn outputs(mut self, outputs: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.outputs.extend(outputs.into_iter().map(Into::into));
        self
    }

    /// As [`outputs`](Self::outputs), but beside the net's own outputs rather than in their place.
    pub fn also_outputs(mut self, outputs: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.extra_outputs.extend(outputs.into_iter().map(Into::into));
        self
    }

    /// Sets how the model runs.
    pub fn options(mut self, options: Options) -> Self {
        self.options = options;
        self
    }

    /// Checks the nets and runs the init net.
    pub fn build(mut self) -> Result<Model> {
        bundled::require_plugins(&self.foreign, &self.options).map_err(|error| self.net.locate(error))?;
        self.options.budget = Budget::new(self.options.limits.memory_bytes);
        self.options.weights = Default::default();
        if self.outputs.is_empty() {
            self.outputs = blobs::default_outputs(&self.net.net);
        }
        self.extra_outputs.retain(|name| !self.outputs.contains(name));
        self.outputs.append(&mut self.extra_outputs);
        let plan = self.net.plan(&self.options, &Keep::Only(self.outputs.clone()))?;
        let written: HashSet<&str> = blobs::written(&self.net.net).collect();
        let is_unread = |name: &&String| !plan.needs(name) && !written.contains(name.as_str());
        let mut unread: Vec<String> = self.inputs.keys().filter(is_unread).cloned().collect();
        let mut weights = Frame::default();
        let has_init = !self.inits.is_empty();
        for mut init in std::mem::take(&mut self.inits) {
            weights = self.run_init(&mut init, weights).map_err(|error| init.locate(error))?;
            // The init net was fed those that it reads.
            unread.retain(|name| !weights.contains_key(name));
        }
        if !self.weights.is_empty() {
            let mut instance = self.instance(self.net.plan(&self.options, &Keep::All)?, weights)?;
            self.weights.iter().try_for_each(|(name, array)| instance.feed(name, array))?;
            weights = instance.into_blobs()?;
        }
        weights.retain(|name, _| {
            name != random::STATE && !random::is_engine_state(name) && !self.inputs.contains_key(name)
        });
        let Self { net: source, inputs: fed, outputs, options, .. } = self;
        let interface = Interface::new(&source.net, &plan, &weights).map_err(|error| source.locate(error))?;
        let plan = Arc::new(plan.with_initial(weights));
        Ok(Model(Arc::new(Loaded { plan, source, has_init, fed, unread, interface, outputs, options })))
    }

    fn run_init(&self, init: &mut Source, earlier: Frame) -> Result<Frame> {
        let given = |name: &str| self.inputs.get(name).or(self.weights.get(name));
        let mut missing = blobs::required(&init.net);
        missing.retain(|&name| given(name).is_none() && !earlier.contains_key(name));
        if blobs::written(&self.net.net).any(|name| missing.contains(&name)) {
            let missing = blobs::listed(&missing);
            bail!("the init net reads {missing}, which the net writes; the two seem to be swapped");
        }
        let mut instance = self.instance(init.check(&self.options, &Keep::All)?, earlier)?;
        // The plan has its own copy, and this may hold all the weights.
        init.net.op = Vec::new();
        for name in instance.plan().clone().net().free_inputs() {
            given(name).map_or(Ok(()), |array| instance.feed(name, array))?;
        }
        instance.run()?;
        instance.into_blobs()
    }

    /// The blobs go in as they are: were they the plan's, they would be shared and could not be frozen later.
    fn instance(&self, plan: Plan, blobs: Frame) -> Result<Instance> {
        let mut instance = Instance::new(Arc::new(plan), bundled::devices(&self.options))?;
        instance.workspace_mut().innermost().extend(blobs);
        Ok(instance)
    }
}

impl fmt::Debug for ModelBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ModelBuilder").field("name", &self.net.net.name()).finish_non_exhaustive()
    }
}
