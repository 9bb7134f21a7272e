//! What the profiler costs, as ratios to the bare operation in the same run.
//!
//! `cargo bench -p gpumemprof-tests --bench overhead`
//!
//! The candidates of a row take turns, in many short rounds, and each is given its median round.

use std::alloc::{GlobalAlloc, Layout, System};
use std::hint::black_box;
use std::sync::Barrier;
use std::time::Instant;

use gpumemprof::{Allocator, Profiler, profile_context};

#[global_allocator]
static COUNTING: Allocator = Allocator::system();

const ROUNDS: usize = 201;
const REPEATS: u32 = 20_000;

type Candidate<'a> = &'a (dyn Fn() + Sync);

/// Nanoseconds per repeat for each candidate, with `threads` threads running it at once, each
/// `depth` scopes deep.
fn race<const N: usize>(threads: usize, depth: usize, candidates: [Candidate<'_>; N]) -> [f64; N] {
    let together = Barrier::new(threads);
    let run = || {
        let mut scopes: Vec<_> = (0..depth)
            .map(|level| gpumemprof::profile_context(["even", "odd"][level % 2]))
            .collect();
        let mut times = [[0.0; ROUNDS]; N];
        for round in 0..ROUNDS {
            for (candidate, times) in candidates.iter().zip(&mut times) {
                together.wait();
                let started = Instant::now();
                candidate();
                times[round] = started.elapsed().as_nanos() as f64 / f64::from(REPEATS);
            }
        }
        while scopes.pop().is_some() {}
        times.map(|mut times| *times.select_nth_unstable_by(ROUNDS / 2, f64::total_cmp).1)
    };
    std::thread::scope(|scope| {
        let runners: Vec<_> = (0..threads).map(|_| scope.spawn(run)).collect();
        runners
            .into_iter()
            .map(|runner| runner.join().unwrap())
            .reduce(|a, b| std::array::from_fn(|at| a[at].max(b[at])))
            .unwrap()
    })
}

fn repeat(work: impl Fn(u32) + Sync) -> impl Fn() + Sync {
    move || (0..REPEATS).for_each(&work)
}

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

fn row(work: &str, ours: f64, bare: f64, comparison: &str) {
    println!(
        "{work:<44}{ours:>7.1} ns {bare:>7.1} ns {:>6.2}x {:>+7.1} ns  {comparison}",
        ours / bare,
        ours - bare
    );
}

fn main() {
    println!(
        "{:<44}{:>10} {:>10} {:>7} {:>10}  against",
        "", "profiled", "bare", "ratio", "extra"
    );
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
