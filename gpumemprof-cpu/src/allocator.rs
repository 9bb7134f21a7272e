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

#[cfg(test)]
mod tests {
    use std::alloc::System;
    use std::cell::Cell;
    use std::sync::atomic::{AtomicI64, Ordering::Relaxed};

    use super::*;

    /// All that the observer has heard of one thread.
    #[derive(Default)]
    struct Heard {
        level: AtomicI64,
        calls: AtomicI64,
        failed_bytes: AtomicI64,
    }

    thread_local!(static HEARD: Cell<Option<&'static Heard>> = const { Cell::new(None) });

    struct Listener;

    impl Observer for Listener {
        const LANE: Lane = Lane::Heap;
        type Claim = ();

        fn thread_started() {}
        fn claim(_: u64) {}
        fn unclaim(_: u64, (): ()) {}

        fn drifted(drift: i64) {
            HEARD.get().unwrap().level.fetch_add(drift, Relaxed);
            HEARD.get().unwrap().calls.fetch_add(1, Relaxed);
        }

        fn stepped(drift: i64, step: i64, _: Option<()>, _: Option<Block>) {
            Self::drifted(drift + step);
        }

        fn freeing(drift: i64, block: Block) {
            Self::drifted(drift - block.bytes.cast_signed());
        }

        fn failed(bytes: u64) {
            let heard = HEARD.get().unwrap();
            heard.failed_bytes.fetch_add(bytes.cast_signed(), Relaxed);
        }
    }

    /// Refuses to move any block.
    struct Rigid;

    // SAFETY: the system's allocator serves every call that succeeds.
    unsafe impl GlobalAlloc for Rigid {
        unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
            // SAFETY: the caller keeps the same contract.
            unsafe { System.alloc(layout) }
        }

        unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
            // SAFETY: the caller keeps the same contract.
            unsafe { System.dealloc(block, layout) }
        }

        unsafe fn realloc(&self, _: *mut u8, _: Layout, _: usize) -> *mut u8 {
            std::ptr::null_mut()
        }
    }

    static COUNTING: Counting<System, Listener> = Counting::new(System);

    fn on_a_new_thread(work: fn(&Heard)) -> &'static Heard {
        let heard = &*Box::leak(Box::default());
        let thread = std::thread::spawn(move || {
            HEARD.set(Some(heard));
            work(heard);
        });
        thread.join().unwrap();
        heard
    }

    fn layout(bytes: usize) -> Layout {
        Layout::from_size_align(bytes, 8).unwrap()
    }

    #[test]
    fn small_blocks_are_published_every_32_kib_and_no_more_often() {
        on_a_new_thread(|heard| {
            let (mut truth, mut travelled) = (0, 0);
            let mut check = |step: i64| {
                (truth, travelled) = (truth + step, travelled + step.abs());
                assert!(truth.abs_diff(heard.level.load(Relaxed)) <= 32 * 1024);
                assert!(heard.calls.load(Relaxed) <= travelled / (30 * 1024));
            };
            let mut blocks = [std::ptr::null_mut(); 100];
            for sizes in [0, 1000, 2000, 1000, 0].windows(2) {
                let (old, new) = (sizes[0], sizes[1]);
                for block in &mut blocks {
                    // SAFETY: each block is live and has the size `old`, unless that is 0.
                    unsafe {
                        match (old, new) {
                            (0, _) => *block = COUNTING.alloc(layout(new)),
                            (_, 0) => COUNTING.dealloc(*block, layout(old)),
                            _ => *block = COUNTING.realloc(*block, layout(old), new),
                        }
                    }
                    check(new as i64 - old as i64);
                }
            }
        });
    }

    #[test]
    fn a_threads_end_publishes_the_rest() {
        // SAFETY: the size is not 0.
        let heard = on_a_new_thread(|_| _ = unsafe { COUNTING.alloc(layout(100)) });
        assert_eq!(heard.level.load(Relaxed), 100);
    }

    #[test]
    fn a_failure_to_move_a_block_is_reported_at_any_size() {
        let heard = on_a_new_thread(|_| {
            let rigid = Counting::<_, Listener>::new(Rigid);
            // SAFETY: the block stays where it is until it is freed.
            unsafe {
                let block = rigid.alloc(layout(10));
                for bytes in [20, 50_000] {
                    assert!(rigid.realloc(block, layout(10), bytes).is_null());
                }
                rigid.dealloc(block, layout(10));
            }
        });
        assert_eq!(
            (heard.failed_bytes.load(Relaxed), heard.level.load(Relaxed)),
            (50_020, 0)
        );
    }

    #[test]
    fn the_profilers_own_blocks_are_counted_apart_and_leave_the_fast_path_open() {
        let heard = on_a_new_thread(|_| {
            // SAFETY: each block is freed once, with its latest size.
            unsafe {
                COUNTING.dealloc(COUNTING.alloc(layout(10)), layout(10));
                let own = untracked();
                let block = COUNTING.realloc(COUNTING.alloc(layout(10)), layout(10), 50_000);
                assert_eq!(crate::own_bytes(), 50_000);
                COUNTING.dealloc(block, layout(50_000));
                assert_eq!(crate::own_bytes(), 0);
                drop(own);
            }
            assert_eq!(local::quick_heap(4095).unwrap().totals().allocated, 10);
            assert!(local::quick_heap(4096).is_none());
            assert!(!is_installed(), "it is not this test's global allocator");
        });
        assert_eq!(heard.level.load(Relaxed), 0);
    }

    #[cfg(all(target_os = "linux", target_env = "gnu", not(miri)))]
    #[test]
    fn a_c_block_from_before_the_allocator_was_found_can_grow() {
        let early = crate::next_malloc::bootstrap::allocate(4, 1);
        // SAFETY: both blocks have at least four bytes, and the second is freed once.
        unsafe {
            early.cast::<[u8; 4]>().write(*b"kept");
            let grown = crate::malloc::realloc::<Listener>(early, 16);
            assert_eq!(&grown.cast::<[u8; 4]>().read(), b"kept");
            crate::malloc::free::<Listener>(grown);
        }
    }
}
