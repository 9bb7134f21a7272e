//! Turning what threads and probes hold into plain data.

mod evidence;
mod holders;
mod rows;
mod spaces;
mod threads;
mod timeline;

pub(crate) use holders::RowPaths;
pub(crate) use spaces::main as main_space;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use crate::probe::{self, custom, host, meters, poll};
use crate::record::Profile;
use crate::record::evidence::Evidence;
use crate::scope::{Registry, Snapshot};
use crate::{Space, units};

/// `is_final` says that `main` has ended, and has freed what it held. Call it untracked.
pub(crate) fn gather(registry: &Arc<Registry>, is_final: bool) -> (Profile, Evidence) {
    let edge = poll::everything();
    let snapshot = Snapshot::take(registry, &edge);
    let sources = probe::describe();
    let scopes = rows::scopes(&snapshot.rows, &sources);
    let mut profile = Profile {
        spaces: sources
            .iter()
            .map(|source| spaces::with_peaks(source, &scopes, registry.is_global))
            .collect(),
        scopes,
        process: Some(probe::process::describe()),
        limits: snapshot
            .limits
            .into_iter()
            .chain(meter_limits())
            .chain(probe::backtrace::limit())
            .collect(),
        ..Profile::default()
    };
    profile.set_main_space(spaces::main(&profile.spaces, registry.focus));
    let paths = holders::RowPaths::new(&profile.scopes);
    for (space, source) in profile.spaces.iter_mut().zip(&sources) {
        space.open_at_peak = rows::open_at_peak(&snapshot.rows, source, &paths);
        if is_final && space.is(Space::RSS) {
            space.reconciliation = host::reconciliation_at_highest();
        }
    }
    profile.timeline = snapshot
        .slices
        .as_ref()
        .map(|slices| timeline::gather(slices, &snapshot.rows, &paths, &sources, registry));
    (profile.at_peak, profile.alive) = holders::at_peak_and_alive(&profile, &sources, registry);
    let footprints = registry.with_footprints(|known| known.clone());
    profile.limits.extend(footprints.limit());
    profile.footprints = footprints.trees;
    let tracking = registry.with_tracking(|known| known.clone());
    let is_tracking = registry.tracks_tensors.load(Relaxed);
    profile.limits.extend(tracking.limits(is_tracking));
    profile.graphs = tracking.graphs;
    profile.threads = threads::by_name(&sources);
    profile.failures = holders::failures(registry);
    let evidence = evidence::gather(&snapshot.rows, &sources, registry.is_global, is_final);
    profile.profiler_bytes = host::heap_is_counted().then(gpumemprof_cpu::own_bytes);
    (profile, evidence)
}

fn meter_limits() -> impl Iterator<Item = String> {
    let thinned = meters::all().filter(|meter| meter.is_active() && meter.shortfall() > 64 * 1024).map(|meter| {
        let shortfall = units::format_bytes(meter.shortfall());
        format!("The history of {} was thinned; a scope's process peak may be up to {shortfall} low.", meter.space)
    });
    let others = [
        (
            meters::any_refused(),
            "There were too many spaces; the latest are not measured.",
        ),
        (
            custom::refused_block(),
            "Blocks that would take a custom space beyond 4 PB were ignored.",
        ),
        (
            custom::fed_built_in(),
            "A built-in space was fed as if it were a custom one; that was ignored.",
        ),
    ];
    thinned.chain(
        others
            .into_iter()
            .filter(|(reached, _)| *reached)
            .map(|(_, text)| text.into()),
    )
}
