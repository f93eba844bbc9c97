//! Internal to Ritornello: the `CUDNN` engine, for stacked layers and dropout.
//!
//! A kernel declines where cuDNN 9 is absent or does not take the case, and the default engine runs instead.

mod cache;
mod descriptors;
mod dropout;
mod handle;
mod layers;
mod library;
mod memory;
mod parameters;
mod states;

use std::sync::Arc;

pub use library::version;
use ritornello_core::device::DeviceKind;
use ritornello_core::{Bytes, CheckedOp, Context, KernelDef, Result, register};

use cache::Cache;

register!(kernels: [
    kernel("Recurrent", layers::forward).needs(layers::needs),
    kernel("RecurrentGradient", layers::backward).needs(layers::needs),
    kernel("RecurrentParamGet", parameters::get).needs(|_, _, _| Ok(Bytes::default())),
    kernel("RecurrentParamSet", parameters::set).needs(|_, _, _| Ok(Bytes::default())),
    kernel("Dropout", dropout::forward).needs(dropout::needs),
    kernel("DropoutGrad", dropout::backward).needs(dropout::needs),
]);

/// One run of an operator, with the descriptors that it keeps from run to run.
type Run<K, D> = fn(&CheckedOp, &mut dyn Context, &mut Cache<K, D>) -> Result<()>;

fn kernel<K: Send + 'static, D: Send + 'static>(operator: &str, run: Run<K, D>) -> KernelDef {
    let create = move |op: &Arc<CheckedOp>| {
        version()?;
        let (op, mut cache) = (op.clone(), Cache::default());
        Ok(move |context: &mut dyn Context| run(&op, context, &mut cache))
    };
    KernelDef::new(operator, DeviceKind::Cuda, create).engine("CUDNN")
}
