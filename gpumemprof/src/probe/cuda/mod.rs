//! NVIDIA GPUs, watched passively: nothing here loads the driver, initialises it, makes a context,
//! synchronises or trims.

pub(crate) mod audit;
mod describe;
pub(crate) mod device;
pub(crate) mod devices;
pub(crate) mod driver;
mod fill;
pub(crate) mod habits;
pub(crate) mod loader;
pub(crate) mod nvml;
pub(crate) mod options;
mod pool;
mod reconcile;
pub(super) mod requested;

use std::sync::OnceLock;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

pub(crate) use describe::describe;
pub(crate) use devices::after_fork_in_child;
pub(crate) use fill::{fills, visible_devices};
pub(crate) use loader::freeze;
pub(super) use loader::{look_for_driver, look_for_driver_at_edge};

use self::pool::Marks;
use super::meter::Meter;
use super::meters::{self, Fresh};
use crate::{Precision, Space};

/// The background thread reads NVML once in this many rounds.
const ROUNDS_PER_NVML_READING: u32 = 10;

static PINNED: OnceLock<Option<&'static Meter>> = OnceLock::new();

/// The meter of page-locked host memory, for a hook that has just seen some.
pub(crate) fn pinned() -> Option<&'static Meter> {
    *PINNED.get_or_init(|| {
        meters::add(Space::PINNED, Precision::Exact, true).inspect(|meter| meter.set_active(true))
    })
}

/// Once every device in use is exact, finding further ones is left to the hooks and the background.
pub(super) fn needs_edges() -> bool {
    devices::driver().is_some()
        && (devices::known().next().is_none() || devices::known().any(|device| !device.is_exact()))
}

pub(super) fn at_edge(fresh: &mut Fresh) {
    if needs_edges() {
        devices::discover().for_each(|device| device.at_edge(fresh));
    }
}

pub(super) fn in_background() {
    static ROUND: AtomicU32 = AtomicU32::new(1);
    look_for_driver();
    let reads_nvml = ROUND
        .fetch_add(1, Relaxed)
        .is_multiple_of(ROUNDS_PER_NVML_READING);
    for device in devices::discover() {
        // Scope edges reset the marks of any other device.
        let marks = if device.is_exact() {
            Marks::Reset
        } else {
            Marks::Keep
        };
        // A short run may end between two regular readings, so a new high gets one of its own.
        let is_due = reads_nvml
            || device
                .read_pool(&mut Fresh::default(), marks)
                .is_some_and(|pool| pool.is_ok_and(|pool| device.is_new_high(pool.used.now)));
        if is_due {
            device.sample(&mut Fresh::default(), marks);
        }
    }
}

pub(super) fn read_now(fresh: &mut Fresh) {
    devices::discover().for_each(|device| device.sample(fresh, Marks::Reset));
}
