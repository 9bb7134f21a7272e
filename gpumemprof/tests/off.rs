//! Feature `off`: the same program builds and runs, and nothing is measured.
//!
//! `cargo test -p gpumemprof --features off --test off`

use std::pin::pin;
use std::task::{Context, Poll, Waker};

use gpumemprof::prelude::*;
use gpumemprof::{Precision, Profiler, Space, profile_context, profile_function};
use gpumemprof_tests::Below;

gpumemprof::install!(allocator = Below);

#[profile_function]
async fn answer() -> u32 {
    async { 42 }.in_scope("inner").await
}

#[test]
fn annotations_do_nothing_and_the_chosen_allocator_stays() {
    let (before, i) = (Below::requests(), 7);
    let boxed = profile_context!("batch_{i}", {
        let _attached = gpumemprof::current().attach();
        Space::custom("arena").record_alloc(1, 100);
        assert_eq!(
            pin!(answer()).poll(&mut Context::from_waker(Waker::noop())),
            Poll::Ready(42)
        );
        std::hint::black_box(Box::new(i))
    });
    // The box, and the name of the space.
    assert_eq!((*boxed, Below::requests() - before), (7, 2));
}

#[test]
fn a_summary_says_why_it_is_empty() {
    let profiler = Profiler::new();
    profile_context!(profiler, "work", {});
    let summary = profiler.get_summary();
    assert_eq!(
        (summary.scopes().len(), summary.peak_memory_mb()),
        (0, None)
    );
    let heap = summary.space(Space::HEAP).unwrap();
    assert_eq!(heap.precision, Precision::Unavailable);
    assert!(heap.reason.as_ref().unwrap().contains("`off`"));
}

#[gpumemprof::memory_test(peak = "1 TB")]
#[should_panic(expected = "heap was not measured\n  gpumemprof was built with its `off` feature")]
fn a_budget_fails() {}

#[gpumemprof::memory_test(net = "1 TB", space = "cache", threads = "all")]
#[should_panic(expected = "cache was not measured\n  gpumemprof was built with its `off` feature")]
async fn a_budget_fails_in_a_subprocess_too() {}

#[test]
fn measure_gives_the_value_and_no_figure() {
    let (value, scope) = gpumemprof::measure(|| vec![7; 100]);
    assert_eq!((value.len(), scope.memory(Space::HEAP)), (100, None));
}

#[test]
fn a_watchdog_starts_and_never_fires() {
    let (alerts, received) = std::sync::mpsc::channel();
    let builder = gpumemprof::Watchdog::on_space(Space::RSS, 1);
    let watchdog = builder
        .on_warning(move |alert| alerts.send(*alert).unwrap())
        .start()
        .unwrap();
    watchdog.check();
    assert_eq!(received.try_recv().ok(), None);
}

#[test]
fn a_profiled_model_runs_unrecorded_and_can_still_be_weighed() {
    #[derive(gpumemprof::Profiled)]
    struct Net {
        weights: Vec<f32>,
    }

    let (profiler, weights) = (Profiler::new(), vec![1.0; 8]);
    let net = Net { weights }.profiled().with_profiler(&profiler);
    assert_eq!(net.call(|net| net.weights.len()), 8);
    assert!(profiler.get_summary().scopes().is_empty());
    assert_eq!(net.footprint().measured_bytes(), 32);
}

#[test]
fn the_toolbox_measures_nothing_and_still_retries() {
    #[gpumemprof::timed]
    #[gpumemprof::cleanup_on_oom]
    fn fails(attempts: &mut u32) -> std::io::Result<()> {
        *attempts += 1;
        Err(std::io::ErrorKind::OutOfMemory.into())
    }

    let (context, mut attempts) = (gpumemprof::MemoryContext::default(), 0);
    assert!(fails(&mut attempts).is_err());
    assert_eq!(attempts, 2);
    assert_eq!(gpumemprof::AccumulatingTimer::global().report().rows, []);
    let summary = context.finish();
    assert_eq!(summary.peak_memory, None);
    assert!(summary.note.unwrap().contains("`off`"));
}
