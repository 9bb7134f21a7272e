//! A source that tells of its segments.

use serde_json::{Value, json};

use super::{Hook, Source};
use crate::base::internal;
use crate::meter::Spec;
use crate::record::{Class, Precision, Room, Space};

fn with_hook<R>(work: impl FnOnce(Hook<'_>) -> R) -> R {
    let own = internal();
    work(Hook::of(&own).unwrap())
}

/// A cache on a device, which no other test's summary takes for its main space.
fn pool(name: &str) -> Source {
    let spec = Spec::new(Space::custom(name), Class::Cache, Precision::Exact, "");
    with_hook(|_| Source::register(spec)).unwrap()
}

fn room(source: Source, request: u64) -> Option<Room> {
    with_hook(|_| source.room_for(request, source.reserved()))
}

#[test]
#[cfg_attr(miri, ignore = "it is slow there")]
fn a_request_is_set_against_the_gaps_in_the_segments() {
    let source = pool("gaps");
    assert_eq!(room(source, 1), None);
    with_hook(|hook| {
        for start in [3000, 1000, 2000] {
            source.segment_added(hook, start, 100);
        }
        for (address, bytes) in [(1000, 30), (1030, 40), (1070, 20), (2025, 75)] {
            source.alloc(hook, address, bytes);
        }
        source.free(hook, 1030);
        source.segment_removed(hook, 3000);
    });
    for (request, verdict, sentence) in [
        (76, "full", "too full: 75 B of the 200 B reserved was free"),
        (75, "fragmented", "but the largest gap was 40 B"),
        (41, "fragmented", "the pool was fragmented: 75 B of"),
        (40, "not_full", "with a gap of 40 B that"),
    ] {
        let room = room(source, request).unwrap();
        let expected = json!({"verdict": verdict, "reserved_bytes": 200, "free_bytes": 75, "largest_gap_bytes": 40});
        assert_eq!(json!(room), expected);
        assert!(room.to_string().contains(sentence), "{room}");
    }
}

#[test]
#[cfg_attr(miri, ignore = "a summary reads the system's files")]
fn the_history_has_segments_and_what_is_older_than_itself() {
    let source = pool("logged");
    with_hook(|hook| {
        source.segment_added(hook, 1000, 100);
        source.alloc(hook, 1010, 5);
    });
    let profiler = crate::Profiler::builder().timeline(true).build();
    let scope = profiler.profile_context("grow");
    with_hook(|hook| {
        source.segment_added(hook, 2000, 50);
        source.alloc(hook, 2000, 7);
        // Its free was not told.
        source.alloc_noted(hook, 2000, 9, 0, || None);
        source.free(hook, 2000);
        source.segment_removed(hook, 2000);
        source.segment_removed(hook, 2000);
    });
    drop(scope);
    let timeline = json!(profiler.get_summary())["timeline"].take();
    let mut histories = timeline["block_histories"].as_array().unwrap().iter();
    let history = histories.find(|it| it["space"] == "logged").unwrap();
    let all = ["before", "events"].map(|part| history[part].as_array().unwrap().clone());
    let all = all.concat();
    let brief = |event: &Value| json!([event["action"], event["address"], event["bytes"]]);
    let expected = json!([
        ["segment_alloc", 1000, 100],
        ["alloc", 1010, 5],
        ["segment_alloc", 2000, 50],
        ["alloc", 2000, 7],
        ["free", 2000, 7],
        ["alloc", 2000, 9],
        ["free", 2000, 9],
        ["segment_free", 2000, 50],
    ]);
    assert_eq!(all.iter().map(brief).collect::<Value>(), expected);
    let index = |value: &Value| value.as_u64().unwrap() as usize;
    let path = index(&history["sites"][index(&all[2]["site"])]["path"]);
    assert_eq!(timeline["paths"][path], json!(["grow"]));
}
