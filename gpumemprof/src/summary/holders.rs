//! From ledgers to holders.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use crate::base::family;
use crate::meter::Amount;
use crate::meter::probes::Description;
use crate::meter::stacks::CallStack;
use crate::record;
use crate::record::{Backtrace, Holder, Precision, Profile, RowPaths};
use crate::scope::failures::Detail;
use crate::scope::{Registry, failures, node_of};

/// Resolving a backtrace is slow, and the small ones tell little.
const MOST_BACKTRACES: usize = 3;
const MOST_HOLDERS_WITH_BACKTRACES: usize = 20;

type BytesBySite = Vec<(&'static CallStack, u64)>;
type Part = (Vec<String>, Option<&'static CallStack>, Amount);

/// Who held what at each exact space's peak, and who holds what now.
pub(super) fn at_peak_and_alive(
    profile: &Profile,
    sources: &[Description],
    registry: &Registry,
) -> (Vec<Holder>, Vec<Holder>) {
    let (rows, mut at_peak, mut alive) = (RowPaths::new(&profile.scopes), Vec::new(), Vec::new());
    for (source, space) in sources
        .iter()
        .zip(&profile.spaces)
        .filter(|(_, space)| space.precision == Precision::Exact)
    {
        let Some(meter) = source.meters.first() else {
            continue;
        };
        let (peak, held) = meter.held();
        let peak = peak.max(0).unsigned_abs();
        let (now, then): (Vec<Part>, Vec<Part>) = held
            .iter()
            .map(|held| {
                let node = held
                    .holder
                    .as_ref()
                    .and_then(|holder| node_of(holder, Some(registry.id)));
                let path = node.map_or_else(Vec::new, |node| rows.of(node.path()));
                (
                    (path.clone(), held.stack, held.now),
                    (path, held.stack, held.at_peak),
                )
            })
            .unzip();
        // Only the host has blocks that are too small for a ledger.
        let total = |level: Option<u64>| level.filter(|_| meter.spec.tally.is_some()).unwrap_or(0);
        at_peak.extend(by_path(
            &space.name,
            then,
            total(
                space
                    .peak_bytes
                    .filter(|_| registry.is_global)
                    .or(Some(peak)),
            ),
        ));
        alive.extend(by_path(&space.name, now, total(space.live_bytes)));
    }
    (at_peak, alive)
}

/// One holder for each path, largest first, and then the remainder up to `total`.
fn by_path(space: &str, parts: Vec<Part>, total: u64) -> Vec<Holder> {
    let mut paths: BTreeMap<Vec<String>, (Amount, BytesBySite)> = BTreeMap::new();
    for (path, site, amount) in parts.into_iter().filter(|(.., amount)| amount.blocks > 0) {
        let (sum, sites) = paths.entry(path).or_default();
        *sum = Amount {
            bytes: sum.bytes.saturating_add(amount.bytes),
            blocks: sum.blocks + amount.blocks,
        };
        match sites
            .iter_mut()
            .find(|(known, _)| site.is_some_and(|site| std::ptr::eq(*known, site)))
        {
            Some((_, bytes)) => *bytes += amount.bytes,
            None => sites.extend(site.map(|site| (site, amount.bytes))),
        }
    }
    let mut paths: Vec<_> = paths.into_iter().collect();
    paths.sort_by_key(|(_, (sum, _))| Reverse(sum.bytes));
    let remainder = paths
        .iter()
        .fold(total, |rest, (_, (sum, _))| rest.saturating_sub(sum.bytes));
    let holders = paths
        .into_iter()
        .enumerate()
        .map(|(rank, (path, (sum, mut sites)))| {
            sites.sort_by_key(|(_, bytes)| Reverse(*bytes));
            sites.truncate(if rank < MOST_HOLDERS_WITH_BACKTRACES {
                MOST_BACKTRACES
            } else {
                0
            });
            let backtraces = sites
                .into_iter()
                .map(|(site, bytes)| Backtrace {
                    bytes,
                    frames: site.frames(),
                })
                .collect();
            Holder {
                space: space.into(),
                path: Some(path),
                bytes: sum.bytes,
                blocks: Some(sum.blocks),
                backtraces,
            }
        });
    holders
        .chain((remainder > 0).then(|| Holder {
            space: space.into(),
            bytes: remainder,
            ..Holder::default()
        }))
        .collect()
}

/// The first and the latest failure. A profiler other than the global one has only its own.
pub(super) fn failures(registry: &Registry) -> Vec<record::Failure> {
    let failures = failures::lock();
    let is_ours = |failure: &&failures::Failure| {
        registry.is_global
            || failure
                .scope
                .as_ref()
                .is_some_and(|scope| scope.profiler == registry.id)
    };
    failures
        .first
        .iter()
        .chain(&failures.latest)
        .filter(is_ours)
        .map(failure)
        .collect()
}

fn failure(failure: &failures::Failure) -> record::Failure {
    let space = failure.meter.spec.space.to_string();
    let names = failure
        .scope
        .as_ref()
        .map_or_else(Vec::new, |scope| scope.path());
    let mut open_scopes: Vec<_> = names
        .into_iter()
        .map(|name| record::OpenScope {
            name,
            tags: BTreeMap::new(),
        })
        .collect();
    // Outermost first, so that of a recursion's calls the innermost has the last word.
    for (depth, detail) in failure.details.iter().flatten().rev() {
        let scope = &mut open_scopes[*depth as usize - 1];
        match detail {
            Detail::RealName(name) => scope.name = name.as_str().into(),
            Detail::Tag((key, value)) => drop(scope.tags.insert((*key).into(), value.to_value())),
        }
    }
    let holders = failure.holders.iter().flatten().map(|holder| {
        let path = holder
            .node
            .as_deref()
            .map_or_else(Vec::new, |node| node.path());
        let path = if holder.is_family {
            path.iter().map(|name| family::pattern(name)).collect()
        } else {
            path
        };
        Holder {
            space: space.clone(),
            path: Some(path),
            bytes: holder.bytes,
            ..Holder::default()
        }
    });
    record::Failure {
        holders: holders.collect(),
        space,
        requested_bytes: failure.requested_bytes,
        live_bytes: failure.level_bytes,
        open_scopes,
    }
}
