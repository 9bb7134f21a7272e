//! Upper bounds on memory, for tests.

mod drive;
mod judge;
mod rerun;
mod runner;

pub use drive::block_on;
/// A test that fails when it uses more memory than its budget.
///
/// ```no_run
/// gpumemprof::install!();
///
/// #[gpumemprof::memory_test(peak = "64 MB", net = "0 B")]
/// fn a_step_is_small_and_keeps_nothing() {
///     std::hint::black_box(vec![0_u8; 1 << 20]);
/// }
/// # fn main() {}
/// ```
///
/// | Argument | Effect |
/// |---|---|
/// | `peak = "64 MB"` | The most that the test may hold at once, as [`parse_bytes`](crate::parse_bytes) reads it |
/// | `net = "0 B"` | The most that it may leave allocated |
/// | `space = "cuda:0"` | The [`Space`](crate::Space) that both apply to; `heap` by default |
/// | `warmup = 1` | Runs the body so many times first, unmeasured, for lazy initialisation |
/// | `threads = "all"` | Counts every thread, by running the test alone in a subprocess. The default, `"own"`, counts the test's thread or task and those [attached](crate::current). |
///
/// Use `threads = "all"` for thread pools that you cannot attach, and for a `net` budget on a test
/// that spawns threads or tasks, since starting one allocates on one thread and frees on another. Its
/// `net` is exact; its heap `peak` may be off by 64 KiB a thread. It waits up to two seconds before
/// and after the body for other threads to come to rest.
///
/// | Kind of test | Notes |
/// |---|---|
/// | `fn` | The attribute takes the place of `#[test]`. With `#[test]` above it, the test is listed twice. |
/// | `async fn` | Alone, it is polled on the test's thread. With `#[tokio::test]`, in either order, the runtime's start is not measured. |
/// | Returns `Result` or `ExitCode` | A body that fails is not judged. |
/// | `#[should_panic]` | A body that panics must also keep its budget. If it returns, a broken budget is a panic like any other, so give `expected`. |
///
/// # What cannot be checked
/// The test fails if a size cannot be read, or the space is unmeasured or only sampled: a lower
/// bound cannot show that a budget was kept. `space = "rss"` does not compile.
///
/// # Second runs
/// Where the first figure may not be the test's own, it runs again, alone in a subprocess, and that
/// run decides. Side effects then happen twice.
///
/// - A `watermark` space includes other tests' memory. `threads = "all"` saves the first run. The
///   CUDA context must outlive the test.
/// - `cargo test` gathers a test's output on that test's heap, so one that is over a heap budget runs
///   again uncaptured, unless `--nocapture` was given. After an expected panic the second run prints
///   no backtrace.
///
/// The subprocess is the test binary with libtest's arguments, which a custom harness must accept.
/// The test fails if the subprocess does not find it, or ends before it is judged.
pub use gpumemprof_macros::memory_test;
pub use runner::MemoryTest;

use crate::{Profiler, ScopeSummary};

/// Runs `work` and gives its value and the memory that it used.
///
/// ```
/// gpumemprof::install!();
///
/// fn main() {
///     let (data, scope) = gpumemprof::measure(|| vec![1_u8; 4096]);
///     let heap = scope.memory(gpumemprof::Space::HEAP).unwrap();
///     assert_eq!((data.len(), heap.peak_bytes, heap.net_bytes), (4096, 4096, 4096));
/// }
/// ```
///
/// It counts this thread and those [attached](crate::current), whether or not any profiler is
/// recording. Scopes around it include its memory. Scopes inside it that name no profiler are
/// counted in the result and get no rows elsewhere.
///
/// It never runs anything twice, so check the precision, and print outside the closure.
pub fn measure<T>(work: impl FnOnce() -> T) -> (T, ScopeSummary) {
    const NAME: &str = "measure";
    let profiler = Profiler::new();
    let value = {
        let _scope = profiler.profile_context(NAME);
        work()
    };
    let scope = profiler.get_summary().scope(&[NAME]);
    let unmeasured = || ScopeSummary::empty(vec![NAME.into()]);
    (value, scope.unwrap_or_else(unmeasured))
}
