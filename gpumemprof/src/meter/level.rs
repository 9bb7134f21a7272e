//! A level that any thread can move without a lock, with its peak and its recent past.
//!
//! The level and its sequence number are one atomic word, so changes have one order. Each change
//! then writes its own slot of a ring, which is folded into a [`History`] before it comes round.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use super::history::History;
use crate::base::sync::{AtomicBool, AtomicI64, AtomicU64, AtomicU128, back_off};
use crate::base::{Lock, Padded};

const SLOTS: u64 = 128;
/// A shorter stretch is read from the ring, and a longer one is due to be folded.
const SHORT_STRETCH: u64 = SLOTS / 4;
const NOT_READ: i64 = -1;

/// The level after a number of changes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct State {
    pub sequence: u64,
    pub level: i64,
    /// How many ledgers have credit, which is a part of the level that nobody holds.
    pub creditors: u8,
}

impl State {
    #[inline]
    fn unpack(word: u128) -> Self {
        Self {
            sequence: (word >> 72) as u64,
            creditors: (word >> 64) as u8,
            level: word as i64,
        }
    }

    #[inline]
    fn pack(self) -> u128 {
        u128::from(self.sequence) << 72
            | u128::from(self.creditors) << 64
            | u128::from(self.level.cast_unsigned())
    }
}

#[derive(Clone, Copy, Default)]
pub(super) struct Change {
    pub by: i64,
    /// How far above the new level it was on the way.
    pub overshoot: i64,
    pub creditors: i8,
    /// The most that was reserved since that was last told.
    pub reserved: Option<u64>,
}

pub(super) struct Changed {
    pub to: State,
    /// The sequence number of the latest peak before the change.
    pub epoch: u64,
}

/// The highest levels over some time.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Highs {
    pub level: i64,
    pub reserved: Option<u64>,
    /// The sequence number of the meter's peak if it fell in that time, or else 0.
    pub peak_sequence: u64,
}

#[repr(align(64))]
struct Slot {
    /// Written last, so it says that the rest is there.
    sequence: AtomicU64,
    level: AtomicI64,
    high: AtomicI64,
    reserved: AtomicI64,
    /// Whether anyone began to watch after this change and before the next.
    is_marked: AtomicBool,
}

pub(super) struct Past {
    levels: History,
    reserves: History,
}

struct Present {
    state: AtomicU128,
    peak: AtomicU128,
    /// The latest sequence number whose slot is written. One word is quicker to read than two.
    latest: AtomicU64,
    folded: AtomicU64,
}

pub(super) struct Level {
    present: Padded<Present>,
    ring: [Slot; SLOTS as usize],
    pub past: Lock<Past>,
}

impl Level {
    pub const fn new() -> Self {
        Self {
            present: Padded(Present {
                state: AtomicU128::new(0),
                peak: AtomicU128::new(0),
                latest: AtomicU64::new(0),
                folded: AtomicU64::new(0),
            }),
            ring: [const {
                Slot {
                    sequence: AtomicU64::new(0),
                    level: AtomicI64::new(0),
                    high: AtomicI64::new(0),
                    reserved: AtomicI64::new(NOT_READ),
                    is_marked: AtomicBool::new(false),
                }
            }; _],
            past: Lock::new(Past {
                levels: History::new(),
                reserves: History::new(),
            }),
        }
    }

    #[inline]
    fn slot(&self, sequence: u64) -> &Slot {
        &self.ring[(sequence % SLOTS) as usize]
    }

    #[inline]
    pub fn sequence(&self) -> u64 {
        self.present.latest.load(Acquire)
    }

    /// The sequence number and the level.
    #[inline]
    pub fn latest(&self) -> (u64, i64) {
        let sequence = self.sequence();
        (sequence, self.slot(sequence).level.load(Relaxed))
    }

    /// The same, for one who will ask for the highs since.
    #[inline]
    pub fn mark(&self) -> (u64, i64) {
        let sequence = self.sequence();
        let slot = self.slot(sequence);
        if !slot.is_marked.load(Relaxed) {
            slot.is_marked.store(true, Relaxed);
        }
        (sequence, slot.level.load(Relaxed))
    }

    pub fn peak(&self) -> State {
        State::unpack(self.present.peak.load(Acquire))
    }

    /// Makes `reached` the peak if it is higher, and returns the peak.
    #[inline]
    fn raise_peak(&self, reached: State) -> State {
        // One from before a reset may be higher, but is older.
        let is_higher =
            |peak: State| reached.level > peak.level && reached.sequence > peak.sequence;
        let raise = |peak| is_higher(State::unpack(peak)).then(|| reached.pack());
        let outcome = self.present.peak.fetch_update(AcqRel, Acquire, raise);
        outcome.map_or_else(State::unpack, |_| reached)
    }

    /// Call it with no change under way.
    pub fn restart_peak(&self, from: State) {
        self.present.peak.store(from.pack(), Release);
    }

    /// Makes the change, unless it would be a new peak while credit is a part of the level.
    pub fn try_change(&self, change: Change) -> Option<Changed> {
        let mut attempts = 0;
        let (to, epoch) = loop {
            let word = self.present.state.load(Acquire);
            let from = State::unpack(word);
            // The thread that made `from` may not have got this far.
            let peak = self.raise_peak(from);
            let to = State {
                sequence: from.sequence + 1,
                level: from.level.wrapping_add(change.by),
                creditors: from.creditors.wrapping_add_signed(change.creditors),
            };
            if to.level > peak.level && to.creditors > 0 {
                return None;
            }
            let state = &self.present.state;
            if self.has_room_for(to.sequence)
                && state
                    .compare_exchange(word, to.pack(), AcqRel, Relaxed)
                    .is_ok()
            {
                break (to, peak.sequence);
            }
            back_off(attempts);
            attempts += 1;
        };
        let (slot, high) = (
            self.slot(to.sequence),
            to.level.wrapping_add(change.overshoot),
        );
        self.raise_peak(State { level: high, ..to });
        slot.is_marked.store(false, Relaxed);
        slot.level.store(to.level, Release);
        slot.high.store(high, Release);
        let reserved = change.reserved.map_or(NOT_READ, u64::cast_signed);
        slot.reserved.store(reserved, Release);
        slot.sequence.store(to.sequence, Release);
        self.present.latest.fetch_max(to.sequence, AcqRel);
        Some(Changed { to, epoch })
    }

    #[inline]
    fn has_room_for(&self, sequence: u64) -> bool {
        let unfolded = || sequence.saturating_sub(self.present.folded.load(Acquire));
        if unfolded() > SHORT_STRETCH
            && let Some(mut past) = self.past.try_lock()
        {
            self.fold(&mut past);
        }
        unfolded() < SLOTS
    }

    /// Moves the written slots into `past`, and returns the last one's sequence number.
    fn fold(&self, past: &mut Past) -> u64 {
        let mut folded = self.present.folded.load(Relaxed);
        while self.slot(folded + 1).sequence.load(Acquire) == folded + 1 {
            let is_watched = self.slot(folded).is_marked.load(Relaxed);
            folded += 1;
            let slot = self.slot(folded);
            past.levels
                .push(folded, slot.high.load(Relaxed), is_watched);
            match slot.reserved.load(Relaxed) {
                NOT_READ => {}
                reserved => past.reserves.push(folded, reserved, true),
            }
        }
        self.present.folded.store(folded, Release);
        folded
    }

    /// Raises `highs` by the slots after `sequence`. A change that is under way is left out.
    fn scan(&self, sequence: u64, latest: u64, mut highs: Highs) -> Highs {
        for sequence in sequence + 1..=latest {
            let slot = self.slot(sequence);
            if slot.sequence.load(Acquire) == sequence {
                highs.level = highs.level.max(slot.high.load(Acquire));
                highs.reserved = highs
                    .reserved
                    .max(slot.reserved.load(Acquire).try_into().ok());
            }
        }
        highs
    }

    /// The highest levels after `sequence`, and no lower than `level`.
    pub fn highs_after(&self, sequence: u64, level: i64) -> Highs {
        let (latest, peak) = (self.sequence(), self.peak().sequence);
        let mut highs = Highs {
            level,
            reserved: None,
            peak_sequence: if peak > sequence { peak } else { 0 },
        };
        if latest.saturating_sub(sequence) <= SHORT_STRETCH {
            let scanned = self.scan(sequence, latest, highs);
            // Otherwise the ring may have come round meanwhile.
            if State::unpack(self.present.state.load(Acquire)).sequence <= sequence + SLOTS {
                return scanned;
            }
        }
        let mut past = self.past.lock();
        let folded = self.fold(&mut past);
        highs.level = level.max(past.levels.max_after(sequence).unwrap_or(level));
        highs.reserved = past.reserves.max_after(sequence).map(i64::unsigned_abs);
        self.scan(folded.max(sequence), latest, highs)
    }

    /// How far an answer may fall short because the history was thinned.
    pub fn shortfall(&self) -> u64 {
        let mut past = self.past.lock();
        self.fold(&mut past);
        past.levels.shortfall()
    }
}
