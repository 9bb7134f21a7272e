//! A device's blocks and segments, event by event.

use serde::{Deserialize, Serialize};

use super::timeline::Band;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct BlockHistory {
    pub space: String,
    /// How many older events there was no room for. What they left alive is in `before`.
    pub dropped_events: u64,
    /// The sites that events refer to by index.
    pub sites: Vec<Band>,
    /// The allocations of what was alive before the first of `events`, the oldest first.
    pub before: Vec<Event>,
    pub events: Vec<Event>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Event {
    /// `None` for what is older than the timeline.
    pub ns: Option<u64>,
    pub action: Action,
    pub address: u64,
    pub bytes: u64,
    #[serde(default, skip_serializing_if = "Placement::is_in_reserve")]
    pub placement: Placement,
    /// That of an allocation.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub site: Option<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Action {
    Alloc,
    Free,
    SegmentAlloc,
    SegmentFree,
}

impl Action {
    pub fn is_of_segment(self) -> bool {
        matches!(self, Self::SegmentAlloc | Self::SegmentFree)
    }

    pub fn is_free(self) -> bool {
        matches!(self, Self::Free | Self::SegmentFree)
    }
}

/// Where a block lies.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Placement {
    /// In one of its source's segments, whether or not the source tells of those.
    #[default]
    InReserve,
    OwnSegment,
    /// A segment of its own too, whose address is only a number to know it by.
    NoAddress,
}

impl Placement {
    pub fn is_in_reserve(&self) -> bool {
        *self == Self::InReserve
    }
}

impl BlockHistory {
    pub fn all_events(&self) -> impl Iterator<Item = &Event> + Clone {
        self.before.iter().chain(&self.events)
    }

    /// Whether every index is that of a site, or of one of so many paths.
    pub fn is_consistent(&self, paths: usize) -> bool {
        let mut sites = self.all_events().filter_map(|event| event.site);
        sites.all(|site| site < self.sites.len()) && self.sites.iter().all(|it| it.path < paths)
    }
}
