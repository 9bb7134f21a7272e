//! A rise in a space whose blocks are not known. The scope is found by its net.

use super::floor::FloorRise;
use super::wording::{Leak, Wording};
use crate::record::evidence::Family;
use crate::record::{Finding, Precision};

pub(super) const FEWEST_CALLS: u64 = 8;

pub(super) fn finding(wording: &Wording<'_>, floor: &FloorRise) -> Option<Finding> {
    let (space, setting) = (wording.space, wording.setting);
    let net = |scope: &Family| {
        scope
            .memory
            .get(&space.name)
            .map_or(0.0, |it| it.net_bytes as f64)
    };
    let (seen, whole) = (floor.bytes as f64, floor.bytes as f64 / floor.share);
    let late = floor.start().midpoint(setting.course.end().work);
    let explains = |scope: &&Family| {
        scope.calls >= FEWEST_CALLS && scope.latest_entry >= late && net(scope) >= 0.8 * seen
    };
    // Of a scope and those around it that miss by about as much, the innermost.
    let miss = |scope: &Family| (4.0 * (net(scope) / whole).ln().abs()) as u64;
    let suspects = setting.families.iter().filter(|(_, scope)| explains(scope));
    let (path, scope) =
        suspects.min_by_key(|(path, scope)| (miss(scope), std::cmp::Reverse(path.len())))?;

    let is_gone = space.live_bytes? < floor.level.saturating_sub(floor.bytes / 2);
    let went_with = |outer: &Family| outer.open_calls == 0 && net(outer) < seen / 2.0;
    let used_it = |other: &Family| {
        other.latest_entry >= scope.latest_entry && (seen / 2.0..2.0 * whole).contains(&-net(other))
    };
    let is_used = setting.lineage(path).any(went_with) || setting.families.values().any(used_it);
    // Small blocks that the sites do not bear out are a working set, unless the net agrees.
    let is_doubtful = space.precision == Precision::Exact && miss(scope) > 1;
    if is_gone && (!setting.is_final || is_used) || is_doubtful {
        return None;
    }
    // A net far above the rise has a warm-up in it.
    let bytes = if miss(scope) <= 1 { net(scope) } else { seen };
    let pace = if miss(scope) <= 1 { bytes } else { whole } / scope.calls as f64;
    let caveat = match space.precision {
        Precision::Exact => "",
        _ => " The space is sampled, so another thread may have allocated it meanwhile.",
    };
    Some(wording.leak(Leak {
        scope: Some(scope),
        is_beside: false,
        bytes: bytes as u64,
        is_estimate: false,
        bytes_per_call: Some(pace),
        start: floor.start(),
        bytes_since_start: seen,
        evidence: format!(
            "The least in use rose all through its calls, and their net agrees.{caveat}"
        ),
        may_be_loading: false,
    }))
}
