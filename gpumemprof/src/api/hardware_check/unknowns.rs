//! What NVIDIA's headers leave open about pools. These are observations: no answer is a mismatch.

use std::ptr::null_mut;

use cudarc::driver::sys::CUmemPool_attribute::CU_MEMPOOL_ATTR_USED_MEM_HIGH as USED_HIGH;
use cudarc::driver::sys::CUstreamCaptureMode as Mode;

use super::Report;
use super::gpu::{Gpu, MB, Result, driver};

pub fn find(gpu: &Gpu, report: &mut Report) -> Result {
    report.note("device", gpu.description()?);
    let block = gpu.allocate(8 * MB)?;
    gpu.synchronise()?;
    let when = when_used_falls(gpu, block)?;
    report.note("used falls, on an idle stream", when);
    let block = gpu.allocate(8 * MB)?;
    let (when, was_busy) = gpu.while_busy(|| when_used_falls(gpu, block))?;
    let never_busy = "unknown, since the stream never was busy";
    let when = if was_busy { when } else { never_busy };
    report.note("used falls, behind a busy stream", when);
    report.note("a mark after a reset reads", mark_after_reset(gpu)?);

    for bytes in [1, 513, 4097, 65_537, MB + 1, 8 * MB + 1, 64 * MB + 1] {
        gpu.synchronise()?;
        let before = gpu.used()?;
        let block = gpu.allocate(bytes)?;
        let taken = gpu.used()?.saturating_sub(before);
        report.note(&format!("a request for {bytes} takes"), taken);
        gpu.free(block)?;
    }

    let global = safety_in_capture(gpu, Mode::CU_STREAM_CAPTURE_MODE_GLOBAL)?;
    report.note("a pool read during capture", global);
    // The profiler relies on this one.
    let relaxed = safety_in_capture(gpu, Mode::CU_STREAM_CAPTURE_MODE_RELAXED)?;
    report.equal("the same in relaxed mode", relaxed, "safe");
    Ok(())
}

fn when_used_falls(gpu: &Gpu, block: u64) -> Result<&'static str> {
    let before = gpu.used()?;
    gpu.free(block)?;
    if gpu.used()? < before {
        return Ok("at the free");
    }
    Ok("later than the free")
}

fn reset_mark(gpu: &Gpu) -> Result {
    let mut zero = 0u64;
    let value = (&raw mut zero).cast();
    driver!(cuMemPoolSetAttribute(gpu.pool, USED_HIGH, value))
}

fn mark_after_reset(gpu: &Gpu) -> Result<String> {
    let (kept, passing) = (gpu.allocate(4 * MB)?, gpu.allocate(8 * MB)?);
    gpu.free(passing)?;
    gpu.synchronise()?;
    reset_mark(gpu)?;
    let (mark, used) = (gpu.read(USED_HIGH)?, gpu.used()?);
    gpu.free(kept)?;
    match mark {
        0 => Ok("0".into()),
        _ if mark == used => Ok("the current level".into()),
        _ => Err(format!(
            "a mark reads {mark} after a reset, with {used} in use"
        )),
    }
}

/// Whether reading and resetting the pool, with the thread in `mode`, works and spares a capture.
fn safety_in_capture(gpu: &Gpu, mut mode: Mode) -> Result<&'static str> {
    let (mut graph, global) = (null_mut(), Mode::CU_STREAM_CAPTURE_MODE_GLOBAL);
    driver!(cuStreamBeginCapture_v2(gpu.stream, global))?;
    driver!(cuThreadExchangeStreamCaptureMode(&raw mut mode))?;
    let read = gpu.used().and_then(|_| reset_mark(gpu));
    driver!(cuThreadExchangeStreamCaptureMode(&raw mut mode))?;
    let ended = driver!(cuStreamEndCapture(gpu.stream, &raw mut graph));
    if ended.is_ok() {
        driver!(cuGraphDestroy(graph))?;
    }
    Ok(read.and(ended).map_or("not safe", |()| "safe"))
}
