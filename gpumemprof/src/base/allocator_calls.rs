//! The profiler's own calls of the program's allocator, which must be over before threads are stopped.
//!
//! A thread that stops within the allocator keeps its lock for good. Internal work that then waited
//! for that lock would keep its own locks from the last report.

use std::cell::Cell;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU32};

static UNDER_WAY: AtomicU32 = AtomicU32::new(0);
static ARE_REFUSED: AtomicBool = AtomicBool::new(false);

thread_local!(static ON_THIS_THREAD: Cell<u32> = const { Cell::new(0) });

super::fork::after!(InChild, || UNDER_WAY.store(ON_THIS_THREAD.get(), SeqCst));

pub(super) struct AllocatorCall(());

impl AllocatorCall {
    /// `None` once threads are to be stopped.
    pub fn begin() -> Option<Self> {
        ON_THIS_THREAD.set(ON_THIS_THREAD.get() + 1);
        UNDER_WAY.fetch_add(1, SeqCst);
        Some(Self(())).filter(|_| !ARE_REFUSED.load(SeqCst))
    }
}

impl Drop for AllocatorCall {
    fn drop(&mut self) {
        UNDER_WAY.fetch_sub(1, SeqCst);
        ON_THIS_THREAD.set(ON_THIS_THREAD.get() - 1);
    }
}

/// Refuses new calls, and waits for those of other threads. Safe in a signal handler.
#[cfg(target_os = "linux")]
pub(super) fn finish() {
    /// The caller may itself have the lock that they wait for.
    const MOST_MILLISECONDS: u32 = 500;
    ARE_REFUSED.store(true, SeqCst);
    (0..MOST_MILLISECONDS)
        .take_while(|_| UNDER_WAY.load(SeqCst) > ON_THIS_THREAD.get())
        .for_each(|_| super::system::sleep(std::time::Duration::from_millis(1)));
}
