//! Damaged summaries and budgets, through every reader, report and command: no panic and no hang.

use std::panic::{AssertUnwindSafe, catch_unwind};

use fastrand::Rng;
use ratatui::Terminal;
use ratatui::backend::TestBackend;
use ratatui::crossterm::event::KeyCode;
use serde_json::{Value, json};

use super::sheet::Sheet;
use super::top::view::View;
use crate::Summary;
use crate::report::compare::diff::{Diff, Options};
use crate::report::compare::merge::Merger;
use crate::report::compare::{budgets, check};
use crate::report::format::Format;

const SUMMARY: &str = include_str!("../../../tests/fixtures/summary-v1.json");
const BUDGETS: &str = include_str!("../../../tests/fixtures/budgets-v1.toml");

/// `GPUMEMPROF_FUZZ_ROUNDS` asks for a longer run.
fn seeds() -> std::ops::Range<u64> {
    0..std::env::var("GPUMEMPROF_FUZZ_ROUNDS").map_or(200, |rounds| rounds.parse().unwrap())
}

/// The fixture, and every part of the format that it lacks.
fn whole_summary() -> Value {
    let mut summary: Value = serde_json::from_str(SUMMARY).unwrap();
    let memory = json!({"precision": "watermark", "peak_bytes": 9 << 20, "net_bytes": -5, "process_peak_bytes": 9 << 20,
        "process_rise_bytes": 9 << 20, "reserved_peak_bytes": 32 << 20});
    summary["scopes"][0]["memory"]["cuda:0"] = memory.clone();
    summary["scopes"][1]["open_memory"] = json!({"heap": memory});
    summary["scopes"][1]["open_calls"] = json!(1);
    summary["spaces"].as_array_mut().unwrap().push(json!({
        "name": "cuda:0", "precision": "watermark", "live_bytes": 1, "peak_bytes": 64 << 20, "capacity_bytes": 1 << 30,
        "reserved_bytes": 5, "device_name": "GPU", "open_at_peak": [["load"]],
        "reconciliation": {"moment": "now", "terms": [{"key": "live", "label": "live", "bytes": 1},
            {"key": "process", "label": "all", "bytes": 7, "is_sum": true}]}}));
    let thread = |name| json!({"space": "heap", "name": name, "running": 1, "ended": 2, "peak_bytes": 2 << 20, "net_bytes": 1, "allocated_bytes": 1, "allocations": 1});
    summary["threads"] = json!([thread("worker")]);
    summary["alive"] = json!([{"space": "heap", "path": ["load"], "bytes": 9, "backtraces": [{"bytes": 9, "frames": ["f at a.rs:1"]}]}]);
    let stack = json!([{"function": "<a::B<T> as c::D>::e", "file": "/registry/src/x/a-1/src/b.rs", "line": 1}, {"function": "a+0x1"}, {"function": "main"}]);
    let site = |path: Value, stack: &Value| {
        json!({"space": "heap", "path": path, "at_peak_bytes": 3 << 20, "alive_bytes": 1 << 20, "at_peak_error_bytes": 1 << 16,
        "alive_blocks": 2, "allocated_bytes": 9 << 20, "allocations": 7, "estimated": true, "stack": stack})
    };
    summary["sites"] = json!([
        site(json!(["load"]), &stack),
        site(json!([]), &stack),
        site(json!([]), &json!([]))
    ]);
    summary["failures"] = json!([{"space": "heap", "requested_bytes": 9 << 20, "live_bytes": 2 << 20, "open_scopes": [{"name": "load"}],
        "holders": summary["alive"], "stack": stack, "sites": summary["sites"],
        "room": {"verdict": "fragmented", "reserved_bytes": 32 << 20, "free_bytes": 30 << 20, "largest_gap_bytes": 8 << 20}}]);
    let module = |children: Value| {
        json!({"name": "layer", "path": "model.layer", "measured_bytes": 8, "parameters": 2, "handle_bytes": 1,
        "parts": [{"device": "cpu", "dtype": "f32", "bytes": 8, "parameters": 2}], "notes": [], "children": children})
    };
    summary["footprints"] = json!([module(json!([module(json!([])), module(json!([]))]))]);
    summary["process"] = json!({"program": "train", "pid": 7, "rank": 1, "elapsed_ns": 900, "unfinished_at_unix_ns": 5,
        "open_scopes": [[{"name": "load", "tags": {"n": 1.5}}]]});
    summary["timeline"] = json!({"end_ns": 900, "is_thinned": false, "paths": [[], ["load"], ["finish", "step"]],
        "threads": [{"id": 1, "name": "main", "slices": [{"path": 1, "start_ns": 5, "end_ns": 700},
            {"path": 2, "start_ns": 9, "end_ns": 80, "name": "step", "is_open": true}]}],
        "sites": [{"path": 1, "stack": stack}, {"path": 0, "stack": stack}],
        "levels": [{"space": "heap", "points": [{"ns": 5, "bytes": 900, "held": [[1, 500], [2, 300]], "sites": [[0, 400], [1, 90]]},
            {"ns": 70, "bytes": 400, "held": [[1, 100]]}, {"ns": 800, "bytes": 0}]},
            {"space": "cuda:0", "points": [{"ns": 5, "bytes": 1}]}]});
    let event = |action, address, bytes| json!({"ns": 9, "action": action, "address": address, "bytes": bytes, "site": 0});
    summary["timeline"]["block_histories"] = json!([{"space": "cuda:0", "dropped_events": 3, "sites": [{"path": 1, "stack": stack}],
        "before": [event("segment_alloc", 512, 900), event("segment_alloc", 2048, 9), event("alloc", 600, 50)],
        "events": [event("alloc", 640, 90), event("alloc", 800, 9), event("free", 800, 9), event("segment_free", 2048, 9),
            {"ns": null, "action": "alloc", "address": 1, "bytes": 70, "placement": "no_address"}]}]);
    summary
}

fn extreme(rng: &mut Rng) -> Value {
    let sizes = [0, 1, 1 << 32, 1 << 53, i64::MAX as u64, 1 << 63, u64::MAX];
    json!(sizes[rng.usize(..sizes.len())])
}

/// Changes about one value in `rarity`, mostly keeping its type so that the text is still read.
fn damage(value: &mut Value, key: &str, rarity: u32, rng: &mut Rng) {
    let is_hit = rng.u32(..rarity) == 0;
    match value {
        Value::Object(fields) => fields
            .iter_mut()
            .for_each(|(key, field)| damage(field, key, rarity, rng)),
        Value::Array(items) => {
            // Points refer to these by their places.
            let is_bands = items.first().is_some_and(|item| item["path"].is_u64());
            let is_bands = is_bands && key == "sites";
            items
                .iter_mut()
                .for_each(|item| damage(item, key, rarity, rng));
            match rng.u8(..4) {
                _ if !is_hit || key == "held" || items.first().is_some_and(Value::is_u64) => {}
                0 if !["path", "paths"].contains(&key) && !is_bands => items.clear(),
                1 => items.extend(items.clone()),
                _ => rng.shuffle(items),
            }
        }
        _ if !is_hit || ["format", "version", "site"].contains(&key) => {}
        Value::Number(number) if ["path", "held"].contains(&key) => {
            *value = if number.as_u64() < Some(3) {
                json!(rng.u8(..3))
            } else {
                extreme(rng)
            }
        }
        Value::Number(number) if key == "sites" && number.as_u64() < Some(2) => {
            *value = json!(rng.u8(..2))
        }
        Value::Number(_) if ["pid", "rank", "line"].contains(&key) => {
            *value = json!([0, u32::MAX][rng.usize(..2)])
        }
        Value::Number(number) if number.is_f64() => {
            *value = json!([0.0, -1.0, 5e-324, 1e19, f64::MAX, f64::MIN][rng.usize(..6)])
        }
        Value::Number(_)
            if ["net_bytes", "bytes"].contains(&key) && rng.bool() || key == "net_bytes" =>
        {
            *value =
                json!([i64::MAX, 0, if key == "bytes" { 1 } else { i64::MIN }][rng.usize(..3)]);
        }
        Value::Number(_) => *value = extreme(rng),
        Value::String(_) if key == "precision" => {
            *value = json!(["exact", "watermark", "sampled", "unavailable"][rng.usize(..4)])
        }
        Value::String(_) if key == "action" => {
            *value = json!(["alloc", "free", "segment_alloc", "segment_free"][rng.usize(..4)])
        }
        Value::String(_) if key == "placement" => {
            *value = json!(["in_reserve", "own_segment", "no_address"][rng.usize(..3)])
        }
        Value::String(_) if key == "verdict" => {
            *value = json!(["full", "fragmented", "not_full"][rng.usize(..3)])
        }
        Value::String(_) => {
            let long = "長e\u{301} > ".repeat(60);
            let texts = [
                "",
                " ",
                "heap",
                "rss",
                "cuda:0",
                "load",
                "batch_7",
                "#",
                "(other)",
                "\x1b[2J\n\0",
                "a|`b\\",
                "❤\u{fe0f}\u{200d}",
                &long,
            ];
            *value = json!(texts[rng.usize(..texts.len())]);
        }
        Value::Bool(flag) => *flag ^= true,
        Value::Null => {}
    }
}

fn garble(text: &str, rng: &mut Rng) -> Vec<u8> {
    let pieces: [&[u8]; 14] = [
        b"",
        b"\n",
        b"\"",
        b"[",
        b"]]",
        b"{",
        b"-",
        b"99999999999999999999",
        b"e999",
        b"**",
        b" > ",
        b"\xff",
        "é".as_bytes(),
        b"\0",
    ];
    let mut bytes = text.as_bytes().to_vec();
    for _ in 0..rng.u8(1..4) {
        let start = rng.usize(..=bytes.len());
        let end = if rng.u8(..20) == 0 {
            bytes.len()
        } else {
            bytes.len().min(start + rng.usize(..4))
        };
        bytes.splice(
            start..end,
            pieces[rng.usize(..pieces.len())].iter().copied(),
        );
    }
    bytes
}

fn assert_harmless(text: &str) {
    assert!(
        !text.contains(|c: char| c.is_control() && c != '\n'),
        "{text:?}"
    );
}

fn lay_out(sheet: &Sheet) {
    assert_harmless(&sheet.text(false));
    assert_harmless(&sheet.markdown());
}

fn exercise(summary: &Summary, other: &Summary, rng: &mut Rng) {
    assert_harmless(&summary.to_string());
    for format in Format::endings().split(", ").filter_map(Format::of) {
        format.render(summary);
    }
    let (profile, other) = (summary.profile(), other.profile());
    let options = Options {
        fail_above: "10%".parse().ok(),
        ..Options::default()
    };
    for (old, new) in [(profile, other), (other, profile)] {
        lay_out(&super::diff::sheet(
            &Diff::between(old, new, &options),
            &options,
        ));
    }
    assert_eq!(Diff::between(profile, profile, &options).regressions(), 0);
    lay_out(&super::check::sheet(&check::check(
        profile,
        &budgets::parse(BUDGETS.as_bytes()).unwrap(),
    )));
    let mut merger = Merger::default();
    for (file, mut profile) in [profile, other, other]
        .map(Clone::clone)
        .into_iter()
        .enumerate()
    {
        profile
            .process
            .iter_mut()
            .for_each(|process| process.pid = file as u32);
        merger.add("file", &profile).unwrap();
    }
    lay_out(&super::merge::sheet(&merger.finish()));
    let mut view = View::default();
    view.update(Ok(summary.clone()));
    let mut terminal = Terminal::new(TestBackend::new(rng.u16(..90), rng.u16(..30))).unwrap();
    for key in [
        KeyCode::End,
        KeyCode::Char('s'),
        KeyCode::Char('v'),
        KeyCode::BackTab,
    ] {
        view.press(key);
        terminal.draw(|frame| view.draw(frame)).unwrap();
    }
}

#[test]
fn summaries_with_extreme_values() {
    let (whole, mut read, mut failed) = (whole_summary(), 0, Vec::new());
    let mut previous = Summary::from_json(&whole.to_string()).unwrap();
    for seed in seeds() {
        let (mut value, rng) = (whole.clone(), &mut Rng::with_seed(seed));
        damage(&mut value, "", [2, 6, 30][seed as usize % 3], rng);
        if let Ok(summary) = Summary::from_json(&value.to_string()) {
            let exercised = catch_unwind(AssertUnwindSafe(|| exercise(&summary, &previous, rng)));
            failed.extend(exercised.is_err().then_some(seed));
            (previous, read) = (summary, read + 1);
        }
    }
    assert!(failed.is_empty(), "seeds {failed:?}");
    assert!(
        read > seeds().end / 2,
        "only {read} were read, too few to test much"
    );
}

#[test]
fn garbled_summaries() {
    let whole = whole_summary().to_string();
    let sound = Summary::from_json(&whole).unwrap();
    for seed in seeds() {
        let rng = &mut Rng::with_seed(seed);
        match Summary::from_bytes(&garble(&whole, rng)) {
            Ok(summary) => exercise(&summary, &sound, rng),
            Err(error) => assert!(error.to_string().contains("summary"), "{error}"),
        }
    }
}

#[test]
fn garbled_budgets() {
    let (summary, mut read) = (Summary::from_json(SUMMARY).unwrap(), 0);
    for seed in seeds() {
        if let Ok(budgets) = budgets::parse(&garble(BUDGETS, &mut Rng::with_seed(seed))) {
            lay_out(&super::check::sheet(&check::check(
                summary.profile(),
                &budgets,
            )));
            read += 1;
        }
    }
    assert!((1..seeds().end).contains(&read));
}
