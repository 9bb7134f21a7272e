//! The text report's answers: where it ran out, who holds what, how peaks scale, which threads.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt;

use super::page::{Page, Style, printable};
use super::table::Line;
use super::{family_path, predictions, sites, table, widen};
use crate::Space;
use crate::base::Order;
use crate::base::units::{MB, format_bytes, format_change, format_count};
use crate::record::{Failure, Holder, Moment, OpenScope, Profile, SpaceSummary, Stack};

const MOST_HOLDERS: usize = 8;
const MOST_THREADS: usize = 8;
const MOST_SITE_ROWS: usize = 12;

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
        failure_details(page, failure)?;
    }
    Ok(())
}

fn failure_details(page: &mut Page<'_>, failure: &Failure) -> fmt::Result {
    let place = match &failure.open_scopes[..] {
        [] => "outside any scope".into(),
        scopes => format!("in {}", OpenScope::chain(scopes)),
    };
    page.paragraph(Style::Plain, "  ", &place)?;
    if let Some(room) = failure.room {
        page.paragraph(Style::Plain, "  ", &room.to_string())?;
    }
    if failure.holders.iter().any(names_a_scope) || failure.sites.0.is_empty() {
        let line = |holder: &Holder| Line {
            indent: "  held by ".into(),
            ..Line::new(Style::Plain, name(holder), vec![format_bytes(holder.bytes)])
        };
        table::write(page, &failure.holders.iter().map(line).collect::<Vec<_>>())?;
    }
    failure_sites(page, failure)
}

/// The functions of a stack and its line, if it is known.
pub(super) fn stack(page: &mut Page<'_>, lead: &str, stack: &Stack) -> fmt::Result {
    if stack.frames().is_empty() {
        return Ok(());
    }
    let steps = sites::label::Labels::default().steps(&[], stack);
    page.line(
        Style::Plain,
        &format!("  {lead} {}", sites::label::fitted(&steps, 84)),
    )?;
    sites::label::place(stack).map_or(Ok(()), |place| {
        page.paragraph(Style::Faint, "  at ", &place)
    })
}

/// Where the request came from, and the sites that held the most.
pub(crate) fn failure_sites(page: &mut Page<'_>, failure: &Failure) -> fmt::Result {
    stack(page, "asked for by", &failure.stack)?;
    let leaves = sites::leaves(&failure.sites.0, Moment::Now);
    if leaves.is_empty() {
        return Ok(());
    }
    page.line(Style::Plain, "  what was in use had been allocated by")?;
    sites::write(page, &leaves, failure.live_bytes, 6)
}

fn names_a_scope(holder: &Holder) -> bool {
    matches!(holder.path.as_deref(), Some([_, ..]))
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
    holders.order_by_key(|holder| Reverse(holder.bytes));
    holders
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
    let own_line = |holder: &Holder| line(Style::Plain, name(holder), holder.bytes);
    let mut lines: Vec<_> = shown.iter().map(own_line).collect();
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
    let sites = profile.sites.of(&space.name);
    for (title, holders, moment, during) in [
        ("At the peak of", &profile.at_peak, Moment::Peak, &*during),
        ("Still alive in", &profile.alive, Moment::Now, ""),
    ] {
        let (holders, leaves) = (
            by_family(holders, &space.name),
            sites::leaves(&sites, moment),
        );
        let in_sites = leaves
            .iter()
            .fold(0u64, |sum, leaf| sum.saturating_add(leaf.held.bytes));
        let total = if leaves.is_empty() {
            Holder::total(&holders)
        } else {
            in_sites
        };
        // Any program has a little left, in its runtime's buffers.
        let least_left = (space.peak_bytes.unwrap_or(0) / 20).clamp(64 << 10, 16 * MB);
        let is_notable = in_sites
            >= if moment == Moment::Peak {
                1
            } else {
                least_left
            };
        if is_notable || holders.iter().any(names_a_scope) {
            page.heading(&format!(
                "{title} {}: {}{during}",
                space.name,
                format_bytes(total)
            ))?;
            if leaves.is_empty() {
                holder_table(page, &holders)?;
            } else {
                let most_rows = if moment == Moment::Peak {
                    MOST_SITE_ROWS
                } else {
                    MOST_HOLDERS
                };
                sites::write(page, &leaves, total, most_rows)?;
            }
        }
    }
    Ok(())
}

pub(super) fn objects(page: &mut Page<'_>, space: &SpaceSummary) -> fmt::Result {
    if space.objects.is_empty() {
        return Ok(());
    }
    page.heading(&format!("Named objects in {}", space.name))?;
    let mut lines = vec![Line::headings(
        Style::Faint,
        &["name", "most at once", "now", "objects now"],
    )];
    for objects in space.objects.iter().take(MOST_HOLDERS) {
        let [peak, now] = [objects.peak_bytes, objects.alive_bytes].map(format_bytes);
        let cells = vec![peak, now, format_count(objects.alive_blocks)];
        lines.push(Line::new(Style::Plain, printable(&objects.name), cells));
    }
    table::write(page, &lines)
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
