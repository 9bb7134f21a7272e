//! What allocators say of themselves.

/// One allocator's own figures.
#[derive(Clone, Copy, Debug)]
pub struct AllocatorStats {
    /// Handed out, with its headers and rounding.
    pub in_use_bytes: u64,
    /// Freed, and kept for reuse.
    pub slack_bytes: u64,
}

/// The figures of the C library's `malloc`, with glibc 2.33 or later.
///
/// It walks the free lists under their locks, so it is slow on a fragmented heap.
pub fn c_library() -> Option<AllocatorStats> {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    {
        // Looked up, so that programs still link against an older glibc.
        // SAFETY: the name is terminated, and glibc's function of that name has this signature.
        let info = unsafe {
            let address =
                std::ptr::NonNull::new(libc::dlsym(libc::RTLD_DEFAULT, c"mallinfo2".as_ptr()))?;
            std::mem::transmute::<*mut libc::c_void, unsafe extern "C" fn() -> libc::mallinfo2>(
                address.as_ptr(),
            )()
        };
        Some(AllocatorStats {
            in_use_bytes: (info.uordblks + info.hblkhd) as u64,
            slack_bytes: info.fordblks as u64,
        })
    }
    #[cfg(not(all(target_os = "linux", target_env = "gnu")))]
    None
}

/// Whether Rust's global allocator gets its blocks from the C library. Allocates.
///
/// It is tried rather than told by type, since the system's allocator may be inside any wrapper.
pub fn heap_is_in_c_library() -> bool {
    // Below the size that glibc maps on its own, whose freeing would change that threshold.
    const PROBE_BYTES: u64 = 100_000;
    (0..5).any(|_| {
        let before = c_library();
        let _probe = std::hint::black_box(Vec::<u8>::with_capacity(PROBE_BYTES as usize));
        let rise = before
            .zip(c_library())
            .map(|(before, after)| after.in_use_bytes.wrapping_sub(before.in_use_bytes));
        rise.is_some_and(|rise| rise.abs_diff(PROBE_BYTES) < PROBE_BYTES / 4)
    })
}

pub use jemalloc::stats as jemalloc;

#[cfg(all(
    target_os = "linux",
    any(target_arch = "x86_64", target_arch = "aarch64"),
    target_pointer_width = "64",
    not(miri)
))]
mod jemalloc {
    use std::ffi::{CStr, c_char, c_int};
    use std::ptr::null_mut;

    use super::AllocatorStats;

    type Mallctl =
        unsafe extern "C" fn(*const c_char, *mut u64, *mut usize, *mut u64, usize) -> c_int;

    // A weak reference, null unless the program links jemalloc. Stable Rust has no other way.
    std::arch::global_asm!(
        ".weak _rjem_mallctl",
        ".pushsection .data.rel.ro.gpumemprof_mallctl,\"aw\"",
        ".balign 8",
        ".weak gpumemprof_mallctl",
        ".hidden gpumemprof_mallctl",
        "gpumemprof_mallctl: .quad _rjem_mallctl",
        ".popsection",
    );
    unsafe extern "C" {
        safe static gpumemprof_mallctl: Option<Mallctl>;
    }

    /// The figures of the `tikv-jemallocator` that the program links, if it has the `stats` feature.
    pub fn stats() -> Option<AllocatorStats> {
        let mallctl = gpumemprof_mallctl?;
        let read = |name: &CStr| {
            let (mut value, mut length) = (0, size_of::<u64>());
            // SAFETY: these statistics are `size_t`, which is 64 bits here.
            (unsafe {
                mallctl(
                    name.as_ptr(),
                    &raw mut value,
                    &raw mut length,
                    null_mut(),
                    0,
                )
            } == 0)
                .then_some(value)
        };
        let mut epoch = 1;
        // SAFETY: writing the 64-bit epoch is how jemalloc is asked to refresh its statistics.
        unsafe {
            mallctl(
                c"epoch".as_ptr(),
                null_mut(),
                null_mut(),
                &raw mut epoch,
                size_of::<u64>(),
            )
        };
        let (in_use_bytes, resident) = (read(c"stats.allocated")?, read(c"stats.resident")?);
        Some(AllocatorStats {
            in_use_bytes,
            slack_bytes: resident.saturating_sub(in_use_bytes),
        })
    }
}

#[cfg(not(all(
    target_os = "linux",
    any(target_arch = "x86_64", target_arch = "aarch64"),
    target_pointer_width = "64",
    not(miri)
)))]
mod jemalloc {
    /// jemalloc is asked on Linux only.
    pub fn stats() -> Option<super::AllocatorStats> {
        None
    }
}
