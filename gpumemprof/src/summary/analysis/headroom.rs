//! How high a space's level can go.

use std::ops::RangeInclusive;

use crate::Space;
use crate::record::{Class, MappingLimit, Precision, Profile, Reconciliation, SpaceSummary, Term};

/// One part in so many of a `ulimit` is kept for `malloc`'s rounding and for threads yet to start.
const SPARE_PART: u64 = 20;

/// The least that any limit on the space leaves for its level.
pub(super) fn highest_possible_level(profile: &Profile, space: &SpaceSummary) -> Option<u64> {
    let peak = space.peak_bytes.unwrap_or(0);
    Some(limit(profile, space, &(peak..=peak))?.level_bytes)
}

/// The limit that binds a space.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Limit {
    pub level_bytes: u64,
    /// Whether the host's other spaces draw on it too.
    pub is_shared: bool,
    /// The `ulimit` that it comes from, if any.
    pub mapping: Option<MappingLimit>,
}

/// The limit for more of some work, during which the space had these levels.
pub(super) fn limit(
    profile: &Profile,
    space: &SpaceSummary,
    work: &RangeInclusive<u64>,
) -> Option<Limit> {
    let of_capacity = within_capacity(profile, space).map(|level_bytes| Limit {
        level_bytes,
        is_shared: has_hosts_limit(space) && space.capacity_bytes.is_none(),
        mapping: None,
    });
    let mappings = profile.process.iter().flat_map(|it| &it.mapping_limits);
    let of_mappings = mappings
        .filter(|_| has_hosts_limit(space))
        .map(|mapping| Limit {
            level_bytes: (mapping.limit_bytes - mapping.limit_bytes / SPARE_PART)
                .saturating_sub(mapped_besides(space, mapping, work)),
            is_shared: true,
            mapping: Some(mapping.clone()),
        });
    let limits = of_capacity.into_iter().chain(of_mappings);
    limits.min_by_key(|limit| limit.level_bytes)
}

pub(super) fn has_hosts_limit(space: &SpaceSummary) -> bool {
    matches!(space.class, Class::Host | Class::Pinned | Class::Mapped)
        || space.within.as_deref() == Some(SpaceSummary::HOST_MEMORY)
}

/// Once the program has freed what it held during the work, the present says nothing: weights are
/// unmapped, and `malloc` may keep the rest. Then all of the high-water mark above the work's level
/// may have lain beside it.
fn mapped_besides(space: &SpaceSummary, limit: &MappingLimit, work: &RangeInclusive<u64>) -> u64 {
    let live = space.live_bytes.unwrap_or(0);
    if live < work.start() / 2 {
        return limit.peak_bytes.saturating_sub(*work.end());
    }
    let at_peak = limit
        .peak_bytes
        .saturating_sub(space.peak_bytes.unwrap_or(0));
    at_peak.max(limit.used_bytes.saturating_sub(live))
}

/// The space's capacity, less what its level does not count: a GPU's context and other processes,
/// or the rest of the resident set.
fn within_capacity(profile: &Profile, space: &SpaceSummary) -> Option<u64> {
    let mut spaces = profile.spaces.iter();
    let (container, is_beside): (_, fn(&str) -> bool) = match (space.capacity_bytes, space.class) {
        (None, _) if has_hosts_limit(space) => {
            return within_host(space, spaces.find(|other| other.class == Class::Resident)?);
        }
        (None, Class::Cache) => (
            spaces.find(|other| Some(&other.name) == space.within.as_ref())?,
            |key| matches!(key, "live" | "pool_slack" | "outside_pool" | "context"),
        ),
        // Exact figures have a framework's cache in them already.
        (Some(_), Class::Device) if space.precision == Precision::Exact => {
            (space, |key| key == "context")
        }
        (Some(_), Class::Device) if space.precision != Precision::Sampled => {
            (space, |key| Term::is_of_cache(key) || key == "context")
        }
        _ => (space, |_| false),
    };
    let capacity = container.capacity_bytes?;
    let terms = container.reconciliation.as_ref();
    let taken = terms
        .filter(|terms| is_total(terms, capacity))
        .map_or(0, |terms| {
            sum(terms, is_beside).saturating_add(other_processes(terms))
        });
    Some(capacity.saturating_sub(taken))
}

/// The kernel can drop mapped files, but weights are needed again at once, so they count.
fn within_host(space: &SpaceSummary, resident: &SpaceSummary) -> Option<u64> {
    let capacity = resident.capacity_bytes?;
    let own = match space.class {
        Class::Host if space.is(Space::HEAP) => "live",
        Class::Host => "native",
        _ => "rest",
    };
    let taken = resident.reconciliation.as_ref().map_or(0, |terms| {
        let others = is_total(terms, capacity).then(|| other_processes(terms));
        sum(terms, |key| key != own && key != "others" && key != "free")
            .saturating_add(others.unwrap_or(0))
    });
    Some(capacity.saturating_sub(taken))
}

/// Otherwise the program gave the capacity, and it is for this process alone.
fn is_total(terms: &Reconciliation, capacity: u64) -> bool {
    let total = terms.bytes("total");
    total.is_some_and(|total| total.unsigned_abs().abs_diff(capacity) < capacity / 20)
}

/// `others` is less the mapped files, which would add them to the room.
fn other_processes(terms: &Reconciliation) -> u64 {
    let [others, mapped] = ["others", "mapped"].map(|key| terms.bytes(key).unwrap_or(0));
    others.saturating_add(mapped).max(0).unsigned_abs()
}

/// A negative term is memory not yet touched, which is no room.
fn sum(terms: &Reconciliation, is_wanted: impl Fn(&str) -> bool) -> u64 {
    (terms.terms.iter())
        .filter(|term| !term.is_sum && is_wanted(&term.key))
        .filter_map(|term| u64::try_from(term.bytes?).ok())
        .fold(0, u64::saturating_add)
}
