//! The terms between a program's tensors and the whole device.

use gpumemprof::{Precision, Reconciliation, Space, profile_context};
use gpumemprof_tests::sim::{self, CAPACITY_BYTES, CONTEXT_BYTES};
use gpumemprof_tests::{MB, Sim};

use crate::raw::{Function, make};
use crate::{assert_mentions, assert_passive, gpu, now, stream, tensor, unhooked};

/// The terms of `cuda:0`, whose sums are checked.
fn terms() -> Reconciliation {
    let reconciliation = now(Space::cuda(0)).reconciliation.unwrap();
    let mut sum = 0;
    for term in &reconciliation.terms {
        assert_eq!(term.bytes.is_none(), term.reason.is_some(), "{term:?}");
        if term.is_sum {
            assert_eq!(term.bytes, Some(sum), "{reconciliation:?}");
        } else {
            sum += term.bytes.unwrap_or(0);
        }
    }
    reconciliation
}

#[track_caller]
fn assert_terms(expected: &[(&str, u64)]) {
    let terms = terms();
    for (key, bytes) in expected {
        assert_eq!(
            terms.bytes(key),
            Some(bytes.cast_signed()),
            "{key} in {terms:?}"
        );
    }
}

#[test]
fn each_term_equals_the_ledger() {
    for machine in Sim::each_unknown() {
        machine
            .other_process(700 * MB)
            .driver_reserved(50 * MB)
            .run(|| {
                let stream = stream(0);
                let _live = tensor(&stream, 10 * MB + 1);
                drop(tensor(&stream, 100 * MB));
                make("cuMemAlloc_v2", &[20 * MB]);
                let ledger = sim::ledger(0);
                assert_terms(&[
                    ("live", 10 * MB + 1),
                    ("pool_slack", ledger.pool_reserved_bytes - (10 * MB + 1)),
                    ("outside_pool", ledger.outside_pool_bytes),
                    ("context", CONTEXT_BYTES),
                    ("process", ledger.process_bytes),
                    ("others", 750 * MB),
                    ("free", CAPACITY_BYTES - 700 * MB - ledger.process_bytes),
                    ("total", CAPACITY_BYTES + 50 * MB),
                ]);
                let reserved = ledger.pool_reserved_bytes + ledger.outside_pool_bytes;
                assert_eq!(now(Space::cuda(0)).reserved_bytes, Some(reserved));
                assert_passive();
            });
    }
}

#[test]
fn managed_memory_and_missed_blocks_keep_the_sums_right() {
    Sim::new().run(|| {
        let _live = tensor(&stream(0), 10 * MB);
        make("cuMemAllocManaged", &[6 * MB, 1]);
        Function::unhooked("cuMemAllocAsync").make(&[12 * MB]);
        assert_terms(&[
            ("live", 10 * MB),
            ("missed", 12 * MB),
            ("pool_slack", 10 * MB),
            ("outside_pool", 0),
            ("context", CONTEXT_BYTES),
            ("others", 6 * MB),
        ]);
        let others = terms().terms.into_iter().find(|term| term.key == "others");
        assert_mentions(&others.map(|term| term.label), "managed");
    });
}

#[test]
fn without_hooks_what_is_outside_the_pool_is_unmeasured() {
    unhooked(Sim::new()).run(|| {
        let _live = tensor(&stream(0), 10 * MB);
        make("cuMemAlloc_v2", &[20 * MB]);
        assert_terms(&[
            ("live", 10 * MB),
            ("pool_slack", 22 * MB),
            ("context", CONTEXT_BYTES + 20 * MB),
        ]);
        assert_eq!(terms().bytes("outside_pool"), None);
    });
}

#[test]
fn another_process_filling_the_device_is_not_charged_to_this_one() {
    Sim::new().run(|| {
        let stream = stream(0);
        let _live = profile_context!("work", {
            let live = tensor(&stream, 32 * MB);
            sim::set_other_process(0, CAPACITY_BYTES - sim::ledger(0).process_bytes);
            assert!(stream.alloc_zeros::<u8>(1 << 20).is_err());
            live
        });
        assert_eq!(
            gpu(&gpumemprof::get_summary(), &["work"]).process_peak_bytes,
            32 * MB
        );
        assert_terms(&[
            ("others", CAPACITY_BYTES - CONTEXT_BYTES - 32 * MB),
            ("free", 0),
        ]);
        assert_eq!(now(Space::cuda(0)).failed_allocations, Some(1));
    });
}

#[test]
fn gigabytes_outside_an_unused_pool_fall_back_to_nvml() {
    for machine in [Sim::new(), unhooked(Sim::new())] {
        machine.run(|| {
            let _stream = stream(0);
            now(Space::cuda(0));
            profile_context!("load", {
                Function::unhooked("cuMemAlloc_v2").make(&[6144 * MB])
            });
            let space = now(Space::cuda(0));
            assert_eq!(
                (space.precision, space.peak_bytes),
                (Precision::Sampled, Some(sim::ledger(0).process_bytes))
            );
            assert_mentions(&space.reason, "pool was never used");
            let memory = gpu(&gpumemprof::get_summary(), &["load"]);
            assert_eq!(
                (memory.precision, memory.peak_bytes),
                (Precision::Sampled, 6144 * MB)
            );
            assert_passive();
        });
    }
}

#[test]
fn an_exact_sliver_of_the_device_is_reported_as_such() {
    for machine in [Sim::new(), unhooked(Sim::new())] {
        machine.run(|| {
            let untracked = || {
                let summary = gpumemprof::get_summary();
                let mut findings = summary.findings().iter();
                findings
                    .find(|finding| finding.kind == "untracked" && finding.space == "cuda:0")
                    .map(|finding| finding.bytes)
            };
            let _live = tensor(&stream(0), MB);
            assert_eq!(untracked(), None);
            Function::unhooked("cuMemAlloc_v2").make(&[6144 * MB]);
            assert_eq!(untracked(), Some(6144 * MB + CONTEXT_BYTES));
        });
    }
}
