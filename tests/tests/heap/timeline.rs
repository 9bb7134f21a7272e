//! The timeline, as the JSON has it.

use std::pin::pin;

use gpumemprof::prelude::*;
use gpumemprof::{Profiler, profile_context};
use gpumemprof_tests::{KB, MB, block, isolated, poll_once, yield_once};
use serde_json::Value;

use crate::assert_near;

fn timeline(profiler: &Profiler) -> Value {
    serde_json::to_value(profiler.get_summary()).unwrap()["timeline"].take()
}

fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn number(value: &Value) -> u64 {
    value.as_u64().unwrap()
}

fn path(timeline: &Value, index: &Value) -> String {
    items(&timeline["paths"][number(index) as usize])
        .iter()
        .map(|name| name.as_str().unwrap())
        .collect::<Vec<_>>()
        .join("/")
}

fn assert_nested(slices: &[Value]) {
    let mut open_until = Vec::new();
    for slice in slices {
        open_until.retain(|&end| end > number(&slice["start_ns"]));
        assert!(
            open_until
                .last()
                .is_none_or(|&end| number(&slice["end_ns"]) <= end),
            "{slice}"
        );
        open_until.push(number(&slice["end_ns"]));
    }
}

#[test]
fn it_is_there_only_when_asked_for() {
    let profiler = Profiler::new();
    profile_context!(profiler, "scope", {});
    assert_eq!(timeline(&profiler), Value::Null);
}

#[test]
fn each_thread_has_its_calls_and_each_poll_is_a_slice() {
    let profiler = Profiler::builder().timeline(true).build();
    let _open = profiler.profile_context("open");
    let mut task = pin!(yield_once().in_scope("task"));
    while poll_once(task.as_mut()).is_pending() {}
    std::thread::spawn(gpumemprof::current().wrap(|| profile_context!("work", {})))
        .join()
        .unwrap();
    let timeline = timeline(&profiler);
    let threads: Vec<Vec<String>> = items(&timeline["threads"])
        .iter()
        .map(|thread| {
            items(&thread["slices"])
                .iter()
                .map(|slice| path(&timeline, &slice["path"]))
                .collect()
        })
        .collect();
    assert_eq!(
        threads,
        [&["open", "open/task", "open/task"][..], &["open/work"]]
    );
    assert_eq!(timeline["threads"][0]["slices"][0]["is_open"], true);
    let slices = items(&timeline["threads"][0]["slices"]).iter();
    let polls: Vec<_> = slices.map(|slice| slice["is_poll"] == true).collect();
    assert_eq!(polls, [false, true, true]);
    assert_nested(items(&timeline["threads"][0]["slices"]));
}

#[test]
fn thinning_keeps_one_brief_peak_its_holder_and_its_call() {
    isolated(|| {
        let profiler = Profiler::builder().timeline(true).build();
        let _weights = profile_context!(profiler, "load", { block(10 * MB) });
        for i in 0..150_000 {
            profile_context!(profiler, "step_{i}", {
                (0..3).for_each(|_| drop(block(8 * KB)));
                profile_context!("inner", { drop(block(if i == 77_777 { MB } else { 1 })) });
            });
        }
        let timeline = timeline(&profiler);
        let slices = items(&timeline["threads"][0]["slices"]);
        assert!(timeline["is_thinned"] == true && slices.len() < 21_000);
        assert_nested(slices);

        let heap = items(&timeline["levels"])
            .iter()
            .find(|levels| levels["space"] == "heap")
            .unwrap();
        let points = items(&heap["points"]);
        assert!(points.len() <= 1024 && points.is_sorted_by_key(|point| number(&point["ns"])));
        let peak = points
            .iter()
            .max_by_key(|point| number(&point["bytes"]))
            .unwrap();
        assert_near(number(&peak["bytes"]), 11 * MB, 128 * KB);
        let held: Vec<_> = items(&peak["held"])
            .iter()
            .map(|pair| (path(&timeline, &pair[0]), number(&pair[1])))
            .collect();
        assert!(
            held.contains(&("load".into(), 10 * MB)) && held.contains(&("step_#/inner".into(), MB)),
            "{held:?}"
        );
        let during = slices.iter().filter(|slice| {
            (number(&slice["start_ns"])..=number(&slice["end_ns"])).contains(&number(&peak["ns"]))
        });
        let during: Vec<_> = during
            .map(|slice| (path(&timeline, &slice["path"]), slice["name"].as_str()))
            .collect();
        assert_eq!(
            during,
            [
                ("step_#".into(), Some("step_77777")),
                ("step_#/inner".into(), None)
            ]
        );
    });
}
