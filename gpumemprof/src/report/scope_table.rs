//! The tree of scopes in one space.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use rustc_hash::{FxHashMap, FxHashSet};

use super::page::{Style, printable};
use super::table::Line;
use crate::base::units::{MB, format_bytes, format_change, format_count, format_ns};
use crate::record::{Branch, Memory, Precision, ScopeSummary, SpaceSummary};

/// A family with more members is shown as one row.
pub(super) const MOST_MEMBERS_SHOWN: usize = 4;
/// More siblings than this no longer read as steps, so they go heaviest first and are cut.
const MOST_SIBLINGS_SHOWN: usize = 20;
pub(super) const UNMEASURED: &str = "–";

pub(super) struct ScopeTable<'a> {
    space: &'a str,
    /// Whether scopes that did nothing in this space are left out.
    only_active: bool,
    has_churn: bool,
    has_reserved: bool,
    has_rise: bool,
    heaviest: u64,
    /// The lowest peak in each family whose members have rows, by its path of patterns.
    lightest_members: FxHashMap<Vec<String>, u64>,
    /// The branches that have room.
    chosen: FxHashSet<*const Branch>,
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
    pub fn lines(
        space: &'a SpaceSummary,
        rows: &[ScopeSummary],
        roots: &[Branch],
        only_active: bool,
        most_rows: usize,
    ) -> Vec<Line> {
        let figures = || rows.iter().filter_map(|row| row.memory_so_far(&space.name));
        let mut table = Self {
            space: &space.name,
            only_active,
            has_churn: figures().any(|memory| memory.allocated_bytes.is_some()),
            has_reserved: figures().any(|memory| memory.reserved_peak_bytes.is_some()),
            has_rise: figures().any(|memory| {
                memory.process_rise_bytes.saturating_sub(memory.peak_bytes)
                    > MB.max(memory.peak_bytes / 10)
            }),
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
        let headings = table.cells(
            [
                "calls",
                "time",
                "peak",
                "net",
                "churn",
                "reserved",
                "all threads",
            ]
            .map(String::from),
        );
        table.lines.push(Line::new(Style::Faint, "scope", headings));
        table.choose(roots, most_rows);
        table.add_siblings(roots, None);
        table.lines
    }

    fn cells(&self, all: [String; 7]) -> Vec<String> {
        let shown = [
            true,
            true,
            true,
            true,
            self.has_churn,
            self.has_reserved,
            self.has_rise,
        ];
        all.into_iter()
            .zip(shown)
            .filter_map(|(cell, shown)| shown.then_some(cell))
            .collect()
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
        let cells = self.cells([
            format_count(row.calls),
            if row.calls > 0 {
                format_ns(row.total_ns)
            } else {
                UNMEASURED.into()
            },
            figure(|memory| Some(if_sampled(memory, "≥") + &format_bytes(memory.peak_bytes))),
            figure(|memory| Some(if_sampled(memory, "~") + &format_change(memory.net_bytes))),
            figure(|memory| memory.allocated_bytes.map(format_bytes)),
            figure(|memory| memory.reserved_peak_bytes.map(format_bytes)),
            figure(|memory| Some(format_bytes(memory.process_rise_bytes))),
        ]);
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
