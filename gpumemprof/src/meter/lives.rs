//! What a meter knows of its blocks' ages.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::blocks::Entered;
use super::exact::Stripe;
use super::ledger::Row;
use super::meters::{self, BLOCKS};
use super::{Held, Holder, Meter};
use crate::base::Registered;
use crate::record::life::Life;
use crate::record::past::Past;
use crate::record::{Amount, Trace};

/// Visits the blocks of a source that keeps them itself, each with its meter's index and its address.
pub(crate) type EachBlock = fn(&mut dyn FnMut(usize, u64, Entered));

/// Every recorded block, with its meter, its address and its note. Call it as internal work.
pub(super) fn each_block(mut visit: impl FnMut(usize, u64, Entered, u64)) {
    meters::all().for_each(Meter::file_waiting);
    BLOCKS.each_block(|it| visit(it.meter.into(), it.address, it.entered(), it.note));
    let mut visit = |meter, address, block| visit(meter, address, block, 0);
    OWN_TABLES.iter().for_each(|each| each(&mut visit));
}

pub(crate) static OWN_TABLES: Registered<EachBlock> = Registered::new();

/// The blocks of one origin in one ledger.
pub(crate) struct Lived {
    pub holder: Option<Arc<Holder>>,
    pub trace: Option<Trace>,
    pub ledger: u8,
    /// How many blocks each of its own stands for.
    pub odds: f64,
    pub life: Life,
}

impl Meter {
    /// The live blocks that were born at `work` or later, by origin. Call it as internal work.
    pub fn born_since(&self, work: u64) -> Vec<Held> {
        let mut counts: FxHashMap<_, u64> = FxHashMap::default();
        each_block(|meter, _, block, _| {
            if meter == self.index && block.birth >= work {
                *counts
                    .entry((block.ledger, block.row, block.bytes))
                    .or_default() += 1;
            }
        });
        let held = |((ledger, row, bytes), blocks): ((u8, Option<_>, u64), u64)| {
            let ledger = self.stripe(ledger.into()).ledger.lock();
            let row = ledger.row(row?)?;
            let one = row
                .trace
                .map_or([bytes, 1, 0, 0], |trace| trace.amount_of(bytes).to_words());
            Some(Held {
                holder: row.holder.clone(),
                trace: row.trace,
                now: Amount::from_words(one.map(|word| word.saturating_mul(blocks))),
                at_peak: Amount::default(),
                allocated: (0, 0),
            })
        };
        counts.into_iter().filter_map(held).collect()
    }

    /// About what [`lives`](Self::lives) takes.
    pub fn bytes_of_lives(&self) -> usize {
        let of_row =
            |row: &Row| size_of::<Lived>() + row.life.past.as_ref().map_or(0, |_| Past::BYTES);
        let of_stripe =
            |stripe: &Stripe| stripe.ledger.lock().all_rows().map(of_row).sum::<usize>();
        self.stripes.iter().map(of_stripe).sum()
    }

    /// The life of each row, and the space's level as each ledger has seen it.
    pub fn lives(&self) -> (Vec<Lived>, Vec<Past>) {
        let (mut rows, mut levels) = (Vec::new(), Vec::new());
        for stripe in self.stripes.iter() {
            let ledger = stripe.ledger.lock();
            levels.extend(ledger.levels.clone());
            rows.extend(ledger.all_rows().map(|row| Lived {
                holder: row.holder.clone(),
                trace: row.trace,
                ledger: ledger.place.ledger as u8,
                odds: (row.allocated.1 as f64 / (row.life.births * Amount::BLOCK) as f64).max(1.0),
                life: row.life.clone(),
            }));
        }
        (rows, levels)
    }
}
