//! Scopes and levels over time. Times are nanoseconds since profiling began.

use serde::{Deserialize, Serialize};

use super::block_history::BlockHistory;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Timeline {
    pub end_ns: u64,
    /// Whether short calls were dropped to stay within bounds.
    pub is_thinned: bool,
    /// The paths that slices and points refer to by index. The empty one is outside any scope.
    pub paths: Vec<Vec<String>>,
    pub threads: Vec<ThreadSlices>,
    pub levels: Vec<Levels>,
    /// The sites that points refer to by index.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub sites: Vec<Band>,
    /// One for each exact space on a device.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub block_histories: Vec<BlockHistory>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Band {
    pub path: usize,
    pub stack: super::Stack,
}

/// One thread's calls, in the order of their starts. They nest properly.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct ThreadSlices {
    pub id: u64,
    pub name: String,
    pub slices: Vec<Slice>,
}

/// A call, or one poll of an async call.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Slice {
    pub path: usize,
    pub start_ns: u64,
    pub end_ns: u64,
    /// The call's real name, where its row has another.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_open: bool,
    /// Whether it is one of several polls of its call.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_poll: bool,
}

/// One space's level. Each point holds until the next.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Levels {
    pub space: String,
    pub points: Vec<LevelPoint>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct LevelPoint {
    pub ns: u64,
    pub bytes: u64,
    /// The largest holders in an exact space, as path and bytes. They add up to at most `bytes`;
    /// the rest is smaller holders and small blocks.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub held: Vec<(usize, u64)>,
    /// The largest sites, likewise. They are estimates, and include small blocks.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub sites: Vec<(usize, u64)>,
}

impl Timeline {
    /// Whether every index is that of a path.
    pub fn is_consistent(&self) -> bool {
        let is_path = |index: usize| index < self.paths.len();
        let mut slices = self.threads.iter().flat_map(|thread| &thread.slices);
        let points = self.levels.iter().flat_map(|levels| &levels.points);
        let mut held = points.clone().flat_map(|point| &point.held);
        let mut sites = points.flat_map(|point| &point.sites);
        let mut histories = self.block_histories.iter();
        slices.all(|slice| is_path(slice.path))
            && held.all(|&(path, _)| is_path(path))
            && sites.all(|&(site, _)| site < self.sites.len())
            && self.sites.iter().all(|band| is_path(band.path))
            && histories.all(|history| history.is_consistent(self.paths.len()))
    }
}
