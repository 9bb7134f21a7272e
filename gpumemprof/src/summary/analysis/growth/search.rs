//! Finding what rose in one space, from the surest evidence to the least sure.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::fate::{Fate, Risen, Setting};
use super::floor::{self, FloorRise};
use super::owner::{Owner, Rise, Sign};
use super::{NOTABLE_BYTES, Verdict};
use crate::base::Order;
use crate::record::Tier;
use crate::record::evidence::SpaceLives;
use crate::record::life::Life;

/// Each rise is compared with every owner, of which there may be 30,000.
const MOST_RISES: usize = 256;
const MOST_POOLED: usize = 1024;
/// With fewer blocks, an owner is no collection for a container to follow.
const MANY_BLOCKS: u64 = 16;

struct Search<'a, 's> {
    setting: &'s Setting<'a>,
    has_stacks: bool,
    /// By owner.
    rises: Vec<Option<Rise>>,
    end: u64,
}

fn bytes_of<'a>(owners: impl IntoIterator<Item = &'a Owner>) -> u64 {
    owners
        .into_iter()
        .map(|it| it.held.bytes)
        .fold(0, u64::saturating_add)
}

/// The largest first, and a rise of the floor that belongs to no owner.
pub(super) fn verdicts<'a>(
    setting: &Setting<'a>,
    lives: &SpaceLives,
    since: u64,
) -> (Vec<Verdict<'a>>, Option<FloorRise>) {
    let (owners, course) = (setting.owners, setting.course);
    let search = Search {
        setting,
        has_stacks: lives.has_stacks,
        rises: owners
            .iter()
            .map(|owner| owner.rise(course, since))
            .collect(),
        end: course.end().work,
    };
    let mut risen: Vec<_> = search
        .all()
        .filter_map(|(owner, rise)| Some((owner, rise?)))
        .collect();
    risen.order_by_key(|(owner, _)| Reverse(owner.held.bytes));
    let lesser = risen.split_off(risen.len().min(MOST_RISES));
    let risen = risen
        .into_iter()
        .filter_map(|(owner, rise)| search.with_site(owner, rise));
    let (doubted, mut risen): (Vec<_>, Vec<_>) = risen.partition(|it| search.may_be_turnover(it));

    let open = search
        .all()
        .filter(|(it, rise)| rise.is_none() && search.names_a_site(it));
    let mut open: Vec<&Owner> = open.map(|(owner, _)| owner).collect();
    risen.extend(search.scattered(&mut open, since));

    let known = open
        .iter()
        .copied()
        .filter(|it| !it.is_thin() && !it.is_container());
    let risen_owners = risen.iter().flat_map(|it| it.owners.iter().copied());
    let known = known
        .chain(risen_owners)
        .chain(lesser.iter().map(|(owner, _)| *owner));
    let mut floor = floor::rise(&lives.levels, course, since);
    floor.take_if(|floor| !floor.exceeds(known));
    if let Some(rise) = &floor {
        let is_confirmed = bytes_of(doubted.iter().map(|it| it.owners[0])) >= rise.bytes / 3;
        let found = rise
            .containers(&open, search.end)
            .or_else(|| rise.thin_sites(&open, search.end));
        // Sites that are well sampled would have shown it.
        let is_large = |it: &&Owner| {
            !it.is_thin() && it.sum(|life| life.highest_climb.bytes) >= rise.bytes / 4
        };
        let is_refuted = lives.has_stacks && (!risen.is_empty() || open.iter().any(is_large));
        floor.take_if(|_| is_confirmed || found.is_some() || is_refuted);
        risen.extend(if is_confirmed {
            doubted
        } else {
            Vec::from_iter(found)
        });
    }
    risen.order_by_key(|risen| Reverse(risen.bytes));
    let judge = |risen: Risen<'a>| {
        let has_stopped = risen.is_container() && search.follows_a_level(risen.owners[0]);
        let fate = if has_stopped {
            Fate::Kept
        } else {
            setting.fate(&risen)
        };
        (risen, fate)
    };
    let mut verdicts: Vec<_> = risen.into_iter().map(judge).collect();
    verdicts.extend(search.doubts(since).map(|risen| (risen, Fate::Unknown)));
    (verdicts, floor)
}

impl<'a> Search<'a, '_> {
    fn all(&self) -> impl Iterator<Item = (&'a Owner, Option<Rise>)> + Clone {
        self.setting.owners.iter().zip(self.rises.iter().copied())
    }

    /// Where there are stacks, an owner without one is its scope's medium blocks that were not sampled.
    fn names_a_site(&self, owner: &Owner) -> bool {
        !self.has_stacks || owner.stack.is_some()
    }

    /// Unsampled blocks count only where the samples are too few, and then those name the site.
    fn with_site(&self, owner: &'a Owner, rise: Rise) -> Option<Risen<'a>> {
        let mut owners = vec![owner];
        if !self.names_a_site(owner) {
            let beside = self.all().filter(|(it, _)| {
                it.path == owner.path && it.has_tier(Tier::Medium) && it.latest_birth >= rise.start
            });
            let (thin, known): (Vec<_>, Vec<_>) =
                beside.partition(|(it, rise)| it.is_thin() && rise.is_none());
            // Their level also rises when fewer come to be sampled.
            if rise.sign != Sign::Survivors
                || bytes_of(known.iter().map(|it| it.0)) >= owner.held.bytes / 2
            {
                return None;
            }
            let old = |it: &&Owner| it.old_survivors(&(rise.start..self.end), self.end).0 as u64;
            owners.extend(
                thin.into_iter()
                    .map(|it| it.0)
                    .filter(|it| !it.was_freed_before(rise.start.midpoint(self.end)))
                    .max_by_key(old)
                    .filter(|it| old(it) > 0),
            );
        }
        Some(Risen {
            owners,
            rise,
            bytes: owner.held.bytes,
        })
    }

    /// Whether another site's blocks are dying at a greater age than these have: one cache may be
    /// filled from several.
    fn may_be_turnover(&self, risen: &Risen<'_>) -> bool {
        let owner = risen.owners[0];
        let (start, age) = (
            owner.first_birth,
            self.end.saturating_sub(owner.first_birth),
        );
        self.all().any(|(other, _)| {
            let has_lost = || {
                other
                    .low(&(start..start + 1))
                    .saturating_sub(other.held.bytes)
                    >= risen.bytes / 2
            };
            !std::ptr::eq(other, owner)
                && other.most(Life::longest_life) >= age / 5 * 4
                && other.most(Life::latest_eviction) >= self.end - age / 4
                && (other.path == owner.path || has_lost())
        })
    }

    /// On a pool of threads one line has many stacks, each with too few survivors. Takes from `open`
    /// those of a scope that show a rise together.
    fn scattered(&self, open: &mut Vec<&'a Owner>, since: u64) -> Vec<Risen<'a>> {
        let start = since + self.end.saturating_sub(since) / 4;
        let mut by_path: BTreeMap<&[String], Vec<&Owner>> = BTreeMap::new();
        for owner in open
            .iter()
            .filter(|it| it.held.bytes > 0 && it.latest_birth >= start)
        {
            if owner.most(Life::longest_life) <= self.end / 8 && !owner.is_container() {
                by_path.entry(&owner.path).or_default().push(owner);
            }
        }
        let risen = by_path.into_values().filter_map(|mut members| {
            let first = members.iter().map(|it| it.first_birth).min()?;
            let latest = members.iter().map(|it| it.latest_birth).max()?;
            members.retain(|it| !it.was_freed_before(latest - Life::instant(latest - first)));
            members.order_by_key(|it| Reverse(it.held.bytes));
            members.truncate(MOST_POOLED);
            let (bytes, mut by_ledger) = (
                bytes_of(members.iter().copied()),
                FxHashMap::<u8, u64>::default(),
            );
            for row in members.iter().flat_map(|it| &it.rows) {
                *by_ledger.entry(row.ledger).or_default() += row.life.held.bytes;
            }
            let is_shared =
                members.len() > 1 && by_ledger.values().all(|&part| part <= bytes / 10 * 9);
            let pool = (is_shared && bytes >= NOTABLE_BYTES).then(|| Owner::pool(&members))?;
            let rise = pool
                .rise(self.setting.course, start)
                .filter(|it| it.sign == Sign::Survivors)?;
            let old = |it: &Owner| it.old_survivors(&(rise.start..self.end + 1), self.end).0;
            members.retain(|it| old(it) >= it.held.bytes as f64 / 4.0);
            let bytes = bytes_of(members.iter().copied());
            Some(Risen {
                owners: members,
                rise,
                bytes,
            })
            .filter(|it| it.owners.len() > 1 && !self.may_be_turnover(it))
        });
        let risen: Vec<_> = risen.collect();
        open.retain(|&owner| {
            !risen
                .iter()
                .flat_map(|it| &it.owners)
                .any(|&it| std::ptr::eq(it, owner))
        });
        risen
    }

    /// What a loop left behind in passing until its last call, before a shorter phase. Training that
    /// leaks and is then evaluated looks like an index that is built and then asked.
    fn doubts(&self, since: u64) -> impl Iterator<Item = Risen<'a>> {
        let stopped = self.all().filter(|(owner, rise)| {
            rise.is_none()
                && owner.held.bytes >= NOTABLE_BYTES
                && owner.latest_birth >= self.end / 2
        });
        stopped.take(MOST_RISES).filter_map(move |(owner, _)| {
            let course = self.setting.course.until(owner.latest_birth + 1);
            let scope = self.setting.families.get(&owner.path)?;
            let rise = owner
                .rise(&course, since)
                .filter(|it| it.sign == Sign::Survivors)?;
            let risen = Risen {
                owners: vec![owner],
                rise,
                bytes: owner.held.bytes,
            };
            let was_cut_short = scope.latest_entry <= owner.latest_birth + Life::instant(self.end);
            (was_cut_short && !self.setting.keeps_most(&risen)).then_some(risen)
        })
    }

    /// Whether a container grew with blocks that have stopped rising, and so has stopped too.
    fn follows_a_level(&self, container: &Owner) -> bool {
        let latest = container.latest_birth;
        let halfway = container.first_birth.midpoint(latest);
        let level = |owner: &Owner, work| owner.low(&(work..work + 1));
        self.all().any(|(other, rise)| {
            rise.is_none()
                && other.path.first() == container.path.first()
                && self.names_a_site(other)
                && other.held.bytes >= container.held.bytes / 2
                && other.held.blocks >= MANY_BLOCKS
                // Containers that change hands show no rise of their own, and have not stopped.
                && !other.is_container()
                && other.latest_birth >= latest
                && level(other, latest) >= other.held.bytes / 3
                && level(other, latest) / 5 * 4 > level(other, halfway)
        })
    }
}
