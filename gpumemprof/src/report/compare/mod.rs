//! Summaries held against one another, and against budgets. Pure functions of plain data.

pub(crate) mod budgets;
pub(crate) mod check;
pub(crate) mod diff;
pub(crate) mod merge;
mod pairs;
mod pattern;

use super::{family_path, widen};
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

pub(crate) fn measured_spaces(profile: &Profile) -> impl Iterator<Item = &SpaceSummary> {
    profile.spaces.iter().filter(|space| space.is_measured())
}

/// The reason that the summary gives for not having measured a space, or else what it did measure.
fn why_unmeasured(profile: &Profile, name: &str) -> String {
    let stands_for = |space: &&SpaceSummary| {
        !space.is_measured() && (space.name == name || space.stands_in_for(name))
    };
    let stand_in = profile.spaces.iter().find(stands_for);
    let measured = measured_spaces(profile).take(16);
    let names: Vec<&str> = measured.map(|space| &*space.name).collect();
    match stand_in.and_then(|space| space.reason.clone()) {
        Some(reason) => reason,
        None if names.is_empty() => "no space was".into(),
        None => format!("the measured spaces are {}", names.join(", ")),
    }
}
