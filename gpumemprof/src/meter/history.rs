//! The highest level since any earlier moment.
//!
//! This is why no allocation has to visit the open scopes: each remembers the sequence number at
//! its entry, and asks here when it ends.

const CAPACITY: usize = 8192;

/// The levels that no later level has reached, oldest and so highest first.
pub(super) struct History {
    steps: Vec<(u64, i64)>,
    /// How far an answer may fall short, after steps were dropped to stay within capacity.
    shortfall: i64,
}

impl History {
    pub const fn new() -> Self {
        Self {
            steps: Vec::new(),
            shortfall: 0,
        }
    }

    /// Adds a level. One below the last is needed only by those who began to watch since the last
    /// was added, so without any (`watched`) it is left out.
    #[inline]
    pub fn push(&mut self, sequence: u64, level: i64, watched: bool) {
        let before = self.steps.len();
        while self.steps.pop_if(|(_, older)| *older <= level).is_some() {}
        if watched || self.steps.len() < before || before == 0 {
            if self.steps.len() == CAPACITY {
                self.thin();
            }
            // With no memory left, a lost step is better than the end of the program.
            if self.steps.try_reserve(1).is_ok() {
                self.steps.push((sequence, level));
            }
        }
    }

    /// Drops steps that lie just above the next, which then answers for them. The first step, the
    /// highest level ever, always stays.
    #[cold]
    fn thin(&mut self) {
        let gaps: Vec<i64> = self
            .steps
            .windows(2)
            .map(|pair| pair[0].1 - pair[1].1)
            .collect();
        let small = *gaps.clone().select_nth_unstable(CAPACITY / 2).1;
        let (mut gaps, mut must_stay) = (gaps.into_iter(), true);
        self.steps.retain(|_| {
            let stays = gaps.next().is_none_or(|gap| gap > small) | must_stay;
            must_stay = !stays;
            stays
        });
        self.shortfall += small;
    }

    /// The highest level added after `sequence`.
    pub fn max_after(&self, sequence: u64) -> Option<i64> {
        let first = self.steps.partition_point(|(added, _)| *added <= sequence);
        self.steps.get(first).map(|(_, level)| *level)
    }

    pub fn shortfall(&self) -> u64 {
        self.shortfall.unsigned_abs()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn answers_as_a_full_list_would() {
        let (mut history, mut all, mut watchers) = (History::new(), vec![0], vec![]);
        let mut random = 1u64;
        for sequence in 1..2000 {
            random = random
                .wrapping_mul(6_364_136_223_846_793_005)
                .wrapping_add(1);
            let watched = (random >> 20).is_multiple_of(3);
            if watched {
                watchers.push(sequence - 1);
            }
            all.push((random >> 50).cast_signed() - 4 * sequence as i64);
            history.push(sequence as u64, all[sequence], watched);
        }
        for since in watchers {
            assert_eq!(
                history.max_after(since as u64),
                all[since + 1..].iter().copied().max()
            );
        }
    }

    #[test]
    #[cfg_attr(miri, ignore = "too long")]
    fn a_long_descent_is_bounded_and_admits_its_error() {
        let mut history = History::new();
        history.push(1, 1 << 50, true);
        for step in 0..100_000 {
            history.push(2 + step, (1 << 40) - 4096 * step.cast_signed(), true);
        }
        assert!(history.steps.len() <= CAPACITY);
        assert_eq!(history.max_after(0), Some(1 << 50));
        assert!(history.shortfall < 4 << 20);
        for step in (0..99_000).step_by(997) {
            let truth = (1 << 40) - 4096 * (step as i64);
            let error = truth - history.max_after(1 + step).unwrap();
            assert!(
                (0..=history.shortfall).contains(&error),
                "{error} at {step}"
            );
        }
    }
}
