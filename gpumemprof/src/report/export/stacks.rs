//! Figures that add up, by path: what a flame graph may show. A scope's peak is not one of them.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;

use crate::record::{Holder, Memory, Precision, Profile, SpaceSummary};
use crate::report::page::printable;

const OUTSIDE: &str = "(outside any scope)";
const SMALL_BLOCKS: &str = "(small blocks)";

/// Printable names from the outermost, and the amount that is the innermost one's own.
pub type Stack = (Vec<String>, u64);

/// The spaces whose bytes have owners: the main one first, and then the highest.
pub fn exact_spaces(profile: &Profile) -> Vec<&SpaceSummary> {
    let mut spaces: Vec<_> = profile.spaces.iter().collect();
    spaces.retain(|space| space.precision == Precision::Exact);
    spaces.sort_by_key(|space| {
        let is_main = profile.peak_space.as_ref() == Some(&space.name);
        Reverse((is_main, space.peak_bytes))
    });
    spaces
}

pub fn frames(path: &[String]) -> Vec<String> {
    let frame = |name: &String| match name.as_str() {
        "" => "(unnamed)".into(),
        name => printable(name),
    };
    match path {
        [] => vec![OUTSIDE.into()],
        path => path.iter().map(frame).collect(),
    }
}

pub fn held(holders: &[Holder], space: &str) -> Vec<Stack> {
    holders
        .iter()
        .filter(|holder| holder.space == space && holder.bytes > 0)
        .map(|holder| match &holder.path {
            Some(path) => (frames(path), holder.bytes),
            None => (vec![SMALL_BLOCKS.into()], holder.bytes),
        })
        .collect()
}

/// Each row's `total` without its children's.
pub fn own(profile: &Profile, space: &str, total: fn(&Memory) -> Option<u64>) -> Vec<Stack> {
    let rows = profile.scopes.iter();
    let totals: Vec<(&[String], u64)> = rows
        .filter_map(|row| Some((&row.path[..], total(&row.memory_so_far(space)?)?)))
        .collect();
    let mut own: FxHashMap<&[String], u64> = totals.iter().copied().collect();
    for (path, total) in &totals {
        // A row between the two may lack the figure, as an async call does while it waits.
        let mut outer = (1..path.len()).rev().map(|depth| &path[..depth]);
        if let Some(nearest) = outer.find(|outer| own.contains_key(outer)) {
            own.entry(nearest)
                .and_modify(|rest| *rest = rest.saturating_sub(*total));
        }
    }
    let stacks = totals.iter().map(|(path, _)| (frames(path), own[path]));
    stacks.filter(|(_, amount)| *amount > 0).collect()
}

/// Folded stacks of who held the peak. Flame graphs add up all lines, so a file has one space.
pub fn folded(profile: &Profile) -> Vec<u8> {
    let mut text = String::new();
    if let Some(space) = exact_spaces(profile).first() {
        let root = folded_frame(&format!("peak of {}", printable(&space.name)));
        for (names, bytes) in held(&profile.at_peak, &space.name) {
            let frames: Vec<_> = names.iter().map(|name| folded_frame(name)).collect();
            text += &format!("{root};{} {bytes}\n", frames.join(";"));
        }
    }
    text.into()
}

/// The format has no escapes, so what it would act on is replaced by a look-alike.
fn folded_frame(name: &str) -> String {
    let name = name.replace(';', "；");
    // Readers take `batch 12 4096` for two counts of `batch`, and trim a trailing space.
    let stem = name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.');
    match stem.strip_suffix(char::is_whitespace) {
        Some(start) => format!("{start}␣{}", &name[stem.len()..]),
        None => name,
    }
}
