//! Noticing that the program has loaded the driver, without loading it.

use std::ffi::{CStr, CString, c_void};
use std::ops::ControlFlow;
use std::ptr::null_mut;
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64, Ordering};

use super::options::options;
use crate::base::libraries;
use crate::source::dlsym::{self, real_dlsym};

static HANDLE: AtomicPtr<c_void> = AtomicPtr::new(null_mut());
static LOADS_SEEN: AtomicU64 = AtomicU64::new(0);

/// The loader's name for the driver, if any library was loaded since the last time and it is among
/// them. Unlike `dlopen`, this leaves `dlerror` alone and waits for no library's constructor.
fn newly_loaded_driver() -> Option<CString> {
    let (mut loads, mut driver) = (0, None);
    libraries::each(|library| {
        loads = library.dlpi_adds;
        // SAFETY: the library stays loaded during the visit, and one with a name has a path.
        driver = unsafe {
            let is_driver = file_name(library).starts_with(b"libcuda.so");
            is_driver.then(|| CStr::from_ptr(library.dlpi_name).into())
        };
        match driver.is_some() || loads == LOADS_SEEN.load(Ordering::Acquire) {
            true => ControlFlow::Break(()),
            false => ControlFlow::Continue(()),
        }
    });
    if driver.is_none() {
        LOADS_SEEN.store(loads, Ordering::Release);
    }
    driver
}

/// It is empty for the executable.
///
/// # Safety
/// The library must stay loaded meanwhile.
pub(super) unsafe fn file_name(library: &libc::dl_phdr_info) -> &[u8] {
    // SAFETY: a library's path is terminated.
    let path = (!library.dlpi_name.is_null()).then(|| unsafe { CStr::from_ptr(library.dlpi_name) });
    let mut parts = path
        .unwrap_or_default()
        .to_bytes()
        .rsplit(|&byte| byte == b'/');
    parts.next().unwrap_or_default()
}

pub(crate) fn look_for_driver() {
    if !options().off {
        find_driver();
    }
}

/// The same from a scope's edge, which should take no lock, not even the loader's. Hooks find the
/// driver themselves. If they are bypassed the background does, long before a context can be made.
pub(crate) fn look_for_driver_at_edge() {
    static HAS_LOOKED: AtomicBool = AtomicBool::new(false);
    if !HAS_LOOKED.load(Ordering::Relaxed) {
        look_for_driver();
        HAS_LOOKED.store(true, Ordering::Relaxed);
    } else if !(dlsym::is_installed() && options().hooks_are_on()) {
        look_for_driver();
    }
}

/// Whether the program has loaded the driver.
#[inline]
pub(crate) fn find_driver() -> bool {
    is_loaded() || {
        search();
        is_loaded()
    }
}

fn search() {
    let _own = crate::base::internal();
    if let Some(name) = newly_loaded_driver() {
        // SAFETY: the name is terminated, and with `RTLD_NOLOAD` no library's code runs. The handle
        // is never closed, which keeps the driver's functions valid.
        let handle = unsafe { libc::dlopen(name.as_ptr(), libc::RTLD_NOLOAD | libc::RTLD_LAZY) };
        HANDLE.store(handle, Ordering::Release);
    }
}

#[inline]
pub(super) fn is_loaded() -> bool {
    !HANDLE.load(Ordering::Acquire).is_null()
}

/// The driver's own function of this name.
pub(crate) fn symbol(name: &CStr) -> Option<*mut c_void> {
    let handle = Some(HANDLE.load(Ordering::Acquire)).filter(|handle| !handle.is_null())?;
    // SAFETY: the handle is open and the name is terminated.
    Some(unsafe { real_dlsym(handle, name.as_ptr()) }).filter(|address| !address.is_null())
}
