//! Rows by thread name.

use std::cmp::Reverse;

use crate::base::Order;
use crate::meter::probes::Description;
use crate::record::{Precision, ThreadSummary};
use crate::scope;

pub(super) fn by_name(sources: &[Description]) -> Vec<ThreadSummary> {
    let mut by_meter = scope::flows_by_thread_name();
    let exact = sources
        .iter()
        .filter(|source| source.summary.precision == Precision::Exact);
    let in_space = |source: &Description| {
        let meter = source.meters.first()?;
        let names = match meter.spec.tally {
            Some(kind) => crate::base::tallies::by_name(kind),
            None => std::mem::take(by_meter.get_mut(meter.index)?),
        };
        let rows = names
            .0
            .into_iter()
            .filter(|(_, threads)| !threads.flow.is_empty())
            .map(|(name, threads)| ThreadSummary {
                space: source.summary.name.clone(),
                name,
                running: threads.running,
                ended: threads.ended,
                peak_bytes: threads.flow.peak.unsigned_abs(),
                net_bytes: threads.flow.net(),
                allocated_bytes: threads.flow.allocated,
                allocations: threads.flow.allocations,
            });
        let mut rows: Vec<_> = rows.collect();
        rows.order_by_key(|row| Reverse((row.peak_bytes, row.allocated_bytes)));
        Some(rows)
    };
    exact.filter_map(in_space).flatten().collect()
}
