//! libtorch's CUDA caching allocator as the spaces `torch:N`.
//!
//! The allocator tells PyTorch's profiler of every block through two functions of `libc10`, whether
//! or not that profiler runs. `install!` defines their names in the executable, so the calls come
//! here first: on the allocating thread, in order, and from the very first block. Nothing is ever
//! asked of CUDA. A mangled name spells out the parameters, so if they change, no call arrives.

use std::ffi::{CStr, c_void};

use crate::base::{Once, internal};
use crate::meter::{Cache, Spec};
use crate::record::{Class, Precision, Space};
use crate::source::{Hook, Source};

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

const CACHE: Cache = Cache {
    key: "torch",
    owner: "libtorch",
    library: "libc10_cuda.so",
};

static SOURCES: [Once<Option<Source>>; i8::MAX as usize] = [const { Once::new() }; _];

impl Device {
    /// Tells the device's source what the allocator has reserved, and then whatever else it said.
    fn report(self, reserved: usize, more: impl FnOnce(Source, Hook<'_>)) -> Option<()> {
        let ordinal = u8::try_from(self.index)
            .ok()
            .filter(|_| self.kind == CUDA)?;
        let own = internal();
        let hook = Hook::of(&own)?;
        let register = || {
            let space = Space::custom(&format!("torch:{ordinal}"));
            Source::register(Spec {
                within: Some(Space::cuda(ordinal.into())),
                cache: Some(CACHE),
                ..Spec::new(space, Class::Cache, Precision::Exact, METHOD)
            })
        };
        let source = (*SOURCES.get(usize::from(ordinal))?.get_or_init(register))?;
        source.reserves(reserved as u64);
        more(source, hook);
        Some(())
    }
}

/// Takes what a device has reserved, if libtorch has reported on it.
#[cfg(torch_shim)]
pub(super) fn note_reserved(device: i8, bytes: u64) -> Option<()> {
    let _own = internal();
    (*SOURCES.get(usize::try_from(device).ok()?)?.get()?).map(|source| source.reserves(bytes))
}

/// `libc10`'s own definition, which serves PyTorch's profiler.
///
/// # Safety
/// `F` must be the type of a pointer to the function.
unsafe fn original<F: Copy>(known: &Once<Option<F>>, name: &CStr) -> Option<F> {
    *known.get_or_init(|| {
        let _own = internal();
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
    static ORIGINAL: Once<Option<Original>> = Once::new();
    device.report(reserved, |source, hook| match u64::try_from(bytes) {
        Ok(bytes) => source.alloc(hook, block.addr() as u64, bytes),
        Err(_) => source.free(hook, block.addr() as u64),
    });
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
    static ORIGINAL: Once<Option<Original>> = Once::new();
    device.report(reserved, |source, hook| {
        source.failed(hook, bytes.cast_unsigned())
    });
    let name = c"_ZN3c1027reportOutOfMemoryToProfilerElmmNS_6DeviceE";
    // SAFETY: the name spells this signature, and the arguments are the caller's.
    unsafe {
        if let Some(original) = original(&ORIGINAL, name) {
            original(bytes, allocated, reserved, device);
        }
    }
}
