//! What NVML says that other processes hold.

/// One device, by NVML's numbering.
pub(super) struct Listing {
    pub index: u32,
    pub name: Option<String>,
    pub capacity_bytes: Option<u64>,
    /// By process id; `None` where NVML withholds the size.
    pub processes: Vec<(u32, Option<u64>)>,
}

#[cfg(all(feature = "cuda", target_os = "linux"))]
pub(super) fn list() -> Result<Vec<Listing>, String> {
    use nvml_wrapper::enums::device::UsedGpuMemory;

    let nvml = crate::source::cuda::nvml::library()?;
    let listing = |index| {
        let device = nvml.device_by_index(index)?;
        let processes =
            device
                .running_compute_processes()?
                .into_iter()
                .map(|process| match process.used_gpu_memory {
                    UsedGpuMemory::Used(bytes) => (process.pid, Some(bytes)),
                    UsedGpuMemory::Unavailable => (process.pid, None),
                });
        Ok(Listing {
            index,
            name: device.name().ok(),
            capacity_bytes: device.memory_info().ok().map(|memory| memory.total),
            processes: processes.collect(),
        })
    };
    let explain =
        |error: nvml_wrapper::error::NvmlError| format!("NVML cannot list processes: {error}");
    let (listed, refused): (Vec<_>, Vec<_>) = (0..nvml.device_count().map_err(explain)?)
        .map(listing)
        .partition(Result::is_ok);
    // A job is often allowed only some of a machine's devices.
    if listed.is_empty() { refused } else { listed }
        .into_iter()
        .collect::<Result<_, _>>()
        .map_err(explain)
}

#[cfg(not(all(feature = "cuda", target_os = "linux")))]
pub(super) fn list() -> Result<Vec<Listing>, String> {
    Err("GPUs are measured only on Linux".into())
}
