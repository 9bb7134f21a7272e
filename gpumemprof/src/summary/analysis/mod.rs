//! Findings and fits, from a profile and the evidence gathered with it.
//!
//! | Kind | Raised when |
//! |---|---|
//! | `untracked`, host | RSS's peak, less the counted peaks (heap, native, mmap, pinned, custom spaces within it), slack and mapped files, exceeds both those peaks and 64 MB. The remedy says whether the reconciliation's terms put it in C's `malloc`, elsewhere, or cannot tell. |
//! | `untracked`, GPU | What the process has on the device beyond the measured memory exceeds 1 GB, half of the process's total, and the space's peak. |
//! | `slack`, pool | Reserved exceeds needed by 128 MB and by as much as is needed. Needed is the highest level in the scopes first called after the one that made the peak, which is named, or the present level. |
//! | `slack`, idle pool | The same gap has lasted 250 ms up to the summary, and a scope freed half of it in one call, which is named, or it has lasted a quarter of the run. Before the program's end a scope with one call needs no such time. |
//! | `slack`, host | At RSS's peak the allocator kept more freed memory than the counted peaks and 64 MB. Or it now keeps 128 MB and as much as is in use; at exit that must have lasted 250 ms. |
//! | `mapped` | At RSS's peak, mapped files exceed the counted peaks by as much again and by 64 MB. Up to the counted size they may be weights that were copied. |
//! | `spike` | A scope with one call made the peak, above both what it left and every unrelated scope's level by 16 MB and by half of that level. Not if scopes inside it came near that peak more than once, if growth explains it, or in a sampled space. |
//! | `quadratic` | In a fit, a tag had four values or more, its square makes half of the peak at the largest, and the peak at four times that value would reach 8 MB and the space's present peak. |
//! | `pooled` | Half of a GPU's peak, and 128 MB, is at most 16 blocks from outside any scope, of a thread other than `main` that made at most twice as many, and no space looks inside the GPU. A worker with a few huge tensors looks the same. |
//! | `unattached` | While a scope was open, the process rose more than the scope's own peak, by 8 MB and by that peak, and at least that much was allocated outside any scope. Not if sites name four fifths of it, and it is still alive or under half of the peak. |
//! | `unscoped` | Half of the peak, and 16 MB, was allocated outside any scope, and neither sites nor the two kinds above say whose it is. |
//! | `churn` | A scope's own code allocated 256 MB, and 100 times its peak in an average call. |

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

use crate::base::{Order, family};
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
            other.space == finding.space
                && other.bytes >= finding.bytes / 4
                && paths_are_related(other, finding) == Some(true)
        };
        finding.kind == "spike" && growth.iter().any(is_inside)
    };
    all.retain(|finding| !is_growth(finding));
    all.extend(growth);
    all.extend(scaling::findings(profile));
    drop_echoes(profile, &mut all);
    // A finding that names a scope is worth more than a larger one that does not.
    all.order_by_key(|finding| (finding.path.is_none(), Reverse(finding.bytes)));
    let ranked = RANKING.into_iter().flat_map(|kind| {
        let of_kind = all.iter().filter(move |finding| finding.kind == kind);
        of_kind.take(MOST_OF_A_KIND)
    });
    let mut ranked: Vec<_> = ranked.collect();
    ranked.order_by_key(|finding| !resident::leads(finding, &all));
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
