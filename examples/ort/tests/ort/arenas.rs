//! Sessions with arenas of their own.

use std::pin::pin;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::Poll;
use std::{fs, thread};

use gpumemprof::{
    Precision, Profiled, Profiler, Space, get_summary, is_out_of_memory, profile_context,
};
use gpumemprof_tests::{MB, figures, isolated, poll_once};
use ort::memory::MemoryInfo;
use ort::session::RunOptions;

use crate::models::{
    ENVIRONMENT, builder, empty, filler, load, request, run, session, sharing_session, summer,
    try_run,
};
use crate::{assert_near, clear, cpu, levels};

#[test]
fn an_output_is_in_the_scope_that_made_it_until_it_is_dropped() {
    isolated(|| {
        let mut session = session(&filler());
        let output = profile_context!("make", { run(&mut session, 32 * MB) });
        profile_context!("drop", { drop(output) });

        let summary = get_summary();
        let made = figures(&summary, &["make", "model_forward"], cpu());
        assert_eq!((made.peak_bytes, made.net_bytes), (32 * MB, 32 << 20));
        assert_eq!(made.precision, Precision::Sampled);
        assert_eq!(figures(&summary, &["drop"], cpu()).net_bytes, -32 << 20);
        assert_eq!(
            summary.space(cpu()).unwrap().within.as_deref(),
            Some("native")
        );

        // The arena keeps its region, which is all that `malloc` knows of.
        let (used, reserved) = levels(cpu());
        assert!(used == 0 && reserved >= 32 * MB);
        let native = figures(&summary, &["make"], Space::NATIVE).net_bytes;
        // Its index takes 8 bytes for each 256.
        assert_near(native, reserved + reserved / 32);
    });
}

#[test]
fn a_chunk_counts_whole() {
    isolated(|| {
        let mut session = session(&filler());
        let _output = run(&mut session, 24 * MB);
        assert_eq!(levels(cpu()), (32 * MB, 32 * MB));
    });
}

#[test]
fn a_tensor_that_no_sample_meets_is_in_the_peak() {
    isolated(|| {
        let mut idle = session(&filler());
        let _kept = run(&mut idle, 4 * MB);
        let mut session = session(&summer());
        profile_context!("large", { run(&mut session, MB / 4) });
        profile_context!("after", {});

        let summary = get_summary();
        let large = figures(&summary, &["large"], cpu());
        assert!(
            (MB / 4..MB / 4 + 1024).contains(&large.peak_bytes),
            "{summary}"
        );
        assert_eq!(large.process_peak_bytes, 4 * MB + large.peak_bytes);
        assert_eq!(figures(&summary, &["after"], cpu()).peak_bytes, 0);
    });
}

#[test]
fn without_an_arena_native_sees_each_tensor() {
    isolated(|| {
        let no_arena = ort::ep::CPU::default().with_arena_allocator(false).build();
        let builder = builder().with_execution_providers([no_arena]).unwrap();
        let mut session = load(builder, &summer());
        run(&mut session, 24 * MB);

        let summary = get_summary();
        let native = figures(&summary, &["model_forward"], Space::NATIVE);
        assert_near(native.peak_bytes, 24 * MB);
        assert_near(native.net_bytes, 0);
        assert!(summary.space(cpu()).is_none());
    });
}

#[test]
fn every_way_of_running_is_a_forward_pass() {
    isolated(|| {
        let profiler = Profiler::new();
        let mut session = session(&filler()).with_profiler(&profiler);
        let options = RunOptions::new().unwrap();
        let mut binding = session.inner().create_binding().unwrap();
        binding.bind_input("a", &request(MB)).unwrap();
        binding
            .bind_output_to_device("b", &MemoryInfo::default())
            .unwrap();
        let inputs = || ort::inputs![request(MB)];

        session.run(inputs()).unwrap();
        session.run_with_options(inputs(), &options).unwrap();
        session.run_binding(&binding).unwrap();
        session
            .run_binding_with_options(&binding, &options)
            .unwrap();
        fn sendable<F: Send>(future: F) -> F {
            future
        }
        let future = session.run_async(ort::inputs![request(32 * MB)], &options);
        let mut future = pin!(sendable(future));
        let outputs = loop {
            match poll_once(future.as_mut()) {
                Poll::Ready(outputs) => break outputs.unwrap(),
                Poll::Pending => thread::yield_now(),
            }
        };
        assert_eq!(outputs[0].shape().num_elements() as u64, 8 * MB);

        let summary = profiler.get_summary();
        assert_eq!(summary.scope(&["model_forward"]).unwrap().calls, 5);
        let rise = figures(&summary, &["model_forward"], Space::NATIVE).process_rise_bytes;
        assert!(rise >= 32 * MB, "{summary}");
    });
}

#[test]
fn a_dropped_session_is_freed_at_once_and_by_its_owner() {
    isolated(|| {
        let is_done = AtomicBool::new(false);
        let use_one = || {
            let mut session = session(&summer());
            run(&mut session, 8 * MB);
            session
        };
        drop(use_one());
        thread::scope(|threads| {
            threads.spawn(|| {
                while !is_done.load(Relaxed) {
                    profile_context!("reader", {});
                }
            });
            for _ in 0..100 {
                profile_context!("life", { drop(use_one()) });
            }
            is_done.store(true, Relaxed);
        });
        let life = figures(&get_summary(), &["life"], Space::NATIVE);
        assert!(
            life.peak_bytes > 8 * MB && life.net_bytes < 1 << 20,
            "{life:?}"
        );
        assert_eq!(levels(cpu()), (0, 0));
    });
}

#[test]
fn a_session_that_is_swapped_in_is_watched_from_its_first_run() {
    isolated(|| {
        let mut session = session(&summer());
        run(&mut session, 64 * MB);
        *session.inner_mut() = builder().commit_from_memory(&filler()).unwrap();
        let _output = run(&mut session, 4 * MB);
        let (used, reserved) = levels(cpu());
        assert!(used == 4 * MB && reserved < 64 * MB, "{used} of {reserved}");
    });
}

#[test]
fn an_arena_that_two_sessions_use_counts_once() {
    isolated(|| {
        use ort::AsPointer;
        use ort::memory::{AllocationDevice, AllocatorType, MemoryType};
        let (device, kind) = (AllocationDevice::CPU, AllocatorType::Arena);
        let info = MemoryInfo::new(device, 0, kind, MemoryType::Default).unwrap();
        let register = ort::api().CreateAndRegisterAllocator;
        // SAFETY: both objects are alive, and no settings means the defaults.
        let status =
            unsafe { register(ENVIRONMENT.ptr().cast_mut(), info.ptr(), std::ptr::null()) };
        assert!(status.0.is_null());

        let (first, mut second) = (sharing_session(&filler()), sharing_session(&filler()));
        let _output = run(&mut second, 4 * MB);
        assert_eq!(levels(cpu()).0, 4 * MB);
        drop(first);
        assert_eq!(levels(cpu()).0, 4 * MB);
    });
}

#[test]
fn a_cleanup_frees_unused_regions_and_spares_the_rest() {
    isolated(|| {
        let (mut session, _without_operators) = (session(&filler()), session(&empty()));
        let kept = run(&mut session, 4 * MB);
        drop(run(&mut session, 64 * MB));
        let (_, before) = levels(cpu());

        let (cache, native_fall) = clear(cpu());
        let (used, after) = levels(cpu());
        assert_eq!(cache.skipped, None);
        assert_eq!(cache.released_bytes, Some((before - after).cast_signed()));
        assert!(before - after >= 64 * MB && used == 4 * MB);
        assert_near(native_fall, (before - after) / 32 * 33);

        assert!(
            kept.try_extract_tensor::<f32>()
                .unwrap()
                .1
                .iter()
                .all(|&x| x == 0.0)
        );
        assert_eq!(run(&mut session, 400).shape().num_elements(), 100);
    });
}

#[test]
fn a_cleanup_leaves_a_running_session_alone() {
    isolated(|| {
        let mut session = session(&summer());
        let options = RunOptions::new().unwrap();
        let mut future = pin!(session.run_async(ort::inputs![request(256 * MB)], &options));
        assert!(poll_once(future.as_mut()).is_pending());
        assert_eq!(
            clear(cpu()).0.skipped.as_deref(),
            Some("a session is running")
        );
        while poll_once(future.as_mut()).is_pending() {
            thread::yield_now();
        }
        assert!(clear(cpu()).0.released_bytes >= Some(256 << 20));
    });
}

#[test]
fn a_cleanup_leaves_a_borrowed_session_alone() {
    isolated(|| {
        let skipped = || thread::spawn(|| clear(cpu()).0.skipped).join().unwrap();
        let mut session = session(&filler());
        let inside = session.call_mut(|_| skipped());
        assert_eq!(inside.as_deref(), Some("a session is running"));
        assert_eq!(skipped(), None);

        session.inner_mut();
        assert!(skipped().unwrap().contains("inner_mut"));
        run(&mut session, MB);
        assert_eq!(skipped(), None);
    });
}

#[test]
fn cleanups_may_race_with_runs_and_drops() {
    isolated(|| {
        let is_done = AtomicBool::new(false);
        thread::scope(|threads| {
            let cleaner = threads.spawn(|| {
                let mut releases = 0;
                while !is_done.load(Relaxed) {
                    let caches = gpumemprof::clear_cuda_cache().caches;
                    releases += caches
                        .iter()
                        .filter(|it| it.released_bytes > Some(0))
                        .count();
                }
                releases
            });
            for _ in 0..200 {
                let mut session = session(&filler());
                for size in [2 * MB, 8 * MB, 4 * MB] {
                    assert_eq!(
                        run(&mut session, size).shape().num_elements() as u64,
                        size / 4
                    );
                }
            }
            is_done.store(true, Relaxed);
            assert!(cleaner.join().unwrap() > 0);
        });
    });
}

#[test]
fn running_out_of_memory_is_recognised_and_other_errors_are_not() {
    isolated(|| {
        let mut session = session(&filler());
        // More than any address space.
        let error = try_run(&mut session, 1 << 58).unwrap_err();
        assert!(is_out_of_memory(&error), "{error}");
        let error = session
            .run(ort::inputs!["other" => request(4)])
            .unwrap_err();
        assert!(!is_out_of_memory(&error), "{error}");
    });
}

#[test]
fn the_profiler_never_loads_the_library() {
    isolated(|| {
        let is_loaded = || {
            fs::read_to_string("/proc/self/maps")
                .unwrap()
                .contains("onnxruntime")
        };
        Profiled::new(0, "other").call(|_| gpumemprof::ultra_memory_cleanup());
        let _ = (get_summary(), gpumemprof::get_system_info());
        assert!(!is_loaded());
        session(&filler());
        assert!(is_loaded());
    });
}

#[test]
fn a_forked_child_never_waits_for_a_reader_that_is_gone() {
    isolated(|| {
        let _session = session(&filler());
        let is_done = AtomicBool::new(false);
        thread::scope(|threads| {
            threads.spawn(|| {
                while !is_done.load(Relaxed) {
                    profile_context!("reader", {});
                }
            });
            // SAFETY: the child only passes through a scope and ends; the alarm ends one that hangs.
            let status_of_child = |_| unsafe {
                let (child, mut status) = (libc::fork(), -1);
                if child == 0 {
                    libc::alarm(10);
                    profile_context!("child", {});
                    libc::_exit(0);
                }
                libc::waitpid(child, &raw mut status, 0);
                status
            };
            let failure = (0..30).map(status_of_child).find(|&status| status != 0);
            is_done.store(true, Relaxed);
            assert_eq!(failure, None);
        });
    });
}
