//! Spaces that the program feeds itself.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::pin::pin;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};

use gpumemprof::{Precision, Profiler, Space, get_summary, profile_context};
use gpumemprof_tests::model::Program;
use gpumemprof_tests::{MB, Sim, figures, isolated, poll_once, yield_once};

use crate::{assert_mentions, now, stream, tensor};

#[test]
fn recorded_blocks_agree_with_the_model() {
    struct Block(Space, u64);
    impl Drop for Block {
        fn drop(&mut self) {
            self.0.record_free(self.1);
        }
    }
    isolated(|| {
        let (space, next) = (Space::custom("arena"), AtomicU64::new(0));
        let allocate = |bytes| {
            let address = next.fetch_add(1, SeqCst);
            space.record_alloc(address, bytes);
            Block(space, address)
        };
        drop(allocate(1));
        for seed in 0..100 {
            let (program, profiler) = (Program::random(seed), Profiler::new());
            program.run(&profiler, allocate);
            let summary = profiler.get_summary();
            for (path, model) in program.expect(|bytes| bytes) {
                let memory = figures(&summary, &path, space);
                assert_eq!(
                    (
                        memory.precision,
                        memory.peak_bytes,
                        memory.process_peak_bytes,
                        memory.freed_bytes
                    ),
                    (
                        Precision::Exact,
                        model.peak,
                        model.process_peak,
                        Some(model.freed)
                    ),
                    "seed {seed}, {path:?}"
                );
            }
        }
    });
}

/// Calls that leave a space alone take a shorter way, which any change must end.
#[test]
fn idle_calls_and_polls_see_what_happens_around_them() {
    #[gpumemprof::profile_function(name = "task", profiler = profiler)]
    async fn task(profiler: &Profiler, work: impl Future<Output = ()>) {
        work.await;
    }
    isolated(|| {
        let (space, level) = (Space::custom("arena"), &AtomicU64::new(1));
        let resize = move |bytes| {
            space.record_free(0);
            space.record_alloc(0, bytes);
            level.store(bytes, SeqCst);
        };
        resize(1);
        for seed in 0..200 {
            let (mut random, profiler) = (fastrand::Rng::with_seed(seed), Profiler::new());
            let seen = RefCell::new(BTreeMap::<&str, (u64, u64)>::new());
            let work = |name, action, bytes| {
                let before = level.load(SeqCst);
                match action {
                    0 => resize(bytes),
                    1 => std::thread::scope(|scope| drop(scope.spawn(|| resize(bytes)))),
                    _ => {}
                }
                let mut seen = seen.borrow_mut();
                let (peak, allocated) = seen.entry(name).or_default();
                *peak = before.max(level.load(SeqCst)).max(*peak);
                *allocated += if action == 0 { bytes } else { 0 };
            };
            for _ in 0..8 {
                let [first, between, second] =
                    [(); 3].map(|()| (random.u8(..10), random.u64(1..1000)));
                let name = random.choice(["a", "b", "task"]).unwrap();
                if name == "task" {
                    let mut task = pin!(task(&profiler, async {
                        work(name, first.0, first.1);
                        yield_once().await;
                        work(name, second.0, second.1);
                    }));
                    assert!(poll_once(task.as_mut()).is_pending());
                    work("outside", between.0, between.1);
                    assert!(poll_once(task).is_ready());
                } else {
                    profile_context!(profiler, "{name}", { work(name, first.0, first.1) });
                    work("outside", between.0, between.1);
                    profile_context!(profiler, "{name}", { work(name, second.0, second.1) });
                }
            }
            let summary = profiler.get_summary();
            for (name, (peak, allocated)) in seen.take().into_iter().filter(|it| it.0 != "outside")
            {
                let memory = figures(&summary, &[name], space);
                assert_eq!(
                    (memory.process_peak_bytes, memory.allocated_bytes),
                    (peak, Some(allocated)),
                    "seed {seed}, {name}"
                );
            }
        }
    });
}

#[test]
fn reused_and_unknown_addresses_and_failures_keep_the_level_right() {
    isolated(|| {
        let space = Space::custom("arena");
        space.record_alloc(1, 5 << 32);
        space.record_alloc(1, 30);
        space.record_free(2);
        space.record_failure(1 << 40);
        let found = now(space);
        assert_eq!(
            [
                found.live_bytes,
                found.peak_bytes,
                found.allocations,
                found.failed_allocations
            ],
            [30, 5 << 32, 2, 1].map(Some)
        );
    });
}

#[test]
fn a_sampled_space_is_read_at_scope_edges() {
    static USED: AtomicU64 = AtomicU64::new(MB);
    isolated(|| {
        let space = Space::custom("metal").sample_with(|| Some((USED.load(SeqCst), 64 * MB)));
        profile_context!("outer", {
            profile_context!("inner", { USED.store(9 * MB, SeqCst) });
            USED.store(3 * MB, SeqCst);
        });
        let memory = figures(&get_summary(), &["outer"], space);
        assert_eq!(
            (
                memory.precision,
                memory.peak_bytes,
                memory.net_bytes,
                memory.allocated_bytes,
                memory.reserved_peak_bytes
            ),
            (Precision::Sampled, 8 * MB, 2 << 20, None, Some(64 * MB))
        );
    });
}

#[test]
fn a_space_within_a_device_has_a_capacity_and_is_not_added_to_it() {
    Sim::new().run(|| {
        let _cache = tensor(&stream(0), 64 * MB);
        let pages = Space::custom("kv")
            .with_capacity(64 * MB)
            .within(Space::cuda(0));
        pages.record_alloc(0, 16 * MB);
        let found = now(pages);
        assert_eq!(
            (
                found.live_bytes,
                found.capacity_bytes,
                found.within.as_deref()
            ),
            (Some(16 * MB), Some(64 * MB), Some("cuda:0"))
        );
        assert_eq!(get_summary().peak_memory_mb(), Some(64.0));
    });
}

#[test]
fn a_function_that_panics_is_dropped_and_the_program_goes_on() {
    static BROKEN: AtomicBool = AtomicBool::new(false);
    isolated(|| {
        let space = Space::custom("device").sample_with(|| {
            assert!(!BROKEN.load(SeqCst), "the device is lost");
            Some((MB, MB))
        });
        BROKEN.store(true, SeqCst);
        profile_context!("work", {});
        let found = now(space);
        assert_eq!(
            (found.live_bytes, found.reserved_bytes, found.peak_bytes),
            (None, None, Some(MB))
        );
        assert_mentions(&found.reason, "panicked");
    });
}

#[test]
fn a_function_may_use_the_profiler_or_have_no_answer() {
    isolated(|| {
        let space = Space::custom("device").sample_with(|| {
            profile_context!("inside", { Space::custom("device").record_alloc(0, 1) });
            None
        });
        profile_context!("work", {});
        let found = now(space);
        assert_eq!(
            (found.precision, found.live_bytes),
            (Precision::Unavailable, None)
        );
    });
}

#[test]
fn too_many_spaces_and_built_in_ones_are_reported() {
    isolated(|| {
        (0..70)
            .for_each(|index| Space::custom(&format!("arena {index}")).record_alloc(0, index + 1));
        Space::custom("heap").record_alloc(0, 1 << 40);
        let summary = get_summary();
        let arenas = summary
            .spaces()
            .iter()
            .filter(|space| space.name.starts_with("arena"));
        assert!(arenas.map(|space| space.live_bytes).eq((1..=64).map(Some)));
        assert!(summary.peak_bytes(Space::HEAP).unwrap() < 1 << 30);
        let report = summary.to_string();
        assert!(
            report.contains("too many spaces") && report.contains("built-in space was fed"),
            "{report}"
        );
    });
}
