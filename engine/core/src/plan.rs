//! A net that is ready for any number of instances.

use std::collections::HashSet;
use std::sync::Arc;

use ritornello_schemas::NetDef;

use crate::device::Place;
use crate::net::{Keep, Outline, Settings};
use crate::{Blob, CheckedNet, CheckedOp, Frame, Options, Registry, Result, random};

/// A checked net with its weights. It never changes, so threads can share it.
pub struct Plan {
    pub(crate) name: String,
    pub(crate) outline: Arc<Outline>,
    pub(crate) settings: Arc<Settings>,
    /// What every instance starts with.
    pub(crate) initial: Frame,
    free_inputs: HashSet<String>,
}

impl Plan {
    /// Checks a net. Only the blobs in `keep` are sure to be readable after a run.
    pub fn new(net: &NetDef, registry: Arc<Registry>, options: Options, keep: &Keep) -> Result<Self> {
        let settings = Arc::new(Settings { registry, options });
        let mut checked = CheckedNet::new(net, settings.clone())?;
        let mut keep = keep.clone();
        if checked.any(&|op| op.schema().random) {
            let mut advance = random::advance();
            advance.device_option = net.op.last().and_then(|last| last.device_option.clone());
            let mut net = net.clone();
            net.op.push(advance);
            checked = CheckedNet::new(&net, settings.clone())?;
            if let Keep::Only(names) = &mut keep {
                names.push(random::STATE.into());
            }
        }
        let free_inputs = checked.free_inputs().into_iter().map(String::from).collect();
        let outline = Arc::new(Outline::new(Arc::new(checked), &keep));
        Ok(Self { name: net.name().to_owned(), outline, settings, initial: Frame::default(), free_inputs })
    }

    /// Gives every instance these blobs to start with, such as the results of an init net. Instances share
    /// their memory, and work that depends only on those that the net never writes is done once.
    #[must_use]
    pub fn with_initial(mut self, mut blobs: Frame) -> Self {
        let written: HashSet<&str> = self.net().written().collect();
        for (name, blob) in &mut blobs {
            if let Blob::Tensor(tensor) = blob
                && !written.contains(&**name)
            {
                tensor.freeze();
            }
        }
        self.initial.extend(blobs);
        self
    }

    /// The checked net.
    pub fn net(&self) -> &CheckedNet {
        &self.outline.net
    }

    /// Whether the net may read a blob, or keeps it.
    pub fn needs(&self, blob: &str) -> bool {
        self.outline.liveness.is_needed_from(blob, 0)
    }

    /// Whether a blob is among [`CheckedNet::free_inputs`], without going through the net.
    pub fn has_free_input(&self, blob: &str) -> bool {
        self.free_inputs.contains(blob)
    }

    /// How the net runs.
    pub fn options(&self) -> &Options {
        &self.settings.options
    }

    /// The device that fed blobs go to: the first GPU that the net uses, or else the CPU.
    pub fn home(&self) -> Place {
        let first_gpu = || self.net().ops().iter().map(|op| op.place()).find(|&place| place != Place::Cpu);
        self.options().device.or_else(first_gpu).unwrap_or(Place::Cpu)
    }

    /// Whether the net computes gradients.
    pub(crate) fn trains(&self) -> bool {
        let is_gradient =
            |op: &Arc<CheckedOp>| op.def().is_gradient_op() || op.schema().name.ends_with("Gradient");
        self.net().ops().iter().any(is_gradient)
    }
}
