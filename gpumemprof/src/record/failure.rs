//! An allocation that failed.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

use super::{Holder, Room, Sites, Stack, TagValue};

/// A request that failed for want of memory, as things stood then.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Failure {
    /// The space that was asked.
    pub space: String,
    /// The size that was asked for.
    pub requested_bytes: u64,
    /// The space's level.
    pub live_bytes: u64,
    /// The scopes that were open on the thread that asked, outermost first.
    pub open_scopes: Vec<OpenScope>,
    /// The largest holders, a family's members together.
    pub holders: Vec<Holder>,
    /// That of the request.
    #[serde(default)]
    pub(crate) stack: Stack,
    /// The sites that held the most, as `alive_bytes`.
    #[serde(default)]
    pub(crate) sites: Sites,
    /// What was free within a device's reserve, where that is known.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) room: Option<Room>,
}

/// A call that was open at a [`Failure`].
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct OpenScope {
    /// Its real name.
    pub name: String,
    /// Its tags.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub tags: BTreeMap<String, TagValue>,
}

impl OpenScope {
    /// One thread's open calls, as `train > step, n = 3`.
    pub(crate) fn chain(scopes: &[Self]) -> String {
        let names: Vec<_> = scopes.iter().map(Self::to_string).collect();
        names.join(" > ")
    }
}

impl fmt::Display for OpenScope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        super::tags::write_tags(f, Some(&self.name), &self.tags)
    }
}
