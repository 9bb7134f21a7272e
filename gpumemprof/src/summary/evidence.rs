//! How the figures came about, which findings need and a summary does not keep.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;

use rustc_hash::FxHashMap;

use crate::base::{clock, family, reserve, stripe};
use crate::meter::probes::Description;
use crate::meter::stacks::{self, Mode};
use crate::meter::{trends, work};
use crate::record::evidence::{Evidence, Family, RowLife, SpaceLives, TermSeries};
use crate::record::{Class, Trace};
use crate::scope::{Registry, Row, node_of};

pub(super) fn gather(
    rows: &[Row],
    sources: &[Description],
    registry: &Registry,
    is_final: bool,
) -> Evidence {
    let to_ns = clock::to_ns();
    let terms = registry
        .is_global
        .then(trends::all)
        .into_iter()
        .flatten()
        .map(|trend| TermSeries {
            points: trend
                .points
                .iter()
                .map(|&(ticks, bytes)| (to_ns(ticks), bytes))
                .collect(),
            space: trend.space,
            key: trend.key,
            label: trend.label,
        });
    let families = families(rows).into_iter();
    Evidence {
        spaces: sources
            .iter()
            .filter_map(|source| lives(source, registry))
            .collect(),
        milestones: work::milestones(),
        since: registry.since.load(Relaxed).max(work::at_load()),
        families: families
            .map(|(path, members)| (family::patterns(&path), sum(path, &members, sources)))
            .collect(),
        terms: terms.collect(),
        is_final,
        is_global: registry.is_global,
        ledger: stripe() as u8,
    }
}

fn lives(source: &Description, registry: &Registry) -> Option<SpaceLives> {
    // The lives are copied, and the analysis copies them again.
    const COPIES: usize = 3;
    let meter = source.meters.first()?;
    if meter.spec.class == Class::Resident
        || !reserve::has_room_for(COPIES * meter.bytes_of_lives())
    {
        return None;
    }
    let ((rows, levels), mut paths) = (meter.lives(), FxHashMap::default());
    let to_ns = clock::to_ns();
    let rows = rows.into_iter().map(|row| {
        let holder = row.holder.as_ref();
        let path = paths.entry(holder.map(|it| it.id)).or_insert_with(|| {
            let node = holder.and_then(|holder| node_of(holder, Some(registry.id)));
            node.map_or_else(Vec::new, |node| family::patterns(&node.path()))
        });
        RowLife {
            path: path.clone(),
            trace: row.trace,
            site: row.trace.map(Trace::stack),
            ledger: row.ledger,
            odds: row.odds,
            fall_ns: Some(row.life.fall.ticks)
                .filter(|&ticks| ticks > 0)
                .map(to_ns),
            life: row.life,
        }
    });
    let mut rows: Vec<_> = rows.collect();
    super::twins::unite(&mut rows);
    Some(SpaceLives {
        space: source.summary.name.clone(),
        rows,
        levels,
        has_stacks: meter.is_exact() && stacks::mode() != Mode::Off,
        failed_at: Some(meter.failed_at.load(Relaxed)).filter(|&work| work < u64::MAX),
    })
}

fn sum(path: Vec<String>, members: &[&Row], sources: &[Description]) -> Family {
    let entries = members
        .iter()
        .filter_map(|row| row.finished.entries)
        .flatten();
    let mut sum = Family {
        path,
        first_entry: entries.clone().min().unwrap_or(0),
        latest_entry: entries.max().unwrap_or(0),
        ..Family::default()
    };
    for row in members {
        sum.calls += row.finished.calls + row.open.calls;
        sum.open_calls += row.open.calls;
        sum.cancelled_calls += row.cancelled_calls;
        for source in sources {
            if let Some(cell) = source.meters.first().and_then(|it| row.finished.cell(it)) {
                let (memory, known) = (
                    cell.figures.memory,
                    sum.memory.entry(source.summary.name.clone()),
                );
                known.and_modify(|sum| sum.merge(&memory)).or_insert(memory);
            }
        }
    }
    sum
}

/// The rows whose paths differ only in digits, under a path with `#` only where they do differ.
fn families(rows: &[Row]) -> Vec<(Vec<String>, Vec<&Row>)> {
    let mut by_pattern: BTreeMap<Vec<String>, Vec<&Row>> = BTreeMap::new();
    for row in rows {
        by_pattern
            .entry(family::patterns(&row.path))
            .or_default()
            .push(row);
    }
    let shown_name = |pattern: &[String]| {
        let mut names = by_pattern
            .get(pattern)?
            .iter()
            .filter_map(|row| row.path.last());
        let first = names.next()?;
        names.all(|name| name == first).then_some(first)
    };
    let names: FxHashMap<&[String], &String> = by_pattern
        .keys()
        .filter_map(|pattern| Some((&pattern[..], shown_name(pattern).or(pattern.last())?)))
        .collect();
    let path = |pattern: &[String]| {
        (0..pattern.len())
            .map(|depth| (*names.get(&pattern[..=depth]).unwrap_or(&&pattern[depth])).clone())
            .collect()
    };
    by_pattern
        .iter()
        .map(|(pattern, members)| (path(pattern), members.clone()))
        .collect()
}

/// The path that each family is shown under, by its path of patterns.
pub(super) fn family_paths(rows: &[Row]) -> FxHashMap<Vec<String>, Vec<String>> {
    families(rows)
        .into_iter()
        .map(|(path, _)| (family::patterns(&path), path))
        .collect()
}
