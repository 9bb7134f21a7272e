//! A memory fence that one thread pays for on behalf of all.
//!
//! A light fence and a heavy one order two threads as two full fences would.

use std::sync::atomic::{AtomicBool, Ordering, compiler_fence};
use std::time::Duration;

static IS_USABLE: AtomicBool = AtomicBool::new(false);

/// Asks the kernel for the service. That is quick while the process has one thread.
pub fn prepare() {
    // Under gVisor one takes 15 ms, during which every scope waits.
    let is_quick = |_| {
        let started = std::time::Instant::now();
        system::fence_all_threads() && started.elapsed() < Duration::from_millis(1)
    };
    IS_USABLE.store(
        system::register() && (0..2).any(is_quick),
        Ordering::Relaxed,
    );
}

/// Whether a light fence may be relied on.
pub(crate) fn is_usable() -> bool {
    IS_USABLE.load(Ordering::Relaxed)
}

#[inline(always)]
pub(crate) fn light() {
    compiler_fence(Ordering::SeqCst);
}

pub(crate) fn heavy() {
    if !system::fence_all_threads() {
        // A sandbox has been entered since. No processor holds a store back for this long.
        IS_USABLE.store(false, Ordering::Relaxed);
        std::thread::sleep(Duration::from_millis(20));
    }
}

#[cfg(all(target_os = "linux", not(miri)))]
mod system {
    fn membarrier(command: libc::c_int) -> bool {
        // SAFETY: the call takes no pointer, and changes only how this process is scheduled.
        unsafe { libc::syscall(libc::SYS_membarrier, command, 0, 0) == 0 }
    }

    pub fn register() -> bool {
        membarrier(libc::MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED)
    }

    pub fn fence_all_threads() -> bool {
        membarrier(libc::MEMBARRIER_CMD_PRIVATE_EXPEDITED)
    }
}

#[cfg(not(all(target_os = "linux", not(miri))))]
mod system {
    pub fn register() -> bool {
        false
    }

    pub fn fence_all_threads() -> bool {
        false
    }
}
