//! A level and its survivors over the work clock, in a fixed number of equal stretches.

use std::ops::Range;

const STRETCHES: usize = 32;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Pile {
    pub bytes: u64,
    pub blocks: u64,
}

impl Pile {
    #[inline]
    pub fn add(&mut self, other: Self) {
        self.bytes = self.bytes.saturating_add(other.bytes);
        self.blocks += other.blocks;
    }

    #[inline]
    pub fn remove(&mut self, other: Self) {
        self.bytes = self.bytes.saturating_sub(other.bytes);
        self.blocks = self.blocks.saturating_sub(other.blocks);
    }
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Stretch {
    /// Born in it, and alive.
    pub alive: Pile,
    /// Born in it, and freed in the latest [`Fall`](super::life::Fall).
    pub fallen: Pile,
    /// The lowest level from which there was a rise, or `u64::MAX` if there was none.
    pub low: u64,
    /// The level when it ended.
    pub end: u64,
}

/// Stretches double in length whenever the clock outruns them.
#[derive(Clone)]
pub(crate) struct Past {
    origin: u64,
    length_bits: u32,
    /// Up to the present one.
    stretches: Vec<Stretch>,
}

impl Past {
    pub const BYTES: usize = STRETCHES * size_of::<Stretch>();

    /// `None` if memory has run out.
    pub fn new(origin: u64, held: Pile) -> Option<Self> {
        let mut stretches = Vec::new();
        stretches.try_reserve_exact(STRETCHES).ok()?;
        stretches.push(Stretch {
            alive: held,
            low: u64::MAX,
            ..Stretch::default()
        });
        Some(Self {
            origin,
            length_bits: 0,
            stretches,
        })
    }

    #[inline(always)]
    fn index(&self, work: u64) -> usize {
        (work.saturating_sub(self.origin) >> self.length_bits).min(STRETCHES as u64) as usize
    }

    /// The present stretch. `level` has held since the previous call.
    #[inline(always)]
    pub fn reach(&mut self, now: u64, level: u64) -> &mut Stretch {
        if self.index(now) >= self.stretches.len() {
            self.extend(now, level);
        }
        self.at(now)
    }

    #[inline(always)]
    pub fn at(&mut self, work: u64) -> &mut Stretch {
        let at = self.index(work).min(self.stretches.len() - 1);
        &mut self.stretches[at]
    }

    #[cold]
    fn extend(&mut self, now: u64, level: u64) {
        self.at(u64::MAX).end = level;
        while self.index(now) >= STRETCHES {
            let count = self.stretches.len();
            for at in 0..count {
                let (later, joined) = (self.stretches[at], &mut self.stretches[at / 2]);
                if at % 2 == 0 {
                    *joined = later;
                } else {
                    joined.alive.add(later.alive);
                    joined.fallen.add(later.fallen);
                    (joined.low, joined.end) = (joined.low.min(later.low), later.end);
                }
            }
            self.stretches.truncate(count.div_ceil(2));
            self.length_bits += 1;
        }
        let idle = Stretch {
            low: u64::MAX,
            end: level,
            ..Stretch::default()
        };
        self.stretches.resize(self.index(now) + 1, idle);
    }

    #[inline(never)]
    pub fn forget_fallen(&mut self) {
        for stretch in &mut self.stretches {
            stretch.fallen = Pile::default();
        }
    }

    /// Puts the fallen back, as if they had not begun to go at `since` and `level` were left.
    pub fn undo_fall(&mut self, since: u64, level: u64) {
        let first = self.index(since);
        for (at, stretch) in self.stretches.iter_mut().enumerate() {
            stretch.alive.add(std::mem::take(&mut stretch.fallen));
            if at >= first {
                stretch.end = level;
            }
        }
    }

    pub fn stretches(&self) -> impl DoubleEndedIterator<Item = (Range<u64>, &Stretch)> {
        let start = |at: usize| self.origin.saturating_add((at as u64) << self.length_bits);
        let stretches = self.stretches.iter().enumerate();
        stretches.map(move |(at, stretch)| (start(at)..start(at + 1), stretch))
    }

    /// The lowest level during `work`, given that of now. Without `has_rises` it only fell then.
    pub fn low(&self, work: &Range<u64>, level: u64, has_rises: bool) -> u64 {
        if work.start < self.origin {
            return 0;
        }
        let (last, present) = (
            work.end.saturating_sub(1).max(work.start),
            self.stretches.len() - 1,
        );
        let low = |at: usize| {
            let Stretch { low, end, .. } = self.stretches[at];
            let end = if at == present { level } else { end };
            if has_rises { low.min(end) } else { end }
        };
        let during = self.index(work.start)..=self.index(last).min(present);
        during.map(low).min().unwrap_or(level)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn however_long_it_gets_every_birth_stays_in_a_stretch_that_has_its_date() {
        for seed in 0..50 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut now = random.u64(..1000);
            let (mut past, mut births) = (Past::new(now, Pile::default()).unwrap(), Vec::new());
            for level in 0..200 {
                let bits = random.u32(1..40);
                now += random.u64(..1 << bits);
                let stretch = past.reach(now, level);
                stretch.low = stretch.low.min(level);
                stretch.alive.add(Pile {
                    bytes: 1,
                    blocks: 1,
                });
                births.push(now);
            }
            assert!((STRETCHES / 2..=STRETCHES).contains(&past.stretches.len()));
            for (work, stretch) in past.stretches() {
                let born = births.iter().filter(|birth| work.contains(birth)).count();
                assert_eq!(stretch.alive.blocks, born as u64);
                let earlier = births.iter().filter(|&&birth| birth < work.start).count();
                assert_eq!(past.low(&work, 200, true), earlier as u64);
            }
        }
    }
}
