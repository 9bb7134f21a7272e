//! One thread's counters.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI64, AtomicU8, AtomicU64};

use super::Flow;

/// How far a thread's level may move either way before it is added to the process's level.
pub const MAX_DRIFT_BYTES: i64 = 32 * 1024;

/// One thread's counters.
///
/// Only that thread writes them, with plain loads and stores; they are atomic so that a summary
/// can read them. The alignment keeps two threads off one pair of cache lines.
#[derive(Default)]
#[repr(C, align(128))]
pub struct Tally {
    allocated: AtomicU64,
    freed: AtomicU64,
    allocations: AtomicU64,
    /// The highest level since the last cut.
    high: AtomicI64,
    /// The level at the last publication, less and plus the allowed drift.
    floor: AtomicI64,
    ceiling: AtomicI64,
    /// The block that takes `allocated` beyond this is sampled.
    next_sample: AtomicU64,
    /// The highest level at any publication.
    highest_ever: AtomicI64,
    cut_allocated: AtomicU64,
    cut_freed: AtomicU64,
    cut_allocations: AtomicU64,
    pub sampler: Sampler,
}

/// What `meter::sampling` keeps for a thread.
#[derive(Default)]
pub struct Sampler {
    pub seed: AtomicU64,
    /// From this size a block is sure to be sampled.
    pub certain_bytes: AtomicU64,
    /// The next sample was drawn at a mean distance of 2 to this power.
    pub interval_bits: AtomicU8,
}

/// Reads a counter on its own thread. Unlike an atomic load, this folds into other instructions.
#[inline(always)]
fn own(counter: &AtomicU64) -> u64 {
    // SAFETY: only this thread writes the counter, and reads do not race with reads.
    unsafe { *counter.as_ptr() }
}

#[inline(always)]
fn own_level(level: &AtomicI64) -> i64 {
    // SAFETY: as in `own`.
    unsafe { *level.as_ptr() }
}

#[inline(always)]
fn add(counter: &AtomicU64, amount: u64) -> u64 {
    let sum = own(counter).wrapping_add(amount);
    counter.store(sum, Relaxed);
    sum
}

impl Tally {
    pub(crate) fn new() -> Self {
        let tally = Self::default();
        tally.clear();
        tally
    }

    /// Counts an allocation. True when the drift is due to be published, or a sample to be taken.
    #[inline(always)]
    pub(crate) fn count_alloc(&self, bytes: u64) -> bool {
        self.allocations
            .store(self.allocations.load(Relaxed).wrapping_add(1), Relaxed);
        let allocated = add(&self.allocated, bytes);
        let level = allocated.wrapping_sub(own(&self.freed)).cast_signed();
        // Without a branch, which a real program's ups and downs would make hard to predict.
        self.high.store(level.max(own_level(&self.high)), Relaxed);
        level > own_level(&self.ceiling) || allocated > own(&self.next_sample)
    }

    pub(crate) fn is_drift_due(&self) -> bool {
        self.drift().abs() > MAX_DRIFT_BYTES
    }

    #[inline(always)]
    pub(crate) fn is_sample_due(&self) -> bool {
        own(&self.allocated) > own(&self.next_sample)
    }

    /// Has the block that ends beyond so many more bytes sampled.
    pub(crate) fn sample_after(&self, bytes: u64) {
        self.next_sample
            .store(own(&self.allocated).saturating_add(bytes), Relaxed);
    }

    pub(crate) fn postpone_sample(&self, bytes: u64) {
        add(&self.next_sample, bytes);
    }

    /// Counts a free. True when the drift is due to be published.
    #[inline(always)]
    pub(crate) fn count_free(&self, bytes: u64) -> bool {
        let freed = add(&self.freed, bytes);
        own(&self.allocated).wrapping_sub(freed).cast_signed() < own_level(&self.floor)
    }

    #[inline]
    fn level(&self) -> i64 {
        self.allocated
            .load(Relaxed)
            .wrapping_sub(self.freed.load(Relaxed))
            .cast_signed()
    }

    /// How far the level has moved since it was last published.
    #[inline]
    pub fn drift(&self) -> i64 {
        self.level()
            .wrapping_sub(self.floor.load(Relaxed))
            .wrapping_sub(MAX_DRIFT_BYTES)
    }

    /// Returns the drift and starts it again from zero. For the tally's own thread only.
    #[inline]
    pub(crate) fn take_drift(&self) -> i64 {
        let level = own(&self.allocated)
            .wrapping_sub(own(&self.freed))
            .cast_signed();
        let drift = level
            .wrapping_sub(own_level(&self.floor))
            .wrapping_sub(MAX_DRIFT_BYTES);
        self.highest_ever.store(
            own_level(&self.highest_ever).max(own_level(&self.high)),
            Relaxed,
        );
        self.floor
            .store(level.wrapping_sub(MAX_DRIFT_BYTES), Relaxed);
        self.ceiling
            .store(level.wrapping_add(MAX_DRIFT_BYTES), Relaxed);
        drift
    }

    /// What the thread has done since the last [`cut`](crate::base::cut).
    #[inline]
    pub fn since_cut(&self) -> Flow {
        let (allocated, freed) = (
            self.cut_allocated.load(Relaxed),
            self.cut_freed.load(Relaxed),
        );
        Flow {
            allocated: self.allocated.load(Relaxed).wrapping_sub(allocated),
            freed: self.freed.load(Relaxed).wrapping_sub(freed),
            allocations: self
                .allocations
                .load(Relaxed)
                .wrapping_sub(self.cut_allocations.load(Relaxed)),
            peak: self
                .high
                .load(Relaxed)
                .wrapping_sub(allocated.wrapping_sub(freed).cast_signed())
                .max(0),
        }
    }

    /// Returns what the thread has done since the last cut, and starts a new stretch. For the
    /// tally's own thread only.
    #[inline]
    pub(crate) fn cut(&self) -> Flow {
        let flow = self.since_cut();
        self.cut_allocated.store(own(&self.allocated), Relaxed);
        self.cut_freed.store(own(&self.freed), Relaxed);
        self.cut_allocations.store(own(&self.allocations), Relaxed);
        self.high.store(self.level(), Relaxed);
        flow
    }

    /// Whether anything has happened since the last cut. For the tally's own thread only.
    #[inline(always)]
    pub(crate) fn has_moved(&self) -> bool {
        (own(&self.allocations) ^ own(&self.cut_allocations))
            | (own(&self.freed) ^ own(&self.cut_freed))
            != 0
    }

    /// Everything that the thread has done. The peak may be short by twice the drift.
    pub(crate) fn totals(&self) -> Flow {
        Flow {
            freed: self.freed.load(Relaxed),
            allocated: self.allocated.load(Relaxed),
            allocations: self.allocations.load(Relaxed),
            peak: self.highest_ever.load(Relaxed).max(self.high.load(Relaxed)),
        }
    }

    /// Makes the tally as new, for another thread.
    pub(crate) fn clear(&self) {
        for counter in [&self.allocated, &self.freed, &self.allocations] {
            counter.store(0, Relaxed);
        }
        for counter in [&self.cut_allocated, &self.cut_freed, &self.cut_allocations] {
            counter.store(0, Relaxed);
        }
        self.next_sample.store(u64::MAX, Relaxed);
        self.sampler.certain_bytes.store(u64::MAX, Relaxed);
        self.high.store(0, Relaxed);
        self.highest_ever.store(0, Relaxed);
        self.floor.store(-MAX_DRIFT_BYTES, Relaxed);
        self.ceiling.store(MAX_DRIFT_BYTES, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counts_run_past_32_bits() {
        let tally = Tally::new();
        tally.allocations.store(u64::from(u32::MAX), Relaxed);
        for _ in 0..3 {
            tally.count_alloc(5 << 30);
            tally.count_free(5 << 30);
        }
        let flow = tally.cut();
        assert_eq!(flow.allocations, (1 << 32) + 2);
        assert_eq!(
            (flow.allocated, flow.peak, flow.net()),
            (15 << 30, 5 << 30, 0)
        );
    }

    #[test]
    fn drift_is_due_again_below_an_earlier_peak() {
        let tally = Tally::new();
        assert!(tally.count_alloc(1 << 20));
        assert_eq!(tally.take_drift(), 1 << 20);
        assert!(tally.count_free(1 << 20));
        assert_eq!(tally.take_drift(), -(1 << 20));
        assert!(!tally.count_alloc(32 * 1024));
        assert!(tally.count_alloc(1));
        assert_eq!(tally.cut().peak, 1 << 20);
        assert_eq!(tally.cut(), Flow::default());
    }

    #[test]
    fn drift_is_due_just_past_32_kib_either_way_from_the_last_publication() {
        for start in [0, 1 << 20] {
            let tally = Tally::new();
            tally.count_alloc(start);
            tally.take_drift();
            assert!(!tally.count_alloc(32 * 1024) && tally.count_alloc(1));
            assert!(!tally.count_free(64 * 1024 + 1) && tally.count_free(1));
            assert_eq!(tally.drift(), -32 * 1024 - 1);
        }
    }

    #[test]
    fn a_threads_peak_outlasts_cuts() {
        let tally = Tally::new();
        tally.count_alloc(100);
        assert_eq!(tally.totals().peak, 100);
        tally.count_alloc(1 << 20);
        tally.take_drift();
        tally.count_free(1 << 20);
        tally.cut();
        tally.take_drift();
        assert_eq!(tally.totals().peak, (1 << 20) + 100);
    }

    #[test]
    fn a_cleared_tally_has_nothing_of_its_last_thread() {
        let tally = Tally::new();
        tally.count_alloc(1 << 20);
        tally.count_free(10);
        tally.cut();
        tally.take_drift();
        tally.clear();
        assert_eq!([tally.totals(), tally.since_cut()], [Flow::default(); 2]);
        assert_eq!(tally.drift(), 0);
        assert!(!tally.count_alloc(32 * 1024) && tally.count_alloc(1));
    }

    #[test]
    fn a_tally_has_moved_only_if_something_happened_since_the_cut() {
        let tally = Tally::new();
        for (allocations, freed) in [(1, 0), (0, 1), (1, 1), (0, 0), (2, 2)] {
            (0..allocations).for_each(|_| _ = tally.count_alloc(1));
            tally.count_free(freed);
            assert_eq!(tally.has_moved(), allocations + freed > 0);
            assert_eq!(tally.cut().is_empty(), allocations + freed == 0);
        }
    }
}
