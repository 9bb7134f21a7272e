//! What sources tell when they are asked, and when they are asked: at scope edges, in the
//! background and for a summary.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use super::meters::{self, Fresh};
use super::{Meter, Revision, sampler, trends};
use crate::base::{Lock, Registered, clock, fork};
use crate::record::{Class, Precision, Space, SpaceSummary};

/// How often scope edges look for something new to measure, in ticks. Loading a library takes
/// longer than this, so the first scope that uses a GPU is never missed.
const LOOK_INTERVAL: u64 = 50_000;

/// How often the reconciliation terms are read, in nanoseconds; less often if that would take more
/// than one part in `TREND_TIME_SHARE` of the time.
const TREND_INTERVAL_NS: u64 = 250_000_000;
const TREND_TIME_SHARE: u64 = 300;

static NEXT_TREND: AtomicU64 = AtomicU64::new(0);
static NEXT_LOOK: AtomicU64 = AtomicU64::new(0);
/// Whether some source must be read at every edge.
static AT_EVERY_EDGE: AtomicBool = AtomicBool::new(false);

/// The limits that a program has given to spaces.
static CAPACITIES: Lock<Vec<(Space, u64)>> = Lock::new(Vec::new());

fork::keep!(Lists, CAPACITIES);

pub(crate) static PROBES: Registered<&dyn Probe> = Registered::new();

/// The side of a source that answers questions. Every call is made as internal work, with no lock held.
pub(crate) trait Probe: Sync {
    /// Looks for something new to measure. Scope edges call it often, so it must not wait.
    fn discover(&self) {}

    fn needs_edges(&self) -> bool {
        false
    }

    /// Takes readings, and adds to `fresh` the meters that it has read.
    fn read(&self, _occasion: Occasion, _fresh: &mut Fresh) {}

    /// `is_final` says that `main` has ended, and has freed what it held.
    fn describe(&self, is_final: bool) -> Vec<Description>;

    /// What it could not count, for the summary's limits.
    fn limits(&self) -> Vec<&'static str> {
        Vec::new()
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Occasion {
    Edge,
    Background,
    /// In the background too, before the reconciliation terms are recorded.
    Trend,
    Summary,
}

/// A probe's account of one space. The peaks are left to the profiler that asks.
pub(crate) struct Description {
    pub summary: SpaceSummary,
    /// The meters whose figures stand for the space, the current one first.
    pub meters: Vec<&'static Meter>,
    /// The clock's ticks after which an exact meter may have missed allocations.
    pub doubted_after: Option<u64>,
}

impl Description {
    pub fn of(meter: &'static Meter) -> Self {
        let mut summary = meter.describe();
        let doubted_after = Some(meter.dropped_at.load(Relaxed)).filter(|&at| at != u64::MAX);
        if doubted_after.is_some() {
            summary.precision = Precision::Sampled;
            summary.reason = Some("the profiler ran short of memory, and left blocks out".into());
        }
        Self {
            summary,
            meters: vec![meter],
            doubted_after,
        }
    }

    pub fn unavailable(name: &str, class: Class, reason: &str, remedy: &str) -> Self {
        Self {
            summary: SpaceSummary::unavailable(name, class, reason, remedy),
            meters: Vec::new(),
            doubted_after: None,
        }
    }
}

fn read(occasion: Occasion) -> Fresh {
    let mut fresh = Fresh::default();
    // A halted thread may hold a lock that a source needs, and the last readings are recent.
    #[cfg(unix)]
    if crate::base::halt::signal().is_some() {
        return fresh;
    }
    PROBES
        .iter()
        .for_each(|probe| probe.read(occasion, &mut fresh));
    fresh
}

/// A scope's entry or exit.
#[derive(Clone, Copy)]
pub(crate) struct Edge {
    pub ticks: u64,
    pub fresh: Fresh,
    pub revision: Revision,
}

impl Edge {
    /// With nothing read.
    pub fn now() -> Self {
        Self::unread(clock::now())
    }

    #[inline(always)]
    fn unread(ticks: u64) -> Self {
        Self {
            ticks,
            fresh: Fresh::default(),
            revision: Revision::current(),
        }
    }

    /// A mark says whether it is fresh, so none made at another edge can stand for this one's.
    fn after_reading(fresh: Fresh) -> Self {
        Self {
            ticks: clock::now(),
            fresh,
            revision: Revision::unique(),
        }
    }
}

/// Reads what must be read at a scope's edge. Call it as internal work, and with no lock held.
#[inline]
pub(crate) fn at_edge() -> Edge {
    let ticks = clock::now();
    if ticks < NEXT_LOOK.load(Relaxed) && !AT_EVERY_EDGE.load(Relaxed) {
        return Edge::unread(ticks);
    }
    poll_at_edge(ticks)
}

#[cold]
#[inline(never)]
fn poll_at_edge(ticks: u64) -> Edge {
    let _errno = crate::base::system::KeepErrno::new();
    if fork::is_torn() {
        return Edge::unread(ticks);
    }
    if ticks >= NEXT_LOOK.load(Relaxed) {
        start();
        // Only now, so that no other thread passes an edge on the strength of an unfinished look.
        NEXT_LOOK.store(ticks + LOOK_INTERVAL, Relaxed);
    }
    if AT_EVERY_EDGE.load(Relaxed) {
        Edge::after_reading(read(Occasion::Edge))
    } else {
        Edge::now()
    }
}

/// Starts measuring whatever can be measured now.
pub(crate) fn start() {
    discover();
    start_background();
    refresh_edge_duty();
}

pub(crate) fn discover() {
    PROBES.iter().for_each(Probe::discover);
}

pub(crate) fn start_background() {
    sampler::start(in_background);
}

/// Decides again whether edges must read anything. Two threads may race to store different
/// answers; the next look puts that right.
pub(crate) fn refresh_edge_duty() {
    let needed = PROBES.iter().any(Probe::needs_edges);
    if AT_EVERY_EDGE.load(Relaxed) != needed {
        AT_EVERY_EDGE.store(needed, Relaxed);
    }
}

fn in_background() {
    read(Occasion::Background);
    let now = || clock::to_ns()(clock::now());
    let started = now();
    if started >= NEXT_TREND.load(Relaxed) && !crate::base::reserve::is_low() {
        read(Occasion::Trend);
        trends::record(&describe(false));
        // One slow reading may only have waited for a processor.
        static EARLIER_COST: AtomicU64 = AtomicU64::new(0);
        let cost = now().saturating_sub(started);
        let cost = cost.min(EARLIER_COST.swap(cost, Relaxed));
        NEXT_TREND.store(
            started + TREND_INTERVAL_NS.max(cost * TREND_TIME_SHARE),
            Relaxed,
        );
    }
}

/// Reads every source.
pub(crate) fn everything() -> Edge {
    let fresh = read(Occasion::Summary);
    refresh_edge_duty();
    Edge::after_reading(fresh)
}

/// Every space as it is now, by class.
pub(crate) fn describe(is_final: bool) -> Vec<Description> {
    let mut spaces: Vec<_> = PROBES
        .iter()
        .flat_map(|probe| probe.describe(is_final))
        .collect();
    // Giving a capacity to a space that an adapter measures makes an empty one of the same name.
    let is_measured = |name: &str| {
        meters::all()
            .any(|meter| meter.spec.class != Class::Custom && meter.spec.space.is_named(name))
    };
    spaces.retain(
        |Description {
             summary, meters, ..
         }| {
            summary.class != Class::Custom || !meters.is_empty() || !is_measured(&summary.name)
        },
    );
    // Probes come in no set order, and the host's allocators have one each.
    spaces.sort_by_cached_key(|Description { summary, .. }| {
        (
            summary.class,
            (summary.class == Class::Host).then(|| summary.name.clone()),
        )
    });
    for (space, bytes) in CAPACITIES.lock().iter() {
        let named = spaces.iter_mut().filter(|other| other.summary.is(*space));
        named.for_each(|other| other.summary.capacity_bytes = Some(*bytes));
    }
    spaces
}

/// As far as they can tell themselves.
pub(crate) fn describe_exact_meters() -> Vec<Description> {
    let exact = meters::all().filter(|meter| meter.is_active() && meter.is_exact());
    exact.map(Description::of).collect()
}

/// Call it as internal work.
pub(crate) fn set_capacity(space: Space, bytes: u64) {
    let mut given = CAPACITIES.lock();
    given.retain(|(other, _)| *other != space);
    given.push((space, bytes));
}

pub(crate) fn limits() -> impl Iterator<Item = &'static str> {
    let refused =
        meters::any_refused().then_some("There were too many spaces; the latest are not measured.");
    refused
        .into_iter()
        .chain(sampler::limit())
        .chain(PROBES.iter().flat_map(Probe::limits))
}
