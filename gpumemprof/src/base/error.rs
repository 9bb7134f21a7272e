//! The crate's error type.

use std::fmt;

/// What can go wrong outside of measuring, which never fails.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Error {
    /// A saved profile cannot be read. The text says whether it is empty, cut off, newer or foreign.
    Unreadable(String),
    /// A scope's peak cannot be fitted against its tags. The text says why.
    NoFit(String),
    /// A file cannot be written. The text says which, and why.
    Unwritable(String),
    /// A size or a unit makes no sense. The text says why.
    InvalidSize(String),
    /// A watchdog cannot start. The text says why.
    Watchdog(String),
    /// An argument names no visible CUDA device.
    InvalidDevice(String),
    /// There is no GPU to ask. It reads `CUDA not available`, and then this cause.
    CudaUnavailable(String),
}

/// A result with this crate's [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unreadable(cause)
            | Self::Unwritable(cause)
            | Self::NoFit(cause)
            | Self::InvalidSize(cause)
            | Self::Watchdog(cause)
            | Self::InvalidDevice(cause) => f.write_str(cause),
            Self::CudaUnavailable(cause) => write!(f, "CUDA not available: {cause}"),
        }
    }
}

impl std::error::Error for Error {}
