//! How a GPU is opened.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use ritornello_core::device::Allocator;
use ritornello_core::{Error, Result};

const SCHEDULE_VARIABLE: &str = "RITO_CUDA_SCHEDULE";

/// The choices for [`Cuda::new`](crate::Cuda::new).
#[derive(Clone, Default)]
pub struct CudaOptions {
    /// Which GPU.
    pub index: usize,
    /// A caller's `CUstream` in the GPU's primary context, which must outlive the device and its memory.
    /// Zero is the default stream. Without one, the device creates its own.
    pub stream: Option<usize>,
    /// A caller's allocator, whose memory is ordered on the same stream.
    pub allocator: Option<Arc<dyn Allocator>>,
    /// The one schedule that loops may use. Without it, `RITO_CUDA_SCHEDULE` decides, and then the device.
    pub schedule: Option<Schedule>,
    /// Whether the factors of `F32` products may be rounded to TF32.
    pub tf32: bool,
}

/// A way to run a fused loop on a GPU.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Schedule {
    /// One block for each batch tile runs the whole sequence.
    Block,
    /// A cluster of blocks shares the weights, and states cross through distributed shared memory.
    Cluster,
    /// A cooperative grid shares the weights, and states cross through global memory.
    Grid,
    /// Each block keeps the matrices of some rows in registers, and never waits for another.
    Tile,
    /// Many steps run at once: those of a matrix state on tensor cores, and those of an affine cell side by side.
    Chunked,
    /// Each step launches its own products and kernels.
    Stepped,
}

impl Schedule {
    /// Every schedule, from the smallest cells to the largest.
    pub const ALL: [Self; 6] =
        [Self::Block, Self::Cluster, Self::Grid, Self::Tile, Self::Chunked, Self::Stepped];

    /// The name in reports and in `RITO_CUDA_SCHEDULE`.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Block => "block",
            Self::Cluster => "cluster",
            Self::Grid => "grid",
            Self::Tile => "tile",
            Self::Chunked => "chunked",
            Self::Stepped => "stepped",
        }
    }

    pub(crate) fn from_environment() -> Result<Option<Self>> {
        let name = std::env::var_os(SCHEDULE_VARIABLE).filter(|name| !name.is_empty());
        name.map(|name| name.to_string_lossy().parse())
            .transpose()
            .map_err(|error: Error| error.within(SCHEDULE_VARIABLE))
    }
}

impl FromStr for Schedule {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        Self::ALL.into_iter().find(|schedule| schedule.name() == name).ok_or_else(|| {
            let known = Self::ALL.map(Self::name).join(", ");
            Error::invalid(format_args!("expected one of the schedules {known}, but got {name:?}"))
        })
    }
}

impl fmt::Display for Schedule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}
