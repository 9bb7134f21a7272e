//! The pool's high-water marks, with the hooks out of the way.

use std::pin::pin;

use gpumemprof::prelude::*;
use gpumemprof::{
    CpuMemoryProfiler, GpuMemoryProfiler, Precision, Profiler, Space, profile_context,
};
use gpumemprof_tests::model::Program;
use gpumemprof_tests::sim::{self, Reason};
use gpumemprof_tests::{MB, Sim, block, figures, poll_once, yield_once};

use crate::{assert_passive, gpu, stream, tensor, unhooked};

#[test]
fn nested_peaks_are_right_whichever_way_the_unknowns_fall() {
    for machine in Sim::each_unknown() {
        unhooked(machine).run(|| {
            let stream = stream(0);
            profile_context!("outer", {
                drop(tensor(&stream, 1000 * MB));
                stream.synchronize().unwrap();
                let _kept = profile_context!("inner", {
                    let _temporary = tensor(&stream, 6 * MB);
                    tensor(&stream, 4 * MB)
                });
            });
            let summary = gpumemprof::get_summary();
            let (outer, inner) = (
                gpu(&summary, &["outer"]),
                gpu(&summary, &["outer", "inner"]),
            );
            assert_eq!(
                (outer.peak_bytes, inner.peak_bytes, inner.process_rise_bytes),
                (1000 * MB, 10 * MB, 10 * MB)
            );
            assert_eq!(
                inner.net_bytes,
                if sim::unknowns().deferred_free {
                    10 << 20
                } else {
                    4 << 20
                }
            );
            assert_eq!(
                (inner.precision, inner.allocated_bytes),
                (Precision::Watermark, None)
            );
            assert_eq!(
                (outer.reserved_peak_bytes, inner.reserved_peak_bytes),
                (Some(1024 * MB), Some(32 * MB))
            );
            assert_eq!(
                (summary.peak_space(), summary.peak_memory_mb()),
                (Some("cuda:0"), Some(1000.0))
            );
            let reasons: Vec<_> = sim::forbidden_calls()
                .iter()
                .map(|call| call.reason)
                .collect();
            assert_eq!(reasons, [Reason::Synchronise], "only the test's own");
        });
    }
}

#[test]
fn random_programs_agree_with_the_model() {
    for machine in Sim::each_unknown() {
        unhooked(machine).run(|| {
            struct Synchronised(Option<cudarc::driver::CudaSlice<u8>>);
            impl Drop for Synchronised {
                fn drop(&mut self) {
                    let stream = self.0.as_ref().unwrap().stream().clone();
                    // cudarc frees in whichever context is current.
                    stream.context().bind_to_thread().unwrap();
                    self.0 = None;
                    stream.synchronize().unwrap();
                }
            }
            let (stream, unknowns) = (stream(0), sim::unknowns());
            drop(Synchronised(Some(tensor(&stream, 1))));
            for seed in 0..25 {
                let (program, profiler) = (Program::random(seed), Profiler::new());
                program.run(&profiler, |bytes| {
                    Synchronised(Some(tensor(&stream, bytes)))
                });
                let summary = profiler.get_summary();
                for (path, expected) in program.expect(|bytes| unknowns.round(bytes)) {
                    let memory = gpu(&summary, &path);
                    assert_eq!(
                        (
                            memory.peak_bytes,
                            memory.process_peak_bytes,
                            memory.net_bytes
                        ),
                        (
                            expected.process_rise,
                            expected.process_peak,
                            expected.process_net
                        ),
                        "seed {seed}, {path:?}"
                    );
                }
            }
        });
    }
}

#[test]
fn a_driver_that_is_loaded_inside_a_scope_is_not_missed() {
    for machine in [Sim::new(), Sim::new().versioned_name_only()] {
        unhooked(machine).run(|| {
            profile_context!("before", {});
            assert!(!sim::is_loaded());
            let _stream = profile_context!("first use", {
                let stream = stream(0);
                drop(tensor(&stream, 8 * MB));
                stream
            });
            let summary = gpumemprof::get_summary();
            assert_eq!(gpu(&summary, &["first use"]).peak_bytes, 8 * MB);
            assert_eq!(
                summary.scope(&["before"]).unwrap().memory(Space::cuda(0)),
                None
            );
            assert_passive();
        });
    }
}

#[test]
fn a_loaded_driver_is_not_initialised() {
    unhooked(Sim::new()).run(|| {
        sim::load();
        profile_context!("work", { drop(block(MB)) });
        let summary = gpumemprof::get_summary();
        assert_eq!(
            summary.spaces()[0].reason.as_deref(),
            Some("the program has not initialised CUDA")
        );
        assert_eq!(summary.peak_space(), Some("heap"));
        assert_passive();
    });
}

#[test]
fn each_device_is_its_own_space_and_the_busiest_is_the_main_one() {
    unhooked(Sim::new()).run(|| {
        let (streams, gpus, cpu) = (
            [stream(0), stream(1)],
            GpuMemoryProfiler::new(),
            CpuMemoryProfiler::new(),
        );
        profile_context!(gpus, "both", {
            drop(tensor(&streams[1], 64 * MB));
            // Another profiler's edges reset the same marks.
            profile_context!(cpu, "inner", { drop(tensor(&streams[0], 8 * MB)) });
        });
        let summary = gpus.get_summary();
        assert_eq!(
            [0, 1].map(|ordinal| figures(&summary, &["both"], Space::cuda(ordinal)).peak_bytes),
            [8 * MB, 64 * MB]
        );
        assert_eq!(
            (summary.peak_space(), cpu.get_summary().peak_space()),
            (Some("cuda:1"), Some("heap"))
        );
        assert_passive();
    });
}

#[test]
fn a_task_is_charged_only_for_its_own_polls() {
    unhooked(Sim::new()).run(|| {
        let stream = stream(0);
        let hold = async |bytes| {
            let _held = tensor(&stream, bytes);
            yield_once().await;
        };
        let (mut small, mut large) = (
            pin!(hold(8 * MB).in_scope("small")),
            pin!(hold(64 * MB).in_scope("large")),
        );
        while poll_once(small.as_mut()).is_pending() | poll_once(large.as_mut()).is_pending() {}
        let summary = gpumemprof::get_summary();
        assert_eq!(
            ["small", "large"].map(|name| gpu(&summary, &[name]).peak_bytes),
            [8 * MB, 64 * MB]
        );
    });
}

#[test]
fn with_no_reset_the_marks_are_left_alone_and_peaks_are_lower_bounds() {
    Sim::new()
        .env("GPUMEMPROF_CUDA", "no-hooks,no-reset")
        .run(|| {
            let stream = stream(0);
            profile_context!("first", { drop(tensor(&stream, 100 * MB)) });
            let _kept = profile_context!("second", { tensor(&stream, 10 * MB) });
            let summary = gpumemprof::get_summary();
            assert_eq!(
                ["first", "second"].map(|name| gpu(&summary, &[name]).peak_bytes),
                [100 * MB, 10 * MB]
            );
            assert_eq!(gpu(&summary, &["second"]).precision, Precision::Sampled);
            assert_eq!(sim::ledger(0).high_mark_resets, 0);
        });
}

#[test]
fn turned_off_the_driver_is_never_called() {
    Sim::new().env("GPUMEMPROF_CUDA", "off").run(|| {
        let stream = stream(0);
        let _held = tensor(&stream, MB);
        let calls = sim::calls();
        profile_context!("work", {});
        assert_eq!(
            gpumemprof::get_summary().spaces()[0].reason.as_deref(),
            Some("GPUMEMPROF_CUDA is off")
        );
        assert_eq!(sim::calls(), calls);
    });
}
