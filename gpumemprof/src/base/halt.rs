//! Stopping the program where a fatal signal found it, so that a last report can be written.
//!
//! All of it is safe in a signal handler.

use std::sync::atomic::AtomicI32;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use libc::c_int;

use super::{local, system};

/// The process dies this long after the signal, whether or not there is a report.
const DEADLINE: Duration = Duration::from_millis(1500);

static SIGNAL: AtomicI32 = AtomicI32::new(0);

/// The signal of which the process is about to die.
pub(crate) fn signal() -> Option<c_int> {
    Some(SIGNAL.load(SeqCst)).filter(|&signal| signal != 0)
}

/// Stops every thread of the program, and has the process die by the deadline. The signal's action
/// must be the default again. It returns only to internal work, which stops when it ends.
pub(crate) fn begin(signal: c_int) {
    if SIGNAL.swap(signal, SeqCst) != 0 {
        return die();
    }
    super::reserve::avoid_allocator();
    #[cfg(target_os = "linux")]
    if !linux::set_deadline(signal) {
        return die();
    }
    #[cfg(target_os = "linux")]
    {
        super::allocator_calls::finish();
        linux::interrupt_other_threads(stop_this_thread);
    }
    stop_this_thread(0);
}

extern "C" fn stop_this_thread(_: c_int) {
    // It may hold a lock that the report needs.
    if local::is_internal() {
        local::halt_when_outside()
    } else {
        park()
    }
}

#[cold]
pub(super) fn park() -> ! {
    // SAFETY: the set is filled before it is used. No handler of the program's may run from here on.
    unsafe {
        let mut others = std::mem::zeroed();
        libc::sigfillset(&raw mut others);
        libc::sigdelset(&raw mut others, SIGNAL.load(SeqCst));
        libc::pthread_sigmask(libc::SIG_SETMASK, &raw const others, std::ptr::null_mut());
    }
    loop {
        system::sleep(DEADLINE);
        die();
    }
}

/// Ends the process, if a fatal signal has come.
pub(crate) fn die() {
    if let Some(signal) = signal() {
        // SAFETY: neither call touches memory. It goes to the process, since this thread may block it.
        unsafe {
            libc::signal(signal, libc::SIG_DFL);
            libc::kill(libc::getpid(), signal);
        }
    }
}

#[cfg(target_os = "linux")]
mod linux {
    use std::ffi::CStr;

    use libc::{c_int, syscall};

    /// Has the kernel send the signal again, whatever becomes of every thread.
    pub fn set_deadline(signal: c_int) -> bool {
        // SAFETY: all zeros is valid for both records, and the calls write only to `timer`.
        unsafe {
            let (mut event, mut time): (libc::sigevent, libc::itimerspec) = std::mem::zeroed();
            (event.sigev_notify, event.sigev_signo) = (libc::SIGEV_SIGNAL, signal);
            time.it_value.tv_sec = super::DEADLINE.as_secs() as _;
            time.it_value.tv_nsec = super::DEADLINE.subsec_nanos() as _;
            let mut timer: c_int = 0;
            syscall(
                libc::SYS_timer_create,
                libc::CLOCK_MONOTONIC,
                &raw const event,
                &raw mut timer,
            ) == 0
                && syscall(libc::SYS_timer_settime, timer, 0, &raw const time, 0usize) == 0
        }
    }

    /// Makes each other thread run `handler`, by a signal for which a dying process has no other use.
    pub fn interrupt_other_threads(handler: extern "C" fn(c_int)) {
        const LENGTH_AT: usize = 16;
        const NAME_AT: usize = 19;
        let (interrupt, mut buffer) = (libc::SIGRTMAX() - 1, [0u8; 1024]);
        // SAFETY: all zeros is a valid `sigaction`, the path is terminated, and the kernel writes
        // within the buffer.
        unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            (action.sa_sigaction, action.sa_flags) = (handler as usize, libc::SA_RESTART);
            libc::sigaction(interrupt, &raw const action, std::ptr::null_mut());
            let (process, own) = (libc::getpid(), syscall(libc::SYS_gettid));
            let tasks = libc::open(
                c"/proc/self/task".as_ptr(),
                libc::O_RDONLY | libc::O_CLOEXEC,
            );
            while let length @ 1.. = syscall(
                libc::SYS_getdents64,
                tasks,
                buffer.as_mut_ptr(),
                buffer.len(),
            ) {
                let mut entries = &buffer[..length as usize];
                while let Some(name) = entries
                    .get(NAME_AT..)
                    .and_then(|name| CStr::from_bytes_until_nul(name).ok())
                {
                    let thread = name
                        .to_str()
                        .ok()
                        .and_then(|name| name.parse::<libc::c_long>().ok());
                    if let Some(thread) = thread.filter(|&thread| thread != own) {
                        syscall(libc::SYS_tgkill, process, thread, interrupt);
                    }
                    entries = &entries[usize::from(u16::from_ne_bytes([
                        entries[LENGTH_AT],
                        entries[LENGTH_AT + 1],
                    ]))..];
                }
            }
        }
    }
}
