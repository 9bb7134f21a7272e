//! `gpumemprof::measure`.

use std::panic::catch_unwind;
use std::sync::Barrier;
use std::thread;

use gpumemprof::{Profiler, Space, measure, profile_context};
use gpumemprof_tests::{KB, MB, block, figures, isolated};

fn heap(work: impl FnOnce()) -> (u64, i64) {
    let memory = measure(work).1.memory(Space::HEAP).unwrap();
    (memory.peak_bytes, memory.net_bytes)
}

#[test]
fn it_gives_the_value_and_exact_figures() {
    let (kept, scope) = measure(|| {
        profile_context!("inner", { drop(block(3 * MB)) });
        block(100)
    });
    let memory = scope.memory(Space::HEAP).unwrap();
    assert_eq!((kept.capacity(), scope.calls), (100, 1));
    assert_eq!(
        (memory.peak_bytes, memory.net_bytes, memory.allocations),
        (3 * MB, 100, Some(2))
    );
    assert_eq!(scope.memory(Space::cuda(0)), None);
    assert_eq!(heap(|| ()), (0, 0));
}

#[test]
fn threads_that_measure_at_once_see_only_their_own() {
    let all_hold_theirs = &Barrier::new(4);
    thread::scope(|threads| {
        for size in (1..=4).map(|n| n * MB) {
            threads.spawn(move || {
                let seen = heap(|| {
                    let _held = block(size);
                    all_hold_theirs.wait();
                });
                assert_eq!(seen, (size, 0));
            });
        }
    });
}

#[test]
fn an_attached_thread_counts_and_another_does_not() {
    let (peak, _) = heap(|| {
        thread::spawn(|| drop(block(8 * MB))).join().unwrap();
        let attached = gpumemprof::current().wrap(|| drop(block(MB)));
        thread::spawn(attached).join().unwrap();
    });
    assert!((MB..MB + 64 * KB).contains(&peak), "{peak}");
}

#[test]
fn it_nests_and_leaves_an_outer_scope_whole() {
    let profiler = Profiler::new();
    profile_context!(profiler, "outer", {
        let outer = heap(|| assert_eq!(heap(|| drop(block(MB))), (MB, 0)));
        assert_eq!(outer, (MB, 0));
    });
    let outer = figures(&profiler.get_summary(), &["outer"], Space::HEAP);
    assert_eq!((outer.peak_bytes, outer.net_bytes), (MB, 0));
}

#[test]
fn it_works_with_the_global_profiler_stopped_and_after_a_panic() {
    isolated(|| {
        gpumemprof::global().stop();
        assert!(catch_unwind(|| measure(|| panic!("on purpose"))).is_err());
        assert_eq!(heap(|| drop(block(KB))), (KB, 0));
        assert_eq!(gpumemprof::get_summary().scopes(), []);
    });
}
