//! The meter of C's `malloc`, which exists once `install!(native)` has hooked it.

use std::sync::OnceLock;

use gpumemprof_cpu::Lane;

use super::meter::Meter;
use super::{Source, host, meters};
use crate::record::SpaceSummary;
use crate::{Precision, Space};

static METER: OnceLock<Option<&'static Meter>> = OnceLock::new();

/// For the hooks, which make it at their first call.
#[inline]
pub(crate) fn start() -> Option<&'static Meter> {
    *METER.get_or_init(|| {
        meters::add(Space::NATIVE, Precision::Exact, true).inspect(|meter| meter.set_active(true))
    })
}

#[inline]
pub(crate) fn meter() -> Option<&'static Meter> {
    *METER.get()?
}

pub(super) fn describe() -> Source {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    let is_process_wide = gpumemprof_cpu::malloc::is_process_wide();
    #[cfg(not(all(target_os = "linux", target_env = "gnu")))]
    let is_process_wide: Option<bool> = None;
    let (reason, remedy) =
        match is_process_wide.map(|is_process_wide| is_process_wide.then(start).flatten()) {
            Some(Some(meter)) => {
                return host::describe_lane(
                    meter,
                    Lane::Native,
                    "every C allocation, at its usable size",
                );
            }
            Some(None) => (
                "malloc is hooked only inside one shared library",
                "use install!(native) in the executable",
            ),
            None if cfg!(all(target_os = "linux", target_env = "gnu")) => (
                "C's malloc is not hooked",
                "for C libraries, use #[gpumemprof::main(native)]",
            ),
            None => (
                "C's malloc can be hooked only on Linux with glibc",
                "see rss",
            ),
        };
    Source::without_meter(SpaceSummary::unavailable("native", reason, remedy))
}
