//! What `nvidia-smi` shows, through NVML.

mod calls;

use std::sync::OnceLock;

use nvml_wrapper_sys::bindings::{
    nvmlReturn_enum_NVML_ERROR_LIB_RM_VERSION_MISMATCH as VERSION_MISMATCH,
    nvmlReturn_enum_NVML_ERROR_LIBRARY_NOT_FOUND as LIBRARY_NOT_FOUND,
    nvmlReturn_enum_NVML_ERROR_NOT_SUPPORTED as NOT_SUPPORTED,
};

pub(crate) use self::calls::{Device, Nvml, NvmlError};

/// A figure, or why there is none.
pub(crate) type Figure<T = u64> = Result<T, String>;

#[derive(Clone)]
pub(super) struct NvmlReading {
    /// This process's memory on the device.
    pub process: Figure,
    /// The device's total and free memory.
    pub device: Figure<(u64, u64)>,
}

fn explain(error: NvmlError, what: &str) -> String {
    match error {
        NvmlError::NoLibrary | NvmlError::Failed(LIBRARY_NOT_FOUND, _) => {
            "NVML (libnvidia-ml.so.1) cannot be loaded; in a container, add `utility` to NVIDIA_DRIVER_CAPABILITIES".into()
        }
        NvmlError::Failed(VERSION_MISMATCH, _) => "NVML and the driver are of different versions; a reboot usually ends that".into(),
        NvmlError::NoFunction => format!("this version of NVML cannot tell {what}"),
        NvmlError::Failed(NOT_SUPPORTED, _) => format!("NVML does not support reading {what} on this device"),
        other => format!("NVML cannot tell {what}: {other}"),
    }
}

/// Loads NVML at the first call, which can take a while.
pub(crate) fn library() -> Figure<Nvml> {
    static NVML: OnceLock<Figure<Nvml>> = OnceLock::new();
    NVML.get_or_init(|| Nvml::load().map_err(|error| explain(error, "anything")))
        .clone()
}

/// NVML orders devices its own way and ignores `CUDA_VISIBLE_DEVICES`, so only a UUID will do.
pub(super) fn device(uuid: &Figure<String>) -> Figure<Device> {
    let (nvml, uuid) = (library()?, uuid.as_ref()?);
    let by_kind = |kind| nvml.device_by_uuid(&format!("{kind}-{uuid}"));
    by_kind("GPU")
        .or_else(|_| by_kind("MIG"))
        .map_err(|error| explain(error, "which of its devices this is"))
}

pub(super) fn read(uuid: &Figure<String>) -> NvmlReading {
    let device = device(uuid);
    let memory = |device: Device| {
        device
            .total_and_free()
            .map_err(|error| explain(error, "the device's memory"))
    };
    NvmlReading {
        process: device.clone().and_then(this_process),
        device: device.and_then(memory),
    }
}

fn this_process(device: Device) -> Figure {
    let processes = device
        .processes()
        .map_err(|error| explain(error, "each process's memory"))?;
    let own = processes.iter().find(|(id, _)| *id == std::process::id());
    let lists_host_ids = || {
        device
            .0
            .driver_version()
            .is_none_or(|(major, _)| major < 565)
    };
    Err(match own {
        Some(&(_, Some(bytes))) => return Ok(bytes),
        Some((_, None)) => "NVML does not give each process's memory here, as under WSL",
        None if lists_host_ids() => "NVML does not list this process; in a container, a driver before 565 lists the host's PIDs, unless run with --pid=host",
        None => "NVML does not list this process",
    }
    .into())
}
