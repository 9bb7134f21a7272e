//! The ways to name a device.

use crate::source::cuda::Gpu;
use crate::{Error, Result, Space};

/// A device argument: `"cuda:0"`, `0` or `Space::cuda(0)`; `None` or `"cuda"` for the current one.
///
/// The current device is that of the thread's context, or else the first on which the program has
/// one, or else device 0. Anything that names no CUDA device is an error where it is used.
///
/// A query loads the driver and calls `cuInit` if the program has not, so set `CUDA_VISIBLE_DEVICES`
/// and `fork` before the first. It creates no context and never synchronises.
#[derive(Clone, Debug)]
pub struct DeviceArg(Result<Option<u32>>);

impl DeviceArg {
    /// Call it as internal work, and drop `self` outside it.
    pub(super) fn open(&self) -> Result<Gpu> {
        Gpu::open(self.0.clone()?)
    }

    pub(super) fn is_current(&self) -> bool {
        self.0 == Ok(None)
    }

    fn invalid(text: impl std::fmt::Display) -> Self {
        Self(Err(Error::InvalidDevice(format!(
            "`{text}` is not a CUDA device; write \"cuda:0\", 0, or None for the current one"
        ))))
    }
}

impl From<&str> for DeviceArg {
    fn from(text: &str) -> Self {
        match text.strip_prefix("cuda:").unwrap_or(text).parse() {
            Ok(ordinal) => Self(Ok(Some(ordinal))),
            Err(_) if text == "cuda" => Self(Ok(None)),
            Err(_) => Self::invalid(text),
        }
    }
}

impl From<&String> for DeviceArg {
    fn from(text: &String) -> Self {
        text.as_str().into()
    }
}

impl From<String> for DeviceArg {
    fn from(text: String) -> Self {
        text.as_str().into()
    }
}

impl From<Space> for DeviceArg {
    fn from(space: Space) -> Self {
        if space.is_custom() {
            Self::invalid(space)
        } else {
            space.to_string().into()
        }
    }
}

// The only `Option`, so that a bare `None` needs no type.
impl From<Option<usize>> for DeviceArg {
    fn from(ordinal: Option<usize>) -> Self {
        ordinal.map_or(Self(Ok(None)), Self::from)
    }
}

impl From<u32> for DeviceArg {
    fn from(ordinal: u32) -> Self {
        Self(Ok(Some(ordinal)))
    }
}

impl From<usize> for DeviceArg {
    fn from(ordinal: usize) -> Self {
        u32::try_from(ordinal).map_or_else(|_| Self::invalid(ordinal), Self::from)
    }
}

impl From<i32> for DeviceArg {
    fn from(ordinal: i32) -> Self {
        u32::try_from(ordinal).map_or_else(|_| Self::invalid(ordinal), Self::from)
    }
}
