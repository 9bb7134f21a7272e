//! From recorded and sampled blocks to sites.
//!
//! What the samples stand for is known exactly in total: for medium blocks in each scope, and for
//! small ones in the space. The estimates are corrected to add up to that.

use rustc_hash::FxHashMap;

use crate::base::Order;
use crate::record::stack::StackId;
use crate::record::{Amount, Estimate, Moment, Site, Stack, Tier, Trace};

/// Of one space. The lesser ones join their scope's site without a stack.
const MOST_SITES: usize = 16_384;

/// One row of a ledger.
pub(crate) struct Observed {
    /// An index into a list of paths.
    pub path: usize,
    pub trace: Option<Trace>,
    pub at_peak: Amount,
    pub now: Amount,
    /// Weighted bytes and blocks.
    pub allocated: (u64, u64),
}

/// Blocks of which a sample was taken, and whose total is known.
#[derive(Default)]
struct Stratum {
    total_bytes: u64,
    samples: Vec<(Key, Amount)>,
    /// Sites that have blocks here that were sure to be sampled, and may have others.
    certain: Vec<Key>,
}

/// A path and a stack.
type Key = (usize, Option<StackId>);

#[derive(Default)]
struct Gathered(FxHashMap<Key, Site>);

/// `levels` are those at the peak and now, where blocks may be too small to be recorded.
pub(crate) fn estimate(
    space: &str,
    paths: &[Vec<String>],
    rows: &[Observed],
    levels: [u64; 2],
) -> Vec<Site> {
    let mut sites = Gathered::default();
    for (moment, level) in [Moment::Peak, Moment::Now].into_iter().zip(levels) {
        sites.add_held(rows, moment, level);
    }
    for row in rows.iter().filter(|row| row.allocated.0 > 0) {
        let site = sites.at((row.path, row.trace.map(Trace::stack)));
        site.allocated_bytes = site.allocated_bytes.saturating_add(row.allocated.0);
        site.allocations = site
            .allocations
            .saturating_add(whole_blocks(row.allocated.1 as f64));
        let is_idle = site.at_peak_bytes.max(site.alive_bytes) == 0;
        site.estimated |= is_idle && row.trace.is_some_and(Trace::is_sampled);
    }
    let mut sites: Vec<_> = sites.0.into_iter().collect();
    sites.retain(|(_, site)| site.rank().0 != (0, 0));
    sites.order_by_key(|(key, site)| (site.rank(), *key));
    let mut rest = Gathered::default();
    for ((path, _), site) in sites.split_off(sites.len().min(MOST_SITES)) {
        rest.at((path, None)).add(&site);
    }
    let complete = |((path, stack), site): (Key, Site)| Site {
        space: space.into(),
        path: paths.get(path).cloned().unwrap_or_default(),
        stack: stack.map(Stack::numbered).unwrap_or_default(),
        ..site
    };
    sites.into_iter().chain(rest.0).map(complete).collect()
}

/// How far the samples of one site may be off.
#[derive(Clone, Copy, Default)]
struct Spread {
    variance: f64,
    /// The most that one sample stands for beside itself.
    step: f64,
}

impl Spread {
    fn with(self, amount: Amount) -> Self {
        let unseen = amount.weighted_bytes.saturating_sub(amount.bytes);
        Self {
            variance: self.variance + amount.variance(),
            step: self.step.max(unseen as f64 / amount.blocks.max(1) as f64),
        }
    }

    /// Two standard deviations, and two samples, since a few are far from normally distributed.
    fn error_bytes(self) -> u64 {
        (2.0 * (self.variance.sqrt() + self.step)) as u64
    }
}

/// What some blocks stand for, by their own sample alone.
pub(super) fn uncorrected(amount: Amount) -> Estimate {
    Estimate {
        bytes: amount.weighted_bytes,
        error_bytes: Spread::default().with(amount).error_bytes(),
    }
}

fn whole_blocks(weighted: f64) -> u64 {
    (weighted / Amount::BLOCK as f64).round() as u64
}

/// Stands for the path of small blocks that no sample accounts for, which is not known.
const NO_PATH: usize = usize::MAX;

impl Gathered {
    fn at(&mut self, key: Key) -> &mut Site {
        self.0.entry(key).or_default()
    }

    fn add(&mut self, key: Key, moment: Moment, held: Estimate, blocks: u64) {
        let site = self.at(key);
        site.hold(moment, held);
        if moment == Moment::Now {
            site.alive_blocks = site.alive_blocks.saturating_add(blocks);
        }
    }

    fn add_held(&mut self, rows: &[Observed], moment: Moment, level: u64) {
        let mut strata: FxHashMap<usize, Stratum> = FxHashMap::default();
        let mut small_bytes = level;
        for row in rows {
            let amount = if moment == Moment::Peak {
                row.at_peak
            } else {
                row.now
            };
            let (key, tier) = (
                (row.path, row.trace.map(Trace::stack)),
                row.trace.map(Trace::tier),
            );
            if amount.blocks == 0 {
                continue;
            } else if tier == Some(Tier::Small) {
                strata
                    .entry(NO_PATH)
                    .or_default()
                    .samples
                    .push((key, amount));
                continue;
            }
            small_bytes = small_bytes.saturating_sub(amount.bytes);
            let medium = strata.entry(row.path).or_default();
            if row.trace.is_some_and(|trace| !trace.is_sampled()) {
                medium
                    .certain
                    .extend((tier == Some(Tier::Medium)).then_some(key));
                self.add(key, moment, Estimate::exactly(amount.bytes), amount.blocks);
            } else {
                medium.total_bytes = medium.total_bytes.saturating_add(amount.bytes);
                medium.samples.extend(tier.map(|_| (key, amount)));
            }
        }
        strata.entry(NO_PATH).or_default().total_bytes = small_bytes;
        for (path, stratum) in strata.iter().filter(|(_, it)| it.total_bytes > 0) {
            self.add_stratum(*path, stratum, moment);
        }
    }

    fn add_stratum(&mut self, path: usize, stratum: &Stratum, moment: Moment) {
        let (shares, mut spreads) = (stratum.shares(), FxHashMap::<Key, Spread>::default());
        let rest = stratum.total_bytes - shares.iter().sum::<u64>();
        for (&(key, amount), bytes) in stratum.samples.iter().zip(shares) {
            let spread = spreads.entry(key).or_default();
            *spread = spread.with(amount);
            let scale = bytes as f64 / amount.weighted_bytes.max(1) as f64;
            let blocks = whole_blocks(amount.weighted_blocks as f64 * scale);
            self.add(key, moment, Estimate::exactly(bytes), blocks);
        }
        for (key, spread) in spreads {
            let error_bytes = spread.error_bytes().min(stratum.total_bytes);
            self.add(
                key,
                moment,
                Estimate {
                    bytes: 0,
                    error_bytes,
                },
                0,
            );
        }
        if rest > 0 {
            self.add((path, None), moment, Estimate::exactly(rest), 0);
        }
        // Any of these sites may have made what no sample accounts for, or what a sample or two would.
        let weight = |(_, amount): &(Key, Amount)| amount.weighted_bytes / amount.blocks;
        let coarsest = stratum.samples.iter().map(weight).max().unwrap_or(0);
        let missed = rest.max(coarsest.saturating_mul(3).min(stratum.total_bytes));
        let sampled = stratum.samples.iter().map(|&(key, _)| (key, rest));
        for (key, least) in sampled.chain(stratum.certain.iter().map(|&key| (key, missed))) {
            let site = self.at(key);
            let error = match moment {
                Moment::Peak => &mut site.at_peak_error_bytes,
                Moment::Now => &mut site.alive_error_bytes,
            };
            *error = least.max(*error);
            site.estimated = true;
        }
    }
}

impl Stratum {
    /// Each sample's bytes. The least certain take most of the difference from the total, unless
    /// that is too large to be their error: then it belongs to sites that had no sample.
    fn shares(&self) -> Vec<u64> {
        let (amounts, total) = (
            self.samples.iter().map(|(_, it)| it),
            self.total_bytes as f64,
        );
        let variance: f64 = amounts.clone().map(|it| it.variance()).sum();
        let missing = total
            - amounts
                .clone()
                .map(|it| it.weighted_bytes as f64)
                .sum::<f64>();
        let is_their_error = missing <= 3.0 * variance.sqrt();
        let correction = if is_their_error {
            missing / variance.max(1.0)
        } else {
            0.0
        };
        let corrected = amounts.map(|amount| {
            (amount.weighted_bytes as f64 + correction * amount.variance()).max(amount.bytes as f64)
        });
        let scale = (total / corrected.clone().sum::<f64>()).min(1.0);
        let mut left = self.total_bytes;
        let take = |bytes: f64| {
            let share = ((bytes * scale) as u64).min(left);
            left -= share;
            share
        };
        let mut shares: Vec<u64> = corrected.map(take).collect();
        if let Some(largest) = shares.iter_mut().max().filter(|_| is_their_error) {
            *largest += left;
        }
        shares
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Stack, number of blocks, their size, and the distance between samples as a power of two.
    type Truth = [(StackId, u64, u64, u8)];

    fn sampled(truth: &Truth, seed: u64) -> Vec<Site> {
        let (mut random, mut rows) = (fastrand::Rng::with_seed(seed), Vec::new());
        for &(stack, blocks, bytes, bits) in truth {
            let tier = if bytes < 4096 {
                Tier::Small
            } else {
                Tier::Medium
            };
            let odds = -(-(bytes as f64) / f64::from(1 << bits)).exp_m1();
            let taken = (0..blocks).filter(|_| random.f64() < odds).count() as u64;
            let trace = Trace::new(stack, tier, bits);
            let times = |count: u64| {
                Amount::from_words(
                    trace
                        .unwrap()
                        .amount_of(bytes)
                        .to_words()
                        .map(|it| it * count),
                )
            };
            let unsampled = (tier == Tier::Medium).then(|| (None, times(blocks - taken)));
            for (trace, now) in unsampled.into_iter().chain([(trace, times(taken))]) {
                rows.push(Observed {
                    path: 0,
                    trace,
                    at_peak: now,
                    now,
                    allocated: (0, 0),
                });
            }
        }
        let total = truth
            .iter()
            .map(|(_, blocks, bytes, _)| blocks * bytes)
            .sum();
        let sites = estimate("heap", &[Vec::new()], &rows, [total; 2]);
        assert_eq!(
            sites.iter().map(|site| site.alive_bytes).sum::<u64>(),
            total
        );
        sites
    }

    #[test]
    #[cfg_attr(miri, ignore = "too long")]
    fn over_many_seeds_estimates_are_unbiased_and_within_their_error() {
        const SEEDS: u64 = 400;
        let truth = [
            (1, 4000, 1000, 12),
            (2, 3000, 64, 12),
            (3, 1000, 3000, 17),
            (4, 500, 100, 13),
            (5, 300, 16_000, 18),
            (6, 100, 8000, 16),
        ];
        let runs: Vec<_> = (0..SEEDS).map(|seed| sampled(&truth, seed)).collect();
        for (stack, blocks, bytes, _) in truth {
            let of_stack = |sites: &Vec<Site>| {
                let site = sites.iter().find(|site| site.stack.id() == Some(stack));
                site.map_or_else(Estimate::default, |site| site.held(Moment::Now))
            };
            let (estimates, truth) = (runs.iter().map(of_stack), blocks * bytes);
            let within = estimates
                .clone()
                .filter(|it| it.bytes.abs_diff(truth) <= it.error_bytes);
            assert!(within.count() as u64 * 100 >= SEEDS * 95, "stack {stack}");
            let misses = estimates.map(|it| it.bytes as f64 - truth as f64);
            let mean = misses.clone().sum::<f64>() / SEEDS as f64;
            let error_of_mean = misses.map(|miss| miss * miss).sum::<f64>().sqrt() / SEEDS as f64;
            assert!(
                mean.abs() < 3.5 * error_of_mean,
                "stack {stack}: {mean} of {truth}"
            );
        }
    }

    #[test]
    fn what_no_sample_saw_is_not_given_to_those_that_were_seen() {
        let sites = sampled(&[(1, 1000, 1000, 12), (2, 1000, 1000, 30)], 1);
        let of = |stack| sites.iter().find(|site| site.stack.id() == stack).unwrap();
        assert!(of(Some(1)).alive_bytes.abs_diff(1_000_000) < 200_000);
        assert!(of(None).alive_bytes.abs_diff(1_000_000) < 200_000);
    }
}
