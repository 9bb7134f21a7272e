//! Who holds the live blocks that some threads have allocated, now and at the meter's peak.

use std::cmp::Reverse;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI64, AtomicU32, AtomicU64};

use once_cell::race::OnceBox;
use rustc_hash::FxHashMap;

use super::blocks::{Entered, RowId};
use super::live::{self, LiveSection, NameRef};
use super::work::{self, MOST_OF_A_BLOCK, Pending};
use crate::base::reserve;
use crate::record::life::{Freer, Life};
use crate::record::past::{Past, Pile};
use crate::record::{Amount, Tier, Trace};

/// How many rows have a past, which takes 1.5 KB. For each so many, the next must hold more.
static PASTS: AtomicU64 = AtomicU64::new(0);
const PASTS_PER_STEP: u64 = 512;
const BYTES_PER_STEP: u64 = 8 << 10;

/// Whatever blocks are allocated for. To a meter it is a number, which stays in use for as long as
/// anyone has this.
pub(crate) struct Holder {
    /// Never 0.
    pub id: u64,
    pub holdings: Vec<Arc<Holding>>,
    /// Its name in the live section.
    pub live_name: AtomicU32,
}

/// The sum of several holders' live blocks. Each ledger keeps a share of it, so none waits.
#[derive(Default)]
pub(crate) struct Holding(OnceBox<Share>);

struct Share {
    of: Place,
    bytes: Arc<AtomicI64>,
    next: OnceBox<Share>,
}

impl Holding {
    pub fn bytes(&self, meter: usize) -> i64 {
        let shares = std::iter::successors(self.0.get(), |share| share.next.get());
        let in_meter = shares.filter(|share| share.of.meter == meter);
        in_meter.map(|share| share.bytes.load(Relaxed)).sum()
    }

    fn share_of(&self, of: Place) -> Arc<AtomicI64> {
        let new = || {
            Box::new(Share {
                of,
                bytes: Arc::default(),
                next: OnceBox::new(),
            })
        };
        let mut share = self.0.get_or_init(new);
        while share.of != of {
            share = share.next.get_or_init(new);
        }
        share.bytes.clone()
    }
}

/// Which ledger of which meter.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Place {
    pub meter: usize,
    pub ledger: usize,
}

/// Where a block comes from.
#[derive(Clone, Copy, Default)]
pub(crate) struct Origin<'a> {
    pub holder: Option<&'a Arc<Holder>>,
    pub trace: Option<Trace>,
}

/// An origin as numbers, of which either is 0 for none.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct OriginKey(u64, u32);

impl OriginKey {
    #[inline]
    pub fn new(holder: u64, trace: Option<Trace>) -> Self {
        Self(holder, trace.map_or(0, Trace::word))
    }
}

/// The blocks of one origin.
#[derive(Default)]
pub(crate) struct Row {
    pub holder: Option<Arc<Holder>>,
    pub trace: Option<Trace>,
    pub now: Amount,
    /// What it held at the peak whose sequence number is `epoch`. At any later peak it held what
    /// it does now, so a new peak need not visit the rows.
    then: Amount,
    epoch: u64,
    /// The weighted bytes and blocks of all that it has ever held.
    pub allocated: (u64, u64),
    pub life: Life,
    shares: Vec<Arc<AtomicI64>>,
    /// Its places among the live section's holders and sites, which pass to the next row with this index.
    live_slots: [Option<u32>; 2],
    is_shown: bool,
}

impl Row {
    /// Whether its blocks are a part of their holder's exact figure, as small samples are not.
    #[inline]
    pub fn is_exact(&self) -> bool {
        self.trace.is_none_or(|trace| trace.tier() != Tier::Small)
    }

    #[inline(never)]
    fn show_in(&mut self, section: LiveSection, meter: usize) {
        let (is_exact, [holder_slot, site_slot]) = (self.is_exact(), &mut self.live_slots);
        if !std::mem::replace(&mut self.is_shown, true) {
            let name = self
                .holder
                .as_ref()
                .map(|holder| holder.live_name.load(Relaxed));
            let name = name.map_or(NameRef::ROOT, NameRef);
            *site_slot = section.start_site(*site_slot, meter, name, self.trace);
            if is_exact {
                *holder_slot = section.start_holder(*holder_slot, meter, name);
            }
        }
        if let Some(slot) = holder_slot.filter(|_| is_exact) {
            section.set_holder(slot, self.now.bytes, self.now.blocks);
        }
        if let Some(slot) = *site_slot {
            section.set_site(slot, self.now, self.epoch, self.then);
        }
    }

    /// Returns the bytes that the change stands for.
    #[inline(never)]
    fn weigh(&mut self, trace: Trace, bytes: i64, blocks: i64) -> u64 {
        let (block, now) = (trace.amount_of(bytes.unsigned_abs()), &mut self.now);
        let change = block
            .weighted_bytes
            .cast_signed()
            .wrapping_mul(bytes.signum());
        let count = block.weighted_blocks.cast_signed().wrapping_mul(blocks);
        now.weighted_bytes = now.weighted_bytes.wrapping_add_signed(change);
        now.weighted_blocks = now.weighted_blocks.wrapping_add_signed(count);
        if bytes > 0 {
            let (all_bytes, all_blocks) = &mut self.allocated;
            *all_bytes = all_bytes.saturating_add(block.weighted_bytes);
            *all_blocks = all_blocks.saturating_add(block.weighted_blocks);
        }
        block.weighted_bytes
    }

    #[cold]
    fn start_past(&mut self, bytes: u64) {
        let least_bytes = PASTS.load(Relaxed) / PASTS_PER_STEP * BYTES_PER_STEP;
        if self.life.held.bytes.saturating_add(bytes) >= least_bytes && !reserve::is_low() {
            self.life.past = Past::new(self.life.latest_birth, self.life.held);
            PASTS.fetch_add(self.life.past.is_some().into(), Relaxed);
        }
    }

    fn matters(&self, epoch: u64) -> bool {
        self.now.blocks + self.at(epoch).blocks > 0
    }

    #[inline]
    pub fn at(&self, epoch: u64) -> Amount {
        if self.epoch == epoch {
            self.then
        } else {
            self.now
        }
    }
}

#[derive(Default)]
pub(super) struct Ledger {
    pub place: Place,
    /// The sequence number of the meter's latest peak, as of the change that is being entered.
    pub epoch: u64,
    pub allocated_bytes: u64,
    pub allocations: u64,
    /// The sum of all rows.
    pub held_bytes: i64,
    /// The part of that which has no holder.
    pub unscoped_bytes: i64,
    /// The level of the whole space, where this ledger's threads have raised it.
    pub levels: Option<Past>,
    /// The block at its stripe's `waiting_address`.
    pub waiting: Entered,
    work: Pending,
    rows: Vec<Row>,
    by_origin: FxHashMap<OriginKey, u32>,
    latest: Option<(OriginKey, RowId)>,
    spare: Vec<u32>,
    sweep_at: usize,
}

impl Ledger {
    const FIRST_SWEEP: usize = 64;
    /// So many stacks that hold nothing are kept for what they have allocated.
    const MOST_IDLE_ROWS: usize = 256;

    pub fn new(place: Place) -> Self {
        Self {
            place,
            sweep_at: Self::FIRST_SWEEP,
            ..Self::default()
        }
    }

    /// The origin's row, if it has one.
    #[inline(always)]
    pub fn find(&mut self, origin: OriginKey) -> Option<RowId> {
        match self.latest {
            Some((latest, row)) if latest == origin => Some(row),
            _ => self.search(origin),
        }
    }

    #[inline(never)]
    fn search(&mut self, origin: OriginKey) -> Option<RowId> {
        let row = RowId::new(self.by_origin.get(&origin)? + 1)?;
        self.latest = Some((origin, row));
        Some(row)
    }

    pub fn find_or_add(&mut self, origin: Origin<'_>) -> Option<RowId> {
        let key = OriginKey::new(origin.holder.map_or(0, |holder| holder.id), origin.trace);
        self.find(key)
            .or_else(|| RowId::new(self.add_row(key, origin)? + 1))
    }

    /// Enters a block that has a holder's exact figure to add to.
    #[inline(always)]
    pub fn open(&mut self, bytes: u64, row: Option<RowId>) -> Entered {
        self.allocated_bytes = self.allocated_bytes.wrapping_add(bytes);
        self.allocations += 1;
        self.open_uncounted(bytes, row)
    }

    /// Enters a block that is counted elsewhere.
    #[inline(always)]
    pub fn open_uncounted(&mut self, bytes: u64, row: Option<RowId>) -> Entered {
        let mut birth = work::now();
        if let Some((at, weight)) = self.change(row, bytes.cast_signed(), 1) {
            let row = &mut self.rows[at];
            // A sample does the work of all the small blocks that it stands for.
            let work = if row.is_exact() {
                bytes.min(MOST_OF_A_BLOCK)
            } else {
                weight
            };
            birth = self.work.add_work(work);
            if row.life.needs_past(weight) {
                row.start_past(weight);
            }
            row.life.born(birth, weight);
        }
        Entered {
            bytes,
            birth,
            ledger: self.place.ledger as u8,
            row,
        }
    }

    /// `block` may be a part of a mapping, of which so many pieces are left.
    #[inline(always)]
    pub fn close(&mut self, block: Entered, pieces_left: u8, by: Freer) {
        let (change, blocks) = (
            block.bytes.cast_signed().wrapping_neg(),
            i64::from(pieces_left) - 1,
        );
        if let Some((at, bytes)) = self.change(block.row, change, blocks) {
            let (life, blocks) = (&mut self.rows[at].life, (pieces_left == 0).into());
            life.held.blocks += u64::from(pieces_left.saturating_sub(1));
            life.died(work::now(), block.birth, Pile { bytes, blocks }, by);
        }
    }

    /// Notes the level of the whole space before it rises, by so much in blocks that have no record.
    #[inline]
    pub fn note_level(&mut self, level: i64, unrecorded_bytes: u64) {
        let now = self.work.add_work(unrecorded_bytes.min(MOST_OF_A_BLOCK));
        if self.levels.is_none() {
            self.levels = Past::new(now, Pile::default());
        }
        if let Some(levels) = &mut self.levels {
            let stretch = levels.reach(now, u64::MAX);
            stretch.low = stretch.low.min(level.max(0).unsigned_abs());
        }
    }

    /// Returns the row's index, and the bytes that the change stands for.
    #[inline(always)]
    fn change(&mut self, row: Option<RowId>, bytes: i64, blocks: i64) -> Option<(usize, u64)> {
        let at = row?.get() as usize - 1;
        let row = self.rows.get_mut(at)?;
        if row.epoch != self.epoch {
            (row.then, row.epoch) = (row.now, self.epoch);
        }
        row.now.bytes = row.now.bytes.wrapping_add_signed(bytes);
        row.now.blocks = row.now.blocks.wrapping_add_signed(blocks);
        let weight = match row.trace {
            Some(trace) => row.weigh(trace, bytes, blocks),
            None => bytes.unsigned_abs(),
        };
        if let Some(section) = live::get() {
            row.show_in(section, self.place.meter);
        }
        if !row.is_exact() {
            return Some((at, weight));
        }
        self.held_bytes = self.held_bytes.wrapping_add(bytes);
        if row.holder.is_none() {
            self.unscoped_bytes = self.unscoped_bytes.wrapping_add(bytes);
        }
        let add =
            |share: &Arc<AtomicI64>| share.store(share.load(Relaxed).wrapping_add(bytes), Relaxed);
        match &row.shares[..] {
            // A loop costs more than the one share that nearly every row has.
            [only] => add(only),
            shares => shares.iter().for_each(add),
        }
        Some((at, weight))
    }

    /// Shows the rows that are older than the live section.
    pub fn show_in(&mut self, section: LiveSection) {
        for row in &mut self.rows {
            // A forked child's section is a new one.
            row.is_shown = false;
            if row.now.blocks + row.then.blocks > 0 {
                row.show_in(section, self.place.meter);
            }
        }
    }

    /// `None` if memory has run out, which must not be the profiler's doing to end the program.
    #[cold]
    fn add_row(&mut self, key: OriginKey, origin: Origin<'_>) -> Option<u32> {
        if self.by_origin.len() >= self.sweep_at {
            self.sweep(self.epoch, Self::MOST_IDLE_ROWS);
        }
        self.by_origin.try_reserve(1).ok()?;
        self.rows.try_reserve(1).ok()?;
        let at = self.spare.pop().unwrap_or_else(|| {
            self.rows.push(Row::default());
            self.rows.len() as u32 - 1
        });
        let row = &mut self.rows[at as usize];
        (row.holder, row.trace) = (origin.holder.cloned(), origin.trace);
        let holder = origin.holder.filter(|_| row.is_exact());
        let holdings = holder.iter().flat_map(|holder| &holder.holdings);
        row.shares = holdings
            .map(|holding| holding.share_of(self.place))
            .collect();
        self.by_origin.insert(key, at);
        Some(at)
    }

    /// Forgets those who hold nothing and held nothing at the peak of this epoch, except for up to
    /// `most_idle` that have allocated the most.
    fn sweep(&mut self, epoch: u64, most_idle: usize) {
        let (mut idle, count) = (Vec::new(), self.by_origin.len());
        if self.spare.try_reserve(count).is_err() || idle.try_reserve(self.rows.len()).is_err() {
            return;
        }
        let rows = self.rows.iter().filter(|row| !row.matters(epoch));
        idle.extend(rows.map(|row| Reverse(row.allocated.0)));
        let too_little = (idle.len() > most_idle).then(|| idle.select_nth_unstable(most_idle).1.0);
        self.latest = None;
        self.by_origin.retain(|_, &mut at| {
            let row = &mut self.rows[at as usize];
            let matters = row.matters(epoch) || row.allocated.0 > too_little.unwrap_or(0);
            if !matters {
                PASTS.fetch_sub(row.life.past.is_some().into(), Relaxed);
                *row = Row {
                    live_slots: row.live_slots,
                    ..Row::default()
                };
                self.spare.push(at);
            }
            matters
        });
        self.sweep_at = Self::FIRST_SWEEP.max(2 * self.by_origin.len());
    }

    /// Gives back the room of the rows after the last that is in use or in the live section.
    pub fn trim(&mut self, epoch: u64) {
        self.sweep(epoch, 0);
        self.spare.sort_unstable();
        while let Some(&at) = self.spare.last()
            && at as usize + 1 == self.rows.len()
            && self.rows[at as usize].live_slots == [None; 2]
        {
            self.spare.pop();
            self.rows.pop();
        }
        // The lowest are used first, which leaves the end free.
        self.spare.reverse();
        self.spare.shrink_to_fit();
        self.rows.shrink_to_fit();
        self.by_origin.shrink_to_fit();
    }

    /// The rows that hold something now, did at the peak of this epoch, or are kept for what they allocated.
    pub fn rows(&self, epoch: u64) -> impl Iterator<Item = &Row> {
        let matters = move |row: &&Row| row.matters(epoch) || row.allocated.0 > 0;
        self.rows.iter().filter(matters)
    }

    /// Every row that has had a block and has not been forgotten.
    pub fn all_rows(&self) -> impl Iterator<Item = &Row> {
        self.rows.iter().filter(|row| row.life.births > 0)
    }

    pub fn row(&self, row: RowId) -> Option<&Row> {
        self.rows.get(row.get() as usize - 1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn holder(id: u64) -> Arc<Holder> {
        Arc::new(Holder {
            id,
            holdings: Vec::new(),
            live_name: AtomicU32::new(0),
        })
    }

    fn open(ledger: &mut Ledger, bytes: u64, holder: &Arc<Holder>) -> Entered {
        let row = ledger.find_or_add(Origin {
            holder: Some(holder),
            trace: None,
        });
        ledger.open(bytes, row)
    }

    #[test]
    fn holders_that_no_longer_matter_are_let_go_and_the_others_stay() {
        let mut ledger = Ledger::new(Place::default());
        let at_peak = open(&mut ledger, 1000, &holder(1));
        ledger.epoch = 1;
        ledger.close(at_peak, 0, Freer::default());
        let steady = holder(2);
        open(&mut ledger, 7, &steady);
        let mut holders = Vec::new();
        for id in 3..1003 {
            let passing = holder(id);
            holders.push(Arc::downgrade(&passing));
            let block = open(&mut ledger, 1, &passing);
            ledger.close(block, 0, Freer::default());
        }
        open(&mut ledger, 7, &steady);
        let now_and_at_peak = ledger.rows(1).map(|row| (row.now.bytes, row.at(1).bytes));
        assert_eq!(now_and_at_peak.collect::<Vec<_>>(), [(0, 1000), (14, 0)]);
        assert!(ledger.rows.len() <= Ledger::FIRST_SWEEP);
        holders.retain(|holder| holder.strong_count() > 0);
        assert_eq!(holders.len() + 2, ledger.by_origin.len());
    }
}
