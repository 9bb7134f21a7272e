//! What allocators say of themselves.

use std::alloc::{GlobalAlloc, Layout, System};

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use crate::base::{Lock, Once, fork, reserve};

/// One allocator's own figures.
#[derive(Clone, Copy, Debug)]
pub struct AllocatorStats {
    /// Handed out, with its headers and rounding.
    pub in_use_bytes: u64,
    /// Freed, and kept for reuse.
    pub slack_bytes: u64,
}

const NO_C_STATS: &str = "only glibc 2.33 and later tell what malloc holds";
const TOO_SLOW: &str = "malloc has so many free blocks that counting them would stall the program";

/// What is known of the heap without asking `malloc`.
#[derive(Clone, Copy, Default)]
pub struct Hints {
    pub small_live_bytes: u64,
    /// All that has ever been freed in small blocks.
    pub small_freed_bytes: u64,
    /// Resident, and neither mapped from a file nor live.
    pub unexplained_bytes: u64,
}

/// The latest count, and the nanoseconds that it took.
static LATEST: Lock<(Hints, u64)> = Lock::new((
    Hints {
        small_live_bytes: 0,
        small_freed_bytes: 0,
        unexplained_bytes: 0,
    },
    0,
));

/// The most that small blocks have been seen to hold since then.
static MOST_SMALL_BYTES: AtomicU64 = AtomicU64::new(0);

fork::keep!(Lists, LATEST);

pub fn note_small_live_bytes(bytes: u64) {
    MOST_SMALL_BYTES.fetch_max(bytes, Relaxed);
}

/// The figures of the C library's `malloc`, unless they would take over a millisecond.
///
/// glibc walks every free block under the lock that `malloc` needs. More of them come from freeing
/// small blocks, which either lowers what those hold or leaves memory unexplained.
pub fn c_library(now: Hints) -> Result<AllocatorStats, &'static str> {
    const MOST_NS: u64 = 1_000_000;
    if reserve::is_allocator_avoided() {
        return Err("malloc is not asked once the process is exiting");
    }
    let (then, ns) = *LATEST.lock();
    let freed = now.small_freed_bytes.saturating_sub(then.small_freed_bytes);
    let fall = MOST_SMALL_BYTES
        .load(Relaxed)
        .saturating_sub(now.small_live_bytes);
    let new_bytes =
        freed.min(fall.max(now.unexplained_bytes.saturating_sub(then.unexplained_bytes)));
    let has_shrunk = now.unexplained_bytes < then.unexplained_bytes / 8;
    // A free block of about a hundred bytes costs a cache miss, of about a hundred nanoseconds.
    if !has_shrunk && ns + new_bytes > MOST_NS {
        return Err(TOO_SLOW);
    }
    let (stats, ns) = linked::timed_mallinfo().ok_or(NO_C_STATS)?;
    *LATEST.lock() = (now, ns);
    MOST_SMALL_BYTES.store(now.small_live_bytes, Relaxed);
    Ok(stats)
}

/// Whether the C library's figures follow `malloc`, which a preloaded allocator's need not, and
/// whether they follow Rust's global allocator. Call it first on one of the program's threads.
///
/// It is tried rather than told by type, since the system's allocator may be inside any wrapper.
pub fn what_c_library_counts(now: Hints) -> [bool; 2] {
    // Below the size that glibc maps on its own, whose freeing would change that threshold.
    const PROBE_BYTES: usize = 100_000;
    static COUNTS: Once<[bool; 2]> = Once::new();
    let is_counted = |allocate: fn() -> *mut u8, free: unsafe fn(*mut u8)| {
        (0..5).any(|_| {
            let (before, probe) = (c_library(now), std::hint::black_box(allocate()));
            let rise = before.and_then(|before| {
                Ok(c_library(now)?
                    .in_use_bytes
                    .wrapping_sub(before.in_use_bytes))
            });
            if !probe.is_null() {
                // SAFETY: `allocate` has just given it.
                unsafe { free(probe) };
            }
            // If it is too slow to ask already, the usual case stands.
            rise.map_or(true, |rise| {
                rise.abs_diff(PROBE_BYTES as u64) < PROBE_BYTES as u64 / 4
            })
        })
    };
    const LAYOUT: Layout = Layout::new::<[u8; PROBE_BYTES]>();
    *COUNTS.get_or_init(|| {
        let was_preferred = reserve::prefer(false);
        // SAFETY: the size is not 0, and each block is freed by the allocator that gave it.
        let counts = unsafe {
            [
                is_counted(
                    || System.alloc(LAYOUT),
                    |probe| System.dealloc(probe, LAYOUT),
                ),
                is_counted(
                    || std::alloc::alloc(LAYOUT),
                    |probe| std::alloc::dealloc(probe, LAYOUT),
                ),
            ]
        };
        reserve::prefer(was_preferred);
        counts
    })
}

pub use linked::jemalloc;

#[cfg(all(
    target_os = "linux",
    any(target_arch = "x86_64", target_arch = "aarch64"),
    target_pointer_width = "64",
    not(miri)
))]
mod linked {
    use std::ffi::{CStr, c_char, c_int};
    use std::ptr::null_mut;

    use super::AllocatorStats;

    type Mallctl =
        unsafe extern "C" fn(*const c_char, *mut u64, *mut usize, *mut u64, usize) -> c_int;

    // Weak references, null unless the program has the function. Stable Rust has no other way, and
    // `dlsym` would clear `dlerror` and wait for the loader.
    std::arch::global_asm!(
        ".weak _rjem_mallctl",
        ".pushsection .data.rel.ro.gpumemprof_mallctl,\"aw\"",
        ".balign 8",
        ".weak gpumemprof_mallctl",
        ".hidden gpumemprof_mallctl",
        "gpumemprof_mallctl: .quad _rjem_mallctl",
        ".weak mallinfo2",
        ".weak gpumemprof_mallinfo2",
        ".hidden gpumemprof_mallinfo2",
        "gpumemprof_mallinfo2: .quad mallinfo2",
        ".popsection",
    );
    unsafe extern "C" {
        safe static gpumemprof_mallctl: Option<Mallctl>;
        safe static gpumemprof_mallinfo2: Option<extern "C" fn() -> Mallinfo>;
    }

    #[repr(C)]
    struct Mallinfo {
        _arena_and_counts: [u64; 4],
        mapped: u64,
        _unused_and_fast: [u64; 2],
        in_use: u64,
        free: u64,
        _trimmable: u64,
    }

    /// With the processor time that it took, which a busy machine does not lengthen.
    pub fn timed_mallinfo() -> Option<(AllocatorStats, u64)> {
        let ns = || {
            let mut time = libc::timespec {
                tv_sec: 0,
                tv_nsec: 0,
            };
            // SAFETY: the call only writes to `time`.
            unsafe { libc::clock_gettime(libc::CLOCK_THREAD_CPUTIME_ID, &raw mut time) };
            time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
        };
        let (started, info) = (ns(), gpumemprof_mallinfo2?());
        Some((
            AllocatorStats {
                in_use_bytes: info.in_use + info.mapped,
                slack_bytes: info.free,
            },
            ns() - started,
        ))
    }

    /// The figures of the `tikv-jemallocator` that the program links, if it has the `stats` feature.
    pub fn jemalloc() -> Option<AllocatorStats> {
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
mod linked {
    pub fn timed_mallinfo() -> Option<(super::AllocatorStats, u64)> {
        None
    }

    pub fn jemalloc() -> Option<super::AllocatorStats> {
        None
    }
}
