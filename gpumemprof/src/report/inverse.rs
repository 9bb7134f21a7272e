//! The tree turned inside out: what scopes did themselves, summed by name.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt;

use serde::Serialize;

use super::page::{Page, Style, printable};
use super::scope_table::UNMEASURED;
use super::table::{self, Line};
use crate::base::units::{format_bytes, format_change, format_count};
use crate::base::{Order, family};
use crate::record::{Branch, Holder, Precision, Profile, SpaceSummary};

const MOST_NAMES_SHOWN: usize = 8;

/// The rows of one name together, their children left out.
#[derive(Serialize)]
pub(super) struct Named {
    name: String,
    rows: u64,
    calls: u64,
    at_peak_bytes: Option<u64>,
    net_bytes: Option<i64>,
    allocated_bytes: Option<u64>,
}

/// What names must share to be summed: the last field of a path such as `blocks.3.norm`, with
/// its indices, and without digits.
fn key(name: &str) -> String {
    let pattern = family::pattern(name);
    let fields = pattern.trim_end_matches(['.', '#']);
    pattern[fields.rfind('.').map_or(0, |dot| dot + 1)..].to_owned()
}

/// The narrowest name that covers both, which have the same key.
fn covering(a: &str, b: &str) -> String {
    if a == b {
        a.to_owned()
    } else if family::pattern(a) == family::pattern(b) {
        family::pattern(a)
    } else {
        format!("*.{}", key(b))
    }
}

/// Allocated and net bytes of a row less those of its children. They are unknown where a child
/// was not measured, or did more than its parent saw, as one that outlives it can.
fn own_figures(branch: &Branch, space: &str) -> Option<(u64, i64)> {
    let figures = |branch: &Branch| {
        let memory = branch.row.memory_so_far(space)?;
        Some((memory.allocated_bytes?, memory.net_bytes))
    };
    let mut children = branch.children.iter();
    children.try_fold(figures(branch)?, |(allocated, net), child| {
        let child = figures(child)?;
        Some((allocated.checked_sub(child.0)?, net.checked_sub(child.1)?))
    })
}

/// One entry for each name, those that allocated most first. Only exact spaces have any.
pub(super) fn by_name(profile: &Profile, roots: &[Branch], space: &SpaceSummary) -> Vec<Named> {
    if space.precision != Precision::Exact {
        return Vec::new();
    }
    let in_space = |holder: &&Holder| holder.space == space.name;
    let holders: Vec<_> = profile.at_peak.iter().filter(in_space).collect();
    let mut names: BTreeMap<String, Named> = BTreeMap::new();
    let mut waiting: Vec<&Branch> = roots.iter().collect();
    while let Some(branch) = waiting.pop() {
        waiting.extend(&branch.children);
        let (row, own) = (&branch.row, own_figures(branch, &space.name));
        let sum = names.entry(key(row.name())).or_insert_with(|| Named {
            name: row.name().to_owned(),
            rows: 0,
            calls: 0,
            at_peak_bytes: (!holders.is_empty()).then_some(0),
            net_bytes: Some(0),
            allocated_bytes: Some(0),
        });
        sum.name = covering(&sum.name, row.name());
        sum.rows += 1;
        sum.calls = sum.calls.saturating_add(row.calls);
        sum.allocated_bytes = own.and_then(|own| sum.allocated_bytes?.checked_add(own.0));
        sum.net_bytes = own.and_then(|own| sum.net_bytes?.checked_add(own.1));
    }
    for holder in holders {
        let name = holder.path.as_ref().and_then(|path| path.last());
        if let Some(sum) = name.and_then(|name| names.get_mut(&key(name))) {
            let so_far = sum.at_peak_bytes;
            sum.at_peak_bytes = so_far.and_then(|bytes| bytes.checked_add(holder.bytes));
        }
    }
    let mut names: Vec<Named> = names.into_values().collect();
    names.order_by_key(|named| Reverse(named.allocated_bytes));
    names
}

/// Shown where one of the largest names is spread over the tree, which then hides its total.
pub(super) fn write(
    page: &mut Page<'_>,
    profile: &Profile,
    roots: &[Branch],
    space: &SpaceSummary,
) -> fmt::Result {
    let mut names = by_name(profile, roots, space);
    let all = names.len();
    names.retain(|named| named.allocated_bytes > Some(0));
    names.truncate(MOST_NAMES_SHOWN);
    let Some(most) = names.first().and_then(|named| named.allocated_bytes) else {
        return Ok(());
    };
    let is_spread = |named: &Named| named.rows > 2 && named.allocated_bytes >= Some(most / 10);
    if !names.iter().any(is_spread) {
        return Ok(());
    }
    let mut title = format!("By name in {}, without children", space.name);
    if names.len() < all {
        title += &format!(": the top {} of {all}", names.len());
    }
    page.heading(&title)?;
    let headings = ["name", "rows", "calls", "at the peak", "net", "churn"];
    let mut lines = vec![Line::headings(Style::Faint, &headings)];
    lines.extend(names.iter().map(|named| {
        let cells = [
            Some(format_count(named.rows)),
            Some(format_count(named.calls)),
            named.at_peak_bytes.map(format_bytes),
            named.net_bytes.map(format_change),
            named.allocated_bytes.map(format_bytes),
        ];
        let cells = cells.map(|cell| cell.unwrap_or_else(|| UNMEASURED.into()));
        Line {
            share: named.allocated_bytes.map(|own| own as f64 / most as f64),
            ..Line::new(Style::Plain, printable(&named.name), cells.into())
        }
    }));
    table::write(page, &lines)
}
