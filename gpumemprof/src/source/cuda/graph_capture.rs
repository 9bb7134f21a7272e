//! Whether a graph is being captured on any stream, which the driver cannot be asked.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

/// One that ends with its stream stays counted, which errs on the safe side.
static OPEN: AtomicUsize = AtomicUsize::new(0);
static WAITING: AtomicUsize = AtomicUsize::new(0);

/// Runs a call that begins a capture, and says whether it did.
pub(super) fn begin(call: impl FnOnce() -> bool) {
    OPEN.fetch_add(1, SeqCst);
    // Time for a wait that has found no capture to get into the driver, but not to hold the program up.
    for _ in (0..100).take_while(|_| WAITING.load(SeqCst) > 0) {
        crate::base::system::sleep(Duration::from_micros(100));
    }
    if !call() {
        ended();
    }
}

pub(super) fn ended() {
    let _ = OPEN.fetch_update(SeqCst, SeqCst, |open| open.checked_sub(1));
}

/// Runs a wait that would invalidate a capture, unless the hooks know of one.
pub(super) fn unless_open<R>(wait: impl FnOnce() -> R) -> Option<R> {
    WAITING.fetch_add(1, SeqCst);
    let result = (OPEN.load(SeqCst) == 0).then(wait);
    WAITING.fetch_sub(1, SeqCst);
    result
}
