//! A source's level for the whole process, with its history, its blocks and their holders.
//!
//! A meter's locks are taken in this order: its log of blocks, its segments, its readings, its log of
//! levels, its ledgers, its past. A shard of the block table comes after a ledger.

pub(crate) mod block_log;
pub(crate) mod blocks;
mod exact;
mod history;
pub(crate) mod host_blocks;
pub(crate) mod idle;
mod ledger;
mod level;
pub(crate) mod live;
pub(crate) mod lives;
pub(crate) mod meters;
mod polled;
pub(crate) mod probes;
mod revision;
pub(crate) mod sampler;
pub(crate) mod sampling;
pub(crate) mod scan;
mod segments;
pub(crate) mod series;
pub(crate) mod stacks;
#[cfg(test)]
pub(crate) mod tests;
pub(crate) mod trends;
pub(crate) mod work;

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64};

pub(crate) use exact::{Held, Step};
pub(crate) use ledger::{Holder, Holding, Origin, OriginKey};
pub(crate) use level::Highs;
pub(crate) use polled::Reading;
pub(crate) use revision::Revision;

use self::block_log::BlockLog;
use self::blocks::{Addresses, Block};
use self::exact::Stripes;
use self::level::{Level, State};
use self::live::LiveSection;
use self::segments::Segments;
use self::series::Series;
use crate::base::{Lock, TallyKind, clock};
use crate::record::block_history::Placement;
use crate::record::{Class, Precision, Space, SpaceSummary};

/// All that the rest of the profiler knows of a source.
#[derive(Clone, Copy)]
pub(crate) struct Spec {
    pub space: Space,
    pub class: Class,
    /// `Exact` sources tell of every allocation; the others are polled.
    pub precision: Precision,
    /// How it is measured, for the report.
    pub method: &'static str,
    /// The space that it is a part of, and is never added to.
    pub within: Option<Space>,
    /// Whether there was nothing to measure before it was registered.
    pub starts_empty: bool,
    /// Where threads count its small blocks, if it records only large ones.
    pub tally: Option<TallyKind>,
    /// Those of its blocks, if it shares them with other sources.
    pub addresses: Option<Addresses>,
    /// What it is called, if it is an allocator that caches the memory of the space it is within.
    pub cache: Option<Cache>,
    /// Where one of its blocks lies, which it may tell from the block's note.
    pub placement: fn(&Block) -> Placement,
    /// Whether the program knows its blocks by the same addresses, so that a scan can find them.
    #[cfg_attr(not(has_unwinder), allow(dead_code, reason = "only the scan asks"))]
    pub has_pointers: bool,
}

#[derive(Clone, Copy)]
pub(crate) struct Cache {
    /// Its terms in a reconciliation are `{key}_live` and `{key}_cache`.
    pub key: &'static str,
    pub owner: &'static str,
    /// The file that has its code. It tries again when it is refused, and tells of a failure itself.
    pub library: &'static str,
}

impl Spec {
    pub const fn new(
        space: Space,
        class: Class,
        precision: Precision,
        method: &'static str,
    ) -> Self {
        Self {
            space,
            class,
            precision,
            method,
            within: None,
            starts_empty: true,
            tally: None,
            addresses: None,
            cache: None,
            placement: |_| Placement::InReserve,
            has_pointers: true,
        }
    }

    /// Whether it tells of every block, at its address in a device's memory.
    #[inline]
    fn is_on_device(&self) -> bool {
        self.precision == Precision::Exact && matches!(self.class, Class::Device | Class::Cache)
    }
}

/// A moment, from which a meter can later say how high it has been.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Mark {
    pub sequence: u64,
    pub level: i64,
    /// Whether the level was read at that moment, rather than some time before.
    pub fresh: bool,
    /// How far the thread could rise from there without the meter's knowing.
    pub credit: u32,
}

/// One source's level. A space may have several sources, as a GPU has.
pub(crate) struct Meter {
    pub index: usize,
    pub spec: Spec,
    /// Whether scopes record it.
    active: AtomicBool,
    level: Level,
    stripes: Stripes,
    /// Polled levels, by sequence number. The lock keeps readings in order.
    readings: Lock<Vec<i64>>,
    series: Series,
    block_log: Lock<BlockLog>,
    segments: Lock<Segments>,
    /// Negative until it is known.
    reserved: AtomicI64,
    pub failures: AtomicU64,
    /// The work clock at the first of them since the last reset, or `u64::MAX`.
    pub failed_at: AtomicU64,
    /// The clock's ticks when a block first went uncounted for want of memory, or `u64::MAX`.
    pub dropped_at: AtomicU64,
    /// Where the global profiler was last reset.
    reset_sequence: AtomicU64,
}

impl Meter {
    pub const fn new(index: usize, spec: Spec) -> Self {
        Self {
            index,
            spec,
            active: AtomicBool::new(false),
            level: Level::new(),
            stripes: Stripes::new(),
            readings: Lock::new(Vec::new()),
            series: Series::new(),
            block_log: Lock::new(BlockLog::new()),
            segments: Lock::new(Segments::new()),
            reserved: AtomicI64::new(-1),
            failures: AtomicU64::new(0),
            failed_at: AtomicU64::new(u64::MAX),
            dropped_at: AtomicU64::new(u64::MAX),
            reset_sequence: AtomicU64::new(0),
        }
    }

    #[inline]
    pub fn is_exact(&self) -> bool {
        self.spec.precision == Precision::Exact
    }

    #[inline]
    pub fn is_active(&self) -> bool {
        self.active.load(Relaxed)
    }

    pub fn set_active(&self, active: bool) {
        if self.is_active() != active {
            self.active.store(active, Relaxed);
            revision::renew();
        }
    }

    #[inline]
    pub fn level(&self) -> i64 {
        self.level.latest().1 - self.spec.tally.map_or(0, |_| self.stripes.credit())
    }

    /// The highest level since the last reset. Its sequence number is 0 if it was there already.
    pub fn peak(&self) -> State {
        let peak = self.level.peak();
        let sequence = self.if_since_reset(peak.sequence);
        State { sequence, ..peak }
    }

    fn if_since_reset(&self, sequence: u64) -> u64 {
        if sequence > self.reset_sequence.load(Relaxed) {
            sequence
        } else {
            0
        }
    }

    /// The mark of a scope that is older than the meter.
    pub fn mark_of_origin(&self) -> Mark {
        Mark {
            sequence: 0,
            level: 0,
            fresh: self.spec.starts_empty,
            credit: 0,
        }
    }

    #[inline]
    pub fn mark(&self, fresh: bool) -> Mark {
        let (credit, (sequence, level)) = (self.stripes.own_credit(), self.level.mark());
        Mark {
            sequence,
            level: level.wrapping_sub(credit),
            fresh,
            credit: credit as u32,
        }
    }

    /// As `mark`, and quicker, for a polled meter: that has no credit, and marks each reading itself.
    #[inline]
    pub fn mark_polled(&self, fresh: bool) -> Mark {
        let (sequence, level) = self.level.latest();
        Mark {
            sequence,
            level,
            fresh,
            credit: 0,
        }
    }

    #[inline]
    pub fn has_changed_since(&self, mark: &Mark) -> bool {
        self.level.sequence() != mark.sequence
    }

    fn highs_after(&self, sequence: u64, level: i64) -> Highs {
        let highs = self.level.highs_after(sequence, level);
        let peak_sequence = self.if_since_reset(highs.peak_sequence);
        Highs {
            peak_sequence,
            ..highs
        }
    }

    /// The highest levels since `mark`, its own included.
    pub fn highs_since(&self, mark: &Mark) -> Highs {
        self.highs_after(mark.sequence, mark.level)
    }

    /// The highest levels since `mark`, which moves to now so that no high falls between.
    pub fn advance(&self, mark: &mut Mark) -> Highs {
        let old = std::mem::replace(mark, self.mark(true));
        self.highs_after(old.sequence, mark.level)
    }

    /// The highest levels since [`reset_peak`](Self::reset_peak).
    pub fn highs_since_reset(&self) -> Highs {
        let highs = self.highs_after(self.reset_sequence.load(Relaxed), self.peak().level);
        let reserved = highs.reserved.max(self.reserved());
        Highs { reserved, ..highs }
    }

    pub fn reset_peak(&self) {
        self.reset_sequence
            .store(self.restart_peak().sequence, Relaxed);
        self.failed_at.store(u64::MAX, Relaxed);
        self.series.clear();
        self.block_log.lock().restart();
    }

    /// Says that there was no memory to record a block, so that the figures are lower bounds.
    #[cold]
    pub fn note_dropped(&self) {
        self.dropped_at.fetch_min(clock::now(), Relaxed);
    }

    /// How far a scope's process peak may fall short because the history was thinned.
    pub fn shortfall(&self) -> u64 {
        self.level.shortfall()
    }

    pub fn reserved(&self) -> Option<u64> {
        self.reserved.load(Relaxed).try_into().ok()
    }

    /// Returns the most that has been reserved since the reading before.
    #[inline]
    fn note_reserved(&self, reserved: Option<Reading>) -> Option<u64> {
        let reserved = reserved?;
        self.reserved.store(reserved.now.cast_signed(), Relaxed);
        Some(reserved.high.max(reserved.now))
    }

    /// The meter's space, as far as the meter alone can tell.
    pub fn describe(&self) -> SpaceSummary {
        let (mut live, mut bytes, mut blocks) = (self.level(), 0u64, 0);
        for stripe in self.stripes.iter() {
            let ledger = stripe.ledger.lock();
            bytes = bytes.wrapping_add(ledger.allocated_bytes);
            blocks += ledger.allocations;
        }
        // The level lags threads' tallies, and the ledgers have no small blocks.
        if let Some(totals) = self.spec.tally.map(crate::base::tallies::totals) {
            (live, bytes, blocks) = (totals.net(), totals.allocated, totals.allocations);
        }
        let if_exact = |count| self.is_exact().then_some(count);
        SpaceSummary {
            name: self.spec.space.to_string(),
            class: self.spec.class,
            precision: self.spec.precision,
            method: Some(self.spec.method.into()),
            within: self.spec.within.map(|outer| outer.to_string()),
            live_bytes: Some(live.max(0).unsigned_abs()),
            peak_error_bytes: self
                .spec
                .tally
                .map(crate::base::tallies::most_unpublished_bytes),
            reserved_bytes: self.reserved(),
            allocated_bytes: if_exact(bytes),
            allocations: if_exact(blocks),
            failed_allocations: if_exact(self.failures.load(Relaxed)),
            ..SpaceSummary::default()
        }
    }

    /// Shows what is older than the live section.
    pub fn show_in(&self, section: LiveSection) {
        self.stripes
            .iter()
            .for_each(|stripe| stripe.ledger.lock().show_in(section));
        self.show_level_in(section);
    }

    fn show_level_in(&self, section: LiveSection) {
        let Spec {
            space, precision, ..
        } = self.spec;
        let precision = if self.is_active() {
            precision
        } else {
            Precision::Unavailable
        };
        // Another thread may show a newer level first, which this one would then overwrite.
        let mut shown = None;
        while shown.replace(self.level.sequence()) != shown {
            let (level, peak) = (self.level.latest().1, self.peak().level);
            section.set_level(self.index, || space.to_string(), precision, level, peak);
            section.set_peak_sequence(self.index, self.level.peak().sequence);
            std::sync::atomic::fence(std::sync::atomic::Ordering::SeqCst);
        }
    }

    fn keep_for_fork(&self, walk: &mut crate::base::fork::Walk) {
        walk.keep(&self.block_log);
        walk.keep(&self.segments);
        walk.keep(&self.readings);
        walk.keep(&self.series.log);
        walk.keep(&self.stripes.adding);
        self.stripes
            .iter()
            .for_each(|stripe| _ = walk.keep(&stripe.ledger));
        walk.keep(&self.level.past);
    }
}
