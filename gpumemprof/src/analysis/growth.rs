//! Memory that keeps rising.

use super::evidence::{Evidence, FamilyCourse, Point, TermCourse};
use super::rise::{self, Rise};
use super::{are_related, headroom, quote};
use crate::Space;
use crate::record::{Finding, Profile, SpaceSummary};
use crate::units::{MB, format_bytes, format_count, format_ns};

const FEWEST_CALLS: u64 = 8;
const NOTABLE_BYTES: f64 = 256.0 * 1024.0;
/// More calls than this are not the layers of a model.
const MOST_LAYERS: u64 = 128;
/// Words in the names of scopes whose job it is to keep what they allocate.
const BUILDING_WORDS: [&str; 8] = [
    "load", "init", "build", "setup", "warm", "layer", "block", "weight",
];
/// Words in the names of scopes that are the body of a program's main loop.
const LOOP_WORDS: [&str; 6] = ["step", "batch", "epoch", "iter", "request", "token"];
/// What a term of a reconciliation must rise by, and over how many readings.
const NOTABLE_TERM_BYTES: f64 = (32 * MB) as f64;
const FEWEST_TERM_POINTS: usize = 16;

pub(super) fn findings(profile: &Profile, evidence: &Evidence) -> Vec<Finding> {
    let mut findings = Vec::new();
    let mut is_accounted_for = Vec::new();
    for summary in &profile.spaces {
        let space = InSpace {
            profile,
            summary,
            families: evidence.in_space(&summary.name),
            is_final: evidence.is_final,
        };
        let large = space.large_blocks();
        let small = space.small_blocks().filter(|small| {
            !large.iter().any(|large| {
                small
                    .path
                    .as_ref()
                    .zip(large.path.as_ref())
                    .is_none_or(|(a, b)| are_related(a, b))
            })
        });
        // Scopes say more of a rising level than time does, whether they call it growth or not.
        if space
            .families
            .iter()
            .any(|family| rising(family, |point| point.held + point.unheld).is_some())
        {
            is_accounted_for.push(if summary.is(Space::HEAP) {
                "rss"
            } else {
                &summary.name
            });
        }
        findings.extend(large.into_iter().chain(small));
    }
    let is_live_memory = |term: &TermCourse| {
        matches!(&*term.key, "live" | "outside_pool") && is_accounted_for.contains(&&*term.space)
    };
    findings.extend(
        evidence
            .terms
            .iter()
            .filter(|term| !is_live_memory(term))
            .filter_map(|term| rising_term(profile, term)),
    );
    findings
}

/// The steady rise of one of a family's levels, per call.
fn rising(family: &FamilyCourse, level: impl Fn(&Point) -> i64) -> Option<Rise> {
    let points: Vec<_> = family
        .points
        .iter()
        .map(|point| (point.calls as f64, level(point) as f64))
        .collect();
    (family.points.len() >= FEWEST_CALLS as usize / 2 && family.calls >= FEWEST_CALLS)
        .then(|| rise::steady(&points))?
}

fn mentions(name: &str, words: &[&str]) -> bool {
    words.iter().any(|word| name.to_lowercase().contains(word))
}

/// Whether these calls may be one pass over a model's layers.
fn may_be_layers(family: &FamilyCourse) -> bool {
    family.calls <= MOST_LAYERS
        && family
            .path
            .last()
            .is_some_and(|name| !mentions(name, &LOOP_WORDS))
}

fn size(bytes: f64) -> String {
    format_bytes(bytes.round() as u64)
}

/// A scope's surviving memory, rising.
struct Growing<'a> {
    family: &'a FamilyCourse,
    rise: Rise,
}

impl Growing<'_> {
    /// Over all the calls, at the latest pace.
    fn bytes(&self) -> f64 {
        self.rise.slope * self.family.calls as f64
    }
}

struct InSpace<'a> {
    profile: &'a Profile,
    summary: &'a SpaceSummary,
    /// Parents first.
    families: Vec<&'a FamilyCourse>,
    is_final: bool,
}

impl<'a> InSpace<'a> {
    /// `family` and those around it, outermost first.
    fn lineage(&self, family: &'a FamilyCourse) -> impl Iterator<Item = &'a FamilyCourse> {
        self.families
            .iter()
            .copied()
            .filter(|outer| family.path.starts_with(&outer.path))
    }

    fn unrelated(&self, family: &'a FamilyCourse) -> impl Iterator<Item = &'a FamilyCourse> {
        self.families
            .iter()
            .copied()
            .filter(|other| !are_related(&other.path, &family.path))
    }

    /// The outermost scope around `family` that is called again and again.
    fn loop_of(&self, family: &'a FamilyCourse) -> &'a FamilyCourse {
        self.lineage(family)
            .find(|outer| outer.calls >= FEWEST_CALLS)
            .unwrap_or(family)
    }

    /// Whether the memory is gone again, other than with the end of the program. `remaining` is how
    /// much of the rise is left.
    fn was_freed(&self, growing: &Growing<'a>, remaining: f64) -> bool {
        let (family, bytes) = (growing.family, growing.rise.bytes);
        if remaining >= bytes / 2.0 || !self.is_final {
            return remaining < bytes / 2.0;
        }
        let by_another = self.unrelated(family).any(|other| {
            other.last_exit_ns > family.last_exit_ns
                && (bytes / 2.0..bytes * 2.0).contains(&-(other.memory.net_bytes as f64))
        });
        // A pass over a model's layers ends that way too, and a long loop is still worth a word.
        let by_its_caller = self.lineage(family).any(|outer| {
            outer.calls < FEWEST_CALLS && (outer.memory.net_bytes as f64) < bytes / 2.0
        });
        by_another || by_its_caller && may_be_layers(self.loop_of(family))
    }

    /// Whether the loop is a phase that builds something, as loading a model layer by layer is.
    fn is_building(&self, repeated: &'a FamilyCourse, kept: f64) -> bool {
        let kept = kept.max(repeated.memory.net_bytes as f64);
        let keeps_much = repeated
            .memory
            .allocated_bytes
            .is_some_and(|allocated| kept >= allocated as f64 / 4.0);
        let during = repeated.first_exit_ns..repeated.last_exit_ns;
        let runs_alone = !self.unrelated(repeated).any(|other| {
            other.calls >= FEWEST_CALLS
                && during.contains(&other.first_exit_ns.max(during.start))
                && other.last_exit_ns > during.start
        });
        let is_over = self
            .unrelated(repeated)
            .any(|other| other.first_exit_ns > during.end);
        let says_so = repeated
            .path
            .iter()
            .any(|name| mentions(name, &BUILDING_WORDS));
        let signs = [is_over, says_so, may_be_layers(repeated)];
        keeps_much && runs_alone && signs.into_iter().filter(|&sign| sign).count() >= 2
    }

    fn growing_holders(&self) -> Vec<Growing<'a>> {
        let growing = self.families.iter().filter_map(|&family| {
            Some(Growing {
                family,
                rise: rising(family, |point| point.held)?,
            })
        });
        growing
            .filter(|growing| {
                !self.was_freed(
                    growing,
                    (growing.family.held_now - growing.family.points[0].held) as f64,
                )
            })
            .collect()
    }

    /// One finding for each loop, which names the innermost scope that covers most of its growth.
    fn large_blocks(&self) -> Vec<Finding> {
        let holders = self.growing_holders();
        let under = |outer: &FamilyCourse| {
            holders
                .iter()
                .filter(|holder| holder.family.path.starts_with(&outer.path))
                .collect::<Vec<_>>()
        };
        let bytes_under = |outer: &FamilyCourse| {
            under(outer)
                .iter()
                .map(|holder| holder.bytes())
                .sum::<f64>()
        };
        let mut loops: Vec<&FamilyCourse> = holders
            .iter()
            .map(|holder| self.loop_of(holder.family))
            .collect();
        loops.dedup_by(|a, b| a.path == b.path);
        let finding = |repeated: &'a FamilyCourse| {
            let bytes = Some(bytes_under(repeated))
                .filter(|&bytes| bytes >= NOTABLE_BYTES && !self.is_building(repeated, bytes))?;
            let largest = under(repeated)
                .into_iter()
                .max_by(|a, b| a.bytes().total_cmp(&b.bytes()))?;
            let covers_most = |outer: &&FamilyCourse| {
                outer.path.len() >= repeated.path.len() && bytes_under(outer) >= 0.8 * bytes
            };
            let guilty = self.lineage(largest.family).filter(covers_most).last()?;
            let mut finding = self.finding(guilty, bytes_under(guilty), "of what it allocates");
            if largest.family.path != guilty.path {
                finding.message +=
                    &format!(" The largest part is from {}.", quote(&largest.family.path));
            }
            Some(finding)
        };
        loops.into_iter().filter_map(finding).collect()
    }

    /// Small blocks have no holders, so the scope is found by its net.
    fn small_blocks(&self) -> Option<Finding> {
        let witnesses = self.families.iter().filter_map(|&family| {
            Some(Growing {
                family,
                rise: rising(family, |point| point.unheld)?,
            })
        });
        let witnesses: Vec<Growing<'a>> = witnesses
            .filter(|seen| {
                seen.bytes() >= NOTABLE_BYTES
                    && !self.was_freed(
                        seen,
                        (seen.family.unheld_now - seen.family.points[0].unheld) as f64,
                    )
            })
            .collect();
        let holders = self.growing_holders();
        // How far each scope's own net, less its large blocks, is from the rise that it saw.
        let miss = |seen: &Growing<'a>| {
            let large: f64 = holders
                .iter()
                .filter(|holder| holder.family.path.starts_with(&seen.family.path))
                .map(Growing::bytes)
                .sum();
            let net =
                rising(seen.family, |point| point.net)?.slope * seen.family.calls as f64 - large;
            (net > 0.0).then(|| ((net - seen.bytes()).abs(), net))
        };
        let mut suspects: Vec<(&Growing<'a>, f64, f64)> = witnesses
            .iter()
            .filter_map(|seen| miss(seen).map(|(miss, net)| (seen, miss, net)))
            .collect();
        suspects.sort_by(|a, b| a.1.total_cmp(&b.1));
        if suspects
            .iter()
            .any(|(seen, ..)| self.is_building(self.loop_of(seen.family), seen.bytes()))
        {
            return None;
        }
        let &(closest, ..) = suspects.first()?;
        // The process's level lags each thread's by up to 32 KiB, at both ends of the later half.
        let explaining: Vec<_> = suspects
            .iter()
            .filter(|(seen, miss, _)| *miss <= seen.bytes() / 10.0 + 128.0 * 1024.0)
            .collect();
        let innermost = explaining
            .iter()
            .max_by_key(|(seen, ..)| seen.family.path.len());
        if let Some((guilty, _, net)) = innermost.filter(|(guilty, ..)| {
            explaining
                .iter()
                .all(|(other, ..)| are_related(&other.family.path, &guilty.family.path))
        }) {
            return Some(self.finding(guilty.family, *net, "in blocks below 4 KiB"));
        }
        let names: Vec<String> = suspects
            .iter()
            .take(4)
            .map(|(seen, _, net)| format!("{} (net {})", quote(&seen.family.path), size(*net)))
            .collect();
        Some(Finding {
            kind: "growth".into(),
            space: self.summary.name.clone(),
            path: None,
            message: format!(
                "Heap blocks below 4 KiB keep rising, by {} so far, and no one scope's net explains it. Suspects: {}.",
                size(closest.rise.bytes),
                names.join(", ")
            ),
            remedy: "Put scopes around smaller parts of the suspects, and around the code that frees what they make.".into(),
            bytes: closest.rise.bytes as u64,
            ..Finding::default()
        })
    }

    fn finding(&self, guilty: &FamilyCourse, bytes: f64, what: &str) -> Finding {
        let per_call = bytes / guilty.calls as f64;
        let ns_per_call =
            (guilty.last_exit_ns - guilty.first_exit_ns) as f64 / (guilty.calls - 1).max(1) as f64;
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
        Finding {
            kind: "growth".into(),
            space: self.summary.name.clone(),
            path: Some(guilty.path.clone()),
            message: format!(
                "{} keeps {} a call {what} in {}: {} over {} calls, and still rising.{}",
                quote(&guilty.path),
                size(per_call),
                self.summary.name,
                size(bytes),
                format_count(guilty.calls),
                outlook.unwrap_or_default()
            ),
            remedy: "Look for what holds on to its results: a tensor kept with its autograd graph (keep a number, or detach it), \
                     a cache that is never cleared, a list that only grows."
                .into(),
            bytes: bytes as u64,
            bytes_per_call: Some(per_call.round() as u64),
            seconds_left: calls_left.map(|calls| calls * ns_per_call / 1e9),
        }
    }
}

fn rising_term(profile: &Profile, term: &TermCourse) -> Option<Finding> {
    let points: Vec<_> = term
        .points
        .iter()
        .map(|&(ns, bytes)| (ns as f64 / 1e9, bytes as f64))
        .collect();
    let seconds = points.last()?.0 - points.first()?.0;
    let rise = rise::steady(&points).filter(|rise| {
        points.len() >= FEWEST_TERM_POINTS && rise.slope * seconds >= NOTABLE_TERM_BYTES
    })?;
    // Pages that were allocated earlier and are only now being touched.
    if term.key == "rest" && points.last()?.1 < NOTABLE_TERM_BYTES {
        return None;
    }
    let space = profile
        .spaces
        .iter()
        .find(|space| space.name == term.space)?;
    let free = space
        .reconciliation
        .as_ref()
        .and_then(|terms| terms.bytes("free"))
        .map(|free| free.max(0) as f64);
    let room = free.or_else(|| {
        Some(
            space
                .capacity_bytes?
                .saturating_sub(space.reserved_bytes.max(space.live_bytes)?) as f64,
        )
    });
    let seconds_left = room.map(|room| room / rise.slope);
    let outlook = seconds_left.map(|left| {
        format!(
            " At this pace the limit is reached in {}.",
            format_ns((left * 1e9) as u64)
        )
    });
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
    Some(Finding {
        kind: "growth".into(),
        space: term.space.clone(),
        path: None,
        message: format!(
            "In {}, \"{}\" keeps rising: by {} in {}.{}",
            term.space,
            term.label,
            size(rise.bytes),
            format_ns((seconds * 1e9) as u64),
            outlook.unwrap_or_default()
        ),
        remedy: remedy.into(),
        bytes: rise.bytes as u64,
        bytes_per_call: None,
        seconds_left,
    })
}
