//! The limits of other GPUs, so that tests can plan for a GPU that is not at hand.

use ritornello_core::{Error, Result};

use super::Limits;
use crate::Architecture;

const VARIABLE: &str = "RITO_TEST_GPU";

impl Limits {
    /// An H100, for planning and compiling without a GPU.
    pub fn h100() -> Self {
        Self {
            name: "H100".into(),
            architecture: Architecture::SM_90,
            memory_bytes: 80 << 30,
            l2_bytes: 50 << 20,
            multiprocessors: 132,
            threads_per_multiprocessor: 2048,
            registers_per_multiprocessor: 1 << 16,
            shared_bytes_per_multiprocessor: 228 << 10,
            shared_bytes_per_block: 227 << 10,
            clusters: true,
            cooperative: true,
            memory_pools: true,
            early_launches: true,
        }
    }

    /// An A100, for planning and compiling without a GPU.
    pub fn a100() -> Self {
        Self {
            name: "A100".into(),
            architecture: Architecture::SM_80,
            l2_bytes: 40 << 20,
            multiprocessors: 108,
            shared_bytes_per_multiprocessor: 164 << 10,
            shared_bytes_per_block: 163 << 10,
            clusters: false,
            early_launches: false,
            ..Self::h100()
        }
    }

    /// The GPUs that `RITO_TEST_GPU` can name.
    pub(crate) fn profiles() -> [Self; 6] {
        let rtx_4090 = Self {
            name: "RTX4090".into(),
            architecture: Architecture { major: 8, minor: 9 },
            l2_bytes: 72 << 20,
            multiprocessors: 128,
            threads_per_multiprocessor: 1536,
            shared_bytes_per_multiprocessor: 100 << 10,
            shared_bytes_per_block: 99 << 10,
            ..Self::a100()
        };
        let rtx_5090 = Self {
            name: "RTX5090".into(),
            architecture: Architecture { major: 12, minor: 0 },
            l2_bytes: 96 << 20,
            multiprocessors: 170,
            clusters: true,
            early_launches: true,
            ..rtx_4090
        };
        let t4 = Self {
            name: "T4".into(),
            architecture: Architecture { major: 7, minor: 5 },
            l2_bytes: 4 << 20,
            multiprocessors: 40,
            threads_per_multiprocessor: 1024,
            shared_bytes_per_multiprocessor: 64 << 10,
            shared_bytes_per_block: 64 << 10,
            ..Self::a100()
        };
        let slice = Self { name: "slice".into(), l2_bytes: 6 << 20, multiprocessors: 16, ..Self::h100() };
        let no_pools = Self { name: "no-pools".into(), memory_pools: false, ..Self::h100() };
        [Self::a100(), rtx_4090, rtx_5090, t4, slice, no_pools]
    }

    /// The profile that the environment asks for.
    pub(super) fn test_profile() -> Result<Option<Self>> {
        let Some(name) = std::env::var_os(VARIABLE).filter(|name| !name.is_empty()) else { return Ok(None) };
        let found = Self::profiles().into_iter().find(|profile| name.eq_ignore_ascii_case(&profile.name));
        found.map(Some).ok_or_else(|| {
            let known = Self::profiles().map(|profile| profile.name).join(", ");
            Error::invalid(format_args!("{VARIABLE}: expected one of {known}, but got {name:?}"))
        })
    }

    /// What both this GPU and a profile can hold. The memory stays this GPU's, since no plan depends on it.
    pub(super) fn within(&self, profile: &Self) -> Self {
        let least = |size: fn(&Self) -> usize| size(self).min(size(profile));
        Self {
            name: format!("{} as {}", self.name, profile.name),
            architecture: self.architecture.min(profile.architecture),
            memory_bytes: self.memory_bytes,
            l2_bytes: least(|gpu| gpu.l2_bytes),
            multiprocessors: least(|gpu| gpu.multiprocessors),
            threads_per_multiprocessor: least(|gpu| gpu.threads_per_multiprocessor),
            registers_per_multiprocessor: least(|gpu| gpu.registers_per_multiprocessor),
            shared_bytes_per_multiprocessor: least(|gpu| gpu.shared_bytes_per_multiprocessor),
            shared_bytes_per_block: least(|gpu| gpu.shared_bytes_per_block),
            clusters: self.clusters && profile.clusters,
            cooperative: self.cooperative && profile.cooperative,
            memory_pools: self.memory_pools && profile.memory_pools,
            early_launches: self.early_launches && profile.early_launches,
        }
    }
}
