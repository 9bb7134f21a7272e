//! What the locks are made of. The model checker builds them on its own version of this module.

pub(crate) use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64};
use std::time::Duration;

pub(crate) use portable_atomic::AtomicU128;

/// Waits a little, and longer with each attempt.
pub(crate) fn back_off(attempts: u32) {
    match attempts {
        // Ever longer, so that a busy holder keeps its cache lines for several turns.
        0..12 => (0..16 << attempts.min(4)).for_each(|_| std::hint::spin_loop()),
        12..32 => std::thread::yield_now(),
        // Only sleeping lets a holder of lower priority run.
        _ => std::thread::sleep(Duration::from_micros(50)),
    }
}
