//! The NetDef format and the plugin interface of Ritornello.

mod build;
pub mod links;
pub mod names;
pub mod text;

#[allow(missing_docs, clippy::all)]
mod caffe2 {
    include!(concat!(env!("OUT_DIR"), "/caffe2.rs"));
}

/// How a plugin declares an operator.
pub mod plugin {
    pub use crate::ritornello::plugin::*;
}

// The generated code finds `caffe2` by a path relative to its package.
#[allow(missing_docs, clippy::all)]
mod ritornello {
    pub mod plugin {
        include!(concat!(env!("OUT_DIR"), "/ritornello.plugin.rs"));
    }
}

pub use build::ArgumentValue;
pub use caffe2::*;
