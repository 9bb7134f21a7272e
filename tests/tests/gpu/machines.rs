//! Machines that are not the plain one.

use gpumemprof::{Precision, Space, SpaceSummary, Term, profile_context};
use gpumemprof_tests::sim::{self, CAPACITY_BYTES};
use gpumemprof_tests::{MB, Sim, figures};

use crate::raw::{Function, make, run};
use crate::{assert_mentions, assert_passive, gpu, now, stream, tensor, unhooked};

fn term(space: &SpaceSummary, key: &str) -> Option<Term> {
    let terms = &space.reconciliation.as_ref()?.terms;
    terms.iter().find(|term| term.key == key).cloned()
}

fn bytes(space: &SpaceSummary, key: &str) -> Option<u64> {
    term(space, key)?.bytes.map(i64::unsigned_abs)
}

#[test]
fn a_driver_that_is_loaded_after_the_first_scope_is_exact() {
    for machine in [Sim::new(), Sim::new().versioned_name_only()] {
        machine.run(|| {
            profile_context!("before", {});
            assert!(!sim::is_loaded());
            let _kept = profile_context!("first use", { tensor(&stream(0), 8 * MB) });
            let memory = gpu(&gpumemprof::get_summary(), &["first use"]);
            assert_eq!(
                (memory.precision, memory.peak_bytes),
                (Precision::Exact, 8 * MB)
            );
            assert_passive();
        });
    }
}

#[test]
fn a_program_on_the_second_device_leaves_the_first_alone() {
    for machine in [Sim::new(), unhooked(Sim::new())] {
        machine.run(|| {
            let stream = stream(1);
            profile_context!("work", { drop(tensor(&stream, 8 * MB)) });
            let summary = gpumemprof::get_summary();
            assert_eq!(
                figures(&summary, &["work"], Space::cuda(1)).peak_bytes,
                8 * MB
            );
            assert_eq!(
                (summary.peak_space(), summary.space(Space::cuda(0))),
                (Some("cuda:1"), None)
            );
            assert_eq!(sim::ledger(0), sim::Ledger::default());
            assert_passive();
        });
    }
}

#[test]
fn reordered_devices_and_mig_instances_are_matched_by_uuid() {
    for (list, is_mig) in [("1,0", false), ("GPU-a001", false), ("MIG-b101", true)] {
        Sim::new().visible_devices(list).mig(is_mig).run(|| {
            let _live = tensor(&stream(0), 8 * MB);
            sim::set_other_process(0, 111 * MB);
            sim::set_other_process(1, 222 * MB);
            let space = now(Space::cuda(0));
            assert_eq!(space.device_name.as_deref(), Some("Simulated GPU 1"));
            assert_eq!(
                ["process", "others", "total"].map(|key| bytes(&space, key)),
                [sim::ledger(0).process_bytes, 222 * MB, CAPACITY_BYTES].map(Some)
            );
        });
    }
}

fn without_process_figures() -> [(Sim, &'static str); 5] {
    [
        (Sim::new().container(true), "container"),
        (Sim::new().wsl(true), "WSL"),
        (Sim::new().without_nvml(), "cannot be loaded"),
        (Sim::new().nvml_mismatch(true), "different versions"),
        (
            Sim::new().without_symbol("nvmlDeviceGetComputeRunningProcesses_v3"),
            "this version of NVML",
        ),
    ]
}

#[test]
fn what_nvml_cannot_tell_is_unmeasured_with_the_reason() {
    for (machine, reason) in without_process_figures() {
        machine.run(|| {
            let _live = tensor(&stream(0), 8 * MB);
            let space = now(Space::cuda(0));
            assert_eq!(
                (space.precision, bytes(&space, "live")),
                (Precision::Exact, Some(8 * MB))
            );
            assert_eq!(
                ["context", "process", "others"].map(|key| bytes(&space, key)),
                [None; 3]
            );
            assert_mentions(&term(&space, "process").unwrap().reason, reason);
        });
    }
}

#[test]
fn with_no_source_at_all_the_device_is_unavailable() {
    for (machine, reason) in without_process_figures() {
        machine.run(|| {
            let _stream = stream(0);
            profile_context!("load", {
                Function::unhooked("cuMemAlloc_v2").make(&[2048 * MB])
            });
            let space = now(Space::cuda(0));
            assert_eq!(
                (space.precision, space.live_bytes, space.peak_bytes),
                (Precision::Unavailable, None, None)
            );
            assert_mentions(&space.reason, reason);
            assert_eq!(
                gpumemprof::get_summary()
                    .scope(&["load"])
                    .unwrap()
                    .memory(Space::cuda(0)),
                None
            );
        });
    }
}

#[test]
fn unified_memory_has_no_limit_of_its_own() {
    Sim::new().unified_memory(true).run(|| {
        let _live = tensor(&stream(0), 8 * MB);
        let space = now(Space::cuda(0));
        assert_eq!(
            (
                space.live_bytes,
                space.capacity_bytes,
                space.within.as_deref()
            ),
            (Some(8 * MB), None, Some("host memory"))
        );
        assert_eq!(["free", "total"].map(|key| term(&space, key)), [None, None]);
    });
}

#[test]
fn a_driver_without_pools_is_exact_with_hooks_and_sampled_without() {
    let machine = Sim::new().pools(false);
    for (machine, precision) in [
        (machine.clone(), Precision::Exact),
        (unhooked(machine), Precision::Sampled),
    ] {
        machine.run(|| {
            let stream = stream(0);
            now(Space::cuda(0));
            let _live = profile_context!("load", { tensor(&stream, 8 * MB) });
            let memory = gpu(&gpumemprof::get_summary(), &["load"]);
            assert_eq!((memory.precision, memory.peak_bytes), (precision, 8 * MB));
            assert_passive();
        });
    }
}

#[test]
fn a_missing_symbol_costs_only_what_depends_on_it() {
    let cases = [
        ("cuDeviceGetMemPool", Precision::Sampled),
        ("cuMemPoolGetAttribute", Precision::Sampled),
        ("cuMemPoolSetAttribute", Precision::Sampled),
        ("cuDeviceGetDefaultMemPool", Precision::Exact),
        ("cuDeviceGetUuid_v2", Precision::Exact),
        ("cuDevicePrimaryCtxGetState", Precision::Exact),
        ("cuPointerGetAttribute", Precision::Exact),
        ("cuStreamIsCapturing", Precision::Exact),
        ("cuThreadExchangeStreamCaptureMode", Precision::Exact),
        ("cuMemCreate", Precision::Exact),
    ];
    for (symbol, precision) in cases {
        Sim::new().without_symbol(symbol).run(|| {
            let _stream = stream(0);
            let own = make("cuStreamCreate", &[1]);
            profile_context!("work", {
                run(
                    "cuMemFreeAsync",
                    &[make("cuMemAllocAsync", &[8 * MB, own]), own],
                )
            });
            let space = now(Space::cuda(0));
            assert_eq!(
                (space.precision, space.peak_bytes),
                (precision, Some(8 * MB)),
                "{symbol}"
            );
            if precision != Precision::Exact {
                assert_mentions(&space.reason, symbol);
            }
        });
    }
}

#[test]
fn a_graph_capture_survives_and_its_allocations_take_nothing() {
    for (machine, is_hooked) in [(Sim::new(), true), (unhooked(Sim::new()), false)] {
        machine.run(|| {
            let stream = stream(0);
            let (captured, other) = (make("cuStreamCreate", &[1]), make("cuStreamCreate", &[1]));
            drop(tensor(&stream, 100 * MB));
            run("cuStreamBeginCapture_v2", &[captured, 0]);
            profile_context!("capture", {
                run(
                    "cuMemFreeAsync",
                    &[make("cuMemAllocAsync", &[64 * MB + 1, captured]), captured],
                );
                make("cuMemAllocAsync", &[MB + 1, other]);
                drop(gpumemprof::get_summary());
            });
            run("cuStreamEndCapture", &[captured]);
            assert_eq!(
                gpu(&gpumemprof::get_summary(), &["capture"]).peak_bytes,
                MB + 1
            );
            if is_hooked {
                assert_mentions(&now(Space::cuda(0)).reason, "captured into graphs");
            }
            assert_passive();
        });
    }
}

#[test]
fn an_unknown_option_is_named() {
    Sim::new().env("GPUMEMPROF_CUDA", "no-hook").run(|| {
        let _live = tensor(&stream(0), MB);
        assert_mentions(&now(Space::cuda(0)).reason, "`no-hook` in GPUMEMPROF_CUDA");
    });
}

#[test]
fn a_newer_driver_lists_a_containers_processes() {
    Sim::new().container(true).driver_version(565, 57).run(|| {
        let _live = tensor(&stream(0), 8 * MB);
        let process = bytes(&now(Space::cuda(0)), "process");
        assert_eq!(process, Some(sim::ledger(0).process_bytes));
    });
}

#[test]
fn nvmls_records_are_read_at_the_size_that_the_driver_writes() {
    for minor in [42, 43, 86, 104] {
        let machine = Sim::new().other_process(100 * MB);
        machine.driver_version(535, minor).run(|| {
            let _live = tensor(&stream(0), 8 * MB);
            let process = bytes(&now(Space::cuda(0)), "process");
            assert_eq!(process, Some(sim::ledger(0).process_bytes));
        });
    }
}

#[test]
fn a_slow_nvml_is_read_less_often() {
    Sim::new().nvml_microseconds(50_000).run(|| {
        let stream = stream(0);
        // Each is a new high, which would otherwise get a reading.
        let _live: Vec<_> = (0..16)
            .map(|step| {
                std::thread::sleep(std::time::Duration::from_millis(60));
                tensor(&stream, 1024 << step)
            })
            .collect();
        let readings = sim::calls_to("nvmlDeviceGetComputeRunningProcesses_v3");
        assert!(readings <= 7, "{readings}");
    });
}

#[test]
fn a_code_from_a_newer_driver_is_given_as_a_number() {
    Sim::new().pool_error(12_345).run(|| {
        let _live = tensor(&stream(0), MB);
        let reason = now(Space::cuda(0)).reason;
        assert_mentions(&reason, "cuMemPoolGetAttribute answered error 12345");
    });
}

#[test]
fn a_toolkits_stub_on_the_library_path_is_not_called() {
    let stub = "int cuDeviceGetCount(int *count) { return 34; }";
    let stub = crate::linking::library("stub", stub, &[]);
    let folder = stub.with_file_name("stubs");
    std::fs::create_dir_all(&folder).unwrap();
    if !gpumemprof_tests::is_child() {
        std::fs::copy(&stub, folder.join("libcuda.so")).unwrap();
    }
    let path = std::env::join_paths([folder, Sim::new().library_dir()]).unwrap();
    Sim::new().child().env("LD_LIBRARY_PATH", path).run(|| {
        run("cuInit", &[]);
        run("cuCtxSetCurrent", &[make("cuDevicePrimaryCtxRetain", &[0])]);
        make("cuMemAlloc_v2", &[MB]);
        assert_eq!(now(Space::cuda(0)).live_bytes, Some(MB));
    });
}
