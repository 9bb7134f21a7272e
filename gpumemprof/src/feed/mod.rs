//! Where allocations enter: each is passed to its meter and to the scopes of its thread.

pub(crate) mod allocator;
#[cfg(all(feature = "cuda", target_os = "linux"))]
pub mod cuda;
mod custom;
mod exact;
pub(crate) mod host;
