//! The meters of sources that can only be read now and then.

use super::level::Change;
use super::{Highs, Mark, Meter};
use crate::record::{Class, Precision};

/// How many readings back a meter remembers each level.
const RECENT: usize = 1024;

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

impl Meter {
    /// Takes a reading of a polled source.
    pub fn publish(&self, used: Reading, reserved: Option<Reading>) {
        let mut recent = self.readings.lock();
        // A stale mark is answered from the reading after it, so every reading may be needed.
        let (sequence, before) = self.level.mark();
        let (now, high) = (
            used.now.cast_signed(),
            used.high.max(used.now).cast_signed(),
        );
        recent.resize(RECENT, 0);
        recent[(sequence + 1) as usize % RECENT] = now;
        let change = Change {
            by: now.wrapping_sub(before),
            overshoot: high.wrapping_sub(now),
            creditors: 0,
            reserved: self.note_reserved(reserved),
        };
        // The resident set follows the time, and would make the work clock do so.
        if self.spec.class != Class::Resident {
            let rise = high.saturating_sub(before).max(0).unsigned_abs();
            self.stripe(0).ledger.lock().note_level(now, rise);
        }
        let ticks = self.before_change();
        let changed = self.level.try_change(change);
        self.revise(sequence + 1);
        if let Some((ticks, changed)) = ticks.zip(changed) {
            self.after_change(ticks, changed.to, high);
        }
    }

    /// What a polled source showed since `mark`, if it was read at least twice in that time.
    #[inline]
    pub fn observe(&self, mark: &Mark, fresh_now: bool) -> Option<Observation> {
        self.has_changed_since(mark)
            .then(|| self.observe_changes(mark, fresh_now))?
    }

    fn observe_changes(&self, mark: &Mark, fresh_now: bool) -> Option<Observation> {
        let recent = self.readings.lock();
        let readings = self.level.sequence() - mark.sequence;
        let (after, start) = match readings {
            _ if mark.fresh => (mark.sequence, mark.level),
            ..2 => return None,
            // What happened between the last reading and the mark is not the watcher's doing, so
            // it starts from the higher of the readings on either side.
            _ => {
                let first = mark.sequence + 1;
                let remembered = recent
                    .get(first as usize % RECENT)
                    .filter(|_| readings <= RECENT as u64);
                (
                    first,
                    remembered.map_or(mark.level, |&level| level.max(mark.level)),
                )
            }
        };
        let precision = if mark.fresh && fresh_now {
            self.spec.precision
        } else {
            Precision::Sampled
        };
        let first_level = if mark.fresh { start } else { self.level() };
        Some(Observation {
            precision,
            start,
            end: self.level(),
            highs: self.highs_after(after, first_level),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::super::tests::meter;
    use super::*;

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
        assert_eq!(meter.peak().level, 50);
        let highs = meter.highs_since_reset();
        assert_eq!((highs.level, highs.reserved), (50, Some(128)));
        meter.reset_peak();
        let highs = meter.highs_since_reset();
        assert_eq!((highs.level, highs.reserved), (10, Some(64)));
    }
}
