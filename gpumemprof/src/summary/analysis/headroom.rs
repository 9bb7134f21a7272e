//! How high a space's level can go.

use crate::record::{Class, Precision, Profile, SpaceSummary, Term};

/// The space's capacity, less what its level does not count: a GPU's context and other processes,
/// or the rest of the resident set. The kernel can drop mapped files, but weights are needed again
/// at once, so they count.
pub(super) fn highest_possible_level(profile: &Profile, space: &SpaceSummary) -> Option<u64> {
    let is_on_host = matches!(space.class, Class::Host | Class::Pinned)
        || space.within.as_deref() == Some(SpaceSummary::HOST_MEMORY);
    let mut spaces = profile.spaces.iter();
    let (container, is_beside): (_, fn(&str) -> bool) = match (space.capacity_bytes, space.class) {
        (None, _) if is_on_host => (
            spaces.find(|other| other.class == Class::Resident)?,
            |key| matches!(key, "native" | "profiler" | "mapped"),
        ),
        (None, Class::Cache) => (
            spaces.find(|other| Some(&other.name) == space.within.as_ref())?,
            |key| matches!(key, "live" | "pool_slack" | "outside_pool" | "context"),
        ),
        (Some(_), Class::Device) if space.precision != Precision::Sampled => {
            (space, |key| Term::is_of_cache(key) || key == "context")
        }
        _ => (space, |_| false),
    };
    let capacity = container.capacity_bytes?;
    // A limit that the program gave is on the level itself.
    let terms = container.reconciliation.as_ref().filter(|terms| {
        let total = terms.bytes("total");
        total.is_some_and(|total| total.unsigned_abs().abs_diff(capacity) < capacity / 20)
    });
    // `others` is less the mapped files, which would add them to the room.
    let mapped = terms.and_then(|terms| terms.bytes("mapped")).unwrap_or(0);
    let taken: i64 = terms
        .iter()
        .flat_map(|terms| &terms.terms)
        .filter(|term| term.key == "others" || is_beside(&term.key))
        .filter_map(|term| term.bytes)
        .fold(mapped, i64::saturating_add);
    Some(capacity.saturating_sub(taken.max(0).unsigned_abs()))
}
