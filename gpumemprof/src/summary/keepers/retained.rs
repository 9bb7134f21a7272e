//! What would be freed if all the blocks of a group went.
//!
//! A dominator tree answers that for one block. A site has many, and what two of them share belongs to
//! neither's subtree. So one bit for each group floods the graph, and stops at that group's blocks.

use std::collections::VecDeque;

use super::reach::{NO_BLOCK, Reach};
use crate::record::block_graph::{BlockGraph, BlockId};

/// One bit for each of the groups that are asked about.
pub(super) type Groups = u64;

pub(super) const MOST_GROUPS: usize = Groups::BITS as usize;
/// So many pointers from a root, the program's own containers have given way to their contents.
const DEEPEST: u8 = 10;

pub(super) fn members(groups: Groups) -> impl Iterator<Item = usize> {
    let rests = std::iter::successors(Some(groups), |rest| Some(rest & rest.wrapping_sub(1)));
    rests
        .take_while(|&rest| rest != 0)
        .map(|rest| rest.trailing_zeros() as usize)
}

/// For each block, the groups without any one of which it would go.
pub(super) fn freed_by(
    graph: &BlockGraph,
    reach: &Reach,
    group_of: impl Fn(BlockId) -> Groups,
) -> Vec<Groups> {
    let mut freed_by = vec![Groups::MAX; graph.len()];
    for &(_, block) in &reach.entries {
        freed_by[block as usize] = group_of(block);
    }
    let (mut pending, mut is_pending) =
        (VecDeque::from(reach.order.clone()), vec![true; graph.len()]);
    while let Some(block) = pending.pop_front() {
        is_pending[block as usize] = false;
        let (above, standing) = (freed_by[block as usize], reach.standing(block));
        for &target in graph.targets_of(block) {
            let known = &mut freed_by[target as usize];
            let fewer = *known & (above | group_of(target));
            if fewer != *known && standing.can_keep(reach.standing(target)) {
                *known = fewer;
                if !std::mem::replace(&mut is_pending[target as usize], true) {
                    pending.push_back(target);
                }
            }
        }
    }
    freed_by
}

/// For each group, what is reached through its blocks near the roots. It keeps no more than that
/// through them, which tells the groups that are worth asking about.
pub(super) fn upper_bounds(
    reach: &Reach,
    group_of: &[u32],
    groups: usize,
    bytes_of: impl Fn(BlockId) -> u64,
) -> Vec<(u64, u64)> {
    let mut below: Vec<u64> = (0..group_of.len() as BlockId).map(bytes_of).collect();
    for &block in reach.order.iter().rev() {
        let bytes = below[block as usize];
        if let Some(sum) = below.get_mut(reach.parents[block as usize] as usize) {
            *sum = sum.saturating_add(bytes);
        }
    }
    let (mut depths, mut bounds) = (vec![0u8; group_of.len()], vec![(0u64, 0u64); groups]);
    for &block in &reach.order {
        let (at, parent_of) = (block as usize, |it: &BlockId| reach.parents[*it as usize]);
        let parent = depths.get(parent_of(&block) as usize);
        depths[at] = parent.map_or(0, |depth| depth.saturating_add(1));
        let (near, far) = &mut bounds[group_of[at] as usize];
        let above = std::iter::successors(Some(block), |it| {
            Some(parent_of(it)).filter(|&it| it != NO_BLOCK)
        });
        if depths[at] > DEEPEST {
            *far = below[at].max(*far);
        } else if above
            .skip(1)
            .all(|it| group_of[it as usize] != group_of[at])
        {
            *near = near.saturating_add(below[at]);
        }
    }
    bounds
}

/// For each group, how many of its blocks are reached through another of them.
pub(super) fn linked_blocks(
    reach: &Reach,
    group_of: impl Fn(BlockId) -> Groups,
) -> [u64; MOST_GROUPS] {
    let (mut on_the_way, mut counts) = (vec![0; reach.order.len()], [0; MOST_GROUPS]);
    for &block in &reach.order {
        let above = on_the_way.get(reach.parents[block as usize] as usize);
        let (above, own): (Groups, _) = (above.copied().unwrap_or(0), group_of(block));
        members(above & own).for_each(|group| counts[group] += 1);
        on_the_way[block as usize] = above | own;
    }
    counts
}
