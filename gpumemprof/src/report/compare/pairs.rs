//! The rows of two runs side by side.

use std::collections::{BTreeMap, BTreeSet};

use crate::base::family;
use crate::record::ScopeSummary;

/// A larger family is compared as a whole, just as the text report shows it.
const MOST_MEMBERS_APART: usize = 4;

/// One scope or family in the old run and in the new.
pub(super) struct Pair {
    pub path: Vec<String>,
    pub rows: [Option<ScopeSummary>; 2],
}

type Sides<'a> = [Vec<&'a ScopeSummary>; 2];

/// Parents first. A family's members stay apart only if they are few and the same in both runs.
pub(super) fn pair(old: &[ScopeSummary], new: &[ScopeSummary]) -> Vec<Pair> {
    let mut pairs = Vec::new();
    let mut waiting = vec![(Vec::new(), [old, new].map(Vec::from_iter))];
    while let Some((path, sides)) = waiting.pop() {
        let depth = path.len();
        for (name, members) in children(&sides, depth).into_iter().rev() {
            waiting.push(([&path[..], &[name]].concat(), members));
        }
        let rows = sides.map(|rows| {
            let mut sum = None::<ScopeSummary>;
            for row in rows.into_iter().filter(|row| row.path.len() == depth) {
                sum.get_or_insert_default().merge(row);
            }
            sum
        });
        if rows.iter().any(Option::is_some) {
            pairs.push(Pair { path, rows });
        }
    }
    pairs
}

fn children<'a>(sides: &Sides<'a>, depth: usize) -> BTreeMap<String, Sides<'a>> {
    let named = || {
        let rows = (0..2).flat_map(|side| sides[side].iter().map(move |row| (side, *row)));
        rows.filter_map(|(side, row)| Some((side, row, row.path.get(depth)?)))
    };
    let mut families: BTreeMap<String, [BTreeSet<&String>; 2]> = BTreeMap::new();
    for (side, _, name) in named() {
        families.entry(family::pattern(name)).or_default()[side].insert(name);
    }
    let stays_apart = |[old, new]: &[BTreeSet<&String>; 2], pattern: &String| {
        old.len().max(new.len()) <= MOST_MEMBERS_APART
            && (old == new || old.is_empty() || new.is_empty())
            && !old.contains(pattern)
            && !new.contains(pattern)
    };
    let plain: BTreeSet<&str> = named().map(|(_, _, name)| name.as_str()).collect();
    let mut children: BTreeMap<String, Sides<'a>> = BTreeMap::new();
    for (side, row, name) in named() {
        // Layers that have positions in one run may have none in the other.
        let stem = family::without_position(name);
        if stem != name && plain.contains(stem) {
            children.entry(stem.into()).or_default()[side].push(row);
            continue;
        }
        let pattern = family::pattern(name);
        let is_apart = stays_apart(&families[&pattern], &pattern);
        let shown = if is_apart { name.clone() } else { pattern };
        children.entry(shown).or_default()[side].push(row);
    }
    children
}
