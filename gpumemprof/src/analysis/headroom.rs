//! How high a space's level can go.

use crate::Space;
use crate::record::{Precision, Profile, SpaceSummary};

/// The space's capacity, less what its level does not count: a GPU's context and other processes,
/// or the rest of the resident set.
pub(super) fn highest_possible_level(profile: &Profile, space: &SpaceSummary) -> Option<u64> {
    let is_on_host = [Space::HEAP, Space::NATIVE, Space::PINNED]
        .iter()
        .any(|host| space.is(*host))
        || space.within.as_deref() == Some(SpaceSummary::HOST_MEMORY);
    let (container, beside): (&SpaceSummary, &[&str]) = match space.capacity_bytes {
        None if is_on_host => (
            profile.space(Space::RSS)?,
            &["native", "profiler", "others"],
        ),
        None if space.name.starts_with("torch:") => (
            profile.space(Space::built_in(space.within.as_deref()?)?)?,
            &["live", "pool_slack", "outside_pool", "context", "others"],
        ),
        Some(_) if space.is_gpu() && space.precision != Precision::Sampled => {
            (space, &["torch_live", "torch_cache", "context", "others"])
        }
        _ => (space, &["others"]),
    };
    let capacity = container.capacity_bytes?;
    // A limit that the program gave is on the level itself.
    let terms = container.reconciliation.as_ref().filter(|terms| {
        terms
            .bytes("total")
            .is_some_and(|total| total.unsigned_abs().abs_diff(capacity) < capacity / 20)
    });
    let taken: i64 = beside
        .iter()
        .filter_map(|key| terms?.bytes(key))
        .fold(0, i64::saturating_add);
    Some(capacity.saturating_sub(taken.max(0).unsigned_abs()))
}
