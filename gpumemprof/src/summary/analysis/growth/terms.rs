//! Growth in a term of a reconciliation: memory that has no blocks, and is read by the clock.

use super::pace;
use crate::base::units::{MB, format_bytes, format_ns};
use crate::record::evidence::{Evidence, TermSeries};
use crate::record::{Finding, Precision, Profile, Space};

/// What a term must rise by, and over how many readings.
const NOTABLE_TERM_BYTES: f64 = (32 * MB) as f64;
const FEWEST_TERM_POINTS: usize = 16;

pub(super) fn findings(profile: &Profile, evidence: &Evidence) -> Vec<Finding> {
    let is_exact = |name: &str| {
        profile
            .spaces
            .iter()
            .any(|it| it.name == name && it.precision == Precision::Exact)
    };
    // Blocks and scopes say more of a rising level than time does, whether they call it growth or not.
    let is_judged = |term: &TermSeries| match &*term.key {
        "live" if Space::RSS.is_named(&term.space) => is_exact("heap") || is_exact("native"),
        "live" | "outside_pool" => is_exact(&term.space) || has_loop(evidence),
        "native" => is_exact("native"),
        _ => false,
    };
    let terms = evidence.terms.iter();
    let open =
        terms.filter(|term| !is_judged(term) && !is_only_freed_memory(term, &evidence.terms));
    open.filter_map(|term| finding(profile, term)).collect()
}

fn has_loop(evidence: &Evidence) -> bool {
    evidence
        .families
        .values()
        .any(|scope| scope.calls >= super::nets::FEWEST_CALLS)
}

/// Slack also rises while a program frees what its warm-up took, and then the space as a whole does not.
fn is_only_freed_memory(term: &TermSeries, all: &[TermSeries]) -> bool {
    let (Some(&(start, _)), Some(&(end, _))) = (term.points.first(), term.points.last()) else {
        return false;
    };
    let halfway = start.midpoint(end);
    let late_rise = |term: &TermSeries| {
        let then = term.points.iter().find(|&&(ns, _)| ns >= halfway);
        then.zip(term.points.last())
            .map_or(0, |(then, now)| now.1.saturating_sub(then.1))
    };
    let of_space = all.iter().filter(|other| other.space == term.space);
    matches!(&*term.key, "pool_slack" | "allocator_slack")
        && of_space.map(late_rise).fold(0, i64::saturating_add) < late_rise(term) / 2
}

fn lowest(term: &TermSeries) -> i64 {
    term.points
        .iter()
        .map(|&(_, bytes)| bytes)
        .min()
        .unwrap_or(0)
}

fn finding(profile: &Profile, term: &TermSeries) -> Option<Finding> {
    let lowest = lowest(term);
    let lows: Vec<u64> = term
        .points
        .iter()
        .map(|&(_, bytes)| bytes.saturating_sub(lowest).unsigned_abs())
        .collect();
    let (&(end, level), steady) = (term.points.last()?, pace::of_lows(&lows, false)?);
    let seconds = (end - term.points[steady.first_part].0) as f64 / 1e9;
    let is_long = lows.len() >= FEWEST_TERM_POINTS && steady.first_part <= lows.len() / 2;
    // Pages that were allocated earlier may only now be touched.
    let is_touching = term.key == "rest" && (level as f64) < NOTABLE_TERM_BYTES;
    if !is_long || is_touching || steady.bytes < NOTABLE_TERM_BYTES {
        return None;
    }
    let slope = steady.bytes / seconds;
    let space = profile.spaces.iter().find(|it| it.name == term.space)?;
    let terms = space.reconciliation.as_ref();
    let free = terms.and_then(|terms| terms.bytes("free"));
    let room = free.map(|free| free.max(0) as f64).or_else(|| {
        let taken = space.reserved_bytes.max(space.live_bytes)?;
        Some(space.capacity_bytes?.saturating_sub(taken) as f64)
    });
    let seconds_left = room.map(|room| room / slope);
    let time = |seconds: f64| format_ns((seconds * 1e9) as u64);
    let (name, label, risen, during) = (
        &term.space,
        &term.label,
        format_bytes(steady.bytes as u64),
        time(seconds),
    );
    let mut message = format!("In {name}, \"{label}\" keeps rising: by {risen} in {during}.");
    if let Some(left) = seconds_left {
        message += &format!(" At this pace the limit is reached in {}.", time(left));
    }
    let remedy = match &*term.key {
        "live" | "outside_pool" => {
            "No repeated scope accounts for it. Put a scope around the body of the program's main loop."
        }
        "pool_slack" => {
            "The pool keeps what is freed. Vary sizes less, lower its release threshold, or call `clear_cuda_cache()` now and then."
        }
        "allocator_slack" => {
            "The allocator keeps what is freed. Try MALLOC_ARENA_MAX=2, `ultra_memory_cleanup()` now and then, or another allocator."
        }
        "mapped" => {
            "Look for files that are mapped and never unmapped. Pages that are merely read can be dropped by the kernel."
        }
        _ => {
            "It is not in any counted allocation. Look at the C libraries in use, and at handles, streams or threads that are never closed."
        }
    };
    // Freed memory is no leak, however it rises.
    let kind = if term.key.ends_with("_slack") {
        "slack"
    } else {
        "growth"
    };
    Some(Finding {
        bytes_per_second: Some(slope as u64),
        seconds_left,
        ..Finding::new(kind, space, steady.bytes as u64, message, remedy)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn series(key: &str, start: i64, step: i64) -> TermSeries {
        TermSeries {
            space: "rss".into(),
            key: key.into(),
            label: String::new(),
            points: (0..20u64)
                .map(|at| (at, start + step * at.cast_signed()))
                .collect(),
        }
    }

    #[test]
    fn slack_grows_only_if_the_space_does() {
        let beside = |key, live_step| {
            let all = [series(key, 0, 100), series("live", 5000, live_step)];
            is_only_freed_memory(&all[0], &all)
        };
        assert!(beside("allocator_slack", -100));
        assert!(!beside("allocator_slack", 0));
        assert!(
            !beside("native", -100),
            "a leak may well fill what was slack"
        );
    }
}
