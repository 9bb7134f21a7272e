//! Memory by thread name.

use serde::{Deserialize, Serialize};

/// What the threads of one name have done in one exact space since the process started, inside
/// scopes and out.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ThreadSummary {
    /// The space.
    pub space: String,
    /// The system's name for them, which Linux cuts to 15 bytes; or `main` or `(unnamed)`.
    pub name: String,
    /// How many are running.
    pub running: u64,
    /// How many have ended.
    pub ended: u64,
    /// The most that one of them held: allocated minus freed, within 64 KiB on the heap.
    pub peak_bytes: u64,
    /// Allocated minus freed, by them all.
    pub net_bytes: i64,
    /// Allocated by them all.
    pub allocated_bytes: u64,
    /// Blocks allocated by them all.
    pub allocations: u64,
}
