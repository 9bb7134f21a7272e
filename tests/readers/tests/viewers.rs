//! Each export, read by a program that knows nothing of gpumemprof.

#[path = "../../src/awkward.rs"]
mod awkward;

use std::process::Command;

use awkward::{GPU_BYTES, NAMES};
use serde_json::{Value, json};

/// The output of `command`, with the exported file as its last argument.
fn read(file: &str, command: &[&str]) -> String {
    read_of(&awkward::summary("heap"), file, command)
}

fn read_of(summary: &gpumemprof::Summary, file: &str, command: &[&str]) -> String {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join(file);
    summary.save(&path).unwrap();
    let output = Command::new(command[0])
        .args(&command[1..])
        .arg(path)
        .output()
        .unwrap();
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    String::from_utf8(output.stdout).unwrap()
}

fn read_json(file: &str, command: &[&str]) -> Value {
    serde_json::from_str(&read(file, command)).unwrap()
}

#[test]
fn chrome_devtools_nests_the_slices() {
    let threads = read_json("run.trace.json", &["node", "read_trace.mjs"]);
    let children = NAMES.map(|name| json!([name, 0.5, []]));
    assert_eq!(
        threads,
        json!({ "main": [["outer", 20, children]], "worker": [["outer_7", 28.5, []]] })
    );
}

#[test]
fn pprof_has_the_totals_and_the_names() {
    let top = |index: &str| {
        read(
            "run.pprof",
            &[
                "go",
                "tool",
                "pprof",
                "-top",
                "-symbolize=none",
                "-nodefraction=0",
                "-unit=B",
                index,
            ],
        )
    };
    let peak = top("-sample_index=");
    assert!(
        peak.contains("Type: heap_at_peak") && peak.contains("of 15500B total"),
        "{peak}"
    );
    for name in NAMES
        .into_iter()
        .filter(|name| !name.contains(char::is_control))
    {
        assert!(
            peak.lines()
                .any(|line| line.trim().starts_with("1000B") && line.ends_with(name)),
            "{name}: {peak}"
        );
    }
    assert!(!peak.contains('\u{1b}'));
    let churn = top("-sample_index=heap_allocated");
    let outer: Vec<_> = churn
        .lines()
        .find(|line| line.ends_with(" outer"))
        .unwrap()
        .split_whitespace()
        .collect();
    assert_eq!([outer[0], outer[3]], ["20000B", "30000B"]);
    assert!(top("-sample_index=cuda:1_at_peak").contains(&format!("of {GPU_BYTES}B total")));
}

#[test]
fn inferno_draws_each_name_once_at_its_size() {
    let (folded, mut svg) = (read("run.folded", &["cat"]), Vec::new());
    inferno::flamegraph::from_lines(&mut Default::default(), folded.lines(), &mut svg).unwrap();
    let svg = String::from_utf8(svg).unwrap();
    assert!(svg.contains("<title>all (15,500 samples, 100%)"), "{svg}");
    assert!(svg.contains("<title>outer (15,000 samples"));
    assert_eq!(svg.matches(" (1,000 samples").count(), NAMES.len());
}

#[test]
fn pythons_csv_finds_every_cell() {
    let rows = read_json("run.csv", &["python", "read.py"]);
    let rows = rows.as_array().unwrap();
    assert_eq!(rows.len(), NAMES.len() + 4);
    assert_eq!(rows[0]["peak_bytes"], GPU_BYTES.to_string());
    assert_eq!(rows[4]["name"], NAMES[1]);
    assert_eq!(rows[7]["name"], "'=1+1");
    assert!(rows[3..13].iter().all(|row| row["peak_bytes"] == "1000"));
    assert!(
        rows.iter()
            .all(|row| row.as_object().unwrap().len() == 16 && row["reserved_peak_bytes"] == "")
    );
}

#[test]
fn pytorch_replays_the_snapshot() {
    let found = read_json("run.pickle", &["python", "read.py"]);
    assert_eq!(found["peaks"], json!([0, GPU_BYTES, 15_500, 9]));
    assert_eq!(
        found["alive"],
        "stream_0;active_allocated;heap:0:outer 2000\nstream_0;active_allocated;rss (sampled):0:(no known owner) 9\n"
    );
    assert!(found["trace"].as_str().unwrap().contains("cudaMalloc("));
    let annotations = found["annotations"].as_array().unwrap().iter();
    let outer = annotations
        .filter(|it| it["name"] == "outer")
        .map(|it| &it["stage"]);
    assert_eq!(Vec::from_iter(outer), ["START", "END"]);
    assert!(found["summary"].as_str().unwrap().contains("segments: 2\n"));
}

#[test]
fn pytorch_finds_recorded_blocks_in_their_segments() {
    let summary = awkward::with_segments();
    let found = read_of(&summary, "run.pickle", &["python", "read.py"]);
    let found: Value = serde_json::from_str(&found).unwrap();
    assert_eq!(found["peaks"], json!([1100]));
    let has = |part: &str, text: &str| {
        let part = found[part].as_str().unwrap();
        assert!(part.contains(text), "no `{text}` in {part}");
    };
    has(
        "alive",
        "allocated;gpu:0:frame;gpu:0:main;mesh.rs:12:upload 200\n",
    );
    has(
        "trace",
        &format!(
            "a = cudaMalloc({}, 1000.0B)\nb = a[100:200.0B]\n",
            awkward::SEGMENT
        ),
    );
    has(
        "summary",
        "segments: 1\ntotal_reserved: 1000.0B\ntotal_allocated: 250.0B\n",
    );
}

gpumemprof::install!();

#[inline(never)]
fn load_weights() -> Vec<u8> {
    std::hint::black_box(vec![1; 24 << 20])
}

/// The route of docs/reference/servers.md, with no framework.
fn serve(listener: std::net::TcpListener) {
    use std::io::{BufRead, BufReader, Write};
    for mut stream in listener.incoming().flatten() {
        let lines = BufReader::new(&stream).lines().map_while(Result::ok);
        lines.take_while(|line| !line.is_empty()).for_each(drop);
        let body = gpumemprof::get_summary()
            .to_pprof(gpumemprof::Space::HEAP)
            .unwrap();
        write!(
            stream,
            "HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: {}\r\n\r\n",
            body.len()
        )
        .unwrap();
        stream.write_all(&body).unwrap();
    }
}

#[test]
fn pprof_fetches_a_running_servers_heap_with_the_usual_sample_types() {
    let _weights = [(); 3]
        .map(|()| load_weights())
        .into_iter()
        .take(2)
        .collect::<Vec<_>>();
    let (listener, home) = (
        std::net::TcpListener::bind("127.0.0.1:0").unwrap(),
        tempfile::tempdir().unwrap(),
    );
    let url = format!("http://{}/debug/pprof/heap", listener.local_addr().unwrap());
    std::thread::spawn(|| serve(listener));
    for (index, flat) in [
        ("", "50331648B"),
        ("inuse_objects", "2"),
        ("alloc_space", "75497472B"),
        ("alloc_objects", "3"),
    ] {
        let mut pprof = Command::new("go");
        pprof.args([
            "tool",
            "pprof",
            "-top",
            "-lines",
            "-nodefraction=0",
            &format!("-sample_index={index}"),
        ]);
        pprof.args(flat.ends_with('B').then_some("-unit=B"));
        let output = pprof
            .arg(&url)
            .env("PPROF_TMPDIR", home.path())
            .output()
            .unwrap();
        let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        let line = text
            .lines()
            .find(|line| line.contains("viewers::load_weights ") && line.contains("viewers.rs:"));
        assert_eq!(
            line.and_then(|line| line.split_whitespace().next()),
            Some(flat),
            "{text}"
        );
        assert!(
            !index.is_empty() || text.contains("Type: inuse_space"),
            "{text}"
        );
    }
}
