//! The meters of sources that tell of every block.
//!
//! Threads enter their blocks in ledgers of their own, and move the [`Level`](super::level::Level)
//! while they hold one, so a row knows on which side of a peak each of its changes fell.
//!
//! Even one atomic word is slow when every thread writes it. So a thread that frees a medium-sized
//! host block may leave its bytes in the level as *credit*, and spend that on its next block. The
//! level reaches no new peak while anyone has credit: whoever would take it there calls it all in.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU32, AtomicU64};

use once_cell::race::OnceBox;

use super::blocks::Entered;
use super::ledger::{Holder, Ledger, Origin, OriginKey, Place, Row};
use super::level::{Change, State};
use super::stacks::{self, Mode};
use super::{Meter, Reading, series};
use crate::base::{Lock, LockGuard, STRIPES, stripe, stripe_so_far};
use crate::record::life::Freer;
use crate::record::{Amount, Trace};

/// The most that one ledger leaves in the level.
const MOST_CREDIT: i64 = 32 * 1024;

/// A ledger, and what can be read of it without its lock. All of it changes only under that.
#[repr(align(128))]
pub(super) struct Stripe {
    pub ledger: Lock<Ledger>,
    /// That of the block which is not in the table yet, or 0.
    pub waiting_address: AtomicU64,
    is_creditor: AtomicBool,
    credit: AtomicI64,
    held: AtomicI64,
    unscoped: AtomicI64,
}

pub(super) struct Stripes {
    all: [OnceBox<Stripe>; STRIPES],
    pub adding: Lock<()>,
    /// How many threads are calling credit in. None is given meanwhile.
    callers: AtomicU32,
}

impl Stripes {
    pub const fn new() -> Self {
        Self {
            all: [const { OnceBox::new() }; _],
            adding: Lock::new(()),
            callers: AtomicU32::new(0),
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = &Stripe> {
        self.all.iter().filter_map(OnceBox::get)
    }

    fn sum(&self, part: impl Fn(&Stripe) -> &AtomicI64) -> i64 {
        self.iter().map(|stripe| part(stripe).load(Relaxed)).sum()
    }

    pub fn credit(&self) -> i64 {
        self.sum(|stripe| &stripe.credit)
    }

    #[inline(always)]
    pub fn own(&self) -> Option<&Stripe> {
        self.all[stripe_so_far()].get()
    }

    #[inline]
    pub fn own_credit(&self) -> i64 {
        self.own().map_or(0, |own| own.credit.load(Relaxed))
    }

    /// A log needs every change, so none is made on credit while one is kept.
    #[inline(always)]
    fn own_if_creditor(&self) -> Option<&Stripe> {
        self.own()
            .filter(|stripe| stripe.is_creditor.load(Relaxed) && !series::is_wanted())
    }

    /// Keeps every ledger, and so an exact level, still until the result is dropped.
    pub fn freeze(&self) -> (LockGuard<'_, ()>, Vec<LockGuard<'_, Ledger>>) {
        let adding = self.adding.lock();
        (
            adding,
            self.iter().map(|stripe| stripe.ledger.lock()).collect(),
        )
    }
}

/// One move of an exact level.
#[derive(Clone, Copy, Default)]
pub(crate) struct Step<'a> {
    /// What small blocks did before it.
    pub drift: i64,
    pub by: i64,
    pub ended: Option<Entered>,
    /// How many pieces are left of the ended block, if it is only a part of a mapping.
    pub pieces_left: u8,
    /// Whether a scope is open on the thread that ends it.
    pub is_in_scope: bool,
    pub started: Option<(u64, Origin<'a>)>,
    pub reserved: Option<Reading>,
}

/// What the blocks of one origin amount to in one ledger.
pub(crate) struct Held {
    pub holder: Option<Arc<Holder>>,
    pub trace: Option<Trace>,
    pub now: Amount,
    pub at_peak: Amount,
    /// Weighted bytes and blocks.
    pub allocated: (u64, u64),
}

#[inline(always)]
fn freer(is_in_scope: bool) -> Freer {
    Freer {
        is_in_scope,
        ledger: stripe() as u8,
    }
}

impl Meter {
    #[inline]
    pub(super) fn stripe(&self, ledger: usize) -> &Stripe {
        self.stripes.all[ledger % STRIPES]
            .get()
            .unwrap_or_else(|| self.add_stripe(ledger))
    }

    #[cold]
    fn add_stripe(&self, ledger: usize) -> &Stripe {
        let (_adding, meter) = (self.stripes.adding.lock(), self.index);
        self.stripes.all[ledger].get_or_init(|| {
            Box::new(Stripe {
                ledger: Lock::new(Ledger::new(Place { meter, ledger })),
                waiting_address: AtomicU64::new(0),
                is_creditor: AtomicBool::new(false),
                credit: AtomicI64::new(0),
                held: AtomicI64::new(0),
                unscoped: AtomicI64::new(0),
            })
        })
    }

    /// Enters and keeps a new block, if this thread's credit covers it and its origin has a row.
    #[inline(always)]
    pub fn alloc_on_credit(
        &self,
        drift: i64,
        address: u64,
        bytes: u64,
        origin: OriginKey,
    ) -> Option<()> {
        let stripe = self.stripes.own_if_creditor()?;
        let (mut ledger, credit) = stripe.credit_after(drift, bytes.cast_signed())?;
        let row = Some(ledger.find(origin)?);
        let block = ledger.open(bytes, row);
        stripe.note(&ledger, credit);
        self.keep_waiting(stripe, ledger, address, block);
        Some(())
    }

    /// Takes a large block's record, and adds the block to this thread's credit if it is its own and
    /// there is room. Otherwise the record is the error, and a step must end it.
    #[inline(always)]
    pub fn free_on_credit(
        &self,
        drift: i64,
        address: u64,
        bytes: u64,
        is_in_scope: bool,
    ) -> Result<(), Option<Entered>> {
        let stripe = (self.stripes.own_if_creditor()).ok_or_else(|| self.take_large(address))?;
        let filed = match stripe.has_waiting(address) {
            true => None,
            false => Some(self.take_large(address).ok_or(None)?),
        };
        let record = || filed.or_else(|| self.take_large(address));
        let (mut ledger, credit) = stripe
            .credit_after(drift, bytes.cast_signed().wrapping_neg())
            .ok_or_else(record)?;
        let Some(block) = filed.or_else(|| stripe.take_waiting(&ledger, address)) else {
            drop(ledger);
            return Err(record());
        };
        if block.bytes != bytes || usize::from(block.ledger) != ledger.place.ledger {
            return Err(Some(block));
        }
        ledger.close(
            block,
            0,
            Freer {
                is_in_scope,
                ledger: block.ledger,
            },
        );
        stripe.note(&ledger, credit);
        Ok(())
    }

    /// Makes the step, and returns the block that it started, which has no bytes if there is none.
    pub fn step(&self, mut step: Step<'_>) -> Entered {
        // A block that is moved stays in its ledger, so that the move is one step.
        let at = step.ended.map_or_else(stripe, |block| block.ledger.into());
        let (is_own, stripe) = (at == stripe(), self.stripe(at));
        if step.drift > 0 && step.by < 0 {
            // The level between the two may be a peak, with the ended block among its holders.
            let drift = std::mem::take(&mut step.drift);
            self.step(Step {
                drift,
                ..Step::default()
            });
        }
        let ticks = self.before_change();
        let is_for_credit = is_own
            && ticks.is_none()
            && self.spec.tally.is_some()
            && (-MOST_CREDIT..0).contains(&step.by)
            && self.stripes.callers.load(Relaxed) == 0;
        let credit = if is_for_credit { -step.by } else { 0 };
        let change = Change {
            by: step.drift.wrapping_add(step.by).wrapping_add(credit),
            // The old level is in the history already, and would be news to those who marked since.
            overshoot: if step.drift == 0 {
                0
            } else {
                step.by.wrapping_neg().max(0) - credit
            },
            creditors: is_for_credit.into(),
            reserved: self.note_reserved(step.reserved),
        };
        let (to, block) = loop {
            let mut ledger = stripe.ledger.lock();
            if let Some(to) = self.settle(stripe, &mut ledger, change) {
                stripe.is_creditor.store(is_for_credit, Relaxed);
                if step.by > 0 || step.drift > 0 {
                    let before = to
                        .level
                        .wrapping_sub(step.by.max(0))
                        .wrapping_sub(step.drift.max(0));
                    let unrecorded = step.drift.max(0).unsigned_abs();
                    let has_samples = stacks::mode() != Mode::Off;
                    ledger.note_level(before, if has_samples { 0 } else { unrecorded });
                }
                // In this order, a block that is moved never leaves its row empty.
                let block = step.started.map(|(bytes, origin)| {
                    let row = ledger.find_or_add(origin);
                    ledger.open(bytes, row)
                });
                if let Some(ended) = step.ended {
                    ledger.close(ended, step.pieces_left, freer(step.is_in_scope));
                }
                stripe.note(&ledger, credit);
                break (to, block);
            }
            drop(ledger);
            self.call_in_credit();
        };
        if let Some(ticks) = ticks {
            self.after_change(ticks, to, to.level.wrapping_add(change.overshoot));
        }
        block.unwrap_or_default()
    }

    /// Enters a small block that has been sampled. The level has it already, or will by the drift.
    pub fn open_sample(&self, bytes: u64, origin: Origin<'_>) -> Entered {
        let mut ledger = self.ledger_as_of_now(stripe());
        let row = ledger.find_or_add(origin);
        ledger.open_uncounted(bytes, row)
    }

    pub fn close_sample(&self, block: Entered, is_in_scope: bool) {
        self.ledger_as_of_now(block.ledger.into())
            .close(block, 0, freer(is_in_scope));
    }

    fn ledger_as_of_now(&self, at: usize) -> LockGuard<'_, Ledger> {
        let mut ledger = self.stripe(at).ledger.lock();
        ledger.epoch = self.level.peak().sequence;
        ledger
    }

    /// Makes a change, and with it takes the ledger's credit out of the level.
    #[inline]
    fn settle(&self, stripe: &Stripe, ledger: &mut Ledger, change: Change) -> Option<State> {
        let changed = self.level.try_change(Change {
            by: change.by.wrapping_sub(stripe.credit.load(Relaxed)),
            creditors: change.creditors - i8::from(stripe.is_creditor.load(Relaxed)),
            ..change
        })?;
        stripe.is_creditor.store(false, Relaxed);
        stripe.credit.store(0, Relaxed);
        self.revise(changed.to.sequence);
        ledger.epoch = changed.epoch;
        Some(changed.to)
    }

    fn call_in(&self, stripe: &Stripe) {
        if stripe.is_creditor.load(Relaxed) {
            self.settle(stripe, &mut stripe.ledger.lock(), Change::default());
        }
    }

    #[cold]
    pub(super) fn call_in_credit(&self) {
        self.stripes.callers.fetch_add(1, Relaxed);
        self.stripes.iter().for_each(|stripe| self.call_in(stripe));
        self.stripes.callers.fetch_sub(1, Relaxed);
    }

    /// For a thread that is ending.
    pub fn give_up_credit(&self) {
        self.stripes.all[stripe()]
            .get()
            .inspect(|own| self.call_in(own));
    }

    /// Starts the peak again from the level as it stands, and returns that.
    pub(super) fn restart_peak(&self) -> State {
        let _readings = self.readings.lock();
        let (_adding, mut ledgers) = self.stripes.freeze();
        for (stripe, ledger) in self.stripes.iter().zip(&mut ledgers) {
            self.settle(stripe, ledger, Change::default());
        }
        let (sequence, level) = self.level.mark();
        let now = State {
            sequence,
            level,
            creditors: 0,
        };
        self.level.restart_peak(now);
        now
    }

    pub(super) fn trim_ledgers(&self) {
        for stripe in self.stripes.iter() {
            // Read under the lock, the peak is no older than any change in the ledger.
            let mut ledger = stripe.ledger.lock();
            ledger.trim(self.level.peak().sequence);
        }
    }

    /// Takes a block from its holder, and leaves its bytes in the level.
    #[cold]
    pub fn disown(&self, block: Entered) {
        self.step(Step {
            ended: Some(block),
            ..Step::default()
        });
    }

    /// The level at the peak and now, and who held what at each.
    pub fn held(&self) -> ([i64; 2], Vec<Held>) {
        let (_adding, ledgers) = self.stripes.freeze();
        let peak = self.level.peak();
        let rows = ledgers.iter().flat_map(|ledger| ledger.rows(peak.sequence));
        let holdings = rows.map(|row| Held {
            holder: row.holder.clone(),
            trace: row.trace,
            now: row.now,
            at_peak: row.at(peak.sequence),
            allocated: row.allocated,
        });
        ([peak.level, self.level()], holdings.collect())
    }

    /// Visits the rows that hold something, one ledger at a time. Allocates nothing.
    pub fn each_row(&self, mut visit: impl FnMut(&Row)) {
        for stripe in self.stripes.iter() {
            let ledger = stripe.ledger.lock();
            let rows = ledger.rows(ledger.epoch);
            rows.filter(|row| row.now.bytes > 0).for_each(&mut visit);
        }
    }

    /// The part of the level that is in no holder's large blocks.
    pub fn unheld_bytes(&self) -> i64 {
        self.level()
            .wrapping_sub(self.stripes.sum(|stripe| &stripe.held))
    }

    /// All that has been freed in recorded blocks.
    pub fn large_freed_bytes(&self) -> u64 {
        let freed = |ledger: LockGuard<'_, Ledger>| {
            ledger
                .allocated_bytes
                .wrapping_sub(ledger.held_bytes.cast_unsigned())
        };
        self.stripes
            .iter()
            .map(|stripe| freed(stripe.ledger.lock()))
            .fold(0, u64::wrapping_add)
    }

    /// The large blocks that were allocated outside any scope.
    pub fn unscoped_bytes(&self) -> i64 {
        self.stripes.sum(|stripe| &stripe.unscoped)
    }
}

impl Stripe {
    /// The ledger, and the credit that a move would leave if it is covered. No peak has come since
    /// the credit was given, so the ledger's epoch still holds.
    #[inline(always)]
    fn credit_after(&self, drift: i64, by: i64) -> Option<(LockGuard<'_, Ledger>, i64)> {
        let ledger = self.ledger.lock();
        let between = self.credit.load(Relaxed).wrapping_sub(drift);
        let credit = between.wrapping_sub(by);
        let is_covered = between >= 0 && (0..=MOST_CREDIT).contains(&credit);
        (is_covered && self.is_creditor.load(Relaxed)).then_some((ledger, credit))
    }

    #[inline(always)]
    fn note(&self, ledger: &Ledger, credit: i64) {
        self.credit.store(credit, Relaxed);
        self.held.store(ledger.held_bytes, Relaxed);
        self.unscoped.store(ledger.unscoped_bytes, Relaxed);
    }
}
