//! The series over time that findings need and that a summary does not keep.

use std::collections::BTreeMap;

use crate::base::{clock, family};
use crate::meter::probes::Description;
use crate::meter::trends;
use crate::record::evidence::{Evidence, FamilySeries, Point, TermSeries};
use crate::record::{Memory, Precision};
use crate::scope::{CallSeries, Row};

pub(super) fn gather(
    rows: &[Row],
    sources: &[Description],
    is_global: bool,
    is_final: bool,
) -> Evidence {
    let to_ns = clock::to_ns();
    let families = families(rows);
    // A sampled allocator is read at every scope edge, which is all that a series needs.
    let followed = sources.iter().filter(|source| {
        source.summary.precision == Precision::Exact
            || source
                .meters
                .iter()
                .any(|meter| meter.spec.space.is_custom())
    });
    let series = followed.flat_map(|source| {
        families
            .iter()
            .filter_map(move |(path, members)| series(path, members, source, to_ns))
    });
    let terms = is_global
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
    Evidence {
        families: series.collect(),
        terms: terms.collect(),
        is_final,
    }
}

/// The rows whose paths differ only in digits, under a path with `#` only where they do differ.
fn families(rows: &[Row]) -> Vec<(Vec<String>, Vec<&Row>)> {
    let mut by_pattern: BTreeMap<Vec<String>, Vec<&Row>> = BTreeMap::new();
    for row in rows {
        by_pattern
            .entry(row.path.iter().map(|name| family::pattern(name)).collect())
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
    let names: BTreeMap<&[String], &String> = by_pattern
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
pub(super) fn family_paths(rows: &[Row]) -> BTreeMap<Vec<String>, Vec<String>> {
    families(rows)
        .into_iter()
        .map(|(path, _)| {
            (
                path.iter().map(|name| family::pattern(name)).collect(),
                path,
            )
        })
        .collect()
}

fn series(
    path: &[String],
    members: &[&Row],
    source: &Description,
    to_ns: impl Fn(u64) -> u64,
) -> Option<FamilySeries> {
    let meter = source.meters.first()?;
    let (mut series, mut last_exit, mut memory) = (CallSeries::default(), 0, None::<Memory>);
    for cell in members.iter().filter_map(|row| row.finished.cell(meter)) {
        series.merge(&cell.series, &cell.figures);
        last_exit = last_exit.max(cell.figures.last_exit);
        match &mut memory {
            Some(memory) => memory.merge(&cell.figures.memory),
            None => memory = Some(cell.figures.memory),
        }
    }
    let points = series.steps.iter().scan((0, 0i64), |(calls, net), step| {
        (*calls, *net) = (*calls + step.calls, net.saturating_add(step.net));
        step.levels.map(|levels| Point {
            calls: *calls,
            net: *net,
            held: levels.held,
            unheld: levels.unheld,
            unscoped: levels.unscoped,
        })
    });
    Some(FamilySeries {
        space: source.summary.name.clone(),
        path: path.to_vec(),
        calls: members.iter().map(|row| row.finished.calls).sum(),
        memory: memory?,
        first_exit_ns: to_ns(series.first_exit?),
        last_exit_ns: to_ns(last_exit),
        held_now: members.first()?.held.get(meter.index).copied().unwrap_or(0),
        unheld_now: meter.unheld_bytes(),
        unscoped_now: meter.unscoped_bytes(),
        points: points.collect(),
    })
}
