//! Finding this thread's tally, and hiding the profiler's own allocations from it.

use std::cell::Cell;
use std::marker::PhantomData;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicI64, compiler_fence};

use crate::{ExitHook, Observer, Tally, threads};

/// The allocators that are counted on each thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lane {
    /// Rust's global allocator.
    Heap,
    /// C's `malloc`.
    Native,
}

struct Local {
    /// The heap's tally while allocations count, so that the fast path has one thing to test.
    counting: Cell<Option<&'static Tally>>,
    tallies: [Cell<Option<&'static Tally>>; 2],
    untracked: Cell<bool>,
    /// Whether `malloc` is being called for the Rust heap.
    shielded: Cell<bool>,
    saw_own_allocation: Cell<bool>,
    /// Whether the exit hook has run. The C library goes on freeing after the last of them.
    is_ending: Cell<bool>,
    publish: [Cell<Option<Publish>>; 2],
}

type Publish = fn(i64);

thread_local! {
    // Constant and without a destructor, so it is there before `main` and during thread exit.
    static LOCAL: Local = const {
        Local {
            counting: Cell::new(None),
            tallies: [const { Cell::new(None) }; 2],
            untracked: Cell::new(false),
            shielded: Cell::new(false),
            saw_own_allocation: Cell::new(false),
            is_ending: Cell::new(false),
            publish: [const { Cell::new(None) }; 2],
        }
    };
}

static OWN_BYTES: AtomicI64 = AtomicI64::new(0);
static THREAD_EXIT: ExitHook = ExitHook::new(end_thread);

/// For the native lane, ask [`is_shielded`] first.
#[inline(always)]
pub(crate) fn counting(lane: Lane) -> Option<&'static Tally> {
    match lane {
        Lane::Heap => LOCAL.with(|local| local.counting.get()),
        Lane::Native => tally(lane),
    }
}

/// This thread's tally, once it has allocated or freed anything.
#[inline]
pub fn tally(lane: Lane) -> Option<&'static Tally> {
    LOCAL.with(|local| local.tallies[lane as usize].get())
}

/// Whether a call of `malloc` now is for the Rust heap or for the profiler.
#[cfg(all(target_os = "linux", target_env = "gnu"))]
#[inline(always)]
pub(crate) fn is_shielded() -> bool {
    LOCAL.with(|local| local.shielded.get() | local.untracked.get())
}

#[inline(always)]
pub(crate) fn shielded<R>(call: impl FnOnce() -> R) -> R {
    // The optimiser takes it that `malloc` reads no variable of ours, and would drop plain stores.
    let set = |shielded| {
        compiler_fence(SeqCst);
        // SAFETY: the cell is this thread's, and no reference into it exists.
        LOCAL.with(|local| unsafe { local.shielded.as_ptr().write_volatile(shielded) });
        compiler_fence(SeqCst);
    };
    let was_shielded = LOCAL.with(|local| local.shielded.get());
    set(true);
    let result = call();
    set(was_shielded);
    result
}

/// Gives this thread a tally. False means that the caller must [`release`] it, because the thread
/// is too far into its exit to be told of the end.
pub(crate) fn acquire<O: Observer>() -> (&'static Tally, bool) {
    let _own = untracked();
    O::thread_started();
    let tally = threads::lease(O::LANE);
    let is_ending = LOCAL.with(|local| {
        local.tallies[O::LANE as usize].set(Some(tally));
        local.publish[O::LANE as usize].set(Some(O::drifted));
        local.is_ending.get()
    });
    (
        tally,
        !(is_ending && O::LANE == Lane::Native) && THREAD_EXIT.arm(),
    )
}

pub(crate) fn release(lane: Lane) {
    let _own = untracked();
    let Some(tally) = tally(lane) else { return };
    if let Some(publish) = LOCAL.with(|local| local.publish[lane as usize].get()) {
        publish(tally.take_drift());
    }
    LOCAL.with(|local| local.tallies[lane as usize].set(None));
    threads::retire(lane, tally, LOCAL.with(|local| local.is_ending.get()));
}

fn end_thread() {
    release(Lane::Heap);
    release(Lane::Native);
    LOCAL.with(|local| local.is_ending.set(true));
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
                local.counting.set(local.tallies[Lane::Heap as usize].get());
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
