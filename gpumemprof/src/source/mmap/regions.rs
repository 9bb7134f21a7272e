//! The anonymous mappings by address. Unlike a block, one can be unmapped or protected in part.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::base::{Lock, fork, register, reserve};
use crate::meter::blocks::Entered;
use crate::meter::lives::OWN_TABLES;
use crate::record::Trace;
use crate::source::Hook;

pub(super) static REGIONS: Lock<Regions> = Lock::new(Regions(BTreeMap::new()));

fork::keep!(Sources, REGIONS);
register!(OWN_TABLES, each_block);

/// By start: the end, and the block, unless it cannot be accessed and so only holds addresses.
pub(super) struct Regions(BTreeMap<usize, (usize, Option<Entered>)>);

fn each_block(visit: &mut dyn FnMut(usize, u64, Entered)) {
    let regions = REGIONS.lock();
    for (&start, &(end, block)) in &regions.0 {
        if let Some((block, source)) = block.and_then(|block| Some((block, super::source()?))) {
            let bytes = (end - start) as u64;
            visit(source.index, start as u64, Entered { bytes, ..block });
        }
    }
}

impl Regions {
    /// The last part of `range` that is in a region, and whether it can be accessed.
    fn last_in(&self, range: &Range<usize>) -> Option<(Range<usize>, bool)> {
        let (&start, &(end, block)) = self.0.range(..range.end).next_back()?;
        let part = start.max(range.start)..end.min(range.end);
        (!part.is_empty()).then_some((part, block.is_some()))
    }

    pub fn is_accessible(&self, address: usize) -> Option<bool> {
        Some(self.last_in(&(address..address.saturating_add(1)))?.1)
    }

    pub fn has_part(&self, mut range: Range<usize>, is_accessible: bool) -> bool {
        while let Some((part, is_it)) = self.last_in(&range) {
            if is_it == is_accessible {
                return true;
            }
            range.end = part.start;
        }
        false
    }

    /// The range must be free.
    pub fn add(
        &mut self,
        hook: Hook<'_>,
        range: Range<usize>,
        is_accessible: bool,
        trace: Option<Trace>,
    ) {
        if reserve::is_low() {
            // Even one that only holds addresses may be made accessible later.
            super::source().inspect(|source| source.note_dropped());
            return;
        }
        let source = is_accessible.then(super::source).flatten();
        let block = source.map(|source| source.enter(hook, range.len() as u64, trace, || None));
        self.0.insert(range.start, (range.end, block));
    }

    pub fn remove(&mut self, hook: Hook<'_>, range: &Range<usize>) {
        while let Some((part, _)) = self.last_in(range)
            && let Some((&start, &(end, block))) = self.0.range(..part.end).next_back()
        {
            self.0.remove(&start);
            let left = [start..part.start, part.end..end]
                .into_iter()
                .filter(|piece| !piece.is_empty());
            if let Some((source, block)) = block.and_then(|block| Some((super::source()?, block))) {
                let bytes = part.len() as u64;
                source.leave(hook, Entered { bytes, ..block }, left.clone().count() as u8);
            }
            self.0
                .extend(left.map(|piece| (piece.start, (piece.end, block))));
        }
    }

    pub fn protect(
        &mut self,
        hook: Hook<'_>,
        mut range: Range<usize>,
        is_accessible: bool,
        trace: Option<Trace>,
    ) {
        while let Some((part, was_accessible)) = self.last_in(&range) {
            range.end = part.start;
            if was_accessible != is_accessible {
                self.remove(hook, &part);
                self.add(hook, part, is_accessible, trace);
            }
        }
    }
}
