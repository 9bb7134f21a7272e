//! Who holds the live blocks of an exact meter, now and at its peak.

use std::any::Any;
use std::sync::Arc;

use rustc_hash::{FxBuildHasher, FxHashMap};

use super::backtrace::Site;
use super::board::{self, Board, NameRef};

/// Whatever a block was allocated for. The ledger only tells owners apart, and keeps them informed.
pub(crate) trait Owner: Any + Send + Sync {
    /// Its live blocks in this meter have changed by `bytes`. Called under the meter's lock.
    fn held(&self, meter: usize, bytes: i64);

    /// A number that it shares with the rest of its family, and is not 0.
    fn family(&self) -> usize;

    /// Its name on the board.
    fn name_on(&self, board: Board) -> NameRef;
}

/// Where a block comes from.
#[derive(Clone, Default)]
pub(crate) struct Origin {
    pub owner: Option<Arc<dyn Owner>>,
    pub site: Option<&'static Site>,
}

impl Origin {
    fn key(&self) -> (usize, usize) {
        (
            self.owner
                .as_ref()
                .map_or(0, |owner| Arc::as_ptr(owner).addr()),
            self.site.map_or(0, |site| std::ptr::from_ref(site).addr()),
        )
    }
}

/// One live block. Whoever knows its address keeps this until it is freed.
#[derive(Debug)]
pub(crate) struct Entry {
    pub bytes: u64,
    holder: Option<u32>,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Amount {
    pub bytes: u64,
    pub blocks: u64,
}

#[derive(Default)]
struct Holder {
    origin: Origin,
    now: Amount,
    /// What it held at the peak numbered `peak`. At any later peak it held what it does now, so a
    /// new peak need not visit the holders.
    then: Amount,
    peak: u64,
    /// Its place on the board, which passes to the next holder with this index.
    board_slot: Option<u32>,
    is_on_board: bool,
}

impl Holder {
    #[inline]
    fn show_on(&mut self, board: Board, meter: usize) {
        if !std::mem::replace(&mut self.is_on_board, true) {
            let name = self
                .origin
                .owner
                .as_ref()
                .map_or(NameRef::ROOT, |owner| owner.name_on(board));
            self.board_slot = board.start_holder(self.board_slot, meter, name);
        }
        if let Some(slot) = self.board_slot {
            board.set_holder(slot, self.now.bytes, self.now.blocks);
        }
    }

    fn at(&self, peak: u64) -> Amount {
        if self.peak == peak {
            self.then
        } else {
            self.now
        }
    }
}

pub(crate) struct Ledger {
    pub allocated_bytes: u64,
    pub allocations: u64,
    pub failures: u64,
    /// The sum of all holders.
    pub held_bytes: u64,
    /// The part of that which has no owner.
    pub unscoped_bytes: i64,
    pub peak_level: i64,
    /// The meter's sequence number when it reached that level.
    pub peak_sequence: u64,
    peaks: u64,
    holders: Vec<Holder>,
    by_origin: FxHashMap<(usize, usize), u32>,
    spare: Vec<u32>,
    sweep_at: usize,
}

impl Ledger {
    const FIRST_SWEEP: usize = 64;

    pub const fn new() -> Self {
        Self {
            allocated_bytes: 0,
            allocations: 0,
            failures: 0,
            held_bytes: 0,
            unscoped_bytes: 0,
            peak_level: 0,
            peak_sequence: 0,
            peaks: 0,
            holders: Vec::new(),
            by_origin: FxHashMap::with_hasher(FxBuildHasher),
            spare: Vec::new(),
            sweep_at: Self::FIRST_SWEEP,
        }
    }

    /// Call it when the holders stand as they do at this level.
    #[inline]
    pub fn note_level(&mut self, level: i64, sequence: u64) {
        if level > self.peak_level {
            self.start_peak(level, sequence);
        }
    }

    pub fn start_peak(&mut self, level: i64, sequence: u64) {
        (self.peak_level, self.peak_sequence) = (level, sequence);
        self.peaks += 1;
    }

    #[inline]
    pub fn open(&mut self, meter: usize, bytes: u64, origin: &Origin) -> Entry {
        self.allocated_bytes = self.allocated_bytes.wrapping_add(bytes);
        self.allocations += 1;
        let holder = self
            .by_origin
            .get(&origin.key())
            .copied()
            .or_else(|| self.add_holder(origin));
        let entry = Entry { bytes, holder };
        self.change(meter, &entry, 1);
        entry
    }

    #[inline]
    pub fn close(&mut self, meter: usize, entry: Entry) {
        self.change(meter, &entry, -1);
    }

    #[inline]
    fn change(&mut self, meter: usize, entry: &Entry, sign: i64) {
        let Some(holder) = entry
            .holder
            .map(|holder| &mut self.holders[holder as usize])
        else {
            return;
        };
        (holder.then, holder.peak) = (holder.at(self.peaks), self.peaks);
        let bytes = entry.bytes.cast_signed().wrapping_mul(sign);
        holder.now = Amount {
            bytes: holder.now.bytes.wrapping_add_signed(bytes),
            blocks: holder.now.blocks.wrapping_add_signed(sign),
        };
        self.held_bytes = self.held_bytes.wrapping_add_signed(bytes);
        if let Some(owner) = &holder.origin.owner {
            owner.held(meter, bytes);
        } else {
            self.unscoped_bytes = self.unscoped_bytes.wrapping_add(bytes);
        }
        if let Some(board) = board::get() {
            holder.show_on(board, meter);
        }
    }

    /// Puts the holders that are older than the board on it.
    pub fn show_on(&mut self, board: Board, meter: usize) {
        self.holders
            .iter_mut()
            .filter(|holder| holder.now.blocks > 0)
            .for_each(|holder| holder.show_on(board, meter));
    }

    /// `None` if memory has run out, which must not be the profiler's doing to end the program.
    #[cold]
    fn add_holder(&mut self, origin: &Origin) -> Option<u32> {
        if self.by_origin.len() >= self.sweep_at {
            self.sweep();
        }
        self.by_origin
            .try_reserve(1)
            .and_then(|()| self.holders.try_reserve(1))
            .ok()?;
        let at = self.spare.pop().unwrap_or_else(|| {
            self.holders.push(Holder::default());
            self.holders.len() as u32 - 1
        });
        self.holders[at as usize].origin = origin.clone();
        self.by_origin.insert(origin.key(), at);
        Some(at)
    }

    /// Forgets those who hold nothing and held nothing at the peak.
    fn sweep(&mut self) {
        if self.spare.try_reserve(self.by_origin.len()).is_err() {
            return;
        }
        self.by_origin.retain(|_, &mut at| {
            let holder = &mut self.holders[at as usize];
            let matters = holder.now.blocks + holder.at(self.peaks).blocks > 0;
            if !matters {
                *holder = Holder {
                    board_slot: holder.board_slot,
                    ..Holder::default()
                };
                self.spare.push(at);
            }
            matters
        });
        self.sweep_at = Self::FIRST_SWEEP.max(2 * self.by_origin.len());
    }

    /// Each holder, with what it holds now and what it held at the peak.
    pub fn holders(&self) -> impl Iterator<Item = (&Origin, Amount, Amount)> {
        self.holders
            .iter()
            .map(|holder| (&holder.origin, holder.now, holder.at(self.peaks)))
            .filter(|(_, now, then)| now.blocks + then.blocks > 0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    struct Anyone;

    impl Owner for Anyone {
        fn held(&self, _: usize, _: i64) {}

        fn family(&self) -> usize {
            1
        }

        fn name_on(&self, _: Board) -> NameRef {
            NameRef::ROOT
        }
    }

    fn new_origin() -> Origin {
        Origin {
            owner: Some(Arc::new(Anyone)),
            site: None,
        }
    }

    fn bytes_now_and_at_peak(ledger: &Ledger) -> Vec<(u64, u64)> {
        let holders = ledger.holders();
        holders
            .map(|(_, now, then)| (now.bytes, then.bytes))
            .collect()
    }

    #[test]
    fn holders_that_no_longer_matter_are_let_go_and_the_others_stay() {
        let mut ledger = Ledger::new();
        let at_peak = ledger.open(0, 1000, &new_origin());
        ledger.note_level(1000, 1);
        ledger.close(0, at_peak);
        let steady = new_origin();
        ledger.open(0, 7, &steady);
        let mut owners = Vec::new();
        for _ in 0..1000 {
            let passing = new_origin();
            owners.extend(passing.owner.as_ref().map(Arc::downgrade));
            let entry = ledger.open(0, 1, &passing);
            ledger.close(0, entry);
        }
        ledger.open(0, 7, &steady);
        assert_eq!(bytes_now_and_at_peak(&ledger), [(0, 1000), (14, 0)]);
        assert!(ledger.holders.len() <= Ledger::FIRST_SWEEP);
        owners.retain(|owner| owner.strong_count() > 0);
        assert_eq!(owners.len() + 2, ledger.by_origin.len());
    }

    #[test]
    fn a_peak_that_is_only_reached_again_keeps_its_holders() {
        let mut ledger = Ledger::new();
        for sequence in [1, 2] {
            let entry = ledger.open(0, 1000, &new_origin());
            ledger.note_level(1000, sequence);
            ledger.close(0, entry);
        }
        assert_eq!(ledger.peak_sequence, 1);
    }
}
