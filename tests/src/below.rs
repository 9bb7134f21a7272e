//! An inner allocator that counts what it is asked for, apart from the profiler.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

thread_local!(static REQUESTS: Cell<u64> = const { Cell::new(0) });

/// Lies under the profiler, and so sees its requests as well as the program's.
pub struct Below;

impl Below {
    /// How many blocks this thread has asked for.
    pub fn requests() -> u64 {
        REQUESTS.get()
    }
}

// SAFETY: every call goes to the system's allocator unchanged.
unsafe impl GlobalAlloc for Below {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        REQUESTS.set(REQUESTS.get() + 1);
        // SAFETY: the caller keeps the same contract.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller keeps the same contract.
        unsafe { System.dealloc(block, layout) }
    }
}
