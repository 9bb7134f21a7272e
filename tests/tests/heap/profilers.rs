//! Which profiler takes a scope, and starting, stopping and resetting.

use gpumemprof::{CpuMemoryProfiler, Profiler, Space, profile_context};
use gpumemprof_tests::{KB, MB, block, isolated};

use crate::{assert_near, heap, paths, profile};

#[test]
fn a_scope_joins_the_innermost_open_scopes_profiler_or_else_the_global_one() {
    isolated(|| {
        let own = Profiler::new();
        profile_context!("global", {
            profile_context!(own, "own", {
                profile_context!("joined", { drop(block(MB)) });
                profile_context!(gpumemprof::global(), "back", {
                    profile_context!(own, "again", {})
                });
            });
        });
        assert_eq!(
            paths(&own.get_summary()),
            ["own", "own/joined", "own/again"]
        );
        assert_eq!(paths(&gpumemprof::get_summary()), ["global", "global/back"]);
        assert_eq!(heap(&gpumemprof::get_summary(), &["global"]).peak_bytes, MB);
    });
}

#[test]
fn profilers_on_parallel_threads_see_only_their_own_work() {
    std::thread::scope(|scope| {
        for size in 1..=8 {
            scope.spawn(move || {
                for _ in 0..200 {
                    let summary = profile(|profiler| {
                        profile_context!(profiler, "test", {
                            profile_context!("work", { drop(block(size * MB)) })
                        })
                    });
                    assert_eq!(
                        heap(&summary, &["test", "work"]).allocated_bytes,
                        Some(size * MB)
                    );
                }
            });
        }
    });
}

#[test]
fn a_profilers_peak_is_from_while_its_scopes_were_open() {
    isolated(|| {
        let profiler = CpuMemoryProfiler::new();
        assert_eq!(profiler.get_summary().peak_memory_mb(), None);
        drop(block(100 * MB));
        profile_context!(profiler, "work", { drop(block(10 * MB)) });
        assert_near(
            profiler.get_summary().peak_bytes(Space::HEAP).unwrap(),
            10 * MB,
            128 * KB,
        );
        assert_near(
            gpumemprof::get_summary().peak_bytes(Space::HEAP).unwrap(),
            100 * MB,
            128 * KB,
        );
        gpumemprof::global().reset();
        drop(block(MB));
        assert_near(
            gpumemprof::get_summary().peak_bytes(Space::HEAP).unwrap(),
            MB,
            128 * KB,
        );
    });
}

#[test]
fn only_what_starts_while_enabled_is_recorded() {
    let profiler = Profiler::builder().enabled(false).build();
    profile_context!(profiler, "before", {});
    profiler.start();
    profile_context!(profiler, "during", {
        profiler.stop();
        profile_context!("inside", { drop(block(MB)) });
    });
    profile_context!(profiler, "after", {});
    assert_eq!(paths(&profiler.get_summary()), ["during"]);
    assert_eq!(heap(&profiler.get_summary(), &["during"]).peak_bytes, MB);
}

#[test]
fn a_scope_that_is_open_at_a_reset_is_recorded_whole() {
    let summary = profile(|profiler| {
        profile_context!(profiler, "forgotten", {});
        let _outer = profiler.profile_context("outer");
        profile_context!("early", { drop(block(2 * MB)) });
        profiler.reset();
        profile_context!("late", { drop(block(MB)) });
    });
    assert_eq!(paths(&summary), ["outer", "outer/late"]);
    assert_eq!(heap(&summary, &["outer"]).allocated_bytes, Some(3 * MB));
}

#[test]
fn resets_and_summaries_do_not_disturb_other_threads() {
    let (busy, watched) = (Profiler::new(), Profiler::new());
    std::thread::scope(|scope| {
        let work = || {
            for i in 0..5000 {
                profile_context!(watched, "outer", {
                    profile_context!(busy, "item_{i}", {
                        profile_context!("inner", { drop(block(5000)) })
                    })
                });
            }
        };
        let workers = [scope.spawn(work), scope.spawn(work)];
        while !workers.iter().all(|worker| worker.is_finished()) {
            busy.reset();
            assert!(
                busy.get_summary()
                    .scopes()
                    .iter()
                    .all(|row| row.path[0].starts_with("item_"))
            );
            drop(Profiler::new().profile_context("passing"));
        }
    });
    assert_eq!(
        heap(&watched.get_summary(), &["outer"]).allocated_bytes,
        Some(50_000_000)
    );
}

#[test]
fn dropped_profilers_leave_nothing_behind() {
    isolated(|| {
        let run = |count| {
            for _ in 0..count {
                // The guard outlives its profiler.
                let guard = Profiler::new().profile_context("scope");
                drop(guard);
            }
            gpumemprof::get_summary().profiler_bytes().unwrap()
        };
        assert_near(run(10), run(10_000), 16 * KB);
    });
}

#[test]
#[deny(unused_variables)]
fn an_argument_may_be_there_only_to_name_the_profiler() {
    #[gpumemprof::profile_function(profiler = profiler)]
    fn plain(profiler: Profiler) {}
    #[gpumemprof::profile_function(profiler = _profiler)]
    fn underscored(_profiler: Profiler) {}
    let summary = profile(|profiler| {
        plain(profiler.clone());
        underscored(profiler.clone());
        profile_context!(std::hint::black_box(profiler), "generic", {});
    });
    assert_eq!(paths(&summary), ["plain", "underscored", "generic"]);
}
