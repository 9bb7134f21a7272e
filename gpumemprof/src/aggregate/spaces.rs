//! The peaks of spaces, which depend on the profiler that asks.

use crate::Space;
use crate::probe::Source;
use crate::record::{Memory, Precision, ScopeSummary, SpaceSummary};
use crate::scope::Focus;

pub(super) fn with_peaks(
    source: &Source,
    scopes: &[ScopeSummary],
    whole_run: bool,
) -> SpaceSummary {
    let mut space = source.summary.clone();
    let rows: Vec<Memory> = scopes
        .iter()
        .filter_map(|scope| scope.memory_so_far(&space.name))
        .collect();
    space.peak_bytes = rows.iter().map(|memory| memory.process_peak_bytes).max();
    space.reserved_peak_bytes = rows
        .iter()
        .filter_map(|memory| memory.reserved_peak_bytes)
        .max();
    if whole_run {
        // The pool's level is rounded, and may lag, so it never overrules an exact one.
        let is_exact = space.precision == Precision::Exact;
        for meter in &source.meters {
            let highs = meter.highs_since_reset();
            let level = u64::try_from(highs.level)
                .ok()
                .filter(|_| meter.is_exact() || !is_exact);
            space.peak_bytes = space.peak_bytes.max(space.live_bytes).max(level);
            space.reserved_peak_bytes = space.reserved_peak_bytes.max(highs.reserved);
        }
    }
    space
}

/// The main space and its peak.
pub(crate) fn main(spaces: &[SpaceSummary], focus: Focus) -> Option<(String, u64)> {
    let highest = |wanted: &dyn Fn(&SpaceSummary) -> bool| {
        let peaks = spaces
            .iter()
            .filter(|space| wanted(space))
            .filter_map(|space| Some((space.name.clone(), space.peak_bytes?)));
        peaks.rev().max_by_key(|(_, peak)| *peak)
    };
    // A GPU that is not CUDA's is known only through an adapter's space, which names it.
    let gpu =
        || highest(&SpaceSummary::is_gpu).or_else(|| highest(&|space| space.device_name.is_some()));
    let host = || {
        highest(&|space| space.is(Space::HEAP) || space.is(Space::NATIVE))
            .or_else(|| highest(&|space| space.is(Space::RSS)))
    };
    match focus {
        Focus::Gpu => gpu(),
        Focus::Host => host(),
        Focus::Any => gpu().filter(|(_, peak)| *peak > 0).or_else(host),
    }
}
