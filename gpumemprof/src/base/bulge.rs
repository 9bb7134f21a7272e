//! Work of the profiler's that takes many megabytes for a moment, which are no part of the program's RSS.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

static STARTED: AtomicU64 = AtomicU64::new(0);
static ENDED: AtomicU64 = AtomicU64::new(0);

super::fork::after!(InChild, || ENDED.store(STARTED.load(SeqCst), SeqCst));

/// Lives for as long as the work.
pub(crate) struct Bulge(());

impl Bulge {
    pub fn start() -> Self {
        STARTED.fetch_add(1, SeqCst);
        Self(())
    }
}

impl Drop for Bulge {
    fn drop(&mut self) {
        ENDED.fetch_add(1, SeqCst);
    }
}

/// A reading, and how many bulges there were before it. The count is `None` if one was under way.
pub(crate) fn around<R>(read: impl FnOnce() -> R) -> (R, Option<u64>) {
    let ended = ENDED.load(SeqCst);
    let reading = read();
    (
        reading,
        Some(ended).filter(|_| STARTED.load(SeqCst) <= ended),
    )
}
