//! The sites of one scan, by what they alone keep alive in one space.

use std::cmp::Reverse;

use rustc_hash::{FxHashMap, FxHashSet};

use super::reach::{Reach, Standing, Traits};
use super::retained::{self, Groups, MOST_GROUPS, members};
use crate::base::Order;
use crate::meter::scan::{Origin, Scan};
use crate::meter::{Holder, Meter};
use crate::record::block_graph::BlockId;
use crate::record::stack::{Frames, StackId};
use crate::record::{Container, Frame, Hold, Keeper, Stack};
use crate::summary::names::{self, Made};

/// A scan whose blocks are grouped by what the user can tell apart.
pub(super) struct Named<'a> {
    scan: &'a Scan,
    reach: Reach,
    sites: Vec<(Frames, Made)>,
    traits: Vec<Traits>,
    /// A site's blocks of one standing.
    groups: Vec<(u32, Standing)>,
    group_of: Vec<u32>,
}

/// The blocks of one origin that the same groups keep.
struct Pile<'a> {
    freed_by: Groups,
    /// Its own group, if that was asked about.
    own: Groups,
    origin: &'a Origin,
    site: usize,
    blocks: u64,
    all_bytes: u64,
    /// Those in the space, and those of them that leak.
    bytes: u64,
    growing_bytes: u64,
}

fn number_of<T: Clone + Eq + std::hash::Hash>(
    list: &mut Vec<T>,
    known: &mut FxHashMap<T, u32>,
    item: T,
) -> u32 {
    *known.entry(item).or_insert_with_key(|item| {
        list.push(item.clone());
        list.len() as u32 - 1
    })
}

impl<'a> Named<'a> {
    pub fn of(scan: &'a Scan) -> Self {
        // Naming may stop early, so the largest come first.
        let mut largest: Vec<&Origin> = scan.origins.iter().collect();
        largest.order_by_key(|origin| Reverse(origin.bytes));
        let (mut stacks, mut places) = (Vec::new(), FxHashMap::default());
        for stack in largest.iter().filter_map(|origin| origin.stack) {
            number_of(&mut stacks, &mut places, stack);
        }
        let named = names::with_containers(&stacks);
        let (mut sites, mut known) = (Vec::new(), FxHashMap::default());
        let of_origin = |origin: &Origin| {
            let site = origin
                .stack
                .and_then(|stack| named.get(places[&stack] as usize));
            let site = site.cloned().unwrap_or_default();
            Traits {
                is_counted: matches!(site.1.container, Some(Container::Arc | Container::Rc)),
                // A driver or a C library may have the only pointer to such a block.
                is_doubtful: origin.is_unsteady || origin.meter.spec.tally.is_none(),
                site: number_of(&mut sites, &mut known, site),
            }
        };
        let traits: Vec<Traits> = scan.origins.iter().map(of_origin).collect();
        let reach = Reach::of(&scan.graph, &traits);
        let (mut groups, mut known) = (Vec::new(), FxHashMap::default());
        let of_block = |(block, &origin): (BlockId, &u32)| {
            let group = (traits[origin as usize].site, reach.standing(block));
            number_of(&mut groups, &mut known, group)
        };
        let group_of = (0..).zip(&scan.graph.origins).map(of_block).collect();
        Self {
            scan,
            reach,
            sites,
            traits,
            groups,
            group_of,
        }
    }

    /// Those that may keep the most of what leaks, and then the most of all.
    fn candidates(&self, is_here: &[bool], is_growing: &[bool]) -> Vec<usize> {
        let (graph, mut chosen) = (&self.scan.graph, Vec::new());
        for (counts, most) in [(is_growing, MOST_GROUPS / 2), (is_here, MOST_GROUPS)] {
            if !counts.contains(&true) {
                continue;
            }
            let bytes_of = |block: BlockId| {
                let counts = counts[graph.origins[block as usize] as usize];
                graph.bytes[block as usize] * u64::from(counts)
            };
            let bounds =
                retained::upper_bounds(&self.reach, &self.group_of, self.groups.len(), bytes_of);
            let mut groups: Vec<usize> = (0..bounds.len()).collect();
            groups.retain(|group| bounds[*group] != (0, 0) && !chosen.contains(group));
            // What lies deep within a larger structure comes after all that is notable near the roots.
            let notable = bounds.iter().map(|it| it.0).max().unwrap_or(0) / 200;
            groups.order_by_key(|&group| {
                let (near, far) = bounds[group];
                Reverse((near > notable, near.max(far)))
            });
            groups.truncate(most - chosen.len());
            chosen.extend(groups);
        }
        chosen
    }

    /// The largest first, and the bytes that are lost.
    pub fn keepers(
        &self,
        meter: &Meter,
        growing: &FxHashSet<StackId>,
        path_of: impl Fn(&Holder) -> Vec<String>,
    ) -> (Vec<Keeper>, u64) {
        let Scan { graph, origins, .. } = self.scan;
        let is_here: Vec<bool> = origins
            .iter()
            .map(|it| it.meter.index == meter.index)
            .collect();
        let leaks = |(it, &is_here): (&Origin, &bool)| {
            is_here && it.stack.is_some_and(|it| growing.contains(&it))
        };
        let is_growing: Vec<bool> = origins.iter().zip(&is_here).map(leaks).collect();
        let asked = self.candidates(&is_here, &is_growing);
        let mut bits: Vec<Groups> = vec![0; self.groups.len()];
        for (at, &group) in asked.iter().enumerate() {
            bits[group] = 1 << at;
        }
        let bit_of = |block: BlockId| bits[self.group_of[block as usize] as usize];

        let (mut sums, mut lost_bytes) = (FxHashMap::<_, (u64, u64)>::default(), 0u64);
        for (block, freed_by) in (0..).zip(retained::freed_by(graph, &self.reach, bit_of)) {
            let (origin, bytes) = (
                graph.origins[block as usize] as usize,
                graph.bytes[block as usize],
            );
            let sum = sums.entry((freed_by, bit_of(block), origin)).or_default();
            *sum = (sum.0 + 1, sum.1.saturating_add(bytes));
            if is_here[origin] && self.reach.standing(block).is_lost() {
                lost_bytes = lost_bytes.saturating_add(bytes);
            }
        }
        let pile = |((freed_by, own, origin), (blocks, bytes)): ((_, _, usize), (_, u64))| Pile {
            freed_by,
            own,
            origin: &origins[origin],
            site: self.traits[origin].site as usize,
            blocks,
            all_bytes: bytes,
            bytes: bytes * u64::from(is_here[origin]),
            growing_bytes: bytes * u64::from(is_growing[origin]),
        };
        let piles: Vec<Pile<'_>> = sums.into_iter().map(pile).collect();

        let mut holds = vec![Vec::new(); asked.len()];
        for &(hold, block) in &self.reach.entries {
            members(bit_of(block)).for_each(|at| holds[at].push(hold));
        }
        let linked_blocks = retained::linked_blocks(&self.reach, bit_of);
        let describe = |(at, &group): (usize, &usize)| {
            let kept: Vec<&Pile<'_>> = piles
                .iter()
                .filter(|it| it.freed_by >> at & 1 == 1)
                .collect();
            let (own, others): (Vec<&Pile<'_>>, Vec<_>) =
                kept.iter().partition(|it| it.own == 1 << at);
            let (site, standing) = self.groups[group];
            let ((frames, made), blocks) = (&self.sites[site as usize], sum(&own, |it| it.blocks));
            // A tensor's handle, its storage and its data may be one site, and are no list.
            let linked = 3 * linked_blocks[at] > 2 * blocks;
            // A few stray pointers from a stack do not make it the holder of many blocks.
            let is_direct = linked || 2 * holds[at].len() as u64 >= blocks;
            let main = own.iter().max_by_key(|it| it.all_bytes);
            let holder = main.and_then(|it| it.origin.holder.as_deref());
            let keeper = Keeper {
                space: meter.spec.space.to_string(),
                path: holder.map(&path_of).unwrap_or_default(),
                bytes: sum(&kept, |it| it.bytes),
                cycle: standing == Standing::Cycle,
                held_by: match standing {
                    Standing::Held => holds[at]
                        .iter()
                        .copied()
                        .min()
                        .filter(|_| is_direct)
                        .unwrap_or(Hold::Blocks),
                    Standing::Unknown => Hold::Unknown,
                    Standing::Cycle | Standing::Lost => Hold::Nothing,
                },
                within: None,
                container: made.container,
                grown: made.is_grown,
                blocks,
                linked,
                own_bytes: sum(&own, |it| it.bytes),
                growing_bytes: sum(&kept, |it| it.growing_bytes),
                stack: Stack::of(frames),
                made_in: self.common_calls(others),
            };
            (at, keeper, sum(&kept, |it| it.all_bytes))
        };
        let mut ranked: Vec<_> = asked.iter().enumerate().map(describe).collect();
        ranked.retain(|(_, keeper, _)| keeper.bytes > 0);
        // A handle keeps as much of a device as what it holds, and more of the host.
        ranked.order_by_key(|(_, keeper, all_bytes)| Reverse((keeper.bytes, *all_bytes)));
        (nested(ranked, &piles), lost_bytes)
    }

    /// The innermost call within which two thirds of the bytes were made, and those outside it.
    fn common_calls(&self, mut piles: Vec<&Pile<'_>>) -> Stack {
        let (least, mut calls) = (sum(&piles, |it| it.bytes) / 3 * 2, Vec::<Frame>::new());
        let frame_of = |pile: &Pile<'_>, depth| self.sites[pile.site].0.iter().nth_back(depth);
        piles.retain(|pile| pile.bytes > 0);
        loop {
            let (depth, mut by_frame) = (calls.len(), FxHashMap::<&Frame, u64>::default());
            for (frame, bytes) in piles
                .iter()
                .filter_map(|it| Some((frame_of(it, depth)?, it.bytes)))
            {
                let sum = by_frame.entry(frame).or_default();
                *sum = sum.saturating_add(bytes);
            }
            let Some((&main, &bytes)) = by_frame
                .iter()
                .max_by_key(|(frame, bytes)| (**bytes, **frame))
            else {
                break;
            };
            piles.retain(|it| frame_of(it, depth).is_some_and(|it| it.function == main.function));
            if sum(&piles, |it| it.bytes) < least {
                break;
            }
            calls.push(Frame {
                line: main.line.filter(|_| bytes >= least),
                ..main.clone()
            });
        }
        calls.reverse();
        Stack::of(&calls)
    }
}

fn sum(piles: &[&Pile<'_>], part: impl Fn(&Pile<'_>) -> u64) -> u64 {
    piles
        .iter()
        .map(|pile| part(pile))
        .fold(0, u64::saturating_add)
}

/// Gives each keeper the smallest that keeps most of its blocks and of its bytes.
fn nested(mut ranked: Vec<(usize, Keeper, u64)>, piles: &[Pile<'_>]) -> Vec<Keeper> {
    // Of what the first keeps, and of its own blocks: how much the second keeps.
    let mut shared = vec![[(0u64, 0u64); MOST_GROUPS]; MOST_GROUPS];
    for pile in piles {
        for (inner, outer) in members(pile.freed_by)
            .flat_map(|it| members(pile.freed_by).map(move |outer| (it, outer)))
        {
            let (bytes, blocks) = &mut shared[inner][outer];
            *bytes = bytes.saturating_add(pile.bytes);
            *blocks += pile.blocks * (pile.own >> inner & 1);
        }
    }
    let is_within = |inner: usize, outer: usize| {
        let ((bytes, blocks), (all_bytes, all_blocks)) =
            (shared[inner][outer], shared[inner][inner]);
        bytes >= all_bytes / 3 * 2 && 3 * blocks >= 2 * all_blocks
    };
    // A list's newest item is often on a stack too, and then its items seem to keep more than it.
    let groups: Vec<(usize, bool)> = ranked.iter().map(|it| (it.0, it.1.grown)).collect();
    let mut later = &groups[..];
    ranked.retain(|&(group, ref keeper, _)| {
        later = &later[1..];
        !later.iter().any(|&(outer, is_grown)| {
            (is_grown || !keeper.linked) && is_within(group, outer) && !is_within(outer, group)
        })
    });
    let groups: Vec<usize> = ranked.iter().map(|it| it.0).collect();
    let nest = |(at, (group, keeper, _)): (usize, (usize, Keeper, u64))| Keeper {
        within: groups[..at]
            .iter()
            .rposition(|&outer| is_within(group, outer)),
        ..keeper
    };
    ranked.into_iter().enumerate().map(nest).collect()
}
