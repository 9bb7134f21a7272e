//! Taking a summary: its figures, and then the findings in them.

use std::sync::Arc;

use gpumemprof_cpu::untracked;

use crate::record::{Profile, SpaceSummary, Summary};
use crate::scope::Registry;
use crate::{aggregate, analysis};

pub(crate) fn now(registry: &Arc<Registry>) -> Summary {
    take(registry, false)
}

/// The summary at the program's end, when `main` has already freed what it held.
pub(crate) fn at_exit() -> Summary {
    take(Registry::global(), true)
}

fn take(registry: &Arc<Registry>, is_final: bool) -> Summary {
    let _own = untracked();
    if crate::OFF {
        let reason = "gpumemprof was built with its `off` feature";
        let off = |name| SpaceSummary::unavailable(name, reason, "build without it");
        return Summary::adopt(Profile {
            spaces: ["cuda", "heap", "rss"].map(off).into(),
            ..Profile::default()
        });
    }
    let (mut profile, evidence) = aggregate::gather(registry, is_final);
    profile.findings = analysis::findings(&profile, &evidence);
    Summary::adopt(profile)
}
