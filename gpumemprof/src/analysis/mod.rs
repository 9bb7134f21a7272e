//! Findings: pure functions of a profile.

mod coverage;

use crate::record::{Finding, Profile};

/// What the figures show, the most important first.
pub(crate) fn findings(profile: &Profile) -> Vec<Finding> {
    coverage::untracked(profile)
        .chain(coverage::unattached(profile))
        .collect()
}

/// A path as findings quote it.
pub(crate) fn quote(path: &[String]) -> String {
    format!("`{}`", path.join(" > "))
}
