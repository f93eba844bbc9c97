//! Internal to Ritornello: reading and writing nets and tensors.
//!
//! A file is read according to its content, and written according to its extension.

mod atomic;
mod content;
mod declared;
mod encoding;
pub mod graphviz;
mod net;
mod onnx;
mod tensors;

use std::collections::BTreeSet;
use std::fmt::Display;
use std::path::{Path, PathBuf};

use ritornello_schemas::NetDef;

pub use atomic::{check_writable, replaced_file, write_atomically};
pub use declared::{DeclaredType, declared_types};
pub use net::{decode_net, read_net, require_defined, write_net};
pub use tensors::{TensorFile, check_tensor_format, read_each_tensor, read_tensors, write_tensors};

/// What a net's file holds.
#[derive(Debug, Clone, PartialEq)]
pub struct NetFile {
    /// The net.
    pub net: NetDef,
    /// A net that makes the weights, if the format keeps them in the same file.
    pub init: Option<NetDef>,
    /// The operators of an ONNX model that were not translated, and are left for plugins to define.
    pub foreign: BTreeSet<String>,
}

impl From<NetDef> for NetFile {
    fn from(net: NetDef) -> Self {
        Self { net, init: None, foreign: BTreeSet::new() }
    }
}

/// What is wrong with some content, wherever it came from.
pub type Cause = Box<dyn std::error::Error + Send + Sync>;

/// A file that could not be read or written.
#[derive(Debug, thiserror::Error)]
#[error("{}: {cause}", path.display())]
pub struct FileError {
    path: PathBuf,
    cause: String,
}

impl FileError {
    /// Blames the file at `path`.
    pub fn new(path: &Path, cause: impl Display) -> Self {
        Self { path: path.to_owned(), cause: cause.to_string() }
    }
}

fn read_with<T>(path: &Path, decode: impl FnOnce(&[u8]) -> Result<T, Cause>) -> Result<T, FileError> {
    let bytes = std::fs::read(path).map_err(|error| FileError::new(path, error))?;
    decode(&bytes).map_err(|cause| FileError::new(path, cause))
}

fn extension(path: &Path) -> String {
    path.extension().unwrap_or_default().to_string_lossy().to_lowercase()
}

/// Refuses the extension of a format that is never written, or one of `others`.
fn refuse_foreign(path: &Path, others: &[&str], instead: &str) -> Result<(), FileError> {
    const NEVER_WRITTEN: [&str; 10] = ["csv", "h5", "json", "mat", "onnx", "pkl", "pt", "pth", "tsv", "yaml"];
    match extension(path).as_str() {
        foreign if NEVER_WRITTEN.contains(&foreign) || others.contains(&foreign) => {
            Err(FileError::new(path, format_args!("{instead}, not as .{foreign}")))
        }
        _ => Ok(()),
    }
}
