//! What the page is given. `script/data.js` has the same types.

use rustc_hash::FxHashMap;
use serde::Serialize;

use super::blocks::Blocks;
use super::keepers::Keepers;
use crate::record::footprint::FootprintTree;
use crate::record::timeline::Timeline;
use crate::record::{
    Backtrace, Branch, Failure, Finding, Holder, Memory, Moment, OpenScope, Process, Profile, Role,
    Site, SpaceSummary, ThreadSummary,
};
use crate::report::holds::{Held, Holds};
use crate::report::inverse::{self, Named};
use crate::report::predictions::{self, Prediction};
use crate::report::roles;
use crate::report::sites::{self, label::Labels};

/// So many of a space's largest sites list all their frames.
const MOST_BACKTRACES: usize = 100;

#[derive(Serialize)]
pub(super) struct Report<'a> {
    version: &'static str,
    peak_space: Option<&'a str>,
    profiler_bytes: Option<u64>,
    process: Option<&'a Process>,
    failures: Vec<Failed<'a>>,
    findings: Vec<Found<'a>>,
    limits: &'a [String],
    spaces: Vec<Space<'a>>,
    scopes: Vec<Scope>,
    at_peak: Vec<Owner>,
    alive: Vec<Owner>,
    threads: &'a [ThreadSummary],
    footprints: &'a [FootprintTree],
    timeline: Option<Timeline>,
}

/// A holder, or a site under the path of its scope and its steps.
#[derive(Serialize)]
struct Owner {
    #[serde(flatten)]
    holder: Holder,
    error_bytes: u64,
}

#[derive(Serialize)]
struct Found<'a> {
    kind: &'a str,
    space: &'a str,
    message: &'a str,
    remedy: &'a str,
    path: Option<&'a [String]>,
    /// The steps to the allocation.
    site: Vec<String>,
    /// The name of its row among the sites.
    site_row: Option<String>,
}

impl<'a> Found<'a> {
    fn of(finding: &'a Finding, sites: &[(&str, Vec<Site>)]) -> Self {
        let has_stack = !finding.stack.frames().is_empty();
        let site = has_stack.then(|| Labels::default().steps(&[], &finding.stack));
        let here = sites
            .iter()
            .filter(|(space, _)| has_stack && *space == finding.space);
        let row = here
            .flat_map(|(_, sites)| sites)
            .filter(|it| it.stack == finding.stack)
            .min_by_key(|it| {
                !it.path
                    .starts_with(finding.path.as_deref().unwrap_or_default())
            });
        Self {
            path: finding.path.as_deref(),
            site_row: row.map(|it| Labels::default().line(&it.path, &it.stack)),
            kind: &finding.kind,
            space: &finding.space,
            message: &finding.message,
            remedy: &finding.remedy,
            site: site.unwrap_or_default(),
        }
    }
}

#[derive(Serialize)]
struct Failed<'a> {
    space: &'a str,
    requested_bytes: u64,
    live_bytes: u64,
    open_scopes: &'a [OpenScope],
    /// Whether the device was full, as a sentence.
    room: Option<String>,
    /// The steps to the request.
    site: Vec<String>,
    holders: Vec<Holder>,
}

#[derive(Serialize)]
struct Space<'a> {
    #[serde(flatten)]
    summary: &'a SpaceSummary,
    by_name: Vec<Named>,
    predictions: Vec<Prediction>,
    roles: Vec<roles::Share>,
    sites: Vec<SiteRow>,
    keepers: Option<Keepers>,
    blocks: Option<Blocks>,
}

#[derive(Serialize)]
struct SiteRow {
    name: String,
    place: Option<String>,
    role: Option<Role>,
    at_peak: [u64; 2],
    alive: [u64; 2],
    allocated_bytes: u64,
}

impl SiteRow {
    fn all(sites: &[Site], labels: &mut Labels) -> Vec<Self> {
        let row = |site: &Site| Self {
            name: labels.line(&site.path, &site.stack),
            place: labels.place(&site.stack),
            role: site.role,
            at_peak: [site.at_peak_bytes, site.at_peak_error_bytes],
            alive: [site.alive_bytes, site.alive_error_bytes],
            allocated_bytes: site.allocated_bytes,
        };
        sites.iter().map(row).collect()
    }
}

#[derive(Serialize)]
struct Scope {
    name: String,
    calls: u64,
    open_calls: u64,
    total_ns: u64,
    /// Of finished and open calls together, by the index of the space.
    memory: FxHashMap<usize, Memory>,
    holds: FxHashMap<usize, Held>,
    worst: FxHashMap<usize, String>,
    children: Vec<Scope>,
}

impl<'a> Report<'a> {
    pub fn of(profile: &'a Profile) -> Self {
        let roots = Branch::grow(&profile.scopes, &|_| false);
        let (spaces, mut labels) = (profile.spaces.iter(), Labels::default());
        let sites: Vec<_> = spaces
            .map(|it| (&*it.name, profile.sites.of(&it.name)))
            .collect();
        let spaces = profile
            .spaces
            .iter()
            .zip(&sites)
            .map(|(summary, (name, sites))| Space {
                roles: roles::at_peak(profile, summary),
                sites: SiteRow::all(sites, &mut labels),
                keepers: Keepers::of(profile, name),
                blocks: Blocks::of(profile, name),
                summary,
                by_name: inverse::by_name(profile, &roots, summary),
                predictions: predictions::of(profile, summary),
            });
        let holds = profile
            .spaces
            .iter()
            .map(|space| Holds::of(profile, space, &roots));
        let holds: Vec<_> = holds.collect();
        Self {
            version: env!("CARGO_PKG_VERSION"),
            peak_space: profile.peak_space.as_deref(),
            profiler_bytes: profile.profiler_bytes,
            process: profile.process.as_ref(),
            failures: profile.failures.iter().map(Failed::of).collect(),
            findings: profile
                .findings
                .iter()
                .map(|it| Found::of(it, &sites))
                .collect(),
            limits: &profile.limits,
            spaces: spaces.collect(),
            scopes: Scope::all(&roots, &profile.spaces, &holds),
            at_peak: Owner::all(&sites, &profile.at_peak, Moment::Peak),
            alive: Owner::all(&sites, &profile.alive, Moment::Now),
            threads: &profile.threads,
            footprints: &profile.footprints,
            timeline: profile.timeline.as_ref().map(sites::with_bands),
        }
    }
}

impl Owner {
    fn all(sites: &[(&str, Vec<Site>)], holders: &[Holder], moment: Moment) -> Vec<Self> {
        let (mut owners, mut labels) = (Vec::new(), Labels::default());
        for (space, sites) in sites {
            let sites: Vec<_> = sites
                .iter()
                .filter(|it| it.held(moment).bytes > 0)
                .collect();
            let holders = holders
                .iter()
                .filter(|it| it.space == *space && sites.is_empty());
            owners.extend(holders.cloned().map(|holder| Self {
                holder,
                error_bytes: 0,
            }));
            for (rank, site) in sites.iter().enumerate() {
                let (held, frames) = (site.held(moment), site.stack.frames());
                let backtrace = (rank < MOST_BACKTRACES && !frames.is_empty()).then(|| Backtrace {
                    bytes: held.bytes,
                    frames: frames.iter().map(ToString::to_string).collect(),
                });
                let holder = Holder {
                    space: site.space.clone(),
                    path: Some([site.path.clone(), labels.steps(&site.path, &site.stack)].concat()),
                    bytes: held.bytes,
                    blocks: None,
                    backtraces: backtrace.into_iter().collect(),
                };
                owners.push(Self {
                    holder,
                    error_bytes: held.error_bytes,
                });
            }
        }
        owners
    }
}

impl<'a> Failed<'a> {
    fn of(failure: &'a Failure) -> Self {
        let leaves = sites::leaves(&failure.sites.0, Moment::Now);
        let rows = sites::tree::rows(&leaves, 8, 2);
        let site = |row: &sites::tree::Row<'_>| Holder {
            path: Some(row.steps().to_vec()),
            bytes: row.held.bytes,
            ..Holder::default()
        };
        let closed: Vec<_> = rows.iter().filter(|row| !row.is_open).map(site).collect();
        Self {
            space: &failure.space,
            requested_bytes: failure.requested_bytes,
            live_bytes: failure.live_bytes,
            open_scopes: &failure.open_scopes,
            room: failure.room.map(|room| room.to_string()),
            site: match failure.stack.frames() {
                [] => Vec::new(),
                _ => Labels::default().steps(&[], &failure.stack),
            },
            holders: if closed.is_empty() {
                failure.holders.clone()
            } else {
                closed
            },
        }
    }
}

impl Scope {
    fn all(branches: &[Branch], spaces: &[SpaceSummary], holds: &[Holds]) -> Vec<Self> {
        let names = || spaces.iter().map(|space| &space.name).enumerate();
        let scopes = branches
            .iter()
            .map(|branch @ Branch { row, children }| Self {
                name: row.name().to_owned(),
                calls: row.calls,
                open_calls: row.open_calls,
                total_ns: row.total_ns,
                memory: names()
                    .filter_map(|(at, name)| Some((at, row.memory_so_far(name)?)))
                    .collect(),
                holds: names()
                    .filter_map(|(at, _)| Some((at, holds[at].by(branch)?)))
                    .collect(),
                worst: names()
                    .filter_map(|(at, name)| Some((at, row.worst_call.get(name)?.to_string())))
                    .collect(),
                children: Self::all(children, spaces, holds),
            });
        scopes.collect()
    }
}
