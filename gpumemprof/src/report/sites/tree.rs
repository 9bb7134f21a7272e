//! Scopes and the sites within them as one tree, opened where most of the memory is.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::label::{self, Labels};
use crate::base::Order;
use crate::record::{Estimate, Stack};
use crate::report::page::printable;
use crate::report::{family_path, widen};

/// A row has at least one part in this many of the whole.
const NOTABLE_PARTS: u64 = 200;

/// A site, by its steps from the outermost. The first is its scope, if it has one.
pub(crate) struct Leaf {
    pub steps: Vec<String>,
    /// With a family's name wherever its members differ.
    pub path: Vec<String>,
    pub held: Estimate,
    pub stack: Stack,
}

pub(crate) fn leaves<'a>(
    sites: impl Iterator<Item = (&'a [String], &'a Stack, Estimate)> + Clone,
) -> Vec<Leaf> {
    let (mut labels, mut families) = (Labels::default(), BTreeMap::<_, Vec<String>>::new());
    for (path, ..) in sites.clone() {
        widen(
            families
                .entry(family_path(path))
                .or_insert_with(|| path.to_vec()),
            path,
        );
    }
    let leaf = |(path, stack, held): (&[String], &Stack, Estimate)| {
        let shown = &families[&family_path(path)];
        let scope = (!path.is_empty()).then(|| printable(&shown.join(" > ")));
        Leaf {
            steps: scope.into_iter().chain(labels.steps(path, stack)).collect(),
            path: shown.clone(),
            held,
            stack: stack.clone(),
        }
    };
    sites.map(leaf).collect()
}

/// The leaves whose steps begin alike.
pub(crate) struct Row<'a> {
    /// How many rows it is under.
    pub depth: usize,
    pub held: Estimate,
    /// The largest first.
    leaves: Vec<&'a Leaf>,
    /// Its steps are those before this, and the rows above it have shown those before `first_step`.
    end_step: usize,
    first_step: usize,
    pub is_open: bool,
}

impl<'a> Row<'a> {
    fn new(mut leaves: Vec<&'a Leaf>, end_step: usize) -> Self {
        leaves.order_by_key(|leaf| Reverse(leaf.held.bytes));
        Self {
            depth: 0,
            held: leaves
                .iter()
                .fold(Estimate::default(), |sum, leaf| sum.plus(leaf.held)),
            leaves,
            end_step,
            first_step: 0,
            is_open: false,
        }
    }

    pub fn steps(&self) -> &'a [String] {
        &self.leaves[0].steps[..self.end_step]
    }

    fn is_scope(&self) -> bool {
        self.end_step == 1 && !self.leaves[0].path.is_empty()
    }

    /// The deeper it is, the larger a share that takes.
    fn is_worth_opening(&self, total_bytes: u64) -> bool {
        self.held.bytes >= total_bytes / [100, 25, 10, 4][self.depth.min(3)]
    }

    /// The notable ones, largest first. Each goes on for as long as nearly all of it goes one way.
    fn children(&self, least_bytes: u64) -> Vec<Self> {
        let mut children = self.next_steps(least_bytes);
        for child in &mut children {
            while !child.is_scope()
                && let Ok([only]) = <[Self; 1]>::try_from(child.next_steps(least_bytes))
                && only.held.bytes >= child.held.bytes - child.held.bytes / 20
            {
                *child = only;
            }
            (child.depth, child.first_step) = (self.depth + 1, self.end_step);
        }
        children
    }

    fn next_steps(&self, least_bytes: u64) -> Vec<Self> {
        let mut by_step: BTreeMap<(bool, &String), Vec<&Leaf>> = BTreeMap::new();
        for &leaf in &self.leaves {
            if let Some(step) = leaf.steps.get(self.end_step) {
                by_step
                    .entry((leaf.path.is_empty(), step))
                    .or_default()
                    .push(leaf);
            }
        }
        let rows = by_step
            .into_values()
            .map(|leaves| Self::new(leaves, self.end_step + 1));
        let mut rows: Vec<_> = rows.filter(|row| row.held.bytes >= least_bytes).collect();
        rows.order_by_key(|row| Reverse(row.held.bytes));
        rows
    }

    /// The innermost step, if nearly all of it is allocated in one that lies further in.
    fn common_end(&self) -> Option<&'a String> {
        let last = self.leaves[0].steps[self.end_step..].last()?;
        let alike = self
            .leaves
            .iter()
            .filter(|leaf| leaf.steps.last() == Some(last));
        let bytes = alike.fold(0u64, |sum, leaf| sum.saturating_add(leaf.held.bytes));
        (bytes >= self.held.bytes - self.held.bytes / 50).then_some(last)
    }

    pub fn label(&self, columns: usize) -> String {
        let own: Vec<&str> = self.steps()[self.first_step..]
            .iter()
            .map(String::as_str)
            .collect();
        let end = self
            .common_end()
            .filter(|_| !self.is_open && !self.is_scope());
        let with_end = end.map(|last| label::fitted(&[&own[..], &["…", last]].concat(), columns));
        // Many rows end alike, so the end must not crowd out all that tells this one from them.
        let tells_apart = |text: &String| {
            let mut shown = text.rsplit(label::SEPARATOR).skip(1);
            own == ["main"] || shown.any(|step| !["main", "…"].contains(&step))
        };
        with_end
            .filter(tells_apart)
            .unwrap_or_else(|| label::fitted(&own, columns))
    }

    /// Where in the source its largest site is.
    pub fn place(&self) -> Option<String> {
        label::place(&self.leaves[0].stack)
    }
}

/// The steps that most of the bytes take, as far as that goes.
pub(crate) fn main_line(leaves: &[Leaf], columns: usize) -> Option<String> {
    let mut row = Row::new(leaves.iter().collect(), 0);
    let total_bytes = row.held.bytes;
    // Once the line names something, it goes on only where little is left behind.
    let least_bytes = |row: &Row<'_>| match row.end_step {
        0 => 0,
        1 if !row.is_scope() => total_bytes / 2,
        _ => total_bytes / 5 * 4,
    };
    while let Some(next) = row.next_steps(1).into_iter().next()
        && next.held.bytes >= least_bytes(&row)
    {
        row = next;
    }
    (row.end_step > 0).then(|| row.label(columns))
}

/// Up to `most_rows` rows, each before those under it. A row is opened only for `least_children`.
pub(crate) fn rows(leaves: &[Leaf], most_rows: usize, least_children: usize) -> Vec<Row<'_>> {
    let root = Row::new(
        leaves.iter().filter(|leaf| leaf.held.bytes > 0).collect(),
        0,
    );
    let least_bytes = root.held.bytes / NOTABLE_PARTS;
    let mut rows = root.children(least_bytes);
    // A row for `main` alone would say nothing.
    if let Some(first) = rows
        .first()
        .filter(|it| !it.is_scope() && it.held.bytes >= root.held.bytes / 20 * 19)
    {
        let children = first.children(least_bytes);
        let held = children
            .iter()
            .fold(0u64, |sum, child| sum.saturating_add(child.held.bytes));
        if children.len() > 1 && held >= first.held.bytes / 20 * 19 {
            rows.splice(..1, children);
            rows.order_by_key(|row| Reverse(row.held.bytes));
        }
    }
    rows.truncate(most_rows - most_rows / 3);
    rows.iter_mut()
        .for_each(|row| (row.depth, row.first_step) = (0, 0));
    while let room @ 1.. = most_rows - rows.len() {
        let closed = rows
            .iter()
            .enumerate()
            .filter(|(_, row)| !row.is_open && row.is_worth_opening(root.held.bytes));
        let openable = closed.map(|(at, row)| (at, row, row.children(least_bytes)));
        // Opening a row whose parts all end alike tells less.
        let worth = |(_, row, _): &(usize, &Row<'_>, _)| {
            row.held.bytes
                / if row.common_end().is_some() && !row.is_scope() {
                    32
                } else {
                    1
                }
        };
        let fits = |(.., children): &(_, _, Vec<_>)| {
            (least_children..).contains(&children.len().min(room))
        };
        let Some((at, _, mut children)) = openable.filter(fits).max_by_key(worth) else {
            break;
        };
        children.truncate(room.min(4));
        rows[at].is_open = true;
        rows.splice(at + 1..at + 1, children);
    }
    rows
}

#[cfg(test)]
mod tests {
    use super::*;

    fn leaf(steps: &str, bytes: u64) -> Leaf {
        Leaf {
            steps: steps.split(' ').map(Into::into).collect(),
            path: Vec::new(),
            held: Estimate::exactly(bytes),
            stack: Stack::default(),
        }
    }

    #[test]
    fn a_common_end_is_shown_only_beside_a_step_of_the_rows_own() {
        let leaves = [
            leaf("main Model::load attention Builder::get_with_hints", 75),
            leaf("main Model::load embedding Builder::get_with_hints", 25),
        ];
        let line = |columns| main_line(&leaves, columns).unwrap();
        assert_eq!(line(60), "main › Model::load › … › Builder::get_with_hints");
        assert_eq!(line(40), "main › Model::load");
        assert_eq!(line(28), "main › Model::load");
    }
}
