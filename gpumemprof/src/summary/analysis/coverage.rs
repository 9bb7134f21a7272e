//! Memory that the figures miss, or that no scope is charged with.

use super::quote;
use crate::Space;
use crate::base::units::{MB, format_bytes};
use crate::record::{Class, Finding, Holder, Precision, Profile, SpaceSummary};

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
    let mut findings = Vec::from_iter(profile.spaces.iter().filter_map(untracked_on_device));
    findings.extend(untracked_on_host(profile));
    for space in &profile.spaces {
        // What unattached threads allocate is outside any scope too, and is said once.
        findings.extend(unattached(profile, space).or_else(|| unscoped(profile, space)));
    }
    findings
}

fn highest(space: &SpaceSummary) -> Option<u64> {
    space.peak_bytes.max(space.live_bytes)
}

/// An exact figure for a sliver of the process would mislead.
fn untracked_on_device(space: &SpaceSummary) -> Option<Finding> {
    // A sampled GPU is NVML's own figure, which leaves nothing out.
    let may_miss_some = space.is_gpu() && space.precision != Precision::Sampled;
    let terms = space.reconciliation.as_ref().filter(|_| may_miss_some)?;
    let size = |key| terms.bytes(key).map(i64::unsigned_abs);
    let process = size("process")?;
    let outside = size("outside_pool").filter(|_| space.precision != Precision::Exact);
    let bytes = size("context")? + outside.unwrap_or(0);
    if bytes <= USUAL_DEVICE_OVERHEAD.max(process / 2) || Some(bytes) <= highest(space) {
        return None;
    }
    let (part, whole, name) = (format_bytes(bytes), format_bytes(process), &space.name);
    let message = format!(
        "{part} of the {whole} that this process has on {name} is untracked, which is more than a context takes."
    );
    let usual = "A library allocates it through the CUDA runtime, past the hooks. Feed its allocator's figures to a `Space::custom`.";
    let remedy = space.remedy.as_deref().unwrap_or(usual);
    Some(Finding::new("untracked", space, bytes, message, remedy))
}

fn untracked_on_host(profile: &Profile) -> Option<Finding> {
    let space = profile.space(Space::RSS)?;
    let rss = highest(space)?;
    let peak = |space| highest(profile.space(space)?);
    let heap = peak(Space::HEAP).or(peak(Space::NATIVE).map(|_| 0))?;
    let others = profile.spaces.iter().filter(|space| {
        let within = space.within.as_deref();
        space.class == Class::Host && !space.is(Space::HEAP)
            || matches!(space.class, Class::Pinned | Class::Mapped)
            || matches!(within, Some("rss" | SpaceSummary::HOST_MEMORY))
    });
    let tracked = others.filter_map(highest).fold(heap, u64::saturating_add);
    // Weights that are mapped and then copied into tensors have been counted once already.
    let terms = space.reconciliation.as_ref();
    let mapped = terms.and_then(|terms| terms.bytes("mapped"));
    let mapped = mapped.map_or(0, i64::unsigned_abs);
    let bytes = rss.checked_sub(tracked).filter(|&bytes| {
        bytes.saturating_sub(mapped.min(tracked)) > tracked.max(USUAL_HOST_OVERHEAD)
    })?;
    let [untracked, rss, tracked] = [bytes, rss, tracked].map(format_bytes);
    let message = format!(
        "{untracked} of host memory is untracked: RSS reached {rss}, and the counted allocations only {tracked}."
    );
    let native = profile.space(Space::NATIVE);
    let remedy = if native.is_some_and(SpaceSummary::is_measured) {
        "It is mapped files, stacks, or freed memory that the allocator keeps. The rss table shows roughly where it came."
    } else {
        "It is memory of C libraries or mapped files. Turn on `#[gpumemprof::main(native)]` or `install!(native)` to count what C allocates."
    };
    Some(Finding::new("untracked", space, bytes, message, remedy))
}

/// A scope during which the process rose far more than the scope's own threads did.
fn unattached(profile: &Profile, space: &SpaceSummary) -> Option<Finding> {
    if space.precision != Precision::Exact {
        return None;
    }
    let name = &space.name;
    let scopes = profile.scopes.iter();
    let rows = scopes.filter_map(|row| Some((&row.path, row.memory_so_far(name)?)));
    let outermost = rows.clone().filter(|(path, _)| path.len() == 1);
    let in_scopes = outermost.filter_map(|(_, memory)| memory.allocated_bytes);
    // A rise that other threads' own scopes account for is no news.
    let outside_scopes = in_scopes.fold(space.allocated_bytes?, u64::saturating_sub);
    let notable = rows.filter_map(|(path, memory)| {
        let gap = memory.process_rise_bytes.saturating_sub(memory.peak_bytes);
        let is_notable = gap >= NOTABLE_RISE.max(memory.peak_bytes) && gap <= outside_scopes;
        is_notable.then_some((path, memory, gap))
    });
    // To the nearest MB, so that of a scope and those around it the innermost is named.
    let (path, memory, bytes) =
        notable.max_by_key(|(path, _, gap)| (gap.saturating_add(MB / 2) / MB, path.len()))?;
    let scope = quote(path);
    let [rise, own] = [memory.process_rise_bytes, memory.peak_bytes].map(format_bytes);
    let message = format!(
        "While {scope} was open, {name} rose by {rise}, but the scope's own peak is {own}: threads that are not attached to it did the rest."
    );
    let remedy = format!(
        "If they are yours, take `gpumemprof::current()` in the scope and `attach()` it on each. {LIBRARY_THREADS}"
    );
    Some(Finding::new("unattached", space, bytes, message, &remedy).at(path))
}

/// Most of the peak belongs to no scope.
fn unscoped(profile: &Profile, space: &SpaceSummary) -> Option<Finding> {
    let name = &space.name;
    let mut holders = profile.at_peak.iter().filter(|it| it.space == *name);
    let peak = Holder::total(holders.clone());
    let bytes = holders.find(|it| it.path.as_deref() == Some(&[]))?.bytes;
    let thread = &profile.threads.iter().find(|it| it.space == *name)?.name;
    // A profiler of the program's own is not meant to cover the whole process.
    let is_this_profilers_peak = space.peak_bytes == Some(peak) && !profile.scopes.is_empty();
    if !is_this_profilers_peak || bytes < NOTABLE_UNSCOPED.max(peak / 2) {
        return None;
    }
    let [part, whole] = [bytes, peak].map(format_bytes);
    let message = format!(
        "{part} of the {whole} at the peak of {name} was allocated outside any scope. The thread that held the most is `{thread}`."
    );
    let remedy =
        format!("Put a scope around that code, or attach the thread to one. {LIBRARY_THREADS}");
    Some(Finding::new("unscoped", space, bytes, message, &remedy).at(&[]))
}
