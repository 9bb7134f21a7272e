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

use super::blocks::{Addresses, Block};
use super::meters::{self, BLOCKS, MAX_METERS};
use super::{Holder, Meter, work};
use crate::base::system::KeepErrno;
use crate::base::{Lock, Registered, clock, fork};
use crate::record::block_graph::BlockGraph;
use crate::record::stack::StackId;

/// The note of a host block whose type has no room for a pointer.
pub(crate) const HOLDS_NUMBERS: u64 = 1;

/// The address and size of each static of the profiler's in which a scan would find pointers that keep nothing.
pub(crate) static UNREAD: Registered<(usize, usize)> = Registered::new();

/// Lists a static that has blocks' addresses, or that is given values whose padding may have.
macro_rules! leave_unread {
    ($static:path) => {
        $crate::base::register!(
            $crate::meter::scan::UNREAD,
            ((&raw const $static).addr(), size_of_val(&$static))
        );
    };
}
pub(crate) use leave_unread;

leave_unread!(BLOCKS);
leave_unread!(super::segments::SORTED);

/// Working on more takes enough memory to show in RSS.
pub(crate) const MANY_BLOCKS: usize = 50_000;

const LEAST_LEVEL: i64 = 256 << 10;
const LEAST_WORK: u64 = 64 << 10;
/// Scans that are not due may take one part in so many of the run, after an allowance.
const SHARE_OF_TIME: u64 = 16;
const FREE_TICKS: u64 = 1 << 30;
const FIRST_TIMED_TICKS: u64 = 1 << 26;

/// The level of each meter at its highest scan.
static SCANNED_LEVELS: [AtomicI64; MAX_METERS] = [const { AtomicI64::new(0) }; _];
static LATEST_TICKS: AtomicU64 = AtomicU64::new(0);
/// The work clock when old blocks last caused a scan.
static WORK_AT_FALL: AtomicU64 = AtomicU64::new(0);
static SPENT_TICKS: AtomicU64 = AtomicU64::new(0);
/// Those scans have a share of their own, since the last of them is the one that matters.
static SPENT_TICKS_AT_FALLS: AtomicU64 = AtomicU64::new(0);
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
    /// The last before a fall, and the last before `main` ended. They have a leak that an earlier
    /// peak stands above.
    pub latest: [Option<Arc<Scan>>; 2],
    /// Why one could not be made.
    pub obstacle: Option<&'static str>,
}

impl Scans {
    const NONE: Self = Self {
        highest: Vec::new(),
        latest: [None, None],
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

fn allowed_ticks() -> u64 {
    FREE_TICKS + clock::now() / SHARE_OF_TIME
}

fn has_time(shares: u64) -> bool {
    SPENT_TICKS.load(Relaxed) < shares * allowed_ticks()
}

/// When old blocks start to go, it is the last moment to see the container that is being dropped.
fn is_fall(freeing: Block) -> bool {
    let work = work::now();
    let has_worked = work.saturating_sub(WORK_AT_FALL.load(Relaxed)) > LEAST_WORK.max(work / 64);
    has_worked && freeing.birth < work / 2 && SPENT_TICKS_AT_FALLS.load(Relaxed) < allowed_ticks()
}

/// `freeing` is a block that is about to go.
fn is_due(freeing: Option<Block>) -> bool {
    let is_due_for = |meter: &Meter| {
        let level = meter.level.latest().1;
        let scanned = SCANNED_LEVELS[meter.index].load(Relaxed);
        let freeing = freeing.filter(|it| usize::from(it.meter) == meter.index);
        let next = level - freeing.map_or(0, |it| it.bytes.cast_signed());
        let is_falling = || next + level / 64 <= meter.level.peak().level;
        level > LEAST_LEVEL
            && level - scanned > scanned / 16
            && (level - scanned > scanned / 4 || is_falling() && has_time(1))
    };
    let latest = LATEST_TICKS.load(Relaxed);
    exact_meters().any(is_due_for)
        || clock::now() > FIRST_TIMED_TICKS.max(latest + latest / 4) && has_time(1)
}

/// Comes before a call is recorded: waits for a scan that is under way, or makes one that is due.
/// Call it as internal work, with no lock held.
#[inline(never)]
pub(crate) fn attend(freeing: Option<(Addresses, u64)>) {
    let _errno = KeepErrno::new();
    system::wait_for_scan();
    let find = |(addresses, address)| BLOCKS.visit(addresses, address, |block| *block);
    let freeing = freeing.and_then(find);
    if freeing.is_some_and(is_fall) {
        let started = clock::now();
        WORK_AT_FALL.store(work::now(), Relaxed);
        take(Occasion::Running);
        SPENT_TICKS_AT_FALLS.fetch_add(clock::now().saturating_sub(started), Relaxed);
    } else if is_due(freeing) {
        take(Occasion::Running);
    }
}

/// A program that tries again and again gets only its share of time. Call it as internal work.
pub(crate) fn after_failure(meter: &Meter) {
    let scanned = SCANNED_LEVELS[meter.index].load(Relaxed);
    if has_time(2) || meter.level() - scanned > scanned / 32 {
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
        let has_fallen =
            |old: &Arc<Scan>| meters::all().any(|it| scan.bytes_in(it) < old.bytes_in(it) / 2);
        let [before_fall, last] = std::mem::take(&mut scans.latest);
        let is_smaller = |old: &Arc<Scan>| scan.graph.len() < old.graph.len() / 10 * 9;
        scans.latest = [
            last.filter(|it| has_fallen(it) || is_smaller(it))
                .or(before_fall),
            Some(scan),
        ];
    }
    let _older = std::mem::replace(&mut *KEPT.lock(), scans);
}
