//! When the polled sources are read: at scope edges, in the background and for a summary.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use super::meters::Fresh;
use super::{backtrace, clock, cuda, custom, host, sampler, trends};

/// How often scope edges look for something new to measure, in ticks. Loading a library takes
/// longer than this, so the first scope that uses a GPU is never missed.
const LOOK_INTERVAL: u64 = 50_000;

/// How often the reconciliation terms are read, in ticks; less often if that would take more than
/// one part in `TREND_TIME_SHARE` of the time, since `malloc` stands still meanwhile.
const TREND_INTERVAL: u64 = 250_000_000;
const TREND_TIME_SHARE: u64 = 300;

static NEXT_TREND: AtomicU64 = AtomicU64::new(0);
static NEXT_LOOK: AtomicU64 = AtomicU64::new(0);
/// Whether some source must be read at every edge.
static AT_EVERY_EDGE: AtomicBool = AtomicBool::new(false);

/// A scope's entry or exit.
#[derive(Clone, Copy)]
pub(crate) struct Edge {
    pub ticks: u64,
    pub fresh: Fresh,
}

/// Reads what must be read at a scope's edge. Call it untracked, and with no lock held.
#[inline]
pub(crate) fn at_edge() -> Edge {
    let ticks = clock::now();
    if ticks < NEXT_LOOK.load(Relaxed) && !AT_EVERY_EDGE.load(Relaxed) {
        return Edge {
            ticks,
            fresh: Fresh::default(),
        };
    }
    poll_at_edge(ticks)
}

#[cold]
#[inline(never)]
fn poll_at_edge(ticks: u64) -> Edge {
    if ticks >= NEXT_LOOK.load(Relaxed) {
        start();
        // Only now, so that no other thread passes an edge on the strength of an unfinished look.
        NEXT_LOOK.store(ticks + LOOK_INTERVAL, Relaxed);
    }
    let mut fresh = Fresh::default();
    if AT_EVERY_EDGE.load(Relaxed) {
        host::at_edge(&mut fresh);
        cuda::at_edge(&mut fresh);
        custom::sample(&mut fresh);
    }
    Edge {
        ticks: clock::now(),
        fresh,
    }
}

/// Starts measuring whatever can be measured now.
pub(crate) fn start() {
    backtrace::configure();
    sampler::start(in_background);
    cuda::look_for_driver_at_edge();
    refresh_edge_duty();
}

/// Decides again whether edges must read anything. Two threads may race to store different
/// answers; the next look puts that right.
pub(crate) fn refresh_edge_duty() {
    let needed = host::needs_edges() || cuda::needs_edges() || custom::needs_edges();
    if AT_EVERY_EDGE.load(Relaxed) != needed {
        AT_EVERY_EDGE.store(needed, Relaxed);
    }
}

fn in_background() {
    host::sample();
    cuda::in_background();
    custom::sample(&mut Fresh::default());
    let started = clock::now();
    if started >= NEXT_TREND.load(Relaxed) {
        host::sample_terms();
        trends::record(&super::describe());
        let cost = clock::now().saturating_sub(started);
        NEXT_TREND.store(
            started + TREND_INTERVAL.max(cost * TREND_TIME_SHARE),
            Relaxed,
        );
    } else if host::has_outgrown_its_samples() {
        host::sample_terms();
    }
}

/// Reads every source.
pub(crate) fn everything() -> Edge {
    let mut fresh = Fresh::default();
    host::read_now(&mut fresh);
    host::sample_terms();
    cuda::look_for_driver();
    cuda::read_now(&mut fresh);
    custom::sample(&mut fresh);
    refresh_edge_duty();
    Edge {
        ticks: clock::now(),
        fresh,
    }
}
