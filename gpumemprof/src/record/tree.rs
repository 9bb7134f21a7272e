//! The rows as a tree, and the folding of families in it.

use rustc_hash::{FxHashMap, FxHashSet};

use super::ScopeSummary;
use crate::base::family;

/// A row and the rows under it.
pub(crate) struct Branch {
    pub row: ScopeSummary,
    pub children: Vec<Branch>,
}

/// What a tree grows from. A summary's rows are large, so they are made only once they are folded.
pub(crate) trait Seed: Copy {
    fn path(&self) -> &[String];
    fn add_to(self, row: &mut ScopeSummary);
}

impl Seed for &ScopeSummary {
    fn path(&self) -> &[String] {
        &self.path
    }

    fn add_to(self, row: &mut ScopeSummary) {
        row.merge(self);
    }
}

impl Branch {
    /// The outermost scopes of `rows`, with one row for each family that `fold` picks by the
    /// number of its members. A family that has a folded row already is always picked, and a
    /// missing parent is filled in as a row without calls.
    pub fn grow(
        rows: impl IntoIterator<Item = impl Seed>,
        fold: &impl Fn(usize) -> bool,
    ) -> Vec<Self> {
        Self::under(&[], &rows.into_iter().collect::<Vec<_>>(), fold)
    }

    /// `rows` are all deeper than `parent`.
    fn under<S: Seed>(parent: &[String], rows: &[S], fold: &impl Fn(usize) -> bool) -> Vec<Self> {
        let depth = parent.len();
        let by_name = group(rows.iter().map(|row| (row.path()[depth].as_str(), *row)));
        let patterns: Vec<String> = by_name
            .iter()
            .map(|(name, _)| family::pattern(name))
            .collect();
        let mut families: FxHashMap<&str, (usize, bool)> = FxHashMap::default();
        for ((name, _), pattern) in by_name.iter().zip(&patterns) {
            let (members, has_folded_row) = families.entry(pattern).or_default();
            *members += 1;
            *has_folded_row |= name == pattern;
        }
        let shown = by_name
            .iter()
            .zip(&patterns)
            .map(|((name, rows), pattern)| {
                let (members, has_folded_row) = families[pattern.as_str()];
                (
                    if has_folded_row || fold(members) {
                        pattern.as_str()
                    } else {
                        *name
                    },
                    rows,
                )
            });
        let branch = |(name, members): (&str, Vec<&Vec<S>>)| {
            let mut row = ScopeSummary::empty([parent, &[name.to_owned()]].concat());
            let (own, deeper): (Vec<S>, Vec<_>) = members
                .iter()
                .copied()
                .flatten()
                .partition(|other| other.path().len() == depth + 1);
            own.iter().for_each(|other| other.add_to(&mut row));
            Self {
                children: Self::under(&row.path, &deeper, fold),
                row,
            }
        };
        group(shown).into_iter().map(branch).collect()
    }

    /// The rows of `branches`, parents first.
    pub fn flatten(branches: Vec<Self>) -> Vec<ScopeSummary> {
        let mut rows = Vec::new();
        let mut waiting: Vec<Self> = branches.into_iter().rev().collect();
        while let Some(branch) = waiting.pop() {
            rows.push(branch.row);
            waiting.extend(branch.children.into_iter().rev());
        }
        rows
    }
}

/// Groups values by key, in the order in which the keys first appear.
fn group<'a, T>(items: impl Iterator<Item = (&'a str, T)>) -> Vec<(&'a str, Vec<T>)> {
    let mut groups: Vec<(&str, Vec<T>)> = Vec::new();
    let mut places = FxHashMap::default();
    for (key, value) in items {
        let place = *places.entry(key).or_insert_with(|| {
            groups.push((key, Vec::new()));
            groups.len() - 1
        });
        groups[place].1.push(value);
    }
    groups
}

/// Gives paths the names that their rows have, which differ once a family has been folded.
pub(crate) struct RowPaths<'a>(FxHashSet<&'a [String]>);

impl<'a> RowPaths<'a> {
    pub fn new(scopes: &'a [ScopeSummary]) -> Self {
        Self(scopes.iter().map(|scope| &scope.path[..]).collect())
    }

    pub fn of(&self, mut path: Vec<String>) -> Vec<String> {
        for depth in 0..path.len() {
            if !self.0.contains(&path[..=depth]) {
                let pattern = family::pattern(&path[depth]);
                let name = std::mem::replace(&mut path[depth], pattern);
                if !self.0.contains(&path[..=depth]) {
                    path[depth] = name;
                }
            }
        }
        path
    }
}
