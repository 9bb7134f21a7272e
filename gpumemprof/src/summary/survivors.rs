//! What was made since a moment and still lives, by site.

use super::holders::observe;
use super::sites;
use crate::meter::{Meter, meters};
use crate::record::{RowPaths, ScopeSummary, Site, Tier};
use crate::scope::{Registry, node_of};

/// The blocks of one exact space.
pub(crate) struct SpaceSurvivors {
    pub meter: &'static Meter,
    /// Of the blocks that were recorded, and so without any estimate.
    pub seen_bytes: u64,
    pub sites: Vec<Site>,
}

/// Since `work`. A profiler other than the global one has only those of its own scopes. Call it as
/// internal work.
pub(crate) fn since(
    work: u64,
    registry: &Registry,
    scopes: &[ScopeSummary],
) -> Vec<SpaceSurvivors> {
    meters::heap_is_counted();
    let row_paths = RowPaths::new(scopes);
    let of_meter = |meter: &'static Meter| {
        let mut held = meter.born_since(work);
        held.retain(|it| {
            registry.is_global
                || it
                    .holder
                    .as_ref()
                    .is_some_and(|it| node_of(it, Some(registry.id)).is_some())
        });
        let (paths, rows) = observe(&held, &row_paths, registry);
        let level = held
            .iter()
            .map(|it| match it.trace.map(|trace| trace.tier()) {
                Some(Tier::Small) => it.now.weighted_bytes,
                _ => it.now.bytes,
            });
        let levels = [0, level.fold(0, u64::saturating_add)];
        SpaceSurvivors {
            meter,
            seen_bytes: held
                .iter()
                .map(|it| it.now.bytes)
                .fold(0, u64::saturating_add),
            sites: sites::estimate(&meter.spec.space.to_string(), &paths, &rows, levels),
        }
    };
    meters::all()
        .filter(|meter| meter.is_active() && meter.is_exact())
        .map(of_meter)
        .collect()
}
