//! Which scopes are fitted in which space, and those whose peak grows with the square of a tag.

use std::cmp::Reverse;

use super::samples::{self, Samples};
use super::{Fit, Forecast, headroom, quote};
use crate::base::Order;
use crate::base::units::{MB, format_bytes};
use crate::record::{Branch, Finding, Precision, Profile, ScopeSummary, SpaceSummary};

const MOST_FITS: usize = 6;
/// What the peak must come to at four times the largest value seen.
const NOTABLE_BYTES: u64 = 8 * MB;

/// The heaviest scopes that were called with different numeric tags, each family as one, and
/// that would run out of this space before any other.
pub(crate) fn tagged_rows(profile: &Profile, space: &SpaceSummary) -> Vec<ScopeSummary> {
    let points = |row: &ScopeSummary| Some(row.tagged_peaks.get(&space.name)?.0.len());
    if profile.scopes.iter().all(|row| points(row).is_none()) {
        return Vec::new();
    }
    let mut rows = Branch::flatten(Branch::grow(&profile.scopes, &|members| members > 1));
    rows.retain(|row| points(row) > Some(1) && tightest_space(profile, row) == Some(&space.name));
    rows.order_by_key(|row| Reverse(row.memory.get(&space.name).map(|memory| memory.peak_bytes)));
    rows.truncate(MOST_FITS);
    rows
}

/// The space in which a call failed, or else that of whose room the calls take the largest share.
fn tightest_space<'a>(profile: &'a Profile, row: &ScopeSummary) -> Option<&'a String> {
    let spaces = profile
        .spaces
        .iter()
        .filter(|space| row.tagged_peaks.contains_key(&space.name));
    let most_bytes =
        |space: &SpaceSummary| row.memory.get(&space.name).map_or(0, |it| it.peak_bytes);
    let largest = spaces.clone().map(most_bytes).max()?;
    let pressure = |space: &SpaceSummary| {
        let has_failed = (profile.failures.iter())
            .any(|failure| failure.space == space.name && samples::call_at(failure, row).is_some());
        let samples = Samples::of(profile, row, space).ok().filter(Samples::grows);
        let share = samples.map(
            |samples| match headroom::highest_possible_level(profile, space) {
                Some(limit) => {
                    samples::most_bytes(&samples.needs)
                        / limit.saturating_sub(samples.floor_bytes).max(1) as f64
                }
                // With no known limit, only its size speaks for a space.
                None if most_bytes(space) == largest => f64::INFINITY,
                None => 0.0,
            },
        );
        // RSS repeats the host's other spaces less exactly.
        let is_exact = space.precision != Precision::Sampled;
        // Numbers that are not negative are in the order of their bits.
        (
            has_failed,
            share.map(f64::to_bits),
            is_exact,
            most_bytes(space),
        )
    };
    Some(&spaces.rev().max_by_key(|space| pressure(space))?.name)
}

/// At most one for each space, since the scopes around a quadratic one are quadratic too.
pub(super) fn findings(profile: &Profile) -> impl Iterator<Item = Finding> {
    profile.spaces.iter().filter_map(|space| {
        let rows = tagged_rows(profile, space);
        rows.iter()
            .filter_map(|row| quadratic(profile, row, space))
            .min_by_key(|finding| Reverse(finding.path.as_ref().map(Vec::len)))
    })
}

fn quadratic(profile: &Profile, row: &ScopeSummary, space: &SpaceSummary) -> Option<Finding> {
    let fit = Fit::of(&Forecast::of(profile, row, space).ok()?).ok()?;
    let (tag, seen) = fit.squared_tag()?;
    let further = 4.0 * seen;
    let peaks = row.tagged_peaks.get(&space.name)?.0.iter();
    let at_largest = peaks.filter(|call| call.tags.get(tag) == Some(&seen));
    let measured = at_largest.map(|call| call.peak_bytes).max()?;
    let bytes = fit.predict(&[(tag, further)])?;
    if bytes < NOTABLE_BYTES.max(space.peak_bytes?) {
        return None;
    }
    let (scope, name) = (quote(&row.path), &space.name);
    let [now, then] = [measured, bytes].map(format_bytes);
    let message = format!(
        "The peak of {scope} in {name} grows with the square of {tag}: {now} at {seen}, and about {then} at {further}."
    );
    let remedy = format!(
        "Cap {tag}, or work in chunks. For attention, a fused kernel never builds the whole matrix of scores."
    );
    Some(Finding::new("quadratic", space, measured, message, &remedy).at(&row.path))
}
