//! Host memory probes for [gpumemprof](https://docs.rs/gpumemprof): the counting allocator, the
//! C allocator, the resident set and its limit. This crate knows nothing of scopes.
//!
//! It is a part of gpumemprof, which pins its exact version, and has no stable interface of its
//! own. Depend on `gpumemprof`.

mod allocator;
pub mod barrier;
pub mod cgroup;
mod exit_hook;
mod flow;
mod local;
mod lock;
#[cfg(all(target_os = "linux", target_env = "gnu"))]
pub mod malloc;
pub mod malloc_stats;
#[cfg(all(target_os = "linux", target_env = "gnu"))]
mod next_malloc;
mod owned;
pub mod rss;
mod shielded;
mod sync;
mod tally;
mod thread_names;
pub mod threads;

pub use allocator::{Block, Counting, LARGE_BLOCK_BYTES, Observer, is_installed};
pub use exit_hook::ExitHook;
pub use flow::Flow;
pub use local::{Lane, Untracked, cut, is_untracked, own_bytes, tally, untracked};
pub use lock::{Lock, LockGuard};
pub use owned::{Gate, Owned, OwnedGuard, Visit};
pub use shielded::Shielded;
pub use tally::{MAX_DRIFT_BYTES, Tally};
pub use thread_names::{ByThreadName, NamedThreads, OsThread};
