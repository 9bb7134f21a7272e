//! From a meter's log of blocks to their history.

use rustc_hash::FxHashMap;

use crate::base::units::format_count;
use crate::meter::Holder;
use crate::meter::block_log::Logged;
use crate::meter::probes::Description;
use crate::record::block_history::{BlockHistory, Event};
use crate::record::timeline::Band;
use crate::record::{Precision, Stack};

/// The space's history, if every one of its blocks was seen. What it lacks is added to `limits`.
pub(super) fn gather(
    source: &Description,
    to_ns: impl Fn(u64) -> u64,
    mut path_of: impl FnMut(Option<&Holder>) -> usize,
    limits: &mut Vec<String>,
) -> Option<BlockHistory> {
    let (meter, space) = (source.meters.first()?, &source.summary.name);
    if !meter.logs_blocks() || source.summary.precision != Precision::Exact {
        return None;
    }
    let Some(mut log) = meter.logged_blocks() else {
        limits.push(format!(
            "There was no memory for the block history of {space}."
        ));
        return None;
    };
    if log.dropped_events > 0 {
        let [kept, dropped] = [log.events.len() as u64, log.dropped_events].map(format_count);
        limits.push(format!(
            "The block history of {space} has its latest {kept} events and every live block; {dropped} older events were dropped."
        ));
    }
    // A segment comes before the blocks in it.
    log.before
        .sort_unstable_by_key(|it| (it.ticks, !it.action.is_of_segment(), it.address));
    let (mut sites, mut indices) = (Vec::new(), FxHashMap::default());
    let mut event = |logged: &Logged| {
        let site = || {
            let stack = logged.trace.map(|trace| trace.stack());
            let path = path_of(logged.holder.as_deref());
            *indices.entry((path, stack)).or_insert_with(|| {
                let stack = stack.map(Stack::numbered).unwrap_or_default();
                sites.push(Band { path, stack });
                sites.len() - 1
            })
        };
        // Nothing was kept of where a segment came from before there was a log.
        let is_unknown = logged.action.is_of_segment() && logged.ticks.is_none();
        Event {
            ns: logged.ticks.map(&to_ns),
            action: logged.action,
            address: logged.address,
            bytes: logged.bytes,
            placement: logged.placement,
            site: (!logged.action.is_free() && !is_unknown).then(site),
        }
    };
    Some(BlockHistory {
        space: space.clone(),
        dropped_events: log.dropped_events,
        before: log.before.iter().map(&mut event).collect(),
        events: log.events.iter().map(&mut event).collect(),
        sites,
    })
}
