//! The tree of scopes in one space.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use rustc_hash::{FxHashMap, FxHashSet};

use super::holds::Holds;
use super::page::{Style, printable};
use super::table::{self, Line};
use crate::Space;
use crate::base::units::{MB, format_bytes, format_change, format_count, format_ns};
use crate::record::{Branch, Memory, Precision, Profile, ScopeSummary, SpaceSummary};

/// A family with more members is shown as one row.
pub(super) const MOST_MEMBERS_SHOWN: usize = 4;
/// More siblings than this no longer read as steps, so they go heaviest first and are cut.
const MOST_SIBLINGS_SHOWN: usize = 20;
pub(super) const UNMEASURED: &str = "–";

/// Columns give way until names have this much room.
const ROOM_FOR_NAMES: usize = 24;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Column {
    Calls,
    Time,
    Peak,
    Holds,
    Net,
    Churn,
    Reserved,
    Rise,
}

pub(super) struct ScopeTable<'a> {
    space: &'a str,
    /// Whether scopes that did nothing in this space are left out.
    only_active: bool,
    /// Whether open calls have gone on since their figures were taken.
    is_unfinished: bool,
    holds: Holds,
    /// The largest error among the estimates of what the rows hold.
    error_bytes: u64,
    heaviest: u64,
    /// The lowest peak in each family whose members have rows, by its path of patterns.
    lightest_members: FxHashMap<Vec<String>, u64>,
    /// The branches that have room.
    chosen: FxHashSet<*const Branch>,
    columns: Vec<Column>,
    lines: Vec<Line>,
}

pub(super) fn is_active(row: &ScopeSummary, space: &str) -> bool {
    row.memory_so_far(space).is_some_and(|memory| {
        memory.peak_bytes > 0
            || memory.net_bytes != 0
            || memory.allocations > Some(0)
            || memory.process_rise_bytes >= MB
    })
}

impl<'a> ScopeTable<'a> {
    /// The lines, and the largest error of an estimate in them.
    pub fn lines(
        profile: &Profile,
        space: &'a SpaceSummary,
        roots: &[Branch],
        only_active: bool,
        most_rows: usize,
    ) -> (Vec<Line>, u64) {
        let rows = &profile.scopes;
        let figures = || rows.iter().filter_map(|row| row.memory_so_far(&space.name));
        let (columns, headings) = columns(profile, space).into_iter().unzip();
        let mut table = Self {
            space: &space.name,
            only_active,
            holds: Holds::of(profile, space, roots),
            is_unfinished: profile.is_unfinished(),
            error_bytes: 0,
            columns,
            heaviest: figures().map(|memory| memory.peak_bytes).max().unwrap_or(0),
            lightest_members: FxHashMap::default(),
            chosen: FxHashSet::default(),
            lines: Vec::new(),
        };
        for (row, memory) in rows
            .iter()
            .filter_map(|row| Some((row, row.memory.get(&space.name)?)))
        {
            let patterns = patterns_of(row);
            if patterns.last().is_some_and(|pattern| pattern != row.name()) {
                let lightest = table.lightest_members.entry(patterns).or_insert(u64::MAX);
                *lightest = memory.peak_bytes.min(*lightest);
            }
        }
        table.lines.push(Line::new(Style::Faint, "scope", headings));
        table.choose(roots, most_rows);
        table.add_siblings(roots, None);
        for column in [Column::Churn, Column::Time] {
            table.give_way(column);
        }
        (table.lines, table.error_bytes)
    }

    fn give_way(&mut self, column: Column) {
        let at = self.columns.iter().position(|shown| *shown == column);
        let mut rows = self.lines.iter().filter(|line| !line.cells.is_empty());
        let room = table::layout(&self.lines).1;
        let is_tight = room < table::NARROWEST_NAME
            || room < ROOM_FOR_NAMES && rows.any(|line| line.width() > room);
        if let Some(at) = at.filter(|_| is_tight) {
            self.columns.remove(at);
            for line in self.lines.iter_mut().filter(|line| !line.cells.is_empty()) {
                line.cells.remove(at);
            }
        }
    }

    fn weight(&self, branch: &Branch) -> u64 {
        let own = branch
            .row
            .memory_so_far(self.space)
            .map(|memory| memory.peak_bytes);
        own.or_else(|| branch.children.iter().map(|child| self.weight(child)).max())
            .unwrap_or(0)
    }

    fn is_shown(&self, branch: &Branch) -> bool {
        !self.only_active
            || is_active(&branch.row, self.space)
            || branch.children.iter().any(|child| self.is_shown(child))
    }

    /// Those that are shown at all, and of many siblings only the heaviest, and then the others.
    fn split<'b>(&self, siblings: &'b [Branch]) -> (Vec<&'b Branch>, Vec<&'b Branch>) {
        let mut siblings: Vec<&Branch> = siblings
            .iter()
            .filter(|branch| self.is_shown(branch))
            .collect();
        let mut rest = Vec::new();
        if siblings.len() > MOST_SIBLINGS_SHOWN {
            siblings.sort_by_cached_key(|branch| Reverse(self.weight(branch)));
            rest = siblings.split_off(MOST_SIBLINGS_SHOWN - 1);
        }
        (siblings, rest)
    }

    /// Gives the room to the heaviest branches, each after its parent.
    fn choose(&mut self, roots: &[Branch], most_rows: usize) {
        let (mut offered, mut waiting, mut siblings) = (Vec::new(), BinaryHeap::new(), roots);
        while self.chosen.len() < most_rows {
            for branch in self.split(siblings).0 {
                waiting.push((self.weight(branch), Reverse(offered.len())));
                offered.push(branch);
            }
            let Some((_, Reverse(next))) = waiting.pop() else {
                break;
            };
            self.chosen.insert(offered[next]);
            siblings = &offered[next].children;
        }
    }

    /// `stem` continues the ancestors' branches; the outermost scopes have none.
    fn add_siblings(&mut self, siblings: &[Branch], stem: Option<&str>) {
        let (mut siblings, mut rest) = self.split(siblings);
        rest.extend(siblings.extract_if(.., |branch| {
            !self.chosen.contains(&std::ptr::from_ref(*branch))
        }));
        let draw = |part: &str| stem.map_or_else(String::new, |stem| format!("{stem}{part}"));
        for (at, branch) in siblings.iter().enumerate() {
            let is_last = at + 1 == siblings.len() && rest.is_empty();
            let (twig, below) = if is_last {
                ("└─ ", "   ")
            } else {
                ("├─ ", "│  ")
            };
            self.add_row(branch, draw(twig), &draw(below));
            self.add_siblings(&branch.children, Some(&draw(below)));
        }
        if let Some(heaviest) = rest.iter().map(|branch| self.weight(branch)).max() {
            let text = format!(
                "… {} more, none with a peak above {}",
                rest.len(),
                format_bytes(heaviest)
            );
            self.lines.push(Line {
                indent: draw("└─ "),
                ..Line::new(Style::Faint, text, Vec::new())
            });
        }
    }

    fn add_row(&mut self, branch: &Branch, indent: String, stem: &str) {
        let row = &branch.row;
        let memory = row.memory_so_far(self.space);
        let figure = |show: fn(&Memory) -> Option<String>| {
            memory
                .as_ref()
                .and_then(show)
                .unwrap_or_else(|| UNMEASURED.into())
        };
        let held = self.holds.by(branch);
        self.error_bytes = self
            .error_bytes
            .max(held.map_or(0, |held| held.error_bytes));
        let cell = |column: &Column| match column {
            Column::Calls => format_count(row.calls),
            Column::Time if row.calls > 0 => format_ns(row.total_ns),
            Column::Time => UNMEASURED.into(),
            Column::Peak if self.is_unfinished && row.open_calls > 0 => {
                figure(|memory| Some(format!("≥{}", format_bytes(memory.peak_bytes))))
            }
            Column::Peak => {
                figure(|memory| Some(if_sampled(memory, "≥") + &format_bytes(memory.peak_bytes)))
            }
            Column::Holds => held.map_or_else(|| UNMEASURED.into(), |held| held.text()),
            Column::Net => {
                figure(|memory| Some(if_sampled(memory, "~") + &format_change(memory.net_bytes)))
            }
            Column::Churn => figure(|memory| memory.allocated_bytes.map(format_bytes)),
            Column::Reserved => figure(|memory| memory.reserved_peak_bytes.map(format_bytes)),
            Column::Rise => figure(|memory| Some(format_bytes(memory.process_rise_bytes))),
        };
        let cells = self.columns.iter().map(cell).collect();
        self.lines.push(Line {
            indent,
            suffix: if row.open_calls > 0 { " (open)" } else { "" },
            share: memory.map(|memory| memory.peak_bytes as f64 / self.heaviest.max(1) as f64),
            ..Line::new(Style::Plain, printable(row.name()), cells)
        });
        // Among members that are all alike, the worst is no news.
        let lightest = self.lightest_members.get(&patterns_of(row));
        let are_alike = lightest.zip(memory).is_some_and(|(lightest, memory)| {
            memory.peak_bytes.saturating_sub(*lightest) <= lightest / 20
        });
        if let Some(worst) = row
            .worst_call
            .get(self.space)
            .filter(|worst| is_active(row, self.space) && !(are_alike && worst.tags.is_empty()))
        {
            let indent = format!(
                "{stem}{}",
                if branch.children.iter().any(|child| self.is_shown(child)) {
                    "│  "
                } else {
                    "   "
                }
            );
            self.lines.push(Line {
                indent,
                ..Line::new(
                    Style::Faint,
                    printable(&format!("worst: {worst}")),
                    Vec::new(),
                )
            });
        }
    }
}

/// Those that have something to say, with their headings.
fn columns(profile: &Profile, space: &SpaceSummary) -> Vec<(Column, String)> {
    let any = |has: fn(Memory) -> bool| {
        let rows = profile.scopes.iter();
        rows.filter_map(|row| row.memory_so_far(&space.name))
            .any(has)
    };
    let has_rise = any(|memory| {
        memory.process_rise_bytes.saturating_sub(memory.peak_bytes) > MB.max(memory.peak_bytes / 10)
    });
    // RSS moves with every thread's work and with pages that were allocated long before.
    let is_rss = space.is(Space::RSS);
    // There `holds` is of the last moment, and a net from before it would contradict that.
    let has_net = !(is_rss || profile.is_unfinished() && space.precision == Precision::Exact);
    [
        (Column::Calls, "calls", true),
        (Column::Time, "time", true),
        (
            Column::Peak,
            if is_rss { "process rose" } else { "peak" },
            true,
        ),
        (Column::Holds, "holds", !is_rss),
        (Column::Net, "net", has_net),
        (
            Column::Churn,
            "churn",
            any(|memory| memory.allocated_bytes.is_some()),
        ),
        (
            Column::Reserved,
            "reserved",
            any(|memory| memory.reserved_peak_bytes.is_some()),
        ),
        (Column::Rise, "all threads", has_rise),
    ]
    .into_iter()
    .filter(|(.., is_shown)| *is_shown)
    .map(|(column, heading, _)| (column, heading.into()))
    .collect()
}

fn patterns_of(row: &ScopeSummary) -> Vec<String> {
    row.path
        .iter()
        .map(|name| crate::base::family::pattern(name))
        .collect()
}

fn if_sampled(memory: &Memory, sign: &str) -> String {
    if memory.precision == Precision::Sampled {
        sign.into()
    } else {
        String::new()
    }
}
