//! Unusual moments: start-up, thread exit, panics, `fork`, and guards that are mishandled.

use std::cell::RefCell;
use std::fmt;

use gpumemprof::{Profiler, profile_context, profile_function};
use gpumemprof_tests::{MB, block};

use crate::{heap, paths, profile};

#[test]
fn scopes_work_in_thread_local_destructors() {
    struct Late(Profiler);
    impl Drop for Late {
        fn drop(&mut self) {
            profile_context!(self.0, "destructor", { drop((block(MB), block(10))) });
        }
    }
    thread_local! {
        static BEFORE: RefCell<Option<Late>> = const { RefCell::new(None) };
        static AFTER: RefCell<Option<(Late, gpumemprof::ScopeGuard)>> = const { RefCell::new(None) };
    }
    let summary = profile(|profiler| {
        let profiler = profiler.clone();
        let worker = std::thread::spawn(move || {
            BEFORE.set(Some(Late(profiler.clone())));
            AFTER.set(Some((
                Late(profiler.clone()),
                profiler.profile_context("stored"),
            )));
        });
        worker.join().unwrap();
    });
    let destructors: Vec<_> = summary
        .scopes()
        .iter()
        .filter(|row| row.name() == "destructor")
        .collect();
    assert_eq!(destructors.iter().map(|row| row.calls).sum::<u64>(), 2);
    assert!(
        destructors
            .iter()
            .all(|row| row.memory(gpumemprof::Space::HEAP).unwrap().peak_bytes == MB + 10)
    );
    assert_eq!(summary.scope(&["stored"]).unwrap().calls, 1);
}

#[test]
fn a_panic_closes_the_scopes_that_it_passes() {
    let summary = profile(|profiler| {
        let panicked = std::panic::catch_unwind(|| {
            let _outer = profiler.profile_context("outer");
            profile_context!("inner", {
                let _held = block(MB);
                std::panic::resume_unwind(Box::new(()));
            })
        });
        assert!(panicked.is_err());
        profile_context!(profiler, "after", {});
    });
    assert_eq!(paths(&summary), ["outer", "outer/inner", "after"]);
    assert!(
        summary
            .scopes()
            .iter()
            .all(|row| (row.calls, row.open_calls) == (1, 0))
    );
    assert_eq!(
        heap(&summary, &["outer", "inner"]).freed_bytes.unwrap() / MB,
        1
    );
}

#[test]
fn guards_dropped_out_of_order_each_measure_their_own_time() {
    let summary = profile(|profiler| {
        let _root = profiler.profile_context("root");
        let first = gpumemprof::profile_context("first");
        drop(block(MB));
        let second = gpumemprof::profile_context("second");
        drop(block(2 * MB));
        drop(first);
        drop(block(4 * MB));
        drop(second);
        profile_context!("after", { drop(block(8 * MB)) });
    });
    assert_eq!(
        paths(&summary),
        ["root", "root/first", "root/first/second", "root/after"]
    );
    for (path, bytes) in [
        (&["root"][..], 15 * MB),
        (&["root", "first"], 3 * MB),
        (&["root", "first", "second"], 6 * MB),
    ] {
        assert_eq!(heap(&summary, path).allocated_bytes, Some(bytes));
    }
}

#[test]
fn a_guard_that_replaces_its_namesake_counts_each_byte_once() {
    let summary = profile(|profiler| {
        let mut _guard = profiler.profile_context("step");
        for _ in 0..9 {
            drop(block(MB));
            _guard = profiler.profile_context("step");
        }
        drop(block(MB));
    });
    assert_eq!(
        (
            summary.scope(&["step"]).unwrap().calls,
            heap(&summary, &["step"]).allocated_bytes
        ),
        (10, Some(10 * MB))
    );
}

#[test]
fn forgotten_guards_parent_nothing_and_are_bounded() {
    let summary = profile(|profiler| {
        for _ in 0..1000 {
            profile_context!(profiler, "outer", {
                std::mem::forget(gpumemprof::profile_context("forgotten"))
            });
        }
        profile_context!(profiler, "after", {});
    });
    assert_eq!(paths(&summary), ["outer", "outer/forgotten", "after"]);
    let forgotten = summary.scope(&["outer", "forgotten"]).unwrap();
    assert_eq!((forgotten.calls, forgotten.open_calls), (984, 16));
    assert!(summary.limits()[0].contains("outlived"));
}

#[test]
fn a_name_may_come_from_profiled_code() {
    struct Name;
    #[profile_function]
    impl fmt::Display for Name {
        fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("named")
        }
    }
    let name = Name;
    let summary =
        profile(|profiler| profile_context!(profiler, "test", { profile_context!("{name}", {}) }));
    assert_eq!(paths(&summary), ["test", "test/Name::fmt", "test/named"]);
}

#[cfg(target_os = "linux")]
#[test]
fn a_child_forked_while_other_threads_work_can_profile() {
    use std::sync::atomic::AtomicBool;
    use std::sync::atomic::Ordering::Relaxed;

    static STOP: AtomicBool = AtomicBool::new(false);
    gpumemprof_tests::isolated(|| {
        let works: [fn(); 3] = [
            || {
                profile_context!("busy", {
                    drop(gpumemprof::current().wrap(|| block(64 << 10))())
                })
            },
            || drop(gpumemprof::get_summary()),
            || {
                std::thread::spawn(|| profile_context!("short", { drop(block(MB)) }))
                    .join()
                    .unwrap()
            },
        ];
        let workers = works.map(|work| {
            std::thread::spawn(move || {
                while !STOP.load(Relaxed) {
                    work()
                }
            })
        });
        for _ in 0..100 {
            let scope = gpumemprof::profile_context("forking");
            // SAFETY: the child only profiles and leaves by `_exit`; an alarm ends it if it hangs.
            unsafe {
                let child = libc::fork();
                if child == 0 {
                    libc::alarm(60);
                    profile_context!("child", { drop(block(MB)) });
                    drop(scope);
                    let summary = gpumemprof::get_summary();
                    let is_right = heap(&summary, &["forking", "child"]).peak_bytes == MB
                        && summary.scopes().iter().all(|row| row.open_calls == 0);
                    libc::_exit(i32::from(!is_right));
                }
                let mut status = -1;
                libc::waitpid(child, &raw mut status, 0);
                assert_eq!(status, 0);
            }
        }
        STOP.store(true, Relaxed);
        workers
            .into_iter()
            .for_each(|worker| worker.join().unwrap());
    });
}

#[cfg(target_os = "linux")]
#[test]
fn a_child_forked_while_footprints_are_read_can_profile() {
    use std::sync::atomic::AtomicBool;
    use std::sync::atomic::Ordering::Relaxed;

    use gpumemprof::Footprint;

    static STOP: AtomicBool = AtomicBool::new(false);
    gpumemprof_tests::isolated(|| {
        let mut footprint = vec![0u8; 10].footprint();
        // Copying this is most of a summary's work.
        footprint.name = "n".repeat(8 << 20);
        gpumemprof::global().add_footprint(&footprint);
        let reader = std::thread::spawn(|| {
            while !STOP.load(Relaxed) {
                drop(gpumemprof::get_summary());
            }
        });
        for _ in 0..50 {
            // SAFETY: the child only profiles and leaves by `_exit`; an alarm ends it if it hangs.
            unsafe {
                let child = libc::fork();
                if child == 0 {
                    libc::alarm(20);
                    profile_context!("child", {});
                    libc::_exit(0);
                }
                let mut status = -1;
                libc::waitpid(child, &raw mut status, 0);
                assert_eq!(status, 0);
            }
        }
        STOP.store(true, Relaxed);
        reader.join().unwrap();
    });
}

#[test]
fn the_report_does_not_wait_for_a_thread_that_keeps_stderr_locked() {
    static STEP: std::sync::Barrier = std::sync::Barrier::new(2);

    #[gpumemprof::main(install = false)]
    fn main() {
        std::thread::spawn(|| {
            let _log = std::io::stderr().lock();
            STEP.wait();
            STEP.wait();
        });
        profile_context!("logging", { STEP.wait() });
    }
    let output = gpumemprof_tests::Child::new()
        .env("GPUMEMPROF", "text")
        .timeout(std::time::Duration::from_secs(20))
        .output(|| {
            main();
            STEP.wait();
        });
    assert!(output.stderr.contains("logging"), "{output:?}");
}

#[test]
fn recursive_guards_dropped_outermost_first_count_each_byte_once() {
    let summary = profile(|profiler| {
        for guard in ["root", "step", "step", "step"].map(|name| profiler.profile_context(name)) {
            drop(block(MB));
            drop(guard);
        }
    });
    assert_eq!(
        heap(&summary, &["root", "step"]).allocated_bytes,
        Some(4 * MB)
    );
}

#[test]
fn absurd_sizes_in_a_custom_space_do_not_panic() {
    gpumemprof_tests::isolated(|| {
        let space = gpumemprof::Space::custom("arena");
        let mut random = fastrand::Rng::with_seed(3);
        let sizes = [1, 1 << 62, u64::MAX / 2, 1 << 63, u64::MAX - 7];
        for _ in 0..300 {
            let _scope = random.bool().then(|| gpumemprof::profile_context("step"));
            for _ in 0..3 {
                space.record_alloc(random.u64(..4), sizes[random.usize(..sizes.len())]);
                space.record_free(random.u64(..8));
            }
            space.record_failure(u64::MAX);
            assert!(gpumemprof::get_summary().to_string().contains("arena"));
        }
        let summary = gpumemprof::get_summary();
        assert!(summary.peak_bytes(space).is_some_and(|peak| peak <= 4));
        assert!(summary.limits()[0].contains("beyond 4 PB"));
    });
}
