//! How large a scope's tags can be before a limit is reached.

use super::ceiling::Ceiling;
use super::formula::{FEWEST_POINTS, Formula};
use super::headroom::{self, Limit};
use super::samples::{self, Samples, Values};
use crate::record::{Profile, ScopeSummary, SpaceSummary};

/// No size is promised beyond this many times the largest seen.
const REACH: f64 = 8.0;
/// The same where the square is already in plain sight, and little can be hidden.
const REACH_OF_A_SQUARE: f64 = 32.0;

/// What a scope's calls say about other sizes, whether or not a formula describes them.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Forecast {
    demand: Demand,
    /// The same calls in the other spaces that draw on the limit.
    rivals: Vec<Demand>,
    limit: Option<Limit>,
}

/// How large one tag can be.
pub(crate) struct Sizes {
    /// 0 if no value can be trusted to fit.
    pub safe: u64,
    /// By the formula, if there is one and that is within reach.
    pub likely: Option<u64>,
    /// Whether `safe` is only as far as the sizes seen can speak for.
    pub is_out_of_reach: bool,
}

impl Forecast {
    pub fn of(
        profile: &Profile,
        scope: &ScopeSummary,
        space: &SpaceSummary,
    ) -> Result<Self, String> {
        let demand = Demand::new(Samples::of(profile, scope, space)?);
        let samples = &demand.samples;
        if samples.peaks.len() < FEWEST_POINTS && demand.peaks.formula.is_none() {
            return Err("three sizes are too few, unless they lie exactly on a line".into());
        }
        let highest = samples
            .floor_bytes
            .saturating_add(samples::most_bytes(&samples.needs) as u64);
        let limit = headroom::limit(profile, space, &(samples.floor_bytes..=highest));
        let is_shared = limit.as_ref().is_some_and(|limit| limit.is_shared);
        let rivals = (profile.spaces.iter())
            .filter(|other| {
                is_shared && headroom::has_hosts_limit(other) && other.name != space.name
            })
            .filter_map(|other| Samples::of(profile, scope, other).ok())
            .filter(|other| other.tags == samples.tags && other.grows())
            .map(Demand::new)
            .collect();
        Ok(Self {
            demand,
            rivals,
            limit,
        })
    }

    pub(super) fn formula(&self) -> Option<&Formula> {
        self.demand.peaks.formula.as_ref()
    }

    pub(super) fn samples(&self) -> &Samples {
        &self.demand.samples
    }

    pub fn tags(&self) -> impl Iterator<Item = (&str, f64)> {
        let tags = self.demand.samples.tags.iter();
        tags.map(String::as_str).zip(self.largest())
    }

    /// The tags and the peak of a call that took far more than any other, and kept it.
    pub fn hoarder(&self) -> Option<(impl Iterator<Item = (&str, f64)>, u64)> {
        let (values, bytes) = self.demand.samples.hoarder?;
        Some((self.tags().map(|(tag, _)| tag).zip(values), bytes as u64))
    }

    pub fn limit_bytes(&self) -> Option<u64> {
        Some(self.limit.as_ref()?.level_bytes)
    }

    /// The name and size of the `ulimit` that the limit comes from.
    pub fn mapping_limit(&self) -> Option<(&str, u64)> {
        let mapping = self.limit.as_ref()?.mapping.as_ref()?;
        Some((&mapping.name, mapping.limit_bytes))
    }

    /// `None` if nothing depends on the tag.
    pub fn sizes(&self, tag: &str, limit_bytes: u64) -> Option<Sizes> {
        let (tag, largest) = (self.position(tag)?, self.largest());
        let demand = Some(&self.demand).filter(|demand| demand.depends_on(tag))?;
        let formula = self.formula();
        let is_squared = formula.is_some_and(|formula| formula.is_squared(tag, largest));
        let reach = (largest[tag] * if is_squared { REACH_OF_A_SQUARE } else { REACH }) as u64;
        // Sizes are whole numbers.
        if reach == 0 {
            return None;
        }
        let largest_by = |level: &dyn Fn(Values) -> f64| {
            last_true(reach, |size| {
                let mut values = largest;
                values[tag] = size as f64;
                let has_failed = |failed: &Values| samples::is_within(*failed, values);
                level(values).round() <= limit_bytes as f64
                    && !demand.samples.failed.iter().any(has_failed)
            })
        };
        let safe = largest_by(&|values| {
            let rise = |rival: &Demand| rival.most(values) - rival.samples.resting_bytes as f64;
            demand.most(values) + self.rivals.iter().map(rise).sum::<f64>()
        });
        let likely = formula.map(|formula| {
            let formulas = self
                .rivals
                .iter()
                .filter_map(|it| it.peaks.formula.as_ref());
            let peak = |values| {
                formulas
                    .clone()
                    .chain([formula])
                    .map(|it| it.at(values))
                    .sum::<f64>()
            };
            largest_by(&|values| demand.samples.resting_bytes as f64 + peak(values))
        });
        Some(Sizes {
            safe,
            likely: likely.filter(|&likely| likely < reach),
            is_out_of_reach: safe == reach,
        })
    }

    pub(super) fn largest(&self) -> Values {
        samples::largest(&self.demand.samples.peaks)
    }

    pub(super) fn position(&self, tag: &str) -> Option<usize> {
        self.tags().position(|(known, _)| known == tag)
    }
}

/// A scope's calls in one space.
#[derive(Clone, Debug, PartialEq)]
struct Demand {
    samples: Samples,
    peaks: Ceiling,
    /// Where they are more than the peaks.
    needs: Option<Ceiling>,
}

impl Demand {
    fn new(samples: Samples) -> Self {
        let ceiling = |points| Ceiling::of(points, samples.tags.len());
        Self {
            peaks: ceiling(&samples.peaks),
            needs: (samples.needs != samples.peaks).then(|| ceiling(&samples.needs)),
            samples,
        }
    }

    /// The level that a call will not exceed. What earlier calls kept may be an arena that must
    /// grow with the size, or a cache on top of which the call comes.
    fn most(&self, values: Values) -> f64 {
        let on_top = self.samples.resting_bytes as f64 + self.peaks.at(values);
        let grown = |needs: &Ceiling| self.samples.floor_bytes as f64 + needs.at(values);
        on_top.max(self.needs.as_ref().map_or(0.0, grown))
    }

    fn depends_on(&self, tag: usize) -> bool {
        let mut ceilings = self.needs.iter().chain([&self.peaks]);
        ceilings.any(|ceiling| ceiling.depends_on(tag))
    }
}

/// The last of `1..=most` for which `holds` does, or 0.
fn last_true(most: u64, holds: impl Fn(u64) -> bool) -> u64 {
    let (mut low, mut high) = (0, most);
    while low < high {
        let middle = high - (high - low) / 2;
        if holds(middle) {
            low = middle
        } else {
            high = middle - 1
        }
    }
    low
}
