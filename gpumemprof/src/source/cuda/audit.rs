//! Checking that the hooks see everything that the pool counts.
//!
//! The pool may count more than was asked for, by rounding, and for longer, by freeing only when a
//! stream gets there. So the hooks keep a ceiling: the most that the pool could count if they had
//! seen everything. A pool above its ceiling holds memory that they missed.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use rustc_hash::FxHashMap;

use super::calibration::COARSEST_STEP;
use super::driver::PoolId;
use crate::meter::Reading;

/// In coarsest steps, so that no sum of requests overflows it.
static IN_FLIGHT: AtomicU64 = AtomicU64::new(0);

/// A hook that has called the driver and not yet told the audit.
pub(crate) struct InFlight(u64);

impl InFlight {
    #[inline]
    pub fn start(bytes: u64) -> Self {
        let steps = Self::steps(bytes);
        IN_FLIGHT.fetch_add(steps, SeqCst);
        Self(steps)
    }

    #[inline]
    fn steps(bytes: u64) -> u64 {
        bytes / COARSEST_STEP + 1
    }

    /// The most by which the pools and the audits can differ for that reason.
    #[inline]
    pub(super) fn bytes() -> u64 {
        IN_FLIGHT.load(SeqCst).saturating_mul(COARSEST_STEP)
    }
}

impl Drop for InFlight {
    #[inline]
    fn drop(&mut self) {
        IN_FLIGHT.fetch_sub(self.0, SeqCst);
    }
}

/// What the hooks have seen of each of one device's pools.
#[derive(Default)]
pub(crate) struct Audits {
    /// The pool of an allocation that names none, as last read.
    pub current: PoolId,
    pools: FxHashMap<PoolId, Audit>,
    pub(super) has_seen_any: bool,
}

impl Audits {
    #[inline]
    pub(super) fn of(&mut self, pool: PoolId) -> &mut Audit {
        self.pools.entry(pool).or_default()
    }

    /// Returns the block's pool.
    #[inline]
    pub fn allocated(&mut self, named: Option<PoolId>, bytes: u64, allowance: u64) -> PoolId {
        let pool = named.unwrap_or(self.current);
        self.has_seen_any = true;
        self.of(pool).allocated(bytes, allowance);
        pool
    }

    #[inline]
    pub fn freed(&mut self, pool: PoolId, bytes: u64, allowance: u64, is_prompt: bool) {
        let audit = self.of(pool);
        let own = InFlight::steps(bytes).saturating_mul(COARSEST_STEP);
        audit.allow_for(InFlight::bytes().saturating_sub(own));
        audit.freed(bytes, allowance, is_prompt);
    }

    /// A destroyed pool lingers until its last block is freed, so it is forgotten only after that.
    pub fn destroyed(&mut self, pool: PoolId) {
        self.pools.retain(|id, audit| {
            audit.is_destroyed |= *id == pool;
            !audit.is_destroyed || audit.live_bytes > 0
        });
    }

    /// Live bytes in the pools other than the current one.
    pub(super) fn live_elsewhere(&self) -> u64 {
        let others = self.pools.iter().filter(|(id, _)| **id != self.current);
        others.map(|(_, audit)| audit.live_bytes).sum()
    }

    pub fn awaits_frees(&mut self) -> bool {
        self.of(self.current).freed_allowance > 0
    }
}

#[derive(Default)]
pub(super) struct Audit {
    /// Live blocks, as requested.
    pub live_bytes: u64,
    /// The most that the pool could count for them.
    live_allowance: u64,
    /// The most that it could still count for freed blocks.
    freed_allowance: u64,
    /// The highest ceiling since the latest reading began, and in the time before that which the
    /// reading covers.
    recent_ceiling: u64,
    earlier_ceiling: u64,
    /// The pool's highest level in the readings that have not been judged.
    unjudged: u64,
    /// Live bytes when the latest reading began, and the allowances of what was freed since.
    live_before_reading: u64,
    freed_in_reading: u64,
    is_destroyed: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Verdict {
    Agrees,
    /// An allocation that is still in the driver may explain the excess.
    TooEarly,
    /// The pool held at least this much that the hooks did not see.
    Missed(u64),
}

impl Audit {
    #[inline]
    fn ceiling(&self) -> u64 {
        self.live_allowance.saturating_add(self.freed_allowance)
    }

    #[inline]
    fn allocated(&mut self, bytes: u64, allowance: u64) {
        self.live_bytes += bytes;
        self.live_allowance += allowance;
        self.recent_ceiling = self.recent_ceiling.max(self.ceiling());
    }

    #[inline]
    fn freed(&mut self, bytes: u64, allowance: u64, is_prompt: bool) {
        self.live_bytes -= bytes;
        self.live_allowance -= allowance;
        self.freed_in_reading = self.freed_in_reading.saturating_add(allowance);
        if !is_prompt {
            self.freed_allowance = self.freed_allowance.saturating_add(allowance);
        }
    }

    /// Call it before the ceiling falls: the pool may have held the blocks in flight on top of it.
    #[inline]
    fn allow_for(&mut self, in_flight: u64) {
        let ceiling = self.ceiling().saturating_add(in_flight);
        self.recent_ceiling = self.recent_ceiling.max(ceiling);
    }

    pub fn begin_reading(&mut self) {
        self.earlier_ceiling = self.earlier_ceiling.max(self.recent_ceiling);
        self.recent_ceiling = self.ceiling();
        (self.live_before_reading, self.freed_in_reading) = (self.live_bytes, 0);
    }

    /// `in_flight` is [`InFlight::bytes`], taken after the reading and before this audit's lock.
    pub fn judge(&mut self, used: Reading, in_flight: u64) -> Verdict {
        self.unjudged = self.unjudged.max(used.now).max(used.high);
        let highest_ceiling = self.earlier_ceiling.max(self.recent_ceiling);
        // The present level has no excuse in a peak that has passed.
        let excess = (self.unjudged.saturating_sub(highest_ceiling))
            .max(used.now.saturating_sub(self.recent_ceiling));
        if excess > in_flight {
            return Verdict::Missed(excess - in_flight);
        }
        self.allow_for(in_flight);
        let maybe_freed = self.freed_in_reading.saturating_add(in_flight);
        let surely_live = self.live_before_reading.saturating_sub(maybe_freed);
        let pending = used.now.saturating_sub(surely_live);
        let most = pending.saturating_add(self.freed_in_reading);
        self.freed_allowance = self.freed_allowance.min(most);
        if excess > 0 {
            return Verdict::TooEarly;
        }
        self.unjudged = 0;
        self.earlier_ceiling = 0;
        Verdict::Agrees
    }

    /// How much of the pool's level nothing that the hooks saw can explain.
    pub fn unexplained(&self, used: u64) -> u64 {
        used.saturating_sub(self.ceiling())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(audit: &mut Audit, now: u64, high: u64, in_flight: u64) -> Verdict {
        audit.begin_reading();
        audit.judge(Reading { now, high }, in_flight)
    }

    #[test]
    fn an_earlier_peak_does_not_hide_a_lasting_miss() {
        let mut audit = Audit::default();
        audit.allocated(1000, 1000);
        audit.freed(1000, 1000, true);
        assert_eq!(read(&mut audit, 100, 1000, 0), Verdict::Missed(100));
    }

    #[test]
    fn a_call_in_flight_excuses_only_its_own_size() {
        assert_eq!(read(&mut Audit::default(), 10, 10, 10), Verdict::TooEarly);
        assert_eq!(read(&mut Audit::default(), 90, 90, 10), Verdict::Missed(80));
    }

    #[test]
    fn a_free_may_overtake_an_allocation() {
        let mut audit = Audit::default();
        audit.allocated(100, 100);
        audit.allow_for(50);
        audit.freed(100, 100, true);
        audit.allocated(50, 50);
        assert_eq!(read(&mut audit, 50, 150, 0), Verdict::Agrees);
    }

    #[test]
    fn lagging_frees_are_written_off_while_the_program_is_busy() {
        let mut audit = Audit::default();
        for _ in 0..1000 {
            audit.allocated(10, 10);
            audit.begin_reading();
            audit.freed(10, 10, false);
            assert_eq!(audit.judge(Reading::of(10), 10), Verdict::Agrees);
        }
        assert_eq!(audit.ceiling(), 20);
    }
}
