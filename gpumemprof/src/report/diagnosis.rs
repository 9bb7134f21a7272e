//! The text report's answers: where it ran out, who holds what, how peaks scale, which threads.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt;

use super::page::{Page, Style, printable};
use super::table::Line;
use super::{family_path, predictions, table, widen};
use crate::Space;
use crate::base::units::{MB, format_bytes, format_change, format_count};
use crate::record::{Backtrace, Holder, OpenScope, Profile, SpaceSummary};

const MOST_HOLDERS: usize = 8;
const MOST_THREADS: usize = 8;
/// In the frames of the standard library and of dependencies.
const FOREIGN: [&str; 4] = [
    " at /rustc/",
    "/rustlib/src/",
    "/registry/src/",
    "/git/checkouts/",
];

pub(super) fn failures(page: &mut Page<'_>, profile: &Profile) -> fmt::Result {
    let orders: &[&str] = match profile.failures.len() {
        0 | 1 => &[""],
        _ => &[" (the first)", " (the latest)"],
    };
    for (failure, order) in profile.failures.iter().zip(orders) {
        let [requested, live] = [failure.requested_bytes, failure.live_bytes].map(format_bytes);
        let text = format!(
            "out of memory{order}: a request for {requested} failed with {live} in use in {}",
            failure.space
        );
        page.gap()?;
        page.paragraph(Style::Warning, "! ", &text)?;
        let place = match &failure.open_scopes[..] {
            [] => "outside any scope".into(),
            scopes => format!("in {}", OpenScope::chain(scopes)),
        };
        page.paragraph(Style::Plain, "  ", &place)?;
        let line = |holder: &Holder| Line {
            indent: "  held by ".into(),
            ..Line::new(Style::Plain, name(holder), vec![format_bytes(holder.bytes)])
        };
        table::write(page, &failure.holders.iter().map(line).collect::<Vec<_>>())?;
    }
    Ok(())
}

fn name(holder: &Holder) -> String {
    match holder.path.as_deref() {
        None => "(blocks below 4 KiB)".into(),
        Some([]) => "(outside any scope)".into(),
        Some(path) => printable(&path.join(" > ")),
    }
}

/// The holders in one space, with the bytes of those whose paths differ only in digits added up.
fn by_family(holders: &[Holder], space: &str) -> Vec<Holder> {
    let mut families: BTreeMap<Option<Vec<String>>, Holder> = BTreeMap::new();
    for holder in holders.iter().filter(|holder| holder.space == space) {
        let add = |sum: &mut Holder| {
            sum.bytes = sum.bytes.saturating_add(holder.bytes);
            if let (Some(path), Some(other)) = (&mut sum.path, &holder.path) {
                widen(path, other);
            }
        };
        let family = families.entry(holder.path.as_deref().map(family_path));
        family.and_modify(add).or_insert_with(|| holder.clone());
    }
    let mut holders: Vec<Holder> = families.into_values().collect();
    holders.sort_by_key(|holder| Reverse(holder.bytes));
    holders
}

/// The innermost frame that is not in the standard library or a dependency, or else the innermost.
fn own_frame(backtrace: &Backtrace) -> Option<&String> {
    let is_own = |frame: &&String| {
        let frame = frame.replace('\\', "/");
        frame.contains(" at ") && !FOREIGN.iter().any(|place| frame.contains(place))
    };
    let frames = &backtrace.frames;
    frames.iter().find(is_own).or(frames.first())
}

fn holder_table(page: &mut Page<'_>, holders: &[Holder]) -> fmt::Result {
    let total: f64 = holders.iter().map(|holder| holder.bytes as f64).sum();
    let line = |style, name: String, bytes: u64| {
        let share = bytes as f64 / total.max(1.0);
        let cells = vec![format_bytes(bytes), format!("{:.0}%", 100.0 * share)];
        Line {
            share: Some(share),
            ..Line::new(style, name, cells)
        }
    };
    let (shown, rest) = holders.split_at(match holders.len() {
        all @ ..=MOST_HOLDERS => all,
        _ => MOST_HOLDERS - 1,
    });
    let mut lines = Vec::new();
    for holder in shown {
        lines.push(line(Style::Plain, name(holder), holder.bytes));
        if let Some(frame) = holder.backtraces.iter().find_map(own_frame) {
            let (_, place) = frame.rsplit_once(" at ").unwrap_or(("", frame));
            let text = format!("   mostly at {}", printable(place));
            lines.push(Line::new(Style::Faint, text, Vec::new()));
        }
    }
    if !rest.is_empty() {
        let more = format!("… {} more", rest.len());
        lines.push(line(Style::Faint, more, Holder::total(rest)));
    }
    table::write(page, &lines)
}

pub(super) fn holders(page: &mut Page<'_>, profile: &Profile, space: &SpaceSummary) -> fmt::Result {
    let open = space.open_at_peak.iter().take(3);
    let open: Vec<_> = open.map(|path| path.join(" > ")).collect();
    let during = match space.open_at_peak.len() {
        0 => String::new(),
        all if all == open.len() => format!(", during {}", open.join(" and ")),
        _ => format!(", during {} and more", open.join(" and ")),
    };
    let names_a_scope = |holder: &Holder| matches!(holder.path.as_deref(), Some([_, ..]));
    for (title, holders, during) in [
        ("At the peak of", &profile.at_peak, &*during),
        ("Still alive in", &profile.alive, ""),
    ] {
        let holders = by_family(holders, &space.name);
        if holders.iter().any(names_a_scope) {
            let total = format_bytes(Holder::total(&holders));
            page.heading(&format!("{title} {}: {total}{during}", space.name))?;
            holder_table(page, &holders)?;
        }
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
    let mut rows: Vec<_> = profile.threads.iter().collect();
    rows.retain(|row| row.space == space.name && row.peak_bytes >= notable);
    match rows[..] {
        [] => return Ok(()),
        [row] if row.name == "main" || row.running.saturating_add(row.ended) == 1 => return Ok(()),
        _ => page.heading(&format!("Threads in {}", space.name))?,
    }
    let headings = ["name", "running", "ended", "peak of one", "net", "churn"];
    let mut lines = vec![Line::headings(Style::Faint, &headings)];
    for row in rows.iter().take(MOST_THREADS) {
        let cells = [
            format_count(row.running),
            format_count(row.ended),
            format_bytes(row.peak_bytes),
            format_change(row.net_bytes),
            format_bytes(row.allocated_bytes),
        ];
        lines.push(Line::new(Style::Plain, printable(&row.name), cells.into()));
    }
    table::write(page, &lines)
}
