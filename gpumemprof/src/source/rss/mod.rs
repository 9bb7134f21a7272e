//! The resident set, and the terms that add up to it.

pub(crate) mod cgroup;
mod linked;
mod mallinfo;
mod malloc_stats;
pub(crate) mod resident;
mod terms;

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use self::resident::Resident;
use self::terms::HostSample;
use crate::base::{Lock, bulge, fork, register};
use crate::meter::meters::{Fresh, HEAP, RSS, heap_is_counted};
use crate::meter::probes::{Description, Occasion, PROBES, Probe};
use crate::meter::{Mark, Reading, idle, sampler};
use crate::record::Reconciliation;

/// Keeps readings in order.
static TURN: Lock<()> = Lock::new(());

/// The latest reading.
static RESIDENT: Lock<Option<Resident>> = Lock::new(None);

static TERMS: Lock<Option<Samples>> = Lock::new(None);

/// Readings of every term.
#[derive(Clone, Copy)]
struct Samples {
    latest: HostSample,
    /// The one that tells best what made the peak.
    at_peak: HostSample,
    /// The largest resident set among those that could have been that one.
    most_bytes: u64,
}

impl Samples {
    /// Whether the peak has been reset since.
    fn are_outdated(&self) -> bool {
        let peak = RSS.peak().level.unsigned_abs();
        self.at_peak.resident.bytes > peak.max(self.latest.resident.bytes) / 10 * 11
    }
}

/// The heap at the last two readings of RSS.
static RECENT_HEAP: Lock<[Option<Mark>; 2]> = Lock::new([None; 2]);

struct Rss;

register!(PROBES, &Rss);
fork::keep!(Sources, RESIDENT, TERMS, RECENT_HEAP);
fork::after!(InChild, || TURN.free_in_child());

impl Probe for Rss {
    /// The background thread must not be the first, since this calls `malloc`.
    fn discover(&self) {
        static IS_DONE: crate::base::Once<()> = crate::base::Once::new();
        IS_DONE.get_or_init(|| {
            _ = resident::read().map(|now| malloc_stats::in_use(terms::hints(now, true)))
        });
    }

    /// Without the allocator, RSS is all there is, and worth a system call at each edge.
    fn needs_edges(&self) -> bool {
        !heap_is_counted() && !crate::base::role::is_preloaded()
    }

    fn read(&self, occasion: Occasion, fresh: &mut Fresh) {
        let (level, terms) = match occasion {
            Occasion::Edge => (self.needs_edges(), false),
            Occasion::Background => (true, false),
            Occasion::Trend => (false, true),
            Occasion::Summary => (true, true),
        };
        if level {
            read_now(fresh);
        }
        if terms || occasion == Occasion::Background && has_outgrown_its_samples() {
            sample_terms();
        }
    }

    fn describe(&self, is_final: bool) -> Vec<Description> {
        let Some(resident) = *RESIDENT.lock() else {
            let reason = "the system does not tell the resident set's size";
            return vec![Description::unavailable(
                "rss",
                RSS.spec.class,
                reason,
                "on Linux, mount /proc",
            )];
        };
        let (mut rss, terms) = (Description::of(&RSS), *TERMS.lock());
        let edges = if self.needs_edges() {
            " and at scope edges"
        } else {
            ""
        };
        let interval = sampler::INTERVAL.as_millis();
        rss.summary.method = Some(format!(
            "{}, read every {interval} ms{edges}",
            RSS.spec.method
        ));
        rss.summary.live_bytes = Some(resident.bytes);
        rss.summary.capacity_bytes = terms.and_then(|it| Some(it.latest.limit?.limit_bytes));
        if let Some(Samples {
            latest, at_peak, ..
        }) = terms
        {
            let of = |moment: &str, sample: HostSample| Reconciliation {
                moment: moment.into(),
                terms: sample.terms(),
            };
            // The kernel's mark also knows of peaks that no sample saw.
            let is_near = at_peak.resident.bytes >= RSS.peak().level.unsigned_abs() / 5 * 4;
            let moment = if is_near {
                "at its peak"
            } else {
                "at the highest of its samples, below its peak"
            };
            // At the program's end the latest terms tell only that everything has been freed.
            if is_final {
                rss.summary.reconciliation = Some(of(moment, at_peak));
            } else {
                rss.summary.reconciliation = Some(of(Reconciliation::NOW, latest));
                let differs = at_peak.weight() > latest.weight() + latest.weight() / 20;
                rss.summary.reconciliation_at_peak = differs.then(|| of(moment, at_peak));
            }
        }
        vec![rss]
    }
}

pub(crate) fn read_now(fresh: &mut Fresh) {
    static BULGES: AtomicU64 = AtomicU64::new(0);
    let _turn = TURN.lock();
    let (Some(resident), bulges) = bulge::around(resident::read) else {
        return;
    };
    let mut latest = RESIDENT.lock();
    if bulges.is_none() && latest.is_some() {
        return;
    }
    let is_the_programs = bulges.is_some_and(|count| BULGES.swap(count, Relaxed) == count);
    // The kernel's mark tells of a spike between two readings only when it has risen.
    let risen = resident
        .peak_bytes
        .filter(|_| is_the_programs && resident.peak_bytes > latest.and_then(|old| old.peak_bytes));
    RSS.publish(
        Reading {
            now: resident.bytes,
            high: risen.unwrap_or(0),
        },
        None,
    );
    RSS.set_active(true);
    mallinfo::note_small_live_bytes(terms::small_live_bytes());
    *latest = Some(resident);
    let mut recent = RECENT_HEAP.lock();
    *recent = [recent[1], Some(HEAP.mark(true))];
    fresh.insert(&RSS);
}

fn sample_terms() {
    // The sample would lack the allocator's figures, which the earlier ones have.
    if crate::base::reserve::is_allocator_avoided() && TERMS.lock().is_some() {
        return;
    }
    let (Some(resident), Some(_)) = bulge::around(resident::read) else {
        return;
    };
    let sample = HostSample::take(resident, heap_is_counted());
    let is_steady = !is_being_freed(&sample);
    if let Some(slack) = sample.slack_bytes() {
        idle::note_unused(&RSS, slack, sample.allocated_bytes());
    }
    let mut terms = TERMS.lock();
    let earlier = terms.map(|earlier| Samples {
        latest: sample,
        ..earlier
    });
    *terms = Some(match earlier.filter(|earlier| !earlier.are_outdated()) {
        Some(earlier) if !is_steady => earlier,
        Some(earlier) => Samples {
            latest: sample,
            at_peak: std::cmp::max_by_key(earlier.at_peak, sample, HostSample::weight),
            most_bytes: earlier.most_bytes.max(resident.bytes),
        },
        None => Samples {
            latest: sample,
            at_peak: sample,
            most_bytes: resident.bytes,
        },
    });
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
        || resident::read().is_some_and(|later| later.bytes + NOISE_BYTES < rss)
}

/// Whether RSS is a twentieth above the highest reading of the terms, which a short run's peak
/// would otherwise fall between.
fn has_outgrown_its_samples() -> bool {
    let highest = TERMS.lock().map_or(0, |samples| samples.most_bytes);
    RSS.level().unsigned_abs() > highest + highest / 20
}
