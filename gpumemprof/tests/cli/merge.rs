use serde_json::{Value, json};

use crate::support::{Folder, MB, Ran, replaced, row, summary, unfinished};

/// A rank on a GPU of its own, whose attention takes `size` MB.
fn rank(rank: u64, size: u64) -> Value {
    let rows = [
        row("load", 1, 100 * MB, 0),
        row("step", 9, (size + 1) * MB, 0),
        row(&format!("step/attention_{rank}"), 9, size * MB, 0),
    ];
    let mut run = replaced(
        &summary((100 + size) * MB, rows),
        "heap",
        &format!("cuda:{}", rank % 8),
    );
    run["process"]["rank"] = json!(rank);
    run
}

fn merge(runs: impl IntoIterator<Item = Value>, options: &[&str]) -> Ran {
    let folder = Folder::new();
    for (file, run) in runs.into_iter().enumerate() {
        folder.save(&format!("{file}.json"), &run);
    }
    folder.run(&[&["merge", "."], options].concat())
}

fn job(sizes: &[u64]) -> impl Iterator<Item = Value> {
    (0..).zip(sizes).map(|(at, &size)| rank(at, size))
}

#[test]
fn the_outlying_rank_is_named_with_its_scope() {
    merge(job(&[50, 51, 250, 49]), &[]).expect(
        0,
        &[
            "4 processes; rank 2 stands out in cuda",
            "rank 2 peaks at 350.00 MB, 200.00 MB above the median, mostly in step > attention_#",
            "(whole process) 4 149.00 MB 150.00 MB 350.00 MB rank 2",
            "add up to 800.00 MB",
        ],
    );
    merge(job(&[50, 90]), &[]).expect(0, &["rank 1 stands out"]);
    merge(job(&[90, 0, 90, 90]), &[]).expect(0, &["rank 1 peaks at 100.00 MB, 90.00 MB below"]);
    for even in [&[50][..], &[50, 52, 49, 60], &[100, 200, 300, 400]] {
        merge(job(even), &[]).expect(0, &["none stands out"]);
    }
}

#[test]
fn a_thousand_ranks() {
    let sizes: Vec<u64> = (0..1000)
        .map(|rank| if rank == 617 { 99 } else { 50 + rank % 3 })
        .collect();
    let found = merge(job(&sizes), &["--json"]).json();
    assert_eq!(found["processes"][999]["rank"], 999);
    assert_eq!(
        found["spaces"][0]["sum_of_peaks_bytes"],
        (100_000 + sizes.iter().sum::<u64>()) * MB
    );
    assert_eq!(
        found["spaces"][0]["outliers"],
        json!([{"name": "rank 617", "rank": 617, "peak_bytes": 199 * MB, "path": ["step", "attention_#"]}])
    );
}

#[test]
fn what_is_odd_about_the_job_is_said() {
    let runs = [
        rank(0, 50),
        unfinished(rank(1, 50)),
        replaced(&rank(3, 900), "exact", "sampled"),
    ];
    merge(runs, &[]).expect(
        0,
        &[
            "none stands out",
            "rank 1 was killed or is still running in train > backward",
            "no file for rank 2",
            "cuda is sampled in only 1 of 3 processes",
        ],
    );
    merge([rank(0, 1), rank(0, 1)], &[]).expect(2, &["of the same process"]);
    merge([], &[]).expect(2, &["holds no .gmp or .json file"]);
    merge([summary(MB, []), summary(9 * MB, [])], &[]).expect(0, &["1.json stands out"]);
    Folder::new()
        .save("a", &summary(MB, []))
        .run(&["merge", "a", "./a"])
        .expect(2, &["given twice"]);
}

#[test]
fn a_gpu_is_named_by_its_api() {
    let on_vulkan = job(&[50, 90]).map(|mut run| {
        run["spaces"][0]["class"] = json!("device");
        replaced(&run, "cuda:", "vulkan:")
    });
    merge(on_vulkan, &[]).expect(0, &["rank 1 stands out in vulkan"]);
}
