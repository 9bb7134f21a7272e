//! GPUs: the real cudarc and nvml-wrapper on the simulated driver.
#![cfg(target_os = "linux")]

mod exact;
mod watermark;

use std::sync::Arc;

use cudarc::driver::{CudaContext, CudaSlice, CudaStream};
use gpumemprof::{Memory, Space, Summary};
use gpumemprof_tests::sim;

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

#[track_caller]
fn assert_passive() {
    assert_eq!(sim::forbidden_calls(), []);
}
