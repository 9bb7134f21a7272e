//! Whether what was gained in each part of a run keeps its pace to the end.

use crate::base::Order;

/// The later half must keep this much of the earlier one's pace, and the very end this much of the whole's.
const LATER_HALF: f64 = 0.55;
const AT_THE_END: f64 = 0.35;
/// A rise in fewer parts is a step or two.
const FEWEST_PARTS: usize = 4;

/// A rise that had not stopped.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Steady {
    pub first_part: usize,
    /// Without what a warm-up gained beyond the later pace.
    pub bytes: f64,
    /// How many parts may pass without a gain.
    pub longest_pause: usize,
}

fn quantile(mut values: Vec<f64>, share: f64) -> f64 {
    values.order_by(f64::total_cmp);
    values
        .get((values.len() as f64 * share) as usize)
        .copied()
        .unwrap_or(0.0)
}

fn sum(gains: &[f64]) -> f64 {
    gains.iter().sum()
}

/// Of the bytes that survive from each part.
pub(super) fn of_survivors(gains: &[f64]) -> Option<Steady> {
    // One huge block among many is no change of pace.
    let usual = quantile(
        gains.iter().copied().filter(|&gain| gain > 0.0).collect(),
        0.7,
    );
    let evened: Vec<f64> = gains.iter().map(|gain| gain.min(usual)).collect();
    let steady = steady(gains, false).or_else(|| steady(&evened, false))?;
    is_spread(gains, steady.first_part).then_some(steady)
}

/// Of the lowest level in each part, which must gain clearly more than it ever falls back.
/// `doubles` says that each gain may come after twice as long as the last, as a `Vec`'s do.
pub(super) fn of_lows(lows: &[u64], doubles: bool) -> Option<Steady> {
    let mut floors = lows.to_vec();
    for at in (1..floors.len()).rev() {
        floors[at - 1] = floors[at - 1].min(floors[at]);
    }
    let swing = lows
        .iter()
        .zip(&floors)
        .map(|(low, floor)| low - floor)
        .max()? as f64;
    let gains: Vec<f64> = floors
        .windows(2)
        .map(|pair| (pair[1] - pair[0]) as f64)
        .collect();
    let steady = steady(&gains, doubles)?;
    let later = steady.first_part + (gains.len() - steady.first_part) / 4;
    let is_clear = sum(&gains[later..]) > 3.0 * swing
        && sum(&gains[gains.len() - steady.longest_pause..]) > swing / 2.0;
    (is_clear && is_spread(&gains, steady.first_part)).then_some(steady)
}

/// A pool that grows to each new record gains seldom, like a rare leak, but has had most of it early.
fn is_spread(gains: &[f64], first: usize) -> bool {
    let gains = &gains[first..];
    let is_often = 2 * gains.iter().filter(|&&gain| gain > 0.0).count() >= gains.len();
    is_often || sum(&gains[..=gains.len() / 4]) <= 0.6 * sum(gains)
}

fn steady(gains: &[f64], doubles: bool) -> Option<Steady> {
    // A warm-up must not make all the rest look like nothing.
    let start = gains.iter().position(|&gain| gain > 0.0)?;
    let rest = &gains[start + (gains.len() - start).div_ceil(16)..];
    let noise = sum(rest) / rest.len().max(1) as f64 / if doubles { 16.0 } else { 4.0 };
    let mut gaining: Vec<usize> = (0..gains.len()).filter(|&at| gains[at] > noise).collect();

    // A pause unlike any other parts two phases, of which the later counts.
    let pauses_of = |gaining: &[usize]| {
        let pauses = gaining.windows(2).map(|pair| pair[1] - pair[0] - 1);
        let mut pauses: Vec<_> = pauses.zip(1..).collect();
        pauses.sort_unstable_by(|a, b| b.cmp(a));
        (pauses.len() + 1 >= FEWEST_PARTS).then(|| (pauses[0], pauses[1].0))
    };
    let (mut longest, mut second) = pauses_of(&gaining)?;
    while longest.0 > 3 * second + 3 {
        gaining.drain(..longest.1);
        (longest, second) = pauses_of(&gaining)?;
    }
    let (first, last, pause) = (
        gaining[0],
        gaining[gaining.len() - 1],
        longest.0.min(2 * second + 2),
    );
    let length = gains.len() - first;
    let patience = if doubles { 2.3 } else { 1.5 } * (pause + 1) as f64;
    let ending = (length / 8).max(patience.ceil() as usize).min(length - 1);
    let mean = |gains: &[f64]| sum(gains) / gains.len().max(1) as f64;

    // What comes in bursts or seldom may be a burst short anywhere.
    let bursts = gains[first..]
        .split(|&gain| gain <= noise)
        .map(sum)
        .filter(|&it| it > 0.0);
    let (burst, end) = match pause {
        ..2 => (0.0, gains.len()),
        _ => (quantile(bursts.collect(), 0.4), last + 1),
    };
    let after_warm_up = first + length.div_ceil(8);
    let middle = (first + end).div_ceil(2).max(after_warm_up + 1).min(end);
    let (earlier, later) = (
        &gains[after_warm_up.min(middle)..middle],
        &gains[middle..end],
    );
    let usual = mean(&gains[after_warm_up..]);
    let at_the_end = sum(&gains[gains.len() - ending..]);
    let keeps_pace = sum(later) + burst >= LATER_HALF * mean(earlier) * later.len() as f64
        && last + ending >= gains.len()
        && at_the_end
            >= (AT_THE_END * usual * ending as f64).min(if pause < 2 {
                f64::MAX
            } else {
                burst / 3.0
            });
    keeps_pace.then(|| Steady {
        first_part: first,
        bytes: sum(&gains[first..]).min(usual * length as f64),
        longest_pause: ending,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_steady(level: impl Fn(f64) -> f64, doubles: bool) -> bool {
        let lows: Vec<_> = (0..=32)
            .map(|at| (1e6 * level(f64::from(at) / 32.0)) as u64)
            .collect();
        of_lows(&lows, doubles).is_some()
    }

    #[test]
    fn rises() {
        assert!(is_steady(|x| x, false));
        assert!(
            is_steady(|x| x + if x > 0.0 { 1e3 } else { 0.0 }, false),
            "after a warm-up"
        );
        assert!(is_steady(|x| (x - 0.75).max(0.0), false), "late");
        assert!(is_steady(|x| x * x, false));
        assert!(
            is_steady(|x| (5.0 * x + 0.5).floor(), false),
            "in five steps"
        );
        for size in 512..1024 {
            let capacity = |x| f64::from(((x * f64::from(size)) as u32).next_power_of_two());
            assert!(is_steady(capacity, true), "a list of {size}");
        }
    }

    #[test]
    fn other_shapes() {
        assert!(!is_steady(|_| 5.0, false));
        assert!(!is_steady(|x| x.min(0.9), false), "a cache that fills");
        assert!(
            !is_steady(|x| x.min(0.7) + f64::from(x > 0.97) / 20.0, false),
            "and then jitters"
        );
        assert!(
            !is_steady(|x| 1.0 - (-2.0 * x).exp(), false),
            "ever more slowly"
        );
        assert!(!is_steady(|x| x % 0.4, false), "one that is cleared");
        assert!(!is_steady(|x| f64::from(x > 0.9), false), "one late step");
        assert!(
            !is_steady(|x| (1000.0 * x + 1.0).log2().floor(), true),
            "a pool"
        );
    }
}
