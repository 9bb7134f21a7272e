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
    use crate::source::cuda::nvml::{self, Device, NvmlError};
    let listing = |(index, device): (u32, Result<Device, NvmlError>)| {
        let device = device?;
        Ok(Listing {
            index,
            name: device.name().ok(),
            capacity_bytes: device.total_and_free().ok().map(|(total, _)| total),
            processes: device.processes()?,
        })
    };
    let explain = |error: NvmlError| format!("NVML cannot list processes: {error}");
    let devices = nvml::library()?.devices().map_err(explain)?;
    let mut devices: Vec<_> = devices.map(listing).collect();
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
