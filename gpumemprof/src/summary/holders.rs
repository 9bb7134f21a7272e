//! From ledgers to holders and sites.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::names;
use super::sites::{self, Observed};
use crate::base::{Order, family, reserve};
use crate::meter::Held;
use crate::meter::probes::Description;
use crate::meter::stacks::{self, Mode};
use crate::record::{
    self, Amount, Backtrace, Estimate, Holder, Precision, Profile, RowPaths, Site, Sites, Stack,
    Tier,
};
use crate::scope::failures::Detail;
use crate::scope::{Registry, failures, node_of};

/// Backtraces are named at once, which is slow, and the small ones tell little.
const MOST_BACKTRACES: usize = 3;
const MOST_HOLDERS_WITH_BACKTRACES: usize = 20;

/// Who held what at each exact space's peak, and who holds what now.
#[derive(Default)]
pub(super) struct Holders {
    pub at_peak: Vec<Holder>,
    pub alive: Vec<Holder>,
    pub sites: Vec<Site>,
}

pub(super) fn gather(profile: &Profile, sources: &[Description], registry: &Registry) -> Holders {
    let (row_paths, mut all) = (RowPaths::new(&profile.scopes), Holders::default());
    for (source, space) in sources.iter().zip(&profile.spaces) {
        let Some(meter) = source
            .meters
            .first()
            .filter(|_| space.precision == Precision::Exact)
        else {
            continue;
        };
        let (levels, held) = meter.held();
        let levels = levels.map(|level| level.max(0).unsigned_abs());
        let (paths, rows) = observe(&held, &row_paths, registry);
        let peak = space.peak_bytes.filter(|_| registry.is_global);
        // Only the host has blocks that are too small for a ledger.
        let totals = [peak.or(Some(levels[0])), space.live_bytes]
            .map(|level| level.filter(|_| meter.spec.tally.is_some()).unwrap_or(0));
        all.at_peak.extend(by_path(
            &space.name,
            &paths,
            &rows,
            |row| row.at_peak,
            totals[0],
        ));
        all.alive.extend(by_path(
            &space.name,
            &paths,
            &rows,
            |row| row.now,
            totals[1],
        ));
        if stacks::mode() != Mode::Off && reserve::has_room_for(rows.len() * 512) {
            // Other threads may have moved large blocks since the totals were read.
            let is_current =
                |at: usize| space.peak_error_bytes >= Some(totals[at].abs_diff(levels[at]));
            let levels = [0, 1].map(|at| {
                if is_current(at) {
                    totals[at]
                } else {
                    levels[at]
                }
            });
            all.sites
                .extend(sites::estimate(&space.name, &paths, &rows, levels));
        }
    }
    all
}

/// The rows, and the paths that they refer to.
pub(super) fn observe(
    held: &[Held],
    row_paths: &RowPaths<'_>,
    registry: &Registry,
) -> (Vec<Vec<String>>, Vec<Observed>) {
    let (mut paths, mut by_path, mut by_holder) =
        (Vec::new(), FxHashMap::default(), FxHashMap::default());
    let observe = |held: &Held| {
        let holder = held.holder.as_ref();
        let path = *by_holder
            .entry(holder.map(|holder| holder.id))
            .or_insert_with(|| {
                let node = holder.and_then(|holder| node_of(holder, Some(registry.id)));
                let path = node.map_or_else(Vec::new, |node| row_paths.of(node.path()));
                *by_path
                    .entry(path)
                    .or_insert_with_key(|path: &Vec<String>| {
                        paths.push(path.clone());
                        paths.len() - 1
                    })
            });
        Observed {
            path,
            trace: held.trace,
            at_peak: held.at_peak,
            now: held.now,
            allocated: held.allocated,
        }
    };
    let rows = held.iter().map(observe).collect();
    (paths, rows)
}

/// One holder for each path, largest first, and then the remainder up to `total`.
fn by_path(
    space: &str,
    paths: &[Vec<String>],
    rows: &[Observed],
    amount_of: fn(&Observed) -> Amount,
    total: u64,
) -> Vec<Holder> {
    let mut sums: BTreeMap<&Vec<String>, (u64, u64, BTreeMap<_, u64>)> = BTreeMap::new();
    let has_backtraces = stacks::mode() == Mode::Backtraces;
    for row in rows {
        let amount = amount_of(row);
        if amount.blocks > 0 && row.trace.is_none_or(|trace| trace.tier() != Tier::Small) {
            let (bytes, blocks, by_stack) = sums.entry(&paths[row.path]).or_default();
            (*bytes, *blocks) = (bytes.saturating_add(amount.bytes), *blocks + amount.blocks);
            if let Some(trace) = row.trace.filter(|_| has_backtraces) {
                *by_stack.entry(trace.stack()).or_default() += amount.bytes;
            }
        }
    }
    let mut sums: Vec<_> = sums.into_iter().collect();
    sums.order_by_key(|(_, (bytes, ..))| Reverse(*bytes));
    let remainder = sums
        .iter()
        .fold(total, |rest, (_, (bytes, ..))| rest.saturating_sub(*bytes));
    let holders = sums
        .into_iter()
        .enumerate()
        .map(|(rank, (path, (bytes, blocks, by_stack)))| Holder {
            space: space.into(),
            path: Some(path.clone()),
            bytes,
            blocks: Some(blocks),
            backtraces: backtraces(
                by_stack
                    .into_iter()
                    .filter(|_| rank < MOST_HOLDERS_WITH_BACKTRACES)
                    .collect(),
            ),
        });
    holders
        .chain((remainder > 0).then(|| Holder {
            space: space.into(),
            bytes: remainder,
            ..Holder::default()
        }))
        .collect()
}

fn backtraces(mut by_stack: Vec<(record::stack::StackId, u64)>) -> Vec<Backtrace> {
    by_stack.order_by_key(|(_, bytes)| Reverse(*bytes));
    let (stacks, sizes): (Vec<_>, Vec<_>) = by_stack.into_iter().take(MOST_BACKTRACES).unzip();
    let named = (!stacks.is_empty()).then(|| names::of_own(&stacks));
    let backtrace = |(frames, bytes): (record::stack::Frames, u64)| Backtrace {
        bytes,
        frames: frames.iter().map(ToString::to_string).collect(),
    };
    named
        .into_iter()
        .flatten()
        .zip(sizes)
        .map(backtrace)
        .collect()
}

/// The first and the latest failure. A profiler other than the global one has only its own.
pub(crate) fn failures(registry: &Registry) -> Vec<record::Failure> {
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
    // Estimates may add up to more than was in use.
    let estimates = failure
        .sites
        .iter()
        .flatten()
        .map(|site| sites::uncorrected(site.amount).bytes);
    let total = estimates
        .fold(0, u64::saturating_add)
        .max(failure.level_bytes)
        .max(1);
    let site = |site: &failures::LargeSite| {
        let node = site
            .holder
            .as_ref()
            .and_then(|holder| node_of(holder, None));
        let Estimate { bytes, error_bytes } = sites::uncorrected(site.amount);
        Site {
            space: space.clone(),
            path: node.map_or_else(Vec::new, |node| node.path()),
            alive_bytes: (u128::from(bytes) * u128::from(failure.level_bytes) / u128::from(total))
                as u64,
            alive_error_bytes: error_bytes,
            estimated: site.trace.is_sampled(),
            stack: Stack::numbered(site.trace.stack()),
            ..Site::default()
        }
    };
    record::Failure {
        holders: holders.collect(),
        stack: failure.stack.map(Stack::numbered).unwrap_or_default(),
        sites: Sites(failure.sites.iter().flatten().map(site).collect()),
        space,
        requested_bytes: failure.requested_bytes,
        live_bytes: failure.level_bytes,
        room: failure.room,
        open_scopes,
    }
}
