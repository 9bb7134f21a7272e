//! Memory that the figures miss, or that no scope is charged with.

use super::quote;
use crate::Space;
use crate::base::units::{MB, format_bytes};
use crate::record::{Class, Finding, Precision, Profile, SpaceSummary};

/// Code, stacks and the C library take this much of any program.
const USUAL_HOST_OVERHEAD: u64 = 64 * MB;
/// A context and the kernels of the usual libraries take up to this much.
const USUAL_DEVICE_OVERHEAD: u64 = 1024 * MB;
const NOTABLE_UNSCOPED: u64 = 16 * MB;
const NOTABLE_RISE: u64 = 8 * MB;
/// True of any space: burn's server allocates on the heap, and libtorch's `backward` on a GPU.
const LIBRARY_THREADS: &str = "A library's own threads cannot be attached: read the scope's \
                               process rise, or have the library work on the calling thread.";

pub(super) fn findings(profile: &Profile) -> Vec<Finding> {
    let mut findings: Vec<Finding> = untracked(profile).chain(unattached(profile)).collect();
    // What unattached threads allocate is outside any scope too, and has been said.
    let unexplained = |space: &&SpaceSummary| {
        findings
            .iter()
            .all(|finding| finding.kind != "unattached" || finding.space != space.name)
    };
    let unscoped: Vec<Finding> = profile
        .spaces
        .iter()
        .filter(unexplained)
        .filter_map(|space| unscoped(profile, space))
        .collect();
    findings.extend(unscoped);
    findings
}

fn highest(space: &SpaceSummary) -> Option<u64> {
    space.peak_bytes.max(space.live_bytes)
}

/// An exact figure for a sliver of the process would mislead.
fn untracked(profile: &Profile) -> impl Iterator<Item = Finding> {
    profile
        .spaces
        .iter()
        .filter_map(untracked_on_device)
        .chain(untracked_on_host(profile))
}

fn untracked_on_device(space: &SpaceSummary) -> Option<Finding> {
    // A sampled GPU is NVML's own figure, which leaves nothing out.
    let terms = space
        .reconciliation
        .as_ref()
        .filter(|_| space.is_gpu() && space.precision != Precision::Sampled)?;
    let size = |key| terms.bytes(key).map(i64::unsigned_abs);
    let process = size("process")?;
    let outside = size("outside_pool")
        .filter(|_| space.precision != Precision::Exact)
        .unwrap_or(0);
    let bytes = size("context")? + outside;
    (bytes > USUAL_DEVICE_OVERHEAD.max(process / 2).max(highest(space).unwrap_or(0))).then(|| Finding {
        kind: "untracked".into(),
        space: space.name.clone(),
        path: None,
        message: format!(
            "{} of the {} that this process has on {} is untracked, which is more than a context takes.",
            format_bytes(bytes),
            format_bytes(process),
            space.name
        ),
        remedy: space.remedy.clone().unwrap_or_else(|| {
            "A library allocates it through the CUDA runtime, past the hooks. Feed its allocator's figures to a `Space::custom`.".into()
        }),
        bytes,
        ..Finding::default()
    })
}

fn untracked_on_host(profile: &Profile) -> Option<Finding> {
    let rss = highest(profile.space(Space::RSS)?)?;
    let heap = highest(profile.space(Space::HEAP)?)?;
    let others = profile.spaces.iter().filter(|space| {
        space.class == Class::Host && !space.is(Space::HEAP)
            || space.class == Class::Pinned
            || matches!(
                space.within.as_deref(),
                Some("rss" | SpaceSummary::HOST_MEMORY)
            )
    });
    let tracked = others.filter_map(highest).fold(heap, u64::saturating_add);
    // Weights that are mapped and then copied into tensors have been counted once already.
    let terms = profile.space(Space::RSS)?.reconciliation.as_ref();
    let mapped = terms
        .and_then(|terms| terms.bytes("mapped"))
        .map_or(0, i64::unsigned_abs);
    let bytes = rss.checked_sub(tracked).filter(|&bytes| {
        bytes.saturating_sub(mapped.min(tracked)) > tracked.max(USUAL_HOST_OVERHEAD)
    })?;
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
        remedy: if profile.space(Space::NATIVE).is_some_and(SpaceSummary::is_measured) {
            "It is mapped files, or memory that a library maps for itself. The rss table shows roughly where it came."
        } else {
            "It is memory of C libraries or mapped files. Turn on `#[gpumemprof::main(native)]` or `install!(native)` to count what C allocates."
        }.into(),
        bytes,
        ..Finding::default()
    })
}

/// A scope during which the process rose far more than the scope's own threads did.
fn unattached(profile: &Profile) -> impl Iterator<Item = Finding> {
    profile.spaces.iter().filter(|space| space.precision == Precision::Exact).filter_map(|space| {
        let rows = || profile.scopes.iter().filter_map(|row| Some((row, row.memory_so_far(&space.name)?)));
        let in_scopes: u64 = rows().filter(|(row, _)| row.path.len() == 1).filter_map(|(_, memory)| memory.allocated_bytes).fold(0, u64::saturating_add);
        // A rise that other threads' own scopes account for is no news.
        let outside_scopes = space.allocated_bytes?.saturating_sub(in_scopes);
        let gaps = rows().map(|(row, memory)| (row, memory, memory.process_rise_bytes.saturating_sub(memory.peak_bytes)));
        let notable = gaps.filter(|(_, memory, gap)| *gap >= NOTABLE_RISE.max(memory.peak_bytes) && *gap <= outside_scopes);
        // To the nearest MB, so that of a scope and those around it the innermost is named.
        let (row, memory, bytes) = notable.max_by_key(|(row, _, gap)| (gap.saturating_add(MB / 2) / MB, row.path.len()))?;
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
            remedy: format!(
                "If they are yours, take `gpumemprof::current()` in the scope and `attach()` it on each. {LIBRARY_THREADS}"
            ),
            bytes,
            ..Finding::default()
        })
    })
}

/// Most of the peak belongs to no scope.
fn unscoped(profile: &Profile, space: &SpaceSummary) -> Option<Finding> {
    let holders = || {
        profile
            .at_peak
            .iter()
            .filter(|holder| holder.space == space.name)
    };
    let peak: u64 = holders()
        .map(|holder| holder.bytes)
        .fold(0, u64::saturating_add);
    let bytes = holders()
        .find(|holder| holder.path.as_ref().is_some_and(Vec::is_empty))?
        .bytes;
    let thread = profile
        .threads
        .iter()
        .find(|thread| thread.space == space.name)?;
    // A profiler of the program's own is not meant to cover the whole process.
    let is_this_profilers_peak = space.peak_bytes == Some(peak) && !profile.scopes.is_empty();
    (is_this_profilers_peak && bytes >= NOTABLE_UNSCOPED.max(peak / 2)).then(|| Finding {
        kind: "unscoped".into(),
        space: space.name.clone(),
        path: Some(Vec::new()),
        message: format!(
            "{} of the {} at the peak of {} was allocated outside any scope. The thread that held the most is `{}`.",
            format_bytes(bytes),
            format_bytes(peak),
            space.name,
            thread.name
        ),
        remedy: format!("Put a scope around that code, or attach the thread to one. {LIBRARY_THREADS}"),
        bytes,
        ..Finding::default()
    })
}
