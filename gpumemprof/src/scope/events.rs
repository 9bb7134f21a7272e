//! What sources tell the scopes of their thread. Call all of it as internal work.

use std::sync::Arc;

use super::stack::Stack;
use super::stats::slot;
use super::threads::{has_open_scopes, with_stack};
use crate::base::Flow;
use crate::meter::{Holder, Meter};

/// A tallied level has moved enough that the calls which this thread works for should know.
/// `record` is given the holder of a new block, if one is wanted.
#[inline(always)]
pub(crate) fn tally_moved<R>(wants_holder: bool, record: impl Fn(Option<&Arc<Holder>>) -> R) -> R {
    let tell = |stack: &mut Stack| {
        if stack.is_sharing() {
            stack.cut();
            stack.flush();
        }
        stack.find_tallies();
        wants_holder.then(|| record(stack.holder()))
    };
    let recorded = has_open_scopes().then(|| with_stack(tell));
    recorded.flatten().unwrap_or_else(|| record(None))
}

#[inline]
fn charge_to(stack: &mut Stack, meter: &Meter, flow: &Flow) {
    slot(&mut stack.totals, meter.index).extend(flow);
    stack.charge(meter.index, flow);
    stack.flush();
}

/// Who would hold a block that this thread allocated now.
pub(crate) fn current_holder() -> Option<Arc<Holder>> {
    with_stack(|stack| stack.holder().cloned())
}

/// Charges an event in an exact space that has no tallies.
#[inline]
pub(crate) fn charge(meter: &Meter, flow: &Flow) {
    with_stack(|stack| {
        charge_to(stack, meter, flow);
        Some(())
    });
}

/// Charges an allocation. Returns its holder, and whether it is the first in the innermost scope or
/// takes that to a new peak.
#[inline]
pub(crate) fn charge_alloc(meter: &Meter, bytes: u64) -> (Option<Arc<Holder>>, bool) {
    let flow = Flow::of_alloc(bytes);
    let charge = |stack: &mut Stack| {
        let before = stack.top().map(|top| *top.call.running(meter.index));
        charge_to(stack, meter, &flow);
        before.map(|before| {
            (
                stack.holder().cloned(),
                before.allocations == 0 || before.net().wrapping_add(flow.peak) > before.peak,
            )
        })
    };
    with_stack(charge).unwrap_or_default()
}
