//! Something that the figures show.

use serde::{Deserialize, Serialize};

/// Something that the figures show, with the evidence and what to do about it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Finding {
    /// A fixed name for the kind of finding, such as `untracked`.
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
}
