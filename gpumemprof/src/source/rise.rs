//! Waiting for the program to take some host memory.

use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::Relaxed;

use crate::base::Registered;

const NOT_WAITING: i64 = i64::MAX;

static BYTES_LEFT: AtomicI64 = AtomicI64::new(NOT_WAITING);

/// Called once the wait is over: within an allocation, as internal work and with no lock held.
pub(crate) static ON_RISE: Registered<fn()> = Registered::new();

pub(crate) fn wait_for(bytes: i64) {
    BYTES_LEFT.store(bytes, Relaxed);
}

#[inline]
pub(crate) fn note(change: i64) {
    let next = |left: i64| match left.saturating_sub(change) {
        _ if left == NOT_WAITING => None,
        ..=0 => Some(NOT_WAITING),
        left => Some(left),
    };
    if BYTES_LEFT
        .fetch_update(Relaxed, Relaxed, next)
        .is_ok_and(|left| left <= change)
    {
        ON_RISE.iter().for_each(|listener| listener());
    }
}
