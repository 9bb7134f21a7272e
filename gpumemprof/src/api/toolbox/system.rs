//! What the machine has.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::own_work;
use crate::source::cuda::Gpu;

/// A framework whose adapter is built in.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Framework {
    /// The adapter's feature, such as `candle`.
    pub name: String,
    /// Its crate's version; `None` if no `Cargo.lock` lay above the target directory.
    pub version: Option<String>,
}

/// The machine and the build. Sizes are in bytes, and what could not be detected is `None`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct SystemInfo {
    /// The operating system: `linux`, `macos`, `windows`.
    pub platform: String,
    /// The processor that the program was built for, such as `x86_64`.
    pub architecture: String,
    /// The version of the compiler that built the program.
    pub rust_version: Option<String>,
    /// The frameworks whose adapters are built in.
    pub frameworks: Vec<Framework>,
    /// Whether the NVIDIA driver starts and has a visible device.
    pub cuda_available: bool,
    /// Why it is not.
    pub cuda_unavailable_reason: Option<String>,
    /// Whether ROCm is installed and AMD's compute device, `/dev/kfd`, exists.
    pub rocm_available: bool,
    /// The version of the installation in `ROCM_PATH`, or else in `/opt/rocm`.
    pub rocm_version: Option<String>,
    /// Whether this is Apple silicon with Metal Performance Shaders.
    pub mps_available: bool,
    /// Whether the program was built for macOS, where Metal can be used.
    pub mps_built: bool,
    /// The first that is available of `cuda`, `rocm`, `mps` and `cpu`.
    pub detected_backend: String,
    /// The visible CUDA devices; 0 if CUDA is not available.
    pub cuda_device_count: u32,
    /// The newest CUDA version that the driver supports.
    pub cuda_version: Option<String>,
    /// The version of the cuDNN that the dynamic loader finds.
    pub cudnn_version: Option<String>,
    /// The device that `None` stands for on this thread.
    pub current_device: Option<u32>,
    /// Physical cores.
    pub cpu_count: Option<usize>,
    /// Hardware threads.
    pub cpu_count_logical: Option<usize>,
    /// The machine's memory.
    pub memory_total: Option<u64>,
    /// What of it can be had without swapping.
    pub memory_available: Option<u64>,
    /// The share of it that is not available, from 0 to 100.
    pub memory_percent: Option<f64>,
    /// The limit of the container or other cgroup, if there is one below the machine's memory.
    pub container_memory_limit: Option<u64>,
}

/// Describes the machine. It loads the NVIDIA driver and cuDNN where they exist, to ask them.
#[must_use]
pub fn get_system_info() -> SystemInfo {
    own_work(detect)
}

fn detect() -> SystemInfo {
    let (memory, [cores, threads]) = hardware();
    let (total, available) = memory.filter(|&(total, _)| total > 0).unzip();
    let gpu = Gpu::open(None);
    let rocm_version = rocm_version();
    let rocm_available = rocm_version.is_some() && Path::new("/dev/kfd").exists();
    let mps_built = cfg!(target_os = "macos");
    let mps_available = mps_built
        && cfg!(target_arch = "aarch64")
        && Path::new("/System/Library/Frameworks/MetalPerformanceShaders.framework").exists();
    let backend = match gpu {
        Ok(_) => "cuda",
        Err(_) if rocm_available => "rocm",
        Err(_) if mps_available => "mps",
        Err(_) => "cpu",
    };
    SystemInfo {
        platform: std::env::consts::OS.into(),
        architecture: std::env::consts::ARCH.into(),
        rust_version: option_env!("GPUMEMPROF_RUST_VERSION").map(Into::into),
        frameworks: frameworks(),
        cuda_available: gpu.is_ok(),
        cuda_unavailable_reason: gpu.as_ref().err().map(ToString::to_string),
        rocm_available,
        rocm_version,
        mps_available,
        mps_built,
        detected_backend: backend.into(),
        cuda_device_count: Gpu::count().unwrap_or(0),
        cuda_version: gpu.as_ref().ok().and_then(|gpu| gpu.cuda_version()),
        cudnn_version: cudnn_number().map(cudnn_version),
        current_device: gpu.ok().map(Gpu::ordinal),
        cpu_count: (cores > 0).then_some(cores),
        cpu_count_logical: (threads > 0).then_some(threads),
        memory_total: total,
        memory_available: available,
        memory_percent: total.zip(available).map(|(total, available)| {
            100.0 * total.saturating_sub(available) as f64 / total as f64
        }),
        container_memory_limit: crate::source::rss::cgroup::read()
            .filter(|limit| limit.is_cgroup)
            .map(|limit| limit.limit_bytes),
    }
}

/// The machine's total and available memory, and its cores and threads, which are 0 if not known.
#[cfg(target_os = "linux")]
fn hardware() -> (Option<(u64, u64)>, [usize; 2]) {
    use crate::base::disk::{kibibytes, read_proc};
    let text = read_proc("/proc/meminfo").unwrap_or_default();
    let memory = kibibytes(&text, "MemTotal:").zip(kibibytes(&text, "MemAvailable:"));
    let text = read_proc("/proc/cpuinfo").unwrap_or_default();
    let entries = text.split("\n\n");
    let threads = entries.filter(|entry| entry.starts_with("processor"));
    // Where a core has no id, as on Arm, it has one thread.
    let cores = threads.clone().map(|thread| {
        let field = |key| thread.lines().find(|line| line.starts_with(key));
        (field("physical id"), field("core id").unwrap_or(thread))
    });
    let cores: std::collections::HashSet<_> = cores.collect();
    (memory, [cores.len(), threads.count()])
}

#[cfg(not(target_os = "linux"))]
fn hardware() -> (Option<(u64, u64)>, [usize; 2]) {
    let mut system = sysinfo::System::new();
    system.refresh_memory();
    system.refresh_cpu_list(sysinfo::CpuRefreshKind::nothing());
    let memory = (system.total_memory(), system.available_memory());
    let cores = sysinfo::System::physical_core_count().unwrap_or(0);
    (Some(memory), [cores, system.cpus().len()])
}

pub(super) fn frameworks() -> Vec<Framework> {
    let listed = option_env!("GPUMEMPROF_FRAMEWORKS").unwrap_or_default();
    listed
        .split(',')
        .filter_map(|entry| entry.split_once('='))
        .map(|(name, version)| Framework {
            name: name.into(),
            version: (!version.is_empty()).then(|| version.into()),
        })
        .collect()
}

fn rocm_version() -> Option<String> {
    let root = std::env::var_os("ROCM_PATH").map_or_else(|| "/opt/rocm".into(), PathBuf::from);
    let text = std::fs::read_to_string(root.join(".info/version")).ok()?;
    text.split_whitespace().next().map(Into::into)
}

#[cfg(target_os = "linux")]
fn cudnn_number() -> Option<usize> {
    let open = |name: &std::ffi::CStr, flag| {
        // SAFETY: the name is terminated, and loading cuDNN has no preconditions.
        std::ptr::NonNull::new(unsafe { libc::dlopen(name.as_ptr(), libc::RTLD_LAZY | flag) })
    };
    let names = [c"libcudnn.so.9", c"libcudnn.so.8", c"libcudnn.so"];
    let find = |flag| names.into_iter().find_map(|name| open(name, flag));
    // One that the program has loaded comes before any other that is installed.
    let library = find(libc::RTLD_NOLOAD).or_else(|| find(0))?;
    // SAFETY: the library stays open, and `cudnn.h` declares `size_t cudnnGetVersion(void)`.
    unsafe {
        let address = libc::dlsym(library.as_ptr(), c"cudnnGetVersion".as_ptr());
        std::mem::transmute::<*mut libc::c_void, Option<unsafe extern "C" fn() -> usize>>(address)
            .map(|version| version())
    }
}

#[cfg(not(target_os = "linux"))]
fn cudnn_number() -> Option<usize> {
    None
}

/// cuDNN 9 gave the minor version a second digit.
fn cudnn_version(number: usize) -> String {
    let unit = if number < 10_000 { 1000 } else { 10_000 };
    let (major, minor, patch) = (number / unit, number % unit / 100, number % 100);
    format!("{major}.{minor}.{patch}")
}
