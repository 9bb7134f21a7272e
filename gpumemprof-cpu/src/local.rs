//! Finding this thread's tally, and hiding the profiler's own allocations from it.

use std::cell::Cell;
use std::marker::PhantomData;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicI64, compiler_fence};

use crate::{ExitHook, Flow, LARGE_BLOCK_BYTES, Observer, Tally, threads};

/// The allocators that are counted on each thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lane {
    /// Rust's global allocator.
    Heap,
    /// C's `malloc`.
    Native,
}

/// What the fast paths test, so that each has one thing to test.
#[derive(Clone, Copy)]
struct Quick {
    /// Heap blocks below this size need only the tally. It is 0 while the thread has none.
    heap_below: usize,
    /// The native tally, once the C allocator is known to be glibc's, and unless shielded.
    native: Option<&'static Tally>,
}

impl Quick {
    const NEVER: Self = Self {
        heap_below: 0,
        native: None,
    };
}

struct Local {
    /// `NEVER` while the thread is untracked, and otherwise the next field.
    quick: Cell<Quick>,
    quick_when_tracked: Cell<Quick>,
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
            quick: Cell::new(Quick::NEVER),
            quick_when_tracked: Cell::new(Quick::NEVER),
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

/// The heap's tally, if a block of this size needs nothing else.
#[inline(always)]
pub(crate) fn quick_heap(bytes: usize) -> Option<&'static Tally> {
    LOCAL.with(|local| {
        // SAFETY: `heap_below` is above 0 only while the thread has the tally.
        (bytes < local.quick.get().heap_below)
            .then(|| unsafe { local.tallies[Lane::Heap as usize].get().unwrap_unchecked() })
    })
}

/// The native tally, if a call of `malloc` now counts and goes to glibc.
#[cfg(all(target_os = "linux", target_env = "gnu"))]
#[inline(always)]
pub(crate) fn quick_native() -> Option<&'static Tally> {
    LOCAL.with(|local| local.quick.get().native)
}

/// Says that the C allocator is glibc's. Call it neither shielded nor untracked.
#[cfg(all(target_os = "linux", target_env = "gnu"))]
#[inline]
pub(crate) fn allow_quick_native() {
    LOCAL.with(|local| {
        let quick = Quick {
            native: tally(Lane::Native),
            ..local.quick.get()
        };
        local.quick.set(quick);
        local.quick_when_tracked.set(quick);
    });
}

/// Call it untracked.
fn set_tally(lane: Lane, tally: Option<&'static Tally>) {
    LOCAL.with(|local| {
        local.tallies[lane as usize].set(tally);
        let mut quick = local.quick_when_tracked.get();
        match lane {
            Lane::Heap => quick.heap_below = tally.map_or(0, |_| LARGE_BLOCK_BYTES),
            Lane::Native => quick.native = None,
        }
        local.quick_when_tracked.set(quick);
    });
}

/// This thread's tally, once it has allocated or freed anything.
#[inline]
pub fn tally(lane: Lane) -> Option<&'static Tally> {
    LOCAL.with(|local| local.tallies[lane as usize].get())
}

/// Returns what this thread has done since the last cut, if anything, and starts a new stretch.
#[inline(always)]
pub fn cut(lane: Lane) -> Option<Flow> {
    tally(lane)
        .filter(|tally| tally.has_moved())
        .map(Tally::cut)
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
    let set = |(shielded, native, when_tracked)| {
        compiler_fence(SeqCst);
        // SAFETY: the cells are this thread's, and no reference into them exists.
        LOCAL.with(|local| unsafe {
            local.shielded.as_ptr().write_volatile(shielded);
            (&raw mut (*local.quick.as_ptr()).native).write_volatile(native);
            (&raw mut (*local.quick_when_tracked.as_ptr()).native).write_volatile(when_tracked);
        });
        compiler_fence(SeqCst);
    };
    let before = LOCAL.with(|local| {
        (
            local.shielded.get(),
            local.quick.get().native,
            local.quick_when_tracked.get().native,
        )
    });
    set((true, None, None));
    let result = call();
    set(before);
    result
}

/// Gives this thread a tally. False means that the caller must [`release`] it, because the thread
/// is too far into its exit to be told of the end.
pub(crate) fn acquire<O: Observer>() -> (&'static Tally, bool) {
    let _own = untracked();
    O::thread_started();
    let tally = threads::lease(O::LANE);
    set_tally(O::LANE, Some(tally));
    let is_ending = LOCAL.with(|local| {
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
    set_tally(lane, None);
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
        local.quick.set(Quick::NEVER);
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
                local.quick.set(local.quick_when_tracked.get());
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
