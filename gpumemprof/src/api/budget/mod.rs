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
/// It takes the place of `#[test]`, on an `async fn` too, and stacks with `#[tokio::test]` in either
/// order. A budget on a space that is unmeasured or only sampled fails.
///
/// The test runs a second time, alone in a subprocess, where the first figure may not be its own:
/// in a `watermark` space, or over a heap budget while the harness captures its output.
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
