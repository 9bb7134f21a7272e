//! The process that a summary is of.

use serde::{Deserialize, Serialize};

/// The process that a summary is of.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Process {
    /// The name of its executable.
    pub program: String,
    /// Its id.
    pub pid: u32,
    /// Its rank, in a job of several processes.
    pub rank: Option<u32>,
    /// The time since profiling began.
    pub elapsed_ns: u64,
    /// For a summary from a capture that the program had not finished, because it was killed or is
    /// still running: when the capture's tree was last written, in nanoseconds since the Unix epoch.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unfinished_at_unix_ns: Option<u64>,
    /// In such a summary, the scopes that each thread had open at the last moment, outermost first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub open_scopes: Vec<Vec<super::OpenScope>>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) mapping_limits: Vec<MappingLimit>,
}

/// A limit on what the process may map, whether or not it touches it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct MappingLimit {
    /// `RLIMIT_AS` or `RLIMIT_DATA`.
    pub name: String,
    pub limit_bytes: u64,
    /// What counted against it when the summary was taken.
    pub used_bytes: u64,
    /// That, and as much as the address space has fallen from its peak.
    pub peak_bytes: u64,
}
