//! How a scope's peak depends on its numeric tags.

use std::fmt;

use super::forecast::Forecast;
use super::formula::{FEWEST_POINTS, Formula};
use super::samples;
use crate::{Error, Result, Summary};

/// A formula for a scope's peak in one or two of its tags. It displays as that formula.
///
/// It has up to four terms among a constant, each tag, its square, and their products.
///
/// - It comes within 5% of every peak (for the smallest peaks, within 0.25% of the largest), and only
///   its constant may be negative.
/// - It rests on no one size: fitted without a tag's largest value, it must foretell the peaks there
///   within 20%.
/// - Failing that, the first call is left out if it lies above the formula, since libraries make their
///   workspaces then. Or the smallest sizes are, if four or more larger ones lie exactly on a formula,
///   which then ends in `from tokens = 256`.
#[derive(Clone, Debug, PartialEq)]
pub struct Fit {
    formula: Formula,
    forecast: Forecast,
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
    /// [`Error::NoFit`], with the reason: the space is sampled, more than two tags change, a tag has
    /// only two values, is negative or is missing from some calls, or two tags only change together.
    /// Three combinations are enough only if they lie exactly on a formula. A call that ran out of
    /// memory is left out, and no size as large is promised.
    pub fn fit(&self, path: &[&str], space: crate::Space) -> Result<Fit> {
        let no_scope = || Error::NoFit(format!("there is no scope {path:?}"));
        let no_space = || Error::NoFit(format!("{space} was not measured"));
        let scope = self.scope(path).ok_or_else(no_scope)?;
        let space = self.space(space).ok_or_else(no_space)?;
        let forecast = Forecast::of(self.profile(), &scope, space).map_err(Error::NoFit)?;
        Fit::of(&forecast).map_err(Error::NoFit)
    }
}

impl Fit {
    pub(crate) fn of(forecast: &Forecast) -> Result<Self, String> {
        let reason = "no constant, linear or quadratic formula comes within 5% of its peaks without resting on one of them";
        Ok(Self {
            formula: forecast.formula().ok_or(reason)?.clone(),
            forecast: forecast.clone(),
        })
    }

    /// The tag, with its largest value seen, whose square makes at least half of the peak there.
    pub(super) fn squared_tag(&self) -> Option<(&str, f64)> {
        let peaks = &self.forecast.samples().peaks;
        let is_squared = |&(at, _): &(usize, _)| {
            self.formula.is_squared(at, self.forecast.largest())
                && samples::distinct(peaks, at).len() >= FEWEST_POINTS
        };
        Some(self.tags().enumerate().find(is_squared)?.1)
    }

    /// The tags that the formula is in, each with the largest value seen.
    pub fn tags(&self) -> impl Iterator<Item = (&str, f64)> {
        self.forecast.tags()
    }

    /// The scope's peak at these values, by the formula. A tag that is left out has its largest
    /// value seen. Beyond the values seen the true peak may be higher: to choose a size, use
    /// [`largest_within`](Self::largest_within).
    ///
    /// `None` if a tag is not one of the formula's.
    #[must_use]
    pub fn predict(&self, values: &[(&str, f64)]) -> Option<u64> {
        let mut at = self.forecast.largest();
        for (tag, value) in values {
            at[self.forecast.position(tag)?] = *value;
        }
        Some(self.formula.at(at).round() as u64)
    }

    /// The largest whole value of `tag` that can be trusted to keep the space's level, with what the
    /// process holds besides, within `limit_bytes`. The other tag has its largest value seen.
    ///
    /// It errs on the small side. It allows for a term in the tag's square that the calls so far
    /// hide, for their scatter and for what they kept. It is at most 8 times the largest value
    /// seen, or 32 times where the square makes half of the peak. Run that size and ask again to
    /// come closer.
    ///
    /// | Where | It allows for |
    /// |---|---|
    /// | The peaks miss the formula | Twice its worst error; and 15% plus six times that error above the formula itself |
    /// | There is no formula, in the report | Twice as much, for the steps of an arena |
    /// | The sizes only ever doubled, or the highest peak is a power of two and its size is not | A buffer that doubles |
    /// | The last sizes rose faster than a square | A cube, or the power seen if that is higher |
    /// | Earlier calls kept memory, or unattached threads took some | That it grows with the size too, or that the call comes on top of it |
    /// | Several spaces of the host grow with the tag | Their sum, unless the space has a capacity of its own |
    ///
    /// A square that is rounded up to powers of two cannot be told from a plain one if the sizes run
    /// were powers of two as well.
    ///
    /// `None` if the peak does not depend on `tag`, or nothing fits.
    #[must_use]
    pub fn largest_within(&self, tag: &str, limit_bytes: u64) -> Option<u64> {
        let sizes = self.forecast.sizes(tag, limit_bytes)?;
        (sizes.safe > 0).then_some(sizes.safe)
    }

    /// The highest level that the space can reach: the least that its capacity, the cgroup,
    /// `RLIMIT_AS` or `RLIMIT_DATA` leaves it, after what else counts against them. It is the
    /// report's limit for [`largest_within`](Self::largest_within).
    #[must_use]
    pub fn limit_bytes(&self) -> Option<u64> {
        self.forecast.limit_bytes()
    }
}

impl fmt::Display for Fit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.formula.write(f, &self.forecast.samples().tags)
    }
}
