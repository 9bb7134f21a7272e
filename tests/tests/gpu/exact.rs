//! Exact figures from the hooks, for a cudarc that loads the driver at run time.

use std::sync::Barrier;

use gpumemprof::{Precision, Space, profile_context};
use gpumemprof_tests::{MB, Sim, sim};

use crate::{assert_passive, gpu, stream, tensor};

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
