//! The real model's heap figures against a counter that sits beneath the profiler's allocator.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use candle_core::Device;
use gpumemprof::{Allocator, Profiler, Space};
use gpumemprof_examples::encoder::{BATCHES, SentenceEncoder, load_parts};
use gpumemprof_tests::Child;

use crate::common::{model, weight_bytes};

#[global_allocator]
static ALLOCATOR: Allocator<Counter> = Allocator::new(Counter);

#[derive(Clone, Copy, Debug, PartialEq)]
struct Tally {
    peak: i64,
    net: i64,
    allocated: u64,
    freed: u64,
    allocations: u64,
}

const ZERO: Tally = Tally {
    peak: 0,
    net: 0,
    allocated: 0,
    freed: 0,
    allocations: 0,
};

thread_local! {
    // Per thread, as a scope's own figures are: rayon's workers and other tests stay out of both.
    static TALLY: Cell<Tally> = const { Cell::new(ZERO) };
    static SET_ASIDE: Cell<usize> = const { Cell::new(0) };
}

fn count(allocated: usize, freed: usize) {
    // The profiler's tables grow now and then, and pass through here too.
    if gpumemprof::__private::is_internal() {
        return SET_ASIDE.set(SET_ASIDE.get() + allocated);
    }
    let mut tally = TALLY.get();
    tally.net += allocated as i64 - freed as i64;
    tally.peak = tally.peak.max(tally.net);
    tally.allocated += allocated as u64;
    tally.freed += freed as u64;
    tally.allocations += u64::from(allocated > 0);
    TALLY.set(tally);
}

struct Counter;

// SAFETY: every call goes to `System` unchanged.
unsafe impl GlobalAlloc for Counter {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        count(layout.size(), 0);
        // SAFETY: the caller's contract is `System`'s.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        count(0, layout.size());
        // SAFETY: the caller's contract is `System`'s.
        unsafe { System.dealloc(block, layout) }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        count(size, layout.size());
        // SAFETY: the caller's contract is `System`'s.
        unsafe { System.realloc(block, layout, size) }
    }
}

/// Checks the profiler's figures for `work` against the counter's, and returns them.
///
/// `warm_up` goes through the same scopes first, so that the profiler has made its rows.
/// It must not peak higher than `work`.
fn agreed<T>(
    most_set_aside: usize,
    warm_up: impl FnOnce() -> T,
    work: impl FnOnce() -> T,
) -> Tally {
    let profiler = Profiler::new();
    let figures = || {
        let scope = profiler.get_summary().scope(&["work"]).unwrap();
        scope.memory(Space::HEAP).unwrap()
    };
    drop({
        let _scope = profiler.profile_context("work");
        warm_up()
    });
    let before = figures();

    let scope = profiler.profile_context("work");
    TALLY.set(ZERO);
    SET_ASIDE.set(0);
    let _result = work();
    let counted = TALLY.get();
    assert!(
        SET_ASIDE.get() < most_set_aside,
        "{} bytes are said to be the profiler's own",
        SET_ASIDE.get()
    );
    drop(scope);

    let after = figures();
    let profiled = Tally {
        peak: after.peak_bytes as i64,
        net: after.net_bytes - before.net_bytes,
        allocated: after.allocated_bytes.unwrap() - before.allocated_bytes.unwrap(),
        freed: after.freed_bytes.unwrap() - before.freed_bytes.unwrap(),
        allocations: after.allocations.unwrap() - before.allocations.unwrap(),
    };
    assert_eq!(profiled, counted);
    counted
}

#[test]
fn the_real_model_agrees_with_an_independent_counter_to_the_byte() {
    // The table of stacks may double at any moment.
    for (stacks, most_set_aside) in [("off", 128 << 10), ("on", 1 << 20)] {
        Child::new()
            .env("GPUMEMPROF_STACKS", stacks)
            .run(|| compare(most_set_aside));
    }
}

fn compare(most_set_aside: usize) {
    let load = || load_parts(model(), &Device::Cpu).unwrap();
    // The libraries' one-off allocations happen here, and so raise no warm-up's peak.
    let encoder = SentenceEncoder::load(model(), &Device::Cpu).unwrap();
    let embed = |sentences| encoder.embed(sentences).unwrap();
    embed(&["Hi"]);

    let loading = agreed(most_set_aside, load, load);
    assert!(loading.net > weight_bytes(), "{loading:?}");

    let inference = agreed(most_set_aside, || embed(&["Hi"]), || embed(&BATCHES[0]));
    // The widest activation: 2 sentences of 8 tokens, 1,536 floats each.
    assert!(inference.peak > 2 * 8 * 1536 * 4, "{inference:?}");
}
