//! How well a device's memory is used, and what to do about it.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{DeviceArg, UNMEASURED, levels, own_work};
use crate::{Result, format_bytes};

const HIGH_FRAGMENTATION: f64 = 0.3;
const HIGH_WASTE: f64 = 0.2;
const HIGH_UTILIZATION: f64 = 0.9;
const LOW_UTILIZATION: f64 = 0.3;

/// This process's share of one device. Sizes are in bytes, and each has a twin as text.
///
/// It displays as [`memory_summary`] does.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct FragmentationInfo {
    /// The CUDA ordinal.
    pub device_id: u32,
    /// The model.
    pub device_name: String,
    /// What the device has for all processes.
    pub total_memory: u64,
    /// In live allocations.
    pub allocated_memory: Option<u64>,
    /// Taken from the device for allocations, live or not.
    pub reserved_memory: Option<u64>,
    /// The part of the reserve that is in use, which for the driver's pool is `allocated_memory`.
    pub active_memory: Option<u64>,
    /// Reserved minus active.
    pub inactive_memory: Option<u64>,
    /// Total minus reserved. Contexts and other processes take from it.
    pub free_memory: Option<u64>,
    /// `total_memory` as text.
    pub total_memory_formatted: String,
    /// `allocated_memory` as text.
    pub allocated_memory_formatted: Option<String>,
    /// `reserved_memory` as text.
    pub reserved_memory_formatted: Option<String>,
    /// `active_memory` as text.
    pub active_memory_formatted: Option<String>,
    /// `inactive_memory` as text.
    pub inactive_memory_formatted: Option<String>,
    /// `free_memory` as text.
    pub free_memory_formatted: Option<String>,
    /// Inactive / reserved; 0 when nothing is reserved.
    pub fragmentation_ratio: Option<f64>,
    /// Allocated / total.
    pub utilization_ratio: Option<f64>,
    /// Reserved / total.
    pub reservation_ratio: Option<f64>,
    /// (Reserved − allocated) / total.
    pub waste_ratio: Option<f64>,
    /// Why figures are missing or not exact, and the remedy.
    pub note: Option<String>,
}

/// How much of the device this process has reserved, and how much of that is idle.
///
/// # Errors
/// If CUDA is not available, or there is no such device.
pub fn check_memory_fragmentation(device: impl Into<DeviceArg>) -> Result<FragmentationInfo> {
    let device = device.into();
    own_work(|| {
        let gpu = device.open()?;
        let (properties, stats) = (gpu.properties()?, levels::read(gpu));
        let total = properties.total_bytes;
        let (allocated, reserved) = (stats.allocated, stats.reserved);
        let inactive = reserved.and_then(|reserved| Some(reserved.saturating_sub(allocated?)));
        let free = reserved.map(|reserved| total.saturating_sub(reserved));
        let ratio =
            |part: Option<u64>, whole: Option<u64>| Some(part? as f64 / whole?.max(1) as f64);
        Ok(FragmentationInfo {
            device_id: gpu.ordinal(),
            device_name: properties.name,
            total_memory: total,
            allocated_memory: allocated,
            reserved_memory: reserved,
            active_memory: allocated,
            inactive_memory: inactive,
            free_memory: free,
            total_memory_formatted: format_bytes(total),
            allocated_memory_formatted: allocated.map(format_bytes),
            reserved_memory_formatted: reserved.map(format_bytes),
            active_memory_formatted: allocated.map(format_bytes),
            inactive_memory_formatted: inactive.map(format_bytes),
            free_memory_formatted: free.map(format_bytes),
            fragmentation_ratio: ratio(inactive, reserved),
            utilization_ratio: ratio(allocated, Some(total)),
            reservation_ratio: ratio(reserved, Some(total)),
            waste_ratio: ratio(inactive, Some(total)),
            note: stats.note,
        })
    })
}

fn percent(ratio: f64) -> String {
    format!("{:.1}%", ratio * 100.0)
}

/// Advice for fragmentation over 0.3, waste over 0.2, and utilisation over 0.9 or under 0.3.
///
/// It is empty when none applies. A ratio that was not measured gives no advice.
#[must_use]
pub fn suggest_memory_optimization(info: &FragmentationInfo) -> Vec<String> {
    let over = |ratio: Option<f64>, limit| ratio.filter(|&ratio| ratio > limit).map(percent);
    let under = |ratio: Option<f64>, limit| ratio.filter(|&ratio| ratio < limit).map(percent);
    let advice = [
        over(info.fragmentation_ratio, HIGH_FRAGMENTATION).map(|share| format!(
            "High fragmentation: {share} of the reserved memory is idle. Pad batches to a few fixed shapes so that freed blocks fit again, allocate long-lived tensors first, and call gpumemprof::clear_cuda_cache() between phases."
        )),
        over(info.waste_ratio, HIGH_WASTE).map(|share| format!(
            "High waste: {share} of the device is reserved but not allocated. Call gpumemprof::maybe_clear_cuda_cache(None) in your loop, or lower the pool's release threshold."
        )),
        over(info.utilization_ratio, HIGH_UTILIZATION).map(|share| format!(
            "High utilization: {share} of the device is allocated. Use a smaller batch, or bf16 or quantised weights. drop() tensors after their last use, since a shadowed binding lives to the end of its block, and detach() those that you keep across steps."
        )),
        under(info.utilization_ratio, LOW_UTILIZATION).map(|share| format!(
            "Low utilization: {share} of the device is allocated. If the peak, max_allocated in gpumemprof::get_cuda_memory_stats, is low too, there is room for a larger batch or model."
        )),
    ];
    advice.into_iter().flatten().collect()
}

/// The device's memory, ratios and advice, as text.
///
/// # Errors
/// If CUDA is not available, or there is no such device.
pub fn memory_summary(device: impl Into<DeviceArg>) -> Result<String> {
    check_memory_fragmentation(device).map(|info| info.to_string())
}

impl fmt::Display for FragmentationInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let rule = "=".repeat(60);
        writeln!(f, "{rule}\nGPU MEMORY SUMMARY\n{rule}")?;
        writeln!(f, "Device: {} (cuda:{})", self.device_name, self.device_id)?;
        writeln!(f, "Total Memory: {}", format_bytes(self.total_memory))?;
        let sizes = [
            ("Allocated", self.allocated_memory),
            ("Reserved", self.reserved_memory),
            ("Free", self.free_memory),
        ];
        section(f, "Current Memory Usage", &sizes, format_bytes)?;
        let ratios = [
            ("Utilization", self.utilization_ratio),
            ("Reservation", self.reservation_ratio),
            ("Fragmentation", self.fragmentation_ratio),
            ("Waste", self.waste_ratio),
        ];
        section(f, "Memory Ratios", &ratios, percent)?;
        writeln!(f, "\nOptimization Suggestions:")?;
        let advice = suggest_memory_optimization(self);
        for (number, advice) in (1..).zip(&advice) {
            writeln!(f, "  {number}. {advice}")?;
        }
        if advice.is_empty() {
            writeln!(f, "  None.")?;
        }
        if let Some(note) = self.note.as_ref().filter(|_| self.waste_ratio.is_none()) {
            writeln!(f, "\nNot measured: {note}")?;
        }
        f.write_str(&rule)
    }
}

fn section<T: Copy>(
    f: &mut fmt::Formatter<'_>,
    title: &str,
    rows: &[(&str, Option<T>)],
    show: fn(T) -> String,
) -> fmt::Result {
    writeln!(f, "\n{title}:")?;
    rows.iter().try_for_each(|(label, figure)| {
        writeln!(f, "  {label}: {}", figure.map_or(UNMEASURED.into(), show))
    })
}
