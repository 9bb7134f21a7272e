//! Async scopes.

use std::pin::pin;

use gpumemprof::prelude::*;
use gpumemprof::{Profiler, profile_context, profile_function};
use gpumemprof_tests::{KB, MB, block, poll_once, yield_once};

use crate::{assert_near, heap, paths, profile};

async fn hold(bytes: u64) {
    let _first = block(bytes / 2);
    yield_once().await;
    let _second = block(bytes / 2);
    yield_once().await;
}

#[test]
fn interleaved_tasks_each_have_their_own_peak() {
    let summary = profile(|profiler| {
        let _executor = profiler.profile_context("executor");
        let (mut small, mut large) = (
            pin!(hold(8 * MB).in_scope("small")),
            pin!(hold(64 * MB).in_scope("large")),
        );
        while poll_once(small.as_mut()).is_pending() | poll_once(large.as_mut()).is_pending() {
            drop(block(MB));
        }
    });
    for (name, bytes) in [("small", 8 * MB), ("large", 64 * MB)] {
        let memory = heap(&summary, &["executor", name]);
        assert_eq!(
            (memory.peak_bytes, memory.allocated_bytes, memory.net_bytes),
            (bytes, Some(bytes), 0)
        );
        assert_eq!(summary.scope(&["executor", name]).unwrap().calls, 1);
    }
    let executor = heap(&summary, &["executor"]);
    assert_eq!(
        (executor.peak_bytes, executor.allocated_bytes),
        (73 * MB, Some(74 * MB))
    );
}

#[test]
fn a_task_keeps_its_parent_and_its_level_across_threads() {
    let summary = profile(|profiler| {
        let task = async {
            hold(8 * MB).in_scope("inner").await;
            profile_context!("after", { drop(block(MB)) });
        };
        let mut task = pin!(task.in_scope("task"));
        profile_context!(profiler, "first", {
            assert!(poll_once(task.as_mut()).is_pending())
        });
        std::thread::scope(|scope| {
            drop(scope.spawn(|| while poll_once(task.as_mut()).is_pending() {}))
        });
    });
    assert_eq!(
        paths(&summary),
        [
            "first",
            "first/task",
            "first/task/inner",
            "first/task/after"
        ]
    );
    let memory = heap(&summary, &["first", "task"]);
    assert_eq!(
        (memory.peak_bytes, memory.allocated_bytes),
        (8 * MB, Some(9 * MB))
    );
}

#[test]
fn a_cancelled_future_frees_inside_its_scope_and_is_open_until_then() {
    let profiler = Profiler::new();
    let mut task = Box::pin(hold(8 * MB).in_scope("task"));
    profile_context!(profiler, "start", {
        assert!(poll_once(task.as_mut()).is_pending());
        drop(hold(MB).in_scope("never polled"));
    });
    let suspended = profiler.get_summary().scope(&["start", "task"]).unwrap();
    assert_eq!((suspended.calls, suspended.open_calls), (0, 1));
    drop(task);
    let summary = profiler.get_summary();
    assert_eq!(paths(&summary), ["start", "start/task"]);
    let (row, memory) = (
        summary.scope(&["start", "task"]).unwrap(),
        heap(&summary, &["start", "task"]),
    );
    assert_eq!(
        (
            row.calls,
            row.open_calls,
            memory.peak_bytes,
            memory.net_bytes
        ),
        (1, 0, 4 * MB, 0)
    );
}

#[test]
fn a_suspended_task_survives_a_reset() {
    let profiler = Profiler::new();
    let mut task = pin!(hold(8 * MB).in_scope("task"));
    profile_context!(profiler, "start", {
        assert!(poll_once(task.as_mut()).is_pending())
    });
    profiler.reset();
    assert!(poll_once(task.as_mut()).is_pending());
    assert_eq!(
        profiler
            .get_summary()
            .scope(&["start", "task"])
            .unwrap()
            .open_calls,
        1
    );
    assert!(poll_once(task.as_mut()).is_ready());
    let summary = profiler.get_summary();
    assert_eq!(heap(&summary, &["start", "task"]).peak_bytes, 8 * MB);
    assert_eq!(summary.scope(&["start", "task"]).unwrap().open_calls, 0);
}

#[test]
fn a_panicking_task_is_closed() {
    let profiler = Profiler::new();
    let task = async {
        yield_once().await;
        std::panic::resume_unwind(Box::new(()));
    };
    let mut task = Box::pin(task.in_scope("task"));
    profile_context!(profiler, "start", {
        assert!(poll_once(task.as_mut()).is_pending())
    });
    assert!(
        std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| poll_once(task.as_mut())))
            .is_err()
    );
    drop(task);
    let row = profiler.get_summary().scope(&["start", "task"]).unwrap();
    assert_eq!((row.calls, row.open_calls), (1, 0));
}

#[test]
fn tokio_tasks_and_blocking_work_reach_their_scopes() {
    #[profile_function(profiler = profiler)]
    async fn request(profiler: Profiler) {
        hold(2 * MB).in_scope("own").await;
        let parent = gpumemprof::current();
        tokio::task::spawn_blocking(
            parent.wrap(|| profile_context!("blocking", { drop(block(8 * MB)) })),
        )
        .await
        .unwrap();
        tokio::spawn(parent.wrap_future(hold(4 * MB).in_scope("spawned")))
            .await
            .unwrap();
    }
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(3)
        .build()
        .unwrap();
    let summary = profile(|profiler| {
        let requests: Vec<_> = (0..200)
            .map(|_| runtime.spawn(request(profiler.clone())))
            .collect();
        requests
            .into_iter()
            .for_each(|request| runtime.block_on(request).unwrap());
    });
    for (name, bytes) in [("own", 2 * MB), ("blocking", 8 * MB), ("spawned", 4 * MB)] {
        assert_eq!(summary.scope(&["request", name]).unwrap().calls, 200);
        assert_near(heap(&summary, &["request", name]).peak_bytes, bytes, KB);
    }
    assert_near(heap(&summary, &["request"]).peak_bytes, 8 * MB, 64 * KB);
    assert_near(
        heap(&summary, &["request"]).allocated_bytes.unwrap(),
        200 * 14 * MB,
        MB,
    );
}

#[test]
fn a_task_that_leaves_the_call_of_its_namesake_keeps_its_sums() {
    let summary = profile(|profiler| {
        let mut task = pin!(hold(8 * MB).in_scope("crawl"));
        profile_context!(profiler, "crawl", {
            assert!(poll_once(task.as_mut()).is_pending())
        });
        while poll_once(task.as_mut()).is_pending() {}
    });
    let memory = heap(&summary, &["crawl"]);
    assert_eq!(
        (memory.peak_bytes, memory.allocated_bytes, memory.net_bytes),
        (8 * MB, Some(8 * MB), 0)
    );
}

#[test]
fn a_recursive_task_counts_its_own_work_under_an_attachment() {
    let summary = profile(|profiler| {
        let elsewhere = profile_context!(profiler, "elsewhere", { gpumemprof::current() });
        let _outer = profiler.profile_context("walk");
        let work = async {
            yield_once().await;
            drop(block(5000));
        };
        let mut inner = pin!(work.in_scope("walk"));
        assert!(poll_once(inner.as_mut()).is_pending());
        let _attached = elsewhere.attach();
        assert!(poll_once(inner).is_ready());
    });
    assert_eq!(heap(&summary, &["walk"]).allocated_bytes, Some(5000));
}
