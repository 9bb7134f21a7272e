//! The counting allocator.

use std::alloc::{GlobalAlloc, Layout};
use std::marker::PhantomData;

use crate::base::{Tally, fork, internal, keepers, local, marks, reserve};
use crate::source::tallied::{
    Tallied, attend_to_new, count_free, count_new_slowly, count_realloc, failed, note_alignment,
    publish,
};

/// Counts what passes to an inner allocator. A small block touches only its own thread's tally.
pub(super) struct Counting<A, T> {
    pub inner: A,
    _counted_as: PhantomData<fn() -> T>,
}

impl<A, T> Counting<A, T> {
    pub const fn new(inner: A) -> Self {
        Self {
            inner,
            _counted_as: PhantomData,
        }
    }
}

#[inline(always)]
fn count_new<T: Tallied>(block: *mut u8, bytes: usize) -> *mut u8 {
    if block.is_null() {
        return count_new_slowly::<T>(block, bytes);
    }
    match local::quick_heap_again(bytes) {
        Some(tally) if tally.count_alloc(bytes as u64) => attend_to_new::<T>(block, bytes, tally),
        Some(_) => block,
        None => count_new_slowly::<T>(block, bytes),
    }
}

/// These are out of line, so that the fast paths need no stack frame and end in tail calls. Their
/// arguments come in the order of the allocator's own symbols, so that none has to move.
impl<A: GlobalAlloc, T: Tallied> Counting<A, T> {
    #[cold]
    #[inline(never)]
    unsafe fn alloc_slowly<const IS_ZEROED: bool>(
        bytes: usize,
        align: usize,
        this: &Self,
    ) -> *mut u8 {
        // SAFETY: the caller took the layout apart, and keeps the contract of `alloc`.
        let block = unsafe {
            let layout = Layout::from_size_align_unchecked(bytes, align);
            if local::is_internal() && !fork::is_torn() {
                return this.alloc_own(layout, IS_ZEROED);
            } else if IS_ZEROED {
                this.inner.alloc_zeroed(layout)
            } else {
                this.inner.alloc(layout)
            }
        };
        if keepers::are_wanted() {
            return note_alignment::<T>(count_new_slowly::<T>(block, bytes), bytes, align);
        }
        count_new::<T>(block, bytes)
    }

    #[cold]
    #[inline(never)]
    unsafe fn alloc_own(&self, layout: Layout, is_zeroed: bool) -> *mut u8 {
        // SAFETY: the caller keeps the contract of `alloc`.
        let block = unsafe { reserve::alloc(&self.inner, layout) };
        if is_zeroed && !block.is_null() {
            // SAFETY: the block is new, and of this size.
            unsafe { block.write_bytes(0, layout.size()) };
        }
        count_new::<T>(block, layout.size())
    }

    #[cold]
    #[inline(never)]
    unsafe fn dealloc_slowly(block: *mut u8, bytes: usize, align: usize, this: &Self) {
        // SAFETY: the caller took the layout apart.
        let layout = unsafe { Layout::from_size_align_unchecked(bytes, align) };
        // A block of the reserve's may have been handed to the program.
        if reserve::owns(block) || local::is_internal() {
            // SAFETY: the caller keeps the contract of `dealloc`.
            return unsafe { this.dealloc_own(block, layout) };
        }
        count_free::<T>(block, bytes);
        // SAFETY: the caller keeps the contract of `dealloc`.
        unsafe { this.inner.dealloc(block, layout) }
    }

    #[cold]
    #[inline(never)]
    unsafe fn publish_and_dealloc(
        block: *mut u8,
        bytes: usize,
        align: usize,
        this: &Self,
        tally: &Tally,
    ) {
        publish::<T>(tally);
        // SAFETY: the caller took the layout apart, and keeps the contract of `dealloc`.
        unsafe {
            this.inner
                .dealloc(block, Layout::from_size_align_unchecked(bytes, align))
        }
    }

    #[cold]
    #[inline(never)]
    unsafe fn dealloc_own(&self, block: *mut u8, layout: Layout) {
        let _own = internal();
        count_free::<T>(block, layout.size());
        // SAFETY: the caller keeps the contract of `dealloc`.
        unsafe { reserve::dealloc(&self.inner, block, layout) }
    }

    #[inline(never)]
    unsafe fn realloc_slowly(&self, old: *mut u8, layout: Layout, new_bytes: usize) -> *mut u8 {
        if reserve::owns(old) || local::is_internal() && !fork::is_torn() {
            // SAFETY: the caller keeps the contract of `realloc`, so the new layout is valid.
            return unsafe {
                let new = self.alloc(Layout::from_size_align_unchecked(new_bytes, layout.align()));
                if !new.is_null() {
                    new.copy_from_nonoverlapping(old, layout.size().min(new_bytes));
                    self.dealloc(old, layout);
                }
                new
            };
        }
        let new = count_realloc::<T>(old, layout.size(), || {
            // SAFETY: the caller keeps the contract of `realloc`.
            let new = unsafe { self.inner.realloc(old, layout, new_bytes) };
            if new.is_null() {
                Err(new_bytes)
            } else {
                Ok((new, new_bytes))
            }
        });
        if keepers::are_wanted() {
            note_alignment::<T>(new, new_bytes, layout.align());
        }
        new
    }
}

// SAFETY: the program's calls go to the inner allocator with their arguments and results unchanged,
// each block of the reserve's goes back to that, and the counting never unwinds, and writes only to
// bytes that the program has not been given yet.
unsafe impl<A: GlobalAlloc, T: Tallied> GlobalAlloc for Counting<A, T> {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // The system's allocator tests the alignment too, and its other branch needs a stack frame.
        if !local::is_quick(layout.size()) || layout.align() > 16 || layout.align() > layout.size()
        {
            // SAFETY: the caller keeps the same contract.
            return unsafe { Self::alloc_slowly::<false>(layout.size(), layout.align(), self) };
        }
        // SAFETY: the caller keeps the same contract.
        count_new::<T>(unsafe { self.inner.alloc(layout) }, layout.size())
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller keeps the same contract.
        unsafe {
            match local::quick_heap(layout.size()) {
                Some(_) => count_new::<T>(self.inner.alloc_zeroed(layout), layout.size()),
                None => Self::alloc_slowly::<true>(layout.size(), layout.align(), self),
            }
        }
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller keeps the same contract.
        unsafe {
            let (bytes, align) = (layout.size(), layout.align());
            match local::quick_heap(bytes).filter(|_| !marks::may_have(block.addr())) {
                Some(tally) if tally.count_free(bytes as u64) => {
                    Self::publish_and_dealloc(block, bytes, align, self, tally)
                }
                Some(_) => self.inner.dealloc(block, layout),
                None => Self::dealloc_slowly(block, bytes, align, self),
            }
        }
    }

    #[inline]
    unsafe fn realloc(&self, old: *mut u8, layout: Layout, new_bytes: usize) -> *mut u8 {
        let Some(tally) = local::quick_heap(layout.size().max(new_bytes))
            .filter(|_| !marks::may_have(old.addr()))
        else {
            // SAFETY: the caller keeps the same contract.
            return unsafe { self.realloc_slowly(old, layout, new_bytes) };
        };
        // SAFETY: the caller keeps the same contract.
        let new = unsafe { self.inner.realloc(old, layout, new_bytes) };
        if new.is_null() {
            failed::<T>(new_bytes);
        } else if tally.count_free(layout.size() as u64) | tally.count_alloc(new_bytes as u64) {
            return attend_to_new::<T>(new, new_bytes, tally);
        }
        new
    }
}

#[cfg(all(test, not(feature = "off")))]
mod tests {
    use std::alloc::System;
    use std::cell::Cell;
    use std::sync::atomic::AtomicU64;
    use std::sync::atomic::Ordering::Relaxed;

    use super::*;
    use crate::base::{TallyKind, register};
    use crate::meter::Meter;
    use crate::meter::tests::tallied;
    use crate::source::{ON_FAILURE, Source};

    /// All that has been heard of one thread.
    struct Heard {
        meter: Meter,
        failed_bytes: AtomicU64,
    }

    thread_local!(static HEARD: Cell<Option<&'static Heard>> = const { Cell::new(None) });

    register!(ON_FAILURE, |bytes| {
        HEARD
            .get()
            .inspect(|heard| _ = heard.failed_bytes.fetch_add(bytes, Relaxed));
    });

    struct Listener;

    impl Tallied for Listener {
        const KIND: TallyKind = TallyKind::Heap;

        fn source() -> Option<Source> {
            Some(Source(&HEARD.get()?.meter))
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
        let heard = &*Box::leak(Box::new(Heard {
            meter: tallied(),
            failed_bytes: AtomicU64::new(0),
        }));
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
                assert!(truth.abs_diff(heard.meter.level()) <= 32 * 1024);
                assert!(heard.meter.mark(true).sequence as i64 <= travelled / (30 * 1024));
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
        assert_eq!(heard.meter.level(), 100);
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
            (heard.failed_bytes.load(Relaxed), heard.meter.level()),
            (50_020, 0)
        );
    }

    #[test]
    fn the_profilers_own_blocks_are_counted_apart_and_leave_the_fast_path_open() {
        let heard = on_a_new_thread(|_| {
            // SAFETY: each block is freed once, with its latest size.
            unsafe {
                COUNTING.dealloc(COUNTING.alloc(layout(10)), layout(10));
                let own = internal();
                let block = COUNTING.realloc(COUNTING.alloc(layout(10)), layout(10), 50_000);
                assert_eq!(crate::base::own_bytes(), 50_000);
                COUNTING.dealloc(block, layout(50_000));
                assert_eq!(crate::base::own_bytes(), 0);
                drop(own);
            }
            assert_eq!(local::quick_heap(4095).unwrap().totals().allocated, 10);
            assert!(local::quick_heap(4096).is_none());
            assert!(
                !local::heap_is_counted(),
                "it is not this test's global allocator"
            );
        });
        assert_eq!(heard.meter.level(), 0);
    }
}
