//! Checking that the hooks see everything that the pool counts.
//!
//! The pool may count more than was asked for, by rounding, and for longer, by freeing only when a
//! stream gets there. So the hooks keep a ceiling: the most that the pool could count if they had
//! seen everything. A pool above its ceiling holds memory that they missed.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::probe::meter::Reading;

const FINE_ROUNDING: u64 = 512;
const COARSE_ROUNDING: u64 = 2 << 20;
/// How many frees must lower the pool at once before all are taken to.
const FREES_TO_WATCH: u64 = 8;

/// Bit n is for sizes from 2^n: whether an allocation was watched, and whether it was rounded finely.
static SIZES_WATCHED: AtomicU64 = AtomicU64::new(0);
static SIZES_ROUNDED_FINELY: AtomicU64 = AtomicU64::new(0);
/// `u64::MAX` once a free was seen not to lower the pool.
static PROMPT_FREES: AtomicU64 = AtomicU64::new(0);

#[inline]
fn size_class(bytes: u64) -> u64 {
    1 << bytes.max(1).ilog2()
}

#[inline]
fn rounded(bytes: u64, step: u64) -> u64 {
    bytes.checked_next_multiple_of(step).unwrap_or(bytes)
}

/// Whether the pool's rise from this allocation would teach how sizes are rounded.
#[inline]
pub(crate) fn wants_to_watch_alloc(bytes: u64) -> bool {
    SIZES_WATCHED.load(Relaxed) & size_class(bytes) == 0
        && rounded(bytes, FINE_ROUNDING) != rounded(bytes, COARSE_ROUNDING)
}

pub(crate) fn learn_from_alloc(bytes: u64, rise: u64) {
    if (bytes..=rounded(bytes, FINE_ROUNDING)).contains(&rise) {
        SIZES_ROUNDED_FINELY.fetch_or(size_class(bytes), Relaxed);
    }
    SIZES_WATCHED.fetch_or(size_class(bytes), Relaxed);
}

#[inline]
pub(crate) fn wants_to_watch_free() -> bool {
    PROMPT_FREES.load(Relaxed) < FREES_TO_WATCH
}

/// Returns whether this free lowered the pool at once.
pub(crate) fn learn_from_free(bytes: u64, fall: u64) -> bool {
    let is_prompt = fall >= bytes;
    let _ = PROMPT_FREES.fetch_update(Relaxed, Relaxed, |seen| {
        Some(if is_prompt {
            seen.saturating_add(1)
        } else {
            u64::MAX
        })
    });
    is_prompt
}

#[inline]
pub(crate) fn frees_are_prompt() -> bool {
    (FREES_TO_WATCH..u64::MAX).contains(&PROMPT_FREES.load(Relaxed))
}

/// What the hooks have seen of one device's pool.
#[derive(Default)]
pub(crate) struct Audit {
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
    pub events: u64,
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Verdict {
    Agrees,
    /// An allocation that is still in the driver may explain the excess.
    TooEarly,
    /// The pool held at least this much that the hooks did not see.
    Missed(u64),
}

impl Audit {
    fn ceiling(&self) -> u64 {
        self.live_allowance + self.freed_allowance
    }

    /// Returns the block's allowance, to be given back when it is freed.
    #[inline]
    pub fn allocated(&mut self, bytes: u64) -> u64 {
        let is_fine = SIZES_ROUNDED_FINELY.load(Relaxed) & size_class(bytes) != 0;
        let allowance = rounded(
            bytes,
            if is_fine {
                FINE_ROUNDING
            } else {
                COARSE_ROUNDING
            },
        );
        self.live_bytes += bytes;
        self.live_allowance += allowance;
        self.recent_ceiling = self.recent_ceiling.max(self.ceiling());
        self.events += 1;
        allowance
    }

    #[inline]
    pub fn freed(&mut self, bytes: u64, allowance: u64, is_prompt: bool) {
        self.live_bytes -= bytes;
        self.live_allowance -= allowance;
        self.freed_allowance += if is_prompt { 0 } else { allowance };
        self.events += 1;
    }

    /// Call it before reading the pool, and give the result to [`judge`](Self::judge).
    pub fn begin_reading(&mut self) -> u64 {
        self.earlier_ceiling = self.earlier_ceiling.max(self.recent_ceiling);
        self.recent_ceiling = self.ceiling();
        self.events
    }

    /// `is_settled` says that, at some moment after the reading, no hook was inside the driver.
    pub fn judge(&mut self, used: Reading, events_before: u64, is_settled: bool) -> Verdict {
        self.unjudged = self.unjudged.max(used.now).max(used.high);
        match self
            .unjudged
            .saturating_sub(self.earlier_ceiling.max(self.recent_ceiling))
        {
            0 => {}
            excess if is_settled => return Verdict::Missed(excess),
            _ => return Verdict::TooEarly,
        }
        (self.unjudged, self.earlier_ceiling) = (0, 0);
        if is_settled && self.events == events_before {
            self.freed_allowance = self
                .freed_allowance
                .min(used.now.saturating_sub(self.live_bytes));
        }
        Verdict::Agrees
    }

    /// How much of the pool's level nothing that the hooks saw can explain.
    pub fn unexplained(&self, used: u64) -> u64 {
        used.saturating_sub(self.ceiling())
    }
}
