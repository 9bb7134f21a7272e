//! The live blocks by address, and the pointers among them.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::memory::{PAGE, Reader, WORD};
use super::threads::Roots;
use super::{NO_MEMORY, Outcome, filled, with_room};
use crate::base::reserve;
use crate::meter::scan::{HOLDS_NUMBERS, Origin, UNREAD};
use crate::meter::{lives, meters};
use crate::record::block_graph::{BlockGraph, BlockId};
use crate::record::{Class, Hold, Trace};

/// A search starts among the blocks that touch one stretch of so many bits.
const STRETCH_BITS: u32 = 16;
/// A lower "address" is a number that a custom space has given its block, and is found everywhere.
const LOWEST_ADDRESS: usize = 1 << 20;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Contents {
    Anything,
    Numbers,
    /// It is not this process's memory, and only its exact address refers to it.
    Elsewhere,
}

#[derive(Clone, Copy)]
struct Found {
    start: usize,
    bytes: usize,
    origin: u32,
    contents: Contents,
}

impl Found {
    fn end(&self) -> usize {
        let is_here = self.contents != Contents::Elsewhere;
        self.start
            .saturating_add(if is_here { self.bytes } else { 1 })
    }
}

/// Finds the blocks of a sorted part of the list.
#[derive(Default)]
struct Index {
    span: Range<usize>,
    stretches: FxHashMap<usize, Range<BlockId>>,
}

impl Index {
    fn of(all: &[Found], ids: Range<usize>) -> Outcome<Self> {
        let mut index = Self::default();
        for id in ids.filter(|&id| all[id].start >= LOWEST_ADDRESS) {
            let (block, id) = (all[id], id as BlockId);
            if index.span.is_empty() {
                index.span.start = block.start;
            }
            index.span.end = block.end();
            for stretch in block.start >> STRETCH_BITS..=(block.end() - 1) >> STRETCH_BITS {
                index.stretches.try_reserve(1).map_err(|_| NO_MEMORY)?;
                index.stretches.entry(stretch).or_insert(id..id).end = id + 1;
            }
        }
        Ok(index)
    }

    #[inline(always)]
    fn each_at(&self, all: &[Found], word: usize, mut visit: impl FnMut(BlockId)) {
        if self.span.contains(&word)
            && let Some(ids) = self.stretches.get(&(word >> STRETCH_BITS))
        {
            let near = &all[ids.start as usize..ids.end as usize];
            let before = (0..near.partition_point(|it| it.start <= word)).rev();
            // A framework's block may have the address of the driver's that it lies in.
            for at in before.take_while(|&at| word < near[at].end()) {
                visit(ids.start + at as BlockId);
            }
        }
    }
}

pub(super) struct Blocks {
    /// Those of the host first, and each part by address.
    all: Vec<Found>,
    host_count: usize,
    indices: [Index; 2],
}

impl Blocks {
    pub fn list(expected: usize) -> Outcome<(Self, Vec<Origin>)> {
        // Threads that had passed the gate add a few.
        let (mut all, mut rows) = (with_room(expected + PAGE)?, FxHashMap::default());
        let mut is_whole = expected < BlockId::MAX as usize / 2;
        lives::each_block(|meter, address, block, note| {
            let spec = meters::get(meter).map(|meter| &meter.spec);
            let Some(spec) = spec.filter(|spec| spec.has_pointers) else {
                return;
            };
            let contents = match spec.tally {
                Some(_) if note == HOLDS_NUMBERS => Contents::Numbers,
                None if spec.class != Class::Mapped => Contents::Elsewhere,
                _ => Contents::Anything,
            };
            is_whole &= all.try_reserve(1).is_ok() && rows.try_reserve(1).is_ok();
            if is_whole && block.bytes > 0 {
                let next = rows.len() as u32;
                all.push(Found {
                    start: address as usize,
                    bytes: block.bytes as usize,
                    origin: *rows.entry((meter, block.ledger, block.row)).or_insert(next),
                    contents,
                });
            }
        });
        is_whole.then_some(()).ok_or(NO_MEMORY)?;

        let is_elsewhere = |block: &Found| block.contents == Contents::Elsewhere;
        all.sort_unstable_by_key(|block| (is_elsewhere(block), block.start));
        // A mapping that an allocator cuts into blocks gives way to them.
        all.dedup_by(|inner, outer| {
            let is_within = !is_elsewhere(inner) && inner.start < outer.end();
            if is_within && inner.bytes < outer.bytes {
                *outer = *inner;
            }
            is_within
        });
        let host_count = all.partition_point(|block| !is_elsewhere(block));
        let indices = [
            Index::of(&all, 0..host_count)?,
            Index::of(&all, host_count..all.len())?,
        ];

        let mut by_number = with_room(rows.len())?;
        by_number.extend(rows);
        by_number.sort_unstable_by_key(|&(_, number)| number);
        let mut origins = with_room(by_number.len())?;
        for ((meter, ledger, row), _) in by_number {
            let meter = meters::get(meter).ok_or(NO_MEMORY)?;
            let ledger = meter.stripe(ledger.into()).ledger.lock();
            let row = row.and_then(|row| ledger.row(row));
            origins.push(Origin {
                meter,
                holder: row.and_then(|row| row.holder.clone()),
                stack: row.and_then(|row| row.trace).map(Trace::stack),
                bytes: 0,
                is_unsteady: false,
            });
        }
        for block in &all {
            let sum = &mut origins[block.origin as usize].bytes;
            *sum = sum.saturating_add(block.bytes as u64);
        }
        let blocks = Self {
            all,
            host_count,
            indices,
        };
        Ok((blocks, origins))
    }

    #[inline(always)]
    fn each_at(&self, word: usize, mut visit: impl FnMut(BlockId)) {
        for index in &self.indices {
            index.each_at(&self.all, word, &mut visit);
        }
    }

    pub fn graph(&self, roots: &Roots, reader: &mut Reader) -> Outcome<BlockGraph> {
        let count = self.all.len();
        let mut graph = BlockGraph {
            bytes: with_room(count)?,
            origins: with_room(count)?,
            ends: with_room(count)?,
            targets: with_room(count)?,
            roots: self.roots(roots, reader)?,
            unread_registers: roots.unread_registers,
        };
        // So that a block has one edge to another, however many pointers.
        let mut latest_source = filled(BlockId::MAX, count)?;
        let (mut run_end, mut is_whole) = (0, true);
        reader.start_again();
        for (source, block) in (0..).zip(&self.all) {
            if block.contents == Contents::Anything {
                if run_end < block.end() {
                    run_end = self.end_of_run(source as usize);
                }
                reader.each_word(block.start..block.end(), run_end, |word| {
                    self.each_at(word, |target| {
                        // A pointer into itself is a cursor, but one to its start may be an `Rc`.
                        let is_edge = target != source || word == block.start;
                        let latest = &mut latest_source[target as usize];
                        if is_edge && std::mem::replace(latest, source) != source {
                            is_whole &= graph.targets.try_reserve(1).is_ok();
                            graph.targets.extend(is_whole.then_some(target));
                        }
                    });
                });
            }
            graph.bytes.push(block.bytes as u64);
            graph.origins.push(block.origin);
            let end = graph.targets.len().try_into().ok().filter(|_| is_whole);
            graph.ends.push(end.ok_or(NO_MEMORY)?);
        }
        Ok(graph)
    }

    /// Blocks with no whole page between them are read at once.
    fn end_of_run(&self, first: usize) -> usize {
        let mut end = self.all[first].end();
        for block in &self.all[first + 1..self.host_count] {
            if block.start >= end + PAGE || block.contents != Contents::Anything {
                break;
            }
            end = block.end();
        }
        end
    }

    fn roots(&self, roots: &Roots, reader: &mut Reader) -> Outcome<Vec<(Hold, BlockId)>> {
        let mut holds: Vec<Option<Hold>> = filled(None, self.all.len())?;
        let mut add = |hold: Hold, word: usize| {
            self.each_at(word, |id| {
                let (block, known) = (&self.all[id as usize], &mut holds[id as usize]);
                // glibc's bins point to a free chunk by the last word of the block before it.
                let is_of_a_bin = hold == Hold::Static
                    && word > block.start
                    && word.is_multiple_of(2 * WORD)
                    && block.end() - word <= WORD;
                if !is_of_a_bin {
                    *known = Some(known.map_or(hold, |known| known.min(hold)));
                }
            });
        };
        roots.words.iter().for_each(|&word| add(Hold::Stack, word));
        reader.start_again();
        for (hold, range) in &roots.ranges {
            for part in self.outside_blocks(range.clone()) {
                reader.each_word(part, 0, |word| add(*hold, word));
            }
        }
        let held = (0..)
            .zip(&holds)
            .filter_map(|(id, hold)| Some(((*hold)?, id)));
        let mut found = with_room(held.clone().count())?;
        found.extend(held);
        found.sort_unstable();
        Ok(found)
    }

    /// Without the profiler's own memory too.
    fn outside_blocks(&self, range: Range<usize>) -> Vec<Range<usize>> {
        let host = &self.all[..self.host_count];
        let first = host.partition_point(|block| block.end() <= range.start);
        let inside = host[first..]
            .iter()
            .take_while(|block| block.start < range.end);
        // A stack that the program has allocated for a thread is a root all the same.
        let inside = inside.filter(|block| block.start > range.start || block.end() < range.end);
        let mut holes: Vec<_> = inside.map(|block| block.start..block.end()).collect();
        holes.extend(UNREAD.iter().map(|(start, bytes)| start..start + bytes));
        holes.push(reserve::addresses());
        holes.retain(|hole| hole.start < range.end && hole.end > range.start);
        holes.sort_unstable_by_key(|hole| hole.start);
        holes.push(range.end..range.end);
        let mut start = range.start;
        let before = |hole: Range<usize>| std::mem::replace(&mut start, hole.end)..hole.start;
        holes.into_iter().map(before).collect()
    }
}
