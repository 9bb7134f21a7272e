//! Something that the figures show.

use serde::{Deserialize, Serialize};

/// Something that the figures show, with the evidence and what to do about it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Finding {
    /// `untracked`, `growth`, `slack`, `mapped`, `accumulates`, `spike`, `quadratic`, `pooled`,
    /// `unattached`, `unscoped` or `churn`. Later releases may add kinds.
    pub kind: String,
    /// The space that it is about.
    pub space: String,
    /// The scope that it names, if it names one; empty for memory outside any scope.
    pub path: Option<Vec<String>>,
    /// What was seen.
    pub message: String,
    /// What to do.
    #[serde(default)]
    pub remedy: String,
    /// How much memory is at stake.
    #[serde(default)]
    pub bytes: u64,
    /// For `growth` and `accumulates` in a scope: how much each call adds.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bytes_per_call: Option<u64>,
    /// For `growth`: the pace by the clock.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) bytes_per_second: Option<u64>,
    /// For `growth`: the time until the space's limit is reached at this pace, if it has one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub seconds_left: Option<f64>,
    /// Where the memory was allocated, or the largest part of it.
    #[serde(default)]
    pub(crate) stack: super::Stack,
}
