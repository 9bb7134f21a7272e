//! The helpers that PyTorch users know, as thin layers over the scopes and the meters.

pub(crate) mod caches;
mod cleanup;
mod context;
mod device;
mod fragmentation;
mod info;
mod levels;
mod oom;
mod system;
mod timers;

use std::io::Write;

pub use caches::CacheCleanup;
pub use cleanup::{
    Cleanup, CleanupHandle, DeviceCleanup, clear_cuda_cache, maybe_clear_cuda_cache,
    register_cleanup, ultra_memory_cleanup,
};
pub use context::{ContextSummary, MemoryContext, MemoryMonitor};
pub use device::DeviceArg;
pub use fragmentation::{
    FragmentationInfo, check_memory_fragmentation, memory_summary, suggest_memory_optimization,
};
pub use info::{
    GpuInfo, GpuMemoryInfo, NvidiaSmiInfo, get_gpu_info, get_gpu_memory_info,
    get_used_gpu_mem_fraction, print_gpu_memory, report_memory,
};
pub use levels::{CudaMemoryStats, get_cuda_memory_stats};
pub use oom::{AnyError, cleanup_on_oom, is_out_of_memory, retry_on_oom};
pub use system::{Framework, SystemInfo, get_system_info};
pub use timers::{AccumulatingTimer, Timer, TimerGuard, TimerReport, TimerRow, timed};

use crate::base::internal;

/// What the attributes expand to.
pub(crate) mod support {
    pub use super::oom::{Retry, again};
}

/// Stands for a figure that was not measured.
const UNMEASURED: &str = "–";
const GB: f64 = (1u64 << 30) as f64;

/// Runs the profiler's own work, and gives a copy of its result that the program may free.
fn own_work<T: Clone>(work: impl FnOnce() -> T) -> T {
    let result = {
        let _own = internal();
        work()
    };
    let copy = result.clone();
    let _own = internal();
    drop(result);
    copy
}

/// Prints a line to standard output. Unlike `println!`, it survives a closed pipe.
fn print_line(line: std::fmt::Arguments<'_>) {
    let _ = writeln!(std::io::stdout(), "{line}");
}
