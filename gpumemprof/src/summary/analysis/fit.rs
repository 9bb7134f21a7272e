//! How a scope's peak depends on its numeric tags.

use std::collections::BTreeSet;
use std::fmt;

use super::{headroom, least_squares};
use crate::base::units::format_bytes;
use crate::record::{Profile, ScopeSummary, SpaceSummary, TaggedPeak};
use crate::{Error, Result, Summary};

/// The most by which a formula may miss any peak, as a share of it.
const TOLERATED_ERROR: f64 = 0.05;
/// A formula this close needs no further term.
const NEGLIGIBLE_ERROR: f64 = 0.0005;
const MOST_TERMS: u32 = 4;
const FEWEST_AFTER_WARM_UP: usize = 4;

/// The powers of the first and second tag.
type Powers = [i32; 2];
/// The values of the two tags, and the peak there.
type Point = ([f64; 2], f64);

/// A formula for a scope's peak in one or two of its tags. It displays as that formula.
#[derive(Clone, Debug, PartialEq)]
pub struct Fit {
    /// The tags that vary, each with the largest value seen.
    tags: Vec<(String, f64)>,
    terms: Vec<(Powers, f64)>,
    /// What the process held besides, when the scope's peak was highest.
    base_bytes: u64,
    limit_bytes: Option<u64>,
}

impl Summary {
    /// Fits the peak of a scope against its numeric tags, with constant, linear and quadratic terms
    /// and their products.
    ///
    /// ```
    /// use gpumemprof::{Space, profile_context};
    ///
    /// # gpumemprof::install!();
    /// # fn main() -> gpumemprof::Result<()> {
    /// for n in [100, 200, 300, 400] {
    ///     profile_context!("attention", seq_len = n, { std::hint::black_box(vec![0f32; n * n]); });
    /// }
    /// let fit = gpumemprof::get_summary().fit(&["attention"], Space::HEAP)?;
    /// assert_eq!(fit.predict(&[("seq_len", 1000.0)]), Some(4_000_000));
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    /// [`Error::NoFit`], with the reason, when the data do not allow one.
    pub fn fit(&self, path: &[&str], space: crate::Space) -> Result<Fit> {
        let no_scope = || Error::NoFit(format!("there is no scope {path:?}"));
        let no_space = || Error::NoFit(format!("{space} was not measured"));
        let scope = self.scope(path).ok_or_else(no_scope)?;
        let space = self.space(space).ok_or_else(no_space)?;
        Fit::of(self.profile(), &scope, space).map_err(Error::NoFit)
    }
}

impl Fit {
    pub(crate) fn of(
        profile: &Profile,
        scope: &ScopeSummary,
        space: &SpaceSummary,
    ) -> Result<Self, String> {
        let peaks = scope.tagged_peaks.get(&space.name);
        let measured = peaks.zip(scope.memory.get(&space.name));
        let (peaks, memory) = measured.ok_or("no measured call has a numeric tag")?;
        if memory.precision == crate::Precision::Sampled {
            return Err("its peaks are only lower bounds".into());
        }
        let tags = varying_tags(&peaks.0)?;
        let point = |peak: &TaggedPeak| {
            let values = [0, 1].map(|at| tags.get(at).map_or(1.0, |(tag, _)| peak.tags[tag]));
            (values, peak.peak_bytes as f64)
        };
        let points: Vec<Point> = peaks.0.iter().map(point).collect();
        if let [(first, _), (second, _)] = &tags[..]
            && move_together(&points)
        {
            return Err(format!("{first} and {second} only changed together"));
        }
        // The first call also pays for whatever is set up lazily, such as a library's workspace.
        let after_warm_up = || {
            let (first, later) = points
                .split_first()
                .filter(|(_, later)| later.len() >= FEWEST_AFTER_WARM_UP)?;
            let is_determined = varying_tags(&peaks.0[1..])
                .is_ok_and(|still| still.len() == tags.len())
                && !(tags.len() == 2 && move_together(later));
            best_terms(later, tags.len())
                .filter(|terms| is_determined && evaluate(terms, first.0) < first.1)
        };
        Ok(Self {
            terms: best_terms(&points, tags.len())
                .or_else(after_warm_up)
                .ok_or("no constant, linear or quadratic formula comes within 5% of its peaks")?,
            tags,
            base_bytes: memory
                .process_peak_bytes
                .saturating_sub(memory.process_rise_bytes),
            limit_bytes: headroom::highest_possible_level(profile, space),
        })
    }

    /// The tag, with its largest value seen, whose square makes at least half of the peak there.
    pub(super) fn squared_tag(&self) -> Option<(&str, f64)> {
        let largest = self.largest_values();
        let is_squared = |at: usize| {
            let squares = self.terms.iter().filter(|(powers, _)| powers[at] == 2);
            let bytes = evaluate(squares, largest);
            bytes > 0.0 && bytes >= evaluate(&self.terms, largest) / 2.0
        };
        self.tags().nth((0..self.tags.len()).position(is_squared)?)
    }

    fn largest_values(&self) -> [f64; 2] {
        [0, 1].map(|at| self.tags.get(at).map_or(1.0, |(_, largest)| *largest))
    }

    /// The tags that the formula is in, each with the largest value seen.
    pub fn tags(&self) -> impl Iterator<Item = (&str, f64)> {
        self.tags.iter().map(|(tag, largest)| (&**tag, *largest))
    }

    /// The scope's peak at these values. A tag that is left out has its largest value seen.
    ///
    /// `None` if a tag is not one of the formula's.
    #[must_use]
    pub fn predict(&self, values: &[(&str, f64)]) -> Option<u64> {
        let mut at = self.largest_values();
        for (tag, value) in values {
            at[self.tags.iter().position(|(known, _)| known == tag)?] = *value;
        }
        Some(evaluate(&self.terms, at).round() as u64)
    }

    /// The largest whole value of `tag` at which the space's level, with what the process held
    /// besides, stays within `limit_bytes`. The other tag has its largest value seen.
    ///
    /// `None` if the peak does not depend on `tag`, or nothing fits.
    #[must_use]
    pub fn largest_within(&self, tag: &str, limit_bytes: u64) -> Option<u64> {
        const BEYOND_ANY: u64 = 1 << 53;
        let room = limit_bytes.checked_sub(self.base_bytes)?;
        let fits = |value: u64| {
            self.predict(&[(tag, value as f64)])
                .is_some_and(|peak| peak <= room)
        };
        let (mut fitting, mut too_large) =
            (fits(1) && !fits(BEYOND_ANY)).then_some((1, BEYOND_ANY))?;
        while too_large - fitting > 1 {
            let middle = fitting.midpoint(too_large);
            *(if fits(middle) {
                &mut fitting
            } else {
                &mut too_large
            }) = middle;
        }
        Some(fitting)
    }

    /// The highest level that the space can reach: its capacity, less what a GPU's context and
    /// other processes take. It is the report's limit for [`largest_within`](Self::largest_within).
    #[must_use]
    pub fn limit_bytes(&self) -> Option<u64> {
        self.limit_bytes
    }
}

impl fmt::Display for Fit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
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
            for ((tag, _), power) in self.tags().zip(powers).filter(|(_, power)| **power > 0) {
                write!(f, " × {tag}{}", if *power == 2 { "²" } else { "" })?;
            }
        }
        Ok(())
    }
}

fn varying_tags(points: &[TaggedPeak]) -> Result<Vec<(String, f64)>, String> {
    let names: BTreeSet<&String> = points.iter().flat_map(|point| point.tags.keys()).collect();
    let mut varying = Vec::new();
    for name in names {
        let value = |point: &TaggedPeak| point.tags.get(name).copied();
        let values: Option<Vec<f64>> = points.iter().map(value).collect();
        let mut values =
            values.ok_or_else(|| format!("only some of its calls have the tag {name}"))?;
        values.sort_by(f64::total_cmp);
        values.dedup();
        match values[..] {
            [] | [_] => {}
            [_, _] => {
                return Err(format!(
                    "{name} had only two values, which cannot tell a line from a curve"
                ));
            }
            [smallest, ..] if smallest < 0.0 => return Err(format!("{name} was negative")),
            [.., largest] => varying.push((name.clone(), largest)),
        }
    }
    match varying.len() {
        0 => Err("its numeric tags never changed".into()),
        1 | 2 => Ok(varying),
        _ => Err("more than two of its numeric tags changed".into()),
    }
}

fn move_together(points: &[Point]) -> bool {
    let centred = |tag: usize| {
        let mean = points.iter().map(|(values, _)| values[tag]).sum::<f64>() / points.len() as f64;
        points.iter().map(move |(values, _)| values[tag] - mean)
    };
    let product = |a, b| centred(a).zip(centred(b)).map(|(a, b)| a * b).sum::<f64>();
    product(0, 1).powi(2) > 0.9 * product(0, 0) * product(1, 1)
}

fn term([x, y]: [f64; 2], [a, b]: Powers) -> f64 {
    x.powi(a) * y.powi(b)
}

fn evaluate<'a>(terms: impl IntoIterator<Item = &'a (Powers, f64)>, values: [f64; 2]) -> f64 {
    let weighted = |(powers, weight): &(Powers, f64)| weight * term(values, *powers);
    terms.into_iter().map(weighted).sum()
}

/// The formula with the fewest terms that one more term does not much improve on.
fn best_terms(points: &[Point], tags: usize) -> Option<Vec<(Powers, f64)>> {
    let mut all: Vec<Powers> = (0..3)
        .flat_map(|a| (0..if tags == 2 { 3 } else { 1 }).map(move |b| [a, b]))
        .collect();
    all.sort_by_key(|[a, b]| a + b);
    let mut best: Option<(f64, Vec<(Powers, f64)>)> = None;
    // A formula needs a point to spare, or it would fit anything.
    for count in (1..=MOST_TERMS).filter(|&count| (count as usize) < points.len()) {
        let choices = (0..1u32 << all.len()).filter(|choice| choice.count_ones() == count);
        let chosen = |choice: u32| {
            let places = (0..all.len()).filter(|at| choice >> at & 1 == 1);
            places.map(|at| all[at]).collect()
        };
        let tried = choices.filter_map(|choice| try_terms(points, chosen(choice)));
        let Some(closest) = tried.min_by(|a, b| a.0.total_cmp(&b.0)) else {
            continue;
        };
        if best.as_ref().is_none_or(|(error, _)| {
            *error > NEGLIGIBLE_ERROR && closest.0 < error / 3.0
                || *error > TOLERATED_ERROR && closest.0 < *error
        }) {
            best = Some(closest);
        }
    }
    best.filter(|(error, _)| *error <= TOLERATED_ERROR)
        .map(|(_, terms)| terms)
}

/// The formula in these terms, and its worst error. Memory does not shrink as a size grows, so only
/// the constant may be negative.
fn try_terms(points: &[Point], powers: Vec<Powers>) -> Option<(f64, Vec<(Powers, f64)>)> {
    // Errors are relative, except on peaks too small to say anything about large ones.
    let floor = points.iter().map(|it| it.1 / 20.0).fold(1.0, f64::max);
    let scaled = |value: &dyn Fn([f64; 2], f64) -> f64| {
        let relative = |&(values, peak): &Point| value(values, peak) / peak.max(floor);
        points.iter().map(relative).collect::<Vec<f64>>()
    };
    let column = |&powers: &Powers| scaled(&|values, _| term(values, powers));
    let columns: Vec<_> = powers.iter().map(column).collect();
    let weights = least_squares::solve(&columns, &scaled(&|_, peak| peak))?;
    let terms: Vec<(Powers, f64)> = powers.into_iter().zip(weights).collect();
    let errors = scaled(&|values, peak| (evaluate(&terms, values) - peak).abs());
    let error = errors.into_iter().fold(0.0, f64::max);
    terms
        .iter()
        .all(|(powers, weight)| weight.is_finite() && (*powers == [0, 0] || *weight > 0.0))
        .then_some((error, terms))
}
