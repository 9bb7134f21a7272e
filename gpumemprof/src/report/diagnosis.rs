//! The text report's answers: where it ran out, who holds what, how peaks scale, which threads.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt;

use super::page::{Page, Style, printable};
use super::table::Line;
use super::{predictions, table};
use crate::Space;
use crate::base::family;
use crate::base::units::{MB, format_bytes, format_change, format_count};
use crate::record::{Backtrace, Failure, Holder, Profile, SpaceSummary};

const MOST_HOLDERS: usize = 8;
const MOST_THREADS: usize = 8;

pub(super) fn failures(page: &mut Page<'_>, profile: &Profile) -> fmt::Result {
    let orders: &[&str] = if profile.failures.len() > 1 {
        &[" (the first)", " (the latest)"]
    } else {
        &[""]
    };
    profile
        .failures
        .iter()
        .zip(orders)
        .try_for_each(|(failure, order)| self::failure(page, failure, order))
}

fn failure(page: &mut Page<'_>, failure: &Failure, order: &str) -> fmt::Result {
    let (requested, live) = (
        format_bytes(failure.requested_bytes),
        format_bytes(failure.live_bytes),
    );
    page.gap()?;
    page.paragraph(
        Style::Warning,
        "! ",
        &format!(
            "out of memory{order}: a request for {requested} failed with {live} in use in {}",
            failure.space
        ),
    )?;
    let scopes: Vec<String> = failure
        .open_scopes
        .iter()
        .map(ToString::to_string)
        .collect();
    page.paragraph(
        Style::Plain,
        "  ",
        &if scopes.is_empty() {
            "outside any scope".into()
        } else {
            format!("in {}", scopes.join(" > "))
        },
    )?;
    let lines = failure.holders.iter().map(|holder| Line {
        indent: "  held by ".into(),
        ..Line::new(
            Style::Plain,
            name_of(holder.path.as_deref()),
            vec![format_bytes(holder.bytes)],
        )
    });
    table::write(page, &lines.collect::<Vec<_>>())
}

fn name_of(path: Option<&[String]>) -> String {
    match path {
        None => "(blocks below 4 KiB)".into(),
        Some([]) => "(outside any scope)".into(),
        Some(path) => printable(&path.join(" > ")),
    }
}

/// Holders, with those whose paths differ only in digits as one.
fn by_family<'a>(holders: impl Iterator<Item = &'a Holder>) -> Vec<Holder> {
    let mut families: BTreeMap<Option<Vec<String>>, Holder> = BTreeMap::new();
    for holder in holders {
        let pattern = holder.path.as_ref().map(|path| {
            path.iter()
                .map(|name| family::pattern(name))
                .collect::<Vec<_>>()
        });
        let Some(sum) = families.get_mut(&pattern) else {
            families.insert(pattern, holder.clone());
            continue;
        };
        sum.bytes = sum.bytes.saturating_add(holder.bytes);
        sum.blocks = sum
            .blocks
            .zip(holder.blocks)
            .map(|(a, b)| a.saturating_add(b));
        for (name, other) in sum
            .path
            .iter_mut()
            .flatten()
            .zip(holder.path.iter().flatten())
            .filter(|(name, other)| name != other)
        {
            *name = family::pattern(other);
        }
    }
    let mut holders: Vec<Holder> = families.into_values().collect();
    holders.sort_by_key(|holder| Reverse(holder.bytes));
    holders
}

/// The innermost frame that is not in the standard library or a dependency, or else the innermost.
fn own_frame(backtrace: &Backtrace) -> Option<&String> {
    let is_own = |frame: &&String| {
        frame.contains(" at ")
            && ![
                " at /rustc/",
                "/rustlib/src/",
                "/registry/src/",
                "/git/checkouts/",
            ]
            .iter()
            .any(|place| frame.replace('\\', "/").contains(place))
    };
    backtrace
        .frames
        .iter()
        .find(is_own)
        .or(backtrace.frames.first())
}

fn holder_table(page: &mut Page<'_>, holders: &[Holder]) -> fmt::Result {
    let total = holders
        .iter()
        .map(|holder| holder.bytes as f64)
        .sum::<f64>()
        .max(1.0);
    let line = |style, name: String, bytes: u64| {
        let share = bytes as f64 / total;
        Line {
            share: Some(share),
            ..Line::new(
                style,
                name,
                vec![format_bytes(bytes), format!("{:.0}%", 100.0 * share)],
            )
        }
    };
    let (shown, rest) = holders.split_at(if holders.len() > MOST_HOLDERS {
        MOST_HOLDERS - 1
    } else {
        holders.len()
    });
    let mut lines = Vec::new();
    for holder in shown {
        lines.push(line(
            Style::Plain,
            name_of(holder.path.as_deref()),
            holder.bytes,
        ));
        let places = holder.backtraces.iter().filter_map(own_frame).map(|frame| {
            frame
                .rsplit_once(" at ")
                .map_or(&**frame, |(_, place)| place)
        });
        lines.extend(places.take(1).map(|place| {
            Line::new(
                Style::Faint,
                format!("   mostly at {}", printable(place)),
                Vec::new(),
            )
        }));
    }
    if !rest.is_empty() {
        lines.push(line(
            Style::Faint,
            format!("… {} more", rest.len()),
            rest.iter()
                .map(|holder| holder.bytes)
                .fold(0, u64::saturating_add),
        ));
    }
    table::write(page, &lines)
}

pub(super) fn holders(page: &mut Page<'_>, profile: &Profile, space: &SpaceSummary) -> fmt::Result {
    let in_space =
        |holders: &[Holder]| by_family(holders.iter().filter(|holder| holder.space == space.name));
    let total = |holders: &[Holder]| {
        format_bytes(
            holders
                .iter()
                .map(|holder| holder.bytes)
                .fold(0, u64::saturating_add),
        )
    };
    let names_a_scope = |holders: &[Holder]| {
        holders
            .iter()
            .any(|holder| holder.path.as_ref().is_some_and(|path| !path.is_empty()))
    };
    let (at_peak, alive) = (in_space(&profile.at_peak), in_space(&profile.alive));
    if names_a_scope(&at_peak) {
        let open: Vec<String> = space
            .open_at_peak
            .iter()
            .take(3)
            .map(|path| path.join(" > "))
            .collect();
        let more = if space.open_at_peak.len() > open.len() {
            " and more"
        } else {
            ""
        };
        let during = if open.is_empty() {
            String::new()
        } else {
            format!(", during {}{more}", open.join(" and "))
        };
        page.heading(&format!(
            "At the peak of {}: {}{during}",
            space.name,
            total(&at_peak)
        ))?;
        holder_table(page, &at_peak)?;
    }
    if names_a_scope(&alive) {
        page.heading(&format!("Still alive in {}: {}", space.name, total(&alive)))?;
        holder_table(page, &alive)?;
    }
    Ok(())
}

pub(super) fn fits(page: &mut Page<'_>, profile: &Profile, space: &SpaceSummary) -> fmt::Result {
    let predictions = predictions::of(profile, space);
    if !predictions.is_empty() {
        page.heading(&format!("How peaks scale in {}", space.name))?;
    }
    for prediction in predictions {
        let text = format!("{}: {}", prediction.path.join(" > "), prediction.verdict);
        page.paragraph(Style::Plain, "", &text)?;
        for sentence in &prediction.headroom {
            page.paragraph(Style::Faint, "   ", sentence)?;
        }
    }
    Ok(())
}

/// Shown where more than one thread has mattered.
pub(super) fn threads(page: &mut Page<'_>, profile: &Profile, space: &SpaceSummary) -> fmt::Result {
    let notable = if space.is(Space::HEAP) { MB } else { 1 };
    let rows: Vec<_> = profile
        .threads
        .iter()
        .filter(|row| row.space == space.name && row.peak_bytes >= notable)
        .collect();
    if rows.len() < 2
        && rows
            .iter()
            .all(|row| row.name == "main" || row.running.saturating_add(row.ended) == 1)
    {
        return Ok(());
    }
    page.heading(&format!("Threads in {}", space.name))?;
    let headings = Line::new(
        Style::Faint,
        "name",
        ["running", "ended", "peak of one", "net", "churn"]
            .map(String::from)
            .into(),
    );
    let lines = rows.iter().take(MOST_THREADS).map(|row| {
        let cells = [
            format_count(row.running),
            format_count(row.ended),
            format_bytes(row.peak_bytes),
            format_change(row.net_bytes),
            format_bytes(row.allocated_bytes),
        ];
        Line::new(Style::Plain, printable(&row.name), cells.into())
    });
    table::write(
        page,
        &std::iter::once(headings).chain(lines).collect::<Vec<_>>(),
    )
}
