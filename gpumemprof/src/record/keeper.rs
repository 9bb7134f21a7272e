//! Who keeps memory alive.

use serde::{Deserialize, Serialize};

use super::Stack;

/// The blocks made at one call stack, and what nothing else keeps alive.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Keeper {
    pub space: String,
    /// The scope in which most of its own blocks were made.
    pub path: Vec<String>,
    /// What would be freed in the space if its blocks went.
    pub bytes: u64,
    /// Whether only a cycle that nothing refers to keeps it.
    pub cycle: bool,
    pub held_by: Hold,
    /// The place in the list of the smallest keeper that keeps two thirds of this one's blocks and bytes.
    pub within: Option<usize>,
    pub container: Option<Container>,
    /// Whether the container made the blocks in order to grow.
    pub grown: bool,
    /// Its own, in any space.
    pub blocks: u64,
    /// Whether those lead to one another, as a list's do.
    pub linked: bool,
    /// The parts of `bytes` that are its own blocks, and that come from sites whose role is `growing`.
    pub own_bytes: u64,
    pub growing_bytes: u64,
    pub stack: Stack,
    /// The calls within which most of the rest was made.
    pub made_in: Stack,
}

/// What refers to a keeper's blocks.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Hold {
    Static,
    ThreadLocal,
    Stack,
    /// Other blocks, which are in use.
    Blocks,
    /// No pointer was found, but the scan may have missed one.
    #[default]
    Unknown,
    Nothing,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) enum Container {
    Arc,
    Rc,
    Box,
    Vec,
    String,
    VecDeque,
    HashMap,
    BTreeMap,
    LinkedList,
    #[serde(rename = "channel")]
    Channel,
}

impl std::fmt::Display for Container {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

/// The scan from which a space's keepers come.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct KeeperScan {
    pub space: String,
    /// What the space held then.
    pub bytes: u64,
    /// The part to which nothing referred.
    pub lost_bytes: u64,
    /// Of all spaces.
    pub blocks: u64,
    /// How long the program's allocations waited for it.
    pub took_ns: u64,
}
