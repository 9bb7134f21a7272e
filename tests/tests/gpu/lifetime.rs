//! Contexts and processes that end.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use gpumemprof::{Precision, Space, Summary, profile_context};
use gpumemprof_tests::sim::{self, Reason};
use gpumemprof_tests::{MB, Sim, block, figures};

use crate::raw::{make, run};
use crate::{assert_mentions, gpu, now, stream, tensor, unhooked};

#[test]
fn a_context_that_ends_takes_its_own_memory_and_is_not_touched_again() {
    for ending in [
        "cuDevicePrimaryCtxRelease_v2",
        "cuDevicePrimaryCtxReset_v2",
        "cuCtxDestroy_v2",
    ] {
        Sim::new().run(|| {
            run("cuInit", &[]);
            let is_primary = ending != "cuCtxDestroy_v2";
            let context = make(
                if is_primary {
                    "cuDevicePrimaryCtxRetain"
                } else {
                    "cuCtxCreate_v2"
                },
                &[],
            );
            run("cuCtxSetCurrent", &[context]);
            for (allocate, bytes) in [
                ("cuMemAlloc_v2", 8 * MB),
                ("cuMemAllocAsync", 2 * MB),
                ("cuMemHostAlloc", MB),
            ] {
                make(allocate, &[bytes]);
            }
            let process = sim::ledger(0).process_bytes;
            run(ending, &[if is_primary { 0 } else { context }]);
            profile_context!("later", {});
            let space = now(Space::cuda(0));
            assert_eq!(
                (space.live_bytes, space.peak_bytes),
                (Some(sim::ledger(0).live_bytes), Some(10 * MB))
            );
            assert_eq!(now(Space::PINNED).live_bytes, Some(0));
            assert_eq!(
                space.reconciliation.unwrap().bytes("process"),
                Some(process.cast_signed())
            );
            let reasons: Vec<_> = sim::forbidden_calls()
                .iter()
                .map(|call| call.reason)
                .collect();
            assert_eq!(
                reasons,
                [
                    Reason::Init,
                    Reason::ContextCreation,
                    Reason::ContextDestruction
                ],
                "only the test's own"
            );
        });
    }
}

#[test]
fn watermarks_outlive_the_context_and_claim_no_present_level() {
    unhooked(Sim::new()).run(|| {
        let stream = stream(0);
        profile_context!("work", { drop(tensor(&stream, 8 * MB)) });
        drop(stream);
        let space = now(Space::cuda(0));
        assert_eq!((space.peak_bytes, space.live_bytes), (Some(8 * MB), None));
        assert_eq!(sim::ledger(0).context_bytes, 0);
    });
}

#[test]
fn exit_with_a_live_context_reports_the_device() {
    #[gpumemprof::main(install = false)]
    fn main() {
        let stream = stream(0);
        let _live = profile_context!("load", { tensor(&stream, 8 * MB) });
        std::process::exit(7)
    }
    for machine in [Sim::new(), unhooked(Sim::new())] {
        let directory = (!gpumemprof_tests::is_child()).then(|| tempfile::tempdir().unwrap());
        let path = directory
            .as_ref()
            .map(|directory| directory.path().join("report.json"));
        let output = machine
            .env("GPUMEMPROF", path.clone().unwrap_or_default())
            .output(main);
        assert_eq!(output.status.code(), Some(7), "{output:?}");
        if let Some(path) = path {
            let summary = Summary::from_json(&std::fs::read_to_string(path).unwrap()).unwrap();
            assert_eq!(gpu(&summary, &["load"]).peak_bytes, 8 * MB);
            let terms = summary
                .space(Space::cuda(0))
                .unwrap()
                .reconciliation
                .as_ref()
                .unwrap();
            assert_eq!(
                ["live", "process"].map(|key| terms.bytes(key)),
                [Some(8 << 20), Some(332 << 20)]
            );
        }
    }
}

#[test]
fn a_forked_child_measures_its_heap_and_leaves_the_driver_alone() {
    // The simulator's lock is held at many of these forks, so a driver call in the child hangs it.
    fn in_child() {
        profile_context!("child", { drop(block(MB)) });
        let summary = gpumemprof::get_summary();
        assert_eq!(figures(&summary, &["child"], Space::HEAP).peak_bytes, MB);
        assert_eq!(summary.spaces()[0].precision, Precision::Unavailable);
        assert_mentions(&summary.spaces()[0].reason, "forked");
    }
    for machine in [Sim::new(), unhooked(Sim::new())] {
        machine.run(|| {
            let (stream, done) = (stream(0), AtomicBool::new(false));
            let _live = profile_context!("parent", { tensor(&stream, MB) });
            let statuses: Vec<_> = std::thread::scope(|scope| {
                scope.spawn(|| {
                    while !done.load(Relaxed) {
                        profile_context!("churn", { drop(tensor(&stream, MB)) });
                    }
                });
                let statuses = (0..20).map(|_| status_of_fork(in_child)).collect();
                done.store(true, Relaxed);
                statuses
            });
            assert_eq!(statuses, [0; 20]);
            assert_eq!(now(Space::cuda(0)).live_bytes, Some(MB));
        });
    }
}

fn status_of_fork(body: fn()) -> i32 {
    let mut status = -1;
    // SAFETY: the child runs `body` and exits, and the status is a live local.
    unsafe {
        let child = libc::fork();
        if child == 0 {
            libc::alarm(30);
            libc::exit(std::panic::catch_unwind(body).is_err().into());
        }
        libc::waitpid(child, &raw mut status, 0);
    }
    status
}
