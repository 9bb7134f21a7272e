//! The cases under the profiler, on an allocator that can refuse it.

mod cases;
mod mix;

use std::alloc::{GlobalAlloc, Layout, System};
use std::ffi::CStr;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

const IS_PROFILED: bool = true;

/// Refuses the profiler's own requests whose numbers are in `REFUSE`, which is `FIRST..END`.
struct Refusing;

fn refused() -> Option<std::ops::Range<u64>> {
    // SAFETY: the name is terminated, and nothing sets the variable.
    let range = unsafe { CStr::from_ptr(libc::getenv(c"REFUSE".as_ptr()).as_ref()?) };
    let (first, end) = range.to_str().ok()?.split_once("..")?;
    Some(first.parse().ok()?..end.parse().unwrap_or(u64::MAX))
}

// SAFETY: the system's allocator serves every call that succeeds.
unsafe impl GlobalAlloc for Refusing {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        static OWN_REQUESTS: AtomicU64 = AtomicU64::new(0);
        let is_stalled = || gpumemprof::__private::is_internal() && cases::IS_STALLED.load(Relaxed);
        let count_down = |left: u64| left.checked_sub(1);
        while is_stalled()
            && cases::BEFORE_STALL
                .fetch_update(Relaxed, Relaxed, count_down)
                .is_err()
        {
            std::thread::sleep(std::time::Duration::from_millis(1));
        }
        if gpumemprof::__private::is_internal()
            && refused().is_some_and(|range| range.contains(&OWN_REQUESTS.fetch_add(1, Relaxed)))
        {
            return std::ptr::null_mut();
        }
        cases::pass_the_allocators_lock(layout.size());
        // SAFETY: the caller keeps the same contract.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller keeps the same contract.
        unsafe { System.dealloc(block, layout) }
    }
}

#[gpumemprof::main(allocator = Refusing)]
fn main() {
    cases::run();
}
