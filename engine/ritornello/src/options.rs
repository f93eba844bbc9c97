//! Choices about how a model runs.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use ritornello_core::Registry;
use ritornello_cpu::SharedWeights;

use crate::budget::{Budget, installed_memory};
use crate::{DType, Device, Fuse, Result, bundled};

/// How a model runs.
///
/// ```
/// use ritornello::{Device, Options, Precision};
///
/// let options = Options::default().device(Device::Cuda(0)).precision(Precision::F16);
/// ```
#[derive(Clone)]
#[must_use]
pub struct Options {
    pub(crate) engine: ritornello_core::Options,
    pub(crate) threads: usize,
    pub(crate) tf32: bool,
    pub(crate) limits: Limits,
    /// Each model starts its own.
    pub(crate) budget: Budget,
    pub(crate) weights: SharedWeights,
    /// `None` stands for the linked operators.
    pub(crate) registry: Option<Arc<Registry>>,
}

impl Default for Options {
    fn default() -> Self {
        let limits = Limits::default();
        Self {
            engine: Default::default(),
            threads: 1,
            tf32: false,
            limits,
            budget: Budget::new(limits.memory_bytes),
            weights: SharedWeights::default(),
            registry: None,
        }
    }
}

impl Options {
    /// Overrides every device option in the net. Otherwise the net decides, and the default is the CPU.
    pub fn device(mut self, device: Device) -> Self {
        self.engine.device = Some(device);
        self
    }

    /// Whether loops are compiled. The default is [`Fuse::Auto`].
    pub fn fuse(mut self, fuse: Fuse) -> Self {
        self.engine.fuse = fuse;
        self
    }

    /// Computes an `f32` net in another type. Fetched blobs still come back as `f32`.
    pub fn precision(mut self, precision: Precision) -> Self {
        self.tf32 = precision == Precision::TF32;
        self.engine.precision = match precision {
            Precision::F32 | Precision::TF32 => DType::F32,
            Precision::F16 => DType::F16,
            Precision::BF16 => DType::BF16,
        };
        self
    }

    /// How many CPU threads a session may use; 0 means one for each core. The default is 1, the calling
    /// thread. Results do not depend on it.
    pub fn threads(mut self, threads: usize) -> Self {
        self.threads = threads;
        self
    }

    /// Seeds the operators that have no seed of their own. The default is 0.
    pub fn seed(mut self, seed: u64) -> Self {
        self.engine.seed = seed;
        self
    }

    /// Replaces the default limits.
    pub fn limits(mut self, limits: Limits) -> Self {
        self.engine.max_tensor_bytes = limits.tensor_bytes;
        self.engine.max_nesting = limits.nesting;
        self.limits = limits;
        self
    }

    /// Loads plugins, and lets nets use their operators and kernels. Other `Options` are not affected.
    /// A library stays loaded until the process ends.
    ///
    /// # Errors
    /// If a file is not a plugin for this engine, or defines what is already defined. The error names the file.
    ///
    /// # Safety
    /// A library is native code, which runs in this process. It must keep to the rules of `ritornello.h`.
    pub unsafe fn with_plugins(&self, libraries: &[impl AsRef<Path>]) -> Result<Self> {
        // SAFETY: the caller trusts these libraries to keep to `ritornello.h`, which is all that loading needs.
        let registry = unsafe { ritornello_abi::load(&*self.registry()?, libraries)? };
        Ok(Self { registry: Some(Arc::new(registry)), ..self.clone() })
    }

    /// Opens devices. Internal to Ritornello's own crates.
    #[doc(hidden)]
    pub fn devices(&self) -> ritornello_core::device::DeviceOpener {
        bundled::devices(self)
    }

    /// The operators that nets may use. Internal to Ritornello's own crates.
    #[doc(hidden)]
    pub fn registry(&self) -> Result<Arc<Registry>> {
        self.registry.clone().map_or_else(bundled::registry, Ok)
    }
}

impl fmt::Debug for Options {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ritornello_core::Options { device, fuse, precision, seed, .. } = &self.engine;
        f.debug_struct("Options")
            .field("device", device)
            .field("fuse", fuse)
            .field("precision", precision)
            .field("tf32", &self.tf32)
            .field("threads", &self.threads)
            .field("seed", seed)
            .field("limits", &self.limits)
            .finish_non_exhaustive()
    }
}

/// The float type that an `f32` net is computed in.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Precision {
    /// Single precision throughout.
    #[default]
    F32,
    /// IEEE half precision, with sums and carried states in `f32`.
    F16,
    /// Brain floats, with sums and carried states in `f32`.
    BF16,
    /// Single precision, but a GPU may round the factors of products to 11 significant bits.
    TF32,
}

/// Sizes beyond which a net or a file is refused.
///
/// ```
/// use ritornello::{Limits, Options};
///
/// let mut limits = Limits::default();
/// limits.memory_bytes = 2 << 30;
/// let options = Options::default().limits(limits);
/// ```
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Limits {
    /// How deep step nets may lie inside each other.
    pub nesting: usize,
    /// The size of one tensor.
    pub tensor_bytes: usize,
    /// The host memory that a model and all its sessions compute in. The default is all that the machine has.
    pub memory_bytes: usize,
}

impl Default for Limits {
    fn default() -> Self {
        let engine = ritornello_core::Options::default();
        Self {
            nesting: engine.max_nesting,
            tensor_bytes: engine.max_tensor_bytes,
            memory_bytes: installed_memory(),
        }
    }
}
