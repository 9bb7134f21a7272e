//! What the heap and the C allocator do not keep to one thread: large blocks, and drift.

use gpumemprof_cpu::{Block, Lane, Observer};

use crate::probe::ledger::{Entry, Origin};
use crate::probe::meter::{Meter, Update};
use crate::probe::meters::HEAP;
use crate::probe::{backtrace, native};
use crate::scope;

/// Hears of the C allocator if `NATIVE`, and else of the heap.
pub struct Host<const NATIVE: bool>;

impl<const NATIVE: bool> Host<NATIVE> {
    #[inline]
    fn meter() -> Option<&'static Meter> {
        if NATIVE { native::start() } else { Some(&HEAP) }
    }
}

impl<const NATIVE: bool> Observer for Host<NATIVE> {
    const LANE: Lane = if NATIVE { Lane::Native } else { Lane::Heap };

    type Claim = Claim;

    fn thread_started() {
        crate::fork::guard();
        Self::meter();
    }

    fn drifted(drift: i64) {
        Self::stepped(drift, 0, None, None);
    }

    fn claim(address: u64) -> Claim {
        Claim(Self::meter().and_then(|meter| meter.update().state.blocks.remove(&address)))
    }

    fn unclaim(address: u64, Claim(entry): Claim) {
        if let Some((meter, entry)) = Self::meter().zip(entry) {
            keep(meter, &mut meter.update(), address, entry);
        }
    }

    fn stepped(drift: i64, step: i64, ended: Option<Claim>, started: Option<Block>) {
        let Some(meter) = Self::meter() else { return };
        let owner = scope::heap_moved(started.is_some());
        let origin = Origin {
            owner,
            site: started.and_then(|_| backtrace::capture()),
        };
        let mut update = meter.change();
        update.note_drift(drift);
        if let Some(Claim(Some(entry))) = ended {
            update.state.ledger.close(meter.index, entry);
        }
        if let Some(block) = started {
            let entry = update.state.ledger.open(meter.index, block.bytes, &origin);
            keep(meter, &mut update, block.address, entry);
        }
        update.shift(drift, step, None);
    }

    fn freeing(drift: i64, block: Block) {
        let Some(meter) = Self::meter() else { return };
        scope::heap_moved(false);
        let mut update = meter.change();
        update.note_drift(drift);
        if let Some(entry) = update.state.blocks.remove(&block.address) {
            update.state.ledger.close(meter.index, entry);
        }
        update.shift(drift, block.bytes.cast_signed().wrapping_neg(), None);
    }

    fn failed(bytes: u64) {
        if let Some(meter) = Self::meter() {
            super::exact::failed(meter, bytes);
        }
    }
}

/// A large block's entry, which one that was allocated untracked lacks.
pub struct Claim(Option<Entry>);

/// Files a block under its address. With no memory left to do so, it joins the small ones.
fn keep(meter: &Meter, update: &mut Update<'_>, address: u64, entry: Entry) {
    let blocks = &mut update.state.blocks;
    let unfiled = if blocks.try_reserve(1).is_ok() {
        blocks.insert(address, entry)
    } else {
        Some(entry)
    };
    if let Some(entry) = unfiled {
        update.state.ledger.close(meter.index, entry);
    }
}
