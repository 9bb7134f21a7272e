//! Taking a summary: what threads and meters hold as plain data, and then the findings in it.

pub(crate) mod analysis;
mod block_history;
mod evidence;
pub(crate) mod holders;
pub(crate) mod keepers;
pub(crate) mod names;
pub(crate) mod process;
mod rows;
pub(crate) mod sites;
mod spaces;
pub(crate) mod survivors;
mod threads;
mod timeline;
mod twins;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use crate::base::system::KeepErrno;
use crate::base::{OFF, fork, internal, units};
use crate::meter::probes::Edge;
use crate::meter::{meters, probes, scan, stacks, work};
use crate::record::evidence::Evidence;
use crate::record::{Class, Profile, RowPaths, Sites, SpaceSummary, Stack, Summary, main_space};
use crate::scope::{Registry, Snapshot};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Occasion {
    Now,
    /// For what is kept current, which is no reason to stop the program for a scan.
    Routine,
    /// The user has asked, and did so before at this reading of the work clock.
    Again(u64),
    /// `main` has ended, and has freed what it held.
    Exit,
    /// No source may be asked anything.
    WithinLibrary,
}

pub(crate) fn now(registry: &Arc<Registry>) -> Summary {
    take(registry, Occasion::Now)
}

pub(crate) fn routine(registry: &Arc<Registry>) -> Summary {
    take(registry, Occasion::Routine)
}

/// With what was made since the previous one of these, and still lives.
pub(crate) fn on_signal() -> Summary {
    static PREVIOUS: AtomicU64 = AtomicU64::new(0);
    let occasion = match PREVIOUS.swap(work::mark(), Relaxed) {
        0 => Occasion::Now,
        previous => Occasion::Again(previous),
    };
    take(Registry::global(), occasion)
}

pub(crate) fn at_exit() -> Summary {
    take(Registry::global(), Occasion::Exit)
}

/// From the meters alone, for a caller that may be within a source's library, with its locks held.
pub(crate) fn as_last_read() -> Summary {
    take(Registry::global(), Occasion::WithinLibrary)
}

fn take(registry: &Arc<Registry>, occasion: Occasion) -> Summary {
    let (_own, _errno) = (internal(), KeepErrno::new());
    let scan = match occasion {
        Occasion::Now | Occasion::Again(_) => Some(scan::Occasion::Running),
        Occasion::Exit => Some(scan::Occasion::Exit),
        Occasion::Routine | Occasion::WithinLibrary => None,
    };
    let is_wanted = !OFF && registry.is_global && crate::base::keepers::are_wanted();
    if let Some(occasion) = scan.filter(|_| is_wanted && !fork::is_torn()) {
        scan::clear_dead_stack();
        scan::take(occasion);
    }
    compose(registry, occasion)
}

/// Apart, since a scan would take the old addresses in its frame's unused slots for pointers.
#[inline(never)]
fn compose(registry: &Arc<Registry>, occasion: Occasion) -> Summary {
    if OFF || fork::is_torn() {
        let (reason, remedy) = if OFF {
            (
                "gpumemprof was built with its `off` feature",
                "build without it",
            )
        } else {
            (
                "this process was forked while another thread was inside the profiler",
                "profile the parent, or fork before starting threads",
            )
        };
        let off = |(name, class)| SpaceSummary::unavailable(name, class, reason, remedy);
        return Summary::adopt(Profile {
            spaces: [
                ("cuda", Class::Device),
                ("heap", Class::Host),
                ("rss", Class::Resident),
            ]
            .map(off)
            .into(),
            ..Profile::default()
        });
    }
    let (mut profile, evidence) = gather(registry, occasion);
    if let Occasion::Again(work) = occasion {
        let spaces = survivors::since(work, registry, &profile.scopes).into_iter();
        profile.since_signal = Some(Sites(spaces.flat_map(|space| space.sites).collect()));
    }
    let interpret = AssertUnwindSafe(|| {
        analysis::judge(&mut profile, evidence);
        if registry.is_global {
            keepers::add(&mut profile, registry);
        }
    });
    // The figures are worth having without their interpretation, and the program must go on.
    if catch_unwind(interpret).is_err() {
        let limit = "A fault in gpumemprof cut its analysis short, so findings may be missing.";
        profile.limits.push(limit.into());
    }
    Stack::name_later(profile.stacks_mut(), names::of_own);
    profile.profiler_bytes = meters::heap_is_counted().then(crate::base::own_bytes);
    Summary::adopt(profile)
}

/// Call it as internal work.
fn gather(registry: &Arc<Registry>, occasion: Occasion) -> (Profile, Evidence) {
    let (is_final, may_ask) = (
        occasion == Occasion::Exit,
        occasion != Occasion::WithinLibrary,
    );
    let edge = if may_ask {
        probes::everything()
    } else {
        Edge::now()
    };
    let snapshot = Snapshot::take(registry, &edge);
    let sources = if may_ask {
        probes::describe(is_final)
    } else {
        probes::describe_exact_meters()
    };
    let scopes = rows::scopes(&snapshot.rows, &sources);
    let mut profile = Profile {
        spaces: sources
            .iter()
            .map(|source| spaces::with_peaks(source, &scopes, registry.is_global))
            .collect(),
        scopes,
        process: Some(process::describe()),
        limits: snapshot
            .limits
            .into_iter()
            .chain(meter_limits())
            .chain(process::limits(registry.is_global))
            .chain(stacks::limit())
            .collect(),
        ..Profile::default()
    };
    profile.set_main_space(main_space(&profile.spaces, registry.focus));
    let paths = RowPaths::new(&profile.scopes);
    for (space, source) in profile.spaces.iter_mut().zip(&sources) {
        space.open_at_peak = rows::open_at_peak(&snapshot.rows, source, &paths);
    }
    profile.timeline = snapshot.slices.as_ref().map(|slices| {
        let limits = &mut profile.limits;
        timeline::gather(slices, &snapshot.rows, &paths, &sources, registry, limits)
    });
    let held = holders::gather(&profile, &sources, registry);
    (profile.at_peak, profile.alive, profile.sites.0) = (held.at_peak, held.alive, held.sites);
    let footprints = registry.with_footprints(|known| known.clone());
    profile.limits.extend(footprints.limit());
    profile.footprints = footprints.trees;
    let tracking = registry.with_tracking(|known| known.clone());
    let is_tracking = registry.tracks_tensors.load(Relaxed);
    profile.limits.extend(tracking.limits(is_tracking));
    profile.graphs = tracking.graphs;
    profile.threads = threads::by_name(&sources);
    profile.failures = holders::failures(registry);
    let evidence = evidence::gather(&snapshot.rows, &sources, registry, is_final);
    (profile, evidence)
}

fn meter_limits() -> impl Iterator<Item = String> {
    let thinned = meters::all().filter(|meter| meter.is_active() && meter.shortfall() > 64 * 1024).map(|meter| {
        let shortfall = units::format_bytes(meter.shortfall());
        format!("The history of {} was thinned; a scope's process peak may be up to {shortfall} low.", meter.spec.space)
    });
    thinned.chain(probes::limits().map(Into::into))
}
