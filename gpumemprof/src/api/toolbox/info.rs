//! Questions about one device.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::levels::{self, CudaMemoryStats};
use super::{DeviceArg, Framework, GB, UNMEASURED, own_work, print_line, system};
use crate::base::units::MB;
use crate::report::page::printable;
use crate::source::cuda::Gpu;
use crate::{Error, Result};

/// A device, and this process's memory on it. Sizes are in bytes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct GpuInfo {
    /// The CUDA ordinal.
    pub device_id: u32,
    /// The model.
    pub device_name: String,
    /// The compute capability, as major and minor.
    pub device_capability: (u32, u32),
    /// What the device has for all processes.
    pub total_memory: u64,
    /// Streaming multiprocessors.
    pub multiprocessor_count: u32,
    /// The newest CUDA version that the driver supports, such as `12.8`.
    pub cuda_version: Option<String>,
    /// As [`CudaMemoryStats::allocated`].
    pub allocated_memory: Option<u64>,
    /// As [`CudaMemoryStats::reserved`].
    pub reserved_memory: Option<u64>,
    /// As [`CudaMemoryStats::max_allocated`].
    pub max_memory_allocated: Option<u64>,
    /// All the figures, how they were measured, and why any is missing.
    pub memory_stats: CudaMemoryStats,
    /// The frameworks whose adapters are built in.
    pub frameworks: Vec<Framework>,
    /// `None` without NVML.
    pub nvidia_smi_info: Option<NvidiaSmiInfo>,
}

/// What `nvidia-smi` shows for a device. What NVML does not give is `None`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct NvidiaSmiInfo {
    /// The temperature in °C.
    pub temperature_c: Option<u32>,
    /// The share of recent time in which a kernel ran.
    pub gpu_utilization_percent: Option<u32>,
    /// The power drawn, in watts.
    pub power_draw_w: Option<f64>,
    /// The enforced limit, in watts.
    pub power_limit_w: Option<f64>,
    /// Bytes held by all processes and the driver.
    pub memory_used: Option<u64>,
    /// Bytes that nobody holds.
    pub memory_free: Option<u64>,
    /// Bytes held by this process, its context included.
    pub process_memory: Option<u64>,
}

/// Describes a device.
///
/// # Errors
/// If CUDA is not available, or there is no such device.
pub fn get_gpu_info(device: impl Into<DeviceArg>) -> Result<GpuInfo> {
    let device = device.into();
    own_work(|| {
        let gpu = device.open()?;
        let (properties, stats) = (gpu.properties()?, levels::read(gpu));
        Ok(GpuInfo {
            device_id: gpu.ordinal(),
            device_name: properties.name,
            device_capability: properties.capability,
            total_memory: properties.total_bytes,
            multiprocessor_count: properties.multiprocessors,
            cuda_version: gpu.cuda_version(),
            allocated_memory: stats.allocated,
            reserved_memory: stats.reserved,
            max_memory_allocated: stats.max_allocated,
            memory_stats: stats,
            frameworks: system::frameworks(),
            nvidia_smi_info: nvidia_smi_info(gpu),
        })
    })
}

fn nvidia_smi_info(gpu: Gpu) -> Option<NvidiaSmiInfo> {
    let (sensors, occupancy) = (gpu.sensors()?, gpu.occupancy());
    let watts = |milliwatts: u32| f64::from(milliwatts) / 1000.0;
    let memory = occupancy.total_and_free;
    Some(NvidiaSmiInfo {
        temperature_c: sensors.celsius,
        gpu_utilization_percent: sensors.busy_percent,
        power_draw_w: sensors.milliwatts.map(watts),
        power_limit_w: sensors.milliwatt_limit.map(watts),
        memory_used: memory.map(|(total, free)| total.saturating_sub(free)),
        memory_free: memory.map(|(_, free)| free),
        process_memory: occupancy.process_bytes,
    })
}

/// This process's memory on the current device, in GB of 2^30 bytes.
///
/// It displays as `GPU Memory - Allocated: 3.2GB, Free: 20.8GB, Max Used: 5.1GB`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct GpuMemoryInfo {
    /// In live allocations.
    pub allocated_gb: Option<f64>,
    /// Taken from the device for allocations, live or not.
    pub reserved_gb: Option<f64>,
    /// The most that was allocated since the process started.
    pub max_allocated_gb: Option<f64>,
    /// The most that was reserved since the process started.
    pub max_reserved_gb: Option<f64>,
    /// The device's total minus `reserved_gb`. Contexts and other processes take from it.
    pub free_gb: Option<f64>,
    /// Why figures are missing or not exact, and the remedy.
    pub note: Option<String>,
}

impl fmt::Display for GpuMemoryInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [allocated, free, most] = [self.allocated_gb, self.free_gb, self.max_allocated_gb]
            .map(|gb| gb.map_or(UNMEASURED.into(), |gb| format!("{gb:.1}GB")));
        let why = why_unmeasured(self.allocated_gb.is_none(), self.note.as_deref());
        write!(
            f,
            "GPU Memory - Allocated: {allocated}, Free: {free}, Max Used: {most}{why}"
        )
    }
}

fn why_unmeasured(is_unmeasured: bool, note: Option<&str>) -> String {
    let note = note.filter(|_| is_unmeasured);
    note.map(|note| format!(" ({note})")).unwrap_or_default()
}

/// The current device's memory in GB.
///
/// # Errors
/// If CUDA is not available.
pub fn get_gpu_memory_info() -> Result<GpuMemoryInfo> {
    own_work(|| {
        let gpu = Gpu::open(None)?;
        let (total, stats) = (gpu.properties()?.total_bytes, levels::read(gpu));
        let gb = |bytes: Option<u64>| bytes.map(|bytes| bytes as f64 / GB);
        Ok(GpuMemoryInfo {
            allocated_gb: gb(stats.allocated),
            reserved_gb: gb(stats.reserved),
            max_allocated_gb: gb(stats.max_allocated),
            max_reserved_gb: gb(stats.max_reserved),
            free_gb: gb(stats.reserved.map(|bytes| total.saturating_sub(bytes))),
            note: stats.note,
        })
    })
}

/// Prints [`get_gpu_memory_info`] as one line on standard output, or else why it cannot.
pub fn print_gpu_memory() {
    match get_gpu_memory_info() {
        Ok(info) => print_line(format_args!("{info}")),
        Err(error) => print_line(format_args!("GPU Memory - {error}")),
    }
}

/// Prints the device's memory in MB as one line on standard output, if this process has that rank.
///
/// The rank comes from the launcher's variables, as `{rank}` in `GPUMEMPROF` does, and is 0 without
/// any. On other ranks nothing is asked of the driver.
///
/// # Errors
/// On that rank, if CUDA is not available or there is no such device.
pub fn report_memory(name: &str, rank: u32, device: impl Into<DeviceArg>) -> Result<()> {
    if crate::summary::process::rank().unwrap_or(0) != rank {
        return Ok(());
    }
    let stats = levels::get_cuda_memory_stats(device)?;
    let mb = |bytes: u64| format!("{:.1}", bytes as f64 / MB as f64);
    let shown = |bytes: Option<u64>| bytes.map_or(UNMEASURED.into(), mb);
    let (allocated, max_allocated) = (shown(stats.allocated), shown(stats.max_allocated));
    let (reserved, max_reserved) = (shown(stats.reserved), shown(stats.max_reserved));
    print_line(format_args!(
        "[Rank {rank}] {} memory (MB) | allocated: {allocated} | max allocated: {max_allocated} | reserved: {reserved} | max reserved: {max_reserved}{}",
        printable(name),
        why_unmeasured(stats.allocated.is_none(), stats.note.as_deref()),
    ));
    Ok(())
}

/// The share of the device that all processes together hold: (total − free) / total.
///
/// It is 0.0 without CUDA. It is NaN where there is no such device, or where NVML cannot tell and
/// the program has no context in which to ask the driver.
#[must_use]
pub fn get_used_gpu_mem_fraction(device: impl Into<DeviceArg>) -> f64 {
    let device = device.into();
    let gpu = match own_work(|| device.open()) {
        Ok(gpu) => gpu,
        Err(Error::CudaUnavailable(_)) => return 0.0,
        Err(_) => return f64::NAN,
    };
    let by_nvml = own_work(|| gpu.occupancy().total_and_free);
    let share = |(total, free): (u64, u64)| total.saturating_sub(free) as f64 / total as f64;
    let memory = by_nvml.or_else(|| gpu.total_and_free_by_driver());
    memory.map_or(f64::NAN, share)
}
