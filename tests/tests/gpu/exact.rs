//! Exact figures from the hooks, for a cudarc that loads the driver at run time.

use std::pin::pin;
use std::sync::Barrier;

use gpumemprof::prelude::*;
use gpumemprof::{Precision, Profiler, Space, profile_context};
use gpumemprof_tests::model::Program;
use gpumemprof_tests::{MB, Sim, poll_once, sim, yield_once};

use crate::{assert_passive, gpu, now, stream, tensor};

#[test]
fn figures_equal_the_ledger_whichever_way_the_unknowns_fall() {
    for machine in Sim::each_unknown() {
        machine.run(|| {
            let stream = stream(0);
            let _kept = profile_context!("outer", {
                drop(tensor(&stream, 1000 * MB + 1));
                profile_context!("inner", {
                    (1..200).for_each(|size| drop(tensor(&stream, size * size * 7)));
                    tensor(&stream, 10 * MB + 3)
                })
            });
            let (summary, ledger) = (gpumemprof::get_summary(), sim::ledger(0));
            let (outer, inner) = (
                gpu(&summary, &["outer"]),
                gpu(&summary, &["outer", "inner"]),
            );
            assert_eq!(
                (outer.precision, inner.precision),
                (Precision::Exact, Precision::Exact),
                "{summary}"
            );
            assert_eq!(
                (outer.peak_bytes, inner.peak_bytes),
                (1000 * MB + 1, 10 * MB + 3)
            );
            assert_eq!(
                [
                    outer.allocated_bytes,
                    outer.freed_bytes,
                    outer.allocations,
                    summary.peak_bytes(Space::cuda(0))
                ],
                [
                    ledger.allocated_bytes,
                    ledger.freed_bytes,
                    ledger.allocations,
                    ledger.peak_bytes
                ]
                .map(Some)
            );
            assert_eq!(inner.reserved_peak_bytes, Some(ledger.pool_reserved_bytes));
            assert_passive();
        });
    }
}

#[test]
fn two_threads_on_one_device_each_have_their_own_peak() {
    Sim::new().run(|| {
        let (stream, both_hold) = (stream(0), Barrier::new(2));
        std::thread::scope(|scope| {
            for (name, bytes) in [("small", 8 * MB), ("large", 64 * MB)] {
                let (stream, both_hold) = (&stream, &both_hold);
                scope.spawn(move || {
                    profile_context!(name, {
                        let _held = tensor(stream, bytes);
                        both_hold.wait();
                    })
                });
            }
        });
        let summary = gpumemprof::get_summary();
        assert_eq!(
            ["small", "large"].map(|name| gpu(&summary, &[name]).peak_bytes),
            [8 * MB, 64 * MB]
        );
        assert_eq!(gpu(&summary, &["small"]).process_peak_bytes, 72 * MB);
    });
}

#[test]
fn random_programs_agree_with_the_model() {
    for machine in Sim::each_unknown() {
        machine.run(|| {
            let stream = stream(0).context().new_stream().unwrap();
            drop(tensor(&stream, 1));
            for seed in 0..40 {
                let (program, profiler) = (Program::random(seed), Profiler::new());
                program.run(&profiler, |bytes| tensor(&stream, bytes));
                let summary = profiler.get_summary();
                for (path, model) in program.expect(|bytes| bytes) {
                    let memory = gpu(&summary, &path);
                    assert_eq!(
                        (
                            memory.precision,
                            [
                                memory.peak_bytes,
                                memory.process_peak_bytes,
                                memory.process_rise_bytes
                            ]
                        ),
                        (
                            Precision::Exact,
                            [model.peak, model.process_peak, model.process_rise]
                        ),
                        "seed {seed}, {path:?}"
                    );
                    assert_eq!(
                        [
                            memory.allocated_bytes,
                            memory.freed_bytes,
                            memory.allocations
                        ],
                        [model.allocated, model.freed, model.allocations].map(Some),
                        "seed {seed}, {path:?}"
                    );
                }
            }
            assert_eq!(
                now(Space::cuda(0)).live_bytes,
                Some(sim::ledger(0).live_bytes)
            );
        });
    }
}

#[test]
fn a_task_is_charged_only_for_its_own_polls() {
    Sim::new().run(|| {
        let stream = stream(0);
        let hold = async |bytes| {
            let _first = tensor(&stream, bytes);
            yield_once().await;
            let _second = tensor(&stream, bytes);
            yield_once().await;
        };
        let (mut small, mut large) = (
            pin!(hold(4 * MB).in_scope("small")),
            pin!(hold(32 * MB).in_scope("large")),
        );
        while poll_once(small.as_mut()).is_pending() | poll_once(large.as_mut()).is_pending() {}
        let summary = gpumemprof::get_summary();
        for (name, peak) in [("small", 8 * MB), ("large", 64 * MB)] {
            let memory = gpu(&summary, &[name]);
            assert_eq!(
                (memory.precision, memory.peak_bytes, memory.net_bytes),
                (Precision::Exact, peak, 0)
            );
        }
    });
}

#[test]
fn only_an_attached_thread_counts_towards_a_scope() {
    Sim::new().run(|| {
        let stream = stream(0);
        let work = |bytes| {
            let stream = stream.clone();
            move || drop(tensor(&stream, bytes))
        };
        profile_context!("parent", {
            let _own = tensor(&stream, MB);
            std::thread::spawn(gpumemprof::current().wrap(work(8 * MB)))
                .join()
                .unwrap();
            std::thread::spawn(work(64 * MB)).join().unwrap();
        });
        let summary = gpumemprof::get_summary();
        let memory = gpu(&summary, &["parent"]);
        assert_eq!(
            (memory.peak_bytes, memory.process_rise_bytes),
            (9 * MB, 65 * MB)
        );
        let mut findings = summary.findings().iter();
        assert!(findings.any(|finding| finding.kind == "unattached" && finding.space == "cuda:0"));
    });
}

#[test]
fn a_scope_on_an_exact_device_makes_no_driver_call() {
    Sim::new().run(|| {
        let _held = tensor(&stream(0), MB);
        assert_eq!(now(Space::cuda(0)).precision, Precision::Exact);
        let calls = sim::thread_calls();
        for _ in 0..10_000 {
            profile_context!("outer", { profile_context!("inner", {}) });
            assert!(poll_once(pin!(async {}.in_scope("task"))).is_ready());
        }
        assert_eq!(sim::thread_calls(), calls);
    });
}
