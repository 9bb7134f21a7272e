//! The scopes of one space: which of them rise, and which rises are innocent.

use rustc_hash::FxHashMap;

use super::rise::{self, Rise};
use super::size;
use crate::base::units::{format_count, format_ns};
use crate::record::evidence::{Evidence, FamilySeries, Point};
use crate::record::{Finding, Profile, SpaceSummary};
use crate::summary::analysis::{are_related, headroom, quote};

const FEWEST_CALLS: u64 = 8;
/// More calls than this are not the layers of a model.
const MOST_LAYERS: u64 = 128;
/// How many scopes get a check that visits every row, of which there may be 30,000.
pub(super) const MOST_EXAMINED: usize = 32;
/// In the names of scopes whose job it is to keep what they allocate.
const BUILDING_WORDS: [&str; 9] = [
    "load", "preload", "init", "build", "setup", "warm", "layer", "block", "weight",
];
/// In the names of scopes that are the body of a program's main loop.
const LOOP_WORDS: [&str; 6] = ["step", "batch", "epoch", "iter", "request", "token"];

/// The steady rise of one of a family's levels, per call.
pub(super) fn rising(family: &FamilySeries, level: impl Fn(&Point) -> i64) -> Option<Rise> {
    let on_graph = |point: &Point| (point.calls as f64, level(point) as f64);
    let points: Vec<_> = family.points.iter().map(on_graph).collect();
    (family.points.len() >= FEWEST_CALLS as usize / 2 && family.calls >= FEWEST_CALLS)
        .then(|| rise::steady(&points))?
}

/// Whether these calls may be one pass over a model's layers.
fn may_be_layers(family: &FamilySeries) -> bool {
    let name = family.path.last();
    family.calls <= MOST_LAYERS && name.is_some_and(|name| !has_word(name, &LOOP_WORDS))
}

/// A scope's surviving memory, rising.
pub(super) struct Growing<'a> {
    pub family: &'a FamilySeries,
    pub rise: Rise,
    /// Whether the scope no longer holds it.
    pub is_freed: bool,
}

impl Growing<'_> {
    /// Over all the calls, at the latest pace.
    pub fn bytes(&self) -> f64 {
        self.rise.slope * self.family.calls as f64
    }
}

/// The rise of a family's net over all its calls, at the latest pace.
pub(super) fn net_rise(family: &FamilySeries) -> Option<f64> {
    Some(rising(family, |point| point.net)?.slope * family.calls as f64)
}

pub(super) struct Scopes<'a> {
    profile: &'a Profile,
    pub summary: &'a SpaceSummary,
    /// Parents first.
    pub families: Vec<&'a FamilySeries>,
    by_path: FxHashMap<&'a [String], &'a FamilySeries>,
    /// Those that freed the most beyond what they allocated.
    freeing: Vec<&'a FamilySeries>,
    is_final: bool,
}

impl<'a> Scopes<'a> {
    pub fn new(profile: &'a Profile, summary: &'a SpaceSummary, evidence: &'a Evidence) -> Self {
        let mut families: Vec<_> = evidence.families.iter().collect();
        families.retain(|family| family.space == summary.name);
        let mut freeing = families.clone();
        freeing.sort_by_key(|family| family.memory.net_bytes);
        freeing.truncate(MOST_EXAMINED);
        Self {
            profile,
            summary,
            by_path: families.iter().map(|&it| (&it.path[..], it)).collect(),
            families,
            freeing,
            is_final: evidence.is_final,
        }
    }

    /// `family` and those around it, outermost first.
    pub fn lineage(&self, family: &'a FamilySeries) -> impl Iterator<Item = &'a FamilySeries> {
        (1..=family.path.len()).filter_map(|depth| self.by_path.get(&family.path[..depth]).copied())
    }

    /// The outermost scope around `family` that is called again and again.
    pub fn loop_of(&self, family: &'a FamilySeries) -> &'a FamilySeries {
        self.lineage(family)
            .find(|outer| outer.calls >= FEWEST_CALLS)
            .unwrap_or(family)
    }

    /// Whether the memory is gone again, other than with the end of the program. `remaining` is how
    /// much of the rise is left.
    fn was_freed(&self, family: &'a FamilySeries, bytes: f64, remaining: f64) -> bool {
        if remaining >= bytes / 2.0 || !self.is_final {
            return remaining < bytes / 2.0;
        }
        let by_another = self.freeing.iter().any(|other| {
            other.last_exit_ns > family.last_exit_ns
                && (bytes / 2.0..bytes * 2.0).contains(&-(other.memory.net_bytes as f64))
                && !are_related(&other.path, &family.path)
        });
        // A pass over a model's layers ends that way too, and a long loop is still worth a word.
        let by_its_caller = self.lineage(family).any(|outer| {
            outer.calls < FEWEST_CALLS && (outer.memory.net_bytes as f64) < bytes / 2.0
        });
        by_another || by_its_caller && may_be_layers(self.loop_of(family))
    }

    /// Whether the loop is a phase that builds something, as loading a model layer by layer is.
    pub fn is_building(&self, repeated: &'a FamilySeries, kept: f64) -> bool {
        let kept = kept.max(repeated.memory.net_bytes as f64);
        let allocated = repeated.memory.allocated_bytes;
        let keeps_much = allocated.is_some_and(|allocated| kept >= allocated as f64 / 4.0);
        let during = repeated.first_exit_ns..repeated.last_exit_ns;
        let is_unrelated = |other: &&&FamilySeries| !are_related(&other.path, &repeated.path);
        let unrelated = || self.families.iter().filter(is_unrelated);
        let runs_alone = !unrelated().any(|other| {
            other.calls >= FEWEST_CALLS
                && during.contains(&other.first_exit_ns.max(during.start))
                && other.last_exit_ns > during.start
        });
        let is_over = unrelated().any(|other| other.first_exit_ns > during.end);
        let says_so = repeated.path.iter().any(|it| has_word(it, &BUILDING_WORDS));
        let signs = [is_over, says_so, may_be_layers(repeated)];
        keeps_much && runs_alone && signs.into_iter().filter(|&sign| sign).count() >= 2
    }

    /// The families at whose exits `level` kept rising. `now` is that level at present.
    pub fn growing(
        &self,
        level: fn(&Point) -> i64,
        now: fn(&FamilySeries) -> i64,
    ) -> Vec<Growing<'a>> {
        let growing = |&family| {
            let rise = rising(family, level)?;
            let remaining = now(family).saturating_sub(level(family.points.first()?));
            let is_freed = self.was_freed(family, rise.bytes, remaining as f64);
            Some(Growing {
                family,
                rise,
                is_freed,
            })
        };
        self.families.iter().filter_map(growing).collect()
    }

    pub fn finding(&self, guilty: &FamilySeries, bytes: f64, what: &str, remedy: &str) -> Finding {
        let per_call = bytes / guilty.calls as f64;
        let ns_per_call = guilty.last_exit_ns.saturating_sub(guilty.first_exit_ns) as f64
            / guilty.calls.saturating_sub(1).max(1) as f64;
        let room = headroom::highest_possible_level(self.profile, self.summary)
            .map(|limit| limit.saturating_sub(guilty.memory.process_peak_bytes));
        let calls_left = room.map(|room| room as f64 / per_call);
        let outlook = calls_left.map(|calls| {
            format!(
                " At this pace the limit is reached in {}, after {} more calls.",
                format_ns((calls * ns_per_call) as u64),
                format_count(calls as u64)
            )
        });
        let message = format!(
            "{} keeps {} a call in {}{what}: {} over {} calls, and still rising.{}",
            quote(&guilty.path),
            size(per_call),
            self.summary.name,
            size(bytes),
            format_count(guilty.calls),
            outlook.unwrap_or_default()
        );
        Finding {
            bytes_per_call: Some(per_call.round() as u64),
            seconds_left: calls_left.map(|calls| calls * ns_per_call / 1e9),
            ..Finding::new("growth", self.summary, bytes as u64, message, remedy).at(&guilty.path)
        }
    }
}

/// Whether a word of `name`, in snake or camel case, starts with one of `stems`.
fn has_word(name: &str, stems: &[&str]) -> bool {
    let (name, lower) = (name.as_bytes(), name.to_ascii_lowercase());
    let starts_word =
        |at: usize| at == 0 || !name[at - 1].is_ascii_alphabetic() || name[at].is_ascii_uppercase();
    let occurs = |stem| lower.match_indices(stem).any(|(at, _)| starts_word(at));
    stems.iter().any(occurs)
}
