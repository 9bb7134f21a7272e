//! The loader's list of libraries.

use std::ffi::{c_int, c_void};
use std::ops::ControlFlow;

use libc::dl_phdr_info;

use super::{Lock, fork};

/// Held while the loader's own lock is, which `fork` would otherwise leave locked in the child.
static LISTING: Lock<()> = Lock::new(());

fork::keep!(Sources, LISTING);

/// Visits the executable and then each library. None is unloaded meanwhile, and `dlerror` is left alone.
pub(crate) fn each(visit: impl FnMut(&dl_phdr_info) -> ControlFlow<()>) {
    let _listing = LISTING.lock();
    iterate(visit);
}

/// For a thread that may have the loader's lock, for which the holder of ours may be waiting.
pub(crate) fn each_without_waiting(visit: impl FnMut(&dl_phdr_info) -> ControlFlow<()>) {
    let _listing = LISTING.try_lock();
    iterate(visit);
}

fn iterate<F: FnMut(&dl_phdr_info) -> ControlFlow<()>>(mut visit: F) {
    unsafe extern "C" fn call<F: FnMut(&dl_phdr_info) -> ControlFlow<()>>(
        library: *mut dl_phdr_info,
        _: usize,
        visit: *mut c_void,
    ) -> c_int {
        // SAFETY: the loader passes a valid record, and `visit` is the closure below.
        unsafe { (*visit.cast::<F>())(&*library) }.is_break().into()
    }
    // SAFETY: the closure outlives the call, and nothing else uses it meanwhile.
    unsafe { libc::dl_iterate_phdr(Some(call::<F>), (&raw mut visit).cast()) };
}
