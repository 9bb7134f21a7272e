//! GPUs: the real cudarc and nvml-wrapper on the simulated driver.
#![cfg(target_os = "linux")]

mod audit;
mod custom;
mod diagnosis;
mod exact;
mod history;
#[cfg(target_arch = "x86_64")]
mod keepers;
mod kinds;
mod lifetime;
mod linking;
mod lookups;
mod machines;
mod pools;
mod raw;
mod reconcile;
mod watermark;

use std::sync::Arc;

use cudarc::driver::{CudaContext, CudaSlice, CudaStream};
use gpumemprof::{Memory, Space, SpaceSummary, Summary};
use gpumemprof_tests::{Sim, sim};

gpumemprof::install!();

/// A stream on a new context, with the test's own forbidden calls cleared from the log.
fn stream(ordinal: usize) -> Arc<CudaStream> {
    assert_eq!(
        sim::is_loaded()
            .then(sim::forbidden_calls)
            .unwrap_or_default(),
        []
    );
    let stream = CudaContext::new(ordinal).unwrap().default_stream();
    sim::clear_log();
    stream
}

fn tensor(stream: &Arc<CudaStream>, bytes: u64) -> CudaSlice<u8> {
    stream.alloc_zeros(bytes as usize).unwrap()
}

#[track_caller]
fn gpu(summary: &Summary, path: &[&str]) -> Memory {
    gpumemprof_tests::figures(summary, path, Space::cuda(0))
}

/// A space as it is now.
#[track_caller]
fn now(space: Space) -> SpaceSummary {
    let summary = gpumemprof::get_summary();
    let found = summary.space(space).cloned();
    found.unwrap_or_else(|| panic!("no {space} in\n{summary}"))
}

#[track_caller]
fn assert_mentions(text: &Option<String>, part: &str) {
    let found = text.as_ref().is_some_and(|text| text.contains(part));
    assert!(found, "no `{part}` in {text:?}");
}

fn unhooked(machine: Sim) -> Sim {
    machine.env("GPUMEMPROF_CUDA", "no-hooks")
}

#[track_caller]
fn assert_passive() {
    assert_eq!(sim::forbidden_calls(), []);
}
