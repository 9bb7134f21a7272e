//! Finding this thread's tally, and hiding the profiler's own allocations from it.

use std::cell::Cell;
use std::marker::PhantomData;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU8, compiler_fence};

use super::{ExitHook, Flow, Tally, keepers, tallies};

/// Host blocks of at least this size are recorded one by one, and smaller ones only tallied.
pub const LARGE_BLOCK_BYTES: usize = 4096;
/// Threads share this many copies of what they would otherwise all wait for.
pub const STRIPES: usize = 64;

/// The allocators that are counted on each thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TallyKind {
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
    /// `NEVER` during internal work, and otherwise the next field.
    quick: Cell<Quick>,
    quick_outside: Cell<Quick>,
    tallies: [Cell<Option<&'static Tally>>; 2],
    is_internal: Cell<bool>,
    /// Whether `malloc` is being called for the Rust heap.
    shielded: Cell<bool>,
    saw_own_allocation: Cell<bool>,
    /// Whether the exit hook has run. The C library goes on freeing after the last of them.
    is_ending: Cell<bool>,
    publish: [Cell<Option<Publish>>; 2],
    /// Modulo `STRIPES`, and 0 only until the thread has one.
    stripe: Cell<u8>,
    /// Set by a signal handler that found the thread in internal work.
    must_halt: AtomicBool,
}

/// Takes a tally's last drift.
type Publish = fn(i64);

thread_local! {
    // Constant and without a destructor, so it is there before `main` and during thread exit.
    static LOCAL: Local = const {
        Local {
            quick: Cell::new(Quick::NEVER),
            quick_outside: Cell::new(Quick::NEVER),
            tallies: [const { Cell::new(None) }; 2],
            is_internal: Cell::new(false),
            shielded: Cell::new(false),
            saw_own_allocation: Cell::new(false),
            is_ending: Cell::new(false),
            publish: [const { Cell::new(None) }; 2],
            stripe: Cell::new(0),
            must_halt: AtomicBool::new(false),
        }
    };
    // A copy, or an allocation saves a register to keep the address of the rest across `malloc`.
    static HEAP_TALLY: Cell<Option<&'static Tally>> = const { Cell::new(None) };
}

static OWN_BYTES: AtomicI64 = AtomicI64::new(0);
static THREAD_EXIT: ExitHook = ExitHook::new(end_thread);

/// This thread's stripe. They are dealt in turn, so the first threads have one each.
#[inline]
pub fn stripe() -> usize {
    static DEALT: AtomicU8 = AtomicU8::new(0);
    LOCAL.with(|local| {
        if local.stripe.get() == 0 {
            local
                .stripe
                .set(DEALT.fetch_add(1, Relaxed) | STRIPES as u8);
        }
    });
    stripe_so_far()
}

/// The same, or the first for a thread that has not needed one.
#[inline]
pub fn stripe_so_far() -> usize {
    usize::from(LOCAL.with(|local| local.stripe.get())) % STRIPES
}

/// Whether a heap block of this size needs nothing but the tally.
#[inline(always)]
pub(crate) fn is_quick(bytes: usize) -> bool {
    bytes < LOCAL.with(|local| local.quick.get().heap_below)
}

/// As `quick_heap`, for after a call of the allocator.
#[inline(always)]
pub(crate) fn quick_heap_again(bytes: usize) -> Option<&'static Tally> {
    // SAFETY: `heap_below` is above 0 only while the thread has the tally.
    is_quick(bytes).then(|| unsafe { HEAP_TALLY.get().unwrap_unchecked() })
}

/// The heap's tally, if a block of this size needs nothing else.
#[inline(always)]
pub(crate) fn quick_heap(bytes: usize) -> Option<&'static Tally> {
    LOCAL.with(|local| {
        // SAFETY: `heap_below` is above 0 only while the thread has the tally.
        (bytes < local.quick.get().heap_below).then(|| unsafe {
            local.tallies[TallyKind::Heap as usize]
                .get()
                .unwrap_unchecked()
        })
    })
}

/// The native tally, if a call of `malloc` now counts and goes to glibc.
#[cfg(all(target_os = "linux", target_env = "gnu"))]
#[inline(always)]
pub(crate) fn quick_native() -> Option<&'static Tally> {
    LOCAL.with(|local| local.quick.get().native)
}

/// Says that the C allocator is glibc's. Call it neither shielded nor as internal work.
#[cfg(all(target_os = "linux", target_env = "gnu"))]
#[inline]
pub(crate) fn allow_quick_native() {
    if keepers::are_wanted() {
        return;
    }
    LOCAL.with(|local| {
        let quick = Quick {
            native: tally(TallyKind::Native),
            ..local.quick.get()
        };
        local.quick.set(quick);
        local.quick_outside.set(quick);
    });
}

/// Call it as internal work.
fn set_tally(kind: TallyKind, tally: Option<&'static Tally>) {
    LOCAL.with(|local| {
        local.tallies[kind as usize].set(tally);
        let mut quick = local.quick_outside.get();
        match kind {
            TallyKind::Heap => {
                HEAP_TALLY.set(tally);
                quick.heap_below = match tally {
                    Some(_) if !keepers::are_wanted() => LARGE_BLOCK_BYTES,
                    _ => 0,
                };
            }
            TallyKind::Native => quick.native = None,
        }
        local.quick_outside.set(quick);
    });
}

/// This thread's tally, once it has allocated or freed anything.
#[inline]
pub fn tally(kind: TallyKind) -> Option<&'static Tally> {
    LOCAL.with(|local| local.tallies[kind as usize].get())
}

/// Returns what this thread has done since the last cut, if anything, and starts a new stretch.
#[inline(always)]
pub fn cut(kind: TallyKind) -> Option<Flow> {
    tally(kind)
        .filter(|tally| tally.has_moved())
        .map(Tally::cut)
}

/// Whether a call of `malloc` now is for the Rust heap or for the profiler.
#[cfg(all(target_os = "linux", target_env = "gnu"))]
#[inline(always)]
pub(crate) fn is_shielded() -> bool {
    LOCAL.with(|local| local.shielded.get() | local.is_internal.get())
}

#[inline(always)]
pub(crate) fn shielded<R>(call: impl FnOnce() -> R) -> R {
    // The optimiser takes it that `malloc` reads no variable of ours, and would drop plain stores.
    let set = |(shielded, native, outside)| {
        compiler_fence(SeqCst);
        // SAFETY: the cells are this thread's, and no reference into them exists.
        LOCAL.with(|local| unsafe {
            local.shielded.as_ptr().write_volatile(shielded);
            (&raw mut (*local.quick.as_ptr()).native).write_volatile(native);
            (&raw mut (*local.quick_outside.as_ptr()).native).write_volatile(outside);
        });
        compiler_fence(SeqCst);
    };
    let before = LOCAL.with(|local| {
        (
            local.shielded.get(),
            local.quick.get().native,
            local.quick_outside.get().native,
        )
    });
    set((true, None, None));
    let result = call();
    set(before);
    result
}

/// Gives this thread a tally. False means that the caller must [`release`] it, because the thread
/// is too far into its exit to be told of the end.
pub(crate) fn acquire(kind: TallyKind, publish: Publish) -> (&'static Tally, bool) {
    let _own = internal();
    super::fork::guard();
    let tally = tallies::lease(kind);
    set_tally(kind, Some(tally));
    let is_ending = LOCAL.with(|local| {
        local.publish[kind as usize].set(Some(publish));
        local.is_ending.get()
    });
    (
        tally,
        !(is_ending && kind == TallyKind::Native) && THREAD_EXIT.arm(),
    )
}

pub(crate) fn release(kind: TallyKind) {
    let _own = internal();
    let Some(tally) = tally(kind) else { return };
    if let Some(publish) = LOCAL.with(|local| local.publish[kind as usize].get()) {
        publish(tally.take_drift());
    }
    set_tally(kind, None);
    tallies::retire(kind, tally, LOCAL.with(|local| local.is_ending.get()));
}

fn end_thread() {
    if super::fork::is_torn() {
        return;
    }
    release(TallyKind::Heap);
    release(TallyKind::Native);
    LOCAL.with(|local| local.is_ending.set(true));
}

/// While this lives, the thread's allocations are the profiler's own and count nowhere else.
///
/// A block allocated under it must be freed under one too.
pub struct Internal {
    was_internal: bool,
    _not_send: PhantomData<*const ()>,
}

/// Starts a stretch of the profiler's own work.
#[inline]
#[must_use]
pub fn internal() -> Internal {
    LOCAL.with(|local| {
        local.quick.set(Quick::NEVER);
        Internal {
            was_internal: local.is_internal.replace(true),
            _not_send: PhantomData,
        }
    })
}

impl Internal {
    /// Whether the thread was in the profiler's own work already, and so may hold its locks.
    #[inline]
    pub fn is_nested(&self) -> bool {
        self.was_internal
    }
}

impl Drop for Internal {
    #[inline]
    fn drop(&mut self) {
        if !self.was_internal {
            LOCAL.with(|local| {
                local.is_internal.set(false);
                local.quick.set(local.quick_outside.get());
                // After the flag has fallen, so that a signal finds either that or this to come.
                compiler_fence(SeqCst);
                #[cfg(unix)]
                if local.must_halt.load(Relaxed) {
                    super::halt::park();
                }
            });
        }
    }
}

/// Has the thread park as it leaves its internal work. Safe in a signal handler.
pub(super) fn halt_when_outside() {
    LOCAL.with(|local| local.must_halt.store(true, Relaxed));
}

/// Whether this thread is in the profiler's own work.
#[inline]
pub fn is_internal() -> bool {
    LOCAL.with(|local| local.is_internal.get())
}

pub(crate) fn count_own(change: i64) {
    LOCAL.with(|local| local.saw_own_allocation.set(true));
    OWN_BYTES.fetch_add(change, Relaxed);
}

/// Whether the global allocator is a counting one. Allocates to find out.
pub(crate) fn heap_is_counted() -> bool {
    let _own = internal();
    LOCAL.with(|local| local.saw_own_allocation.set(false));
    drop(std::hint::black_box(Box::new(0u8)));
    LOCAL.with(|local| local.saw_own_allocation.get())
}

/// The heap that the profiler itself holds.
pub fn own_bytes() -> u64 {
    OWN_BYTES.load(Relaxed).max(0).unsigned_abs()
}
