//! The language model, which is downloaded once (271 MB). Run it optimised.
#![cfg(all(target_os = "linux", not(feature = "cuda")))]

use std::process::Command;

use gpumemprof::{Space, Summary};

const GENERATE: &str = env!("CARGO_BIN_EXE_generate");

/// The profile of a run under `ulimit FLAG MEGABYTES`, or what it said if it failed.
fn run_within(flag: &str, megabytes: u64, contexts: &str) -> Result<Summary, String> {
    let folder = tempfile::tempdir().unwrap();
    let json = folder.path().join("profile.json");
    let limits = format!("ulimit -c 0 && ulimit {flag} {}", megabytes << 10);
    let output = Command::new("sh")
        .args(["-c", &format!("{limits} && exec \"$@\""), "sh", GENERATE])
        .args(["--contexts", contexts])
        .env("GPUMEMPROF", &json)
        // Each thread takes address space, so the limits below hold only for so many.
        .env("RAYON_NUM_THREADS", "2")
        .output()
        .unwrap();
    match output.status.success() {
        true => Ok(Summary::load(json).unwrap()),
        false => Err(String::from_utf8_lossy(&output.stderr).into_owned()),
    }
}

/// Each finding of growth, with its site.
fn leaks(arguments: &str) -> Vec<String> {
    let folder = tempfile::tempdir().unwrap();
    let json = folder.path().join("profile.json");
    let mut command = Command::new(GENERATE);
    command.args(arguments.split(' ')).env("GPUMEMPROF", &json);
    assert!(command.output().unwrap().status.success());
    let summary: serde_json::Value = serde_json::from_slice(&std::fs::read(json).unwrap()).unwrap();
    let findings = summary["findings"].as_array().unwrap().iter();
    let growth = findings.filter(|finding| finding["kind"] == "growth");
    growth.map(ToString::to_string).collect()
}

#[test]
fn generation_is_no_leak_but_a_cache_that_outlives_its_request_is() {
    assert_eq!(leaks("--tokens 200"), [""; 0]);
    assert_eq!(leaks("--tokens 30 --requests 8"), [""; 0]);
    let found = leaks("--tokens 30 --requests 8 --keep-cache");
    let is_cache =
        |leak: &String| leak.contains("Tensor>::cat\"") && leak.contains("Block::forward");
    assert!(found.len() == 1 && is_cache(&found[0]), "{found:?}");
}

#[test]
fn the_guide_shows_what_is_printed() {
    let samples = gpumemprof_tests::manual::assert_samples("generate", || Command::new(GENERATE));
    assert_eq!(samples, 3);
}

#[test]
fn the_predicted_longest_context_fits_and_is_most_of_the_longest_that_does() {
    let download = Command::new(GENERATE).args(["--tokens", "0"]).output();
    assert!(download.unwrap().status.success());
    for (flag, megabytes) in [("-v", 1400), ("-d", 1100)] {
        let run = |contexts: &str| run_within(flag, megabytes, contexts);
        let summary = run("128,256,384,512,768").unwrap();
        let fit = summary.fit(&["prefill"], Space::HEAP).unwrap();
        let limit = fit.limit_bytes().unwrap();
        let predicted = fit.largest_within("tokens", limit).unwrap();
        println!("ulimit {flag}, {megabytes} MB: {predicted} tokens, by {fit}");

        run(&predicted.to_string()).unwrap();
        let longer = run(&(predicted * 10 / 7).to_string());
        let complaint = longer
            .map(drop)
            .expect_err("the prediction is below 70% of the longest");
        assert!(complaint.contains("out of memory"), "{complaint}");
    }
}
