//! The C API's statuses and objects, in Rust's terms.

use std::ffi::CStr;
use std::ptr;

use ort::sys::{OrtAllocatorType, OrtMemType, OrtMemoryInfo, OrtStatusPtr};

/// An object of the C API, released when dropped.
pub(super) struct Owned<T> {
    pub pointer: *mut T,
    release: unsafe extern "system" fn(*mut T),
}

// SAFETY: none of the objects that this adapter makes is tied to a thread.
unsafe impl<T> Send for Owned<T> {}

impl<T> Owned<T> {
    /// # Safety
    /// `make` returns a fresh status, and on success has written an object that `release` takes.
    pub unsafe fn new(
        release: unsafe extern "system" fn(*mut T),
        make: impl FnOnce(*mut *mut T) -> OrtStatusPtr,
    ) -> Result<Self, String> {
        let mut pointer = ptr::null_mut();
        // SAFETY: the status is fresh.
        unsafe { check(make(&raw mut pointer)) }?;
        Ok(Self { pointer, release })
    }
}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: `new` was promised that it takes this object.
        unsafe { (self.release)(self.pointer) }
    }
}

/// The message of a status that is an error.
///
/// # Safety
/// `status` has just come from the C API, and is not used again.
pub(super) unsafe fn check(status: OrtStatusPtr) -> Result<(), String> {
    if status.0.is_null() {
        return Ok(());
    }
    let api = ort::api();
    // SAFETY: the message is copied before its status is released.
    unsafe {
        let message = CStr::from_ptr((api.GetErrorMessage)(status.0));
        let message = message.to_string_lossy().into_owned();
        (api.ReleaseStatus)(status.0);
        Err(message)
    }
}

/// Names a device's ordinary memory. It does not touch the device.
pub(super) fn memory_info(
    device: &'static CStr,
    ordinal: u8,
    kind: OrtAllocatorType,
) -> Result<Owned<OrtMemoryInfo>, String> {
    let (api, memory) = (ort::api(), OrtMemType::OrtMemTypeDefault);
    // SAFETY: the name is terminated, and outlives the result.
    unsafe {
        Owned::new(api.ReleaseMemoryInfo, |out| {
            (api.CreateMemoryInfo)(device.as_ptr(), kind, ordinal.into(), memory, out)
        })
    }
}
