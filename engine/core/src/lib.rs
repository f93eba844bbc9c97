//! Internal to Ritornello: tensors, operators, the registry and the executor.
//!
//! An operator is a [`Schema`] with a lowering to primitives, or with hand-written [`Operator`] kernels, or
//! both. A [`Plan`] is a net checked against a [`Registry`]. An [`Instance`] runs it: neighbouring operators
//! that lower are compiled together, once for each set of input types, and the rest run one by one.

pub mod device;
mod error;
pub mod execute;
pub mod gradient;
mod instance;
pub mod interrupt;
pub mod lowering;
mod names;
pub mod net;
mod operator;
mod options;
mod output;
mod plan;
pub mod random;
mod registry;
pub mod schema;
mod tensor;
mod workspace;

pub use error::{Error, ErrorKind, Result};
pub use instance::Instance;
pub use lowering::Lowering;
pub use names::suggestion;
pub use net::{CheckedNet, CheckedOp};
pub use operator::{Bytes, Context, KernelDef, Operator};
pub use options::{Fuse, Options};
pub use output::Output;
pub use plan::Plan;
pub use registry::{Registration, Registry};
pub use schema::{Arg, Sample, Schema};
pub use tensor::Tensor;
pub use workspace::{Blob, Frame, Opaque, Workspace};
pub use {inventory, ritornello_compiler as compiler, ritornello_ir as ir, ritornello_schemas as proto};
