//! Timing candidates against each other. They take turns, in many short rounds, and each is given
//! its median round.

use std::sync::Barrier;
use std::time::Instant;

const ROUNDS: usize = 201;
const REPEATS: u32 = 20_000;

/// Something to time, which repeats its work.
pub type Candidate<'a> = &'a (dyn Fn() + Sync);

/// Nanoseconds per repeat for each candidate, with `threads` threads running it at once, each
/// `depth` scopes deep.
pub fn race<const N: usize>(
    threads: usize,
    depth: usize,
    candidates: [Candidate<'_>; N],
) -> [f64; N] {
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

/// A candidate that does `work` again and again.
pub fn repeat(work: impl Fn(u32) + Sync) -> impl Fn() + Sync {
    move || (0..REPEATS).for_each(&work)
}

/// Prints one result.
pub fn row(work: &str, ours: f64, bare: f64, comparison: &str) {
    println!(
        "{work:<44}{ours:>7.1} ns {bare:>7.1} ns {:>6.2}x {:>+7.1} ns  {comparison}",
        ours / bare,
        ours - bare
    );
}

/// Prints the headings of the results.
pub fn headings() {
    println!(
        "{:<44}{:>10} {:>10} {:>7} {:>10}  against",
        "", "profiled", "bare", "ratio", "extra"
    );
}
