//! What the hooks and scopes cost. Hooked and unhooked batches alternate, and medians are given.

use std::time::Instant;

use cudarc::driver::sys::CUstream;

use super::Report;
use super::gpu::{Calls, Gpu, MB, Result};
use crate::{Precision, Profiler, get_summary, profile_context};

const BATCH: usize = 64;
const ROUNDS: usize = 201;
const BYTES: u64 = 4096;

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

fn ns_each(batch: impl FnOnce() -> Result) -> Result<f64> {
    let started = Instant::now();
    batch().map(|()| started.elapsed().as_nanos() as f64 / BATCH as f64)
}

/// The time of an allocation and of a free.
fn batch(calls: Calls, stream: CUstream) -> Result<[f64; 2]> {
    let mut blocks = [0; BATCH];
    let allocate = |block: &mut u64| calls.allocate(BYTES, stream).map(|new| *block = new);
    let allocation = ns_each(|| blocks.iter_mut().try_for_each(allocate))?;
    let free = |block: &u64| calls.free(*block, stream);
    Ok([allocation, ns_each(|| blocks.iter().try_for_each(free))?])
}

fn compare(report: &Report, case: &str, time: impl Fn(Calls) -> Result<[f64; 2]>) -> Result {
    let (unhooked, hooked) = (Calls::unhooked()?, Calls::hooked()?);
    let rounds = (0..ROUNDS).map(|_| Ok((time(unhooked)?, time(hooked)?)));
    let rounds: Vec<_> = rounds.collect::<Result<_>>()?;
    let [allocation, free] = [0, 1].map(|call| {
        let bare = median(rounds.iter().map(|(bare, _)| bare[call]).collect());
        let added = rounds.iter().map(|(bare, with)| with[call] - bare[call]);
        format!("{bare:.0} ns {:+.0} ns hooked", median(added.collect()))
    });
    report.note(case, format!("allocation {allocation}, free {free}"));
    Ok(())
}

pub fn measure(gpu: &Gpu, report: &mut Report) -> Result {
    // The audit would otherwise notice the unhooked batches, and end the exact figures.
    cover(gpu)?;
    let default = std::ptr::null_mut();
    let time_on = |stream, calls| {
        let times = batch(calls, stream)?;
        super::gpu::driver!(cuCtxSynchronize()).map(|()| times)
    };
    for (name, stream) in [("default stream", default), ("created stream", gpu.stream)] {
        let time = |calls| time_on(stream, calls);
        profile_context!("steady", { compare(report, name, time) })?;
        let at_new_peaks = |calls| profile_context!("rising", { time(calls) });
        let case = format!("{name}, each a scope's new peak");
        compare(report, &case, at_new_peaks)?;
    }
    let scopes = || {
        (0..BATCH).for_each(|_| drop(profile_context("empty")));
        Ok(())
    };
    let times: Result<_> = (0..ROUNDS).map(|_| ns_each(scopes)).collect();
    report.note("a scope", format!("{:.0} ns", median(times?)));
    // Last, since blocks are logged from here on.
    let _timeline = Profiler::builder().timeline(true).build();
    let (case, time) = ("default stream, with a timeline", |calls| {
        time_on(default, calls)
    });
    profile_context!("steady", { compare(report, case, time) })?;
    let precision = get_summary().space(gpu.space).map(|space| space.precision);
    let exact = Some(Precision::Exact);
    report.equal("measured on a device that is", precision, exact);
    Ok(())
}

/// Raises the audit's ceiling above a batch, with a block that the hooks see allocated and do not
/// see freed. A small one stays live, so that the pool keeps its memory between batches and the
/// first address, whose return would give the free away, is taken.
fn cover(gpu: &Gpu) -> Result {
    let unhooked = Calls::unhooked()?;
    let block = gpu.allocate(4 * MB * BATCH as u64)?;
    unhooked.free(block, gpu.stream)?;
    gpu.synchronise()?;
    unhooked.allocate(BYTES, gpu.stream)?;
    gpu.synchronise()
}
