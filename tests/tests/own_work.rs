//! What the profiler itself asks of the allocator.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use gpumemprof::{Space, profile_context};
use gpumemprof_tests::{MB, block, figures, isolated};

thread_local!(static REQUESTS: Cell<u64> = const { Cell::new(0) });

/// Lies under the profiler, and so sees its requests as well as the program's.
struct Below;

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

gpumemprof::install!(allocator = Below);

#[test]
fn a_scope_with_a_fixed_name_allocates_nothing_after_its_first_call() {
    isolated(|| {
        let step = || {
            profile_context!("step", {
                profile_context!("left", { drop(block(64)) });
                profile_context!("right", { drop(block(128)) });
            });
        };
        // A row's first sample of RSS, which is not exact, takes room too.
        let sampled = || drop(gpumemprof::get_summary());
        profile_context!("step", {
            profile_context!("left", { (sampled(), sampled()) });
            profile_context!("right", { (sampled(), sampled()) });
        });
        let before = REQUESTS.get();
        (0..50_000).for_each(|_| step());
        assert_eq!(REQUESTS.get() - before, 100_000);
    });
}

#[test]
fn calls_under_two_profilers_share_their_owner() {
    isolated(|| {
        let (inner, mut kept) = (gpumemprof::Profiler::new(), Vec::with_capacity(20_000));
        let _outer = profile_context("outer");
        (0..20_000).for_each(|_| profile_context!(inner, "inner", { kept.push(block(4096)) }));
        let summary = inner.get_summary();
        assert_eq!(
            figures(&summary, &["inner"], Space::HEAP).net_bytes,
            20_000 * 4096
        );
        // The table of blocks takes 0.8 MB, and a holder for each would take 4 MB more.
        assert!(
            summary.profiler_bytes().unwrap() < 3 * MB / 2,
            "{:?}",
            summary.profiler_bytes()
        );
    });
}
