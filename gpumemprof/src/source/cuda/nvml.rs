//! What `nvidia-smi` shows, through NVML.

use std::sync::OnceLock;

use nvml_wrapper::enums::device::UsedGpuMemory;
use nvml_wrapper::error::NvmlError;
use nvml_wrapper::{Device, Nvml};

/// A figure, or why there is none.
pub(crate) type Figure<T = u64> = Result<T, String>;

#[derive(Clone)]
pub(super) struct NvmlReading {
    /// This process's memory on the device.
    pub process: Figure,
    /// The device's total and free memory.
    pub device: Figure<(u64, u64)>,
}

fn explain(error: &NvmlError, what: &str) -> String {
    match error {
        NvmlError::LibloadingError(_) | NvmlError::LibraryNotFound => {
            "NVML (libnvidia-ml.so.1) cannot be loaded; in a container, add `utility` to NVIDIA_DRIVER_CAPABILITIES".into()
        }
        NvmlError::LibRmVersionMismatch => "NVML and the driver are of different versions; a reboot usually ends that".into(),
        NvmlError::FailedToLoadSymbol(_) => format!("this version of NVML cannot tell {what}"),
        NvmlError::NotSupported => format!("NVML does not support reading {what} on this device"),
        other => format!("NVML cannot tell {what}: {other}"),
    }
}

/// Loads NVML at the first call, which can take a while.
pub(crate) fn library() -> Figure<&'static Nvml> {
    static NVML: OnceLock<Figure<Nvml>> = OnceLock::new();
    NVML.get_or_init(|| Nvml::init().map_err(|error| explain(&error, "anything")))
        .as_ref()
        .map_err(Clone::clone)
}

/// NVML orders devices its own way and ignores `CUDA_VISIBLE_DEVICES`, so only a UUID will do.
pub(super) fn device(uuid: &Figure<String>) -> Figure<Device<'static>> {
    let (nvml, uuid) = (library()?, uuid.as_ref()?);
    let by_kind = |kind| nvml.device_by_uuid(format!("{kind}-{uuid}"));
    by_kind("GPU")
        .or_else(|_| by_kind("MIG"))
        .map_err(|error| explain(&error, "which of its devices this is"))
}

pub(super) fn read(uuid: &Figure<String>) -> NvmlReading {
    let device = device(uuid);
    let device = device.as_ref().map_err(Clone::clone);
    let memory = |device: &Device<'_>| {
        device
            .memory_info()
            .map_err(|error| explain(&error, "the device's memory"))
    };
    NvmlReading {
        process: device.clone().and_then(this_process),
        device: device
            .and_then(memory)
            .map(|memory| (memory.total, memory.free)),
    }
}

fn this_process(device: &Device<'_>) -> Figure {
    let processes = device
        .running_compute_processes()
        .map_err(|error| explain(&error, "each process's memory"))?;
    match processes.iter().find(|process| process.pid == std::process::id()).map(|process| &process.used_gpu_memory) {
        Some(UsedGpuMemory::Used(bytes)) => Ok(*bytes),
        Some(UsedGpuMemory::Unavailable) => Err("NVML does not give each process's memory here, as under WSL".into()),
        None => Err("NVML does not list this process; in a container it lists the host's PIDs, unless run with --pid=host".into()),
    }
}
