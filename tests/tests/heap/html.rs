//! The HTML report as a file, the table by name, and footprints in a summary. What the page does
//! in a browser is tested in `tests/browser`.

use gpumemprof::{Footprint, Profiler, Scale, Summary, profile_context};
use gpumemprof_tests::{KB, MB, block};
use serde_json::{Value, json};

use crate::{heap, profile};

fn page(summary: &Summary) -> String {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("run.html");
    summary.save(&file).unwrap();
    std::fs::read_to_string(file).unwrap()
}

/// The page's data, which ends where a browser would end it.
fn data(page: &str) -> Value {
    let (_, rest) = page.split_once("id=\"data\">").unwrap();
    serde_json::from_str(rest.split_once("</script").unwrap().0).unwrap()
}

fn by_name(summary: &Summary, space: &str) -> Value {
    let data = data(&page(summary));
    let mut spaces = data["spaces"].as_array().unwrap().iter();
    spaces.find(|one| one["name"] == space).unwrap()["by_name"].clone()
}

#[test]
fn no_name_becomes_markup() {
    let names = [
        "</script><b>",
        "<!--<script>",
        "/* script */",
        "/* style */",
        "/* data */",
        "a\"b\\\n\u{2028}模型",
    ];
    let hostile = page(&profile(|profiler| {
        for name in names {
            profile_context!(profiler, name, { drop(block(KB)) });
        }
    }));
    let plain = page(&profile(|_| {}));
    assert_eq!(hostile.matches('<').count(), plain.matches('<').count());
    let data = data(&hostile);
    let scopes = data["scopes"].as_array().unwrap();
    assert_eq!(Vec::from_iter(scopes.iter().map(|one| &one["name"])), names);
}

#[test]
fn the_page_refers_to_nothing_outside_itself() {
    let page = page(&profile(|_| {}));
    for reference in ["://", "src=", "url(", "\nimport ", "import("] {
        assert!(!page.contains(reference), "{reference}");
    }
    assert!(page.contains("default-src 'none'"));
}

#[test]
fn all_norms_make_one_row_of_their_own_bytes() {
    let mut kept = Vec::with_capacity(3);
    let summary = profile(|profiler| {
        let _model = profiler.profile_context("model");
        for [outer, inner] in [["blocks.0", "blocks.0.norm"], ["blocks.1", "blocks.1.norm"]] {
            let _block = profiler.profile_context(outer);
            drop(block(MB));
            kept.push(profile_context!(inner, { block(2 * MB) }));
        }
        profile_context!("head.norm", { drop(block(3 * MB)) });
    });
    let figures = |row: &Value| {
        json!(["name", "rows", "calls", "net_bytes", "allocated_bytes"].map(|key| &row[key]))
    };
    let rows = by_name(&summary, "heap");
    assert_eq!(
        Vec::from_iter(rows.as_array().unwrap().iter().map(figures)),
        [
            json!(["*.norm", 3, 3, 4 * MB, 7 * MB]),
            json!(["blocks.#", 2, 2, 0, 2 * MB]),
            json!(["model", 1, 1, 0, 0]),
        ]
    );
    assert_eq!(by_name(&summary, "rss"), json!([]));
    let text = summary.to_string();
    let line = text.lines().find(|line| line.starts_with("*.norm"));
    assert!(line.unwrap().contains("+4.00 MB  7.00 MB"), "{text}");
}

#[test]
fn own_bytes_that_cannot_be_known_are_not_zero() {
    let mut saved: Value =
        serde_json::from_str(include_str!("../../fixtures/summary-v1.json")).unwrap();
    // `forward` did more than its parent, and `save` was not measured.
    saved["scopes"][2]["memory"]["heap"]["allocated_bytes"] = json!(1u64 << 40);
    saved["scopes"][5]["memory"] = json!({});
    let rows = by_name(&Summary::from_json(&saved.to_string()).unwrap(), "heap");
    let of = |name: &str| {
        let mut rows = rows.as_array().unwrap().iter();
        let row = rows.find(|row| row["name"] == name).unwrap();
        json!([row["allocated_bytes"], row["at_peak_bytes"]])
    };
    assert_eq!(of("batch_#"), json!([null, 0]));
    assert_eq!(of("finish"), json!([null, 2 * MB]));
    assert_eq!(of("step"), json!([150 * MB, 54 * MB]));
}

#[test]
fn a_footprint_reaches_every_format_and_is_charged_to_no_scope() {
    let (old, new) = (vec![0f32; 1].footprint(), vec![0f32; 256].footprint());
    let summary = profile(|profiler| {
        profiler.add_footprint(&old);
        profiler.reset();
        assert_eq!(
            profiler.get_summary().footprints(),
            std::slice::from_ref(&old)
        );
        profile_context!(profiler, "add", { profiler.add_footprint(&new) });
    });
    let add = heap(&summary, &["add"]);
    assert_eq!((add.allocated_bytes, add.net_bytes), (Some(0), 0));
    assert_eq!(summary.footprints(), [new]);
    assert_eq!(Summary::from_json(&summary.to_json()).unwrap(), summary);
    let text = summary.to_string();
    let (_, table) = text.split_once("Footprint of vec").unwrap();
    assert!(table.contains("1.00 KB"), "{text}");
    assert_eq!(
        data(&page(&summary))["footprints"][0]["measured_bytes"],
        1024
    );
}

#[test]
fn footprints_are_bounded_and_always_read_back() {
    struct Chain(Vec<f32>, Option<Box<Self>>);
    impl Footprint for Chain {
        fn weigh(&self, scale: &mut Scale) {
            scale.field("weights", &self.0);
            if let Some(next) = &self.1 {
                scale.field("next", &**next);
            }
        }
    }
    let chain = (1..70).fold(Chain(vec![0.0], None), |next, _| {
        Chain(vec![0.0], Some(Box::new(next)))
    });
    let (profiler, mut footprint) = (Profiler::new(), chain.footprint());
    for model in 0..65 {
        footprint.name = format!("model_{model}");
        profiler.add_footprint(&footprint);
    }
    let summary = Summary::from_json(&profiler.get_summary().to_json()).unwrap();
    assert_eq!(summary.footprints().len(), 64);
    assert_eq!(summary.footprints()[63].parts, footprint.parts);
    assert!(summary.to_string().contains("first 64 footprints"));
}
