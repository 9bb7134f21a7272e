//! What `nvidia-smi` shows, through NVML.

use std::sync::OnceLock;

use nvml_wrapper::error::{NvmlError, nvml_sym, nvml_try};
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

/// The driver's version, as major and minor.
fn driver_version(nvml: &Nvml) -> Option<(u32, u32)> {
    static VERSION: OnceLock<Option<(u32, u32)>> = OnceLock::new();
    *VERSION.get_or_init(|| {
        let text = nvml.sys_driver_version().ok()?;
        let mut parts = text.split('.').map(|part| part.parse().ok());
        parts.next()?.zip(parts.next()?)
    })
}

/// Each process's id and memory, which NVML may withhold.
///
/// The wrapper's own method asks twice, which takes twice as long, and knows one size of record.
pub(crate) fn processes(device: &Device<'_>) -> Result<Vec<(u32, Option<u64>)>, NvmlError> {
    const MOST_WORDS: usize = 4;
    let nvml = device.nvml();
    let list = nvml_sym(nvml.lib().nvmlDeviceGetComputeRunningProcesses_v3.as_ref())?;
    // These drivers added a field without a new version of the function, and later took it back.
    let is_long = matches!(driver_version(nvml), Some((535, 43..=86)));
    let words = if is_long { MOST_WORDS } else { 3 };
    let mut capacity = 64;
    loop {
        let (mut records, mut count) = (vec![0u64; capacity as usize * MOST_WORDS], capacity);
        // SAFETY: the handle is NVML's, and there is room for `count` records of either size.
        let status = unsafe { list(device.handle(), &raw mut count, records.as_mut_ptr().cast()) };
        match nvml_try(status) {
            Err(NvmlError::InsufficientSize(_)) if count > capacity => capacity = count + 16,
            Err(error) => return Err(error),
            Ok(()) => {
                let records = records.chunks_exact(words).take(count as usize);
                let bytes = |word| Some(word).filter(|&bytes| bytes != u64::MAX);
                return Ok(records.map(|it| (it[0] as u32, bytes(it[1]))).collect());
            }
        }
    }
}

fn this_process(device: &Device<'_>) -> Figure {
    let processes = processes(device).map_err(|error| explain(&error, "each process's memory"))?;
    let own = processes.iter().find(|(id, _)| *id == std::process::id());
    let lists_host_ids = || driver_version(device.nvml()).is_none_or(|(major, _)| major < 565);
    Err(match own {
        Some(&(_, Some(bytes))) => return Ok(bytes),
        Some((_, None)) => "NVML does not give each process's memory here, as under WSL",
        None if lists_host_ids() => "NVML does not list this process; in a container, a driver before 565 lists the host's PIDs, unless run with --pid=host",
        None => "NVML does not list this process",
    }
    .into())
}
