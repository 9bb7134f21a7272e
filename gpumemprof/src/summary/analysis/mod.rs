//! Findings and fits: pure functions of a profile and of the evidence gathered with it.

mod coverage;
mod fit;
mod growth;
mod headroom;
mod least_squares;
mod scaling;
mod waste;

use std::cmp::Reverse;

pub use fit::Fit;
pub(crate) use scaling::tagged_rows;

use crate::record::evidence::Evidence;
use crate::record::{Finding, Profile};

/// The kinds of finding, the most pressing first. What is untracked leads, since it says how far
/// the rest can be trusted.
const RANKING: [&str; 8] = [
    "untracked",
    "growth",
    "slack",
    "spike",
    "quadratic",
    "unattached",
    "unscoped",
    "churn",
];
const MOST_OF_A_KIND: usize = 3;
const MOST_FINDINGS: usize = 6;

/// What the figures show, the most important first.
pub(crate) fn findings(profile: &Profile, evidence: &Evidence) -> Vec<Finding> {
    let mut all = coverage::findings(profile);
    let growth = growth::findings(profile, evidence);
    // Growth that ends with its caller looks like that caller's spike.
    let is_growth = |finding: &Finding| {
        let is_inside = |other: &Finding| {
            other
                .path
                .as_ref()
                .zip(finding.path.as_ref())
                .is_some_and(|(a, b)| are_related(a, b))
        };
        finding.kind == "spike"
            && growth
                .iter()
                .any(|other| other.space == finding.space && is_inside(other))
    };
    all.extend(
        waste::findings(profile, evidence)
            .into_iter()
            .filter(|finding| !is_growth(finding)),
    );
    all.extend(growth);
    all.extend(scaling::findings(profile));
    // A finding that names a scope is worth more than a larger one that does not.
    all.sort_by_key(|finding| (finding.path.is_none(), Reverse(finding.bytes)));
    let of_kind = |kind| {
        all.iter()
            .filter(move |finding| finding.kind == kind)
            .take(MOST_OF_A_KIND)
    };
    RANKING
        .into_iter()
        .flat_map(of_kind)
        .take(MOST_FINDINGS)
        .cloned()
        .collect()
}

/// A path as findings quote it.
fn quote(path: &[String]) -> String {
    format!("`{}`", path.join(" > "))
}

/// Whether one path is the other or lies under it, a family's name standing for its members'.
fn are_related(a: &[String], b: &[String]) -> bool {
    a.iter()
        .zip(b)
        .all(|(a, b)| crate::base::family::matches(a, b) || crate::base::family::matches(b, a))
}
