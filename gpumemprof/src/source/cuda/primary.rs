//! Each device's primary context, as the hooks have seen it retained and released.

use std::collections::BTreeMap;
use std::ffi::c_int;

use super::blocks;
use crate::base::{Lock, internal};
use crate::source::Hook;

#[derive(Default)]
struct Primary {
    context: usize,
    references: usize,
}

static PRIMARIES: Lock<BTreeMap<c_int, Primary>> = Lock::new(BTreeMap::new());

pub(super) fn retained(device: c_int, context: usize) {
    let _own = internal();
    let mut primaries = PRIMARIES.lock();
    let primary = primaries.entry(device).or_default();
    (primary.context, primary.references) = (context, primary.references + 1);
}

/// Gives up a reference, and says whether it may be the last.
pub(super) fn release(device: c_int) -> bool {
    PRIMARIES.lock().get_mut(&device).is_none_or(|primary| {
        primary.references = primary.references.saturating_sub(1);
        primary.references == 0
    })
}

pub(super) fn device_of(context: usize) -> Option<c_int> {
    let primaries = PRIMARIES.lock();
    let found = primaries.iter().find(|(_, it)| it.context == context);
    found.map(|(&device, _)| device)
}

pub(super) fn ended(hook: Hook<'_>, ended: c_int) {
    let primary = PRIMARIES.lock().get(&ended).map(|it| it.context);
    blocks::context_ended(hook, |context, device| {
        primary.map_or(device == Some(ended), |primary| context == primary)
    });
}
