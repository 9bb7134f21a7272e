//! The one path of every exact space but the heap. Call all of it untracked.

use gpumemprof_cpu::Flow;

use crate::probe::ledger::Entry;
use crate::probe::meter::{Meter, Reading};
use crate::scope;

/// Counts a block. `reserved` is asked only when the answer may be a scope's highest.
#[inline]
pub(super) fn allocated(
    meter: &Meter,
    bytes: u64,
    reserved: impl FnOnce() -> Option<u64>,
) -> Entry {
    let is_at_peak = scope::charge(meter, &Flow::of_alloc(bytes));
    let reserved = is_at_peak.then(reserved).flatten();
    meter.update().start_block(bytes, reserved.map(Reading::of))
}

#[inline]
pub(super) fn freed(meter: &Meter, entry: Entry) {
    scope::charge(meter, &Flow::of_free(entry.bytes));
    meter.update().end_block(entry);
}

pub(super) fn failed(meter: &Meter, _bytes: u64) {
    meter.update().state.ledger.failures += 1;
}
