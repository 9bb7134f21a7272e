//! Memory that keeps rising.

mod large;
mod names;
mod rise;
mod scopes;
mod small;
mod terms;
mod unscoped;

use large::Holders;
use scopes::{Scopes, rising};

use super::are_related;
use crate::Space;
use crate::base::units::format_bytes;
use crate::record::evidence::{Evidence, TermSeries};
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
            !large.iter().any(|large| {
                small
                    .path
                    .as_ref()
                    .zip(large.path.as_ref())
                    .is_none_or(|(a, b)| are_related(a, b))
            })
        });
        // Scopes say more of a rising level than time does, whether they call it growth or not.
        if space
            .families
            .iter()
            .any(|family| rising(family, |point| point.held.saturating_add(point.unheld)).is_some())
        {
            is_accounted_for.push(if summary.is(Space::HEAP) {
                "rss"
            } else {
                &summary.name
            });
        }
        findings.extend(large.into_iter().chain(small));
        findings.extend(unscoped::finding(&space));
    }
    let is_live_memory = |term: &TermSeries| match &*term.key {
        "live" | "outside_pool" => is_accounted_for.contains(&&*term.space),
        "native" => is_accounted_for.contains(&"native"),
        _ => false,
    };
    findings.extend(
        evidence
            .terms
            .iter()
            .filter(|term| {
                !is_live_memory(term) && !terms::is_only_freed_memory(term, &evidence.terms)
            })
            .filter_map(|term| terms::finding(profile, term)),
    );
    findings
}

fn size(bytes: f64) -> String {
    format_bytes(bytes.round() as u64)
}
