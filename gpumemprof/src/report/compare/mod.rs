//! Summaries held against one another, and against budgets. Pure functions of plain data.

pub(crate) mod budgets;
pub(crate) mod check;
pub(crate) mod diff;
pub(crate) mod merge;
mod pairs;
mod pattern;

use crate::base::units::MB;
use crate::record::{Profile, SpaceSummary};

/// Differences below this are the noise of buffers, hash tables and thread timing.
pub(crate) const FLOOR_BYTES: u64 = MB;

pub(crate) fn path_name(path: &[String]) -> String {
    if path.is_empty() {
        "(whole process)".into()
    } else {
        path.join(" > ")
    }
}

fn family_path(path: &[String]) -> Vec<String> {
    path.iter()
        .map(|name| crate::base::family::pattern(name))
        .collect()
}

/// Puts the family's name wherever `other`, a path of the same families, has another member's.
fn widen(path: &mut [String], other: &[String]) {
    for (name, other) in path
        .iter_mut()
        .zip(other)
        .filter(|(name, other)| name != other)
    {
        *name = crate::base::family::pattern(other);
    }
}

fn is_unfinished(profile: &Profile) -> bool {
    (profile.process.as_ref()).is_some_and(|process| process.unfinished_at_unix_ns.is_some())
}

fn measured_spaces(profile: &Profile) -> impl Iterator<Item = &SpaceSummary> {
    profile.spaces.iter().filter(|space| space.is_measured())
}

/// The reason that the summary gives for not having measured a space, or else what it did measure.
fn why_unmeasured(profile: &Profile, name: &str) -> String {
    let stands_for = |space: &&SpaceSummary| {
        !space.is_measured() && (space.name == name || space.stands_in_for(name))
    };
    let reason = profile
        .spaces
        .iter()
        .find(stands_for)
        .and_then(|space| space.reason.clone());
    reason.unwrap_or_else(|| {
        let names: Vec<&str> = measured_spaces(profile)
            .take(16)
            .map(|space| &*space.name)
            .collect();
        if names.is_empty() {
            "no space was".into()
        } else {
            format!("the measured spaces are {}", names.join(", "))
        }
    })
}
