//! A run held against its budgets.

use std::collections::BTreeMap;

use serde::Serialize;
use wildmatch::WildMatch;

use super::budgets::{Budget, Figure};
use super::pattern::Pattern;
use super::{family_path, is_unfinished, measured_spaces, path_name, why_unmeasured, widen};
use crate::record::{Precision, Profile, ScopeSummary, SpaceSummary};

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
        let spaces: Vec<_> = measured_spaces(profile)
            .filter(|space| wanted.matches(&space.name))
            .collect();
        let matches = budget
            .scope
            .as_ref()
            .map(|pattern| Matches::of(profile, pattern));
        for &(figure, limit_bytes) in &budget.limits {
            let blank = Verdict {
                line: budget.line,
                scope: budget.scope.as_ref().map(|pattern| pattern.text.clone()),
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
                verdicts.push(blank.clone().fails(
                    Status::Unchecked,
                    format!("{} was not measured: {why}", budget.space),
                ));
            }
            for space in &spaces {
                let blank = Verdict {
                    space: space.name.clone(),
                    ..blank.clone()
                };
                let verdict = match &matches {
                    Some(matches) => matches.judge(budget, &blank),
                    None => judge_process(space, budget, blank),
                };
                verdicts.push(
                    if verdict.status == Status::Kept && is_unfinished(profile) {
                        verdict.fails(
                            Status::Unchecked,
                            "the run was killed or is still running".into(),
                        )
                    } else {
                        verdict
                    },
                );
            }
        }
    }
    verdicts
}

impl Verdict {
    fn fails(self, status: Status, reason: String) -> Self {
        Self {
            status,
            reason: Some(reason),
            ..self
        }
    }

    fn with_figure(self, bytes: i128, precision: Precision, budget: &Budget) -> Self {
        let status = if bytes > self.limit_bytes.into() {
            Status::Exceeded
        } else {
            Status::Kept
        };
        let verdict = Self {
            status,
            bytes: Some(bytes),
            precision: Some(precision),
            ..self
        };
        if status == Status::Kept && precision == Precision::Sampled && !budget.allow_sampled {
            let reason =
                "a sampled figure is only a lower bound; `allow_sampled = true` accepts it";
            return verdict.fails(Status::Unchecked, reason.into());
        }
        verdict
    }
}

fn judge_process(space: &SpaceSummary, budget: &Budget, blank: Verdict) -> Verdict {
    match space.peak_bytes {
        Some(bytes) => blank.with_figure(bytes.into(), space.precision, budget),
        None => blank.fails(Status::Unchecked, format!("{} has no peak", space.name)),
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
                families
                    .entry(family_path(&row.path))
                    .or_default()
                    .push(row);
            } else if pattern.may_hide_in(&row.path) {
                unnamed.push(row);
            }
        }
        let hint = families.is_empty().then(|| {
            let mut near = [Some(pattern.at_any_depth()), pattern.for_families()]
                .into_iter()
                .flatten();
            near.find(|near| profile.scopes.iter().any(|row| near.matches(&row.path)))
        });
        let hint = hint
            .flatten()
            .map(|near| format!("; \"{}\" would", near.text));
        Self {
            families,
            unnamed,
            hint: hint.unwrap_or_default(),
        }
    }

    fn judge(&self, budget: &Budget, blank: &Verdict) -> Verdict {
        let named = self
            .families
            .values()
            .map(|rows| judge_family(rows, budget, blank));
        let Some(worst) = named.max_by_key(|verdict| (verdict.status, verdict.bytes)) else {
            return blank
                .clone()
                .fails(Status::Unmatched, format!("no scope matches{}", self.hint));
        };
        let is_in_doubt =
            |row: &&&ScopeSummary| judge_family(&[row], budget, blank).status != Status::Kept;
        match self.unnamed.iter().find(is_in_doubt) {
            Some(row) if worst.status == Status::Kept => {
                let reason = format!(
                    "a scope over the budget may be among those folded into {}",
                    path_name(&row.path)
                );
                worst.fails(Status::Unchecked, reason)
            }
            _ => worst,
        }
    }
}

fn judge_family(rows: &[&ScopeSummary], budget: &Budget, blank: &Verdict) -> Verdict {
    let (mut sum, mut unmeasured) = (ScopeSummary::empty(rows[0].path.clone()), None);
    for row in rows {
        sum.merge(row);
        widen(&mut sum.path, &row.path);
        if row
            .memory_so_far(&blank.space)
            .is_none_or(|memory| memory.precision == Precision::Unavailable)
        {
            unmeasured.get_or_insert(&row.path);
        }
    }
    let mut verdict = Verdict {
        worst_path: Some(sum.path.clone()),
        ..blank.clone()
    };
    if let Some(memory) = sum.memory_so_far(&blank.space) {
        let (net, calls) = (
            i128::from(memory.net_bytes),
            i128::from(sum.calls.saturating_add(sum.open_calls).max(1)),
        );
        let bytes = match blank.figure {
            Figure::Peak => memory.peak_bytes.into(),
            Figure::Net => net,
            // Rounded up, so that a byte kept in every other call breaks a budget of none.
            Figure::NetPerCall => (net + calls - 1).div_euclid(calls),
        };
        verdict = verdict.with_figure(bytes, memory.precision, budget);
    }
    match unmeasured {
        Some(path) if verdict.status != Status::Exceeded => verdict.fails(
            Status::Unchecked,
            format!("{} was not measured in {}", path_name(path), blank.space),
        ),
        _ => verdict,
    }
}
