//! Blocks and the memory that they are bound to, event by event.

use gpumemprof::Profiler;
use gpumemprof_tests::{MB, isolated};
use serde_json::{Value, json};

use crate::raw::Raw;

#[test]
fn the_history_has_segments_offsets_and_what_is_older_than_itself() {
    isolated(|| {
        let raw = Raw::open();
        raw.buffer(MB, raw.allocate(8 * MB, 0).unwrap(), 3 * MB);
        let profiler = Profiler::builder().timeline(true).build();
        let scope = profiler.profile_context("grow");
        let memory = raw.allocate(4 * MB, 0).unwrap();
        raw.destroy(raw.buffer(2 * MB, memory, MB));
        raw.buffer(3 * MB, memory, 0);
        raw.free(memory);
        drop(scope);

        let timeline = &json!(profiler.get_summary())["timeline"];
        let history = &timeline["block_histories"][0];
        let all = ["before", "events"].map(|part| history[part].as_array().unwrap().clone());
        let all = all.concat();
        let [first, second] = [0, 2].map(|at| all[at]["address"].as_u64().unwrap());
        assert!(first + 8 * MB <= second);
        let brief = |event: &Value| json!([event["action"], event["address"], event["bytes"]]);
        let expected = json!([
            ["segment_alloc", first, 8 * MB],
            ["alloc", first + 3 * MB, MB],
            ["segment_alloc", second, 4 * MB],
            ["alloc", second + MB, 2 * MB],
            ["free", second + MB, 2 * MB],
            ["alloc", second, 3 * MB],
            ["free", second, 3 * MB],
            ["segment_free", second, 4 * MB],
        ]);
        assert_eq!(all.iter().map(brief).collect::<Value>(), expected);
        let index = |value: &Value| value.as_u64().unwrap() as usize;
        let site = &history["sites"][index(&all[2]["site"])];
        assert_eq!(timeline["paths"][index(&site["path"])], json!(["grow"]));
        assert!(site["stack"].to_string().contains("Raw::allocate"));
    });
}
