//! When the blocks of one origin were born and how they died, in a fixed amount of memory.
//!
//! Dates are readings of the work clock. Sizes are what the blocks stand for, where they are a sample.

use std::ops::Range;

use super::past::{Past, Pile};
use crate::base::clock;

/// A level that sets so many highs in a row has been built up, and not just made.
pub(crate) const STEPS_OF_A_CLIMB: u64 = 4;

/// Only a fall of so many bytes is worth a look at the clock.
const TIMED_FALL_BYTES: u64 = 64 << 10;

/// Who frees a block.
#[derive(Clone, Copy, Default)]
pub(crate) struct Freer {
    pub is_in_scope: bool,
    pub ledger: u8,
}

/// The latest frees with next to no work among them, which may turn out to be the program's end.
/// Those that usually follow a birth, as when a buffer is replaced, are not part of it.
#[derive(Clone, Copy, Default)]
pub(crate) struct Fall {
    pub since: u64,
    /// By the real clock, or 0 for a small one.
    pub ticks: u64,
    pub freed: Pile,
    pub bytes_in_scopes: u64,
    /// That of the thread which freed the last of it.
    pub ledger: u8,
}

/// The rise of a level since it was last empty.
#[derive(Clone, Copy, Default)]
pub(crate) struct Climb {
    pub bytes: u64,
    /// How many new highs it set.
    pub steps: u64,
    pub births: u64,
}

#[derive(Clone, Default)]
pub(crate) struct Life {
    pub held: Pile,
    pub births: u64,
    pub first_birth: u64,
    pub latest_birth: u64,
    pub latest_death: u64,
    /// The most work between two births, and how often there was at least half as much.
    pub longest_pause: u64,
    pub long_pauses: u64,
    /// The greatest age at which a block died, of those before the latest birth and of those since.
    longest_lives: [u64; 2],
    /// How many were freed between the last two births, and how many since.
    deaths: [u64; 2],
    pub fall: Fall,
    climb: Climb,
    pub highest_climb: Climb,
    pub largest_block: u64,
    /// How many blocks were larger than any before, and how many were no smaller.
    pub enlargements: u64,
    pub largest_births: u64,
    /// How many climbs have ended empty and been followed by another birth.
    pub cycles: u64,
    /// Only once there is more to say than the fields above do.
    pub past: Option<Past>,
}

impl Life {
    /// Whether a birth of so many bytes is one that only a past can date.
    #[inline(always)]
    pub fn needs_past(&self, bytes: u64) -> bool {
        self.past.is_none()
            && self.births > 0
            && (self.held.blocks > 0 || bytes > self.highest_climb.bytes)
    }

    #[inline(always)]
    pub fn born(&mut self, now: u64, bytes: u64) {
        if self.births == 0 {
            (self.first_birth, self.latest_birth) = (now, now);
        }
        let pause = now.saturating_sub(self.latest_birth);
        if pause > self.longest_pause / 2 {
            let earlier = if pause / 2 > self.longest_pause {
                0
            } else {
                self.long_pauses
            };
            (self.long_pauses, self.longest_pause) = (earlier + 1, pause.max(self.longest_pause));
        }
        (self.births, self.latest_birth) = (self.births + 1, now);
        self.deaths = [self.deaths[1], 0];
        self.end_fall();
        self.enlargements += u64::from(bytes > self.largest_block);
        self.largest_births += u64::from(bytes >= self.largest_block);
        self.largest_block = self.largest_block.max(bytes);

        let (before, block) = (self.held, Pile { bytes, blocks: 1 });
        self.held.add(block);
        if before.blocks == 0 {
            self.cycles += u64::from(self.climb.steps >= STEPS_OF_A_CLIMB);
            self.climb = Climb::default();
        }
        self.climb.births += 1;
        if self.held.bytes > self.climb.bytes {
            (self.climb.bytes, self.climb.steps) = (self.held.bytes, self.climb.steps + 1);
            if self.climb.bytes > self.highest_climb.bytes {
                self.highest_climb = self.climb;
            }
        }
        if let Some(past) = &mut self.past {
            let stretch = past.reach(now, before.bytes);
            stretch.low = stretch.low.min(before.bytes);
            stretch.alive.add(block);
        }
    }

    /// The program has gone on working, so the frees so far were not its end.
    #[inline(always)]
    fn end_fall(&mut self) {
        self.longest_lives = [self.longest_lives[0].max(self.longest_lives[1]), 0];
        if self.fall.freed.bytes > 0 {
            self.fall = Fall::default();
            self.past.iter_mut().for_each(Past::forget_fallen);
        }
    }

    /// `freed` has no blocks if it is a part of a mapping.
    #[inline(always)]
    pub fn died(&mut self, now: u64, birth: u64, freed: Pile, by: Freer) {
        if self.fall.freed.bytes > 0 && now > self.fall.since + Self::instant(now) {
            self.end_fall();
        }
        self.latest_death = now;
        self.longest_lives[1] = self.longest_lives[1].max(now.saturating_sub(birth));
        self.deaths[1] += 1;
        // No replacement takes the last block of a container.
        let is_last = self.held.blocks == 1 && self.births > 1 && self.doubles();
        let is_falling = self.deaths[1] > self.deaths[0] || is_last;
        if let Some(past) = &mut self.past {
            past.reach(now, self.held.bytes);
            let stretch = past.at(birth);
            stretch.alive.remove(freed);
            if is_falling {
                stretch.fallen.add(freed);
            }
        }
        self.held.remove(freed);
        if is_falling {
            if self.fall.freed.bytes == 0 {
                self.fall.since = now;
            }
            self.fall.freed.add(freed);
            if self.fall.ticks == 0 && self.fall.freed.bytes >= TIMED_FALL_BYTES {
                self.fall.ticks = clock::now();
            }
            self.fall.bytes_in_scopes += if by.is_in_scope { freed.bytes } else { 0 };
            self.fall.ledger = by.ledger;
        }
    }

    /// Whether most of its blocks were each the largest yet, as those of a `Vec` that grows are.
    #[inline(always)]
    pub fn doubles(&self) -> bool {
        2 * self.enlargements > self.births
    }

    /// So little work that what lies on either side of it happened together.
    pub fn instant(now: u64) -> u64 {
        now / 128
    }

    /// Goes back to before the fall, if that began no earlier than `since`, and returns it.
    pub fn undo_fall(&mut self, since: u64) -> Option<Fall> {
        if self.latest_death >= since {
            self.longest_lives[1] = 0;
        }
        if self.fall.freed.bytes == 0 || self.fall.since < since {
            return None;
        }
        self.held.add(self.fall.freed);
        if let Some(past) = &mut self.past {
            past.undo_fall(self.fall.since, self.held.bytes);
        }
        Some(self.fall)
    }

    /// When a block last died while the program went on working.
    pub fn latest_eviction(&self) -> u64 {
        match self.longest_lives[1] {
            0 => self.latest_death.min(self.latest_birth),
            _ => self.latest_death,
        }
    }

    pub fn longest_life(&self) -> u64 {
        self.longest_lives[0].max(self.longest_lives[1])
    }

    /// The blocks that it holds, by when they were born.
    pub fn survivors(&self) -> impl Iterator<Item = (Range<u64>, Pile)> {
        let end = self.latest_birth + 1;
        let dated = self.past.iter().flat_map(Past::stretches);
        let dated =
            dated.map(move |(work, it)| (work.start.min(end - 1)..work.end.min(end), it.alive));
        let undated = self.past.is_none().then_some((end - 1..end, self.held));
        dated.chain(undated).filter(|(_, pile)| pile.bytes > 0)
    }

    /// The least that it held during `work`.
    pub fn low(&self, work: &Range<u64>) -> u64 {
        match &self.past {
            Some(past) => past.low(work, self.held.bytes, work.start <= self.latest_birth),
            None if work.start > self.latest_birth => self.held.bytes,
            None => 0,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn free(life: &mut Life, now: u64, birth: u64, bytes: u64) {
        life.died(now, birth, Pile { bytes, blocks: 1 }, Freer::default());
    }

    #[test]
    fn the_end_of_the_program_is_undone_and_the_frees_before_it_are_not() {
        let (mut list, mut buffer, mut temporary) = <(Life, Life, Life)>::default();
        for step in 1..=100 {
            let now = 1000 * step;
            list.born(now, 7);
            buffer.born(now, step);
            if step > 1 {
                free(&mut buffer, now, now - 1000, step - 1);
            }
            temporary.born(now, 50);
            free(&mut temporary, now, now, 50);
        }
        (1..=100).for_each(|step| free(&mut list, 100_000, 1000 * step, 7));
        free(&mut buffer, 100_000, 100_000, 100);
        let before_the_end = |mut life: Life| {
            assert_eq!(life.held, Pile::default());
            life.undo_fall(100_000);
            (life.held.bytes, life.longest_life())
        };
        assert_eq!(
            [list, buffer, temporary].map(before_the_end),
            [(700, 0), (100, 1000), (0, 0)]
        );
    }
}
