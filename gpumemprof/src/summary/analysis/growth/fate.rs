//! What became of memory that rose, which tells a leak from a load, a cache or a result.

use std::collections::BTreeMap;

use super::course::Course;
use super::owner::{Owner, Rise, Sign};
use crate::meter::stacks;
use crate::meter::work::MOST_OF_A_BLOCK;
use crate::record::Tier;
use crate::record::evidence::Family;
use crate::record::life::Life;
use crate::record::stack::StackId;

/// A later phase is one that allocates so often, at sites that the rise never met.
const BIRTHS_OF_A_PHASE: u64 = 16;
/// So many containers that are all rewritten at each step are a model's state, one for each layer.
const FEWEST_LAYERS: f64 = 8.0;
const MOST_FRAMES: usize = 64;
const NOTABLE_CPU_NS: u64 = 50_000_000;
/// A program that runs so long after it freed something was not just ending.
const LONGEST_ENDING_NS: u64 = 500_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Fate {
    /// It outlived the work that made it, until the end.
    Leaked,
    /// A later phase worked with it.
    Kept,
    /// It went with an enclosing call, or a later phase used it up.
    Used,
    /// The run ended with the one piece of work that it may belong to.
    Unknown,
}

/// The owners that rose as one.
pub(super) struct Risen<'a> {
    /// The largest first.
    pub owners: Vec<&'a Owner>,
    pub rise: Rise,
    pub bytes: u64,
}

/// What surrounds the rises of one space.
pub(super) struct Setting<'a> {
    pub space: &'a str,
    pub course: &'a Course,
    pub owners: &'a [Owner],
    pub families: &'a BTreeMap<Vec<String>, Family>,
    pub is_final: bool,
    /// That of the thread which ends the program.
    pub ledger: u8,
    /// Whether the course ends with an allocation that failed, so that what was freed later says nothing.
    pub has_failed: bool,
}

impl<'a> Risen<'a> {
    pub fn sites(&self) -> impl Iterator<Item = (&'a [String], Option<StackId>)> {
        let owners = self.owners.iter();
        owners.flat_map(|&owner| owner.stacks().map(|stack| (&owner.path[..], stack)))
    }

    fn latest_birth(&self) -> u64 {
        self.owners
            .iter()
            .map(|it| it.latest_birth)
            .max()
            .unwrap_or(0)
    }

    pub fn is_freed(&self) -> bool {
        let alive = self
            .owners
            .iter()
            .map(|it| it.held.bytes - it.fallen_bytes());
        alive.fold(0, u64::saturating_add) < self.bytes / 2
    }

    pub fn blocks(&self) -> f64 {
        self.owners
            .iter()
            .map(|it| it.estimate(|life| life.held.blocks))
            .sum()
    }

    pub fn is_container(&self) -> bool {
        self.rise.sign == Sign::Floor && self.owners[0].is_container()
    }
}

impl<'a> Setting<'a> {
    /// A scope and those around it, the outermost first.
    pub fn lineage<'p>(&'p self, path: &'p [String]) -> impl Iterator<Item = &'p Family> + Clone {
        (1..=path.len()).filter_map(|depth| self.families.get(&path[..depth]))
    }

    /// The sites in other scopes that take turns to replace a container: for each of its owners, the
    /// one of like size whose stack is nearest.
    pub fn partners(&self, risen: &Risen<'_>) -> Vec<&'a Owner> {
        let late = risen.rise.start.midpoint(self.course.end().work);
        let frames = |owner: &Owner| {
            owner
                .stack
                .map_or_else(Vec::new, |it| stacks::inner_frames(it, MOST_FRAMES))
        };
        let partner = |own: &&Owner| {
            let others = self.owners.iter().filter(|it| {
                it.latest_birth >= late
                    && it.path != own.path
                    && it.path.first() == own.path.first()
                    && it.is_container()
                    && it.most(|life| life.largest_block) >= own.most(|life| life.largest_block) / 2
            });
            let inner = frames(own);
            others.max_by_key(|it| {
                std::iter::zip(&inner, frames(it))
                    .take_while(|(a, b)| *a == b)
                    .count()
            })
        };
        match risen.is_container() && risen.rise.is_of_space {
            true => risen.owners.iter().filter_map(partner).collect(),
            false => Vec::new(),
        }
    }

    pub fn fate(&self, risen: &Risen<'_>) -> Fate {
        let (owner, end) = (risen.owners[0], self.course.end().work);
        let is_freed = risen.is_freed() && !self.has_failed;
        if is_freed && (!self.is_final || self.was_used(risen) || self.was_outlived(risen)) {
            return Fate::Used;
        } else if !self.has_failed && self.is_followed(risen) {
            return Fate::Kept;
        } else if self.is_final && !is_freed && !self.has_failed {
            return Fate::Leaked;
        }
        let early = risen.rise.start + end.saturating_sub(risen.rise.start) / 8;
        let enclosing = self
            .lineage(&owner.path)
            .find(|scope| scope.latest_entry <= early);
        // Earlier calls have shown that it goes when they end.
        let largest = owner.lives().max_by_key(|life| life.held.bytes);
        let is_passed_on = risen.rise.is_of_space || risen.is_container() && owner.changes_hands();
        let was_emptied = !is_passed_on
            && owner.first_birth < risen.rise.start
            && largest.is_some_and(|life| life.cycles > 0);
        let has_ended = enclosing.is_some_and(|scope| scope.open_calls == 0);
        if was_emptied && (owner.path.is_empty() || enclosing.is_some()) {
            Fate::Used
        } else if has_ended && !self.is_final && self.keeps_most(risen) {
            Fate::Kept
        } else if is_freed && self.was_handed_over(risen) || self.is_one_pass(risen) {
            Fate::Unknown
        } else {
            Fate::Leaked
        }
    }

    /// Whether a scope freed it, other than by being cancelled, or a later phase made as much of it.
    fn was_used(&self, risen: &Risen<'_>) -> bool {
        let falls = risen.owners.iter().flat_map(|owner| &owner.falls);
        let in_scopes = falls
            .map(|fall| fall.bytes_in_scopes)
            .fold(0, u64::saturating_add);
        let is_cancelled = |scope: &Family| {
            2.0 * scope.cancelled_calls as f64 >= risen.blocks().min(scope.calls as f64).max(1.0)
        };
        let made = self
            .later(risen)
            .map(|it| it.most(|life| life.highest_climb.bytes));
        in_scopes >= risen.bytes / 2 && !self.lineage(&risen.owners[0].path).any(is_cancelled)
            || made.max() >= Some(risen.bytes / 2) && !risen.is_container()
    }

    /// Whether much of the run came after it was freed.
    fn was_outlived(&self, risen: &Risen<'_>) -> bool {
        let rows = risen.owners.iter().flat_map(|owner| &owner.rows);
        let freed_ns = rows.filter_map(|row| row.fall_ns).max();
        freed_ns.is_some_and(|ns| {
            self.course.end().ns.saturating_sub(ns) >= LONGEST_ENDING_NS.max(ns / 4)
        })
    }

    /// Whether it was freed by threads that neither made it nor end the program.
    fn was_handed_over(&self, risen: &Risen<'_>) -> bool {
        let owner = risen.owners[0];
        let is_stranger =
            |ledger| ledger != self.ledger && owner.rows.iter().all(|row| row.ledger != ledger);
        !owner.falls.is_empty() && owner.falls.iter().all(|fall| is_stranger(fall.ledger))
    }

    fn later(&self, risen: &Risen<'_>) -> impl Iterator<Item = &Owner> {
        let since = risen.latest_birth();
        self.owners.iter().filter(move |it| {
            it.first_birth > since && it.stack.is_some() == risen.owners[0].stack.is_some()
        })
    }

    /// Whether the work during the rise was mostly the making of what survives, as loading is.
    pub fn keeps_most(&self, risen: &Risen<'_>) -> bool {
        let during = risen.rise.start..risen.latest_birth() + 1;
        let work_of = |owner: &Owner| {
            let (bytes, blocks) = owner.old_survivors(&during, self.course.end().work);
            match owner.has_tier(Tier::Small) {
                true => bytes,
                false => bytes.min(blocks * MOST_OF_A_BLOCK as f64),
            }
        };
        3.0 * self.owners.iter().map(work_of).sum::<f64>() >= (during.end - during.start) as f64
    }

    /// Whether the program went on to other work.
    fn is_followed(&self, risen: &Risen<'_>) -> bool {
        let (start, end) = (self.course.at(risen.rise.start), self.course.end());
        let stop = self.course.at(risen.latest_birth());
        // A model that has its buffers computes without allocating.
        let cpu_ns = end.cpu_ns - stop.cpu_ns;
        if cpu_ns
            >= NOTABLE_CPU_NS
                .max(3 * stop.cpu_ns)
                .max((end.ns - stop.ns) / 20)
        {
            return true;
        }
        let later = self.later(risen).map(|it| it.sum(|life| life.births));
        let births: u64 = later
            .filter(|&births| births >= BIRTHS_OF_A_PHASE / 2)
            .sum();
        // Scopes count the small blocks that no sample fell on.
        let scopes = self
            .families
            .values()
            .filter(|it| it.path.len() == 1 && it.first_entry >= stop.work);
        let in_scopes = scopes.filter_map(|it| it.memory.get(self.space));
        let births = births.max(in_scopes.filter_map(|it| it.allocations).sum::<u64>() / 4);
        let share = (end.work - stop.work) as f64 / (end.work + 1 - start.work) as f64;
        births >= BIRTHS_OF_A_PHASE && (share >= 0.12 || share >= 0.01 && self.keeps_most(risen))
    }

    /// Whether it is a state that each step rewrites, as a KV cache is, and no slower round of work
    /// has come and gone meanwhile.
    fn is_one_pass(&self, risen: &Risen<'_>) -> bool {
        let owner = risen.owners[0];
        let containers = owner.estimate(|life| life.held.blocks);
        let takes_turns = owner
            .rows
            .iter()
            .any(|row| row.odds <= 1.0 && row.life.cycles >= 3);
        if !risen.is_container() || containers < FEWEST_LAYERS || takes_turns {
            return false;
        }
        let steps = owner.estimate(|life| life.births) / containers;
        let length = self.course.end().work.saturating_sub(owner.first_birth);
        let is_slower_scope = |scope: &Family| {
            (3.0..=steps / 2.0).contains(&(scope.calls as f64))
                && scope.latest_entry >= owner.first_birth + length / 2
        };
        let is_slower_site = |life: &Life| {
            life.long_pauses >= 2
                && life.longest_pause as f64 >= 4.0 * length as f64 / steps
                && life.latest_birth - life.first_birth >= length / 2
        };
        // Only large blocks are all seen: the pauses of others are those of the sampling.
        let large = self.owners.iter().flat_map(|it| &it.rows);
        let mut large = large.filter(|row| row.trace.is_some_and(|it| it.tier() == Tier::Large));
        !self.families.values().any(is_slower_scope) && !large.any(|row| is_slower_site(&row.life))
    }
}
