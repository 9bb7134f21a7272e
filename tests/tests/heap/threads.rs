//! Several threads, attached and not.

use std::sync::{Barrier, mpsc};
use std::thread;

use gpumemprof::{Profiler, Space, Summary, profile_context};
use gpumemprof_tests::{KB, MB, block, isolated};

use crate::{assert_near, heap, named, paths, profile};

fn live(summary: &Summary) -> u64 {
    summary.space(Space::HEAP).unwrap().live_bytes.unwrap()
}

#[test]
fn two_threads_at_once_each_have_their_own_peak() {
    let both_hold = Barrier::new(2);
    let summary = profile(|profiler| {
        thread::scope(|scope| {
            for (name, bytes) in [("small", 8 * MB), ("large", 64 * MB)] {
                let both_hold = &both_hold;
                scope.spawn(move || {
                    let _scope = profiler.profile_context(name);
                    let _held = block(bytes);
                    both_hold.wait();
                });
            }
        });
    });
    assert_eq!(heap(&summary, &["small"]).peak_bytes, 8 * MB);
    assert_eq!(heap(&summary, &["large"]).peak_bytes, 64 * MB);
}

#[test]
fn an_unattached_worker_shows_as_process_rise_and_is_pointed_out() {
    isolated(|| {
        profile_context!("outer", {
            profile_context!("wait", {
                thread::spawn(|| drop(block(64 * MB))).join().unwrap()
            });
        });
        let summary = gpumemprof::get_summary();
        let memory = heap(&summary, &["outer", "wait"]);
        assert!(memory.peak_bytes < 4 * KB);
        assert_near(memory.process_rise_bytes, 64 * MB, 128 * KB);
        assert_eq!(named(&summary, "unattached"), ["outer/wait"]);
        assert_eq!(summary.findings().len(), 1, "{summary}");
        assert!(summary.to_string().contains("all threads"));
    });
}

#[test]
fn another_threads_own_scope_is_not_called_unattached() {
    isolated(|| {
        profile_context!("wait", {
            thread::spawn(|| profile_context!("work", { drop(block(64 * MB)) }))
                .join()
                .unwrap()
        });
        assert_eq!(named(&gpumemprof::get_summary(), "unattached"), [""; 0]);
    });
}

#[test]
fn attached_workers_add_up_in_every_enclosing_scope() {
    let all_hold = Barrier::new(4);
    let summary = profile(|profiler| {
        let _outer = profiler.profile_context("outer");
        let _inner = profiler.profile_context("inner");
        let parent = gpumemprof::current();
        thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(parent.wrap(|| {
                    let _held = profile_context!("work", { block(8 * MB) });
                    all_hold.wait();
                }));
            }
        });
    });
    assert_eq!(
        paths(&summary),
        ["outer", "outer/inner", "outer/inner/work"]
    );
    assert_eq!(
        heap(&summary, &["outer", "inner", "work"]).peak_bytes,
        8 * MB
    );
    for path in [&["outer"][..], &["outer", "inner"]] {
        assert_near(heap(&summary, path).peak_bytes, 32 * MB, 64 * KB);
        assert_near(
            heap(&summary, path).allocated_bytes.unwrap(),
            32 * MB,
            64 * KB,
        );
    }
}

#[test]
fn attaching_on_the_parents_own_thread_counts_once() {
    let summary = profile(|profiler| {
        let _scope = profiler.profile_context("pool");
        let _attached = gpumemprof::current().attach();
        drop(block(8 * MB));
    });
    let memory = heap(&summary, &["pool"]);
    assert_eq!(
        (memory.peak_bytes, memory.allocated_bytes),
        (8 * MB, Some(8 * MB))
    );
    assert_eq!(summary.scope(&["pool"]).unwrap().calls, 1);
}

#[test]
fn work_that_outlives_its_parent_still_reaches_its_row() {
    let summary = profile(|profiler| {
        let parent = profile_context!(profiler, "launch", { gpumemprof::current() });
        thread::spawn(parent.wrap(|| profile_context!("late", { drop(block(8 * MB)) })))
            .join()
            .unwrap();
    });
    assert_eq!(summary.scope(&["launch"]).unwrap().calls, 1);
    for path in [&["launch"][..], &["launch", "late"]] {
        assert_eq!(
            (
                heap(&summary, path).peak_bytes,
                heap(&summary, path).allocated_bytes
            ),
            (8 * MB, Some(8 * MB))
        );
    }
}

#[test]
fn a_producer_and_a_consumer_leave_the_process_level_flat() {
    isolated(|| {
        let (send, receive) = mpsc::sync_channel(4);
        let consumer = thread::spawn(|| {
            receive
                .into_iter()
                .for_each(|item| profile_context!("consume", { drop(item) }))
        });
        for i in 0..20_000 {
            send.send(profile_context!("produce", {
                block(if i % 2 == 0 { 100 * KB } else { 1000 })
            }))
            .unwrap();
        }
        drop(send);
        consumer.join().unwrap();
        let summary = gpumemprof::get_summary();
        let total = 10_000 * (100 * KB + 1000).cast_signed();
        assert_eq!(
            (
                heap(&summary, &["produce"]).net_bytes,
                heap(&summary, &["consume"]).net_bytes
            ),
            (total, -total)
        );
        assert!(summary.peak_bytes(Space::HEAP).unwrap() < MB, "{summary}");
        assert_eq!(summary.findings(), []);
    });
}

#[test]
fn eight_threads_reusing_addresses_keep_totals_exact() {
    let summary = profile(|profiler| {
        thread::scope(|scope| {
            for _ in 0..8 {
                scope.spawn(|| {
                    let _scope = profiler.profile_context("grow");
                    for _ in 0..2000 {
                        let mut grown = block(200 * KB);
                        grown.reserve_exact(600 << 10);
                        drop(std::hint::black_box(grown));
                    }
                });
            }
        });
    });
    let memory = heap(&summary, &["grow"]);
    assert_eq!((memory.peak_bytes, memory.net_bytes), (600 * KB, 0));
    assert!(
        summary
            .alive()
            .iter()
            .all(|holder| holder.path.as_ref().is_none_or(Vec::is_empty)),
        "{summary}"
    );
    assert_eq!(
        (memory.allocated_bytes, memory.allocations),
        (Some(16_000 * 800 * KB), Some(32_000))
    );
}

#[test]
fn a_summary_has_the_finished_and_open_calls_of_a_thread_that_never_ends() {
    let profiler = Profiler::new();
    let on_worker = profiler.clone();
    static READY: Barrier = Barrier::new(2);
    thread::spawn(move || {
        let _serve = on_worker.profile_context("serve");
        (0..3).for_each(|_| profile_context!("request", { drop(block(MB)) }));
        let _request = gpumemprof::profile_context("request");
        let _held = (block(5 * MB), block(77));
        READY.wait();
        READY.wait();
    });
    READY.wait();
    let summary = profiler.get_summary();
    let (serve, request) = (
        summary.scope(&["serve"]).unwrap(),
        summary.scope(&["serve", "request"]).unwrap(),
    );
    assert_eq!(
        (
            serve.calls,
            serve.open_calls,
            request.calls,
            request.open_calls
        ),
        (0, 1, 3, 1)
    );
    assert_eq!(
        request.memory(Space::HEAP).unwrap().allocated_bytes,
        Some(3 * MB)
    );
    assert_eq!(serve.memory(Space::HEAP), None);
    assert_eq!(
        serve.open_memory(Space::HEAP).unwrap().allocated_bytes,
        Some(8 * MB + 77)
    );
    assert!(summary.to_string().contains("serve (open)"), "{summary}");
}

#[test]
fn a_hundred_thousand_short_threads_lose_nothing_and_leave_nothing() {
    // The samples of the 10 MB that they leak would take room too.
    gpumemprof_tests::Child::new()
        .env("GPUMEMPROF_STACKS", "off")
        .run(|| {
            let run = |threads: u64| {
                for _ in 0..threads {
                    thread::spawn(|| profile_context!("short", { block(100).leak().len() }))
                        .join()
                        .unwrap();
                }
                gpumemprof::get_summary()
            };
            let (early, late) = (run(1000), run(99_000));
            assert_eq!(late.scope(&["short"]).unwrap().calls, 100_000);
            assert_eq!(heap(&late, &["short"]).net_bytes, 10_000_000);
            assert_eq!(live(&late) - live(&early), 9_900_000);
            assert_near(
                late.profiler_bytes().unwrap(),
                early.profiler_bytes().unwrap(),
                64 * KB,
            );
            // Each thread's 100 bytes are far too few to be published before it ends.
            profile_context!("after", {});
            assert_near(
                heap(&gpumemprof::get_summary(), &["after"]).process_peak_bytes,
                live(&late),
                128 * KB,
            );
        });
}

#[cfg(target_os = "linux")]
#[test]
fn threads_have_rows_by_name_after_they_end() {
    isolated(|| {
        let arena = Space::custom("arena");
        for size in 1..=3 {
            let work = move || {
                arena.record_alloc(size, size);
                drop(block(size * MB));
            };
            thread::Builder::new()
                .name("loader".into())
                .spawn(work)
                .unwrap()
                .join()
                .unwrap();
        }
        let summary = gpumemprof::get_summary();
        let row = |space| {
            summary
                .threads()
                .iter()
                .find(|row| row.space == space && row.name == "loader")
                .unwrap()
        };
        assert_eq!((row("heap").running, row("heap").ended), (0, 3));
        assert_near(row("heap").peak_bytes, 3 * MB, KB);
        assert_near(row("heap").allocated_bytes, 6 * MB, KB);
        assert_eq!(
            (
                row("arena").ended,
                row("arena").peak_bytes,
                row("arena").net_bytes
            ),
            (3, 3, 6)
        );
        assert!(
            summary
                .threads()
                .iter()
                .any(|row| row.name == "main" && row.running == 1)
        );
    });
}
