//! The JSON format.

use gpumemprof::{Space, Summary, profile_context};
use gpumemprof_tests::{MB, block};
use serde_json::{Value, json};

use crate::{heap, profile};

fn sample() -> Summary {
    profile(|profiler| {
        drop(profile_context!(profiler, "data_loading", {
            profile_context!("load", { block(4 * MB) })
        }))
    })
}

#[test]
fn the_fixed_keys_are_there_for_any_reader() {
    let value: Value = serde_json::from_str(&sample().to_json()).unwrap();
    assert_eq!(
        [&value["format"], &value["version"], &value["peak_space"]],
        [&json!("gpumemprof"), &json!(1), &json!("heap")]
    );
    assert!(value["peak_memory_mb"].as_f64().unwrap() >= 4.0);
    let load = &value["scopes"][1];
    assert_eq!(
        [&load["path"], &load["calls"]],
        [&json!(["data_loading", "load"]), &json!(1)]
    );
    assert!(load["total_ns"].is_u64() && load["memory"]["heap"]["process_peak_bytes"].is_u64());
    let expected = json!({ "precision": "exact", "peak_bytes": 4 * MB, "net_bytes": 4 * MB, "allocated_bytes": 4 * MB, "freed_bytes": 0, "allocations": 1 });
    expected
        .as_object()
        .unwrap()
        .iter()
        .for_each(|(key, expected)| assert_eq!(&load["memory"]["heap"][key], expected));
    let cuda = value["spaces"]
        .as_array()
        .unwrap()
        .iter()
        .find(|space| space["name"] == "cuda")
        .unwrap();
    assert_eq!(
        [&cuda["precision"], &cuda["peak_bytes"]],
        [&json!("unavailable"), &Value::Null]
    );
}

#[test]
fn a_summary_reads_back_whole() {
    let summary = sample();
    let text = summary.to_json();
    assert_eq!(Summary::from_json(&text).unwrap(), summary);
    assert_eq!(serde_json::from_str::<Summary>(&text).unwrap(), summary);
    assert_eq!(
        Summary::from_json(&format!("\u{feff}{}", text.replace('\n', "\r\n"))).unwrap(),
        summary
    );
}

#[test]
fn version_1_still_opens() {
    let text = include_str!("../../fixtures/summary-v1.json");
    let summary = Summary::from_json(text).unwrap();
    assert_eq!(heap(&summary, &["load"]).net_bytes, 4 << 20);
    assert_eq!(
        summary
            .scope(&["batch_#"])
            .unwrap()
            .worst_call(Space::HEAP)
            .unwrap()
            .name
            .as_deref(),
        Some("batch_299")
    );

    fn assert_kept(old: &Value, new: &Value) {
        match old {
            Value::Object(fields) => fields
                .iter()
                .for_each(|(key, old)| assert_kept(old, &new[key])),
            Value::Array(items) => items
                .iter()
                .enumerate()
                .for_each(|(at, old)| assert_kept(old, &new[at])),
            _ => assert_eq!(old, new),
        }
    }
    assert_kept(
        &serde_json::from_str(text).unwrap(),
        &serde_json::to_value(&summary).unwrap(),
    );
}

#[test]
fn a_bad_file_is_told_apart() {
    let good = sample().to_json();
    for (text, cause) in [
        (" \n", "empty"),
        (&good[..good.len() / 2], "cut off"),
        (
            r#"{"format": "gpumemprof", "version": 99, "scopes": 7}"#,
            "version 99, newer",
        ),
        (
            r#"{"format": 3, "traceEvents": []}"#,
            "not a gpumemprof summary",
        ),
        ("scope,calls\n", "not a gpumemprof summary"),
        (&good.replace("\"calls\": 1", "\"calls\": -1"), "damaged"),
        (
            r#"{"format": "gpumemprof", "version": 1, "spaces": [], "scopes": [{"path": [], "calls": 1, "total_ns": 1, "memory": {}}]}"#,
            "path has 0 names",
        ),
    ] {
        let error = Summary::from_json(text).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn a_file_is_cut_off_wherever_it_ends_early() {
    let whole = r#"{"format": "gpumemprof", "version": 1, "more": [-1.5e-7, true, null, "a\u00e9\n"], "spaces": [], "scopes": []}"#;
    Summary::from_json(whole).unwrap();
    for end in 1..whole.len() {
        let error = Summary::from_json(&whole[..end]).unwrap_err().to_string();
        assert!(error.contains("cut off"), "{}: {error}", &whole[..end]);
    }
}

#[cfg(unix)]
#[test]
fn a_replaced_file_keeps_its_permissions() {
    use std::os::unix::fs::PermissionsExt;

    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("run.json");
    std::fs::write(&path, "").unwrap();
    std::fs::set_permissions(&path, std::fs::Permissions::from_mode(0o600)).unwrap();
    sample().save(&path).unwrap();
    assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    assert_eq!(
        heap(&Summary::load(&path).unwrap(), &["data_loading"]).peak_bytes,
        4 * MB
    );
}
