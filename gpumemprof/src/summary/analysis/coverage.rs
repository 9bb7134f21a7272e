//! Memory that the figures miss, or that no scope is charged with.

use super::quote;
use crate::base::units::{MB, format_bytes};
use crate::record::{Finding, Holder, Moment, Precision, Profile, SpaceSummary};

/// A context and the kernels of the usual libraries take up to this much.
const USUAL_DEVICE_OVERHEAD: u64 = 1024 * MB;
const NOTABLE_UNSCOPED: u64 = 16 * MB;
const NOTABLE_RISE: u64 = 8 * MB;
const NOTABLE_PAGES: u64 = 128 * MB;
const MOST_PAGES: u64 = 16;
/// True of any space: burn's server allocates on the heap, and libtorch's `backward` on a GPU.
const LIBRARY_THREADS: &str = "A library's own threads cannot be attached: read the scope's \
                               process rise, or have the library work on the calling thread.";

pub(super) fn findings(profile: &Profile) -> Vec<Finding> {
    let mut findings = Vec::from_iter(profile.spaces.iter().filter_map(untracked_on_device));
    for space in &profile.spaces {
        // What unattached threads allocate is outside any scope too, and is said once.
        findings.extend(
            [pooled, unattached, unscoped]
                .iter()
                .find_map(|rule| rule(profile, space)),
        );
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
    let usual = "Graphs, arrays and modules are not counted, nor is a library that gets past the hooks. Feed such an allocator's figures to a `Space::custom`.";
    let remedy = space.remedy.as_deref().unwrap_or(usual);
    Some(Finding::new("untracked", space, bytes, message, remedy))
}

/// A few large blocks that one thread took for good, which is how a framework's pool takes pages.
fn pooled(profile: &Profile, space: &SpaceSummary) -> Option<Finding> {
    let name = &space.name;
    let is_seen_inside =
        |other: &SpaceSummary| other.is_measured() && other.within.as_ref() == Some(name);
    if !space.is_gpu() || profile.spaces.iter().any(is_seen_inside) {
        return None;
    }
    let mut holders = profile.at_peak.iter().filter(|it| it.space == *name);
    let holder = holders.find(|it| it.path.as_deref() == Some(&[]))?;
    let (bytes, blocks) = (holder.bytes, holder.blocks?);
    let thread = profile.threads.iter().find(|it| it.space == *name)?;
    let are_pages = bytes >= NOTABLE_PAGES.max(space.peak_bytes? / 2) && blocks <= MOST_PAGES;
    // Tensors come and go, so a thread that works with them has made many more than it holds.
    let is_server =
        thread.name != "main" && thread.peak_bytes >= bytes / 2 && thread.allocations <= 2 * blocks;
    if !are_pages || !is_server {
        return None;
    }
    let message = format!(
        "{} of {name} is {blocks} block(s) that thread `{}` took outside any scope and kept, as a framework's pool takes its pages. The tensors inside such pages are not seen, and may be far smaller.",
        format_bytes(bytes),
        thread.name
    );
    let remedy = "An adapter looks inside: for burn and CubeCL, feature `burn` and `watch_burn_device`; for ONNX Runtime, feature `ort`; for libtorch, feature `tch`. Feed any other pool's figures to a `Space::custom`.";
    Some(Finding::new("pooled", space, bytes, message, remedy).at(&[]))
}

/// Whether call stacks name the owners of most of so many bytes outside any scope.
fn sites_name(profile: &Profile, space: &SpaceSummary, moment: Moment, bytes: u64) -> bool {
    let sites = profile.sites.0.iter().filter(|site| {
        site.space == space.name && site.path.is_empty() && site.stack.id().is_some()
    });
    sites
        .map(|site| site.held(moment).bytes)
        .fold(0, u64::saturating_add)
        >= bytes / 5 * 4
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
    // Beyond what sites say, it tells only that the scope's own peak misses most of the process's.
    let is_minor = bytes < space.peak_bytes.unwrap_or(0) / 2;
    let is_named = |moment| sites_name(profile, space, moment, bytes);
    if is_named(Moment::Now) || is_minor && is_named(Moment::Peak) {
        return None;
    }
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

/// Most of the peak belongs to no scope, and no stack says whose it is.
fn unscoped(profile: &Profile, space: &SpaceSummary) -> Option<Finding> {
    let name = &space.name;
    let mut holders = profile.at_peak.iter().filter(|it| it.space == *name);
    let peak = Holder::total(holders.clone());
    let bytes = holders.find(|it| it.path.as_deref() == Some(&[]))?.bytes;
    let thread = &profile.threads.iter().find(|it| it.space == *name)?.name;
    // A profiler of the program's own is not meant to cover the whole process.
    let is_this_profilers_peak = space.peak_bytes == Some(peak) && !profile.scopes.is_empty();
    let is_notable = is_this_profilers_peak && bytes >= NOTABLE_UNSCOPED.max(peak / 2);
    if !is_notable || sites_name(profile, space, Moment::Peak, bytes) {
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
