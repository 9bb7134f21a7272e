//! Leak verdicts on random programs whose truth is known. `SEEDS=100..200` tries others, and more.

use std::ops::Range;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use serde_json::Value;

const SHAPES: &str = env!("CARGO_BIN_EXE_shapes");

fn shapes(prefix: &str) -> Vec<String> {
    let list = Command::new(SHAPES).env("GPUMEMPROF", "off").output();
    let list = String::from_utf8(list.unwrap().stdout).unwrap();
    let named = list.lines().filter(|name| name.starts_with(prefix));
    named.map(Into::into).collect()
}

fn seeds() -> Range<u64> {
    let seeds = std::env::var("SEEDS").unwrap_or("1000..1003".into());
    let (start, end) = seeds.split_once("..").unwrap();
    start.parse().unwrap()..end.parse().unwrap()
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Verdict {
    Healthy,
    LeaksInCulprit,
    LeaksElsewhere,
}

fn verdict(shape: &str, seed: u64, naming: u64) -> Verdict {
    let folder = tempfile::tempdir().unwrap();
    let json = folder.path().join("run.json");
    let mut command = Command::new(SHAPES);
    command
        .arg(shape)
        .args([seed, naming].map(|it| it.to_string()));
    let output = command.env("GPUMEMPROF", &json).output().unwrap();
    let has_panicked = String::from_utf8_lossy(&output.stderr).contains("panicked");
    assert!(output.status.success() && !has_panicked, "{output:?}");
    let summary: Value = serde_json::from_slice(&std::fs::read(json).unwrap()).unwrap();
    let mut findings = summary["findings"].as_array().unwrap().iter();
    let Some(growth) = findings.find(|finding| finding["kind"] == "growth") else {
        return Verdict::Healthy;
    };
    let mut spaces = summary["spaces"].as_array().unwrap().iter();
    let space = spaces
        .find(|space| space["name"] == growth["space"])
        .unwrap();
    assert!(
        growth["bytes"].as_u64() <= space["peak_bytes"].as_u64(),
        "{growth}"
    );
    match growth["stack"].to_string().contains("leaking::culprit") {
        true => Verdict::LeaksInCulprit,
        false => Verdict::LeaksElsewhere,
    }
}

#[track_caller]
fn assert_right(prefix: &str, truth: Verdict, percent: usize) {
    let shapes = shapes(prefix);
    let runs: Vec<_> = shapes
        .iter()
        .flat_map(|shape| seeds().map(move |seed| (shape, seed)))
        .collect();
    let wrong: Vec<_> = runs
        .iter()
        .filter(|(shape, seed)| verdict(shape, *seed, 0) != truth)
        .collect();
    println!(
        "{prefix}: {} of {} are wrong: {wrong:?}",
        wrong.len(),
        runs.len()
    );
    assert!(shapes.len() >= 18 && 100 * (runs.len() - wrong.len()) >= percent * runs.len());
}

#[test]
fn leaks_are_found_at_their_function() {
    assert_right("leak", Verdict::LeaksInCulprit, 95);
}

#[test]
fn a_container_whose_last_holder_is_not_its_main_maker_is_a_leak() {
    assert_ne!(verdict("leak_replaced_in_turns", 2008, 0), Verdict::Healthy);
}

#[test]
fn healthy_programs_are_not_accused() {
    assert_right("healthy", Verdict::Healthy, 98);
}

/// Sampling and threads leave a little to chance, whatever the names and the load.
#[test]
fn neither_other_names_nor_a_busy_machine_change_the_verdicts() {
    let all = |naming| -> Vec<_> {
        let shapes = shapes("").into_iter().zip(seeds().start..);
        shapes
            .map(|(shape, seed)| (verdict(&shape, seed, naming), shape))
            .collect()
    };
    let (calm, is_done) = (all(0), AtomicBool::new(false));
    let busy = std::thread::scope(|threads| {
        for _ in 0..std::thread::available_parallelism().unwrap().get() {
            threads.spawn(|| {
                while !is_done.load(Relaxed) {
                    std::hint::spin_loop();
                }
            });
        }
        let busy = threads.spawn(|| all(1)).join();
        is_done.store(true, Relaxed);
        busy.unwrap()
    });
    let changed: Vec<_> = calm
        .iter()
        .zip(&busy)
        .filter(|(calm, busy)| calm != busy)
        .collect();
    assert!(changed.len() <= 2, "{changed:?}");
}
