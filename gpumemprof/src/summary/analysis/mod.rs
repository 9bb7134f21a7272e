//! Findings and fits: pure functions of a profile and of the evidence gathered with it.

mod ceiling;
mod coverage;
mod fit;
mod forecast;
mod formula;
mod growth;
mod headroom;
mod least_squares;
mod resident;
mod samples;
mod scaling;
mod waste;

use std::cmp::Reverse;

pub use fit::Fit;
pub(crate) use forecast::{Forecast, Sizes};
pub(crate) use scaling::tagged_rows;

use crate::base::family;
use crate::record::evidence::Evidence;
use crate::record::{Finding, Profile, SpaceSummary};

/// The kinds of finding, the most pressing first. What is untracked leads, since it says how far
/// the rest can be trusted.
const RANKING: [&str; 11] = [
    "untracked",
    "growth",
    "slack",
    "mapped",
    "accumulates",
    "spike",
    "quadratic",
    "pooled",
    "unattached",
    "unscoped",
    "churn",
];
const MOST_OF_A_KIND: usize = 3;
const MOST_FINDINGS: usize = 6;

/// Gives a profile its findings, the most important first, and its sites their roles.
pub(crate) fn judge(profile: &mut Profile, evidence: Evidence) {
    let mut all = coverage::findings(profile);
    all.extend(waste::findings(profile, evidence.is_final));
    all.extend(resident::findings(profile, evidence.is_final));
    let mut growth = growth::judge(profile, evidence);
    // Slack that also rises is one finding.
    growth.retain(|rise| {
        let is_same = |it: &&mut Finding| (&it.kind, &it.space) == (&rise.kind, &rise.space);
        let Some(known) = all.iter_mut().find(is_same) else {
            return true;
        };
        known.message = format!("{} {}", known.message, rise.message);
        (known.bytes_per_second, known.seconds_left) = (rise.bytes_per_second, rise.seconds_left);
        false
    });
    // A rise that ends with its caller looks like that caller's spike.
    let is_growth = |finding: &Finding| {
        let is_inside = |other: &Finding| {
            other.space == finding.space && paths_are_related(other, finding) == Some(true)
        };
        finding.kind == "spike" && growth.iter().any(is_inside)
    };
    all.retain(|finding| !is_growth(finding));
    all.extend(growth);
    all.extend(scaling::findings(profile));
    drop_echoes(profile, &mut all);
    // A finding that names a scope is worth more than a larger one that does not.
    all.sort_by_key(|finding| (finding.path.is_none(), Reverse(finding.bytes)));
    let ranked = RANKING.into_iter().flat_map(|kind| {
        let of_kind = all.iter().filter(move |finding| finding.kind == kind);
        of_kind.take(MOST_OF_A_KIND)
    });
    let mut ranked: Vec<_> = ranked.collect();
    ranked.sort_by_key(|finding| !resident::leads(finding, &all));
    profile.findings = ranked.into_iter().take(MOST_FINDINGS).cloned().collect();
}

impl Finding {
    fn new(kind: &str, space: &SpaceSummary, bytes: u64, message: String, remedy: &str) -> Self {
        Self {
            kind: kind.into(),
            space: space.name.clone(),
            message,
            remedy: remedy.into(),
            bytes,
            ..Self::default()
        }
    }

    /// The same finding, naming a scope.
    fn at(mut self, path: &[String]) -> Self {
        self.path = Some(path.to_vec());
        self
    }
}

/// A path as findings quote it.
fn quote(path: &[String]) -> String {
    format!("`{}`", path.join(" > "))
}

/// What a framework's allocator does shows again, coarsely, in the segments that it takes from its
/// GPU, where it may be another thread that takes them.
fn drop_echoes(profile: &Profile, findings: &mut Vec<Finding>) {
    let space = |name: &str| profile.spaces.iter().find(|space| space.name == name);
    let gpu_around = |finding: &Finding| {
        let outer = space(space(&finding.space)?.within.as_ref()?)?;
        outer.is_gpu().then_some(&outer.name)
    };
    let inner = findings.iter().filter(|it| gpu_around(it).is_some());
    let inner: Vec<_> = inner.cloned().collect();
    findings.retain(|outer| {
        !inner.iter().any(|it| {
            (&it.kind, gpu_around(it)) == (&outer.kind, Some(&outer.space))
                && paths_are_related(it, outer) != Some(false)
        })
    });
}

/// Whether one path is the other or lies under it, a family's name standing for its members'.
fn are_related(a: &[String], b: &[String]) -> bool {
    std::iter::zip(a, b).all(|(a, b)| family::matches(a, b) || family::matches(b, a))
}

/// `None` unless both name a scope.
fn paths_are_related(a: &Finding, b: &Finding) -> Option<bool> {
    Some(are_related(a.path.as_ref()?, b.path.as_ref()?))
}
