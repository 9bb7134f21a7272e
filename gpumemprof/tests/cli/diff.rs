use serde_json::{Value, json};

use crate::support::{Folder, MB, Ran, batches, replaced, row, summary, unfinished};

const GATE: &[&str] = &["--fail-above", "10%"];

fn diff(old: &Value, new: &Value, options: &[&str]) -> Ran {
    Folder::new()
        .save("old", old)
        .save("new", new)
        .run(&[&["diff", "old", "new"], options].concat())
}

fn step(peak: u64) -> Value {
    summary(500 * MB, [row("step", 1, peak, 0)])
}

#[test]
fn a_rise_fails_only_above_the_allowance() {
    let old = step(100 * MB);
    diff(&old, &step(110 * MB), GATE).expect(0, &["no regression above 10%", "+10.00 MB +10.0%"]);
    diff(&old, &step(110 * MB + 1), GATE)
        .expect(1, &["1 regression", "step heap peak 100.00 MB 110.00 MB"]);
    diff(&old, &step(50 * MB), GATE).expect(0, &["-50.00 MB -50.0%"]);
    diff(&old, &step(400 * MB), &[]).expect(0, &["1 change", "+300.0%"]);
    diff(&old, &step(164 * MB), &["--fail-above", "64MB"]).expect(0, &[]);
    diff(&old, &step(165 * MB), &["--fail-above", "64MB"]).expect(1, &[]);
    diff(&summary(10 * MB, []), &summary(20 * MB, []), GATE).expect(1, &["(whole process)"]);
    for (allowance, cause) in [
        ("10", "needs `%` or a unit"),
        ("NaN%", "percentage"),
        ("2,5%", "percentage"),
    ] {
        diff(&old, &old, &["--fail-above", allowance]).expect(2, &[cause]);
    }
}

#[test]
fn small_changes_are_below_the_floor() {
    diff(&step(100), &step(9000), GATE).expect(0, &["below 1.00 MB are ignored"]);
    diff(
        &step(100),
        &step(9000),
        &["--fail-above", "10%", "--floor", "1KB"],
    )
    .expect(1, &[]);
    diff(&step(100), &step(9000), &["--fail-above", "4KB"]).expect(1, &[]);
    diff(&step(0), &step(MB), GATE).expect(1, &[]);
}

#[test]
fn the_length_of_a_run_changes_nothing() {
    for old in [1, 3, 200, 5000] {
        for new in [2, 200, 5000] {
            let old = batches(old, 8 * MB, 2 << 20);
            diff(&old, &batches(new, 8 * MB, 2 << 20), &[]).expect(0, &["0 changes"]);
            diff(&old, &batches(new, 9 * MB, 2 << 20), GATE)
                .expect(1, &["batch_# > forward heap peak"]);
        }
    }
    let cache = |calls| summary(MB, [row("step", calls, MB, 50 << 20)]);
    diff(&cache(1000), &cache(10), GATE).expect(0, &[]);
    diff(&batches(9, MB, 0), &batches(900, MB, 4096), GATE)
        .expect(1, &["batch_# heap net 0 B 3.52 MB"]);
}

#[test]
fn a_few_numbered_layers_stay_apart() {
    let layers = |second| summary(MB, [row("fc1", 1, 90 * MB, 0), row("fc2", 1, second, 0)]);
    diff(&layers(10 * MB), &layers(20 * MB), GATE).expect(1, &["fc2 heap peak"]);
}

#[test]
fn a_renamed_scope_is_listed_and_passes() {
    let ran = diff(
        &step(9 * MB),
        &replaced(&step(9 * MB), "step", "train"),
        &["--fail-above", "0%", "--json"],
    );
    let found = ran.expect(0, &[]).json();
    assert_eq!(
        found["changes"][1],
        json!({"space": "heap", "path": ["train"], "figure": "peak", "precision": "exact",
        "old_bytes": null, "new_bytes": 9 * MB, "status": "added"})
    );
    assert_eq!(found["changes"][2]["status"], "removed");
}

#[test]
fn what_was_not_measured_alike_never_passes() {
    let (exact, sampled) = (step(9 * MB), replaced(&step(9 * MB), "exact", "sampled"));
    let (mut weak_row, mut bare_row, mut other_method) =
        (exact.clone(), exact.clone(), sampled.clone());
    weak_row["scopes"] = sampled["scopes"].clone();
    bare_row["scopes"][0]["memory"] = json!({});
    other_method["spaces"][0]["method"] = json!("from outside");
    let mut refused = exact.clone();
    refused["failures"] = json!([{"space": "heap", "requested_bytes": 9, "live_bytes": 1, "open_scopes": [], "holders": []}]);
    let nothing = replaced(&summary(0, []), "exact", "unavailable");
    for (old, new, cause) in [
        (
            &exact,
            &sampled,
            "heap is exact in the old run and sampled in the new",
        ),
        (
            &exact,
            &weak_row,
            "step in heap is exact in the old run and sampled",
        ),
        (
            &exact,
            &bare_row,
            "step in heap was not measured in the new run",
        ),
        (
            &bare_row,
            &exact,
            "step in heap was not measured in the old run",
        ),
        (&sampled, &other_method, "sampled differently"),
        (
            &replaced(&exact, "heap", "cuda:0"),
            &exact,
            "cuda:0 was not measured in the new run: no NVIDIA driver",
        ),
        (&exact, &unfinished(exact.clone()), "the new run was killed"),
        (&exact, &summary(500 * MB, []), "the new run has none"),
        (&exact, &refused, "an allocation failed in the new run"),
        (&nothing, &nothing, "nothing was measured"),
    ] {
        diff(old, new, GATE).expect(2, &[cause]);
    }
    diff(&exact, &exact, &["--space", "haep"]).expect(2, &["the measured spaces are heap"]);
    diff(&exact, &bare_row, &["--process-only"]).expect(0, &[]);
    diff(&sampled, &sampled, GATE).expect(0, &["≥500.00 MB", "lower bounds"]);
}

#[test]
fn rss_beside_an_exact_heap_counts_on_request() {
    let [old, new] = [50, 90].map(|rss| {
        let mut run = step(MB);
        run["spaces"][1] = json!({"name": "rss", "precision": "sampled", "peak_bytes": rss * MB});
        run
    });
    diff(&old, &new, GATE).expect(0, &["only with --space: rss"]);
    diff(&old, &new, &["--fail-above", "10%", "--space", "rss"]).expect(1, &[]);
}

#[test]
fn a_baseline_from_before_vulkan_was_measured_still_serves() {
    let (old, mut new) = (step(9 * MB), step(9 * MB));
    let gpu =
        json!({"name": "vulkan:0", "class": "device", "precision": "exact", "peak_bytes": MB});
    new["spaces"].as_array_mut().unwrap().push(gpu);
    diff(&old, &new, GATE).expect(0, &["compared only with --space: vulkan:0"]);
    diff(&new, &old, GATE).expect(2, &["vulkan:0"]);
}
