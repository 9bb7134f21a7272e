//! Scopes whose peak grows with the square of a tag.

use std::cmp::Reverse;

use super::{Fit, quote};
use crate::base::units::{MB, format_bytes};
use crate::record::{Branch, Finding, Profile, ScopeSummary, SpaceSummary};

const MOST_FITS: usize = 6;
/// What the peak must come to at four times the largest value seen.
const NOTABLE_BYTES: u64 = 8 * MB;

/// The heaviest scopes that were called with different numeric tags, each family as one.
pub(crate) fn tagged_rows(profile: &Profile, space: &SpaceSummary) -> Vec<ScopeSummary> {
    let points = |row: &ScopeSummary| Some(row.tagged_peaks.get(&space.name)?.0.len());
    if profile.scopes.iter().all(|row| points(row).is_none()) {
        return Vec::new();
    }
    let mut rows = Branch::flatten(Branch::grow(&profile.scopes, &|members| members > 1));
    rows.retain(|row| points(row) > Some(1));
    rows.sort_by_key(|row| Reverse(row.memory.get(&space.name).map(|memory| memory.peak_bytes)));
    rows.truncate(MOST_FITS);
    rows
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
    let fit = Fit::of(profile, row, space).ok()?;
    let (tag, seen) = fit.squared_tag()?;
    let further = 4.0 * seen;
    let (now, bytes) = (fit.predict(&[])?, fit.predict(&[(tag, further)])?);
    if bytes < NOTABLE_BYTES.max(space.peak_bytes?) {
        return None;
    }
    let (scope, name) = (quote(&row.path), &space.name);
    let [now, then] = [now, bytes].map(format_bytes);
    let message = format!(
        "The peak of {scope} in {name} grows with the square of {tag}: {now} at {seen}, and about {then} at {further}."
    );
    let remedy = format!(
        "Cap {tag}, or work in chunks. For attention, a fused kernel never builds the whole matrix of scores."
    );
    Some(Finding::new("quadratic", space, bytes, message, &remedy).at(&row.path))
}
