//! libtorch's CUDA caching allocator as the spaces `torch:N`.
//!
//! The allocator tells PyTorch's profiler of every block through two functions of `libc10`, whether
//! or not that profiler runs. `install!` defines their names in the executable, so the calls come
//! here first: on the allocating thread, in order, and from the very first block. Nothing is ever
//! asked of CUDA. A mangled name spells out the parameters, so if they change, no call arrives.

use std::ffi::{CStr, c_void};
use std::sync::OnceLock;

use gpumemprof_cpu::untracked;

use crate::Space;

const METHOD: &str = "every block of libtorch's caching allocator, by a hook on its reports";
/// `c10::DeviceType::CUDA`.
const CUDA: i8 = 1;

/// `c10::Device`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Device {
    kind: i8,
    index: i8,
}

static SPACES: [OnceLock<Space>; i8::MAX as usize] = [const { OnceLock::new() }; _];

impl Device {
    fn space(self) -> Option<Space> {
        let ordinal = u8::try_from(self.index)
            .ok()
            .filter(|_| self.kind == CUDA)?;
        let new = || {
            let space = {
                let _own = untracked();
                Space::custom(&format!("torch:{ordinal}"))
            };
            space
                .within(Space::cuda(ordinal.into()))
                .measured_by(METHOD)
        };
        Some(*SPACES.get(usize::from(ordinal))?.get_or_init(new))
    }
}

/// The device's space, if libtorch has reported on it.
#[cfg(torch_shim)]
pub(super) fn known_space(device: i8) -> Option<Space> {
    SPACES.get(usize::try_from(device).ok()?)?.get().copied()
}

/// `libc10`'s own definition, which serves PyTorch's profiler.
///
/// # Safety
/// `F` must be the type of a pointer to the function.
unsafe fn original<F: Copy>(known: &OnceLock<Option<F>>, name: &CStr) -> Option<F> {
    *known.get_or_init(|| {
        let _own = untracked();
        // SAFETY: the name is terminated, and the caller vouches for the type. Null is `None`.
        unsafe { std::mem::transmute_copy(&libc::dlsym(libc::RTLD_NEXT, name.as_ptr())) }
    })
}

/// `c10::reportMemoryUsageToProfiler`. `bytes` is negative for a free. The device's allocator is
/// locked, so no other thread can have got the address yet.
///
/// # Safety
/// As for the original.
pub unsafe extern "C-unwind" fn report_memory_usage(
    block: *mut c_void,
    bytes: i64,
    allocated: usize,
    reserved: usize,
    device: Device,
) {
    type Original = unsafe extern "C-unwind" fn(*mut c_void, i64, usize, usize, Device);
    static ORIGINAL: OnceLock<Option<Original>> = OnceLock::new();
    if let Some(space) = device.space() {
        space.record_reserved(reserved as u64);
        match u64::try_from(bytes) {
            Ok(bytes) => space.record_alloc(block.addr() as u64, bytes),
            Err(_) => space.record_free(block.addr() as u64),
        }
    }
    let name = c"_ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE";
    // SAFETY: the name spells this signature, and the arguments are the caller's.
    unsafe {
        if let Some(original) = original(&ORIGINAL, name) {
            original(block, bytes, allocated, reserved, device);
        }
    }
}

/// `c10::reportOutOfMemoryToProfiler`, called once emptying the cache has not helped.
///
/// # Safety
/// As for the original.
pub unsafe extern "C-unwind" fn report_out_of_memory(
    bytes: i64,
    allocated: usize,
    reserved: usize,
    device: Device,
) {
    type Original = unsafe extern "C-unwind" fn(i64, usize, usize, Device);
    static ORIGINAL: OnceLock<Option<Original>> = OnceLock::new();
    if let Some(space) = device.space() {
        space.record_reserved(reserved as u64);
        space.record_failure(bytes.cast_unsigned());
    }
    let name = c"_ZN3c1027reportOutOfMemoryToProfilerElmmNS_6DeviceE";
    // SAFETY: the name spells this signature, and the arguments are the caller's.
    unsafe {
        if let Some(original) = original(&ORIGINAL, name) {
            original(bytes, allocated, reserved, device);
        }
    }
}
