//! The heap, under the counting allocator.

mod checkpoints;
mod corners;
mod disorder;
mod exports;
mod failures;
mod findings;
mod footprint;
mod futures;
mod growth;
mod holders;
#[cfg(target_os = "linux")]
mod host;
mod html;
mod json;
mod limits;
mod metrics;
mod models;
mod numbers;
mod predictions;
mod profilers;
mod property;
mod report;
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
mod roles;
mod runtime;
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
mod sites;
mod tags;
mod threads;
mod timeline;
mod tracing;

use gpumemprof::{Memory, Profiler, Space, Summary};

gpumemprof::install!();

#[track_caller]
fn heap(summary: &Summary, path: &[&str]) -> Memory {
    gpumemprof_tests::figures(summary, path, Space::HEAP)
}

/// The summary of `work`, which runs with a profiler of its own.
fn profile(work: impl FnOnce(&Profiler)) -> Summary {
    let profiler = Profiler::new();
    work(&profiler);
    profiler.get_summary()
}

fn paths(summary: &Summary) -> Vec<String> {
    summary
        .scopes()
        .iter()
        .map(|scope| scope.path.join("/"))
        .collect()
}

#[track_caller]
fn assert_near(actual: u64, expected: u64, tolerance: u64) {
    assert!(
        actual.abs_diff(expected) <= tolerance,
        "{actual} is not within {tolerance} of {expected}"
    );
}

/// The paths that findings of this kind name, in order.
fn named(summary: &Summary, kind: &str) -> Vec<String> {
    let findings = summary
        .findings()
        .iter()
        .filter(|finding| finding.kind == kind);
    findings
        .map(|finding| {
            finding
                .path
                .as_ref()
                .map_or("?".into(), |path| path.join("/"))
        })
        .collect()
}
