//! A thread with a table of descriptors of its own, on which the profiler's threads open their files.
//!
//! A new descriptor takes the lowest free number, which the program may have just freed in order to
//! get it again, or may be about to close with all the others. Those threads themselves must
//! share the program's, since they call drivers and the program's functions.

#[cfg(has_unwinder)]
pub(crate) use linux::run_for_any_thread;
#[cfg(all(target_os = "linux", not(miri)))]
pub(crate) use linux::{is_running, run, serve_this_thread, start};

#[cfg(not(all(target_os = "linux", not(miri))))]
pub(crate) fn run<R: Send>(work: impl FnOnce() -> R + Send) -> R {
    work()
}

#[cfg(not(all(target_os = "linux", not(miri))))]
pub(crate) fn serve_this_thread() {}

#[cfg(not(all(target_os = "linux", not(miri))))]
pub(crate) fn start() {}

#[cfg(all(target_os = "linux", not(miri)))]
mod linux {
    use std::cell::Cell;
    use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
    use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
    use std::sync::atomic::{AtomicPtr, AtomicU32};

    use crate::base::{Lock, fork, internal, reserve, system};

    const ABSENT: u32 = 0;
    const STARTING: u32 = 1;
    const IDLE: u32 = 2;
    const WORKING: u32 = 3;

    type Job<'a> = &'a mut (dyn FnMut() + Send);

    static STATE: AtomicU32 = AtomicU32::new(ABSENT);
    static JOB: AtomicPtr<Job<'static>> = AtomicPtr::new(std::ptr::null_mut());

    static TURN: Lock<()> = Lock::new(());

    fork::after!(InChild, || TURN.free_in_child());
    fork::after!(InChild, || STATE.store(ABSENT, Relaxed));

    thread_local!(static IS_SERVED: Cell<bool> = const { Cell::new(false) });

    fn set(state: u32) {
        STATE.store(state, Release);
        system::futex(&STATE, libc::FUTEX_WAKE, i32::MAX as u32);
    }

    fn wait_while(state: u32) {
        while STATE.load(Acquire) == state {
            system::futex(&STATE, libc::FUTEX_WAIT, state);
        }
    }

    pub fn start() {
        STATE.store(STARTING, Relaxed);
        if !system::spawn(c"gpumemprof-io", 512 << 10, serve) {
            STATE.store(ABSENT, Relaxed);
        }
    }

    fn serve() {
        let _own = internal();
        reserve::prefer(true);
        // SAFETY: the thread leaves the shared table for an empty one, so nothing of the program's closes.
        if unsafe {
            libc::syscall(
                libc::SYS_close_range,
                0,
                u32::MAX,
                libc::CLOSE_RANGE_UNSHARE,
            )
        } != 0
        {
            return set(ABSENT);
        }
        loop {
            set(IDLE);
            wait_while(IDLE);
            // SAFETY: `run` keeps the job alive, and waits, until the state has changed again.
            unsafe { (*JOB.load(Relaxed))() };
        }
    }

    pub fn is_running() -> bool {
        STATE.load(Relaxed) != ABSENT
    }

    pub fn serve_this_thread() {
        IS_SERVED.set(true);
    }

    /// Runs work that opens files, and uses no descriptor from before: apart for the profiler's
    /// threads, and in place for any other.
    pub fn run<R: Send>(work: impl FnOnce() -> R + Send) -> R {
        if !IS_SERVED.get() || fork::is_torn() {
            return work();
        }
        run_for_any_thread(work)
    }

    /// For work that must also keep off the caller's stack. Call it as internal work.
    pub fn run_for_any_thread<R: Send>(work: impl FnOnce() -> R + Send) -> R {
        wait_while(STARTING);
        if STATE.load(Acquire) == ABSENT {
            return work();
        }
        let _turn = TURN.lock();
        let (mut work, mut outcome) = (Some(work), None);
        let mut job: Job<'_> =
            &mut || outcome = work.take().map(|work| catch_unwind(AssertUnwindSafe(work)));
        JOB.store((&raw mut job).cast(), Relaxed);
        set(WORKING);
        wait_while(WORKING);
        outcome
            .expect("the job has run")
            .unwrap_or_else(|panic| resume_unwind(panic))
    }
}
