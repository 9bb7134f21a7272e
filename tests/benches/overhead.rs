//! What the profiler costs, as ratios to the bare operation in the same run.
//!
//! `cargo bench -p gpumemprof-tests --bench overhead`

use std::alloc::{GlobalAlloc, Layout, System};
use std::hint::black_box;
use std::time::Instant;

use gpumemprof::{Allocator, Profiler, profile_context};
use gpumemprof_tests::race::{Candidate, headings, race, repeat, row};

#[global_allocator]
static COUNTING: Allocator = Allocator::system();

/// Calls through functions that cannot be inlined, as Rust calls its global allocator.
fn pairs<A: GlobalAlloc + Sync>(allocator: &'static A, bytes: usize) -> impl Fn() + Sync {
    #[inline(never)]
    unsafe fn alloc<A: GlobalAlloc>(allocator: &A, layout: Layout) -> *mut u8 {
        // SAFETY: the caller keeps the contract.
        unsafe { allocator.alloc(layout) }
    }
    #[inline(never)]
    unsafe fn dealloc<A: GlobalAlloc>(allocator: &A, block: *mut u8, layout: Layout) {
        // SAFETY: the caller keeps the contract.
        unsafe { allocator.dealloc(block, layout) }
    }
    let layout = Layout::from_size_align(bytes, 8).unwrap();
    // SAFETY: the size is not zero, and the block is freed as it was allocated.
    repeat(move |_| unsafe {
        let layout = black_box(layout);
        dealloc(allocator, black_box(alloc(allocator, layout)), layout);
    })
}

fn main() {
    headings();
    for (bytes, threads) in [(64, 1), (64, 2), (16_384, 1), (16_384, 2)] {
        let [ours, bare] = race(
            threads,
            1,
            [&pairs(&COUNTING, bytes), &pairs(&System, bytes)],
        );
        row(
            &format!("allocate and free {bytes} B, {threads} thread(s)"),
            ours,
            bare,
            "the system allocator",
        );
    }

    let clock = repeat(|_| {
        black_box([Instant::now(), Instant::now()]);
    });
    let fixed = repeat(|_| profile_context!("scope", {}));
    let formatted = repeat(|i| profile_context!("batch_{i}", {}));
    let stopped = Profiler::builder().enabled(false).build();
    let disabled = repeat(|_| profile_context!(black_box(&stopped), "scope", {}));
    for (work, threads, depth, scope) in [
        ("empty scope", 1, 1, &fixed as Candidate<'_>),
        ("empty scope, 2 threads", 2, 1, &fixed),
        ("empty scope at depth 100", 1, 100, &fixed),
        ("empty scope named batch_{i}", 1, 1, &formatted),
        ("empty scope, profiler stopped", 1, 1, &disabled),
    ] {
        let [ours, bare] = race(threads, depth, [scope, &clock]);
        row(work, ours, bare, "two clock reads");
    }
}
