//! Memory that the figures miss, or that no scope is charged with.

use super::quote;
use crate::Space;
use crate::record::{Finding, Precision, Profile, SpaceSummary};
use crate::units::{MB, format_bytes};

/// Code, stacks and the C library take this much of any program.
const USUAL_HOST_OVERHEAD: u64 = 64 * MB;
const NOTABLE_RISE: u64 = 8 * MB;

fn highest(space: &SpaceSummary) -> Option<u64> {
    space.peak_bytes.max(space.live_bytes)
}

/// An exact figure for a sliver of the process would mislead.
pub(super) fn untracked(profile: &Profile) -> impl Iterator<Item = Finding> {
    untracked_on_host(profile).into_iter()
}

fn untracked_on_host(profile: &Profile) -> Option<Finding> {
    let rss = highest(profile.space(Space::RSS)?)?;
    let heap = highest(profile.space(Space::HEAP)?)?;
    let others = profile.spaces.iter().filter(|space| {
        space.is(Space::NATIVE) || space.is(Space::PINNED) || space.within.as_deref() == Some("rss")
    });
    let tracked = others.filter_map(highest).fold(heap, u64::saturating_add);
    let bytes = rss
        .checked_sub(tracked)
        .filter(|&bytes| bytes > tracked.max(USUAL_HOST_OVERHEAD))?;
    Some(Finding {
        kind: "untracked".into(),
        space: Space::RSS.to_string(),
        path: None,
        message: format!(
            "{} of host memory is untracked: RSS reached {}, and the counted allocations only {}.",
            format_bytes(bytes),
            format_bytes(rss),
            format_bytes(tracked)
        ),
        remedy: "It is memory of C libraries or mapped files. The rss table shows roughly where it came; \
                 `Space::custom` with `record_alloc` counts it exactly."
            .into(),
        bytes,
    })
}

/// A scope during which the process rose far more than the scope's own threads did.
pub(super) fn unattached(profile: &Profile) -> impl Iterator<Item = Finding> {
    profile.spaces.iter().filter(|space| space.precision == Precision::Exact).filter_map(|space| {
        let rows = || profile.scopes.iter().filter_map(|row| Some((row, row.memory_so_far(&space.name)?)));
        let in_scopes: u64 = rows().filter(|(row, _)| row.path.len() == 1).filter_map(|(_, memory)| memory.allocated_bytes).sum();
        // A rise that other threads' own scopes account for is no news.
        let outside_scopes = space.allocated_bytes?.saturating_sub(in_scopes);
        let gaps = rows().map(|(row, memory)| (row, memory, memory.process_rise_bytes.saturating_sub(memory.peak_bytes)));
        let notable = gaps.filter(|(_, memory, gap)| *gap >= NOTABLE_RISE.max(memory.peak_bytes) && *gap <= outside_scopes);
        // To the nearest MB, so that of a scope and those around it the innermost is named.
        let (row, memory, bytes) = notable.max_by_key(|(row, _, gap)| ((gap + MB / 2) / MB, row.path.len()))?;
        Some(Finding {
            kind: "unattached".into(),
            space: space.name.clone(),
            path: Some(row.path.clone()),
            message: format!(
                "While {} was open, {} rose by {}, but the scope's own peak is {}: threads that are not attached to it did the rest.",
                quote(&row.path),
                space.name,
                format_bytes(memory.process_rise_bytes),
                format_bytes(memory.peak_bytes)
            ),
            remedy: "If they work for it, take `gpumemprof::current()` in the scope and `attach()` it on each of them.".into(),
            bytes,
        })
    })
}
