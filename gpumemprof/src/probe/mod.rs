//! Reading memory. Probes know nothing of scopes: they keep a level and its history per source.

pub(crate) mod clock;
#[cfg(all(feature = "cuda", target_os = "linux"))]
pub(crate) mod cuda;
#[cfg(not(all(feature = "cuda", target_os = "linux")))]
#[path = "no_cuda.rs"]
pub(crate) mod cuda;
pub(crate) mod custom;
mod history;
pub(crate) mod host;
pub(crate) mod ledger;
pub(crate) mod meter;
pub(crate) mod meters;
pub(crate) mod poll;
pub(crate) mod sampler;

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

/// Every space as it is now, devices first.
pub(crate) fn describe() -> Vec<Source> {
    cuda::describe()
        .into_iter()
        .chain(custom::describe())
        .chain(host::describe())
        .collect()
}
