//! Blocks for a space that has only levels by owner.
//!
//! Each rise of an owner becomes a block, in a segment of its own at an invented address, and each
//! fall frees its latest blocks.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::{ALLOC_WITH_SEGMENT, FREE_WITH_SEGMENT, Piece, Replay};
use crate::record::Frame;
use crate::record::timeline::{LevelPoint, Levels};
use crate::report::export::stacks::scope_frames;

const NOTE: &str = "Sizes and owners are measured. Blocks, addresses and segments are invented.";

/// A path's index, or `None` for the part of a level that has no known owner.
type Owner = Option<usize>;

fn by_owner(point: &LevelPoint) -> BTreeMap<Owner, u64> {
    let (mut levels, mut rest) = (BTreeMap::new(), point.bytes);
    for &(path, bytes) in &point.held {
        let bytes = bytes.min(rest);
        *levels.entry(Some(path)).or_default() += bytes;
        rest -= bytes;
    }
    levels.insert(None, rest);
    levels
}

pub(super) fn replay(levels: &Levels, paths: &[Vec<String>], next_address: &mut u64) -> Replay {
    let (mut replay, mut stacks) = (Replay::default(), FxHashMap::default());
    // Each owner's level, and its blocks from the oldest.
    let mut alive: BTreeMap<Owner, (u64, Vec<Piece>)> = BTreeMap::new();
    for point in &levels.points {
        let wanted = by_owner(point);
        // Frees come first, so that the replay never stands above a level that was measured.
        alive.retain(|owner, (level, blocks)| {
            let wanted = wanted.get(owner).copied().unwrap_or(0);
            while let Some(block) = blocks.pop_if(|_| *level > wanted) {
                *level -= block.bytes;
                replay.changes.push((FREE_WITH_SEGMENT, block, point.ns));
            }
            *level > 0
        });
        for (owner, wanted) in wanted {
            let (level, blocks) = alive.entry(owner).or_default();
            if wanted > *level {
                let stack = *stacks.entry(owner).or_insert_with(|| {
                    replay.stacks.push(match owner {
                        Some(path) => scope_frames(&paths[path]),
                        None => vec![Frame::of("(no known owner)")],
                    });
                    replay.stacks.len() - 1
                });
                let block = Piece {
                    address: *next_address,
                    bytes: wanted - *level,
                    stack,
                };
                (*next_address, *level) = (block.end(), wanted);
                blocks.push(block);
                replay.changes.push((ALLOC_WITH_SEGMENT, block, point.ns));
            }
        }
    }
    let left = alive.into_values().flat_map(|(_, blocks)| blocks);
    replay.segments = left.map(|block| (block, vec![block])).collect();
    replay.notes.push(NOTE.into());
    replay
}
