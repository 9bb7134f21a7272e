//! Asking glibc what `malloc` holds, when that is quick.
//!
//! glibc walks every free block under the lock that `malloc` needs. More of them come from freeing
//! small blocks, which either lowers what those hold or leaves memory unexplained.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::linked::{MALLINFO, Mallinfo};
use crate::base::{Lock, fork};

pub const TOO_SLOW: &str =
    "malloc has so many free blocks that counting them would stall the program";

/// What is known of glibc's blocks without asking it.
#[derive(Clone, Copy, Default)]
pub struct Hints {
    pub small_live_bytes: u64,
    /// All that has ever been freed in small blocks.
    pub small_freed_bytes: u64,
    /// Resident, and neither mapped from a file nor live.
    pub unexplained_bytes: u64,
}

/// The latest count, and the nanoseconds that it took.
static LATEST: Lock<Option<(Hints, u64)>> = Lock::new(None);

/// The most that small blocks have been seen to hold since then.
static MOST_SMALL_BYTES: AtomicU64 = AtomicU64::new(0);

fork::keep!(Lists, LATEST);

pub fn note_small_live_bytes(bytes: u64) {
    MOST_SMALL_BYTES.fetch_max(bytes, Relaxed);
}

/// glibc's figures, unless they would take over a millisecond.
pub fn read(now: Hints) -> Result<Mallinfo, &'static str> {
    const MOST_NS: u64 = 1_000_000;
    let mallinfo = MALLINFO.ok_or("only glibc 2.33 and later tell what malloc holds")?;
    let (then, ns) = LATEST.lock().unwrap_or_default();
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
    let (started, info) = (processor_ns(), mallinfo());
    let ns = processor_ns() - started;
    *LATEST.lock() = Some((now, ns));
    MOST_SMALL_BYTES.store(now.small_live_bytes, Relaxed);
    Ok(info)
}

/// This thread's, which a busy machine does not lengthen.
fn processor_ns() -> u64 {
    #[cfg(unix)]
    return crate::base::system::clock_ns(libc::CLOCK_THREAD_CPUTIME_ID);
    #[cfg(not(unix))]
    0
}
