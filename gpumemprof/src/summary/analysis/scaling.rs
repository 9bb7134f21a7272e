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
    if !profile
        .scopes
        .iter()
        .any(|row| row.tagged_peaks.contains_key(&space.name))
    {
        return Vec::new();
    }
    let mut rows = Branch::flatten(Branch::grow(&profile.scopes, &|members| members > 1));
    rows.retain(|row| {
        row.tagged_peaks
            .get(&space.name)
            .is_some_and(|peaks| peaks.0.len() > 1)
    });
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
    (bytes >= NOTABLE_BYTES.max(space.peak_bytes?)).then(|| Finding {
        kind: "quadratic".into(),
        space: space.name.clone(),
        path: Some(row.path.clone()),
        message: format!(
            "The peak of {} in {} grows with the square of {tag}: {} at {seen}, and about {} at {further}.",
            quote(&row.path),
            space.name,
            format_bytes(now),
            format_bytes(bytes)
        ),
        remedy: format!("Cap {tag}, or work in chunks. For attention, a fused kernel never builds the whole matrix of scores."),
        bytes,
        ..Finding::default()
    })
}
