//! An owner: the blocks that one stack made in one family of scopes, on any thread.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use super::course::{Course, PARTS, Parts, overlap};
use super::pace::{self, Steady};
use crate::record::evidence::RowLife;
use crate::record::life::{Fall, Life, STEPS_OF_A_CLIMB};
use crate::record::past::Pile;
use crate::record::stack::StackId;
use crate::record::{Tier, Trace};

/// How many blocks must have survived to show a pace, and how many samples, which fall at random.
const FEWEST_SURVIVORS: f64 = 4.0;
const FEWEST_SAMPLES: f64 = 8.0;
/// With so many samples, a site that shows no rise has none.
const ENOUGH_SAMPLES: u64 = 32;

/// Its rows are as they were before their last fall.
#[derive(Clone)]
pub(super) struct Owner {
    pub path: Vec<String>,
    pub stack: Option<StackId>,
    pub rows: Vec<RowLife>,
    pub falls: Vec<Fall>,
    pub first_birth: u64,
    pub latest_birth: u64,
    pub held: Pile,
}

/// What shows that an owner rose until the work ended.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Sign {
    /// Its blocks die young or never, and some from every part of the run live.
    Survivors,
    /// Its blocks die, but the least that it holds rises: a container, or a backlog.
    Floor,
}

#[derive(Clone, Copy)]
pub(super) struct Rise {
    pub sign: Sign,
    /// Without a warm-up.
    pub bytes: f64,
    /// By the work clock.
    pub start: u64,
    /// Whether the whole space showed it, whatever the site itself did meanwhile.
    pub is_of_space: bool,
}

pub(super) fn gather(rows: Vec<RowLife>, now: u64) -> Vec<Owner> {
    let mut by_site: BTreeMap<_, Vec<RowLife>> = BTreeMap::new();
    for mut row in rows {
        let site = (std::mem::take(&mut row.path), row.site);
        by_site.entry(site).or_default().push(row);
    }
    let owner = |((path, stack), mut rows): (_, Vec<RowLife>)| {
        let latest_birth = rows.iter().map(|row| row.life.latest_birth).max()?;
        let since = latest_birth.saturating_sub(Life::instant(now));
        // The last block of a list may be in another row than the one that it replaced.
        let births: u64 = rows.iter().map(|row| row.life.births).sum();
        let is_list = births > 2 * rows.len() as u64 && rows.iter().all(|row| row.life.doubles());
        let ended = rows
            .iter_mut()
            .filter(|row| !is_list || row.life.latest_birth == latest_birth);
        let falls = ended.filter_map(|row| row.life.undo_fall(since)).collect();
        let mut held = Pile::default();
        rows.iter().for_each(|row| held.add(row.life.held));
        Some(Owner {
            path,
            stack,
            first_birth: rows.iter().map(|row| row.life.first_birth).min()?,
            latest_birth,
            held,
            falls,
            rows,
        })
    };
    by_site.into_iter().filter_map(owner).collect()
}

/// Where a container changes hands, each of the two is empty for a part of the time.
fn bridge(lows: &mut [u64]) {
    let highest = |at: usize| lows[..=at].iter().copied().max().unwrap_or(0);
    let highs: Vec<u64> = (0..lows.len()).map(highest).collect();
    if lows
        .iter()
        .zip(&highs)
        .filter(|(low, high)| low < high)
        .count()
        <= lows.len() / 2
    {
        lows.copy_from_slice(&highs);
    }
}

impl Owner {
    /// As one, under the name of the first.
    pub fn pool(members: &[&Self]) -> Self {
        let mut pool = members[0].clone();
        for other in &members[1..] {
            pool.rows.extend_from_slice(&other.rows);
            pool.first_birth = pool.first_birth.min(other.first_birth);
            pool.latest_birth = pool.latest_birth.max(other.latest_birth);
            pool.held.add(other.held);
        }
        pool
    }

    pub fn lives(&self) -> impl Iterator<Item = &Life> + Clone {
        self.rows.iter().map(|row| &row.life)
    }

    pub fn sum(&self, of: impl Fn(&Life) -> u64) -> u64 {
        self.lives().map(of).fold(0, u64::saturating_add)
    }

    pub fn most(&self, of: impl Fn(&Life) -> u64) -> u64 {
        self.lives().map(of).max().unwrap_or(0)
    }

    /// The same as `sum`, for all the blocks that the samples stand for.
    pub fn estimate(&self, of: impl Fn(&Life) -> u64) -> f64 {
        self.rows
            .iter()
            .map(|row| of(&row.life) as f64 * row.odds)
            .sum()
    }

    /// With its twins.
    pub fn stacks(&self) -> impl Iterator<Item = Option<StackId>> {
        let stacks = self.rows.iter().map(|row| row.trace.map(Trace::stack));
        stacks.collect::<BTreeSet<_>>().into_iter()
    }

    pub fn has_tier(&self, tier: Tier) -> bool {
        self.rows
            .iter()
            .any(|row| row.trace.is_some_and(|it| it.tier() == tier))
    }

    pub fn is_sampled(&self) -> bool {
        self.rows
            .iter()
            .any(|row| row.trace.is_some_and(Trace::is_sampled))
    }

    /// Whether it has too few samples to be judged by them alone.
    pub fn is_thin(&self) -> bool {
        let coarse = self.rows.iter().filter(|row| row.odds > 1.5);
        let later = self.first_birth.midpoint(self.latest_birth);
        let survivors = self.lives().flat_map(Life::survivors);
        let seen: u64 = survivors
            .filter(|(work, _)| work.end > later)
            .map(|(_, it)| it.blocks)
            .sum();
        coarse.count() > 0 && seen < ENOUGH_SAMPLES / 2
    }

    pub fn fallen_bytes(&self) -> u64 {
        self.bytes_fallen_before(u64::MAX)
    }

    fn bytes_fallen_before(&self, work: u64) -> u64 {
        let early = self.falls.iter().filter(|fall| fall.since < work);
        early.fold(0, |sum, fall| sum.saturating_add(fall.freed.bytes))
    }

    /// Whether most of it was freed before then. Its own last frees are undone whenever they came,
    /// so with few samples it seems to have survivors that others' work has outlived.
    pub fn was_freed_before(&self, work: u64) -> bool {
        self.bytes_fallen_before(work) > self.held.bytes / 2
    }

    /// Whether it has replaced a few blocks by larger ones again and again.
    pub fn is_container(&self) -> bool {
        let births = self.sum(|life| life.births);
        self.sum(|life| life.enlargements) >= STEPS_OF_A_CLIMB
            && births >= 3 * self.held.blocks
            && self.sum(|life| life.largest_births) >= births / 2
    }

    /// Whether its blocks come from several threads or stacks.
    pub fn changes_hands(&self) -> bool {
        self.rows
            .iter()
            .any(|row| row.ledger != self.rows[0].ledger)
            || self.stacks().count() > 1
    }

    pub fn low(&self, work: &Range<u64>) -> u64 {
        self.sum(|life| life.low(work))
    }

    /// The bytes and blocks from `part` that have outlived every block that died.
    pub fn old_survivors(&self, part: &Range<u64>, end: u64) -> (f64, f64) {
        let longest_life = self.most(Life::longest_life);
        let old = part.start..part.end.min((end + 1).saturating_sub(longest_life));
        let survivors = self.lives().flat_map(Life::survivors);
        survivors.fold((0.0, 0.0), |(bytes, blocks), (work, pile)| {
            let share = overlap(&work, &old);
            (
                bytes + share * pile.bytes as f64,
                blocks + share * pile.blocks as f64,
            )
        })
    }

    pub fn rise(&self, course: &Course, since: u64) -> Option<Rise> {
        let (start, births) = (self.first_birth.max(since), self.sum(|life| life.births));
        if self.held.bytes == 0 || births < FEWEST_SURVIVORS as u64 || self.latest_birth < since {
            return None;
        }
        // A few calls that have nothing to do with it must not pass for the course of its work.
        let parts = course.parts(start, if self.path.is_empty() { births / 4 } else { 0 });
        let end = course.end().work;
        let (sign, steady) = match self.survivors_pace(&parts, end) {
            Some(steady) => (Sign::Survivors, steady),
            None => (Sign::Floor, self.floor_pace(&parts, end)?),
        };
        // The parts may be of calls, and work outside any scope counts too.
        let start = parts.get(steady.first_part).start;
        let share = steady.longest_pause as f64 / (PARTS - steady.first_part) as f64;
        let idle = end.saturating_sub(self.latest_birth) as f64 / (end + 1 - start) as f64;
        (idle <= 1.5 * share).then_some(Rise {
            sign,
            bytes: steady.bytes,
            start,
            is_of_space: false,
        })
    }

    fn survivors_pace(&self, parts: &Parts, end: u64) -> Option<Steady> {
        let longest_life = self.most(Life::longest_life);
        let old = parts.map(|part| self.old_survivors(&part, end));
        let judged = (0..PARTS).filter(|&at| {
            parts.get(at).start.midpoint(parts.get(at).end) + longest_life <= end + 1
        });
        let gains: Vec<f64> = judged.map(|at| old[at].0).collect();
        let fewest = if self.is_sampled() {
            FEWEST_SAMPLES
        } else {
            FEWEST_SURVIVORS
        };
        let steady = pace::of_survivors(&gains)?;
        let (blocks, start) = (
            old[steady.first_part..].iter().map(|it| it.1),
            parts.get(steady.first_part).start,
        );
        (blocks.sum::<f64>() > fewest - 0.5 && end.saturating_sub(start) / 4 >= longest_life)
            .then_some(steady)
    }

    fn floor_pace(&self, parts: &Parts, end: u64) -> Option<Steady> {
        let mut lows = parts.map(|part| self.low(&part)).to_vec();
        let is_container = self.is_container();
        if is_container && self.changes_hands() {
            bridge(&mut lows);
        }
        // It may have grown for the last time within the last part.
        lows.extend((is_container && self.latest_birth <= end).then_some(self.held.bytes));
        let is_seen = is_container
            || self.sum(|life| life.highest_climb.steps) >= STEPS_OF_A_CLIMB
                && (!self.is_sampled() || self.held.blocks >= ENOUGH_SAMPLES);
        let steady = pace::of_lows(&lows, is_container).filter(|_| is_seen)?;
        // Blocks that come and go at random wander by the root of their number.
        let (births, held) = (
            self.estimate(|life| life.births),
            self.estimate(|life| life.held.blocks),
        );
        let gained = steady.bytes / self.held.bytes as f64 * held;
        (is_container || gained >= 2.5 * (2.0 * births - held).sqrt()).then_some(steady)
    }
}
