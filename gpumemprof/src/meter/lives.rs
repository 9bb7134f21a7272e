//! What a meter knows of its blocks' ages.

use std::sync::Arc;

use super::{Holder, Meter};
use crate::record::life::Life;
use crate::record::past::Past;
use crate::record::{Amount, Trace};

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
