//! Reading memory. Probes know nothing of scopes: they keep a level and its history per source.

pub(crate) mod backtrace;
pub(crate) mod board;
pub(crate) mod capacities;
pub(crate) mod clock;
#[cfg(all(feature = "cuda", target_os = "linux"))]
pub(crate) mod cuda;
#[cfg(not(all(feature = "cuda", target_os = "linux")))]
#[path = "no_cuda.rs"]
pub(crate) mod cuda;
pub(crate) mod custom;
pub(crate) mod gpu;
mod history;
pub(crate) mod host;
mod host_terms;
pub(crate) mod ledger;
pub(crate) mod level_log;
pub(crate) mod meter;
pub(crate) mod meters;
pub(crate) mod native;
pub(crate) mod poll;
pub(crate) mod process;
pub(crate) mod sampler;
pub(crate) mod trends;

use crate::record::SpaceSummary;

/// A probe's account of one space. The peaks are left to the profiler that asks.
pub(crate) struct Source {
    pub summary: SpaceSummary,
    /// The meters whose figures stand for the space, the current one first.
    pub meters: Vec<&'static meter::Meter>,
    /// The clock's ticks after which an exact meter may have missed allocations.
    pub doubted_after: Option<u64>,
}

impl Source {
    pub fn new(summary: SpaceSummary, meter: &'static meter::Meter) -> Self {
        Self {
            summary,
            meters: vec![meter],
            doubted_after: None,
        }
    }

    pub fn without_meter(summary: SpaceSummary) -> Self {
        Self {
            summary,
            meters: Vec::new(),
            doubted_after: None,
        }
    }
}

/// How full a device is.
pub(crate) struct Fill {
    pub used: u64,
    pub total: u64,
    /// Whether `used` includes other processes.
    pub includes_others: bool,
    /// The meter that follows this process's part between samples.
    pub meter: Option<&'static meter::Meter>,
    /// The part of `used` that the meter does not follow, if memory stood still while it was read.
    pub beyond_meter: Option<i64>,
}

/// Every space as it is now, devices first.
pub(crate) fn describe() -> Vec<Source> {
    let mut sources: Vec<Source> = cuda::describe()
        .into_iter()
        .chain(custom::describe())
        .chain(host::describe())
        .collect();
    for Source { summary, .. } in &mut sources {
        summary.capacity_bytes = capacities::get(&summary.name).or(summary.capacity_bytes);
    }
    sources
}
