//! What the page is given. `script/data.js` has the same types.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::record::footprint::FootprintTree;
use crate::record::timeline::Timeline;
use crate::record::{
    Branch, Failure, Finding, Holder, Memory, Process, Profile, SpaceSummary, ThreadSummary,
};
use crate::report::inverse::{self, Named};
use crate::report::predictions::{self, Prediction};

#[derive(Serialize)]
pub(super) struct Report<'a> {
    version: &'static str,
    peak_space: Option<&'a str>,
    profiler_bytes: Option<u64>,
    process: Option<&'a Process>,
    failures: &'a [Failure],
    findings: &'a [Finding],
    limits: &'a [String],
    spaces: Vec<Space<'a>>,
    scopes: Vec<Scope>,
    at_peak: &'a [Holder],
    alive: &'a [Holder],
    threads: &'a [ThreadSummary],
    footprints: &'a [FootprintTree],
    timeline: Option<&'a Timeline>,
}

#[derive(Serialize)]
struct Space<'a> {
    #[serde(flatten)]
    summary: &'a SpaceSummary,
    by_name: Vec<Named>,
    predictions: Vec<Prediction>,
}

#[derive(Serialize)]
struct Scope {
    name: String,
    calls: u64,
    open_calls: u64,
    total_ns: u64,
    /// Of finished and open calls together, by the index of the space.
    memory: BTreeMap<usize, Memory>,
    worst: BTreeMap<usize, String>,
    children: Vec<Scope>,
}

impl<'a> Report<'a> {
    pub fn of(profile: &'a Profile) -> Self {
        let roots = Branch::grow(&profile.scopes, &|_| false);
        let spaces = profile.spaces.iter().map(|summary| Space {
            summary,
            by_name: inverse::by_name(profile, &roots, summary),
            predictions: predictions::of(profile, summary),
        });
        Self {
            version: env!("CARGO_PKG_VERSION"),
            peak_space: profile.peak_space.as_deref(),
            profiler_bytes: profile.profiler_bytes,
            process: profile.process.as_ref(),
            failures: &profile.failures,
            findings: &profile.findings,
            limits: &profile.limits,
            spaces: spaces.collect(),
            scopes: Scope::all(&roots, &profile.spaces),
            at_peak: &profile.at_peak,
            alive: &profile.alive,
            threads: &profile.threads,
            footprints: &profile.footprints,
            timeline: profile.timeline.as_ref(),
        }
    }
}

impl Scope {
    fn all(branches: &[Branch], spaces: &[SpaceSummary]) -> Vec<Self> {
        let names = || spaces.iter().map(|space| &space.name).enumerate();
        let scopes = branches.iter().map(|Branch { row, children }| Self {
            name: row.name().to_owned(),
            calls: row.calls,
            open_calls: row.open_calls,
            total_ns: row.total_ns,
            memory: names()
                .filter_map(|(at, name)| Some((at, row.memory_so_far(name)?)))
                .collect(),
            worst: names()
                .filter_map(|(at, name)| Some((at, row.worst_call.get(name)?.to_string())))
                .collect(),
            children: Self::all(children, spaces),
        });
        scopes.collect()
    }
}
