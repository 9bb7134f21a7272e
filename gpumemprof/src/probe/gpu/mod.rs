//! What the toolbox asks of a GPU. Unlike the rest of the probes, this acts: it may load and
//! initialise the driver, synchronise and trim. Nothing but a call from the program leads here.

#[cfg(not(all(feature = "cuda", target_os = "linux")))]
mod absent;
#[cfg(not(all(feature = "cuda", target_os = "linux")))]
pub(crate) use absent::{Gpu, Stopwatch};

#[cfg(all(feature = "cuda", target_os = "linux"))]
pub(crate) use super::cuda::requested::{Gpu, Stopwatch};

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
