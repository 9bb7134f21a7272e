//! The background thread.

use std::cell::Cell;
use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use crate::base::fork;

pub(crate) const INTERVAL: Duration = Duration::from_millis(10);

static RUNNING: AtomicBool = AtomicBool::new(false);
static FAILED: AtomicBool = AtomicBool::new(false);
static WORK: OnceLock<fn()> = OnceLock::new();
static MORE_WORK: OnceLock<fn()> = OnceLock::new();

thread_local!(static IS_THIS_THREAD: Cell<bool> = const { Cell::new(false) });

/// Whether the caller is the background thread, for which no source may make the others wait.
pub(crate) fn is_this_thread() -> bool {
    IS_THIS_THREAD.get()
}

/// Starts the thread unless it runs. Where none can be started, sampling is left to scope edges.
pub(super) fn start(work: fn()) {
    if !RUNNING.load(Relaxed) && !RUNNING.swap(true, Relaxed) {
        fork::guard();
        WORK.get_or_init(|| work);
        FAILED.store(!spawn(), Relaxed);
    }
}

#[cfg(unix)]
pub(crate) fn is_running() -> bool {
    RUNNING.load(Relaxed) && !FAILED.load(Relaxed)
}

/// Has the thread run `work` too, as internal work, after each round of readings.
pub(crate) fn also_run(work: fn()) {
    MORE_WORK.get_or_init(|| work);
}

// Threads do not survive `fork`; the child starts another at its next scope.
fork::in_child!(|| RUNNING.store(false, Relaxed));

fn run() -> ! {
    let _own = crate::base::internal();
    IS_THIS_THREAD.set(true);
    loop {
        std::thread::sleep(INTERVAL);
        // A panic that left this thread would abort the program.
        let _ = std::panic::catch_unwind(WORK.wait());
        MORE_WORK.get().inspect(|work| work());
    }
}

/// Not `std::thread`, whose start-up would show in the heap's totals.
#[cfg(unix)]
fn spawn() -> bool {
    use std::mem::MaybeUninit;
    use std::ptr::{null, null_mut};

    extern "C" fn entry(_: *mut libc::c_void) -> *mut libc::c_void {
        // SAFETY: the name is terminated and within the 16 bytes allowed.
        #[cfg(target_os = "linux")]
        unsafe {
            libc::pthread_setname_np(libc::pthread_self(), c"gpumemprof".as_ptr());
        }
        run()
    }

    let (mut all, mut before) = (MaybeUninit::uninit(), MaybeUninit::uninit());
    let mut thread = MaybeUninit::uninit();
    // SAFETY: each value is written by one call before the next reads it, and `thread` is read only
    // if it was created.
    unsafe {
        // The thread inherits a full mask, so the program's signals never land on it.
        libc::sigfillset(all.as_mut_ptr());
        libc::pthread_sigmask(libc::SIG_SETMASK, all.as_ptr(), before.as_mut_ptr());
        let is_created = libc::pthread_create(thread.as_mut_ptr(), null(), entry, null_mut()) == 0;
        if is_created {
            libc::pthread_detach(thread.assume_init());
        }
        libc::pthread_sigmask(libc::SIG_SETMASK, before.as_ptr(), null_mut());
        is_created
    }
}

#[cfg(not(unix))]
fn spawn() -> bool {
    std::thread::Builder::new()
        .name("gpumemprof".into())
        .spawn(|| run())
        .is_ok()
}
