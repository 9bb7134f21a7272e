//! Each faulty program's report names the guilty scope first, and its fixed twin's finds nothing.

use std::process::Command;

use gpumemprof::{Finding, Space, Summary};

use crate::common::profile;

const DIAGNOSE: &str = env!("CARGO_BIN_EXE_diagnose");
const MB: u64 = 1 << 20;

fn run(arguments: &[&str]) -> Summary {
    on_two_threads(Command::new(DIAGNOSE).args(arguments))
}

/// Each of candle's threads keeps a workspace, and many of them would be a finding of their own.
fn on_two_threads(program: &mut Command) -> Summary {
    profile(program.env("RAYON_NUM_THREADS", "2")).1
}

/// Each finding as `kind space path`.
#[track_caller]
fn assert_findings(summary: &Summary, expected: &[&str]) {
    let describe = |finding: &Finding| {
        let path = finding.path.as_ref().map_or("?".into(), |p| p.join("/"));
        format!("{} {} {path}", finding.kind, finding.space)
    };
    let findings: Vec<_> = summary.findings().iter().map(describe).collect();
    assert_eq!(findings, expected, "{summary}");
}

#[track_caller]
fn assert_within(share: f64, actual: u64, expected: u64) {
    let error = actual.abs_diff(expected) as f64 / expected as f64;
    assert!(error <= share, "{actual} is too far from {expected}");
}

fn pace(summary: &Summary) -> u64 {
    summary.findings()[0].bytes_per_call.unwrap()
}

#[test]
fn losses_kept_with_their_graph() {
    let summary = run(&["losses"]);
    assert_findings(&summary, &["growth heap step/Trainer::forward"]);
    // Two hidden layers each keep a product, a sum and a ReLU of 128 × 128 floats.
    assert_within(0.02, pace(&summary), 2 * 3 * 128 * 128 * 4);
    assert_findings(&run(&["losses", "--fixed"]), &[]);
}

#[test]
fn a_kv_cache_that_is_never_cleared() {
    let summary = run(&["kv-cache"]);
    assert_findings(&summary, &["growth heap request"]);
    // A key and a value of 128 floats for each of 64 tokens.
    assert_within(0.02, pace(&summary), 2 * 128 * 4 * 64);
    assert_findings(&run(&["kv-cache", "--fixed"]), &[]);
}

#[test]
fn a_kv_cache_that_keeps_its_history() {
    assert_findings(&run(&["history"]), &["growth heap "]);
    assert_findings(&run(&["history", "--fixed"]), &[]);
}

#[test]
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
fn the_lines_that_keep_graphs_are_named() {
    crate::common::assert_keepers_are_named("heap", |program| Command::new(program));
}

#[test]
fn attention_is_predicted_at_four_times_the_longest_length() {
    for (flags, findings) in [
        (&[][..], &["quadratic heap attention"][..]),
        (&["--fixed"], &[]),
    ] {
        let summary = run(&[&["attention"], flags].concat());
        assert_findings(&summary, findings);
        let fit = summary.fit(&["attention"], Space::HEAP).unwrap();
        assert_eq!(fit.tags().collect::<Vec<_>>(), [("seq_len", 128.0)]);
        if flags.is_empty() {
            let real = run(&["attention", "512"]).scope(&["attention"]).unwrap();
            let real = real.memory(Space::HEAP).unwrap().peak_bytes;
            assert_within(0.1, fit.predict(&[("seq_len", 512.0)]).unwrap(), real);
        }
    }
}

#[test]
fn weights_held_twice_at_load() {
    let (summary, fixed) = (run(&["weights"]), run(&["weights", "--fixed"]));
    assert_findings(&summary, &["spike heap load"]);
    let largest = &summary.at_peak()[0];
    assert_eq!(largest.path.as_ref().unwrap(), &["load", "read"]);
    assert_within(0.01, largest.bytes, 24 * MB);
    assert_findings(&fixed, &[]);
    let load = fixed.scope(&["load"]).unwrap().memory(Space::HEAP).unwrap();
    assert_within(0.05, load.peak_bytes, 24 * MB);
}

#[test]
fn a_leak_of_100_byte_blocks() {
    let summary = run(&["small-blocks"]);
    assert_findings(&summary, &["growth heap request/log"]);
    assert_eq!(pace(&summary), 100);
    assert_findings(&run(&["small-blocks", "--fixed"]), &[]);
}

#[test]
#[cfg(target_os = "linux")]
fn a_pool_that_keeps_freed_memory() {
    for machine in gpumemprof_tests::Sim::each_unknown() {
        let run = |arguments: &[&str]| profile(machine.command(DIAGNOSE).args(arguments)).1;
        let summary = run(&["pool"]);
        let spike = "spike cuda:0 prefill";
        assert_findings(&summary, &["slack cuda:0 prefill", spike]);
        assert_eq!(summary.findings()[0].bytes, (1536 - 8) * MB);
        assert_findings(&run(&["pool", "--fixed"]), &[spike]);
    }
}

#[test]
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
fn the_walkthroughs_show_what_is_printed() {
    let diagnose = || {
        let mut program = gpumemprof_tests::Sim::new().command(DIAGNOSE);
        program.env("RAYON_NUM_THREADS", "2");
        program
    };
    let samples = gpumemprof_tests::manual::assert_samples("diagnose", diagnose);
    assert_eq!(samples, 8);
}

#[test]
fn the_training_example_is_healthy() {
    assert_findings(
        &on_two_threads(&mut Command::new(crate::common::TRAIN)),
        &[],
    );
}

#[test]
fn bad_arguments_are_refused() {
    for (arguments, complaint) in [
        (&[][..], "usage: diagnose CASE"),
        (&["losses", "--fast"], "--fast"),
        (&["attention", "0"], "from 1 to 65535"),
    ] {
        let output = Command::new(DIAGNOSE).args(arguments).output().unwrap();
        let stderr = String::from_utf8_lossy(&output.stderr);
        assert!(
            !output.status.success() && stderr.contains(complaint),
            "{stderr}"
        );
    }
}
