//! What every other room is built from. Nothing here knows what is measured.

mod allocator_calls;
pub(crate) mod apart;
pub(crate) mod barrier;
pub(crate) mod bulge;
pub(crate) mod clock;
pub(crate) mod disk;
pub(crate) mod error;
mod exit_hook;
pub(crate) mod family;
pub(crate) mod fixed_text;
mod flow;
pub(crate) mod fork;
#[cfg(unix)]
pub(crate) mod halt;
pub(crate) mod keepers;
#[cfg(target_os = "linux")]
pub(crate) mod libraries;
pub(crate) mod local;
mod lock;
pub(crate) mod marks;
mod order;
mod owned;
mod registry;
pub(crate) mod reserve;
pub(crate) mod role;
pub(crate) mod scratch;
pub(crate) mod sync;
pub(crate) mod system;
pub(crate) mod tallies;
mod tally;
mod thread_names;
pub(crate) mod units;
mod weak;

pub(crate) use exit_hook::ExitHook;
pub(crate) use flow::Flow;
pub(crate) use fork::Once;
pub(crate) use local::{
    Internal, LARGE_BLOCK_BYTES, STRIPES, TallyKind, cut, internal, own_bytes, stripe,
    stripe_so_far, tally,
};
pub(crate) use lock::{Lock, LockGuard, Padded};
pub(crate) use order::Order;
pub(crate) use owned::{Gate, Owned, OwnedGuard, Visit};
pub(crate) use registry::{Registered, at_load, register};
pub(crate) use tally::{MAX_DRIFT_BYTES, Tally};
pub(crate) use thread_names::{ByThreadName, OsThread};
pub(crate) use weak::weak;

/// Feature `off`, as a constant: both sides of a branch stay checked, and one is optimised away.
pub(crate) const OFF: bool = cfg!(feature = "off");
