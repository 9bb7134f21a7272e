//! A device's blocks event by event, as Python finds them in the export for PyTorch's viewer.

use std::process::Command;

use gpumemprof::{Profiler, Summary};
use gpumemprof_tests::{MB, Sim};
use serde_json::{Value, json};

use crate::raw::{self, Function};
use crate::{assert_passive, stream};

fn with_timeline() -> Profiler {
    Profiler::builder().timeline(true).build()
}

fn unpickled(summary: &Summary) -> Value {
    const READ: &str =
        "import json, pickle, sys; json.dump(pickle.load(open(sys.argv[1], 'rb')), sys.stdout)";
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("run.pickle");
    summary.save(&path).unwrap();
    let output = Command::new("python3")
        .args(["-c", READ])
        .arg(path)
        .output();
    serde_json::from_slice(&output.expect("python3").stdout).unwrap()
}

fn list(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().unwrap().iter()
}

/// Device 0's events but the redundant `free_requested`.
fn trace(snapshot: &Value) -> Value {
    let events = list(&snapshot["device_traces"][0]).filter(|it| it["action"] != "free_requested");
    let brief = |event: &Value| json!([event["action"], event["addr"], event["size"]]);
    events.map(brief).collect()
}

fn segments(snapshot: &Value) -> Value {
    let block = |it: &Value| json!([it["state"], it["address"], it["size"]]);
    let brief = |it: &Value| {
        let blocks: Value = list(&it["blocks"]).map(block).collect();
        json!([it["address"], it["total_size"], blocks])
    };
    let on_device = list(&snapshot["segments"]).filter(|segment| segment["device"] == 0);
    on_device.map(brief).collect()
}

fn notes(snapshot: &Value) -> String {
    let mut spaces = list(&snapshot["allocator_settings"]["gpumemprof_spaces"]);
    spaces.find(|it| it["device"] == 0).unwrap()["notes"].to_string()
}

fn history(summary: &Summary) -> Value {
    json!(summary)["timeline"]["block_histories"][0].clone()
}

#[inline(never)]
fn load_weights(bytes: u64) -> u64 {
    std::hint::black_box(raw::make("cuMemAlloc_v2", &[bytes]))
}

#[test]
fn the_viewer_gets_true_addresses_order_and_stacks() {
    Sim::new().run(|| {
        let _stream = stream(0);
        let early = load_weights(3 * MB);
        let profiler = with_timeline();
        let scope = profiler.profile_context("step");
        let pooled = raw::make("cuMemAllocAsync", &[1000, 0]);
        let plain = load_weights(5 * MB);
        raw::run("cuMemFreeAsync", &[pooled, 0]);
        let reused = raw::make("cuMemAllocAsync", &[900, 0]);
        assert_eq!(reused, pooled);
        assert_ne!(Function::named("cuMemFreeHost").status(&[plain]), 0);
        raw::run("cuMemFree_v2", &[early]);
        drop(scope);

        let summary = profiler.get_summary();
        let reread = Summary::from_json(&summary.to_json()).unwrap();
        let snapshot = unpickled(&reread);
        let expected = json!([
            ["segment_alloc", early, 3 * MB],
            ["alloc", early, 3 * MB],
            ["alloc", pooled, 1000],
            ["segment_alloc", plain, 5 * MB],
            ["alloc", plain, 5 * MB],
            ["free_completed", pooled, 1000],
            ["alloc", pooled, 900],
            ["free_completed", early, 3 * MB],
            ["segment_free", early, 3 * MB],
        ]);
        assert_eq!(trace(&snapshot), expected);
        let whole = json!([[plain, 5 * MB, [["active_allocated", plain, 5 * MB]]]]);
        assert_eq!(segments(&snapshot), whole);
        assert!(notes(&snapshot).contains("a pool that does not tell its segments"));

        let frames = |event: usize| list(&snapshot["device_traces"][0][event]["frames"]);
        let is_loader = |frame: &&Value| frame["name"].to_string().contains("load_weights");
        assert!(frames(1).any(|frame| is_loader(&frame)));
        assert!(!frames(2).any(|frame| is_loader(&frame)));
        let loader = frames(4).find(is_loader).unwrap();
        assert!(loader["filename"].to_string().contains("history.rs"));
        assert_eq!(frames(4).last().unwrap()["name"], "step");
        assert_eq!(history(&summary)["before"][0]["ns"], Value::Null);
        assert_passive();
    });
}

#[test]
fn memory_without_an_address_is_said_to_have_none() {
    Sim::new().run(|| {
        let (_stream, profiler) = (stream(0), with_timeline());
        let plain = load_weights(MB);
        for _ in 0..2 {
            raw::make("cuMemCreate", &[2 * MB, raw::on_device(0), 0]);
        }
        let snapshot = unpickled(&profiler.get_summary());
        let starts: Value = list(&segments(&snapshot)).map(|it| it[0].clone()).collect();
        assert_eq!(starts, json!([plain, plain + MB, plain + 3 * MB]));
        assert!(notes(&snapshot).contains("no address"));
    });
}

#[test]
fn old_events_are_dropped_and_live_blocks_stay_right() {
    Sim::new().run(|| {
        let (_stream, profiler) = (stream(0), with_timeline());
        let [kept, long_lived, brief] = [1, 2, 4].map(|size| load_weights(size * MB));
        raw::run("cuMemFree_v2", &[brief]);
        let [allocate, free] = ["cuMemAllocAsync", "cuMemFreeAsync"].map(Function::named);
        // Both threads are given the same addresses, which each free must release in time.
        let churn = || {
            let _stream = cudarc::driver::CudaContext::new(0).unwrap();
            (0..6000).for_each(|_| free.run(&[allocate.make(&[512, 0]), 0]));
        };
        std::thread::scope(|threads| drop([threads.spawn(churn), threads.spawn(churn)]));
        raw::run("cuMemFree_v2", &[long_lived]);

        let summary = profiler.get_summary();
        let history = history(&summary);
        assert_eq!(history["dropped_events"], 4005);
        assert_eq!(list(&history["events"]).count(), 20_000);
        let mut alive = std::collections::BTreeSet::new();
        for event in list(&history["before"]).chain(list(&history["events"])) {
            let address = event["address"].as_u64().unwrap();
            let is_alloc = event["action"] == "alloc";
            assert!(if is_alloc {
                alive.insert(address)
            } else {
                alive.remove(&address)
            });
        }
        assert_eq!(alive, [kept].into());
        assert_eq!(history["before"][1]["address"], long_lived);
        let limit = "latest 20,000 events and every live block; 4,005 older";
        assert!(summary.limits().concat().contains(limit), "{summary}");
    });
}

#[test]
fn there_is_none_without_a_timeline_or_for_a_device_that_is_not_exact() {
    for (machine, has_timeline) in [(Sim::new(), false), (crate::unhooked(Sim::new()), true)] {
        machine.run(|| {
            let _stream = stream(0);
            let profiler = Profiler::builder().timeline(has_timeline).build();
            let scope = profiler.profile_context("step");
            raw::make("cuMemAllocAsync", &[MB, 0]);
            drop(scope);
            let summary = profiler.get_summary();
            assert_eq!(history(&summary), Value::Null);
            assert!(!has_timeline || notes(&unpickled(&summary)).contains("invented"));
        });
    }
}

#[test]
fn segments_are_tiled_by_their_blocks_and_gaps() {
    let snapshot = unpickled(&gpumemprof_tests::awkward::with_segments());
    let at = gpumemprof_tests::awkward::SEGMENT;
    let tiles = json!([
        ["inactive", at, 100],
        ["active_allocated", at + 100, 200],
        // It begins within the one before.
        ["active_allocated", at + 300, 50],
        ["inactive", at + 350, 650],
    ]);
    assert_eq!(segments(&snapshot), json!([[at, 1000, tiles]]));
    let notes = notes(&snapshot);
    assert!(
        notes.contains("7 older events") && !notes.contains("pool"),
        "{notes}"
    );
}
