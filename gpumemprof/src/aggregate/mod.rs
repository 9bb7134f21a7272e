//! Turning what threads and probes hold into a [`Summary`].

mod rows;
mod spaces;

use std::sync::Arc;

use gpumemprof_cpu::untracked;

use crate::probe::{self, custom, host, meters, poll};
use crate::record::{Profile, SpaceSummary, Summary};
use crate::scope::{Registry, Snapshot};
use crate::{analysis, units};

pub(crate) fn summarise(registry: &Arc<Registry>) -> Summary {
    let _own = untracked();
    if crate::OFF {
        let off = |name| {
            SpaceSummary::unavailable(
                name,
                "gpumemprof was built with its `off` feature",
                "build without it",
            )
        };
        return Summary::adopt(Profile {
            spaces: ["cuda", "heap", "rss"].map(off).into(),
            ..Profile::default()
        });
    }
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
        limits: snapshot.limits.into_iter().chain(meter_limits()).collect(),
        ..Profile::default()
    };
    profile.set_main_space(spaces::main(&profile.spaces, registry.focus));
    profile.findings = analysis::findings(&profile);
    profile.profiler_bytes = host::heap_is_counted().then(gpumemprof_cpu::own_bytes);
    Summary::adopt(profile)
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
