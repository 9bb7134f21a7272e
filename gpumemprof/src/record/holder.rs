//! Who holds memory.

use serde::{Deserialize, Serialize};

/// The live blocks that one scope allocated itself, wherever they are now.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Holder {
    /// The space that they are in.
    pub space: String,
    /// The innermost scope that was open when they were allocated. It is empty for blocks from
    /// outside any scope, and `None` for the remainder in heap blocks below 4 KiB.
    pub path: Option<Vec<String>>,
    /// Their size.
    pub bytes: u64,
    /// Their number, which the remainder does not have.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub blocks: Option<u64>,
    /// Where in the code they come from, largest first, if `GPUMEMPROF_BACKTRACES` is set.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub backtraces: Vec<Backtrace>,
}

impl Holder {
    pub(crate) fn total<'a>(holders: impl IntoIterator<Item = &'a Self>) -> u64 {
        let sizes = holders.into_iter().map(|holder| holder.bytes);
        sizes.fold(0, u64::saturating_add)
    }
}

/// The part of a [`Holder`]'s memory that one call stack allocated.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Backtrace {
    /// Its size.
    pub bytes: u64,
    /// Innermost first, each as `function at file:line`, or less without debug information.
    pub frames: Vec<String>,
}
