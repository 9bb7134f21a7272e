//! The polynomial that describes some points, if one does.

use std::fmt;

use super::least_squares;
use super::samples::{Point, Values, distinct, largest, most_bytes, move_together};
use crate::base::Order;
use crate::base::units::format_bytes;

/// The most by which a formula may miss any point, as a share of it.
const TOLERATED_ERROR: f64 = 0.05;
/// The same for a tag's largest value, when the weights are found without it.
const TOLERATED_SURPRISE: f64 = 0.2;
/// A formula this close needs no further term.
const NEGLIGIBLE_ERROR: f64 = 0.0005;
const MOST_TERMS: u32 = 4;
/// With fewer, only an exact formula is more than chance.
pub(super) const FEWEST_POINTS: usize = 4;

/// The powers of the first and second tag.
type Powers = [i32; 2];

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Formula {
    terms: Vec<(Powers, f64)>,
    /// The most by which it misses a point, as a share of it.
    pub error: f64,
    /// The first tag's value from which it holds, if smaller ones follow another law.
    from: Option<f64>,
}

impl Formula {
    pub fn of(points: &[Point], tags: usize) -> Option<Self> {
        best(points, tags)
            .or_else(|| after_warm_up(points, tags))
            .or_else(|| (tags == 1).then(|| of_largest_sizes(points))?)
    }

    pub fn at(&self, values: Values) -> f64 {
        self.part(values, |_| true)
    }

    fn part(&self, values: Values, is_wanted: impl Fn(Powers) -> bool) -> f64 {
        let terms = self.terms.iter().filter(|(powers, _)| is_wanted(*powers));
        terms
            .map(|(powers, weight)| weight * term(values, *powers))
            .sum()
    }

    pub fn is_exact(&self) -> bool {
        self.error <= NEGLIGIBLE_ERROR
    }

    pub fn depends_on(&self, tag: usize) -> bool {
        self.terms.iter().any(|(powers, _)| powers[tag] > 0)
    }

    /// Whether the tag's square makes at least half of the bytes at these values.
    pub fn is_squared(&self, tag: usize, values: Values) -> bool {
        let bytes = self.part(values, |powers| powers[tag] == 2);
        bytes > 0.0 && bytes >= self.at(values) / 2.0
    }

    pub fn write(&self, f: &mut fmt::Formatter<'_>, tags: &[String]) -> fmt::Result {
        for (at, (powers, weight)) in self.terms.iter().rev().enumerate() {
            let sign = match (at, *weight < 0.0) {
                (0, _) => "",
                (_, true) => " - ",
                (_, false) => " + ",
            };
            match weight.abs() {
                small @ ..100.0 if (small - small.round()).abs() > 0.005 => {
                    write!(f, "{sign}{small:.2} B")?
                }
                large => write!(f, "{sign}{}", format_bytes(large.round() as u64))?,
            }
            for (tag, power) in tags.iter().zip(powers).filter(|(_, power)| **power > 0) {
                write!(f, " × {tag}{}", if *power == 2 { "²" } else { "" })?;
            }
        }
        self.from
            .map_or(Ok(()), |from| write!(f, ", from {} = {from}", tags[0]))
    }
}

fn term([x, y]: Values, [a, b]: Powers) -> f64 {
    x.powi(a) * y.powi(b)
}

/// The first call also pays for whatever is set up lazily, such as a library's workspace.
fn after_warm_up(points: &[Point], tags: usize) -> Option<Formula> {
    let (first, later) = points.split_first()?;
    let is_determined = later.len() >= FEWEST_POINTS
        && (0..tags).all(|tag| distinct(later, tag).len() > 2)
        && largest(later) == largest(points)
        && !(tags == 2 && move_together(later));
    let formula = is_determined.then(|| best(later, tags))??;
    (formula.at(first.0) < first.1).then_some(formula)
}

/// A peak is the highest of a call's phases, and at small sizes another phase may be highest.
fn of_largest_sizes(points: &[Point]) -> Option<Formula> {
    let mut points = points.to_vec();
    points.order_by(|a, b| a.0[0].total_cmp(&b.0[0]));
    (1..=points.len().saturating_sub(FEWEST_POINTS)).find_map(|first| {
        let (smaller, larger) = points.split_at(first);
        let formula = best(larger, 1)?;
        // Among so many subsets, some would come near a formula by chance.
        let is_phase = formula.is_exact()
            && formula.depends_on(0)
            && smaller
                .iter()
                .all(|(values, bytes)| formula.at(*values) <= bytes * (1.0 + TOLERATED_ERROR));
        is_phase.then_some(Formula {
            from: Some(larger[0].0[0]),
            ..formula
        })
    })
}

/// The formula with the fewest terms that one more term does not much improve on.
fn best(points: &[Point], tags: usize) -> Option<Formula> {
    let mut all: Vec<Powers> = (0..3)
        .flat_map(|a| (0..if tags == 2 { 3 } else { 1 }).map(move |b| [a, b]))
        .collect();
    all.order_by_key(|[a, b]| a + b);
    let mut best: Option<Formula> = None;
    // A formula needs a point to spare, or it would fit anything.
    for count in (1..=MOST_TERMS).filter(|&count| (count as usize) < points.len()) {
        let to_beat = match &best {
            None => TOLERATED_ERROR,
            Some(best) if best.is_exact() => break,
            Some(best) => best.error / 3.0,
        };
        let choices = (0..1u32 << all.len()).filter(|choice| choice.count_ones() == count);
        let chosen = |choice: u32| {
            let places = (0..all.len()).filter(|at| choice >> at & 1 == 1);
            places.map(|at| all[at]).collect()
        };
        let mut tried: Vec<_> = choices.filter_map(|it| solve(points, chosen(it))).collect();
        tried.retain(|formula| formula.error <= to_beat);
        tried.order_by(|a, b| a.error.total_cmp(&b.error));
        let is_sound = |it: &Formula| (0..tags).all(|tag| holds_without_largest(it, points, tag));
        best = tried.into_iter().find(is_sound).or(best);
    }
    best.filter(|formula| points.len() >= FEWEST_POINTS || formula.is_exact())
}

/// Whether the other points foretell those at a tag's largest value. Any curve can be bent through
/// one point that lies far from the rest.
fn holds_without_largest(formula: &Formula, points: &[Point], tag: usize) -> bool {
    let top = largest(points)[tag];
    let (left_out, rest): (Vec<Point>, Vec<Point>) =
        points.iter().partition(|(values, _)| values[tag] == top);
    let powers = formula.terms.iter().map(|(powers, _)| *powers).collect();
    solve(&rest, powers).is_some_and(|other| {
        let is_foretold = |(values, bytes): &Point| {
            (other.at(*values) - bytes).abs() <= TOLERATED_SURPRISE * bytes.max(error_floor(points))
        };
        left_out.iter().all(is_foretold)
    })
}

/// Errors are relative, except on points too small to say anything about large ones.
fn error_floor(points: &[Point]) -> f64 {
    (most_bytes(points) / 20.0).max(1.0)
}

/// The formula in these terms. Memory does not shrink as a size grows, so only the constant may be
/// negative.
fn solve(points: &[Point], powers: Vec<Powers>) -> Option<Formula> {
    let floor = error_floor(points);
    let scaled = |value: &dyn Fn(Values, f64) -> f64| {
        let relative = |&(values, bytes): &Point| value(values, bytes) / bytes.max(floor);
        points.iter().map(relative).collect::<Vec<f64>>()
    };
    let column = |&powers: &Powers| scaled(&|values, _| term(values, powers));
    let columns: Vec<_> = powers.iter().map(column).collect();
    let weights = least_squares::solve(&columns, &scaled(&|_, bytes| bytes))?;
    let terms: Vec<(Powers, f64)> = powers.into_iter().zip(weights).collect();
    let is_possible = |(powers, weight): &(Powers, f64)| {
        weight.is_finite() && (*powers == [0, 0] || *weight > 0.0)
    };
    let mut formula = terms.iter().all(is_possible).then_some(Formula {
        terms,
        error: 0.0,
        from: None,
    })?;
    let errors = scaled(&|values, bytes| (formula.at(values) - bytes).abs());
    formula.error = errors.into_iter().fold(0.0, f64::max);
    Some(formula)
}
