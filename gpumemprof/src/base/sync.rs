//! What the locks are made of. The model checker builds them on its own version of this module.

pub(crate) use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU8, AtomicU64};

pub(crate) use portable_atomic::AtomicU128;

pub(crate) use super::fork::must_wait as must_wait_for_fork;

/// Waits a little, and longer with each attempt.
pub(crate) fn back_off(attempts: u32) {
    match attempts {
        // Ever longer, so that a busy holder keeps its cache lines for several turns.
        0..12 => (0..16 << attempts.min(4)).for_each(|_| std::hint::spin_loop()),
        12..32 => std::thread::yield_now(),
        // Only sleeping lets a holder of lower priority run.
        _ => super::system::sleep(std::time::Duration::from_micros(50)),
    }
}
