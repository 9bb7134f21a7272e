//! From verdicts to findings: whose memory it is, how much, how fast, and what shows it.

use std::collections::BTreeMap;

use rustc_hash::FxHashSet;

use super::fate::{Fate, Risen, Setting};
use super::owner::Sign;
use super::roles::{Cast, Roles};
use super::{NOTABLE_BYTES, Verdict};
use crate::base::units::{MB, format_bytes, format_count, format_ns};
use crate::base::{Order, keepers};
use crate::record::evidence::Family;
use crate::record::{Estimate, Finding, Profile, Role, SpaceSummary, Stack};
use crate::summary::analysis::{headroom, quote};

/// A scope with fewer is no loop.
const FEWEST_CALLS: u64 = 4;
const NOTABLE_ACCUMULATION: u64 = 4 * MB;

const LEAK_REMEDY: &str = "Look for what holds on to it: a list, map or cache that is never cleared, a tensor kept with its \
                           autograd graph, a task or thread that never ends, a cycle of `Arc`s.";
const ACCUMULATION_REMEDY: &str = "It is no leak, but it sets how much memory the program needs. Bound the length or the batch, \
                                   or use each piece before making the next.";
const EXPERIMENT: &str = "To settle it, do the work several times. Or take `gpumemprof::checkpoint()` after one round and read \
                          its `survivors()` after another; with GPUMEMPROF_SIGNAL=USR1, two signals do the same.";

pub(super) struct Wording<'a> {
    pub profile: &'a Profile,
    pub space: &'a SpaceSummary,
    pub setting: &'a Setting<'a>,
    pub roles: &'a Roles<'a>,
}

pub(super) struct Leak<'a> {
    pub scope: Option<&'a Family>,
    /// Whether other threads made it while the scope was open.
    pub is_beside: bool,
    pub bytes: u64,
    pub is_estimate: bool,
    pub bytes_per_call: Option<f64>,
    /// By the work clock.
    pub start: u64,
    pub bytes_since_start: f64,
    pub evidence: String,
    pub may_be_loading: bool,
}

fn size(bytes: f64) -> String {
    format_bytes(bytes.round() as u64)
}

fn total<T>(items: &[T], bytes: impl Fn(&T) -> u64) -> u64 {
    items.iter().map(bytes).fold(0, u64::saturating_add)
}

/// The innermost path that has four fifths of the bytes under it.
fn covering<'p>(parts: &[(&'p [String], u64)]) -> &'p [String] {
    let largest = parts
        .iter()
        .max_by_key(|(_, bytes)| bytes)
        .map_or(&[][..], |(path, _)| path);
    let under = |outer: &[String]| {
        total(
            parts,
            |(path, bytes)| if path.starts_with(outer) { *bytes } else { 0 },
        )
    };
    (0..=largest.len())
        .map(|depth| &largest[..depth])
        .rfind(|outer| under(outer) >= under(&[]) / 5 * 4)
        .unwrap_or_default()
}

fn parts_of<'a>(risen: &Risen<'a>) -> Vec<(&'a [String], u64)> {
    let held = total(&risen.owners, |owner| owner.held.bytes.max(1)) as f64;
    let share = |bytes: u64| (risen.bytes as f64 * bytes.max(1) as f64 / held) as u64;
    risen
        .owners
        .iter()
        .map(|it| (&it.path[..], share(it.held.bytes)))
        .collect()
}

impl<'a> Wording<'a> {
    /// The path up to its outermost scope that is called again and again.
    fn loop_of<'p>(&self, path: &'p [String]) -> &'p [String] {
        let is_loop = |outer: &&[String]| {
            self.setting
                .families
                .get(*outer)
                .is_some_and(|it| it.calls >= FEWEST_CALLS)
        };
        (1..path.len())
            .map(|depth| &path[..depth])
            .find(is_loop)
            .unwrap_or(path)
    }

    /// One for each loop.
    pub fn leaks(&self, verdicts: &[Verdict<'a>]) -> Vec<Finding> {
        let mut loops: BTreeMap<&[String], Vec<&Risen<'_>>> = BTreeMap::new();
        for (risen, _) in verdicts.iter().filter(|(_, fate)| *fate == Fate::Leaked) {
            loops
                .entry(self.loop_of(&risen.owners[0].path))
                .or_default()
                .push(risen);
        }
        let notable = loops
            .into_values()
            .filter(|all| total(all, |it| it.rise.bytes as u64) >= NOTABLE_BYTES);
        notable.map(|all| self.leak_in_loop(all)).collect()
    }

    fn leak_in_loop(&self, mut all: Vec<&Risen<'a>>) -> Finding {
        let mut parts: Vec<_> = all.iter().flat_map(|it| parts_of(it)).collect();
        // Which of them had a container last is chance.
        let partners = self.setting.partners(all[0]).into_iter();
        parts.extend(partners.map(|it| (&it.path[..], it.sum(|life| life.highest_climb.bytes))));
        let path = covering(&parts);
        let is_under = |risen: &&Risen<'_>| risen.owners.iter().any(|it| it.path.starts_with(path));
        // A partner may have made nearly all of the rise, and hold none of it now.
        if all.iter().any(is_under) {
            all.retain(is_under);
        }
        let (largest, own) = (all[0], self.setting.families.get(path));
        let mut held = all
            .iter()
            .fold(Estimate::default(), |sum, it| sum.plus(self.held(it)));
        // The scope's net is exact, where it is of the same thing.
        let net =
            own.and_then(|scope| u64::try_from(scope.memory.get(&self.space.name)?.net_bytes).ok());
        let tolerance = held.error_bytes.max(if largest.rise.is_of_space {
            held.bytes / 5
        } else {
            0
        });
        if let Some(net) = net.filter(|net| net.abs_diff(held.bytes) <= tolerance) {
            held = Estimate::exactly(net);
        }
        let bytes = held.bytes.min(self.space.peak_bytes.unwrap_or(u64::MAX));
        let steady = bytes.saturating_sub(total(&all, |it| warm_up(it))) as f64;
        let scope = own.or_else(|| self.scope_beside(largest, steady));
        let calls = scope.map(|scope| self.calls_since(scope, largest.rise.start));
        let finding = self.leak(Leak {
            scope,
            is_beside: own.is_none(),
            bytes,
            is_estimate: held.error_bytes > bytes / 100,
            bytes_per_call: calls
                .filter(|&calls| calls >= FEWEST_CALLS as f64)
                .map(|calls| steady / calls),
            start: largest.rise.start,
            bytes_since_start: steady,
            evidence: self.evidence(&all),
            may_be_loading: largest.rise.sign == Sign::Survivors
                && self.setting.keeps_most(largest),
        });
        let stack = largest.owners.iter().find_map(|owner| owner.stack);
        Finding {
            stack: stack.map(Stack::numbered).unwrap_or_default(),
            ..finding
        }
    }

    /// What was alive when the work ended. The sites' figure is corrected by known totals.
    fn held(&self, risen: &Risen<'_>) -> Estimate {
        if !risen.owners.iter().any(|it| it.is_sampled()) {
            return Estimate::exactly(risen.bytes);
        }
        let own: FxHashSet<_> = risen.sites().collect();
        let sites = own.into_iter().filter_map(|site| self.roles.get(&site));
        let alive = sites.fold(Estimate::default(), |sum, site| sum.plus(site.alive));
        let lives = risen
            .owners
            .iter()
            .flat_map(|it| &it.rows)
            .filter(|row| row.odds > 1.0);
        let variance = lives.map(|row| {
            (row.life.held.bytes as f64).powi(2) * (1.0 - 1.0 / row.odds)
                / row.life.held.blocks.max(1) as f64
        });
        let error_bytes = (4.0 * variance.sum::<f64>().sqrt()) as u64;
        let is_alive = !risen.is_freed() && alive.bytes.abs_diff(risen.bytes) <= error_bytes;
        Estimate {
            bytes: if is_alive { alive.bytes } else { risen.bytes },
            error_bytes,
        }
    }

    /// The innermost loop during whose calls the process rose by that much more than they did.
    fn scope_beside(&self, risen: &Risen<'_>, bytes: f64) -> Option<&'a Family> {
        let late = risen.rise.start.midpoint(self.setting.course.end().work);
        let saw_it = |scope: &&Family| {
            let gap = scope
                .memory
                .get(&self.space.name)
                .map(|it| it.process_rise_bytes.saturating_sub(it.peak_bytes));
            // Small blocks reach the process's level late.
            let least = (bytes / scope.calls as f64 / 2.0)
                .max(self.space.peak_error_bytes.map_or(0.0, |_| 64e3));
            scope.calls >= FEWEST_CALLS
                && scope.latest_entry >= late
                && gap.is_some_and(|gap| gap as f64 >= least)
        };
        self.setting
            .families
            .values()
            .filter(saw_it)
            .max_by_key(|scope| scope.path.len())
    }

    /// About how many of its calls came after a rise that began late, and else all.
    fn calls_since(&self, scope: &Family, start: u64) -> f64 {
        let course = self.setting.course;
        let since = |work| (course.end().calls - course.at(work).calls).max(1) as f64;
        let share = since(start) / since(scope.first_entry);
        scope.calls as f64 * if share < 0.7 { share } else { 1.0 }
    }

    fn evidence(&self, all: &[&Risen<'_>]) -> String {
        let (risen, alike) = (
            all[0],
            all.iter().filter(|it| it.rise.sign == all[0].rise.sign),
        );
        let is_sampled = alike
            .clone()
            .flat_map(|it| &it.owners)
            .any(|it| it.is_sampled());
        let about = if is_sampled { "about " } else { "" };
        let blocks = format_count(alike.map(|it| it.blocks()).sum::<f64>().round() as u64);
        let ending = match (risen.is_freed(), self.setting.is_final) {
            (true, _) => "lived until the program ended",
            (false, true) => "were never freed",
            (false, false) => "are still alive",
        };
        match risen.rise.sign {
            Sign::Survivors if risen.rise.is_of_space => {
                format!(
                    "The least in use rose all through the run, and sampled blocks from that time {ending}."
                )
            }
            Sign::Survivors => format!("It is {about}{blocks} blocks of all ages, which {ending}."),
            Sign::Floor if risen.is_container() => {
                format!(
                    "Its blocks were replaced by larger ones again and again, and the last {ending}."
                )
            }
            Sign::Floor => format!(
                "Blocks were made faster than they were freed, and {about}{blocks} {ending}."
            ),
        }
    }

    pub fn leak(&self, leak: Leak<'_>) -> Finding {
        let (course, name) = (self.setting.course, &self.space.name);
        let ns = course
            .at(course.end().work)
            .ns
            .saturating_sub(course.at(leak.start).ns);
        let per_second = leak.bytes_since_start * 1e9 / ns.max(1) as f64;
        let pace = match leak.bytes_per_call {
            Some(bytes) => format!("{} a call", size(bytes)),
            None => format!("{} a second", size(per_second)),
        };
        let place = match leak.scope {
            Some(scope) if leak.is_beside => {
                format!(" on other threads during {}", quote(&scope.path))
            }
            Some(scope) => format!(" in {}", quote(&scope.path)),
            None => String::new(),
        };
        let about = if leak.is_estimate { "about " } else { "" };
        let mut message = format!(
            "{name} keeps growing{place}: {about}{} so far, at {pace}. {}",
            format_bytes(leak.bytes),
            leak.evidence
        );
        let highest = leak
            .scope
            .and_then(|scope| Some(scope.memory.get(name)?.process_peak_bytes));
        let limit = headroom::highest_possible_level(self.profile, self.space);
        let room = limit
            .zip(highest.or(self.space.peak_bytes))
            .map(|(limit, level)| limit.saturating_sub(level) as f64);
        let has_failed = self.space.failed_allocations > Some(0);
        let seconds_left = room.map(|room| room / per_second.max(1.0));
        if let Some((room, seconds)) = room.zip(seconds_left).filter(|_| !has_failed) {
            let calls = leak.bytes_per_call.map(|pace| {
                format!(
                    ", after {} more calls",
                    format_count((room / pace.max(1.0)) as u64)
                )
            });
            message += &format!(
                " At this pace the limit is reached in {}{}.",
                format_ns((seconds * 1e9) as u64),
                calls.unwrap_or_default()
            );
        }
        let loading = if leak.may_be_loading {
            " A run that ends while it is still loading looks the same."
        } else {
            ""
        };
        let has_blocks = self.space.precision == crate::record::Precision::Exact;
        let keepers = match has_blocks && keepers::IS_SUPPORTED && !keepers::are_wanted() {
            true => " To see who keeps it, run again with GPUMEMPROF_KEEPERS=1.",
            false => "",
        };
        Finding {
            bytes_per_call: leak.bytes_per_call.map(|pace| pace.round() as u64),
            bytes_per_second: Some(per_second as u64),
            seconds_left,
            ..Finding::new(
                "growth",
                self.space,
                leak.bytes,
                message,
                &format!("{LEAK_REMEDY}{keepers}{loading}"),
            )
            .at(leak.scope.map_or(&[], |scope| &scope.path))
        }
    }

    /// What was built up call by call, if it made much of the peak.
    pub fn accumulation(&self, verdicts: &[Verdict<'a>]) -> Option<Finding> {
        let mut all: Vec<&Cast<'_>> = self
            .roles
            .values()
            .filter(|it| it.role == Role::Accumulating)
            .collect();
        all.order_by_key(|it| {
            (
                std::cmp::Reverse(it.at_peak_bytes),
                &it.owner.path,
                it.owner.stack,
            )
        });
        let repeated = self.loop_of(&all.first()?.owner.path);
        all.retain(|it| self.loop_of(&it.owner.path) == repeated);
        let path = covering(
            &all.iter()
                .map(|it| (&it.owner.path[..], it.at_peak_bytes))
                .collect::<Vec<_>>(),
        );
        all.retain(|it| it.owner.path.starts_with(path));
        let (owner, bytes, peak) = (
            all[0].owner,
            total(&all, |it| it.at_peak_bytes),
            self.space.peak_bytes?,
        );
        let is_its =
            |(risen, _): &&Verdict<'_>| risen.owners.iter().any(|&it| std::ptr::eq(it, owner));
        let is_unknown = verdicts
            .iter()
            .find(is_its)
            .is_some_and(|(_, fate)| *fate == Fate::Unknown);
        if bytes < NOTABLE_ACCUMULATION.max(peak / if is_unknown { 10 } else { 3 }) {
            return None;
        }
        // The share of its births that the highest climb took is that of the calls too.
        let share =
            owner.estimate(|life| life.highest_climb.births) / owner.estimate(|life| life.births);
        // Each thread has a climb of its own, and they need not coincide.
        let together =
            all[0].at_peak_bytes as f64 / owner.sum(|life| life.highest_climb.bytes).max(1) as f64;
        let scope = self.setting.families.get(path);
        let calls = scope
            .map(|it| it.calls as f64 * share * if together < 0.6 { together } else { 1.0 })
            .filter(|&calls| calls >= FEWEST_CALLS as f64);
        if calls.is_none() && !is_unknown {
            return None;
        }
        let pace = calls.map(|calls| bytes as f64 / calls);
        let (name, [part, whole]) = (&self.space.name, [bytes, peak].map(format_bytes));
        let place = scope
            .map(|it| format!(" in {}", quote(&it.path)))
            .unwrap_or_default();
        let at_pace = pace
            .map(|it| format!(", at about {} a call", size(it)))
            .unwrap_or_default();
        let (outcome, remedy) = match is_unknown {
            true => (
                "It rose for as long as that work went on, and this run cannot tell whether it has a bound.",
                EXPERIMENT,
            ),
            false => (
                "It is freed when the work that needs it is done.",
                ACCUMULATION_REMEDY,
            ),
        };
        let message = format!(
            "{part} of the {whole} at the peak of {name} was built up{place}{at_pace}. {outcome}"
        );
        Some(Finding {
            bytes_per_call: pace.map(|pace| pace.round() as u64),
            stack: owner.stack.map(Stack::numbered).unwrap_or_default(),
            ..Finding::new("accumulates", self.space, bytes, message, remedy)
                .at(scope.map_or(&[], |it| &it.path))
        })
    }
}

/// What the oldest survivors have beyond the usual size, if that is much of the whole.
fn warm_up(risen: &Risen<'_>) -> u64 {
    let owner = risen.owners[0];
    let survivors = owner.lives().flat_map(|life| life.survivors());
    let oldest = survivors
        .min_by_key(|(work, _)| work.start)
        .map(|(_, pile)| pile)
        .unwrap_or_default();
    let others = owner.held.blocks.saturating_sub(oldest.blocks);
    let usual = owner
        .held
        .bytes
        .saturating_sub(oldest.bytes)
        .checked_div(others);
    let excess = usual.map_or(0, |usual| {
        oldest
            .bytes
            .saturating_sub(usual.saturating_mul(oldest.blocks))
    });
    if risen.rise.sign == Sign::Survivors && !owner.is_sampled() && excess > risen.bytes / 4 {
        excess
    } else {
        0
    }
}
