//! Where features meet: recursion, tasks, resets, attachments and limits.

use std::pin::pin;
use std::sync::Barrier;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use gpumemprof::prelude::*;
use gpumemprof::{Memory, Profiler, Space, profile_context};
use gpumemprof_tests::{KB, MB, block, figures, isolated, poll_once, yield_once};

use crate::{heap, profile};

fn sums(memory: Memory) -> (i64, [u64; 3]) {
    let totals = [
        memory.allocated_bytes,
        memory.freed_bytes,
        memory.allocations,
    ];
    (memory.net_bytes, totals.map(Option::unwrap))
}

#[test]
fn recursion_counts_every_sum_once() {
    let summary = profile(|profiler| {
        let _kept = profile_context!(profiler, "walk", {
            profile_context!("walk", { (block(300), block(20)).1 })
        });
    });
    assert_eq!(sums(heap(&summary, &["walk"])), (20, [320, 300, 2]));
}

#[test]
fn a_task_that_leaves_a_recursion_counts_every_sum_once_and_so_does_the_next() {
    let crawl = || {
        let work = async {
            let _kept = (block(300), block(20)).1;
            yield_once().await;
            drop(block(4000));
        };
        work.in_scope("crawl")
    };
    let summary = profile(|profiler| {
        let mut task = pin!(crawl());
        profile_context!(profiler, "crawl", {
            assert!(poll_once(task.as_mut()).is_pending())
        });
        assert!(poll_once(task).is_ready());
        // This call takes the frame in which the task ended.
        profile_context!(profiler, "next", {
            let _shared = gpumemprof::current();
            drop(block(5));
        });
    });
    assert_eq!(sums(heap(&summary, &["crawl"])), (0, [4320, 4320, 3]));
    assert_eq!(sums(heap(&summary, &["next"])), (0, [5, 5, 1]));
}

#[test]
fn a_task_that_stays_in_a_recursion_adds_no_sums() {
    let summary = profile(|profiler| {
        let _outer = profiler.profile_context("crawl");
        let work = async {
            yield_once().await;
            drop(block(100));
        };
        let mut task = pin!(work.in_scope("crawl"));
        while poll_once(task.as_mut()).is_pending() {}
    });
    assert_eq!(sums(heap(&summary, &["crawl"])), (0, [100, 100, 1]));
}

#[test]
fn a_call_has_only_its_own_time() {
    let profiler = Profiler::new();
    profile_context!(profiler, "earlier", {
        std::thread::sleep(Duration::from_millis(5))
    });
    let started = Instant::now();
    profile_context!(profiler, "later", {});
    let most = started.elapsed() + Duration::from_millis(1);
    let row = profiler.get_summary().scope(&["later"]).unwrap();
    assert!(Duration::from_nanos(row.total_ns) < most * 2, "{row:?}");
}

#[test]
fn a_task_is_open_once_through_a_reset_during_its_poll() {
    let profiler = Profiler::new();
    let work = async {
        yield_once().await;
        profiler.reset();
        let summary = profiler.get_summary();
        assert!(summary.scopes().iter().all(|row| row.open_calls == 1));
        assert_eq!(summary.scopes().len(), 2);
    };
    let _outer = profiler.profile_context("outer");
    let mut task = pin!(work.in_scope("task"));
    while poll_once(task.as_mut()).is_pending() {}
}

#[test]
fn a_task_that_others_may_attach_to_still_has_its_later_polls() {
    let profiler = Profiler::new();
    let work = async {
        drop(gpumemprof::current());
        yield_once().await;
        drop(block(100));
    };
    let mut task = pin!(work.in_scope("task"));
    profile_context!(profiler, "start", {
        assert!(poll_once(task.as_mut()).is_pending())
    });
    assert!(poll_once(task).is_ready());
    assert_eq!(
        sums(heap(&profiler.get_summary(), &["start", "task"])),
        (0, [100, 100, 1])
    );
}

#[test]
fn a_recursion_has_frames_for_128_calls() {
    let profiler = Profiler::new();
    let _guards = [(); 130].map(|()| profiler.profile_context("deep"));
    let row = profiler.get_summary().scope(&["deep"]).unwrap();
    assert_eq!((row.calls, row.open_calls), (2, 128));
}

#[test]
fn a_thread_has_512_frames_and_says_when_it_needs_more() {
    for is_scope in [false, true] {
        let profiler = Profiler::new();
        let _outer = profiler.profile_context("outer");
        let parent = gpumemprof::current();
        let _attached = [(); 510].map(|()| parent.attach());
        (0..3).for_each(|_| profile_context!("inner", {}));
        let _last = parent.attach();
        assert_eq!(profiler.get_summary().limits(), [""; 0]);
        if is_scope {
            profile_context!("inner", {});
        } else {
            drop(parent.attach());
        }
        let summary = profiler.get_summary();
        assert_eq!(summary.scope(&["outer", "inner"]).unwrap().calls, 3);
        assert!(summary.limits()[0].contains("deeper"));
    }
}

#[test]
fn a_name_joins_only_a_folded_family_of_its_own_parent() {
    let summary = profile(|profiler| {
        let batches = |parent, numbers: std::ops::Range<u32>| {
            let _parent = profiler.profile_context(parent);
            numbers.for_each(|i| profile_context!("batch_{i}", {}));
        };
        batches("many", 0..300);
        // A new thread's guess at a first child is the previous first child.
        std::thread::scope(|scope| {
            scope.spawn(|| {
                batches("many", 300..301);
                batches("few", 0..1);
            });
        });
    });
    assert_eq!(summary.scope(&["few", "batch_0"]).unwrap().calls, 1);
    assert_eq!(summary.scope(&["many", "batch_#"]).unwrap().calls, 301);
}

#[test]
fn an_attached_threads_large_free_lowers_the_joint_level_at_once() {
    let turn = Barrier::new(2);
    let summary = profile(|profiler| {
        let _scope = profiler.profile_context("pool");
        std::thread::scope(|scope| {
            scope.spawn(gpumemprof::current().wrap(|| {
                drop(block(8 * MB));
                turn.wait();
                turn.wait();
            }));
            turn.wait();
            drop(block(8 * MB));
            turn.wait();
        });
    });
    assert_eq!(heap(&summary, &["pool"]).peak_bytes / MB, 8);
}

#[test]
fn a_peak_of_small_blocks_has_the_large_one_that_goes_next() {
    let ends: [fn(Vec<u8>); 2] = [drop, |mut large| large.shrink_to(8 << 10)];
    for end in ends {
        isolated(|| {
            // A peak calls in the credit of the harness's thread, which a scope would start from.
            drop(block(MB));
            let large = profile_context!("large", { block(8 * MB) });
            profile_context!("small", {
                let _small = [(); 10].map(|()| block(KB));
                end(large);
            });
            let summary = gpumemprof::get_summary();
            let before = heap(&summary, &["large"]).process_peak_bytes;
            assert_eq!(summary.peak_bytes(Space::HEAP), Some(before + 10 * KB));
            let holder = &summary.at_peak()[0];
            assert_eq!(
                (&holder.path, holder.bytes),
                (&Some(vec!["large".into()]), 8 * MB)
            );
            assert_eq!(
                summary.space(Space::HEAP).unwrap().open_at_peak,
                [["small"]]
            );
        });
    }
}

#[test]
fn a_space_that_starts_inside_calls_is_in_all_of_them() {
    isolated(|| {
        let mut task = pin!(yield_once().in_scope("task"));
        assert!(poll_once(task.as_mut()).is_pending());
        let outer = gpumemprof::profile_context("outer");
        let arena = Space::custom("arena");
        std::thread::spawn(move || arena.record_alloc(0, 100))
            .join()
            .unwrap();
        let open = gpumemprof::get_summary().scope(&["outer"]).unwrap();
        assert_eq!(open.open_memory(arena).unwrap().process_rise_bytes, 100);
        assert!(poll_once(task).is_ready());
        drop(outer);
        for name in ["outer", "task"] {
            let memory = figures(&gpumemprof::get_summary(), &[name], arena);
            assert_eq!((memory.peak_bytes, memory.process_rise_bytes), (0, 100));
        }
    });
}

#[test]
fn a_space_reaches_calls_that_have_no_edge_between_its_start_and_their_figures() {
    isolated(|| {
        let (early, late) = (Space::custom("early"), Space::custom("late"));
        let _outer = gpumemprof::profile_context("outer");
        profile_context!("shared", {
            let parent = gpumemprof::current();
            let worker = std::thread::spawn(parent.wrap(move || early.record_alloc(0, 100)));
            worker.join().unwrap();
        });
        let _open = ["middle", "between", "inner"].map(gpumemprof::profile_context);
        late.record_alloc(0, 7);
        let summary = gpumemprof::get_summary();
        assert_eq!(
            figures(&summary, &["outer", "shared"], early).net_bytes,
            100
        );
        let middle = summary.scope(&["outer", "middle"]).unwrap();
        assert_eq!(middle.open_memory(late).unwrap().net_bytes, 7);
    });
}

#[test]
fn a_task_has_what_a_sampled_space_did_only_while_it_was_running() {
    static USED: AtomicU64 = AtomicU64::new(0);
    isolated(|| {
        let space = Space::custom("device").sample_with(|| Some((USED.load(SeqCst), MB)));
        let work = async {
            USED.fetch_add(10, SeqCst);
            yield_once().await;
            USED.fetch_add(20, SeqCst);
        };
        let mut task = pin!(work.in_scope("task"));
        while poll_once(task.as_mut()).is_pending() {
            USED.fetch_add(500, SeqCst);
        }
        let outer = gpumemprof::profile_context("step");
        let inner = gpumemprof::profile_context("step");
        USED.fetch_add(100, SeqCst);
        drop(outer);
        USED.fetch_add(3, SeqCst);
        drop(inner);
        let net = |name| figures(&gpumemprof::get_summary(), &[name], space).net_bytes;
        assert_eq!((net("task"), net("step")), (30, 103));
    });
}

#[test]
fn a_timeline_has_the_levels_and_calls_since_the_reset() {
    isolated(|| {
        let profiler = Profiler::builder().timeline(true).build();
        let arena = Space::custom("arena");
        arena.record_alloc(0, 1000);
        arena.record_free(0);
        gpumemprof::global().reset();
        // Each round ends below its highest point, so its last point needs holders of its own.
        for (name, bytes) in [("first", 70), ("second", 30)] {
            arena.record_alloc(0, 200);
            profile_context!(profiler, name, { arena.record_alloc(bytes, bytes) });
            arena.record_free(0);
            std::thread::sleep(Duration::from_millis(2));
        }
        let json = serde_json::to_value(profiler.get_summary()).unwrap();
        let levels = json["timeline"]["levels"].as_array().unwrap();
        let levels = levels.iter().find(|levels| levels["space"] == "arena");
        let points = levels.unwrap()["points"].as_array().unwrap();
        let at = |bytes: u64| points.iter().find(|point| point["bytes"] == bytes);
        assert!(
            points
                .iter()
                .all(|point| (70..=300).contains(&point["bytes"].as_u64().unwrap())),
            "{points:?}"
        );
        assert_eq!(at(70).unwrap()["held"][0][1], 70);
        assert!(at(300).is_some() && at(100).is_some());
        let slices = &json["timeline"]["threads"][0]["slices"];
        let [first_end, second_start] =
            [&slices[0]["end_ns"], &slices[1]["start_ns"]].map(|ns| ns.as_u64().unwrap());
        assert!(second_start > first_end + 1_000_000, "{slices}");
    });
}

#[cfg(target_os = "linux")]
#[test]
fn a_capture_follows_scopes_tasks_attachments_and_blocks_from_before_it() {
    fn latest() -> (String, Vec<(String, u64)>) {
        let summary = gpumemprof::Summary::load(std::env::var("GPUMEMPROF").unwrap()).unwrap();
        let open = summary.process().unwrap().open_scopes.iter().flatten();
        let held = summary
            .alive()
            .iter()
            .filter(|holder| holder.space == "arena");
        (
            open.map(ToString::to_string).collect(),
            held.map(|holder| (holder.path.as_ref().unwrap().concat(), holder.bytes))
                .collect(),
        )
    }

    #[gpumemprof::main(install = false)]
    fn main() {
        let arena = Space::custom("arena");
        let parent = profile_context!("plain", {
            assert_eq!(latest().0, "plain");
            gpumemprof::current()
        });
        parent.wrap(|| assert_eq!(latest().0, "plain"))();
        let work = async {
            yield_once().await;
            assert_eq!(latest().0, "task");
        };
        let mut task = pin!(work.in_scope("task"));
        while poll_once(task.as_mut()).is_pending() {}
        // More holders than the capture has room for at one time.
        for _ in 0..9000 {
            profile_context!(Profiler::new(), "passing", { arena.record_alloc(1, 1) });
            arena.record_free(1);
        }
        profile_context!("late", { arena.record_alloc(1, 30) });
        assert_eq!(latest().1, [("early".into(), 70), ("late".into(), 30)]);
    }

    let folder = tempfile::tempdir().unwrap();
    gpumemprof_tests::Child::new()
        .env("GPUMEMPROF", folder.path().join("run.gmp"))
        .run(|| {
            profile_context!("early", { Space::custom("arena").record_alloc(0, 70) });
            main();
        });
}
