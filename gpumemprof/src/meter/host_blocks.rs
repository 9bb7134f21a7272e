//! Where a host allocator's recorded blocks are kept.
//!
//! The block that a thread has just entered on credit is most often the next to be freed. So it
//! *waits* in its ledger, whose lock entering and closing it take anyway, and goes to the table only
//! when another follows it.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::Meter;
use super::blocks::{Addresses, Block, Entered};
use super::exact::Stripe;
use super::ledger::Ledger;
use super::meters::BLOCKS;
use crate::base::{LockGuard, TallyKind};

/// Host allocators do not share a region of 2 MiB between threads.
pub(crate) const fn addresses_of(kind: TallyKind) -> Addresses {
    Addresses {
        id: u8::MAX - kind as u8,
        region_bits: 21,
    }
}

impl Stripe {
    /// Anyone may ask. A block that has stopped waiting is in the table by then, or freed.
    #[inline(always)]
    pub(super) fn has_waiting(&self, address: u64) -> bool {
        self.waiting_address.load(Acquire) == address
    }

    #[inline(always)]
    pub(super) fn take_waiting(&self, ledger: &Ledger, address: u64) -> Option<Entered> {
        self.has_waiting(address).then(|| {
            self.waiting_address.store(0, Release);
            ledger.waiting
        })
    }
}

impl Meter {
    fn host_addresses(&self) -> Addresses {
        addresses_of(self.spec.tally.unwrap_or(TallyKind::Heap))
    }

    /// Returns a block that is not kept: one that had the address, or this if there is no memory.
    fn file(&self, address: u64, entered: Entered) -> Option<Entered> {
        let block = Block::new(self.index, self.host_addresses(), address, entered);
        Some(BLOCKS.insert(block).unwrap_or_else(Some)?.entered())
    }

    /// With no memory left to file it, a block joins the small ones.
    pub fn keep(&self, address: u64, entered: Entered) {
        self.file(address, entered).inspect(|&it| self.disown(it));
    }

    /// Has a block wait in place of the one before. An address of 0 is no block.
    #[inline(always)]
    pub(super) fn keep_waiting(
        &self,
        stripe: &Stripe,
        mut ledger: LockGuard<'_, Ledger>,
        address: u64,
        entered: Entered,
    ) {
        let left_out = match stripe.waiting_address.load(Relaxed) {
            0 => None,
            older => self.file(older, ledger.waiting),
        };
        ledger.waiting = entered;
        stripe.waiting_address.store(address, Release);
        drop(ledger);
        left_out.inspect(|&it| self.disown(it));
    }

    /// Puts every block that is waiting into the table.
    pub(super) fn file_waiting(&self) {
        for stripe in self.stripes.iter().filter(|it| !it.has_waiting(0)) {
            self.keep_waiting(stripe, stripe.ledger.lock(), 0, Entered::default());
        }
    }

    /// Takes the record of a small block, which never waits.
    pub fn take_filed(&self, address: u64) -> Option<Entered> {
        Some(BLOCKS.take(self.host_addresses(), address)?.entered())
    }

    /// Takes the record of a large block, wherever it is.
    pub fn take_large(&self, address: u64) -> Option<Entered> {
        let waiting_in = |stripe: &Stripe| {
            (stripe.has_waiting(address))
                .then(|| stripe.take_waiting(&stripe.ledger.lock(), address))?
        };
        (self.stripes.own().and_then(waiting_in))
            .or_else(|| self.take_filed(address))
            .or_else(|| self.stripes.iter().find_map(waiting_in))
            // Its thread may have filed it meanwhile.
            .or_else(|| self.take_filed(address))
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::AtomicU64;

    use super::super::tests::{new_address, tallied};
    use super::*;

    #[test]
    fn a_block_is_found_by_another_thread_while_its_own_files_it() {
        const BLOCKS: u64 = if cfg!(miri) { 30 } else { 20_000 };
        let addresses: Vec<u64> = (0..=BLOCKS).map(|_| new_address()).collect();
        let address = |bytes| addresses[bytes as usize];
        let (meter, latest, seen) = (&tallied(), &AtomicU64::new(0), &AtomicU64::new(0));
        let wait_for = |count: &AtomicU64, wanted| {
            while count.load(Acquire) < wanted {
                std::thread::yield_now();
            }
        };
        let taken = std::thread::scope(|scope| {
            scope.spawn(|| {
                let stripe = meter.stripe(crate::base::stripe());
                for bytes in 1..=BLOCKS {
                    let block = Entered {
                        bytes,
                        ..Entered::default()
                    };
                    meter.keep_waiting(stripe, stripe.ledger.lock(), address(bytes), block);
                    latest.store(bytes, Release);
                    wait_for(seen, bytes);
                }
            });
            let is_taken_once = |&bytes: &u64| {
                wait_for(latest, bytes);
                seen.store(bytes, Release);
                let taken = [(); 2].map(|()| meter.take_large(address(bytes)));
                taken.map(|block| block.map(|it| it.bytes)) == [Some(bytes), None]
            };
            (1..=BLOCKS).filter(is_taken_once).count()
        });
        assert_eq!(taken as u64, BLOCKS);
    }
}
