//! NVIDIA GPUs, watched passively: nothing here loads the driver, initialises it, makes a context,
//! synchronises or trims, except `requested`, to which only a call from the program leads.
//!
//! `install!` defines each hooked name in the executable, so a framework that links the driver
//! binds to the hook. One that looks the driver's functions up, as the CUDA runtime does, is handed
//! the hook by `lookups`. Either way the hook calls the driver.

pub(crate) mod audit;
mod blocks;
mod bypass;
pub(crate) mod calibration;
mod describe;
pub(crate) mod device;
pub(crate) mod devices;
pub(crate) mod driver;
mod graph_capture;
pub mod hooks;
mod imports;
mod known_pools;
pub(crate) mod loader;
mod lookups;
pub(crate) mod nvml;
pub(crate) mod options;
mod pool;
mod primary;
mod reconcile;
mod requested;
mod virtual_memory;

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

#[cfg(can_interpose)]
pub(crate) use self::lookups::INTERCEPTOR;
pub(crate) use describe::{fills, visible_devices};
pub(crate) use requested::{Gpu, Stopwatch};

use self::pool::Marks;
use crate::base::register;
use crate::meter::meters::Fresh;
use crate::meter::probes::{Description, Occasion, PROBES, Probe};

/// The background thread reads NVML once in this many rounds, if it can afford to.
const ROUNDS_PER_NVML_READING: u32 = 10;

pub(crate) struct Cuda;

register!(PROBES, &Cuda);

impl Probe for Cuda {
    fn discover(&self) {
        loader::look_for_driver_at_edge();
    }

    /// Once every device in use is exact, finding further ones is left to the hooks and the background.
    fn needs_edges(&self) -> bool {
        devices::driver().is_some()
            && (devices::known().next().is_none()
                || devices::known().any(|device| !device.is_exact()))
    }

    fn read(&self, occasion: Occasion, fresh: &mut Fresh) {
        match occasion {
            Occasion::Edge if self.needs_edges() => {
                devices::discover().for_each(|device| device.at_edge(fresh))
            }
            Occasion::Edge | Occasion::Trend => {}
            Occasion::Background => in_background(),
            Occasion::Summary => {
                loader::look_for_driver();
                read_now(fresh);
            }
        }
    }

    fn describe(&self, _: bool) -> Vec<Description> {
        describe::devices()
    }
}

fn in_background() {
    static ROUND: AtomicU32 = AtomicU32::new(1);
    loader::look_for_driver();
    let round = ROUND.fetch_add(1, Relaxed);
    let reads_nvml = round.is_multiple_of(ROUNDS_PER_NVML_READING);
    for device in devices::discover() {
        // Scope edges reset the marks of any other device.
        let marks = if device.is_exact() {
            Marks::Reset
        } else {
            Marks::Keep
        };
        let is_affordable = device.can_afford_nvml();
        let pool = device.read_pool(&mut Fresh::default(), marks);
        // A short run may end between two regular readings, so a new high gets one of its own.
        let is_new_high =
            || pool.is_some_and(|pool| pool.is_ok_and(|pool| device.is_new_high(pool.used.now)));
        if is_affordable && (reads_nvml || is_new_high()) {
            device.sample_on_budget(&mut Fresh::default(), marks);
        }
    }
    if reads_nvml {
        look_for_bypass();
    }
}

fn look_for_bypass() {
    let is_hooked = devices::known().any(|device| device.hooked_meter().is_some());
    if devices::driver().is_some() && (is_hooked || blocks::pinned().is_some()) {
        bypass::look();
    }
}

fn read_now(fresh: &mut Fresh) {
    devices::discover().for_each(|device| device.sample(fresh, Marks::Reset));
    look_for_bypass();
}
