//! What the `sim_*` exports exchange with the harness, which compiles this file too.

/// The simulator's own account of one device.
///
/// The first six figures are requested sizes of all device memory: pooled, plain, pitched, managed
/// and virtual. Pinned host memory and allocations captured into a graph are not among them.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Ledger {
    /// Allocated and not yet freed. It falls at the call, even when frees are deferred.
    pub live_bytes: u64,
    /// The highest `live_bytes` since the start or the last reset.
    pub peak_bytes: u64,
    /// The sum of all allocations.
    pub allocated_bytes: u64,
    /// The sum of all frees, those of a destroyed context included.
    pub freed_bytes: u64,
    /// The number of successful allocations.
    pub allocations: u64,
    /// The number of frees.
    pub frees: u64,
    /// The number of allocations refused for want of memory.
    pub failed_allocations: u64,
    /// What the device's pools report as used: rounded, and with deferred frees still in it.
    pub pool_used_bytes: u64,
    /// The highest `pool_used_bytes` since the start or the last reset of the ledger's peak.
    pub pool_used_peak_bytes: u64,
    /// What the device's pools hold.
    pub pool_reserved_bytes: u64,
    /// Plain, pitched, managed and virtual memory, rounded.
    pub outside_pool_bytes: u64,
    /// Pinned host memory allocated or registered in this device's contexts.
    pub pinned_bytes: u64,
    /// The cost of the live contexts.
    pub context_bytes: u64,
    /// Contexts + pool reserved + outside the pool − managed: what NVML shows for this process.
    pub process_bytes: u64,
    /// How often a pool's high-water mark, used or reserved, was reset.
    pub high_mark_resets: u64,
    /// The managed part of `outside_pool_bytes`.
    pub managed_bytes: u64,
    /// Whether anything has asked for the default pool or allocated from it, which creates it.
    pub has_default_pool: bool,
}

/// Why a passive profiler must not make a call.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    /// `cuInit`.
    Init,
    /// Creates or retains a context.
    ContextCreation,
    /// Releases, resets or destroys a context.
    ContextDestruction,
    /// Waits for a context, a stream or an event.
    Synchronise,
    /// Trims a pool.
    Trim,
    /// Changes a pool's release threshold.
    ThresholdChange,
    /// `cuMemGetInfo`.
    MemGetInfo,
    /// A pool or memory call on a device with no live context, or with no context current.
    NoContext,
    /// Invalidates a stream capture.
    CaptureInvalidation,
}

/// One line of the log.
#[repr(C)]
#[derive(Clone, Copy)]
pub(crate) struct LogEntry {
    /// A static C string.
    pub function: *const std::ffi::c_char,
    pub reason: Reason,
    pub thread: i32,
    /// The CUDA ordinal, or -1.
    pub device: i32,
}
