//! The adapter on the real ONNX Runtime. The truth is the size of a tensor that a model is told to
//! make, or `native`'s count of what the arena takes from `malloc`.

mod arenas;
mod footprint;
mod gpu;
mod leaks;
mod models;
mod programs;
mod shared;

use gpumemprof::{CacheCleanup, Space};
use gpumemprof_tests::KB;

gpumemprof::install!(native);

fn cpu() -> Space {
    Space::custom("ort:cpu")
}

fn shared() -> Space {
    Space::custom("ort:shared")
}

/// A space's used and reserved bytes.
#[track_caller]
fn levels(space: Space) -> (u64, u64) {
    let summary = gpumemprof::get_summary();
    let space = summary.space(space).expect("the space exists");
    (space.live_bytes.unwrap(), space.reserved_bytes.unwrap())
}

/// What a cleanup says of a space, and by how much it lowered `native`.
#[track_caller]
fn clear(space: Space) -> (CacheCleanup, i64) {
    let (cleanup, scope) = gpumemprof::measure(gpumemprof::clear_cuda_cache);
    let mut caches = cleanup.caches.into_iter();
    let cache = caches.find(|cache| cache.space == space.to_string());
    let native = scope.memory(Space::NATIVE).unwrap();
    (cache.expect("the arena is known"), -native.net_bytes)
}

/// Allows for the small blocks of a run.
#[track_caller]
fn assert_near(found: impl Into<i128>, expected: impl Into<i128>) {
    let (found, expected) = (found.into(), expected.into());
    let is_near = found.abs_diff(expected) <= (64 * KB).into();
    assert!(is_near, "{found} is not near {expected}");
}
