//! The exports. `.ci/heavy readers` gives the same files to the real viewers.

use gpumemprof::{Error, Profiler, Summary, profile_context};
use gpumemprof_tests::awkward::{self, GPU_BYTES, NAMES};
use gpumemprof_tests::{MB, block};
use serde_json::{Value, json};

fn bytes(summary: &Summary, file: &str) -> Vec<u8> {
    let folder = tempfile::tempdir().unwrap();
    summary.save(folder.path().join(file)).unwrap();
    std::fs::read(folder.path().join(file)).unwrap()
}

fn text(summary: &Summary, file: &str) -> String {
    String::from_utf8(bytes(summary, file)).unwrap()
}

fn events(trace: &str, phase: &str) -> Vec<Value> {
    let trace: Value = serde_json::from_str(trace).unwrap();
    let events = trace["traceEvents"].as_array().unwrap().iter();
    events
        .filter(|event| event["ph"] == phase)
        .cloned()
        .collect()
}

#[test]
fn a_trace_has_slices_by_thread_and_a_counter_for_each_space() {
    let trace = text(&awkward::summary("heap"), "run.trace.json");
    let slices = events(&trace, "X");
    let names: Vec<_> = slices
        .iter()
        .map(|slice| slice["name"].as_str().unwrap())
        .collect();
    assert_eq!(names, [&["outer"][..], &NAMES, &["outer_7"]].concat());
    let place = |slice: &Value| json!([slice["pid"], slice["tid"], slice["ts"], slice["dur"]]);
    assert_eq!(place(&slices[1]), json!([77, 1, 2.0, 0.5]));
    assert_eq!(place(&slices[11]), json!([77, 2, 1.5, 28.5]));
    assert_eq!(slices[11]["args"]["open"], true);

    let counters: Value = events(&trace, "C")
        .iter()
        .map(|point| json!([point["name"], point["ts"], point["args"]["bytes"]]))
        .collect();
    assert_eq!(
        counters,
        json!([
            ["heap", 0.0, 300],
            ["heap", 12.0, 15_500],
            ["heap", 21.0, 2000],
            ["cuda:1", 2.0, GPU_BYTES],
            ["cuda:1", 21.0, 0],
            ["rss (sampled)", 0.0, 9]
        ])
    );
}

#[test]
fn a_thinned_trace_says_so_in_the_name_of_its_process() {
    let json = awkward::summary("heap").to_json();
    let mut json: Value = serde_json::from_str(&json).unwrap();
    for is_thinned in [false, true] {
        json["timeline"]["is_thinned"] = is_thinned.into();
        let trace = text(
            &gpumemprof::Summary::from_json(&json.to_string()).unwrap(),
            "run.trace.json",
        );
        let name = &events(&trace, "M")[0];
        assert_eq!(name["name"], "process_name");
        assert_eq!(
            name["args"]["name"].as_str().unwrap().contains("thinned"),
            is_thinned
        );
    }
}

#[test]
fn a_format_that_would_be_empty_is_refused_with_the_remedy() {
    let folder = tempfile::tempdir().unwrap();
    let cause = |result| match result {
        Err(Error::Unwritable(cause)) => cause,
        other => panic!("{other:?}"),
    };
    let refused = cause(Profiler::new().export_chrome_trace(folder.path().join("trace")));
    assert!(refused.contains("no timeline was recorded") && refused.contains(".timeline(true)"));

    let empty = r#"{"format":"gpumemprof","version":1,"spaces":[],"scopes":[]}"#;
    let empty = Summary::from_json(empty).unwrap();
    for (file, wanted) in [
        ("a.pickle", "no timeline"),
        ("a.pprof", "no space was measured exactly"),
        ("a.folded", "no space was measured exactly"),
    ] {
        assert!(cause(empty.save(folder.path().join(file))).contains(wanted));
    }
    assert_eq!(folder.path().read_dir().unwrap().count(), 0);
}

#[test]
fn folded_stacks_are_of_one_space_and_add_up_to_its_peak() {
    let heap = text(&awkward::summary("heap"), "run.folded");
    let lines: Vec<_> = heap
        .lines()
        .map(|line| line.strip_prefix("peak of heap;").unwrap())
        .collect();
    assert_eq!(
        lines,
        [
            "outer 5000",
            "(outside any scope) 300",
            "(small blocks) 200",
            "outer;a；b 1000",
            "outer;say \"hi\", twice 1000",
            "outer;two\\nlines 1000",
            "outer;\\u{1b}[31mred 1000",
            "outer;=1+1 1000",
            "outer;GET /users 1000",
            "outer;</script> 1000",
            "outer;模型 1000",
            "outer;batch␣12 1000",
            "outer;Vec<f32>::new(n) 1000",
        ]
    );
    // A main space without owners gives way to the highest that has them.
    for main in ["cuda:1", "rss"] {
        let folded = text(&awkward::summary(main), "run.folded");
        assert_eq!(folded, format!("peak of cuda:1;outer {GPU_BYTES}\n"));
    }
}

#[test]
fn csv_keeps_names_as_text_and_leaves_the_unmeasured_empty() {
    let csv = text(&awkward::summary("heap"), "run.csv");
    let lines: Vec<_> = csv.lines().collect();
    assert_eq!(lines.len(), 1 + 3 + NAMES.len() + 1);
    assert_eq!(
        lines[2],
        r#""outer","outer",1,1,0,20000,"heap",exact,15000,-8,30000,30008,14,15002,15001,"#
    );
    assert_eq!(
        lines[3],
        r#""outer","outer",1,1,0,20000,"rss",sampled,7,0,,,,9,7,"#
    );
    assert_eq!(
        lines[14],
        r#""unmeasured","unmeasured",1,2,0,1,,unavailable,,,,,,,,"#
    );
    for start in [
        r#""outer/say ""hi"", twice","say ""hi"", twice",2,"#,
        r#""outer/two%0Alines","two\nlines",2,"#,
        r#""outer/=1+1","'=1+1",2,"#,
        r#""outer/GET %2Fusers","GET /users",2,"#,
    ] {
        assert!(
            lines.iter().any(|line| line.starts_with(start)),
            "{start} is not in\n{csv}"
        );
    }
    assert!(!csv.contains('\u{1b}'));
}

#[test]
fn csv_has_what_an_open_call_has_done_so_far() {
    let profiler = Profiler::new();
    let summary = profile_context!(profiler, "@open", {
        let _held = block(MB);
        profiler.get_summary()
    });
    let csv = text(&summary, "run.csv");
    assert!(
        csv.contains(r#""'@open","'@open",1,0,1,0,"heap",exact,1048576,1048576,"#),
        "{csv}"
    );
}

/// The varints and the length-delimited fields with this number in a Protocol Buffers message.
fn field(mut message: &[u8], number: u64) -> (Vec<u64>, Vec<&[u8]>) {
    let varint = |bytes: &mut &[u8]| {
        let length = bytes.iter().position(|byte| *byte < 0x80).unwrap() + 1;
        let digits = bytes.split_off(..length).unwrap().iter().rev();
        digits.fold(0, |value, byte| value << 7 | u64::from(byte & 0x7f))
    };
    let (mut numbers, mut parts) = (Vec::new(), Vec::new());
    while !message.is_empty() {
        let (key, value) = (varint(&mut message), varint(&mut message));
        if key & 7 == 2 {
            parts.extend(
                message
                    .split_off(..value as usize)
                    .filter(|_| key >> 3 == number),
            );
        } else if key >> 3 == number {
            numbers.push(value);
        }
    }
    (numbers, parts)
}

#[test]
fn pprof_counts_each_byte_once_and_each_space_apart() {
    let (file, mut profile) = (bytes(&awkward::summary("heap"), "run.pprof"), Vec::new());
    std::io::copy(&mut flate2::read::GzDecoder::new(&file[..]), &mut profile).unwrap();
    let (strings, samples) = (field(&profile, 6).1, field(&profile, 2).1);
    let totals: Vec<(&str, u64)> = field(&profile, 1)
        .1
        .iter()
        .enumerate()
        .map(|(column, sample_type)| {
            let name = str::from_utf8(strings[field(sample_type, 1).0[0] as usize]).unwrap();
            (
                name,
                samples
                    .iter()
                    .map(|sample| field(sample, 2).0[column])
                    .sum(),
            )
        })
        .collect();
    assert_eq!(
        totals,
        [
            ("heap_at_peak", 15_500),
            ("heap_alive", 2000),
            ("heap_allocated", 30_000),
            ("heap_allocations", 14),
            ("cuda:1_at_peak", GPU_BYTES),
            ("cuda:1_alive", 0),
            ("cuda:1_allocated", GPU_BYTES),
            ("cuda:1_allocations", 1),
        ]
    );
}

#[test]
fn a_profiler_exports_the_timeline_that_it_recorded() {
    let (profiler, folder) = (
        Profiler::builder().timeline(true).build(),
        tempfile::tempdir().unwrap(),
    );
    profile_context!(profiler, "outer", {
        profile_context!("inner", { drop(block(8 * MB)) })
    });
    profiler
        .export_chrome_trace(folder.path().join("trace"))
        .unwrap();
    let trace = std::fs::read_to_string(folder.path().join("trace")).unwrap();
    let paths: Value = events(&trace, "X")
        .iter()
        .map(|slice| slice["args"]["path"].clone())
        .collect();
    assert_eq!(paths, json!(["outer", "outer/inner"]));
    let holds_the_block =
        |point: &Value| point["name"] == "heap" && point["args"]["bytes"].as_u64() >= Some(8 * MB);
    assert!(events(&trace, "C").iter().any(holds_the_block), "{trace}");
}
