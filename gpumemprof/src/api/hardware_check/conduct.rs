//! What the profiler must not do to a program: spoil a capture, wait for a busy device, stall in
//! NVML, or crash as the driver shuts down.

use std::ptr::null_mut;
use std::sync::OnceLock;
use std::sync::mpsc::channel;
use std::time::{Duration, Instant};

use cudarc::driver::sys::{CUstream, CUstreamCaptureMode as Mode};

use super::Report;
use super::gpu::{Gpu, MB, Result, driver};
use crate::meter::sampler::INTERVAL;
use crate::{Space, get_summary, profile_context};

fn timed<T>(work: impl FnOnce() -> Result<T>) -> Result<Duration> {
    let started = Instant::now();
    work().map(|_| started.elapsed())
}

fn median_time<T>(rounds: usize, work: impl Fn() -> Result<T>) -> Result<Duration> {
    let mut times = (0..rounds)
        .map(|_| timed(&work))
        .collect::<Result<Vec<_>>>()?;
    times.sort();
    Ok(times[rounds / 2])
}

/// Whether a capture in global mode, which another thread holds open, survives `work`.
fn capture_survives(gpu: &Gpu, work: impl FnOnce()) -> Result<bool> {
    let (context, stream) = (&gpu.context, gpu.stream.expose_provenance());
    let ((begun, has_begun), (done, is_done)) = (channel(), channel::<()>());
    let capture = move || {
        let stream: CUstream = std::ptr::with_exposed_provenance_mut(stream);
        let (mut graph, global) = (null_mut(), Mode::CU_STREAM_CAPTURE_MODE_GLOBAL);
        (context.bind_to_thread()).map_err(|error| format!("{error:?}"))?;
        driver!(cuStreamBeginCapture_v2(stream, global))?;
        let _ = (begun.send(()), is_done.recv());
        match driver!(cuStreamEndCapture(stream, &raw mut graph)) {
            Ok(()) => driver!(cuGraphDestroy(graph)).map(|()| true),
            Err(_) => Ok(false),
        }
    };
    std::thread::scope(|threads| {
        let capturing = threads.spawn(capture);
        if has_begun.recv().is_ok() {
            work();
        }
        drop(done);
        let ended = capturing.join();
        ended.map_err(|_| "the capturing thread panicked".to_owned())?
    })
}

pub fn capture(gpu: &Gpu, report: &mut Report) -> Result {
    gpu.allocate(8 * MB)?;
    // A passing block leaves a mark for the profiler to reset.
    gpu.free(gpu.allocate(8 * MB)?)?;
    gpu.synchronise()?;
    let survives = capture_survives(gpu, || {
        profile_context!("beside", { std::thread::sleep(3 * INTERVAL) });
        drop(get_summary());
    })?;
    let subject = "another thread's capture survives scopes, sampling and a summary";
    report.equal(subject, survives, true);
    // Says whether this driver would have shown a mistake.
    let survives = capture_survives(gpu, || drop(gpu.used()))?;
    report.note("it survives a careless read of the pool", survives);
    Ok(())
}

/// Whether work that usually takes `usual` waited for a queue that takes `queue` to run, given
/// whether that was still running after it. `None` if the queue was too short to tell.
fn has_waited(usual: Duration, queue: Duration, was_still_busy: bool) -> Option<bool> {
    const LEAST_QUEUE: Duration = Duration::from_millis(10);
    let is_long_enough = queue > LEAST_QUEUE.max(4 * usual);
    (was_still_busy || is_long_enough).then_some(!was_still_busy)
}

pub fn busy(gpu: &Gpu, report: &mut Report) -> Result {
    const BYTES: u64 = 6 * MB;
    // It keeps the pool from having to grow, for which the driver itself may wait.
    gpu.allocate(MB)?;
    let step = |name: &str| profile_context!(name, { gpu.free(gpu.allocate(BYTES)?) });
    let work = |name| step(name).map(|()| get_summary());
    let usual = median_time(3, || work("idle"))?;
    let drain = || {
        let is_busy = driver!(cuStreamQuery(gpu.stream)).is_err();
        timed(|| gpu.synchronise()).map(|time| time * u32::from(is_busy))
    };
    let (queue, _) = gpu.while_busy(drain)?;
    let (summary, was_still_busy) = gpu.while_busy(|| work("busy"))?;
    let subject = "a scope or a summary waits for the device";
    match has_waited(usual, queue, was_still_busy) {
        Some(has_waited) => report.equal(subject, has_waited, false),
        None => {
            let why = format!("it was busy for {queue:.1?}, and they take {usual:.1?}");
            report.skip(subject, &why);
        }
    }
    let memory = summary.scope(&["busy"]).and_then(|it| it.memory(gpu.space));
    let peak = memory.map(|memory| memory.peak_bytes);
    report.equal("a peak behind queued work", peak, Some(BYTES));
    Ok(())
}

pub fn nvml_timing(gpu: &Gpu, report: &mut Report) -> Result {
    /// Far above a scope that reads no NVML, and below one query of a real driver.
    const MOST_SCOPE_NS: u64 = 1_000_000;
    let subject = "the median scope where NVML is the source, in ns";
    let nvml = Gpu::nvml().and_then(|nvml| Gpu::process_bytes(&nvml).map(|_| nvml));
    let Ok(nvml) = nvml.inspect_err(|why| report.skip(subject, why)) else {
        return Ok(());
    };
    let query = || Gpu::process_bytes(&nvml);
    let time = median_time(21, query)?;
    report.note("a query for this process", format!("{time:.1?}"));

    let pair = || driver!(cuMemFree_v2(gpu.allocate_plain(2 * MB)?));
    let alone = median_time(21, pair)?;
    let beside = std::thread::scope(|threads| {
        let (done, is_done) = channel::<()>();
        let is_wanted = move || is_done.try_recv() == Err(std::sync::mpsc::TryRecvError::Empty);
        threads.spawn(move || while is_wanted() && query().is_ok() {});
        let time = median_time(21, pair);
        drop(done);
        time
    })?;
    let times = format!("{alone:.1?} alone, {beside:.1?} beside constant queries");
    report.note("a plain allocation and its free", times);

    drop(get_summary());
    let scope = median_time(201, || profile_context!("empty", { Ok(()) }))?;
    report.within(subject, scope.as_nanos() as u64, 0..=MOST_SCOPE_NS);
    Ok(())
}

const LEFT_BYTES: u64 = 20 * MB;
static LEFT_IN: OnceLock<Space> = OnceLock::new();

/// Call it before the driver is loaded, so that it runs after the driver's own handlers.
pub fn linger_at_exit() {
    extern "C" fn linger() {
        let Some(&space) = LEFT_IN.get() else { return };
        // The background thread meets the driver in whatever state that has left it.
        std::thread::sleep(3 * INTERVAL);
        let (peak, mut report) = (get_summary().peak_bytes(space), Report::default());
        let subject = "the peak, after the driver's exit handlers";
        report.within(subject, peak.unwrap_or(0), LEFT_BYTES..=u64::MAX);
        if report.has_failed {
            // SAFETY: it only ends the process, as `exit` may not be asked to do twice.
            unsafe { libc::_exit(super::Outcome::Mismatch as i32) };
        }
    }
    // SAFETY: the handler is a plain function that lives as long as the program.
    unsafe { libc::atexit(linger) };
}

/// Ends the process with a context, live blocks and work in its queue.
pub fn exit(gpu: &Gpu, _: &mut Report) -> Result {
    let block = profile_context!("left", { gpu.allocate_plain(LEFT_BYTES) })?;
    if gpu.has_pools {
        gpu.allocate(MB)?;
    }
    drop(get_summary());
    let bytes = LEFT_BYTES as usize;
    (0..500).try_for_each(|_| driver!(cuMemsetD8Async(block, 1, bytes, gpu.stream)))?;
    LEFT_IN.get_or_init(|| gpu.space);
    std::process::exit(0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_long_queue_that_has_ended_shows_a_wait() {
        let ms = Duration::from_millis;
        assert_eq!(has_waited(ms(5), ms(70), true), Some(false));
        assert_eq!(has_waited(ms(5), ms(70), false), Some(true));
        assert_eq!(has_waited(ms(30), ms(70), false), None);
        assert_eq!(has_waited(ms(0), ms(0), false), None);
    }
}
