//! The host's sources: whether the heap is counted, and the resident set.

use std::sync::OnceLock;

use gpumemprof_cpu::{Lane, Lock, rss};

use super::host_terms::HostSample;
use super::meter::{Mark, Meter, Reading};
use super::meters::{Fresh, HEAP, RSS};
use super::{Source, sampler};
use crate::record::{Reconciliation, SpaceSummary};

/// The latest reading. Its lock keeps readings in order.
static RESIDENT: Lock<Option<rss::Resident>> = Lock::new(None);

/// The latest reading of every term, and the one with the largest resident set.
static TERMS: Lock<Option<[HostSample; 2]>> = Lock::new(None);

/// The heap at the last two readings of RSS.
static RECENT_HEAP: Lock<[Option<Mark>; 2]> = Lock::new([None; 2]);

pub(crate) fn heap_is_counted() -> bool {
    static INSTALLED: OnceLock<bool> = OnceLock::new();
    *INSTALLED.get_or_init(|| {
        let installed = gpumemprof_cpu::is_installed();
        HEAP.set_active(installed);
        installed
    })
}

/// Without the allocator, RSS is all there is, and worth a system call at each edge.
pub(super) fn needs_edges() -> bool {
    !heap_is_counted()
}

pub(super) fn at_edge(fresh: &mut Fresh) {
    if needs_edges() {
        read_now(fresh);
    }
}

pub(crate) fn read_now(fresh: &mut Fresh) {
    if sample() {
        fresh.insert(&RSS);
    }
}

pub(super) fn sample() -> bool {
    let mut latest = RESIDENT.lock();
    let Some(resident) = rss::read() else {
        return false;
    };
    // The kernel's mark tells of a spike between two readings only when it has risen.
    let risen = resident
        .peak_bytes
        .filter(|_| resident.peak_bytes > latest.and_then(|old| old.peak_bytes));
    RSS.publish(
        Reading {
            now: resident.bytes,
            high: risen.unwrap_or(0),
        },
        None,
    );
    RSS.set_active(true);
    *latest = Some(resident);
    let mut recent = RECENT_HEAP.lock();
    *recent = [recent[1], Some(HEAP.mark(true))];
    true
}

pub(super) fn sample_terms() {
    let Some(resident) = rss::read() else { return };
    let sample = HostSample::take(resident, heap_is_counted());
    let is_steady = !is_being_freed(&sample);
    let mut terms = TERMS.lock();
    let highest = terms
        .map(|[_, highest]| highest)
        .filter(|highest| !is_steady || highest.resident.bytes > resident.bytes);
    *terms = Some([sample, highest.unwrap_or(sample)]);
}

/// A large block leaves the heap's level at once and RSS some milliseconds later. In between, it
/// would be put down to something else.
fn is_being_freed(sample: &HostSample) -> bool {
    const NOISE_BYTES: u64 = 256 << 10;
    let rss = sample.resident.bytes;
    let [earlier, _] = *RECENT_HEAP.lock();
    let fall = earlier.map_or(0, |mark| HEAP.highs_since(&mark).level - HEAP.level());
    let rest = sample
        .terms()
        .iter()
        .find(|term| term.key == "rest")
        .and_then(|term| term.bytes)
        .unwrap_or(0);
    fall.min(rest) > (rss / 20).cast_signed()
        || rss::read().is_some_and(|later| later.bytes + NOISE_BYTES < rss)
}

/// Whether RSS is a tenth above the highest reading of the terms, which a short run's peak would
/// otherwise fall between.
pub(super) fn has_outgrown_its_samples() -> bool {
    let highest = TERMS
        .lock()
        .map_or(0, |[_, highest]| highest.resident.bytes);
    RSS.level().unsigned_abs() > highest + highest / 10
}

/// The terms when the resident set was largest, which say more than those at the program's end.
pub(crate) fn reconciliation_at_highest() -> Option<Reconciliation> {
    let [_, highest] = (*TERMS.lock())?;
    Some(Reconciliation {
        moment: "at the highest of its samples".into(),
        terms: highest.terms(),
    })
}

pub(super) fn describe() -> [Source; 3] {
    [describe_heap(), super::native::describe(), describe_rss()]
}

fn describe_heap() -> Source {
    if !heap_is_counted() {
        let remedy = "for exact figures, put #[gpumemprof::main] on main, or gpumemprof::install!(); beside it";
        return Source::without_meter(SpaceSummary::unavailable(
            "heap",
            "the counting allocator is not installed",
            remedy,
        ));
    }
    describe_lane(
        &HEAP,
        Lane::Heap,
        "every Rust allocation, counted on its own thread",
    )
}

/// A meter's level lags its threads' tallies, so the figures are taken from those.
pub(super) fn describe_lane(meter: &'static Meter, lane: Lane, method: &str) -> Source {
    let totals = gpumemprof_cpu::threads::totals(lane);
    let summary = SpaceSummary {
        live_bytes: Some(totals.net().max(0).unsigned_abs()),
        allocated_bytes: Some(totals.allocated),
        allocations: Some(totals.allocations),
        ..meter.describe(method)
    };
    Source::new(summary, meter)
}

fn describe_rss() -> Source {
    let Some(resident) = *RESIDENT.lock() else {
        return Source::without_meter(SpaceSummary::unavailable(
            "rss",
            "the system does not tell the resident set's size",
            "on Linux, mount /proc",
        ));
    };
    let edges = if needs_edges() {
        " and at scope edges"
    } else {
        ""
    };
    let method = format!(
        "the resident set, read every {} ms{edges}",
        sampler::INTERVAL.as_millis()
    );
    let latest = TERMS.lock().map(|[latest, _]| latest);
    let summary = SpaceSummary {
        live_bytes: Some(resident.bytes),
        capacity_bytes: latest.and_then(|latest| Some(latest.limit?.limit_bytes)),
        reconciliation: latest.map(|latest| Reconciliation {
            moment: Reconciliation::NOW.into(),
            terms: latest.terms(),
        }),
        ..RSS.describe(&method)
    };
    Source::new(summary, &RSS)
}

pub(crate) fn freeze() -> impl Sized {
    (RESIDENT.lock(), TERMS.lock(), RECENT_HEAP.lock())
}
