//! Running a model.

use std::fmt;

use ritornello_core::{Instance, Tensor, suggestion};

use crate::explain::{Explanation, Sizes};
use crate::slices::Staging;
use crate::{Array, DType, Error, Model, Result, blobs, bundled};

/// One user's blobs and random state for a [`Model`]. They last from run to run, so a net can train.
///
/// The first run with each set of input shapes compiles the net; later ones reuse that code and its memory.
pub struct Session {
    pub(crate) model: Model,
    pub(crate) instance: Instance,
    pub(crate) staging: Staging,
}

impl Session {
    pub(crate) fn new(model: &Model) -> Result<Self> {
        let instance = Instance::new(model.0.plan.clone(), bundled::devices(&model.0.options))?;
        let mut session = Self { model: model.clone(), instance, staging: Staging::default() };
        model.0.fed.iter().try_for_each(|(name, array)| session.feed(name, array))?;
        Ok(session)
    }

    /// The model being run.
    pub fn model(&self) -> &Model {
        &self.model
    }

    /// Sets a blob to a copy of an array. A weight is replaced in this session only.
    pub fn feed(&mut self, name: &str, array: &Array) -> Result<()> {
        self.instance.feed(name, array)
    }

    /// Runs the net once, to completion.
    pub fn run(&mut self) -> Result<()> {
        self.instance.run().map_err(|error| self.located(error))
    }

    /// A copy of an output, a weight or a fed blob.
    pub fn fetch(&self, name: &str) -> Result<Array> {
        let array = self.instance.runtime().download(self.tensor(name)?)?;
        Ok(array.cast(self.fetched_type(array.dtype())))
    }

    /// The names that [`fetch`](Self::fetch) accepts now, in order.
    pub fn blobs(&self) -> Vec<&str> {
        let names = self.instance.workspace().iter().map(|(name, _)| name);
        let is_internal = |name: &str| name == ritornello_core::random::STATE || name.contains('\0');
        let mut names: Vec<&str> =
            names.filter(|name| !is_internal(name) && self.instance.tensor(name).is_ok()).collect();
        names.sort_unstable();
        names
    }

    /// Describes how the last run went.
    pub fn explain(&self) -> Explanation {
        Explanation::new(&self.instance)
    }

    /// The memory that each operator will need for the blobs fed so far. Nothing runs, and no result is allocated.
    pub fn sizes(&self) -> Result<Vec<Sizes>> {
        self.instance.estimate_memory().map_err(|error| self.located(error))
    }

    /// The blobs and devices. Internal to Ritornello's own crates.
    #[doc(hidden)]
    pub fn instance_mut(&mut self) -> &mut Instance {
        &mut self.instance
    }

    /// As [`fetch`](Self::fetch), with no copy. Internal to Ritornello's own crates.
    #[doc(hidden)]
    pub fn tensor(&self, name: &str) -> Result<&Tensor> {
        let known = || blobs::written(self.model.net());
        if self.instance.workspace().get(name).is_none() && known().all(|known| known != name) {
            let hint = suggestion(name, known().chain(self.blobs()));
            return Err(Error::invalid(format_args!("the net has no blob called {name:?}{hint}")));
        }
        self.instance.tensor(name)
    }

    /// The type that a blob of this type is fetched as. Internal to Ritornello's own crates.
    #[doc(hidden)]
    pub fn fetched_type(&self, working: DType) -> DType {
        if working == self.instance.plan().options().precision { DType::F32 } else { working }
    }

    fn located(&self, error: Error) -> Error {
        self.model.0.source.locate(self.with_missing_blobs(error))
    }

    /// A run stops at the first blob that it lacks. This adds the others, and the likely reason.
    fn with_missing_blobs(&self, error: Error) -> Error {
        let mut missing = blobs::required(self.model.net());
        missing.retain(|name| self.instance.workspace().get(name).is_none());
        if !missing.first().is_some_and(|first| error.to_string().contains(&format!("{first:?}"))) {
            return error;
        }
        let mut message = format!("{error}\nthe net still needs {}", blobs::listed(&missing));
        if let Some(unread) = self.model.describe_unread_inputs() {
            message += &format!("; it {unread}");
        }
        if !self.model.0.has_init {
            message += "; no init net was given";
        }
        Error::new(error.kind(), message)
    }
}

impl fmt::Debug for Session {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Session").field("model", &self.model).finish_non_exhaustive()
    }
}
