//! Finding the devices that the program uses.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use super::device::Device;
use super::driver::{DeviceHandle, Driver, DriverError};

pub(super) const MAX_DEVICES: usize = 32;

static HANDLES: OnceLock<Vec<DeviceHandle>> = OnceLock::new();
static DEVICES: [OnceLock<Option<Device>>; MAX_DEVICES] = [const { OnceLock::new() }; _];
static INITIALISED: AtomicBool = AtomicBool::new(false);
static FORKED: AtomicBool = AtomicBool::new(false);
static EXITING: AtomicBool = AtomicBool::new(false);

/// The driver, if it is loaded and may be called.
#[inline]
pub(super) fn driver() -> Option<Driver> {
    Driver::loaded().filter(|_| !FORKED.load(SeqCst) && !EXITING.load(SeqCst))
}

/// Every visible device, by ordinal. It fails until the program has initialised the driver.
pub(super) fn handles(driver: Driver) -> Result<&'static [DeviceHandle], DriverError> {
    if let Some(handles) = HANDLES.get() {
        return Ok(handles);
    }
    let count = driver.device_count()?.min(MAX_DEVICES as u32);
    let handles = (0..count)
        .map(|ordinal| driver.device(ordinal))
        .collect::<Result<_, _>>()?;
    if !INITIALISED.swap(true, SeqCst) {
        // SAFETY: the handler is a plain function that lives as long as the program.
        unsafe { libc::atexit(before_driver_shuts_down) };
    }
    Ok(HANDLES.get_or_init(|| handles))
}

/// The devices on which the program has had a context.
pub(super) fn known() -> impl Iterator<Item = &'static Device> {
    let count = HANDLES.get().map_or(0, Vec::len);
    DEVICES[..count]
        .iter()
        .filter_map(|slot| slot.get()?.as_ref())
        .filter(|_| !FORKED.load(SeqCst))
}

/// The device with this ordinal, on which the program must have a context.
pub(super) fn adopt(ordinal: usize) -> Option<&'static Device> {
    let handle = *HANDLES.get()?.get(ordinal)?;
    DEVICES[ordinal]
        .get_or_init(|| Device::new(ordinal as u32, handle))
        .as_ref()
}

/// The devices on which the program has a context now. No other is ever touched.
pub(super) fn with_context() -> impl Iterator<Item = &'static Device> {
    let handles = driver()
        .and_then(|driver| handles(driver).ok())
        .unwrap_or_default();
    let mut current = None;
    handles
        .iter()
        .enumerate()
        .filter_map(move |(ordinal, &handle)| {
            let is_current = |current: &mut Option<_>| {
                *current.get_or_insert_with(|| handle.driver().current_device()) == Some(handle)
            };
            (handle.has_primary_context() == Ok(true) || is_current(&mut current))
                .then(|| adopt(ordinal))?
        })
}

/// Registered after the driver's own handler, so it runs first: takes a last reading, and waits
/// for the background thread to leave the driver for good.
extern "C" fn before_driver_shuts_down() {
    let own = gpumemprof_cpu::untracked();
    if own.is_nested() {
        return EXITING.store(true, SeqCst);
    }
    super::read_now(&mut crate::probe::meters::Fresh::default());
    EXITING.store(true, SeqCst);
    known().for_each(Device::wait_for_readers);
}

/// An initialised driver is unusable after `fork`, and its locks and ours may be held for ever.
pub(crate) fn after_fork_in_child() {
    FORKED.store(INITIALISED.load(SeqCst), SeqCst);
}

pub(super) fn is_forked() -> bool {
    FORKED.load(SeqCst)
}
