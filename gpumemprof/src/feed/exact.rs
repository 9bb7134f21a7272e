//! The one path of every exact space but the heap. Call all of it untracked.

use gpumemprof_cpu::Flow;

use crate::probe::backtrace;
use crate::probe::ledger::{Entry, Origin};
use crate::probe::meter::{Meter, Reading};
use crate::scope;

/// Counts a block. `reserved` is asked only when the answer may be a scope's highest.
#[inline]
pub(super) fn allocated(
    meter: &Meter,
    bytes: u64,
    reserved: impl FnOnce() -> Option<u64>,
) -> Entry {
    let (owner, is_at_peak) = scope::charge_alloc(meter, bytes);
    let origin = Origin {
        owner,
        site: backtrace::capture(),
    };
    let reserved = is_at_peak.then(reserved).flatten();
    let mut update = meter.change();
    let entry = update.state.ledger.open(meter.index, bytes, &origin);
    update.shift(0, bytes.cast_signed(), reserved.map(Reading::of));
    entry
}

#[inline]
pub(super) fn freed(meter: &Meter, entry: Entry) {
    let flow = Flow::of_free(entry.bytes);
    scope::charge(meter, &flow);
    let mut update = meter.change();
    update.state.ledger.close(meter.index, entry);
    update.shift(0, flow.net(), None);
}

/// Allocates nothing, since there may be nothing left.
pub(super) fn failed(meter: &'static Meter, bytes: u64) {
    meter.update().state.ledger.failures += 1;
    scope::failures::record(meter, bytes);
    crate::session::last_words::prepare();
}
