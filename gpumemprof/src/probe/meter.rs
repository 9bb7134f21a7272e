//! One source's level for the whole process, with its history.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64};

use gpumemprof_cpu::{Lane, Lock, LockGuard};
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::board::{self, Board};
use super::history::History;
use super::ledger::{Entry, Ledger};
use super::level_log::{self, LevelLog, Point};
use crate::record::SpaceSummary;
use crate::{Precision, Space};

/// How many readings back a meter remembers each level.
const RECENT: usize = 1024;

/// A moment, from which a meter can later say how high it has been.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Mark {
    pub sequence: u64,
    pub level: i64,
    /// Whether the level was read at that moment, rather than some time before.
    pub fresh: bool,
}

/// The highest levels over some time.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Highs {
    pub level: i64,
    pub reserved: Option<u64>,
    /// The sequence number of the meter's peak if it fell in that time, or else 0.
    pub peak_sequence: u64,
}

/// What a polled source showed between a mark and now.
pub(crate) struct Observation {
    pub precision: Precision,
    pub start: i64,
    pub end: i64,
    pub highs: Highs,
}

/// A value now, and the highest that it is known to have been since the previous reading.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Reading {
    pub now: u64,
    pub high: u64,
}

impl Reading {
    pub fn of(now: u64) -> Self {
        Self { now, high: now }
    }
}

/// One source's level. A space may have several sources, as a GPU has.
pub(crate) struct Meter {
    pub index: usize,
    pub space: Space,
    /// `Exact` meters are told of every allocation; the others are polled.
    pub precision: Precision,
    /// The allocator that it follows through threads' tallies, if it does.
    pub lane: Option<Lane>,
    /// Whether there was nothing to measure before the meter was made.
    starts_empty: bool,
    /// Whether scopes record it.
    active: AtomicBool,
    /// Whether a mark was taken since the last change.
    watched: AtomicBool,
    sequence: AtomicU64,
    level: AtomicI64,
    /// Copies from the ledger, so that a scope's exit can read them without the lock.
    unheld: AtomicI64,
    unscoped: AtomicI64,
    state: Lock<State>,
}

pub(crate) struct State {
    levels: History,
    reserves: History,
    reserved: Option<u64>,
    /// Polled levels, by sequence number.
    recent: Vec<i64>,
    /// Where the global profiler was last reset.
    since_reset: Mark,
    pub ledger: Ledger,
    log: LevelLog,
    /// The heap's large blocks, by address. Other spaces keep their own.
    pub blocks: FxHashMap<u64, Entry>,
}

/// A meter, locked.
pub(crate) struct Update<'a> {
    meter: &'a Meter,
    pub state: LockGuard<'a, State>,
}

impl Meter {
    pub const fn new(index: usize, space: Space, precision: Precision, starts_empty: bool) -> Self {
        Self {
            index,
            space,
            precision,
            lane: None,
            starts_empty,
            active: AtomicBool::new(false),
            watched: AtomicBool::new(true),
            sequence: AtomicU64::new(0),
            level: AtomicI64::new(0),
            unheld: AtomicI64::new(0),
            unscoped: AtomicI64::new(0),
            state: Lock::new(State {
                levels: History::new(),
                reserves: History::new(),
                reserved: None,
                recent: Vec::new(),
                ledger: Ledger::new(),
                log: LevelLog::new(),
                blocks: FxHashMap::with_hasher(FxBuildHasher),
                since_reset: Mark {
                    sequence: 0,
                    level: 0,
                    fresh: true,
                },
            }),
        }
    }

    pub const fn following(mut self, lane: Option<Lane>) -> Self {
        self.lane = lane;
        self
    }

    #[inline]
    pub fn is_exact(&self) -> bool {
        self.precision == Precision::Exact
    }

    #[inline]
    pub fn is_active(&self) -> bool {
        self.active.load(Relaxed)
    }

    pub fn set_active(&self, active: bool) {
        if self.is_active() != active {
            self.active.store(active, Relaxed);
        }
    }

    #[inline]
    pub fn level(&self) -> i64 {
        self.level.load(Relaxed)
    }

    /// The mark of a scope that is older than the meter.
    pub fn mark_of_origin(&self) -> Mark {
        Mark {
            sequence: 0,
            level: 0,
            fresh: self.starts_empty,
        }
    }

    #[inline]
    pub fn mark(&self, fresh: bool) -> Mark {
        // In this order: a change that clears `watched` does so before its number can be seen.
        let sequence = self.sequence.load(Acquire);
        if !self.watched.load(Relaxed) {
            self.watched.store(true, Relaxed);
        }
        Mark {
            sequence,
            level: self.level(),
            fresh,
        }
    }

    #[inline]
    pub fn has_changed_since(&self, mark: &Mark) -> bool {
        self.sequence.load(Acquire) != mark.sequence
    }

    /// The highest levels since `mark`, its own included.
    pub fn highs_since(&self, mark: &Mark) -> Highs {
        self.state.lock().highs_after(mark.sequence, mark.level)
    }

    /// The highest levels since `mark`, which moves to now in the same step.
    pub fn advance(&self, mark: &mut Mark) -> Highs {
        let state = self.state.lock();
        let old = std::mem::replace(mark, self.mark(true));
        state.highs_after(old.sequence, mark.level)
    }

    /// What a polled source showed since `mark`, if it was read at least twice in that time.
    #[inline]
    pub fn observe(&self, mark: &Mark, fresh_now: bool) -> Option<Observation> {
        self.has_changed_since(mark)
            .then(|| self.observe_changes(mark, fresh_now))?
    }

    fn observe_changes(&self, mark: &Mark, fresh_now: bool) -> Option<Observation> {
        let state = self.state.lock();
        let readings = self.sequence.load(Relaxed) - mark.sequence;
        let (after, start) = match readings {
            _ if mark.fresh => (mark.sequence, mark.level),
            ..2 => return None,
            // What happened between the last reading and the mark is not the watcher's doing, so
            // it starts from the higher of the readings on either side.
            _ => {
                let first = mark.sequence + 1;
                let remembered = state
                    .recent
                    .get(first as usize % RECENT)
                    .filter(|_| readings <= RECENT as u64);
                (
                    first,
                    remembered.map_or(mark.level, |&level| level.max(mark.level)),
                )
            }
        };
        let precision = if mark.fresh && fresh_now {
            self.precision
        } else {
            Precision::Sampled
        };
        let first_level = if mark.fresh { start } else { self.level() };
        Some(Observation {
            precision,
            start,
            end: self.level(),
            highs: state.highs_after(after, first_level),
        })
    }

    /// Takes a reading of a polled source.
    pub fn publish(&self, used: Reading, reserved: Option<Reading>) {
        let mut update = self.change();
        update.state.recent.resize(RECENT, 0);
        update.state.recent[(self.sequence.load(Relaxed) + 1) as usize % RECENT] =
            used.now.cast_signed();
        // A stale mark is answered from the reading after it, so every reading may be needed.
        self.watched.store(true, Relaxed);
        update.set(used.now.cast_signed(), used.high.cast_signed(), reserved);
    }

    #[inline]
    pub fn update(&self) -> Update<'_> {
        Update {
            meter: self,
            state: self.state.lock(),
        }
    }

    /// Locks the meter for a change of its level.
    #[inline]
    pub fn change(&self) -> Update<'_> {
        let mut update = self.update();
        if level_log::is_wanted() {
            let State { log, ledger, .. } = &mut *update.state;
            log.before_change(ledger);
        }
        update
    }

    pub fn logged_points(&self) -> Vec<Point> {
        let state = self.state.lock();
        state.log.points(&state.ledger)
    }

    /// The clock's ticks at the highest point of its log.
    pub fn highest_logged_ticks(&self) -> Option<u64> {
        self.state.lock().log.highest_ticks()
    }

    /// Puts what is older than the board on it.
    pub fn show_on_board(&self) {
        if let Some(board) = board::get() {
            let mut update = self.update();
            update.state.ledger.show_on(board, self.index);
            update.show_level_on(board, self.level());
        }
    }

    /// The part of the level that is in no holder's large blocks.
    pub fn unheld_bytes(&self) -> i64 {
        self.unheld.load(Relaxed)
    }

    /// The large blocks that were allocated outside any scope.
    pub fn unscoped_bytes(&self) -> i64 {
        self.unscoped.load(Relaxed)
    }

    pub fn reserved(&self) -> Option<u64> {
        self.state.lock().reserved
    }

    /// The meter's space, as far as the meter alone can tell.
    pub fn describe(&self, method: &str) -> SpaceSummary {
        let state = self.state.lock();
        let if_exact = |count| self.is_exact().then_some(count);
        SpaceSummary {
            method: Some(method.into()),
            live_bytes: Some(self.level().max(0).unsigned_abs()),
            reserved_bytes: state.reserved,
            allocated_bytes: if_exact(state.ledger.allocated_bytes),
            allocations: if_exact(state.ledger.allocations),
            failed_allocations: if_exact(state.ledger.failures),
            ..SpaceSummary::measured(self.space, self.precision)
        }
    }

    /// The highest levels since [`reset_peak`](Self::reset_peak).
    pub fn highs_since_reset(&self) -> Highs {
        let state = self.state.lock();
        let highs = state.highs_after(state.since_reset.sequence, state.since_reset.level);
        Highs {
            reserved: highs.reserved.max(state.reserved),
            ..highs
        }
    }

    pub fn reset_peak(&self) {
        let mut state = self.state.lock();
        state.since_reset = self.mark(true);
        state.ledger.start_peak(self.level(), 0);
        state.log = LevelLog::new();
    }

    /// How far a scope's process peak may fall short because the history was thinned.
    pub fn shortfall(&self) -> u64 {
        self.state.lock().levels.shortfall()
    }
}

impl State {
    fn highs_after(&self, sequence: u64, level: i64) -> Highs {
        Highs {
            level: self
                .levels
                .max_after(sequence)
                .map_or(level, |high| high.max(level)),
            reserved: self.reserves.max_after(sequence).map(i64::unsigned_abs),
            peak_sequence: if self.ledger.peak_sequence > sequence {
                self.ledger.peak_sequence
            } else {
                0
            },
        }
    }
}

impl Update<'_> {
    /// Tells the ledger of the level after `drift`, before a step changes the holders.
    #[inline]
    pub fn note_drift(&mut self, drift: i64) {
        let (level, sequence) = (
            self.meter.level().wrapping_add(drift),
            self.meter.sequence.load(Relaxed) + 1,
        );
        self.state.ledger.note_level(level, sequence);
    }

    /// Moves the level by `drift` and then by `step`.
    #[inline]
    pub fn shift(&mut self, drift: i64, step: i64, reserved: Option<Reading>) {
        let between = self.meter.level().wrapping_add(drift);
        // The old level is in the history already, and would be news to those who marked since.
        let high = if drift == 0 { i64::MIN } else { between };
        self.set(between.wrapping_add(step), high, reserved);
    }

    #[inline]
    fn set(&mut self, level: i64, high: i64, reserved: Option<Reading>) {
        let meter = self.meter;
        let sequence = meter.sequence.load(Relaxed) + 1;
        let watched = meter.watched.load(Relaxed);
        if watched {
            meter.watched.store(false, Relaxed);
        }
        self.state.levels.push(sequence, high.max(level), watched);
        self.state.ledger.note_level(high.max(level), sequence);
        if let Some(reserved) = reserved {
            self.state.reserved = Some(reserved.now);
            self.state.reserves.push(
                sequence,
                reserved.high.max(reserved.now).cast_signed(),
                true,
            );
        }
        meter.level.store(level, Relaxed);
        meter.unheld.store(
            level.wrapping_sub(self.state.ledger.held_bytes.cast_signed()),
            Relaxed,
        );
        meter
            .unscoped
            .store(self.state.ledger.unscoped_bytes, Relaxed);
        meter.sequence.store(sequence, Release);
        if level_log::is_wanted() {
            self.tell_observers(level, high.max(level), sequence);
        }
    }

    #[inline(never)]
    fn tell_observers(&mut self, level: i64, high: i64, sequence: u64) {
        let State { log, ledger, .. } = &mut *self.state;
        log.after_change(
            level,
            high,
            ledger,
            self.meter.is_exact() && ledger.peak_sequence == sequence,
        );
        if let Some(board) = board::get() {
            self.show_level_on(board, level);
        }
    }

    fn show_level_on(&self, board: Board, level: i64) {
        let meter = self.meter;
        let precision = if meter.is_active() {
            meter.precision
        } else {
            Precision::Unavailable
        };
        board.set_level(
            meter.index,
            || meter.space.to_string(),
            precision,
            level,
            self.state.ledger.peak_level,
        );
    }
}

#[cfg(test)]
mod tests {
    use super::super::ledger::Origin;
    use super::*;

    fn meter(precision: Precision) -> Meter {
        Meter::new(0, Space::HEAP, precision, false)
    }

    fn read(meter: &Meter, levels: impl IntoIterator<Item = u64>) {
        for level in levels {
            meter.publish(Reading::of(level), None);
        }
    }

    /// The start, the highest level and the end that a mark between readings is given.
    fn seen_between(before: &[u64], after: &[u64]) -> Option<[i64; 3]> {
        let meter = meter(Precision::Watermark);
        read(&meter, before.iter().copied());
        let mark = meter.mark(false);
        read(&meter, after.iter().copied());
        let seen = meter.observe(&mark, true)?;
        assert_eq!(seen.precision, Precision::Sampled);
        Some([seen.start, seen.highs.level, seen.end])
    }

    #[test]
    fn a_mark_between_readings_starts_from_the_higher_and_needs_two_more() {
        for before in [vec![10], vec![10; 5], vec![10; RECENT + 5]] {
            assert_eq!(seen_between(&before, &[]), None);
            assert_eq!(seen_between(&before, &[50]), None);
            assert_eq!(seen_between(&before, &[50, 70, 20]), Some([50, 70, 20]));
            assert_eq!(seen_between(&before, &[90, 70, 20]), Some([90, 70, 20]));
            assert_eq!(seen_between(&before, &[5, 70]), Some([10, 70, 70]));
        }
    }

    #[test]
    fn a_forgotten_reading_is_not_mistaken_for_a_later_one() {
        let after = |readings| [vec![50], vec![70; readings - 1]].concat();
        assert_eq!(seen_between(&[10], &after(RECENT)), Some([50, 70, 70]));
        assert_eq!(seen_between(&[10], &after(RECENT + 1)), Some([10, 70, 70]));
    }

    #[test]
    fn a_spike_between_readings_counts_and_a_reset_keeps_what_is_reserved() {
        let meter = meter(Precision::Watermark);
        let reading = |now, high| Reading { now, high };
        meter.publish(reading(10, 50), Some(reading(64, 128)));
        assert_eq!(meter.update().state.ledger.peak_level, 50);
        let highs = meter.highs_since_reset();
        assert_eq!((highs.level, highs.reserved), (50, Some(128)));
        meter.reset_peak();
        let highs = meter.highs_since_reset();
        assert_eq!((highs.level, highs.reserved), (10, Some(64)));
    }

    #[test]
    fn a_mark_just_after_the_peak_sees_neither_it_nor_a_level_from_before() {
        let meter = meter(Precision::Exact);
        meter.change().shift(0, 100, None);
        let mut mark = meter.mark(true);
        assert!(!meter.has_changed_since(&mark));
        // The thread has freed this much in small blocks, and not yet said so.
        mark.level -= 30;
        meter.change().shift(0, -40, None);
        let highs = meter.highs_since(&mark);
        assert_eq!((highs.level, highs.peak_sequence), (70, 0));
        meter.change().shift(90, -50, None);
        let highs = meter.highs_since(&mark);
        assert_eq!((highs.level, highs.peak_sequence), (150, 3));
    }

    #[test]
    fn the_level_is_large_blocks_and_the_rest() {
        let meter = meter(Precision::Exact);
        let mut update = meter.change();
        update.state.ledger.open(0, 5000, &Origin::default());
        update.shift(300, 5000, None);
        drop(update);
        assert_eq!((meter.unscoped_bytes(), meter.unheld_bytes()), (5000, 300));
    }

    #[test]
    fn only_a_descent_that_is_watched_all_the_way_thins_the_history() {
        for is_watched in [false, true] {
            let meter = meter(Precision::Exact);
            meter.change().shift(0, 1 << 30, None);
            for _ in 0..9000 {
                is_watched.then(|| meter.mark(true));
                meter.change().shift(0, -4096, None);
            }
            assert_eq!(meter.shortfall(), if is_watched { 4096 } else { 0 });
        }
    }
}
