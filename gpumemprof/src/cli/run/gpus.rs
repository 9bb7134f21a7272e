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
    let nvml = crate::source::cuda::nvml::library()?;
    let listing = |index| {
        let device = nvml.device_by_index(index)?;
        Ok(Listing {
            index,
            name: device.name().ok(),
            capacity_bytes: device.memory_info().ok().map(|memory| memory.total),
            processes: crate::source::cuda::nvml::processes(&device)?,
        })
    };
    let explain =
        |error: nvml_wrapper::error::NvmlError| format!("NVML cannot list processes: {error}");
    let count = nvml.device_count().map_err(explain)?;
    let mut devices: Vec<_> = (0..count).map(listing).collect();
    // A job is often allowed only some of a machine's devices.
    if devices.iter().any(Result::is_ok) {
        devices.retain(Result::is_ok);
    }
    devices.into_iter().map(|it| it.map_err(explain)).collect()
}

#[cfg(not(all(feature = "cuda", target_os = "linux")))]
pub(super) fn list() -> Result<Vec<Listing>, String> {
    Err("GPUs are measured only on Linux".into())
}
