//! Finding the devices that the program uses.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use once_cell::race::OnceBox;

use super::device::Device;
use super::driver::{DeviceHandle, Driver, DriverError};
use crate::base::{Once, fork};

pub(super) const MAX_DEVICES: usize = 32;

static HANDLES: OnceBox<Vec<DeviceHandle>> = OnceBox::new();
static DEVICES: [Once<Option<Device>>; MAX_DEVICES] = [const { Once::new() }; _];
static INITIALISED: AtomicBool = AtomicBool::new(false);
static FORKED: AtomicBool = AtomicBool::new(false);
static EXITING: AtomicBool = AtomicBool::new(false);

/// The driver, if it is loaded and may be called.
#[inline]
pub(crate) fn driver() -> Option<Driver> {
    Driver::loaded()
        .filter(|_| !super::options::options().off && !FORKED.load(SeqCst) && !EXITING.load(SeqCst))
}

/// Every visible device, by ordinal. It fails until the program has initialised the driver.
#[inline]
pub(super) fn handles(driver: Driver) -> Result<&'static [DeviceHandle], DriverError> {
    let list = || {
        let count = driver.device_count()?.min(MAX_DEVICES as u32);
        let handles = (0..count)
            .map(|ordinal| driver.device(ordinal))
            .collect::<Result<_, _>>()?;
        if !INITIALISED.swap(true, SeqCst) {
            // SAFETY: the handler is a plain function that lives as long as the program.
            unsafe { libc::atexit(before_driver_shuts_down) };
        }
        Ok(Box::new(handles))
    };
    HANDLES.get_or_try_init(list).map(Vec::as_slice)
}

/// The devices on which the program has had a context.
pub(crate) fn known() -> impl Iterator<Item = &'static Device> {
    let count = HANDLES.get().map_or(0, Vec::len);
    DEVICES[..count]
        .iter()
        .filter_map(|slot| slot.get()?.as_ref())
        .filter(|_| !FORKED.load(SeqCst))
}

/// The device with this ordinal, which the program must be using.
#[inline]
fn adopt(driver: Driver, ordinal: usize) -> Option<&'static Device> {
    let handle = *handles(driver).ok()?.get(ordinal)?;
    DEVICES[ordinal]
        .get_or_init(|| Device::new(ordinal as u32, handle))
        .as_ref()
}

pub(crate) fn handle(driver: Driver, raw: i32) -> Option<DeviceHandle> {
    handles(driver)
        .ok()?
        .iter()
        .copied()
        .find(|handle| handle.raw() == raw)
}

/// The device with this handle, which the program must be using.
#[inline]
pub(crate) fn find(driver: Driver, raw: i32) -> Option<&'static Device> {
    adopt(
        driver,
        handles(driver)
            .ok()?
            .iter()
            .position(|handle| handle.raw() == raw)?,
    )
}

/// The device of a block that has just been allocated. `is_of_context` says that it must be the
/// current context's, which is quicker to ask for.
#[inline]
pub(crate) fn owning(driver: Driver, address: u64, is_of_context: bool) -> Option<&'static Device> {
    if handles(driver).ok()?.len() == 1 {
        return adopt(driver, 0);
    }
    match (!is_of_context)
        .then(|| driver.ordinal_of(address))
        .flatten()
    {
        Some(ordinal) => adopt(driver, ordinal),
        None => find(driver, driver.current_device()?.raw()),
    }
}

/// The devices on which the program has or had a context. No other is ever touched.
pub(super) fn discover() -> impl Iterator<Item = &'static Device> {
    let handles = driver()
        .and_then(|driver| handles(driver).ok())
        .unwrap_or_default();
    handles.iter().enumerate().filter_map(|(ordinal, handle)| {
        (DEVICES[ordinal].get().is_some() || handle.has_context())
            .then(|| adopt(handle.driver(), ordinal))?
    })
}

/// Registered after the driver's own handler, so it runs first: takes a last reading, and waits
/// for the background thread to leave the driver for good.
extern "C" fn before_driver_shuts_down() {
    let own = crate::base::internal();
    if own.is_nested() {
        return EXITING.store(true, SeqCst);
    }
    super::read_now(&mut crate::meter::meters::Fresh::default());
    EXITING.store(true, SeqCst);
    known().for_each(Device::wait_for_readers);
}

// An initialised driver is unusable after `fork`, and its locks and ours may be held for ever.
fork::after!(InChild, || FORKED.store(INITIALISED.load(SeqCst), SeqCst));

pub(super) fn is_forked() -> bool {
    FORKED.load(SeqCst)
}

/// The device with this ordinal, if the program has had a context on it.
#[inline]
pub(super) fn at(ordinal: usize) -> Option<&'static Device> {
    DEVICES.get(ordinal)?.get()?.as_ref()
}
