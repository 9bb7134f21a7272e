//! Scans of the live blocks for pointers: when they are made, and which are kept.
//!
//! All of it is only for the mode in which [keepers](crate::base::keepers) are wanted.

#[cfg_attr(has_unwinder, path = "linux/mod.rs")]
#[cfg_attr(not(has_unwinder), path = "absent.rs")]
mod system;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI64, AtomicU64};

pub(crate) use system::{Moving, clear_dead_stack, clear_new};

use super::blocks::Addresses;
use super::meters::{self, BLOCKS, MAX_METERS};
use super::{Holder, Meter};
use crate::base::system::KeepErrno;
use crate::base::{Lock, clock, fork, internal, local};
use crate::record::block_graph::BlockGraph;
use crate::record::stack::StackId;

/// The note of a host block whose type has no room for a pointer.
pub(crate) const HOLDS_NUMBERS: u64 = 1;

/// Working on more takes enough memory to show in RSS.
pub(crate) const MANY_BLOCKS: usize = 50_000;

const LEAST_LEVEL: i64 = 256 << 10;
/// Scans that are not due may take one part in so many of the run, after an allowance.
const SHARE_OF_TIME: u64 = 10;
const FREE_TICKS: u64 = 1 << 30;
const FIRST_TIMED_TICKS: u64 = 1 << 26;

/// The level of each meter at its highest scan.
static SCANNED_LEVELS: [AtomicI64; MAX_METERS] = [const { AtomicI64::new(0) }; _];
static LATEST_TICKS: AtomicU64 = AtomicU64::new(0);
static SPENT_TICKS: AtomicU64 = AtomicU64::new(0);
static KEPT: Lock<Scans> = Lock::new(Scans::NONE);

fork::keep!(Lists, KEPT);

pub(crate) struct Scan {
    pub graph: BlockGraph,
    pub origins: Vec<Origin>,
    pub took_ticks: u64,
}

/// The blocks of one row of a ledger.
#[derive(Clone)]
pub(crate) struct Origin {
    pub meter: &'static Meter,
    pub holder: Option<Arc<Holder>>,
    pub stack: Option<StackId>,
    pub bytes: u64,
    /// Whether a thread moved pointers to them during the scan.
    pub is_unsteady: bool,
}

impl Scan {
    pub fn bytes_in(&self, meter: &Meter) -> u64 {
        let own = self
            .origins
            .iter()
            .filter(|it| it.meter.index == meter.index);
        own.map(|it| it.bytes).fold(0, u64::saturating_add)
    }
}

#[derive(Clone)]
pub(crate) struct Scans {
    /// By meter.
    pub highest: Vec<Option<Arc<Scan>>>,
    /// The last from before `main` ended, which has a leak that an earlier peak stands above.
    pub latest: Option<Arc<Scan>>,
    /// Why one could not be made.
    pub obstacle: Option<&'static str>,
}

impl Scans {
    const NONE: Self = Self {
        highest: Vec::new(),
        latest: None,
        obstacle: None,
    };
}

/// Call it as internal work.
pub(crate) fn kept() -> Scans {
    KEPT.lock().clone()
}

/// Call it as internal work.
pub(crate) fn forget() {
    SCANNED_LEVELS.iter().for_each(|it| it.store(0, Relaxed));
    let _scans = std::mem::replace(&mut *KEPT.lock(), Scans::NONE);
}

fn exact_meters() -> impl Iterator<Item = &'static Meter> {
    meters::all().filter(|meter| meter.is_exact())
}

fn has_time() -> bool {
    SPENT_TICKS.load(Relaxed) < FREE_TICKS + clock::now() / SHARE_OF_TIME
}

/// The start of a fall is the last moment to see a container that is being dropped.
fn is_due(freeing_in: impl Fn(&Meter) -> u64) -> bool {
    let is_due_for = |meter: &Meter| {
        let (level, scanned) = (
            meter.level.latest().1,
            SCANNED_LEVELS[meter.index].load(Relaxed),
        );
        let freeing = freeing_in(meter).cast_signed();
        let is_falling = || level - freeing + level / 64 <= meter.level.peak().level;
        level > LEAST_LEVEL
            && level - scanned > scanned / 32
            && (level - scanned > scanned / 4 || is_falling() && has_time())
    };
    let latest = LATEST_TICKS.load(Relaxed);
    exact_meters().any(is_due_for)
        || clock::now() > FIRST_TIMED_TICKS.max(latest + latest / 4) && has_time()
}

/// Comes before a host allocator's call is recorded: waits for a scan that is under way, or makes
/// one that is due. Returns whether the call is the program's.
#[inline(never)]
pub(crate) fn attend(freeing: usize) -> bool {
    if local::is_internal() || fork::is_torn() {
        return false;
    }
    let _errno = KeepErrno::new();
    system::wait_for_scan();
    let _own = internal();
    if is_due(|meter| meter.spec.tally.map_or(0, |_| freeing as u64)) {
        take(Occasion::Running);
    }
    true
}

/// The same before any other source frees a block. Call it as internal work.
#[cold]
pub(crate) fn attend_to_free(addresses: Addresses, address: u64) {
    let _errno = KeepErrno::new();
    system::wait_for_scan();
    let block = BLOCKS.visit(addresses, address, |it| (usize::from(it.meter), it.bytes));
    if is_due(|meter| block.filter(|it| it.0 == meter.index).map_or(0, |it| it.1)) {
        take(Occasion::Running);
    }
}

/// A program that tries again and again gets only its share of time. Call it as internal work.
pub(crate) fn after_failure(meter: &Meter) {
    let scanned = SCANNED_LEVELS[meter.index].load(Relaxed);
    if has_time() || meter.level() - scanned > scanned / 32 {
        take(Occasion::Running);
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Occasion {
    Running,
    Exit,
}

/// Scans now, or waits for the scan that another thread is making. Call it as internal work, with no lock held.
#[inline(never)]
pub(crate) fn take(occasion: Occasion) {
    system::scan(|scan| {
        for meter in exact_meters() {
            SCANNED_LEVELS[meter.index].fetch_max(meter.level.latest().1, Relaxed);
        }
        let started = clock::now();
        let outcome = scan();
        let took_ticks = clock::now().saturating_sub(started);
        LATEST_TICKS.store(started + took_ticks, Relaxed);
        SPENT_TICKS.fetch_add(took_ticks, Relaxed);
        match outcome {
            Ok(scan) => keep(Scan { took_ticks, ..scan }, occasion),
            Err(obstacle) => KEPT.lock().obstacle = Some(obstacle),
        }
    });
}

fn keep(scan: Scan, occasion: Occasion) {
    let (scan, mut scans) = (Arc::new(scan), kept());
    scans.highest.resize(meters::all().count(), None);
    for (meter, highest) in meters::all().zip(&mut scans.highest) {
        let before = highest.as_ref().map_or(0, |it| it.bytes_in(meter));
        if scan.bytes_in(meter) >= before.max(1) {
            *highest = Some(scan.clone());
        }
    }
    if occasion == Occasion::Running {
        scans.latest = Some(scan);
    }
    let _older = std::mem::replace(&mut *KEPT.lock(), scans);
}
