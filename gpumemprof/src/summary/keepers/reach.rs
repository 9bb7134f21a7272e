//! What each block is reached from, and by which shortest way.

use rustc_hash::FxHashMap;

use crate::record::Hold;
use crate::record::block_graph::{BlockGraph, BlockId};

type Root = (Hold, BlockId);

pub(super) const NO_BLOCK: BlockId = BlockId::MAX;

/// Pointers from a later one to an earlier one are ignored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Standing {
    Held,
    /// No pointer to it was found, but one may have been missed.
    Unknown,
    Cycle,
    Lost,
}

impl Standing {
    pub fn is_lost(self) -> bool {
        self >= Self::Cycle
    }

    pub fn can_keep(self, other: Self) -> bool {
        self == other || self.is_lost() && other.is_lost()
    }
}

pub(super) struct Reach {
    /// Every block, after the one through which it was reached.
    pub order: Vec<BlockId>,
    pub parents: Vec<BlockId>,
    pub standings: Vec<Option<Standing>>,
    /// The roots, and one block of each group that no root leads to.
    pub entries: Vec<Root>,
}

/// What the search needs to know of the blocks of one origin.
pub(super) struct Traits {
    pub site: u32,
    /// Whether a pointer to one may be where the scan does not look.
    pub is_doubtful: bool,
    /// Whether a cycle is best named by them.
    pub is_counted: bool,
}

/// The stray roots, and the others. Where stacks point to only a few of a site's many blocks, those are
/// borrowed or the pointers stale, and count only for a block that nothing else leads to.
fn split_roots(graph: &BlockGraph, site_of: impl Fn(BlockId) -> u32) -> (Vec<Root>, Vec<Root>) {
    const FEWEST_BLOCKS: usize = 8;
    let mut counts = FxHashMap::<u32, (usize, usize)>::default();
    for &(_, block) in graph.roots.iter().filter(|root| root.0 == Hold::Stack) {
        counts.entry(site_of(block)).or_default().0 += 1;
    }
    for block in 0..graph.len() as BlockId {
        counts
            .entry(site_of(block))
            .and_modify(|(_, all)| *all += 1);
    }
    graph.roots.iter().partition(|&&(hold, block)| {
        let counts = counts.get(&site_of(block)).filter(|_| hold == Hold::Stack);
        counts.is_some_and(|&(on_stacks, all)| all >= FEWEST_BLOCKS && 4 * on_stacks <= all)
    })
}

impl Reach {
    pub fn of(graph: &BlockGraph, traits: &[Traits]) -> Self {
        let mut reach = Self {
            order: Vec::with_capacity(graph.len()),
            parents: vec![NO_BLOCK; graph.len()],
            standings: vec![None; graph.len()],
            entries: Vec::new(),
        };
        let of = |block: BlockId| &traits[graph.origins[block as usize] as usize];
        let (strays, roots) = split_roots(graph, |block| of(block).site);
        // Statics first: a stack often only borrows what they own.
        for roots in roots.chunk_by(|a, b| a.0 == b.0) {
            reach.spread(graph, roots.iter().map(|root| root.1), Standing::Held);
        }
        reach.entries = roots;
        for (hold, block) in strays {
            if reach.standings[block as usize].is_none() {
                reach.entries.push((hold, block));
                reach.spread(graph, [block].into_iter(), Standing::Held);
            }
        }
        let heads = reach.unreached_heads(graph, |it| (!of(it).is_counted, of(it).site));
        let mut counts = FxHashMap::<u32, usize>::default();
        for &(head, _) in &heads {
            *counts.entry(of(head).site).or_default() += 1;
        }
        let standing_of = |&(head, is_in_cycle): &(BlockId, bool)| match of(head) {
            it if it.is_doubtful || counts[&it.site] <= graph.unread_registers => Standing::Unknown,
            _ if is_in_cycle => Standing::Cycle,
            _ => Standing::Lost,
        };
        for (standing, hold) in [
            (Standing::Unknown, Hold::Unknown),
            (Standing::Cycle, Hold::Nothing),
            (Standing::Lost, Hold::Nothing),
        ] {
            let own = heads.iter().filter(|it| standing_of(it) == standing);
            reach.entries.extend(own.clone().map(|it| (hold, it.0)));
            reach.spread(graph, own.map(|it| it.0), standing);
        }
        reach
    }

    pub fn standing(&self, block: BlockId) -> Standing {
        self.standings[block as usize].unwrap_or(Standing::Unknown)
    }

    /// Breadth first.
    fn spread(&mut self, graph: &BlockGraph, from: impl Iterator<Item = BlockId>, as_: Standing) {
        let mut next = self.order.len();
        from.for_each(|block| self.visit(block, NO_BLOCK, as_));
        while let Some(&block) = self.order.get(next) {
            for &target in graph.targets_of(block) {
                self.visit(target, block, as_);
            }
            next += 1;
        }
    }

    #[inline]
    fn visit(&mut self, block: BlockId, parent: BlockId, standing: Standing) {
        if self.standings[block as usize].is_none() {
            self.standings[block as usize] = Some(standing);
            self.parents[block as usize] = parent;
            self.order.push(block);
        }
    }

    /// The unreached blocks from which all the others are reached, each with whether it is on a
    /// cycle. Of a cycle's blocks, it is the first by `rank`.
    fn unreached_heads<K: Ord>(
        &self,
        graph: &BlockGraph,
        rank: impl Fn(BlockId) -> K,
    ) -> Vec<(BlockId, bool)> {
        let reached = || -> Vec<bool> { self.standings.iter().map(Option::is_some).collect() };
        let mut starts: Vec<BlockId> = (0..graph.len() as BlockId).collect();
        starts.retain(|&block| self.standings[block as usize].is_none());
        starts.sort_by_key(|&block| rank(block));
        // Floods from each that no earlier one has reached, and says whether it came back.
        let floods = |starts: &mut dyn Iterator<Item = BlockId>| {
            let (mut is_seen, mut pending, mut heads) = (reached(), Vec::new(), Vec::new());
            for start in starts {
                if std::mem::replace(&mut is_seen[start as usize], true) {
                    continue;
                }
                let mut is_in_cycle = false;
                pending.push(start);
                while let Some(block) = pending.pop() {
                    for &target in graph.targets_of(block) {
                        is_in_cycle |= target == start;
                        if !std::mem::replace(&mut is_seen[target as usize], true) {
                            pending.push(target);
                        }
                    }
                }
                heads.push((start, is_in_cycle));
            }
            heads
        };
        // Only a later start can reach an earlier one, so going backwards leaves the true heads.
        let candidates = floods(&mut starts.into_iter());
        floods(&mut candidates.into_iter().rev().map(|(start, _)| start))
    }
}
