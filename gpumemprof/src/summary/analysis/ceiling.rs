//! The most that a call may take at a size that was not run.
//!
//! A formula cannot say: a peak is the highest of several phases, and one that grows with the
//! square may lie wholly under the others at every size seen. But it lies under them, so at `r`
//! times a size that was seen, no sum or maximum of such phases takes more than `r²` times as much.

use super::formula::Formula;
use super::samples::{Point, Values, distinct, is_within, largest, most_bytes};

/// Points that follow no formula may be the steps of an arena that doubles.
const STEP_MARGIN: f64 = 2.0;
/// A few points show less scatter than further calls will have, and may show next to none.
const LEAST_SCATTER_MARGIN: f64 = 1.15;
const MARGIN_PER_ERROR: f64 = 6.0;
/// Steps cannot surprise below a size that was seen, but scatter can.
const MOST_MARGIN_WITHIN: f64 = 1.3;

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Ceiling {
    points: Vec<Point>,
    pub formula: Option<Formula>,
    /// The power of each tag that the bytes are taken not to outgrow.
    powers: [f64; 2],
    margin: f64,
    /// Whether a buffer that doubles would have given the same points as the formula.
    may_double: bool,
    /// Whether the most bytes are a power of two for which the sizes give no reason.
    is_rounded: bool,
}

impl Ceiling {
    pub fn of(points: &[Point], tags: usize) -> Self {
        let formula = Formula::of(points, tags);
        let margin = match &formula {
            Some(formula) if formula.is_exact() => 1.0 + 2.0 * formula.error,
            Some(formula) => LEAST_SCATTER_MARGIN + MARGIN_PER_ERROR * formula.error,
            None => STEP_MARGIN,
        };
        let may_double = formula.as_ref().is_some_and(|formula| {
            (0..tags)
                .any(|tag| !formula.is_squared(tag, largest(points)) && only_doubled(points, tag))
        });
        Self {
            powers: [0, 1].map(|tag| power(points, tag, margin)),
            points: points.to_vec(),
            formula,
            margin,
            may_double,
            is_rounded: is_power_of_two(most_bytes(points))
                && !largest(points).into_iter().all(is_power_of_two),
        }
    }

    pub fn at(&self, values: Values) -> f64 {
        let larger = self
            .points
            .iter()
            .filter(|(seen, _)| is_within(values, *seen));
        let from_above = least(larger.map(|(seen, _)| self.most_up_to(*seen)))
            * self.margin.min(MOST_MARGIN_WITHIN);
        from_above
            .min(self.stretched_to(values))
            .max(self.most_up_to(values))
    }

    /// A tag that only numbers the calls has peaks that may scatter, but do not rise with it.
    pub fn depends_on(&self, tag: usize) -> bool {
        let rises = || {
            let sizes = distinct(&self.points, tag);
            let lower = self
                .points
                .iter()
                .filter(|(it, _)| it[tag] <= sizes[(sizes.len() - 1) / 2]);
            most_bytes(&self.points) > LEAST_SCATTER_MARGIN * most_bytes(lower)
        };
        self.formula
            .as_ref()
            .map_or_else(rises, |formula| formula.depends_on(tag))
    }

    /// From the nearest point that is smaller in some tag.
    fn stretched_to(&self, values: Values) -> f64 {
        let stretch = |(seen, _): &Point| {
            let factor = |tag: usize| (values[tag] / seen[tag]).max(1.0).powf(self.powers[tag]);
            factor(0) * factor(1)
        };
        let shortest = least(self.points.iter().map(stretch).filter(|&it| it > 1.0));
        let nearest = self
            .points
            .iter()
            .filter(|point| stretch(point) == shortest);
        let seen = least(nearest.map(|(seen, _)| self.most_up_to(*seen))).max(1.0);
        let stretched = seen
            * match (self.is_rounded, self.may_double) {
                (true, _) => shortest.log2().ceil().exp2(),
                (_, true) => shortest.max(STEP_MARGIN),
                _ => shortest,
            };
        // That a hidden phase lies just under the points, and that they also scatter far more than
        // they show, is not allowed for at once.
        self.formula
            .as_ref()
            .map_or(stretched * self.margin, |formula| {
                (stretched * (1.0 + 2.0 * formula.error)).max(formula.at(values) * self.margin)
            })
    }

    fn most_up_to(&self, values: Values) -> f64 {
        most_bytes(
            self.points
                .iter()
                .filter(|(seen, _)| is_within(*seen, values)),
        )
    }
}

/// 2, unless the last stretch of the points rose faster than a square and their margin explain.
fn power(points: &[Point], tag: usize, margin: f64) -> f64 {
    const LEAST_STRETCH: f64 = 1.5;
    let (top, sizes) = (largest(points)[tag], distinct(points, tag));
    let lower = sizes.iter().rfind(|&&size| size * LEAST_STRETCH <= top);
    let lower = *lower.unwrap_or(&sizes[0]);
    // Only calls with the other tag no larger than one of the smaller calls had can be compared.
    let smaller: Vec<Point> = points
        .iter()
        .filter(|(it, _)| it[tag] <= lower)
        .copied()
        .collect();
    let other = largest(&smaller)[1 - tag];
    let larger = points.iter().filter(|(it, _)| it[1 - tag] <= other);
    let rise = most_bytes(larger) / most_bytes(&smaller).max(1.0);
    let slope = (rise / margin.min(MOST_MARGIN_WITHIN)).ln() / (top / lower).ln();
    if slope > 2.01 { slope.max(3.0) } else { 2.0 }
}

fn only_doubled(points: &[Point], tag: usize) -> bool {
    let sizes = distinct(points, tag);
    let is_doubling = |pair: &[f64]| is_power_of_two(pair[1] / pair[0]);
    sizes.windows(2).all(is_doubling)
}

/// To within a block's header.
fn is_power_of_two(value: f64) -> bool {
    (value.log2() - value.log2().round()).abs() < 0.001
}

fn least(values: impl Iterator<Item = f64>) -> f64 {
    values.fold(f64::INFINITY, f64::min)
}
