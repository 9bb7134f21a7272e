//! Emptying libtorch's CUDA cache.

use crate::api::toolbox::caches::{CacheCleanup, UNANNOUNCED};

crate::base::register!(always UNANNOUNCED, ("tch", clear));

#[cfg(torch_shim)]
fn clear() -> Vec<CacheCleanup> {
    let devices = (0..=i8::MAX).map_while(|device| Some((device, shim::reserved_bytes(device)?)));
    let in_use: Vec<_> = devices.filter(|&(_, bytes)| bytes > 0).collect();
    let skipped = shim::empty_cache().err();
    let cleanup = |(device, before): (i8, u64)| {
        let after = shim::reserved_bytes(device);
        // libtorch reports blocks, but not the segments that it gives back.
        #[cfg(all(target_os = "linux", target_env = "gnu"))]
        after.and_then(|bytes| super::hooks::note_reserved(device, bytes));
        CacheCleanup {
            space: format!("torch:{device}"),
            released_bytes: after.map(|after| before.cast_signed() - after.cast_signed()),
            skipped: skipped.clone(),
        }
    };
    in_use.into_iter().map(cleanup).collect()
}

#[cfg(not(torch_shim))]
fn clear() -> Vec<CacheCleanup> {
    vec![CacheCleanup {
        space: "torch".into(),
        released_bytes: None,
        skipped: Some("gpumemprof was built without libtorch's headers".into()),
    }]
}

#[cfg(torch_shim)]
mod shim {
    use std::ffi::CStr;

    unsafe extern "C" {
        fn gpumemprof_torch_reserved(device: i8) -> i64;
        fn gpumemprof_torch_empty_cache(why: *mut u8, capacity: usize) -> bool;
    }

    pub fn reserved_bytes(device: i8) -> Option<u64> {
        // SAFETY: it takes any number, and catches every exception.
        unsafe { gpumemprof_torch_reserved(device) }.try_into().ok()
    }

    pub fn empty_cache() -> Result<(), String> {
        let mut why = [0; 256];
        // SAFETY: it writes no more than the buffer holds, and catches every exception.
        if unsafe { gpumemprof_torch_empty_cache(why.as_mut_ptr(), why.len()) } {
            return Ok(());
        }
        let why = CStr::from_bytes_until_nul(&why).unwrap_or_default();
        // A C++ backtrace follows the first line.
        Err(why.to_string_lossy().lines().take(1).collect())
    }
}
