//! The CUDA side of [`crate::source::cuda`].

mod context;

pub(crate) use self::context::Stopwatch;
use super::describe::{IS_FORKED, IS_OFF};
use super::device::Device;
use super::driver::{DeviceHandle, Driver};
use super::options::options;
use super::pool::Marks;
use super::{devices, loader, nvml};
use crate::base::internal;
use crate::meter::Meter;
use crate::meter::meters::Fresh;
use crate::source::gpu::{Occupancy, Properties, Sensors};
use crate::{Error, Result};

/// A visible device. Call its methods as internal work, but for those in `context`.
#[derive(Clone, Copy)]
pub(crate) struct Gpu {
    ordinal: u32,
    handle: DeviceHandle,
}

fn unavailable(cause: impl ToString) -> Error {
    Error::CudaUnavailable(cause.to_string())
}

/// Every visible device, after loading and initialising the driver if the program has not.
fn initialised() -> Result<&'static [DeviceHandle]> {
    if options().off {
        return Err(unavailable(IS_OFF));
    }
    Driver::load()
        .ok_or_else(|| unavailable("the NVIDIA driver (libcuda.so.1) cannot be loaded"))?;
    let driver = devices::driver().ok_or_else(|| {
        unavailable(if devices::is_forked() {
            IS_FORKED
        } else {
            "the process is exiting"
        })
    })?;
    crate::base::fork::guard();
    let handles = match devices::handles(driver) {
        Err(failure) if failure.is_before_init() => {
            driver.initialise().and_then(|()| devices::handles(driver))
        }
        known => known,
    };
    match handles.map_err(unavailable)? {
        [] => Err(unavailable("no device is visible")),
        handles => Ok(handles),
    }
}

impl Gpu {
    pub fn count() -> Result<u32> {
        initialised().map(|handles| handles.len() as u32)
    }

    /// The device with this ordinal, or else the current one, or else the first.
    pub fn open(ordinal: Option<u32>) -> Result<Self> {
        let handles = initialised()?;
        let ordinal = ordinal.unwrap_or_else(|| Self::current().map_or(0, Self::ordinal));
        match handles.get(ordinal as usize) {
            Some(&handle) => Ok(Self { ordinal, handle }),
            None => Err(Error::InvalidDevice(format!(
                "there is no cuda:{ordinal}; the last visible device is cuda:{}",
                handles.len() - 1
            ))),
        }
    }

    /// The devices on which the program has a context. It loads and initialises nothing.
    pub fn in_use() -> impl Iterator<Item = Self> {
        let _own = internal();
        loader::look_for_driver();
        let handles = devices::driver().and_then(|driver| devices::handles(driver).ok());
        (0..)
            .zip(handles.unwrap_or_default())
            .map(|(ordinal, &handle)| Self { ordinal, handle })
            .filter(|gpu| gpu.handle.has_context())
    }

    /// The device of this thread's context, or else the first one in use.
    pub fn current() -> Option<Self> {
        Self::in_use().min_by_key(|gpu| gpu.handle.driver().current_device() != Some(gpu.handle))
    }

    pub fn ordinal(self) -> u32 {
        self.ordinal
    }

    pub fn cuda_version(self) -> Option<String> {
        let (major, minor) = self.handle.driver().version().ok()?;
        Some(format!("{major}.{minor}"))
    }

    pub fn properties(self) -> Result<Properties> {
        self.handle.properties().map_err(unavailable)
    }

    /// `None` where NVML does not know the device.
    pub fn sensors(self) -> Option<Sensors> {
        Some(nvml::device(&self.handle.uuid()).ok()?.sensors())
    }

    pub fn occupancy(self) -> Occupancy {
        let reading = nvml::read(&self.handle.uuid());
        Occupancy {
            process_bytes: reading.process.ok(),
            total_and_free: reading.device.ok(),
        }
    }

    fn watched(self) -> Option<&'static Device> {
        devices::discover().find(|device| device.handle == self.handle)
    }

    /// Brings the device's meters up to date. NVML is slow, and is read only if it is all there is.
    pub fn refresh(self, fresh: &mut Fresh) {
        let Some(device) = self.watched() else { return };
        let _ = device.read_pool(fresh, Marks::Reset);
        // A summary takes a level without a sample for that of a context which has ended.
        let is_unsampled = device.samples.lock().latest.is_none();
        if !device.is_exact() && (!device.pool.is_active() || is_unsampled) {
            device.sample(fresh, Marks::Reset);
        }
    }

    /// Whether the meter holds the context and caches too, and so cannot tell what is allocated.
    pub fn is_whole_process(self, meter: &Meter) -> bool {
        self.watched()
            .is_some_and(|device| device.nvml.index == meter.index)
    }
}
