//! The program's logical devices, and the functions that its calls on them go to.

use std::ffi::{CStr, c_void};
use std::ptr::null_mut;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr};

use super::abi::Handle;
use super::gpus::Gpu;

const MOST_DEVICES: usize = 64;
pub(super) const MOST_FUNCTIONS: usize = 16;

static DEVICES: [Device; MOST_DEVICES] = [const { Device::new() }; _];

/// A slot, which Vulkan's own rule keeps still: no call on a device overlaps its destruction.
pub(super) struct Device {
    handle: AtomicPtr<c_void>,
    gpu: AtomicPtr<Gpu>,
    physical: AtomicPtr<c_void>,
    has_budget: AtomicBool,
    functions: [AtomicPtr<c_void>; MOST_FUNCTIONS],
}

impl Device {
    const fn new() -> Self {
        Self {
            handle: AtomicPtr::new(null_mut()),
            gpu: AtomicPtr::new(null_mut()),
            physical: AtomicPtr::new(null_mut()),
            has_budget: AtomicBool::new(false),
            functions: [const { AtomicPtr::new(null_mut()) }; _],
        }
    }

    /// Before the program has the handle.
    pub fn add(
        handle: Handle,
        physical: Handle,
        gpu: &'static Gpu,
        has_budget: bool,
    ) -> Option<&'static Self> {
        let claim = |slot: &&Self| {
            slot.handle
                .compare_exchange(null_mut(), handle, Acquire, Relaxed)
                .is_ok()
        };
        let slot = DEVICES.iter().find(claim)?;
        slot.gpu.store(std::ptr::from_ref(gpu).cast_mut(), Relaxed);
        slot.physical.store(physical, Relaxed);
        slot.has_budget.store(has_budget, Relaxed);
        slot.functions
            .iter()
            .for_each(|it| it.store(null_mut(), Relaxed));
        Some(slot)
    }

    #[inline]
    pub fn of(handle: Handle) -> Option<&'static Self> {
        DEVICES
            .iter()
            .find(|slot| slot.handle.load(Relaxed) == handle && !handle.is_null())
    }

    pub fn remove(&self) {
        self.handle.store(null_mut(), Release);
    }

    /// Tells it from every other live device.
    pub fn id(&self) -> usize {
        std::ptr::from_ref(self).addr()
    }

    pub fn gpu(&self) -> &'static Gpu {
        // SAFETY: `add` has stored a reference that lasts for ever.
        unsafe { &*self.gpu.load(Relaxed) }
    }

    pub fn read_budget(&self, is_urgent: bool) {
        if self.has_budget.load(Relaxed) {
            // SAFETY: a physical device outlives its devices, and this one has a budget.
            unsafe {
                self.gpu()
                    .read_budget(self.physical.load(Relaxed), is_urgent)
            };
        }
    }
}

/// What the loader gives for this name on the device. `number` is the name's own.
///
/// # Safety
/// The device must be valid.
#[inline]
pub(super) unsafe fn function(device: Handle, number: usize, name: &CStr) -> Option<*mut c_void> {
    let cache = Device::of(device).map(|known| &known.functions[number]);
    let known = cache.map(|it| it.load(Relaxed)).filter(|it| !it.is_null());
    known.or_else(|| {
        // SAFETY: the device is valid and the name is terminated.
        let found = unsafe { super::hooks::real_device_function(device, name.as_ptr()) };
        cache.inspect(|it| it.store(found, Relaxed));
        (!found.is_null()).then_some(found)
    })
}
