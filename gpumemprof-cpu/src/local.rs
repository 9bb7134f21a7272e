//! Finding this thread's tally, and hiding the profiler's own allocations from it.

use std::cell::Cell;
use std::marker::PhantomData;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};

use crate::{ExitHook, Observer, Tally, threads};

struct Local {
    /// The tally while allocations count, so that the fast path has one thing to test.
    counting: Cell<Option<&'static Tally>>,
    tally: Cell<Option<&'static Tally>>,
    untracked: Cell<bool>,
    saw_own_allocation: Cell<bool>,
    publish: Cell<Option<fn(i64)>>,
}

thread_local! {
    // Constant and without a destructor, so it is there before `main` and during thread exit.
    static LOCAL: Local = const {
        Local {
            counting: Cell::new(None),
            tally: Cell::new(None),
            untracked: Cell::new(false),
            saw_own_allocation: Cell::new(false),
            publish: Cell::new(None),
        }
    };
}

static OWN_BYTES: AtomicI64 = AtomicI64::new(0);
static THREAD_EXIT: ExitHook = ExitHook::new(release);

#[inline(always)]
pub(crate) fn counting() -> Option<&'static Tally> {
    LOCAL.with(|local| local.counting.get())
}

/// This thread's tally, once it has allocated or freed anything.
#[inline]
pub fn tally() -> Option<&'static Tally> {
    LOCAL.with(|local| local.tally.get())
}

/// Gives this thread a tally. False means that the caller must [`release`] it, because the thread
/// is too far into its exit to be told of the end.
pub(crate) fn acquire<O: Observer>() -> (&'static Tally, bool) {
    let _own = untracked();
    O::thread_started();
    let tally = threads::lease();
    LOCAL.with(|local| {
        local.tally.set(Some(tally));
        local.publish.set(Some(O::drifted));
    });
    (tally, THREAD_EXIT.arm())
}

pub(crate) fn release() {
    let _own = untracked();
    let Some(tally) = tally() else { return };
    if let Some(publish) = LOCAL.with(|local| local.publish.get()) {
        publish(tally.take_drift());
    }
    LOCAL.with(|local| local.tally.set(None));
    threads::retire(tally);
}

/// While this lives, the thread's allocations are the profiler's own and count nowhere else.
///
/// A block allocated under it must be freed under one too.
pub struct Untracked {
    was_untracked: bool,
    _not_send: PhantomData<*const ()>,
}

/// Starts a stretch of the profiler's own work.
#[inline]
#[must_use]
pub fn untracked() -> Untracked {
    LOCAL.with(|local| {
        local.counting.set(None);
        Untracked {
            was_untracked: local.untracked.replace(true),
            _not_send: PhantomData,
        }
    })
}

impl Untracked {
    /// Whether the thread was in the profiler's own work already, and so may hold its locks.
    #[inline]
    pub fn is_nested(&self) -> bool {
        self.was_untracked
    }
}

impl Drop for Untracked {
    #[inline]
    fn drop(&mut self) {
        if !self.was_untracked {
            LOCAL.with(|local| {
                local.untracked.set(false);
                local.counting.set(local.tally.get());
            });
        }
    }
}

/// Whether this thread is in the profiler's own work.
#[inline]
pub fn is_untracked() -> bool {
    LOCAL.with(|local| local.untracked.get())
}

pub(crate) fn count_own(change: i64) {
    LOCAL.with(|local| local.saw_own_allocation.set(true));
    OWN_BYTES.fetch_add(change, Relaxed);
}

/// Whether a counting allocator has served the profiler on this thread since the last call.
pub(crate) fn take_saw_own_allocation() -> bool {
    LOCAL.with(|local| local.saw_own_allocation.take())
}

/// The heap that the profiler itself holds.
pub fn own_bytes() -> u64 {
    OWN_BYTES.load(Relaxed).max(0).unsigned_abs()
}
