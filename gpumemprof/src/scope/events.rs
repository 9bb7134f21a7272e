//! What the feeds tell the scopes of their thread. Call all of it untracked.

use std::sync::Arc;

use gpumemprof_cpu::Flow;

use super::stack::Stack;
use super::stats::slot;
use super::threads::{has_open_scopes, with_stack};
use crate::probe::ledger::Owner;
use crate::probe::meter::Meter;

/// The heap's level has moved enough that the calls which this thread works for should know.
/// Returns the owner of a new block, if one is wanted.
#[inline]
pub(crate) fn heap_moved(wants_owner: bool) -> Option<Arc<dyn Owner>> {
    let tell = |stack: &mut Stack| {
        if stack.is_sharing() {
            stack.cut();
            stack.flush();
        }
        stack.find_tallies();
        wants_owner.then(|| stack.owner())?
    };
    has_open_scopes().then(|| with_stack(tell))?
}

#[inline]
fn charge_to(stack: &mut Stack, meter: &Meter, flow: &Flow) {
    slot(&mut stack.totals, meter.index).extend(flow);
    stack.charge(meter.index, flow);
    stack.flush();
}

/// Charges an event in an exact space other than the heap.
#[inline]
pub(crate) fn charge(meter: &Meter, flow: &Flow) {
    with_stack(|stack| {
        charge_to(stack, meter, flow);
        Some(())
    });
}

/// Charges an allocation. Returns its owner, and whether it is the first in the innermost scope or
/// takes that to a new peak.
#[inline]
pub(crate) fn charge_alloc(meter: &Meter, bytes: u64) -> (Option<Arc<dyn Owner>>, bool) {
    let flow = Flow::of_alloc(bytes);
    let charge = |stack: &mut Stack| {
        let before = stack.top().map(|top| *top.call.running(meter.index));
        charge_to(stack, meter, &flow);
        before.map(|before| {
            (
                stack.owner(),
                before.allocations == 0 || before.net().wrapping_add(flow.peak) > before.peak,
            )
        })
    };
    with_stack(charge).unwrap_or_default()
}
