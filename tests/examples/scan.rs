//! Times a scan for keepers, and a summary with them.
//!
//!     GPUMEMPROF_KEEPERS=1 cargo run --release -p gpumemprof-tests --example scan -- 1000000

use std::sync::Arc;
use std::time::Instant;

gpumemprof::install!();

/// As in an autograd graph: a long chain, every link of which points to one of a few weights.
struct Step {
    _before: Option<Arc<Step>>,
    _weight: Arc<[u8; 64]>,
    _values: Box<[u64; 4]>,
}

fn main() {
    let blocks = std::env::args().nth(1).and_then(|it| it.parse().ok());
    let blocks: usize = blocks.expect("the argument is a number of blocks");
    let weights: Vec<_> = (0..1000).map(|_| Arc::new([0; 64])).collect();
    let mut last = None;
    for at in 0..blocks / 2 {
        last = Some(Arc::new(Step {
            _before: last.take(),
            _weight: weights[at % weights.len()].clone(),
            _values: Box::default(),
        }));
    }
    let started = Instant::now();
    let summary = gpumemprof::get_summary();
    let (took, json) = (started.elapsed(), serde_json::to_value(&summary).unwrap());
    let (scan, keeper) = (&json["keeper_scans"][0], &json["keepers"][0]);
    let scan_ns = scan["took_ns"]
        .as_f64()
        .expect("GPUMEMPROF_KEEPERS=1 is set");
    println!(
        "{} blocks: the scan {:.2} s, the whole summary {took:.2?}; {} of {} bytes are kept by the chain",
        scan["blocks"],
        scan_ns / 1e9,
        keeper["bytes"],
        scan["bytes"]
    );
    // Dropping it would overflow the stack.
    std::mem::forget(last);
}
