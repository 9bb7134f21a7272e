//! Twins: the stacks of one line on several threads, which differ only in how the threads came to it.

use std::collections::BTreeMap;

use crate::base::Order;
use crate::meter::stacks;
use crate::record::evidence::RowLife;
use crate::record::stack::{Location, StackId};

const MOST_FRAMES: usize = 64;
const MOST_TURNS: usize = 8;

#[derive(Default)]
struct Seen {
    /// The innermost first.
    frames: Vec<Location>,
    /// A bit for each ledger.
    threads: u64,
    rows: Vec<usize>,
    largest_block: u64,
    is_container: bool,
    doubles: bool,
    births: u64,
    held_blocks: u64,
    first_birth: u64,
    latest_birth: u64,
    latest_death: u64,
}

/// Gives twins one `site`. They are nearer to each other than to any other stack of their scope,
/// make blocks of like sizes at the same time, and no thread has two of them. Or they take turns to
/// grow one list.
pub(super) fn unite(rows: &mut [RowLife]) {
    let mut by_path: BTreeMap<&[String], BTreeMap<StackId, Seen>> = BTreeMap::new();
    for (at, row) in rows.iter().enumerate() {
        if let Some(stack) = row.site {
            let seen = by_path
                .entry(&row.path)
                .or_default()
                .entry(stack)
                .or_insert_with(|| Seen {
                    frames: stacks::inner_frames(stack, MOST_FRAMES),
                    is_container: true,
                    doubles: true,
                    first_birth: u64::MAX,
                    ..Seen::default()
                });
            seen.threads |= 1 << row.ledger;
            seen.rows.push(at);
            seen.largest_block = seen.largest_block.max(row.life.largest_block);
            seen.doubles &= row.life.doubles();
            seen.births += row.life.births;
            seen.held_blocks += row.life.held.blocks;
            seen.first_birth = seen.first_birth.min(row.life.first_birth);
            seen.latest_birth = seen.latest_birth.max(row.life.latest_birth);
            seen.latest_death = seen.latest_death.max(row.life.latest_death);
            seen.is_container &= row.life.largest_births >= row.life.births / 2;
        }
    }
    let mut twins = Vec::new();
    for seen in by_path.into_values() {
        let mut seen: Vec<Seen> = seen.into_values().collect();
        seen.order_by(|a, b| a.frames.cmp(&b.frames));
        find(&seen, 0, &mut twins);
    }
    for members in twins {
        let largest = members
            .iter()
            .max_by_key(|&&at| rows[at].life.held.bytes + rows[at].life.fall.freed.bytes);
        let site = largest.and_then(|&at| rows[at].site);
        members.into_iter().for_each(|at| rows[at].site = site);
    }
}

/// The stacks are in order, and have so many inner frames in common.
fn find(seen: &[Seen], depth: usize, twins: &mut Vec<Vec<usize>>) {
    if seen.len() < 2 || depth == MOST_FRAMES {
        return;
    }
    let all = seen.iter().fold(0, |all, it| all | it.threads);
    let are_apart = seen.iter().map(|it| it.threads.count_ones()).sum::<u32>() == all.count_ones();
    let sizes = seen.iter().map(|it| it.largest_block);
    let are_alike = sizes.clone().max().map(|most| most / 4) <= sizes.min()
        || seen.iter().all(|it| it.is_container);
    let longest = seen
        .iter()
        .max_by_key(|it| it.latest_birth.saturating_sub(it.first_birth));
    let are_concurrent = longest.is_some_and(|longest| {
        seen.iter().all(|it| {
            it.first_birth <= longest.latest_birth && longest.first_birth <= it.latest_birth
        })
    });
    // Each lost its last block just as another made a larger one, but for the one that has it now.
    let was_replaced = |it: &&Seen| {
        let replaces = |other: &Seen| {
            other.largest_block > it.largest_block && other.latest_birth > it.latest_birth
        };
        it.held_blocks == 0
            && seen
                .iter()
                .any(|other| replaces(other) && other.latest_birth + 1 >= it.latest_death)
    };
    let is_one_list = seen.len() <= MOST_TURNS
        && seen.iter().all(|it| it.doubles && it.held_blocks <= 1)
        && seen.iter().any(|it| it.births > 2)
        && seen.iter().filter(was_replaced).count() == seen.len() - 1;
    if depth > 0 && (are_apart && are_alike && are_concurrent || is_one_list) {
        return twins.push(seen.iter().flat_map(|it| &it.rows).copied().collect());
    }
    for alike in seen.chunk_by(|a, b| a.frames.get(depth) == b.frames.get(depth)) {
        find(alike, depth + 1, twins);
    }
}
