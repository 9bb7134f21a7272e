//! What the peak consists of: a line for each role, with the site that has most of it.

use std::fmt;

use super::page::{Page, Style};
use super::sites::{self, tree};
use crate::base::units::format_bytes;
use crate::record::{Moment, Profile, Role, SpaceSummary};

const LABEL_COLUMNS: usize = 48;

#[derive(serde::Serialize)]
pub(super) struct Share {
    role: Role,
    /// What such memory is in a model.
    meaning: &'static str,
    bytes: u64,
    mostly: String,
}

/// Those with a hundredth of the peak, and any that grows.
pub(super) fn at_peak(profile: &Profile, space: &SpaceSummary) -> Vec<Share> {
    let all = profile.sites.of(&space.name);
    // Sites are of the process's peak, which need not be that of a profiler of one's own.
    let held = all
        .iter()
        .map(|site| site.at_peak_bytes)
        .fold(0, u64::saturating_add);
    let (peak, error) = (
        space.peak_bytes.unwrap_or(0),
        space.peak_error_bytes.unwrap_or(0),
    );
    if held.saturating_sub(peak) > error.saturating_add(peak / 10) {
        return Vec::new();
    }
    let leaks = profile
        .findings
        .iter()
        .any(|it| it.kind == "growth" && it.space == space.name);
    let meanings = [
        (Role::Kept, "as weights are"),
        (
            Role::Growing,
            if leaks {
                "a leak"
            } else {
                "too little to judge"
            },
        ),
        (Role::Accumulating, "as a cache does"),
        (Role::Transient, "working memory"),
    ];
    let share = |(role, meaning)| {
        let sites: Vec<_> = all
            .iter()
            .filter(|site| site.role == Some(role))
            .cloned()
            .collect();
        let bytes = sites
            .iter()
            .map(|site| site.at_peak_bytes)
            .fold(0, u64::saturating_add);
        let is_notable = bytes >= space.peak_bytes? / 100 || role == Role::Growing && leaks;
        let leaves = sites::leaves(&sites, Moment::Peak);
        Some(Share {
            role,
            meaning,
            bytes,
            mostly: tree::main_line(&leaves, LABEL_COLUMNS).filter(|_| is_notable)?,
        })
    };
    meanings.into_iter().filter_map(share).collect()
}

pub(super) fn write(page: &mut Page<'_>, profile: &Profile, space: &SpaceSummary) -> fmt::Result {
    let shares = at_peak(profile, space);
    let sizes: Vec<_> = shares
        .iter()
        .map(|share| format_bytes(share.bytes))
        .collect();
    let width = sizes.iter().map(String::len).max().unwrap_or(0);
    for (share, size) in shares.iter().zip(&sizes) {
        let role = format!("{} ({})", share.role, share.meaning);
        page.line(
            Style::Plain,
            &format!("  {size:>width$} {role:<31} {}", share.mostly),
        )?;
    }
    Ok(())
}
