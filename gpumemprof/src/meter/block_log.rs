//! The latest events of a device's blocks and segments, kept while there is a timeline.
//!
//! An event that leaves the log is applied to what was alive before it, so that the two together
//! always give the live blocks.

use std::collections::VecDeque;
use std::sync::Arc;

use rustc_hash::{FxBuildHasher, FxHashMap};

use super::blocks::Block;
use super::meters::BLOCKS;
use super::{Holder, Meter, series};
use crate::base::clock;
use crate::record::Trace;
use crate::record::block_history::{Action, Placement};

pub(crate) const MOST_EVENTS: usize = 20_000;

#[derive(Clone)]
pub(crate) struct Logged {
    /// `None` for what is older than the log.
    pub ticks: Option<u64>,
    pub action: Action,
    pub address: u64,
    pub bytes: u64,
    pub placement: Placement,
    pub holder: Option<Arc<Holder>>,
    pub trace: Option<Trace>,
}

impl Logged {
    pub fn new(action: Action, address: u64, bytes: u64) -> Self {
        Self {
            ticks: None,
            action,
            address,
            bytes,
            placement: Placement::InReserve,
            holder: None,
            trace: None,
        }
    }
}

pub(super) struct BlockLog {
    /// By whether it is a segment, and its address.
    before: FxHashMap<(bool, u64), Logged>,
    events: VecDeque<Logged>,
    dropped_events: u64,
    /// Whether memory ran out for one of `before`, after which the live blocks are not known.
    is_lost: bool,
}

/// A copy of a log.
pub(crate) struct LoggedBlocks {
    /// In no order.
    pub before: Vec<Logged>,
    pub events: Vec<Logged>,
    pub dropped_events: u64,
}

impl BlockLog {
    pub const fn new() -> Self {
        Self {
            before: FxHashMap::with_hasher(FxBuildHasher),
            events: VecDeque::new(),
            dropped_events: 0,
            is_lost: false,
        }
    }

    fn push(&mut self, event: Logged) {
        if self.events.len() < MOST_EVENTS && self.events.try_reserve(1).is_ok() {
            return self.events.push_back(event);
        }
        self.dropped_events += 1;
        match self.events.pop_front() {
            Some(oldest) => {
                self.apply(oldest);
                self.events.push_back(event);
            }
            None => self.apply(event),
        }
    }

    fn apply(&mut self, event: Logged) {
        let key = (event.action.is_of_segment(), event.address);
        if event.action.is_free() {
            self.before.remove(&key);
        } else if self.before.try_reserve(1).is_ok() {
            self.before.insert(key, event);
        } else {
            self.is_lost = true;
        }
    }

    /// Keeps only what is alive.
    pub fn restart(&mut self) {
        for event in std::mem::take(&mut self.events) {
            self.apply(event);
        }
        self.dropped_events = 0;
    }
}

impl Meter {
    #[inline]
    pub fn logs_blocks(&self) -> bool {
        series::is_wanted() && self.spec.is_on_device()
    }

    /// Call these only where [`logs_blocks`](Self::logs_blocks) holds.
    #[inline(never)]
    pub fn log(&self, event: Logged) {
        let mut log = self.block_log.lock();
        // Read under the lock, times are in the order of the events.
        let ticks = Some(clock::now());
        log.push(Logged { ticks, ..event });
    }

    #[inline(never)]
    pub fn log_alloc(&self, block: &Block) {
        self.log(self.alloc_of(block));
    }

    /// Takes back the free of a block, which has failed.
    #[cold]
    pub fn unlog_free(&self, block: &Block) {
        let (alloc, mut log) = (self.alloc_of(block), self.block_log.lock());
        let is_it = |event: &Logged| event.action == Action::Free && event.address == block.address;
        match log.events.iter().rposition(is_it) {
            Some(at) => drop(log.events.remove(at)),
            None => log.apply(alloc),
        }
    }

    fn alloc_of(&self, block: &Block) -> Logged {
        let ledger = self.stripe(block.ledger.into()).ledger.lock();
        let row = block.row.and_then(|row| ledger.row(row));
        Logged {
            placement: (self.spec.placement)(block),
            holder: row.and_then(|row| row.holder.clone()),
            trace: row.and_then(|row| row.trace),
            ..Logged::new(Action::Alloc, block.address, block.bytes)
        }
    }

    /// Enters what is older than the log. Sources change the tables first and then ask whether
    /// there is a log, so nothing falls between the two.
    pub(super) fn start_block_log(&self) {
        let (mut log, mut blocks) = (self.block_log.lock(), Vec::new());
        log.restart();
        BLOCKS.each_block(|block| match usize::from(block.meter) == self.index {
            true if blocks.try_reserve(1).is_ok() => blocks.push(*block),
            true => log.is_lost = true,
            false => {}
        });
        blocks.iter().for_each(|it| log.apply(self.alloc_of(it)));
        for &(address, bytes) in &self.segments.lock().all {
            log.apply(Logged::new(Action::SegmentAlloc, address, bytes));
        }
    }

    /// `None` if there was no memory to keep it or to copy it.
    pub fn logged_blocks(&self) -> Option<LoggedBlocks> {
        fn copy<'a>(events: impl ExactSizeIterator<Item = &'a Logged>) -> Option<Vec<Logged>> {
            let mut copy = Vec::new();
            copy.try_reserve_exact(events.len()).ok()?;
            copy.extend(events.cloned());
            Some(copy)
        }
        let log = Some(self.block_log.lock()).filter(|log| !log.is_lost)?;
        Some(LoggedBlocks {
            before: copy(log.before.values())?,
            events: copy(log.events.iter())?,
            dropped_events: log.dropped_events,
        })
    }
}
