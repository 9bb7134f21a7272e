//! The least that a whole space holds, which shows a rise that no one site does: a leak with few
//! samples, a container that passes from site to site, or any in a space without blocks.

use std::cmp::Reverse;
use std::ops::Range;

use super::course::{Course, PARTS, overlap};
use super::fate::Risen;
use super::owner::{Owner, Rise, Sign};
use super::{NOTABLE_BYTES, pace};
use crate::base::Order;
use crate::record::life::Life;
use crate::record::past::Past;

/// A rise of a space's floor between two stretches of work.
pub(super) struct FloorRise {
    /// From the start of each to the end of the work.
    from: Range<u64>,
    to: Range<u64>,
    /// The floor during the later one.
    pub level: u64,
    pub bytes: u64,
    /// The share of the run, from where the floor is first known, that it took.
    pub share: f64,
}

/// The lowest level seen during `work`, and from when on. What was seen as the program ended is left out.
fn low(levels: &[Past], work: &Range<u64>, end: u64) -> Option<(u64, u64)> {
    let stretches = levels.iter().flat_map(Past::stretches);
    let ending = end - Life::instant(end);
    let during = stretches.filter(|(it, _)| it.end <= ending && overlap(it, work) > 0.0);
    during
        .map(|(it, stretch)| (stretch.low, it.start))
        .min()
        .filter(|&(low, _)| low < u64::MAX)
}

/// The longest that lasts to the end. The first quarter or half may be a program's start-up.
pub(super) fn rise(levels: &[Past], course: &Course, since: u64) -> Option<FloorRise> {
    let first = levels
        .iter()
        .filter_map(|it| Some(it.stretches().next()?.0.start))
        .min()?;
    let (parts, end) = (course.parts(first.max(since), 0), course.end().work);
    let mut lows = parts.map(|part| Some(low(levels, &part, end)?.0));
    let known = lows.iter().rposition(Option::is_some)?;
    for at in (0..known).rev() {
        lows[at] = lows[at].or(lows[at + 1]);
    }
    let mut lows: Vec<u64> = lows.into_iter().flatten().collect();
    // Where it was not noted it did not rise, unless that is the stretch that was left out.
    let left_out = end - end / 12;
    let idle = (known + 1..PARTS).map(|at| parts.get(at));
    let idle = idle
        .filter(|part| part.end <= (part.start + 1).max(left_out))
        .count();
    lows.resize(lows.len() + idle, lows[known]);
    [0, PARTS / 4, PARTS / 2].into_iter().find_map(|start| {
        let first = start + pace::of_lows(lows.get(start..)?, true)?.first_part + 1;
        let last = known.checked_sub(1).filter(|&last| last > first)?;
        let until = parts.get(known).end;
        let floor = |at: usize| low(levels, &(parts.get(at).start..until), end);
        let ((earlier, from), (level, to)) = (floor(first)?, floor(last)?);
        Some(FloorRise {
            from: from..until,
            to: to..until,
            level,
            bytes: level - earlier,
            share: (last - first) as f64 / PARTS as f64,
        })
    })
}

impl FloorRise {
    pub fn start(&self) -> u64 {
        self.from.start
    }

    /// Takes off what these owners' own floors rose by, and says whether enough is left to matter.
    pub fn exceeds<'a>(&mut self, owners: impl Iterator<Item = &'a Owner>) -> bool {
        let rises = owners.map(|it| it.low(&self.to).saturating_sub(it.low(&self.from)));
        let whole = self.bytes;
        self.bytes = rises.fold(whole, u64::saturating_sub);
        self.bytes >= (NOTABLE_BYTES / 2).max(whole / 3)
    }

    fn risen<'a>(&self, mut owners: Vec<(&'a Owner, u64)>, sign: Sign) -> Option<Risen<'a>> {
        owners.order_by_key(|(_, bytes)| Reverse(*bytes));
        let bytes = owners
            .iter()
            .map(|(_, bytes)| *bytes)
            .fold(0, u64::saturating_add);
        // The floor's own rise was measured, and the rest is at most estimated from it.
        let most = (self.bytes as f64 / self.share) as u64;
        let bytes = if bytes / 3 * 2 > most {
            self.bytes
        } else {
            bytes.max(self.bytes)
        };
        (!owners.is_empty()).then(|| Risen {
            owners: owners.into_iter().map(|(owner, _)| owner).collect(),
            rise: Rise {
                sign,
                bytes: bytes as f64,
                start: self.from.start,
                is_of_space: true,
            },
            bytes,
        })
    }

    /// The sites whose few samples from that time have outlived all their others.
    pub fn thin_sites<'a>(&self, owners: &[&'a Owner], end: u64) -> Option<Risen<'a>> {
        let during = self.from.start..self.to.start;
        let suspects = owners
            .iter()
            .filter(|it| it.is_thin() && !it.was_freed_before(self.to.start))
            .filter_map(|&owner| {
                let is_long = (end - during.start) / 4 >= owner.most(Life::longest_life);
                let (bytes, _) = owner.old_survivors(&during, end);
                (is_long && bytes > 0.0).then_some((owner, bytes as u64))
            });
        let suspects: Vec<_> = suspects.collect();
        let seen = suspects
            .iter()
            .map(|(_, bytes)| *bytes)
            .fold(0, u64::saturating_add);
        let whole = suspects
            .into_iter()
            .map(|(owner, _)| (owner, owner.held.bytes));
        self.risen(whole.collect(), Sign::Survivors)
            .filter(|_| seen >= self.bytes / 8)
    }

    /// The sites that made ever larger blocks, and had them when the work ended.
    pub fn containers<'a>(&self, owners: &[&'a Owner], end: u64) -> Option<Risen<'a>> {
        let climbers = owners
            .iter()
            .copied()
            .filter(|it| it.is_container() && it.latest_birth >= self.from.start);
        let mut holding: Vec<_> = climbers.clone().map(|it| (it, it.held.bytes)).collect();
        holding.retain(|(_, bytes)| *bytes >= self.bytes / 16);
        // A site that has lost its blocks to another's last turn may seem to have had them to the end.
        holding
            .order_by_key(|(it, bytes)| Reverse((it.fallen_bytes() == 0, it.latest_birth, *bytes)));
        let mut bytes = 0;
        holding.retain(|(it, held)| {
            let is_needed = it.fallen_bytes() == 0 || bytes < self.bytes;
            bytes += if is_needed { *held } else { 0 };
            is_needed
        });
        if bytes >= self.bytes / 2 {
            return self.risen(holding, Sign::Floor);
        }
        // A site that is emptied at each turn cannot tell the last time from the others.
        let is_last = |it: &&Owner| {
            it.most(|life| life.highest_climb.bytes) >= self.bytes / 2
                && it.most(|life| life.latest_death) >= end - Life::instant(end)
        };
        let last = climbers.filter(is_last).max_by_key(|it| it.latest_birth)?;
        self.risen(vec![(last, self.bytes)], Sign::Floor)
    }
}
