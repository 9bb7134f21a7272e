//! A summary with known figures, two exact spaces and names that are hard on a file format.

use gpumemprof::Summary;
use serde_json::{Value, json};

/// Each is a child of `outer`, allocates 1,000 bytes of heap and holds them at the peak.
pub const NAMES: [&str; 10] = [
    "a;b",
    "say \"hi\", twice",
    "two\nlines",
    "\u{1b}[31mred",
    "=1+1",
    "GET /users",
    "</script>",
    "模型",
    "batch 12",
    "Vec<f32>::new(n)",
];

/// What `outer` holds on `cuda:1` at its peak. It needs more than 32 bits.
pub const GPU_BYTES: u64 = 5 << 30;

fn exact(peak: u64, allocated: u64, allocations: u64) -> Value {
    json!({
        "precision": "exact", "peak_bytes": peak, "net_bytes": -8, "allocated_bytes": allocated,
        "freed_bytes": allocated + 8, "allocations": allocations, "process_peak_bytes": peak + 2,
        "process_rise_bytes": peak + 1,
    })
}

/// The heap's peak is 15,500 bytes: 10,000 in [`NAMES`], 5,000 in `outer` itself, 300 outside any
/// scope and 200 in small blocks. `outer` allocates 30,000 in 14 blocks, its children's included.
pub fn summary(main_space: &str) -> Summary {
    let sampled = json!({
        "precision": "sampled", "peak_bytes": 7, "net_bytes": 0, "process_peak_bytes": 9,
        "process_rise_bytes": 7,
    });
    let mut scopes = vec![json!({
        "path": ["outer"], "calls": 1, "total_ns": 20_000,
        "memory": { "heap": exact(15_000, 30_000, 14), "cuda:1": exact(GPU_BYTES, GPU_BYTES, 1), "rss": sampled },
    })];
    let mut at_peak = vec![
        json!({ "space": "cuda:1", "path": ["outer"], "bytes": GPU_BYTES }),
        json!({ "space": "heap", "path": ["outer"], "bytes": 5000 }),
        json!({ "space": "heap", "path": [], "bytes": 300 }),
        json!({ "space": "heap", "path": null, "bytes": 200 }),
    ];
    let mut paths = vec![json!([]), json!(["outer"])];
    let mut slices = vec![json!({ "path": 1, "start_ns": 1000, "end_ns": 21_000 })];
    let mut held = vec![(0, 300), (1, 5000)];
    for (name, index) in NAMES.into_iter().zip(2u64..) {
        let path = json!(["outer", name]);
        scopes.push(json!({
            "path": path, "calls": 1, "total_ns": 500, "memory": { "heap": exact(1000, 1000, 1) },
        }));
        at_peak.push(json!({ "space": "heap", "path": path, "bytes": 1000 }));
        slices
            .push(json!({ "path": index, "start_ns": index * 1000, "end_ns": index * 1000 + 500 }));
        held.push((index, 1000));
        paths.push(path);
    }
    scopes.push(json!({ "path": ["unmeasured"], "calls": 2, "total_ns": 1, "memory": {} }));
    let summary = json!({
        "format": "gpumemprof", "version": 1, "peak_memory_mb": 1.0, "peak_space": main_space,
        "process": { "program": "demo", "pid": 77, "rank": null, "elapsed_ns": 30_000 },
        "spaces": [
            { "name": "cuda:1", "precision": "exact", "live_bytes": 0, "peak_bytes": GPU_BYTES },
            { "name": "heap", "precision": "exact", "live_bytes": 2000, "peak_bytes": 15_500 },
            { "name": "rss", "precision": "sampled", "live_bytes": 9, "peak_bytes": 9 },
        ],
        "scopes": scopes, "at_peak": at_peak,
        "alive": [{ "space": "heap", "path": ["outer"], "bytes": 2000 }],
        "timeline": {
            "end_ns": 30_000, "is_thinned": false, "paths": paths,
            "threads": [
                { "id": 1, "name": "main", "slices": slices },
                { "id": 1u64 << 40, "name": "worker", "slices": [
                    { "path": 1, "start_ns": 1500, "end_ns": 30_000, "name": "outer_7", "is_open": true },
                ] },
            ],
            "levels": [
                { "space": "heap", "points": [
                    { "ns": 0, "bytes": 300, "held": [[0, 300]] },
                    { "ns": 12_000, "bytes": 15_500, "held": held },
                    { "ns": 21_000, "bytes": 2000, "held": [[1, 2000]] },
                ] },
                { "space": "cuda:1", "points": [
                    { "ns": 2000, "bytes": GPU_BYTES, "held": [[1, GPU_BYTES]] },
                    { "ns": 21_000, "bytes": 0 },
                ] },
                { "space": "rss", "points": [{ "ns": 0, "bytes": 9 }] },
            ],
        },
    });
    Summary::from_json(&summary.to_string()).unwrap()
}

/// The address of the segment that [`with_segments`] is left with.
pub const SEGMENT: u64 = 0x7f00_0000_0000;

/// A device that tells its segments. It is left with one of 1,000 bytes, in which blocks at offsets
/// 100 and 250 overlap and cover 250 bytes. Its blocks add up to 1,100 bytes at their peak.
pub fn with_segments() -> Summary {
    let event = |action, offset, bytes| json!({ "ns": 5, "action": action, "address": SEGMENT + offset, "bytes": bytes, "site": 0 });
    let stack = json!([{ "function": "upload", "file": "src/mesh.rs", "line": 12 }, { "function": "main" }]);
    let history = json!({
        "space": "gpu", "dropped_events": 7, "sites": [{ "path": 0, "stack": stack }],
        "before": [event("segment_alloc", 0, 1000), event("alloc", 100, 200), event("alloc", 500, 400)],
        "events": [
            event("segment_alloc", 4096, 600), event("alloc", 4096, 500), event("free", 500, 400),
            event("free", 4096, 500), event("segment_free", 4096, 600), event("alloc", 250, 100),
        ],
    });
    let summary = json!({
        "format": "gpumemprof", "version": 1, "peak_memory_mb": 1.0, "peak_space": "gpu", "scopes": [],
        "spaces": [{ "name": "gpu", "precision": "exact", "live_bytes": 300, "peak_bytes": 1100 }],
        "timeline": {
            "end_ns": 9, "is_thinned": false, "paths": [["frame"]], "threads": [],
            "levels": [{ "space": "gpu", "points": [{ "ns": 5, "bytes": 300 }] }],
            "block_histories": [history],
        },
    });
    Summary::from_json(&summary.to_string()).unwrap()
}
