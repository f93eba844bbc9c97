//! What code is compiled for.

use std::fmt;

/// A compute capability.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[allow(missing_docs)]
pub struct Architecture {
    pub major: u32,
    pub minor: u32,
}

impl Architecture {
    /// Ampere's A100.
    pub const SM_80: Self = Self { major: 8, minor: 0 };
    /// Hopper.
    pub const SM_90: Self = Self { major: 9, minor: 0 };
}

impl fmt::Display for Architecture {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "sm_{}{}", self.major, self.minor)
    }
}
