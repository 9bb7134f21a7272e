//! Of the keepers that lie within one another, the one to name.
//!
//! An application's struct keeps all that its fields do, and a loss keeps nearly all that the list of
//! losses does. The one that matters is where few blocks come to keep many.

use crate::base::Order;
use crate::record::Keeper;

/// A step to so many times as many blocks is one from a container to its contents.
const CONTENTS: u64 = 3;
/// A container further in is named only if it has so many times as many for each block.
const FAR_MORE: u64 = 16;

/// The keepers of one space, by their places in the profile's list.
pub(crate) struct Forest<'a> {
    pub all: &'a [Keeper],
    pub space: &'a str,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Weight {
    Leaked,
    All,
}

impl Weight {
    pub fn of(self, keeper: &Keeper) -> u64 {
        match self {
            Self::Leaked => keeper.growing_bytes,
            Self::All => keeper.bytes,
        }
    }
}

/// Whether it is little more than its own blocks.
pub(super) fn is_plain(keeper: &Keeper) -> bool {
    keeper.own_bytes > keeper.bytes / 2 && !keeper.linked
}

impl Forest<'_> {
    /// In a damaged file it might lead in a circle.
    pub fn outer(&self, at: usize) -> Option<usize> {
        self.all[at].within.filter(|&outer| outer < at)
    }

    pub fn within(&self, outer: Option<usize>) -> impl Iterator<Item = usize> {
        (0..self.all.len())
            .filter(move |&at| self.all[at].space == self.space && self.outer(at) == outer)
    }

    /// The heaviest first, of those that weigh `least` or more.
    pub fn notable(&self, weight: Weight, least: u64) -> Vec<usize> {
        let (mut pending, mut found): (Vec<_>, _) = (self.within(None).collect(), Vec::new());
        let is_notable = |&at: &usize| weight.of(&self.all[at]) >= least.max(1);
        while let Some(top) = pending.pop() {
            if !is_notable(&top) {
                continue;
            }
            let named = self.named_under(top, weight);
            let (keeper, inner) = (&self.all[named], self.within(Some(named)));
            let inner: Vec<_> = inner.filter(is_notable).collect();
            // One struct may have two leaks, and much else.
            if weight.of(keeper) < keeper.bytes / 2 && !inner.is_empty() {
                pending.extend(inner);
            } else {
                found.push(named);
            }
        }
        found.order_by_key(|&at| (std::cmp::Reverse(weight.of(&self.all[at])), at));
        found
    }

    fn named_under(&self, mut at: usize, weight: Weight) -> usize {
        let mut container: Option<(usize, u64)> = None;
        while !self.all[at].linked {
            let outer = &self.all[at];
            let nearly_all = weight.of(outer) - weight.of(outer) / 10;
            let Some(next) = self
                .within(Some(at))
                .find(|&it| weight.of(&self.all[it]) >= nearly_all)
            else {
                break;
            };
            let (inner, each) = (&self.all[next], self.all[next].blocks / outer.blocks.max(1));
            if each >= container.map_or(CONTENTS, |(_, most)| most.saturating_mul(FAR_MORE)) {
                container = Some((
                    if inner.linked && !outer.grown {
                        next
                    } else {
                        at
                    },
                    each,
                ));
            } else if is_plain(inner) && weight.of(outer) > outer.bytes / 2 {
                break;
            }
            at = next;
        }
        container.map_or(at, |(container, _)| container)
    }
}
