//! Every thread's stack, and how a thread reaches its own.

use std::cell::Cell;
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};

use super::stack::Stack;
use super::stats::slot;
use crate::base::system::KeepErrno;
use crate::base::{
    ByThreadName, ExitHook, Flow, Gate, Lock, LockGuard, OsThread, Owned, OwnedGuard, Visit, fork,
    internal, reserve,
};

/// The alignment keeps two threads off one pair of cache lines.
#[repr(align(128))]
struct Thread(Owned<Stack>, OsThread);

/// The gate of every stack. It is visited only under `THREADS`.
static GATE: Gate = Gate::shut();
static THREADS: Lock<Vec<Arc<Thread>>> = Lock::new(Vec::new());
/// The totals of ended threads, by meter. Taken only under `THREADS`.
static ENDED: Lock<Vec<ByThreadName>> = Lock::new(Vec::new());
static THREAD_EXIT: ExitHook = ExitHook::new(retire);
/// Counts the visits that may have given an open scope another holder.
static GENERATION: AtomicU64 = AtomicU64::new(0);

const NO_SCOPE: u64 = 0;
const UNKNOWN: u64 = u64::MAX;

struct Local {
    /// Kept alive by `THREADS`, from which only this thread removes it.
    thread: Cell<Option<NonNull<Thread>>>,
    /// `NO_SCOPE`, `UNKNOWN`, or the number of the holder of new blocks as of `generation`.
    holder: Cell<u64>,
    generation: Cell<u64>,
    /// Outlives the stack, so that a guard from an earlier one matches no frame of a later one.
    latest_id: Cell<u64>,
}

thread_local! {
    static LOCAL: Local = const {
        Local { thread: Cell::new(None), holder: Cell::new(NO_SCOPE), generation: Cell::new(0),  latest_id: Cell::new(0) }
    };
}

thread_local!(static IS_INSIDE: Cell<bool> = const { Cell::new(false) });

/// Whether any scope or attachment is open on this thread.
#[inline]
pub(crate) fn has_open_scopes() -> bool {
    LOCAL.with(|local| local.holder.get() != NO_SCOPE)
}

/// The number of a new block's holder, or 0 for none, unless other threads must hear of the block.
/// Call it as internal work.
#[inline(always)]
pub(crate) fn lone_holder() -> Option<u64> {
    #[inline(never)]
    fn look_up(generation: u64) -> Option<u64> {
        let id = with_stack(|stack| {
            (!stack.is_sharing()).then(|| stack.holder().map(|holder| holder.id))
        })?;
        if let Some(id) = id {
            LOCAL.with(|local| {
                local.holder.set(id);
                local.generation.set(generation);
            });
        }
        Some(id.unwrap_or(0))
    }
    let (holder, known_at) = LOCAL.with(|local| (local.holder.get(), local.generation.get()));
    let generation = GENERATION.load(Relaxed);
    let is_known = holder == NO_SCOPE || holder != UNKNOWN && known_at == generation;
    if is_known {
        Some(holder)
    } else {
        look_up(generation)
    }
}

/// Runs `work` on this thread's stack. Call it as internal work, and not from within itself.
#[inline]
pub(super) fn with_stack<R>(work: impl FnOnce(&mut Stack) -> Option<R>) -> Option<R> {
    let thread = LOCAL.with(|local| local.thread.get()).or_else(register)?;
    debug_assert!(crate::base::local::is_internal() && !IS_INSIDE.replace(true));
    // SAFETY: `THREADS` holds the thread until `retire`, which clears the pointer first and cannot
    // run during `work`. The stack is this thread's, and internal work does not nest.
    let mut stack = unsafe { thread.as_ref().0.enter(&GATE) };
    let result = work(&mut stack);
    debug_assert!(IS_INSIDE.replace(false));
    LOCAL.with(|local| {
        local
            .holder
            .set(if stack.is_idle() { NO_SCOPE } else { UNKNOWN })
    });
    result
}

#[cold]
fn register() -> Option<NonNull<Thread>> {
    let _errno = KeepErrno::new();
    if fork::is_torn() || reserve::is_low() || !THREAD_EXIT.arm() {
        return None;
    }
    let mut stack = Stack::default();
    stack.latest_id = LOCAL.with(|local| local.latest_id.get());
    static NUMBERS: AtomicU32 = AtomicU32::new(1);
    stack.number = NUMBERS.fetch_add(1, Relaxed);
    let thread = Arc::new(Thread(Owned::new(stack), OsThread::current()));
    let pointer = NonNull::from(&*thread);
    let mut threads = all();
    threads.0.push(thread);
    if !GATE.is_open() {
        drop(threads.visit());
    }
    LOCAL.with(|local| local.thread.set(Some(pointer)));
    Some(pointer)
}

/// Ends the calls that the thread left open, and hands its tables to their registries.
fn retire() {
    if fork::is_torn() {
        return;
    }
    let _own = internal();
    let edge = has_open_scopes().then(crate::meter::probes::at_edge);
    let Some(pointer) = LOCAL.with(|local| local.thread.take()) else {
        return;
    };
    let mut threads = THREADS.lock();
    let Some(at) = threads
        .iter()
        .rposition(|thread| NonNull::from(&**thread) == pointer)
    else {
        return;
    };
    let thread = threads.swap_remove(at);
    // SAFETY: the stack is this thread's, which is at its end and so in no other work.
    let mut stack = unsafe { thread.0.enter(&GATE) };
    while let Some((edge, id)) = edge.zip(
        stack
            .open_frames()
            .last()
            .or(stack.orphans.last())
            .map(|frame| frame.id),
    ) {
        stack.close(id, &edge);
    }
    add_by_name(&mut ENDED.lock(), thread.1, &stack.totals, true);
    if let Some((section, slot)) = crate::meter::live::get().zip(stack.live_slot) {
        section.release_thread_slot(slot);
    }
    for table in &mut stack.tables.0 {
        table.flush_slices();
        table.add_to(&mut table.registry.common.lock().ended);
    }
    LOCAL.with(|local| {
        local.holder.set(NO_SCOPE);
        local.latest_id.set(stack.latest_id);
    });
}

/// The list of threads, locked: no thread starts or ends, and no other summary or reset runs.
pub(super) struct AllThreads(LockGuard<'static, Vec<Arc<Thread>>>);

pub(super) fn all() -> AllThreads {
    fork::guard();
    AllThreads(THREADS.lock())
}

impl Thread {
    fn visit<'a>(&'a self, visit: &'a Visit<'static>) -> OwnedGuard<'a, Stack> {
        // SAFETY: there is no other gate.
        unsafe { self.0.visit(visit) }
    }
}

impl AllThreads {
    /// Drop the result before `self`, and before the next call.
    fn visit(&self) -> Visit<'static> {
        // SAFETY: `THREADS` is held for as long as the visit lasts.
        unsafe { GATE.visit() }
    }

    pub fn each_with_thread(&mut self, mut work: impl FnMut(&mut Stack, OsThread)) {
        let visit = self.visit();
        self.0
            .iter()
            .for_each(|thread| work(&mut thread.visit(&visit), thread.1));
    }

    /// For work that changes the stacks' tables.
    pub fn change_each(&mut self, mut work: impl FnMut(&mut Stack)) {
        self.each_with_thread(|stack, _| work(stack));
        GENERATION.fetch_add(1, Relaxed);
    }
}

fork::keep!(Scopes, |walk| {
    let threads = std::cell::OnceCell::new();
    walk.until(|| {
        THREADS
            .try_lock()
            .is_some_and(|list| threads.set(AllThreads(list)).is_ok())
    });
    let Some(threads) = threads.into_inner() else {
        return;
    };
    let was_kept_shut = walk.is_in_child && !GATE.is_open();
    // The gate stays shut, so that owners wait at their locks.
    std::mem::forget(threads.visit());
    for thread in threads.0.iter() {
        if was_kept_shut {
            // SAFETY: this thread is in no stack and the others are gone, and the gate is as said.
            unsafe { thread.0.forget_owner() };
        }
        walk.until(|| thread.0.keep_for_fork());
    }
    threads.0.release_for_fork();
});
fork::after!(InParent, || THREADS
    .try_lock()
    .map(AllThreads)
    .iter()
    .for_each(|threads| drop(threads.visit())));
fork::after!(InChild, forget_other_threads);

/// In a forked child, forgets the open scopes of the threads that did not come along.
fn forget_other_threads() {
    let threads = all();
    let (own, visit) = (LOCAL.with(|local| local.thread.get()), threads.visit());
    for thread in threads
        .0
        .iter()
        .filter(|thread| Some(NonNull::from(&***thread)) != own)
    {
        let mut stack = thread.visit(&visit);
        stack.depth = 0;
        stack.orphans.clear();
    }
}

fn add_by_name(sums: &mut Vec<ByThreadName>, thread: OsThread, totals: &[Flow], has_ended: bool) {
    for (meter, flow) in totals
        .iter()
        .enumerate()
        .filter(|(_, flow)| !flow.is_empty())
    {
        slot(sums, meter).add(thread.name(), flow, has_ended);
    }
}

/// What threads have done in exact spaces other than the heap, by meter.
pub(crate) fn flows_by_thread_name() -> Vec<ByThreadName> {
    let (mut threads, mut running) = (all(), Vec::new());
    threads.each_with_thread(|stack, thread| running.push((thread, stack.totals.clone())));
    let mut sums = ENDED.lock().clone();
    drop(threads);
    running
        .iter()
        .for_each(|(thread, totals)| add_by_name(&mut sums, *thread, totals, false));
    sums
}
