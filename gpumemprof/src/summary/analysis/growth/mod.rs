//! Memory that keeps rising.

mod large;
mod rise;
mod scopes;
mod small;
mod terms;

use large::Holders;
use scopes::{Scopes, rising};

use super::paths_are_related;
use crate::Space;
use crate::base::units::format_bytes;
use crate::record::evidence::{Evidence, Point};
use crate::record::{Finding, Profile};

const NOTABLE_BYTES: f64 = 256.0 * 1024.0;

pub(super) fn findings(profile: &Profile, evidence: &Evidence) -> Vec<Finding> {
    let mut findings = Vec::new();
    let mut is_accounted_for = Vec::new();
    for summary in &profile.spaces {
        let space = Scopes::new(profile, summary, evidence);
        let holders = Holders::new(&space);
        let large = holders.findings(&space);
        let small = small::finding(&space, &holders).filter(|small| {
            let is_apart = |large| paths_are_related(small, large) == Some(false);
            large.iter().all(is_apart)
        });
        // Scopes say more of a rising level than time does, whether they call it growth or not.
        let level = |point: &Point| point.held.saturating_add(point.unheld);
        if space.families.iter().any(|it| rising(it, level).is_some()) {
            let is_heap = summary.is(Space::HEAP);
            is_accounted_for.push(if is_heap { "rss" } else { &summary.name });
        }
        findings.extend(large.into_iter().chain(small));
        findings.extend(small::unscoped(&space));
    }
    for term in &evidence.terms {
        let is_live_memory = match &*term.key {
            "live" | "outside_pool" => is_accounted_for.contains(&&*term.space),
            "native" => is_accounted_for.contains(&"native"),
            _ => false,
        };
        if !is_live_memory && !terms::is_only_freed_memory(term, &evidence.terms) {
            findings.extend(terms::finding(profile, term));
        }
    }
    findings
}

fn size(bytes: f64) -> String {
    format_bytes(bytes.round() as u64)
}
