//! The peaks of spaces, which depend on the profiler that asks.

use crate::meter::idle;
use crate::meter::probes::Description;
use crate::record::{Memory, Precision, ScopeSummary, SpaceSummary};

pub(super) fn with_peaks(
    source: &Description,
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
        space.idle = source.meters.iter().find_map(|meter| idle::of(meter));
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
