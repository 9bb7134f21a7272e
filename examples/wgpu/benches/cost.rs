//! What the hooks add to each Vulkan call, inside a scope and with its stack.
//!
//! Runs with and without them alternate. Each gives its median batch, and the median run is printed.

#[expect(dead_code, reason = "the tests use the rest")]
#[path = "../tests/vulkan/raw.rs"]
mod raw;

use std::process::Command;
use std::time::Instant;

use gpumemprof::{Space, profile_context};

use raw::Raw;

gpumemprof::install!();

const CALLS: [&str; 4] = [
    "vkAllocateMemory",
    "vkBindBufferMemory",
    "vkDestroyBuffer",
    "vkFreeMemory",
];
const BATCH: usize = 64;
const ROUNDS: usize = 501;
const RUNS: usize = 7;
const BYTES: u64 = 4096;

/// Nanoseconds for each of `CALLS`.
type Times = [f64; CALLS.len()];

fn medians(all: &[Times]) -> Times {
    std::array::from_fn(|call| {
        let mut times: Vec<_> = all.iter().map(|times| times[call]).collect();
        times.sort_by(f64::total_cmp);
        times[times.len() / 2]
    })
}

fn timed<T>(call: impl FnMut(usize) -> T) -> ([T; BATCH], f64) {
    let started = Instant::now();
    let results = std::array::from_fn(call);
    (results, started.elapsed().as_nanos() as f64 / BATCH as f64)
}

fn batch(raw: &Raw) -> Times {
    let buffers = [BYTES; BATCH].map(|bytes| raw.unbound_buffer(bytes));
    let (memories, allocate) = timed(|_| raw.allocate(BYTES, 0).unwrap());
    let (_, bind) = timed(|at| raw.bind(buffers[at], memories[at], 0));
    let (_, destroy) = timed(|at| raw.destroy(buffers[at]));
    let (_, free) = timed(|at| raw.free(memories[at]));
    [allocate, bind, destroy, free]
}

fn measure(is_hooked: bool) -> Times {
    let raw = Raw::open();
    let batches: Vec<_> =
        profile_context!("steady", { (0..ROUNDS).map(|_| batch(&raw)).collect() });
    let summary = gpumemprof::get_summary();
    let counted = summary.space(Space::custom("vulkan:0"));
    let expected = is_hooked.then_some((ROUNDS * BATCH) as u64);
    assert_eq!(counted.and_then(|space| space.allocations), expected);
    medians(&batches)
}

fn in_child(hooks: &str) -> Times {
    let mut child = Command::new(std::env::current_exe().unwrap());
    let output = child.env("GPUMEMPROF_VULKAN", hooks).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    serde_json::from_slice(&output.stdout).unwrap()
}

fn main() {
    if let Ok(hooks) = std::env::var("GPUMEMPROF_VULKAN") {
        return println!("{:?}", measure(hooks == "on"));
    }
    let runs = (0..RUNS).map(|_| (in_child("off"), in_child("on")));
    let (bare, hooked): (Vec<_>, Vec<_>) = runs.unzip();
    for (call, (bare, hooked)) in CALLS
        .iter()
        .zip(medians(&bare).iter().zip(medians(&hooked)))
    {
        println!("{call}: {bare:.0} ns, {:+.0} ns hooked", hooked - bare);
    }
}
