//! Named blobs, in nested frames.

use std::any::Any;
use std::sync::Arc;

use foldhash::HashMap;

use crate::{Error, Result, Tensor, bail, suggestion};

/// A value that only the operators which share it understand.
pub type Opaque = Arc<dyn Any + Send + Sync>;

/// What a name stands for.
#[derive(Clone)]
pub enum Blob {
    /// A tensor that writing replaces.
    Tensor(Tensor),
    /// A tensor that writing goes through to, so that all views of its memory see it. Its size is fixed.
    Link(Tensor),
    /// Anything else.
    Opaque(Opaque),
}

impl Blob {
    /// The tensor, unless the blob is opaque.
    pub fn tensor(&self) -> Option<&Tensor> {
        match self {
            Self::Tensor(tensor) | Self::Link(tensor) => Some(tensor),
            Self::Opaque(_) => None,
        }
    }
}

/// One level of a workspace.
pub type Frame = HashMap<String, Blob>;

/// A stack of frames. A name is looked up from the innermost outward, and a new one goes in the innermost.
#[derive(Clone, Default)]
pub struct Workspace {
    outermost: Frame,
    nested: Vec<Frame>,
}

impl Workspace {
    /// The blob of that name.
    pub fn get(&self, name: &str) -> Option<&Blob> {
        self.frames().find_map(|frame| frame.get(name))
    }

    /// The tensor of that name.
    pub fn tensor(&self, name: &str) -> Result<&Tensor> {
        let Some(tensor) = self.get(name).ok_or_else(|| self.missing(name))?.tensor() else {
            bail!("blob {name:?} is not a tensor");
        };
        Ok(tensor)
    }

    /// Replaces a blob where it is found, or else creates it. Returns what it was.
    pub fn set(&mut self, name: &str, blob: Blob) -> Option<Blob> {
        let mut frames = self.nested.iter_mut().rev().chain(std::iter::once(&mut self.outermost));
        match frames.find_map(|frame| frame.get_mut(name)) {
            Some(found) => Some(std::mem::replace(found, blob)),
            None => self.innermost().insert(name.to_owned(), blob),
        }
    }

    /// The frame that new blobs go in. Inserting here hides an outer blob of the same name.
    pub fn innermost(&mut self) -> &mut Frame {
        self.nested.last_mut().unwrap_or(&mut self.outermost)
    }

    /// The frame that outlasts every loop.
    pub fn outermost(&mut self) -> &mut Frame {
        &mut self.outermost
    }

    /// Makes `frame` the innermost.
    pub fn push(&mut self, frame: Frame) {
        self.nested.push(frame);
    }

    /// Takes back the frame that was pushed last.
    pub fn pop(&mut self) -> Frame {
        self.nested.pop().unwrap_or_default()
    }

    /// Every name and blob, innermost first.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &Blob)> {
        self.frames().flatten().map(|(name, blob)| (name.as_str(), blob))
    }

    /// The error for a name that has no blob.
    pub fn missing(&self, name: &str) -> Error {
        let hint = suggestion(name, self.iter().map(|(known, _)| known));
        Error::invalid(format_args!("blob {name:?} was neither fed nor written by an earlier operator{hint}"))
    }

    fn frames(&self) -> impl Iterator<Item = &Frame> {
        self.nested.iter().rev().chain([&self.outermost])
    }
}
