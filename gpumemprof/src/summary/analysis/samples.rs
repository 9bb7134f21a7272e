//! What one scope's tagged calls took in one space, as points to reason from.

use std::collections::BTreeSet;

use crate::base::{Order, family};
use crate::record::{
    CallLevels, Failure, Memory, OpenScope, Precision, Profile, ScopeSummary, SpaceSummary,
    TagValue, TaggedPeak,
};

/// The process's level drifts by this much with no regard to sizes.
const DRIFT_BYTES: u64 = 64 << 10;

/// The values of the first and second tag. With one tag, the second is 1.
pub(super) type Values = [f64; 2];
/// Some values, and the bytes there.
pub(super) type Point = (Values, f64);

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Samples {
    /// The tags that vary.
    pub tags: Vec<String>,
    /// The calls' own peaks.
    pub peaks: Vec<Point>,
    /// How far above `floor_bytes` the process stood at those calls. Where earlier calls kept an
    /// arena, a call's own peak is only what the arena lacked.
    pub needs: Vec<Point>,
    /// The lowest level at which a call began.
    pub floor_bytes: u64,
    /// The highest at which the next call might.
    pub resting_bytes: u64,
    /// The values at which a call ran out of memory.
    pub failed: Vec<Values>,
    /// The call that took far more than any other, and kept it through later ones.
    pub hoarder: Option<Point>,
}

impl Samples {
    pub fn of(
        profile: &Profile,
        scope: &ScopeSummary,
        space: &SpaceSummary,
    ) -> Result<Self, String> {
        let peaks = scope.tagged_peaks.get(&space.name);
        let measured = peaks.zip(scope.memory.get(&space.name));
        let (peaks, memory) = measured.ok_or("no measured call has a numeric tag")?;
        if memory.precision == Precision::Sampled {
            return Err("its peaks are only lower bounds".into());
        }
        let failures: Vec<_> = failed_calls(profile, scope).collect();
        let calls = whole_calls(&peaks.0, &failures, profile);
        let tags = varying_tags(&calls)?;
        let values = |of: &dyn Fn(&String) -> Option<f64>| {
            Some([of(&tags[0])?, tags.get(1).map_or(Some(1.0), of)?])
        };
        let point = |call: &TaggedPeak, bytes: u64| {
            let values = values(&|tag| call.tags.get(tag).copied());
            (values.unwrap_or_default(), bytes as f64)
        };
        let peaks: Vec<Point> = calls.iter().map(|it| point(it, it.peak_bytes)).collect();
        if let [first, second] = &tags[..]
            && move_together(&peaks)
        {
            return Err(format!("{first} and {second} only changed together"));
        }
        let levels = |call: &TaggedPeak| call.levels.unwrap_or_else(|| widest_levels(call, memory));
        let entries = calls.iter().map(|call| levels(call).entry_bytes);
        let floor_bytes = entries.min().unwrap_or(0);
        let need = |call: &&TaggedPeak| {
            let rise = levels(call).peak_bytes.saturating_sub(floor_bytes);
            let is_more = rise.saturating_sub(call.peak_bytes) > DRIFT_BYTES;
            point(call, if is_more { rise } else { call.peak_bytes })
        };
        // The present level is where the next call begins, unless one is under way.
        let now = space.live_bytes.filter(|_| scope.open_calls == 0);
        let exits = calls.iter().map(|call| levels(call).exit_bytes);
        let failed = failures
            .iter()
            .filter_map(|call| values(&|tag| number(call, tag)));
        Ok(Self {
            needs: calls.iter().map(need).collect(),
            resting_bytes: exits.chain(now).max().unwrap_or(0),
            failed: failed.collect(),
            hoarder: hoarder(&calls).map(|call| point(call, call.peak_bytes)),
            peaks,
            floor_bytes,
            tags,
        })
    }

    /// Whether some calls needed notably more than others.
    pub fn grows(&self) -> bool {
        [&self.peaks, &self.needs].into_iter().any(|points| {
            let most = most_bytes(points);
            points.iter().any(|(_, bytes)| *bytes < 0.95 * most)
        })
    }
}

/// The largest value of each tag.
pub(super) fn largest(points: &[Point]) -> Values {
    [0, 1].map(|tag| {
        points
            .iter()
            .map(|(values, _)| values[tag])
            .fold(0.0, f64::max)
    })
}

pub(super) fn most_bytes<'a>(points: impl IntoIterator<Item = &'a Point>) -> f64 {
    points
        .into_iter()
        .map(|(_, bytes)| *bytes)
        .fold(0.0, f64::max)
}

/// The values that one tag had, in order.
pub(super) fn distinct(points: &[Point], tag: usize) -> Vec<f64> {
    sorted(points.iter().map(|(values, _)| values[tag]).collect())
}

fn sorted(mut values: Vec<f64>) -> Vec<f64> {
    values.order_by(f64::total_cmp);
    values.dedup();
    values
}

/// Whether no tag is larger in `a` than in `b`.
pub(super) fn is_within(a: Values, b: Values) -> bool {
    a[0] <= b[0] && a[1] <= b[1]
}

pub(super) fn move_together(points: &[Point]) -> bool {
    let centred = |tag: usize| {
        let mean = points.iter().map(|(values, _)| values[tag]).sum::<f64>() / points.len() as f64;
        points.iter().map(move |(values, _)| values[tag] - mean)
    };
    let product = |a, b| centred(a).zip(centred(b)).map(|(a, b)| a * b).sum::<f64>();
    product(0, 1).powi(2) > 0.9 * product(0, 0) * product(1, 1)
}

/// The scope's call that was open at this failure, if one was.
pub(super) fn call_at<'a>(failure: &'a Failure, scope: &ScopeSummary) -> Option<&'a OpenScope> {
    let open = failure.open_scopes.get(..scope.path.len())?;
    let is_same = |(name, call): (&String, &OpenScope)| family::matches(&call.name, name);
    open.last()
        .filter(|_| scope.path.iter().zip(open).all(is_same))
}

fn failed_calls<'a>(
    profile: &'a Profile,
    scope: &ScopeSummary,
) -> impl Iterator<Item = &'a OpenScope> {
    profile
        .failures
        .iter()
        .filter_map(|failure| call_at(failure, scope))
}

fn number(call: &OpenScope, tag: &String) -> Option<f64> {
    match call.tags.get(tag)? {
        TagValue::Number(number) => Some(*number),
        TagValue::Text(_) => None,
    }
}

/// A call that ran out of memory has a large size and a small peak, so it must not be learnt from.
fn whole_calls<'a>(
    calls: &'a [TaggedPeak],
    failures: &[&OpenScope],
    profile: &Profile,
) -> Vec<&'a TaggedPeak> {
    let reaches = |call: &TaggedPeak, other: &dyn Fn(&String) -> Option<f64>| {
        let mut tags = call.tags.iter();
        tags.all(|(tag, value)| other(tag).is_some_and(|other| other <= *value))
    };
    let counts = profile
        .spaces
        .iter()
        .filter_map(|space| space.failed_allocations);
    // Only the first and the latest failure are kept.
    let has_more = counts.fold(0, u64::saturating_add) > profile.failures.len() as u64;
    let is_cut_short = |call: &TaggedPeak| {
        let is_outdone = |smaller: &TaggedPeak| {
            smaller.peak_bytes > call.peak_bytes
                && reaches(call, &|tag| smaller.tags.get(tag).copied())
        };
        (failures.iter()).any(|failed| reaches(call, &|tag| number(failed, tag)))
            || has_more && !failures.is_empty() && calls.iter().any(is_outdone)
    };
    calls.iter().filter(|call| !is_cut_short(call)).collect()
}

/// For a file without levels: the least favourable that the row's figures allow.
fn widest_levels(call: &TaggedPeak, row: &Memory) -> CallLevels {
    let exit_bytes = row
        .process_peak_bytes
        .saturating_sub(row.process_rise_bytes);
    let unattached = row.process_rise_bytes.saturating_sub(row.peak_bytes);
    CallLevels {
        entry_bytes: exit_bytes.saturating_sub(row.net_bytes.max(0).unsigned_abs()),
        peak_bytes: exit_bytes
            .saturating_add(unattached)
            .saturating_add(call.peak_bytes),
        exit_bytes,
    }
}

fn hoarder<'a>(calls: &[&'a TaggedPeak]) -> Option<&'a TaggedPeak> {
    let top = *calls.iter().max_by_key(|call| call.peak_bytes)?;
    let (levels, most) = (top.levels?, top.peak_bytes - top.peak_bytes / 4);
    let has_it = |then: CallLevels| then.exit_bytes.saturating_sub(levels.entry_bytes) >= most;
    let mut others = calls.iter().filter(|call| !std::ptr::eq(**call, top));
    let stands_out = others
        .clone()
        .all(|call| call.peak_bytes < top.peak_bytes / 4);
    (stands_out && has_it(levels) && others.any(|call| call.levels.is_some_and(has_it)))
        .then_some(top)
}

fn varying_tags(calls: &[&TaggedPeak]) -> Result<Vec<String>, String> {
    let names: BTreeSet<&String> = calls.iter().flat_map(|call| call.tags.keys()).collect();
    let mut varying = Vec::new();
    for name in names {
        let values: Option<Vec<f64>> = calls.iter().map(|it| it.tags.get(name).copied()).collect();
        let values = values.ok_or_else(|| format!("only some of its calls have the tag {name}"))?;
        match sorted(values)[..] {
            [] | [_] => {}
            [_, _] => {
                return Err(format!(
                    "{name} had only two values, which cannot tell a line from a curve"
                ));
            }
            [smallest, ..] if smallest < 0.0 => return Err(format!("{name} was negative")),
            _ => varying.push(name.clone()),
        }
    }
    match varying.len() {
        0 => Err("its numeric tags never changed among the calls that got their memory".into()),
        1 | 2 => Ok(varying),
        _ => Err("more than two of its numeric tags changed".into()),
    }
}
