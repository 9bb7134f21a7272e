//! The report of a forked child, such as a daemon or a worker.
//!
//! Most children only start another program, so `fork` notes a few numbers and does nothing else.
//! A child gets outputs of its own once it has done some work.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};

use super::outputs::Outputs;
use super::settings::Settings;
use crate::base::{Once, TallyKind, clock, fork, register, tallies};
use crate::meter::probes::{Description, PROBES, Probe};

/// A child has done some work once it has allocated so much, or lived so long.
const NOTABLE_BYTES: u64 = 1 << 20;
const NOTABLE_NS: u64 = 1_000_000_000;

/// The first process's settings, and what its stderr was.
static INHERITED: Once<(Settings, Option<(u64, u64)>)> = Once::new();
/// As they were at the `fork` that made this process.
static PID: AtomicU32 = AtomicU32::new(0);
static TICKS: AtomicU64 = AtomicU64::new(0);
static ALLOCATED_BYTES: AtomicU64 = AtomicU64::new(0);

fork::after!(InChild, || if INHERITED.get().is_some() {
    TICKS.store(clock::now(), Relaxed);
    ALLOCATED_BYTES.store(allocated_bytes(), Relaxed);
    PID.store(std::process::id(), Relaxed);
});
register!(PROBES, &Forked);

pub(super) fn bequeath(settings: &Settings) {
    fork::guard();
    INHERITED.get_or_init(|| (settings.clone(), stderr()));
}

/// False in the child of `vfork`, which has its parent's memory. Safe in a signal handler.
pub(super) fn is_child() -> bool {
    PID.load(Relaxed) == std::process::id()
}

/// `None` unless this is a child that has done some work.
pub(super) fn outputs() -> Option<Outputs> {
    let (settings, _) = INHERITED.get().filter(|_| is_child())?;
    let to_ns = clock::to_ns();
    let lived_ns = to_ns(clock::now()).saturating_sub(to_ns(TICKS.load(Relaxed)));
    let bytes = allocated_bytes().saturating_sub(ALLOCATED_BYTES.load(Relaxed));
    (bytes >= NOTABLE_BYTES || lived_ns >= NOTABLE_NS).then(|| Outputs::of_forked(settings.clone()))
}

/// A daemon closes its stderr, and the number may then be that of a file or a socket of its own.
pub(super) fn has_lost_stderr() -> bool {
    is_child() && INHERITED.get().is_some_and(|(_, first)| *first != stderr())
}

fn allocated_bytes() -> u64 {
    let totals = [TallyKind::Heap, TallyKind::Native].map(|kind| tallies::totals(kind).allocated);
    totals.into_iter().fold(0, u64::wrapping_add)
}

/// Its device and inode.
fn stderr() -> Option<(u64, u64)> {
    #[cfg(unix)]
    return super::capture::identity(&super::outputs::raw_stderr()).ok();
    #[cfg(not(unix))]
    None
}

struct Forked;

impl Probe for Forked {
    fn describe(&self, _: bool) -> Vec<Description> {
        Vec::new()
    }

    fn limits(&self) -> Vec<&'static str> {
        let is_forked = is_child();
        #[cfg(all(can_preload, feature = "cli"))]
        let is_forked = is_forked || super::preloaded::is_forked();
        is_forked
            .then_some(super::INHERITED_NOTE)
            .into_iter()
            .collect()
    }
}
