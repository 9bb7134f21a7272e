//! The rows that need a GPU.

mod cleanup;
mod contexts;
mod queries;
mod timers;

use std::sync::Arc;

use cudarc::driver::{CudaContext, CudaSlice, CudaStream, sys};
use gpumemprof_tests::sim::Reason;
use gpumemprof_tests::{Sim, sim};

const GB: u64 = 1 << 30;

/// Machines on which the hooks measure, and on which the pool does.
fn exact_and_watermark() -> [Sim; 2] {
    [Sim::new(), Sim::new().env("GPUMEMPROF_CUDA", "no-hooks")]
}

/// A stream on a new context, with the test's own forbidden calls cleared from the log.
fn stream(ordinal: usize) -> Arc<CudaStream> {
    let stream = CudaContext::new(ordinal).unwrap().default_stream();
    sim::clear_log();
    stream
}

fn tensor(stream: &Arc<CudaStream>, bytes: u64) -> CudaSlice<u8> {
    stream.alloc_zeros(bytes as usize).unwrap()
}

fn gb(size: f64) -> u64 {
    (size * GB as f64) as u64
}

/// The kinds of call in the simulator's log, each once.
fn reasons() -> Vec<Reason> {
    let mut kinds = Vec::new();
    for call in sim::forbidden_calls() {
        if !kinds.contains(&call.reason) {
            kinds.push(call.reason);
        }
    }
    kinds
}

/// Runs `work` while a new stream is being captured, and checks that the capture survives.
fn during_capture(is_blocking: bool, work: impl FnOnce()) {
    let (mut stream, mut graph) = (std::ptr::null_mut(), std::ptr::null_mut());
    let mode = sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_GLOBAL;
    // SAFETY: the pointers are to locals, and the stream is the driver's.
    unsafe {
        sys::cuStreamCreate(&raw mut stream, (!is_blocking).into())
            .result()
            .unwrap();
        sys::cuStreamBeginCapture_v2(stream, mode).result().unwrap();
        work();
        sys::cuStreamEndCapture(stream, &raw mut graph)
            .result()
            .unwrap();
    }
    assert!(!reasons().contains(&Reason::CaptureInvalidation));
}
