//! Memory that the profiler has to itself.
//!
//! It serves any internal allocation that the program's allocator refuses, so none aborts the
//! program. And it serves first the work that must not call that allocator at all: the background
//! thread's, for which glibc would map an arena of 64 MB, and the last report, which may be written
//! while a stopped thread holds the allocator's lock.

use std::alloc::{GlobalAlloc, Layout};
use std::cell::{Cell, UnsafeCell};
use std::ptr::null_mut;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize};

use dlmalloc::Dlmalloc;

use super::allocator_calls::AllocatorCall;
use super::system::KeepErrno;
use super::{Lock, fork, marks, scratch};

/// Address space only, until it is used.
const BYTES: usize = 8 << 20;
/// Beyond this it is only for what has nowhere else to go, and the profiler starts nothing new.
const LOW_BYTES: usize = BYTES / 8 * 5;

#[repr(align(4096))]
struct Region(UnsafeCell<[u8; BYTES]>);

// SAFETY: it is reached only through the blocks that the heap gives out.
unsafe impl Sync for Region {}

static REGION: Region = Region(UnsafeCell::new([0; BYTES]));
static HEAP: Lock<Dlmalloc<Pages>> = Lock::new(Dlmalloc::new_with_allocator(
    // SAFETY: nothing else reaches the region.
    unsafe { Pages::new(REGION.0.get().cast(), BYTES) },
));
static USED: AtomicUsize = AtomicUsize::new(0);
static IS_ENDING: AtomicBool = AtomicBool::new(false);
static WAS_REFUSED: AtomicBool = AtomicBool::new(false);
/// The allocator's blocks that were freed apart from it. The list itself is in the reserve.
static TO_FREE: Lock<Vec<(usize, Layout)>> = Lock::new(Vec::new());

fork::keep!(Reserve, TO_FREE, HEAP);

thread_local!(static IS_PREFERRED: Cell<bool> = const { Cell::new(false) });

/// Hands out a region from its start.
pub(super) struct Pages {
    start: AtomicPtr<u8>,
    bytes: usize,
    used: AtomicUsize,
}

impl Pages {
    /// # Safety
    /// The region is whole pages of zeros, which nothing else uses while this lives.
    pub const unsafe fn new(start: *mut u8, bytes: usize) -> Self {
        Self {
            start: AtomicPtr::new(start),
            bytes,
            used: AtomicUsize::new(0),
        }
    }
}

// SAFETY: each part of the region is given out once, and none is taken back.
unsafe impl dlmalloc::Allocator for Pages {
    fn alloc(&self, bytes: usize) -> (*mut u8, usize, u32) {
        let used = self.used.load(Relaxed);
        if bytes > self.bytes - used {
            return (null_mut(), 0, 0);
        }
        self.used.store(used + bytes, Relaxed);
        (self.start.load(Relaxed).wrapping_add(used), bytes, 0)
    }

    fn remap(&self, _: *mut u8, _: usize, _: usize, _: bool) -> *mut u8 {
        null_mut()
    }

    fn free_part(&self, _: *mut u8, _: usize, _: usize) -> bool {
        false
    }

    fn free(&self, _: *mut u8, _: usize) -> bool {
        false
    }

    fn can_release_part(&self, _: u32) -> bool {
        false
    }

    fn allocates_zeros(&self) -> bool {
        true
    }

    fn page_size(&self) -> usize {
        align_of::<Region>()
    }
}

/// Has the reserve serve this thread's internal allocations first, or no longer. Returns what held before.
pub(crate) fn prefer(is_preferred: bool) -> bool {
    IS_PREFERRED.replace(is_preferred)
}

/// Says that the process is ending with the allocator's lock perhaps held for good: by a thread that
/// a fatal signal has stopped, or that has called `exit` from a handler.
pub(crate) fn avoid_allocator() {
    IS_ENDING.store(true, Relaxed);
}

pub(crate) fn is_allocator_avoided() -> bool {
    IS_ENDING.load(Relaxed)
}

#[inline(always)]
pub(crate) fn owns(block: *mut u8) -> bool {
    block.addr().wrapping_sub(REGION.0.get().addr()) < BYTES
}

#[cfg(has_unwinder)]
pub(crate) fn addresses() -> std::ops::Range<usize> {
    REGION.0.get().addr()..REGION.0.get().addr() + BYTES
}

pub(crate) fn used_bytes() -> u64 {
    USED.load(Relaxed) as u64
}

/// Whether the program's allocator has ever refused the profiler.
pub(crate) fn was_needed() -> bool {
    WAS_REFUSED.load(Relaxed)
}

/// Whether the profiler must make do with what it has.
#[inline]
pub(crate) fn is_low() -> bool {
    USED.load(Relaxed) > LOW_BYTES
}

/// Whether work that needs so much can be begun. Call it as internal work.
pub(crate) fn has_room_for(bytes: usize) -> bool {
    USED.load(Relaxed).saturating_add(bytes) <= LOW_BYTES
        || Vec::<u8>::new().try_reserve_exact(bytes.max(BYTES)).is_ok()
}

fn take(layout: Layout, most_bytes: usize) -> Option<*mut u8> {
    // A torn child may have the lock held for ever.
    if fork::is_torn() || USED.load(Relaxed).saturating_add(layout.size()) > most_bytes {
        return None;
    }
    // SAFETY: a layout's alignment is a power of two.
    let block = unsafe { HEAP.lock().malloc(layout.size(), layout.align()) };
    (!block.is_null()).then(|| {
        USED.fetch_add(layout.size(), Relaxed);
        // It may be handed to the program, whose frees must then notice it.
        marks::add(block.addr());
        block
    })
}

/// Serves an internal allocation, from `inner` or from the reserve.
///
/// # Safety
/// As for `GlobalAlloc::alloc`.
pub(crate) unsafe fn alloc(inner: &impl GlobalAlloc, layout: Layout) -> *mut u8 {
    /// Tables that can do without growing must not take the last of it.
    const LARGE_BYTES: usize = 64 << 10;
    if let Some(block) = scratch::alloc(layout) {
        return block;
    }
    let _errno = KeepErrno::new();
    let call = AllocatorCall::begin();
    if IS_PREFERRED.get() || call.is_none() {
        if let Some(block) = take(layout, LOW_BYTES) {
            return block;
        }
    } else if let Some((block, layout)) = TO_FREE.try_lock().and_then(|mut blocks| blocks.pop()) {
        // SAFETY: `dealloc` was given it for this allocator, as there is one that counts.
        unsafe { inner.dealloc(std::ptr::with_exposed_provenance_mut(block), layout) };
    }
    // SAFETY: the caller keeps the same contract.
    let block = unsafe { inner.alloc(layout) };
    if !block.is_null() {
        return block;
    }
    WAS_REFUSED.store(true, Relaxed);
    take(
        layout,
        if layout.size() > LARGE_BYTES {
            BYTES / 8 * 7
        } else {
            BYTES
        },
    )
    .unwrap_or(block)
}

/// Frees a block of the reserve's, or any in internal work.
///
/// # Safety
/// As for `GlobalAlloc::dealloc`, of a block from `inner` or from [`alloc`].
pub(crate) unsafe fn dealloc(inner: &impl GlobalAlloc, block: *mut u8, layout: Layout) {
    /// So few that a thread which frees without end does not keep them.
    const MOST_TO_FREE: usize = 256;
    if owns(block) {
        if !fork::is_torn() {
            marks::remove(block.addr());
            // SAFETY: the heap gave it out with this layout.
            unsafe { HEAP.lock().free(block, layout.size(), layout.align()) };
            USED.fetch_sub(layout.size(), Relaxed);
        }
        return;
    }
    // SAFETY: the caller keeps the same contract.
    let was_scratch = unsafe { scratch::dealloc(block, layout) }.is_some();
    if was_scratch || IS_PREFERRED.get() && is_allocator_avoided() {
        return;
    }
    if IS_PREFERRED.get()
        && layout.size() <= BYTES / MOST_TO_FREE
        && let Some(mut blocks) = TO_FREE.try_lock()
        && blocks.len() < MOST_TO_FREE
        && blocks.try_reserve(1).is_ok()
    {
        return blocks.push((block.expose_provenance(), layout));
    }
    let _errno = KeepErrno::new();
    if let Some(_call) = AllocatorCall::begin() {
        // SAFETY: the caller keeps the same contract.
        unsafe { inner.dealloc(block, layout) }
    }
}
