//! The examples on candle's real CUDA back end and the simulated driver.
//!
//! Each program runs as built, and its profile must equal the driver's ledger of that run. The
//! profiler has no say in where a scope starts and ends in that ledger: a replay without it does.

#[path = "../common/mod.rs"]
mod common;
mod footprint;
mod ledger;
mod replay;

use std::collections::BTreeMap;

use common::{EMBED, TRAIN, model, profile, weight_bytes};
use gpumemprof::{Precision, Space, Summary};
use gpumemprof_tests::Sim;
use ledger::{Figures, Ledger};

#[test]
fn embed_equals_the_ledger() {
    let folder = model();
    let scopes = agreed(EMBED, || replay::embed(folder));
    assert_eq!(scopes["load"].net, weight_bytes());
    assert_eq!(
        scopes["batch"].net,
        6 * 384 * 4,
        "one vector for each sentence"
    );
}

#[test]
fn train_equals_the_ledger() {
    let scopes = agreed(TRAIN, replay::train);
    let parameter_bytes = 4 * ((2 + 1) * 128 + (128 + 1) * 128 + 128 + 1);
    assert_eq!(scopes["Trainer::new"].net, 3 * parameter_bytes);
    assert_eq!(scopes["epoch_3"].net, 0);
}

#[test]
fn the_lines_that_keep_graphs_on_the_gpu_are_named() {
    common::assert_keepers_are_named("cuda:0", |program| Sim::new().command(program));
}

/// Checks `program`'s profile on each machine, and returns the figures of its scopes.
fn agreed(program: &str, replay: impl FnOnce()) -> BTreeMap<String, Figures> {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("replay");
    Sim::new().ledger_file(&file).run(|| {
        gpumemprof::global().stop();
        replay();
        assert!(gpumemprof::get_summary().scopes().is_empty());
    });
    let unprofiled = Ledger::read(&file);

    for (index, machine) in Sim::each_unknown().enumerate() {
        let file = folder.path().join(index.to_string());
        let (_, summary) = profile(&mut machine.clone().ledger_file(&file).command(program));
        let ledger = Ledger::read(&file);
        assert_eq!(
            ledger.changes.len(),
            unprofiled.changes.len(),
            "the replay has drifted"
        );
        assert_eq!(
            ledger.restricted_calls, unprofiled.restricted_calls,
            "{machine:?}"
        );
        assert_eq!(
            reported(&summary),
            ledger.figures(&unprofiled),
            "{machine:?}"
        );

        let levels = ledger.changes.iter().scan(0, |level, change| {
            *level += change;
            Some(*level as u64)
        });
        assert_eq!(
            summary.peak_bytes(Space::cuda(0)),
            levels.max(),
            "{machine:?}"
        );
    }
    unprofiled.figures(&unprofiled)
}

fn reported(summary: &Summary) -> BTreeMap<String, Figures> {
    let rows = summary.scopes().iter().map(|scope| {
        let path = scope.path.join("/");
        let Some(memory) = scope.memory(Space::cuda(0)) else {
            // It ends before the first allocation, from which on the device is measured.
            assert_eq!(path, "load/tokenizer", "no GPU figures");
            return (
                path,
                Figures {
                    calls: scope.calls,
                    ..Figures::default()
                },
            );
        };
        assert_eq!(memory.precision, Precision::Exact, "{path}");
        let figures = Figures {
            calls: scope.calls,
            peak: memory.peak_bytes,
            net: memory.net_bytes,
            allocated: memory.allocated_bytes.unwrap(),
            freed: memory.freed_bytes.unwrap(),
            allocations: memory.allocations.unwrap(),
        };
        (path, figures)
    });
    rows.collect()
}
