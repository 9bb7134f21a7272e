//! A device's levels, as its meters have them.

use serde::{Deserialize, Serialize};

use super::{DeviceArg, own_work};
use crate::meter::meters;
use crate::meter::meters::Fresh;
use crate::meter::probes::{Description, Probe};
use crate::source::cuda::{Cuda, Gpu};
use crate::{Precision, Result, Space};

/// This process's memory on one device, in bytes. Maxima are since the process started.
///
/// They are `None` until the program has allocated on the device, and wherever only NVML sees its
/// memory. [`NvidiaSmiInfo::process_memory`](crate::NvidiaSmiInfo::process_memory) has NVML's figure.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct CudaMemoryStats {
    /// In live allocations.
    pub allocated: Option<u64>,
    /// The most that was ever allocated.
    pub max_allocated: Option<u64>,
    /// Taken from the device for allocations, live or not. The context is not included.
    pub reserved: Option<u64>,
    /// The most that was ever reserved.
    pub max_reserved: Option<u64>,
    /// Allocations so far; `None` unless exact.
    pub allocations: Option<u64>,
    /// Requests that failed for want of memory; `None` unless exact.
    pub failed_allocations: Option<u64>,
    /// How the figures were measured.
    pub precision: Precision,
    /// Why figures are missing or not exact, and the remedy.
    pub note: Option<String>,
}

/// The device's allocated and reserved bytes, and their maxima.
///
/// Once tch has used the device, they are those of libtorch's caching allocator, as in PyTorch.
///
/// # Errors
/// If CUDA is not available, or there is no such device.
pub fn get_cuda_memory_stats(device: impl Into<DeviceArg>) -> Result<CudaMemoryStats> {
    let device = device.into();
    own_work(|| device.open().map(read))
}

/// The probe's account of a device that the program has used. Call it as internal work.
pub(super) fn source(ordinal: u32) -> Option<Description> {
    let mut sources = Cuda.describe(false).into_iter();
    sources.find(|source| source.summary.is(Space::cuda(ordinal)))
}

/// A framework's cache on a device. To the driver, all that it has reserved is in use.
fn cache(ordinal: u32) -> Option<Description> {
    let meter = meters::cache_within(Space::cuda(ordinal))?;
    let (mut cache, owner) = (Description::of(meter), meter.spec.cache?.owner);
    let space = meter.spec.space;
    cache.summary.reason = Some(format!("only {owner}'s allocator, {space}, is counted"));
    Some(cache)
}

/// Call it as internal work.
pub(super) fn read(gpu: Gpu) -> CudaMemoryStats {
    gpu.refresh(&mut Fresh::default());
    let unmeasured = |note| CudaMemoryStats {
        note: Some(note),
        ..CudaMemoryStats::default()
    };
    let ordinal = gpu.ordinal();
    let Some(source) = cache(ordinal).or_else(|| source(ordinal)) else {
        return unmeasured(format!("the program has no context on cuda:{ordinal}"));
    };
    let (summary, meters) = (source.summary, source.meters);
    let notes = [summary.reason, summary.remedy].into_iter().flatten();
    let note = notes.collect::<Vec<_>>().join("; ");
    match meters.first() {
        None => return unmeasured(note),
        Some(meter) if gpu.is_whole_process(meter) => {
            return unmeasured(format!(
                "only NVML sees this device's memory, and it cannot tell allocated from reserved: {note}"
            ));
        }
        Some(_) => {}
    }
    let mut stats = CudaMemoryStats {
        allocated: summary.live_bytes,
        max_allocated: summary.live_bytes,
        reserved: summary.reserved_bytes,
        max_reserved: summary.reserved_bytes,
        allocations: summary.allocations,
        failed_allocations: summary.failed_allocations,
        precision: summary.precision,
        note: Some(note).filter(|note| !note.is_empty()),
    };
    for meter in meters {
        let highs = meter.highs_since(&meter.mark_of_origin());
        // The pool's level is rounded, and may lag, so it never overrules an exact one.
        if meter.is_exact() || stats.precision != Precision::Exact {
            stats.max_allocated = stats.max_allocated.max(highs.level.try_into().ok());
        }
        stats.max_reserved = stats.max_reserved.max(highs.reserved);
    }
    stats
}
