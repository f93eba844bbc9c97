//! A net that is ready to run.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use ritornello_core::net::Keep;
use ritornello_core::{Plan, suggestion};

use crate::interface::Interface;
use crate::proto::NetDef;
use crate::{Array, Error, Options, Result, Session, blobs};

/// A checked net with its weights. It never changes; clones and threads share it.
#[derive(Clone)]
pub struct Model(pub(crate) Arc<Loaded>);

pub(crate) struct Loaded {
    pub plan: Arc<Plan>,
    pub source: Source,
    pub has_init: bool,
    /// What each session is fed at its start.
    pub fed: BTreeMap<String, Array>,
    /// Those of them that no net has a use for.
    pub unread: Vec<String>,
    pub interface: Interface,
    pub outputs: Vec<String>,
    pub options: Options,
}

/// A net, and what messages call it.
pub(crate) struct Source {
    pub net: NetDef,
    pub label: Option<String>,
}

impl Source {
    pub fn plan(&self, options: &Options, keep: &Keep) -> Result<Plan> {
        self.check(options, keep).map_err(|error| self.locate(error))
    }

    pub fn check(&self, options: &Options, keep: &Keep) -> Result<Plan> {
        Plan::new(&self.net, options.registry()?, options.engine.clone(), keep)
    }

    /// Names this net in an error that the net may be to blame for.
    pub fn locate(&self, error: Error) -> Error {
        match &self.label {
            Some(label) if error.kind() != crate::ErrorKind::Device => error.within(label),
            _ => error,
        }
    }
}

impl Model {
    /// Opens a session, with blobs of its own.
    pub fn session(&self) -> Result<Session> {
        Session::new(self)
    }

    /// The net.
    pub fn net(&self) -> &NetDef {
        &self.0.source.net
    }

    /// The results that can be fetched after a run.
    pub fn outputs(&self) -> &[String] {
        &self.0.outputs
    }

    /// Names the inputs that make no difference, if there are any. Internal to Ritornello's own crates.
    #[doc(hidden)]
    pub fn describe_unread_inputs(&self) -> Option<String> {
        let unread: Vec<&str> = self.0.unread.iter().map(String::as_str).collect();
        let mut unfed = blobs::required(self.net());
        unfed.retain(|&name| !self.0.fed.contains_key(name));
        let hint = suggestion(unread.first()?, unfed);
        Some(format!("was fed {}, which it does not read{hint}", blobs::listed(&unread)))
    }
}

impl fmt::Debug for Model {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Model").field("name", &self.net().name()).finish_non_exhaustive()
    }
}
