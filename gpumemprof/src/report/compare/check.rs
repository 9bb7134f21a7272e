//! A run held against its budgets.

use std::collections::BTreeMap;

use serde::Serialize;
use wildmatch::WildMatch;

use super::budgets::{Budget, Figure};
use super::pattern::Pattern;
use super::{family_path, measured_spaces, path_name, why_unmeasured, widen};
use crate::record::{Precision, Profile, ScopeSummary};

const LOWER_BOUND: &str =
    "a sampled figure is only a lower bound; `allow_sampled = true` accepts it";

/// From the best to the worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Status {
    Kept,
    Unchecked,
    Unmatched,
    Exceeded,
}

/// One limit of one budget in one space, judged by the worst scope that it matches.
#[derive(Clone, Debug, Serialize)]
pub(crate) struct Verdict {
    pub line: usize,
    /// The budget's pattern; `None` for the whole process.
    pub scope: Option<String>,
    pub space: String,
    pub figure: Figure,
    pub limit_bytes: u64,
    pub status: Status,
    pub worst_path: Option<Vec<String>>,
    pub bytes: Option<i128>,
    pub precision: Option<Precision>,
    pub reason: Option<String>,
}

pub(crate) fn check(profile: &Profile, budgets: &[Budget]) -> Vec<Verdict> {
    let mut verdicts = Vec::new();
    for budget in budgets {
        let wanted = WildMatch::new_case_insensitive(&budget.space);
        let mut spaces: Vec<_> = measured_spaces(profile).collect();
        spaces.retain(|space| wanted.matches(&space.name));
        let scope = budget.scope.as_ref();
        let matches = scope.map(|pattern| Matches::of(profile, pattern));
        for &(figure, limit_bytes) in &budget.limits {
            let blank = Verdict {
                line: budget.line,
                scope: scope.map(|pattern| pattern.text.clone()),
                space: budget.space.clone(),
                figure,
                limit_bytes,
                status: Status::Unchecked,
                worst_path: None,
                bytes: None,
                precision: None,
                reason: None,
            };
            if spaces.is_empty() {
                let why = why_unmeasured(profile, &budget.space);
                let reason = format!("{} was not measured: {why}", budget.space);
                verdicts.push(blank.clone().unchecked(reason));
            }
            for space in &spaces {
                let mut blank = blank.clone();
                blank.space.clone_from(&space.name);
                let mut verdict = match (&matches, space.peak_bytes) {
                    (Some(matches), _) => matches.judge(budget, &blank),
                    (None, Some(bytes)) => blank.with_figure(bytes.into(), space.precision, budget),
                    (None, None) => blank.unchecked(format!("{} has no peak", space.name)),
                };
                if verdict.status == Status::Kept && profile.is_unfinished() {
                    verdict = verdict.unchecked("the run was killed or is still running");
                }
                verdicts.push(verdict);
            }
        }
    }
    verdicts
}

impl Verdict {
    fn unchecked(mut self, reason: impl Into<String>) -> Self {
        (self.status, self.reason) = (Status::Unchecked, Some(reason.into()));
        self
    }

    fn with_figure(mut self, bytes: i128, precision: Precision, budget: &Budget) -> Self {
        (self.bytes, self.precision) = (Some(bytes), Some(precision));
        if bytes > self.limit_bytes.into() {
            self.status = Status::Exceeded;
        } else if precision == Precision::Sampled && !budget.allow_sampled {
            return self.unchecked(LOWER_BOUND);
        } else {
            self.status = Status::Kept;
        }
        self
    }
}

struct Matches<'a> {
    /// A family's members go together, so that its size does not change the verdict.
    families: BTreeMap<Vec<String>, Vec<&'a ScopeSummary>>,
    unnamed: Vec<&'a ScopeSummary>,
    hint: String,
}

impl<'a> Matches<'a> {
    fn of(profile: &'a Profile, pattern: &Pattern) -> Self {
        let (mut families, mut unnamed) = (BTreeMap::<_, Vec<_>>::new(), Vec::new());
        for row in &profile.scopes {
            if pattern.matches(&row.path) {
                let mut family = family_path(&row.path);
                // A layer's first passes may have no position yet.
                for name in family.iter_mut().filter(|_| !pattern.text.contains('[')) {
                    name.truncate(crate::base::family::without_position(name).len());
                }
                let members = families.entry(family).or_default();
                members.push(row);
            } else if pattern.may_hide_in(&row.path) {
                unnamed.push(row);
            }
        }
        let would_match = |near: &Pattern| {
            families.is_empty() && profile.scopes.iter().any(|row| near.matches(&row.path))
        };
        let near = [Some(pattern.at_any_depth()), pattern.for_families()];
        let near = near.into_iter().flatten().find(would_match);
        let hint = near.map(|near| format!("; \"{}\" would", near.text));
        Self {
            families,
            unnamed,
            hint: hint.unwrap_or_default(),
        }
    }

    fn judge(&self, budget: &Budget, blank: &Verdict) -> Verdict {
        let families = self.families.values();
        let named = families.map(|rows| judge_family(rows, budget, blank));
        let Some(worst) = named.max_by_key(|verdict| (verdict.status, verdict.bytes)) else {
            return Verdict {
                status: Status::Unmatched,
                reason: Some(format!("no scope matches{}", self.hint)),
                ..blank.clone()
            };
        };
        let is_in_doubt =
            |row: &&&ScopeSummary| judge_family(&[row], budget, blank).status != Status::Kept;
        match self.unnamed.iter().find(is_in_doubt) {
            Some(row) if worst.status == Status::Kept => worst.unchecked(format!(
                "a scope over the budget may be among those folded into {}",
                path_name(&row.path)
            )),
            _ => worst,
        }
    }
}

fn judge_family(rows: &[&ScopeSummary], budget: &Budget, blank: &Verdict) -> Verdict {
    let (mut sum, mut unmeasured) = (ScopeSummary::empty(rows[0].path.clone()), None);
    for row in rows {
        sum.merge(row);
        widen(&mut sum.path, &row.path);
        let memory = row.memory_so_far(&blank.space);
        if memory.is_none_or(|memory| memory.precision == Precision::Unavailable) {
            unmeasured.get_or_insert_with(|| path_name(&row.path));
        }
    }
    let mut verdict = blank.clone();
    verdict.worst_path = Some(sum.path.clone());
    if let Some(memory) = sum.memory_so_far(&blank.space) {
        let net = i128::from(memory.net_bytes);
        let calls = i128::from(sum.calls.saturating_add(sum.open_calls).max(1));
        let bytes = match blank.figure {
            Figure::Peak => memory.peak_bytes.into(),
            Figure::Net => net,
            // Rounded up, so that a byte kept in every other call breaks a budget of none.
            Figure::NetPerCall => (net + calls - 1).div_euclid(calls),
        };
        verdict = verdict.with_figure(bytes, memory.precision, budget);
    }
    match unmeasured.filter(|_| verdict.status != Status::Exceeded) {
        Some(path) => verdict.unchecked(format!("{path} was not measured in {}", blank.space)),
        None => verdict,
    }
}
