//! The counting allocator.

use std::alloc::{GlobalAlloc, Layout};
use std::marker::PhantomData;

use crate::{Lane, Tally, local, untracked};

/// Blocks of at least this size are reported to the [`Observer`] one by one.
pub const LARGE_BLOCK_BYTES: usize = 4096;

/// A large block.
#[derive(Clone, Copy, Debug)]
pub struct Block {
    /// Where it starts.
    pub address: u64,
    /// Its requested size.
    pub bytes: u64,
}

impl Block {
    #[inline]
    fn if_large(start: *mut u8, bytes: usize) -> Option<Self> {
        (bytes >= LARGE_BLOCK_BYTES).then(|| Self {
            address: start.addr() as u64,
            bytes: bytes as u64,
        })
    }
}

/// Hears what the allocator does not keep to one thread.
///
/// Every call is made [`untracked`], so it may allocate. None may panic.
pub trait Observer {
    /// The allocator that it hears of.
    const LANE: Lane;

    /// The observer's record of a large block that is about to be moved.
    type Claim;

    /// This thread allocates or frees for the first time.
    fn thread_started();

    /// Small blocks have moved this thread's level by `drift`.
    fn drifted(drift: i64);

    /// The large block at `address` is about to be moved. Once it has been, another thread may be
    /// given the same address, so its record must be taken out now.
    fn claim(address: u64) -> Self::Claim;

    /// The block could not be moved, and stays.
    fn unclaim(address: u64, claim: Self::Claim);

    /// After a `drift`, one step changed the level by `step`, ending and starting these blocks.
    fn stepped(drift: i64, step: i64, ended: Option<Self::Claim>, started: Option<Block>);

    /// After a `drift`, this large block is about to be freed.
    fn freeing(drift: i64, block: Block);

    /// A request for `bytes` failed.
    fn failed(bytes: u64);
}

/// Counts what passes to an inner allocator, in the heap's lane. A small block touches only its own thread's tally.
pub struct Counting<A, O> {
    inner: A,
    _observer: PhantomData<fn() -> O>,
}

impl<A, O> Counting<A, O> {
    /// Wraps `inner`.
    pub const fn new(inner: A) -> Self {
        Self {
            inner,
            _observer: PhantomData,
        }
    }

    /// The wrapped allocator.
    pub const fn inner(&self) -> &A {
        &self.inner
    }
}

/// Whether the global allocator is a [`Counting`] one. Allocates to find out.
pub fn is_installed() -> bool {
    let _own = untracked();
    local::take_saw_own_allocation();
    drop(std::hint::black_box(Box::new(0u8)));
    local::take_saw_own_allocation()
}

#[cold]
#[inline(never)]
pub(crate) fn publish<O: Observer>(tally: &Tally) {
    let _own = untracked();
    O::drifted(tally.take_drift());
}

pub(crate) fn claim<O: Observer>(block: *mut u8, bytes: usize) -> Option<O::Claim> {
    let own = untracked();
    (bytes >= LARGE_BLOCK_BYTES && !own.is_nested()).then(|| O::claim(block.addr() as u64))
}

/// Runs `count` on this thread's tally, unless the `step` is the profiler's own.
#[inline(always)]
fn with_tally<O: Observer>(step: i64, count: impl FnOnce(&Tally)) {
    if local::is_untracked() {
        return local::count_own(step);
    }
    let (tally, keep) =
        local::tally(O::LANE).map_or_else(local::acquire::<O>, |tally| (tally, true));
    count(tally);
    if !keep {
        local::release(O::LANE);
    }
}

/// Counts one step of any kind. A size of 0 stands for no block: allocators are never asked for one.
#[inline(never)]
pub(crate) fn count<O: Observer>(
    old_bytes: usize,
    ended: Option<O::Claim>,
    new: *mut u8,
    new_bytes: usize,
) {
    let step = (new_bytes as i64).wrapping_sub(old_bytes as i64);
    with_tally::<O>(step, |tally| {
        let mut due = tally.count_free(old_bytes as u64);
        if new_bytes != 0 {
            due |= tally.count_alloc(new_bytes as u64);
        }
        let started = Block::if_large(new, new_bytes);
        if ended.is_some() || started.is_some() {
            let _own = untracked();
            O::stepped(tally.take_drift().wrapping_sub(step), step, ended, started);
        } else if due {
            publish::<O>(tally);
        }
    });
}

/// Counts a block of any size that is about to be freed.
#[inline(never)]
pub(crate) fn count_free<O: Observer>(block: *mut u8, bytes: usize) {
    let step = (bytes as i64).wrapping_neg();
    with_tally::<O>(step, |tally| {
        let due = tally.count_free(bytes as u64);
        if let Some(block) = Block::if_large(block, bytes) {
            let _own = untracked();
            O::freeing(tally.take_drift().wrapping_sub(step), block);
        } else if due {
            publish::<O>(tally);
        }
    });
}

#[cold]
#[inline(never)]
pub(crate) fn failed<O: Observer>(bytes: usize) {
    let own = untracked();
    if !own.is_nested() {
        O::failed(bytes as u64);
    }
}

/// These two return the block, so that the fast path ends in tail calls and saves no register for it.
#[cold]
#[inline(never)]
pub(crate) extern "C" fn count_new_slowly<O: Observer>(block: *mut u8, bytes: usize) -> *mut u8 {
    if block.is_null() {
        failed::<O>(bytes);
    } else {
        count::<O>(0, None, block, bytes);
    }
    std::hint::black_box(block)
}

#[cold]
#[inline(never)]
pub(crate) extern "C" fn publish_new<O: Observer>(block: *mut u8, tally: &Tally) -> *mut u8 {
    publish::<O>(tally);
    std::hint::black_box(block)
}

#[inline(always)]
fn count_new<O: Observer>(block: *mut u8, bytes: usize) -> *mut u8 {
    if block.is_null() {
        return count_new_slowly::<O>(block, bytes);
    }
    match local::quick_heap(bytes) {
        Some(tally) if tally.count_alloc(bytes as u64) => publish_new::<O>(block, tally),
        Some(_) => block,
        None => count_new_slowly::<O>(block, bytes),
    }
}

impl<A: GlobalAlloc, O: Observer> Counting<A, O> {
    #[cold]
    #[inline(never)]
    unsafe fn alloc_aligned(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller keeps the contract of `alloc`.
        count_new::<O>(unsafe { self.inner.alloc(layout) }, layout.size())
    }

    /// Out of line, so that the fast path needs no stack frame and ends in a tail call.
    #[cold]
    #[inline(never)]
    unsafe fn dealloc_slowly(&self, block: *mut u8, layout: Layout) {
        // If the fast path was taken, it has counted the block and found the drift due.
        match local::quick_heap(layout.size()) {
            Some(tally) => publish::<O>(tally),
            None => count_free::<O>(block, layout.size()),
        }
        // SAFETY: the caller keeps the contract of `dealloc`.
        unsafe { self.inner.dealloc(block, layout) }
    }

    #[inline(never)]
    unsafe fn realloc_slowly(&self, old: *mut u8, layout: Layout, new_bytes: usize) -> *mut u8 {
        let ended = claim::<O>(old, layout.size());
        // SAFETY: the caller keeps the contract of `realloc`.
        let new = unsafe { self.inner.realloc(old, layout, new_bytes) };
        if new.is_null() {
            if let Some(ended) = ended {
                let _own = untracked();
                O::unclaim(old.addr() as u64, ended);
            }
            failed::<O>(new_bytes);
        } else {
            count::<O>(layout.size(), ended, new, new_bytes);
        }
        new
    }
}

// SAFETY: every call goes to the inner allocator with its arguments and result unchanged, and the
// counting around it neither unwinds nor touches the blocks.
unsafe impl<A: GlobalAlloc, O: Observer> GlobalAlloc for Counting<A, O> {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // The system's allocator makes the same test, and its other branch needs a stack frame.
        if layout.align() > 16 || layout.align() > layout.size() {
            // SAFETY: the caller keeps the same contract.
            return unsafe { self.alloc_aligned(layout) };
        }
        // SAFETY: the caller keeps the same contract.
        count_new::<O>(unsafe { self.inner.alloc(layout) }, layout.size())
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller keeps the same contract.
        count_new::<O>(unsafe { self.inner.alloc_zeroed(layout) }, layout.size())
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller keeps the same contract.
        unsafe {
            match local::quick_heap(layout.size()) {
                Some(tally) if !tally.count_free(layout.size() as u64) => {
                    self.inner.dealloc(block, layout)
                }
                _ => self.dealloc_slowly(block, layout),
            }
        }
    }

    #[inline]
    unsafe fn realloc(&self, old: *mut u8, layout: Layout, new_bytes: usize) -> *mut u8 {
        let Some(tally) = local::quick_heap(layout.size().max(new_bytes)) else {
            // SAFETY: the caller keeps the same contract.
            return unsafe { self.realloc_slowly(old, layout, new_bytes) };
        };
        // SAFETY: the caller keeps the same contract.
        let new = unsafe { self.inner.realloc(old, layout, new_bytes) };
        if new.is_null() {
            failed::<O>(new_bytes);
        } else if tally.count_free(layout.size() as u64) | tally.count_alloc(new_bytes as u64) {
            publish::<O>(tally);
        }
        new
    }
}
