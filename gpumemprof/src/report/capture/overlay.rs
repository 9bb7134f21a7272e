//! Bringing an unfinished capture's summary up to the live section's last moment.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use rustc_hash::FxHashSet;

use crate::base::Order;
use crate::record::{
    Branch, Class, Focus, Holder, Memory, OpenScope, Precision, Profile, RowPaths, ScopeSummary,
    SpaceSummary, main_space,
};
use crate::summary::sites::{self, Observed};

pub(super) struct Level {
    pub space: String,
    pub precision: Precision,
    pub bytes: u64,
    pub peak: u64,
    pub rows: Rows,
}

/// The rows of one meter's ledgers.
#[derive(Default)]
pub(super) struct Rows {
    pub paths: Vec<Vec<String>>,
    pub observed: Vec<Observed>,
}

/// What the live section says.
pub(super) struct Latest {
    pub levels: Vec<Level>,
    pub holders: Vec<Holder>,
    /// Each thread's innermost row, and its open calls.
    pub threads: Vec<(Vec<String>, Vec<OpenScope>)>,
    pub has_overflowed: bool,
    pub lacks_sites: bool,
}

pub(super) fn apply(profile: &mut Profile, latest: Latest, written_at_unix_ns: u64) {
    let open = profile.scopes.iter().filter(|row| row.open_calls > 0);
    let was_open: FxHashSet<_> = open.map(|row| row.path.clone()).collect();
    reopen(profile, latest.threads.iter().map(|(path, _)| path));
    for level in &latest.levels {
        let holders = (level.precision == Precision::Exact && !latest.has_overflowed)
            .then(|| holders_of(profile, level, &latest.holders));
        update_space(profile, level, holders);
        update_sites(profile, level);
    }
    let mut roots = Branch::grow(&profile.scopes, &|_| false);
    for space in &profile.spaces {
        for root in &mut roots {
            catch_up(root, &space.name, &was_open);
        }
    }
    profile.scopes = Branch::flatten(roots);
    if latest.lacks_sites {
        profile
            .limits
            .push("The capture's table of sites was full: the later ones are missing.".into());
    }
    profile.set_main_space(main_space(&profile.spaces, Focus::Any));
    if latest.has_overflowed {
        profile.limits.push("The capture's live section was full: open scopes may be missing, and holders are as old as the tree.".into());
    }
    let process = profile.process.get_or_insert_default();
    process.unfinished_at_unix_ns = Some(written_at_unix_ns);
    process.open_scopes = latest.threads.into_iter().map(|(_, open)| open).collect();
}

/// Makes these paths, and no others, the open ones. Some may be younger than the tree.
fn reopen<'a>(profile: &mut Profile, paths: impl Iterator<Item = &'a Vec<String>>) {
    let mut open: BTreeMap<&[String], u64> = BTreeMap::new();
    for path in paths {
        (1..=path.len()).for_each(|depth| *open.entry(&path[..depth]).or_default() += 1);
    }
    profile.scopes.iter_mut().for_each(|row| row.open_calls = 0);
    let open: Vec<_> = open
        .into_iter()
        .map(|(path, open_calls)| ScopeSummary {
            open_calls,
            ..ScopeSummary::empty(path.to_vec())
        })
        .collect();
    profile.scopes = Branch::flatten(Branch::grow(profile.scopes.iter().chain(&open), &|_| false));
}

/// Raises the peak of each call that the tree did not see to its end to that of its children: a
/// task between two polls has no figures, nor has a call that is younger than the tree. Returns the peak.
fn catch_up(
    Branch { row, children }: &mut Branch,
    space: &str,
    was_open: &FxHashSet<Vec<String>>,
) -> u64 {
    let peaks = children
        .iter_mut()
        .map(|child| catch_up(child, space, was_open));
    let least = peaks.max().unwrap_or(0);
    let peak = row
        .memory_so_far(space)
        .map_or(0, |memory| memory.peak_bytes);
    if least <= peak || row.open_calls == 0 && !was_open.contains(&row.path) {
        return peak;
    }
    let so_far = Memory {
        precision: Precision::Sampled,
        peak_bytes: least,
        net_bytes: 0,
        allocated_bytes: None,
        freed_bytes: None,
        allocations: None,
        process_peak_bytes: least,
        process_rise_bytes: least,
        reserved_peak_bytes: None,
    };
    row.add_open_memory(space, &so_far);
    least
}

fn holders_of(profile: &Profile, level: &Level, all: &[Holder]) -> Vec<Holder> {
    let rows = RowPaths::new(&profile.scopes);
    let mut by_path: BTreeMap<Vec<String>, (u64, u64)> = BTreeMap::new();
    for holder in all.iter().filter(|holder| holder.space == level.space) {
        let (bytes, blocks) = by_path
            .entry(rows.of(holder.path.clone().unwrap_or_default()))
            .or_default();
        (*bytes, *blocks) = (
            bytes.saturating_add(holder.bytes),
            blocks.saturating_add(holder.blocks.unwrap_or(0)),
        );
    }
    let holder = |path, bytes, blocks| Holder {
        space: level.space.clone(),
        path,
        bytes,
        blocks,
        ..Holder::default()
    };
    let mut holders: Vec<Holder> = by_path
        .into_iter()
        .map(|(path, (bytes, blocks))| holder(Some(path), bytes, Some(blocks)))
        .collect();
    holders.order_by_key(|holder| Reverse(holder.bytes));
    let remainder = holders.iter().fold(level.bytes, |rest, holder| {
        rest.saturating_sub(holder.bytes)
    });
    holders.extend(
        (remainder > 0 && Class::of_saved_name(&level.space) == Class::Host)
            .then(|| holder(None, remainder, None)),
    );
    holders
}

/// What sites have allocated in all is as old as the tree.
fn update_sites(profile: &mut Profile, level: &Level) {
    let Rows { paths, observed } = &level.rows;
    let is_exact =
        |space: &SpaceSummary| space.name == level.space && space.precision == Precision::Exact;
    if observed.iter().all(|row| row.trace.is_none()) || !profile.spaces.iter().any(is_exact) {
        return;
    }
    let rows = RowPaths::new(&profile.scopes);
    let paths: Vec<_> = paths.iter().map(|path| rows.of(path.clone())).collect();
    for site in profile
        .sites
        .0
        .iter_mut()
        .filter(|site| site.space == level.space)
    {
        (site.at_peak_bytes, site.at_peak_error_bytes) = (0, 0);
        (site.alive_bytes, site.alive_error_bytes, site.alive_blocks) = (0, 0, 0);
    }
    profile.sites.0.retain(|site| site.rank().0 != (0, 0));
    let latest = sites::estimate(&level.space, &paths, observed, [level.peak, level.bytes]);
    profile.sites.0.extend(latest);
}

fn update_space(profile: &mut Profile, level: &Level, holders: Option<Vec<Holder>>) {
    let at = profile
        .spaces
        .iter()
        .position(|space| space.name == level.space)
        .unwrap_or_else(|| {
            profile
                .spaces
                .retain(|space| !space.stands_in_for(&level.space));
            profile.spaces.insert(0, SpaceSummary::default());
            0
        });
    let space = &mut profile.spaces[at];
    if !space.is_measured() {
        *space = SpaceSummary {
            name: level.space.clone(),
            class: Class::of_saved_name(&level.space),
            precision: level.precision,
            method: Some("first used after the tree was last written".into()),
            ..SpaceSummary::default()
        };
    }
    let is_new_peak = space
        .peak_bytes
        .is_none_or(|known| level.peak > known.saturating_add(known / 100));
    (space.live_bytes, space.peak_bytes) =
        (Some(level.bytes), space.peak_bytes.max(Some(level.peak)));
    if let Some(reconciliation) = &mut space.reconciliation {
        reconciliation.moment = "when the tree was last written".into();
    }
    let in_space = |holder: &Holder| holder.space == level.space;
    if is_new_peak {
        // The tree's peak is no longer the peak, and the new one's holders are known only if the
        // program stopped there.
        space.open_at_peak.clear();
        profile.at_peak.retain(|holder| !in_space(holder));
        profile.at_peak.extend(
            holders
                .iter()
                .flatten()
                .filter(|_| level.bytes >= level.peak - level.peak / 100)
                .cloned(),
        );
    }
    if let Some(holders) = holders {
        profile.alive.retain(|holder| !in_space(holder));
        profile.alive.extend(holders);
    }
}
