//! What can be asked of a GPU, whatever its API.

use crate::meter::Meter;

/// What does not change about a device.
#[derive(Clone)]
pub(crate) struct Properties {
    pub name: String,
    pub capability: (u32, u32),
    pub total_bytes: u64,
    pub multiprocessors: u32,
}

#[derive(Clone, Copy)]
pub(crate) struct Sensors {
    pub celsius: Option<u32>,
    pub busy_percent: Option<u32>,
    pub milliwatts: Option<u32>,
    pub milliwatt_limit: Option<u32>,
}

/// A device's memory as `nvidia-smi` shows it.
#[derive(Clone, Copy)]
pub(crate) struct Occupancy {
    pub process_bytes: Option<u64>,
    pub total_and_free: Option<(u64, u64)>,
}

/// How full a device is.
pub(crate) struct Fill {
    pub used: u64,
    pub total: u64,
    /// Whether `used` includes other processes.
    pub includes_others: bool,
    /// The meter that follows this process's part between samples.
    pub meter: Option<&'static Meter>,
    /// The part of `used` that the meter does not follow, if memory stood still while it was read.
    pub beyond_meter: Option<i64>,
}
