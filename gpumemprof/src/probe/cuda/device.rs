//! One device that the program uses.

use gpumemprof_cpu::Lock;

use super::devices;
use super::driver::{DeviceHandle, DriverError};
use super::options::options;
use super::pool::PoolMarks;
use crate::probe::meter::Meter;
use crate::probe::meters::{self, Fresh};
use crate::{Precision, Space};

pub(crate) struct Device {
    pub(super) name: Option<String>,
    pub(super) total_bytes: Option<u64>,
    pub(super) shares_host_memory: bool,
    pub(super) pool: &'static Meter,
    handle: DeviceHandle,
    /// Held for a whole reading, since the marks are one for the process.
    pub(super) watch: Lock<Watch>,
}

#[derive(Default)]
pub(super) struct Watch {
    marks: PoolMarks,
    pub failure: Option<DriverError>,
}

impl Device {
    pub(super) fn new(ordinal: u32, handle: DeviceHandle) -> Option<Self> {
        let precision = if options().no_reset {
            Precision::Sampled
        } else {
            Precision::Watermark
        };
        Some(Self {
            name: handle.name().ok(),
            total_bytes: handle.total_bytes().ok(),
            shares_host_memory: handle.shares_host_memory(),
            pool: meters::add(Space::cuda(ordinal), precision, true)?,
            handle,
            watch: Lock::default(),
        })
    }

    pub(super) fn read(&self, fresh: &mut Fresh) {
        let mut watch = self.watch.lock();
        if devices::driver().is_none() {
            return;
        }
        match watch.marks.read(self.handle) {
            Ok(pool) => {
                self.pool.publish(pool.used, Some(pool.reserved));
                fresh.insert(self.pool);
                // A pool that was never used is no measurement of the device.
                if pool.used.now.max(pool.used.high) > 0 {
                    self.pool.set_active(true);
                }
            }
            Err(failure) => watch.failure = Some(failure),
        }
    }

    pub(super) fn wait_for_readers(&self) {
        drop(self.watch.lock());
    }
}
