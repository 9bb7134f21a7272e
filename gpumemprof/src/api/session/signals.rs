//! Reports on Ctrl-C, SIGTERM and a signal of the user's choice.
//!
//! A handler only leaves a request for the background thread. It is installed where the action is
//! the default, before `main`'s own code runs, so a handler of the program's replaces it or chains
//! to it. In neither case does the profiler end the program.

use std::ptr::{null, null_mut};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicI32, AtomicU8};

use libc::c_int;

use super::settings::Signals;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Request {
    None,
    /// The program is shutting down its own way, and may be killed before it is done.
    Files,
    Everything,
}

static REQUEST: AtomicU8 = AtomicU8::new(Request::None as u8);
/// The signal that would have ended the program, and will once the report is written.
static FATAL: AtomicI32 = AtomicI32::new(0);

fn has_default_action(signal: c_int) -> bool {
    // SAFETY: all zeros is a valid `sigaction`, and the call only reads the action into it.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, null(), &raw mut action) == 0
            && action.sa_sigaction == libc::SIG_DFL
    }
}

/// Installs `handler`, which must be async-signal-safe, unless the signal has an action already.
pub(super) fn handle_if_default(
    signal: c_int,
    handler: extern "C" fn(c_int),
    flags: c_int,
) -> bool {
    // SAFETY: all zeros is a valid `sigaction`, and the handler lives as long as the program.
    has_default_action(signal)
        && unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            (action.sa_sigaction, action.sa_flags) = (handler as usize, flags | libc::SA_RESTART);
            libc::sigaction(signal, &raw const action, null_mut()) == 0
        }
}

/// Returns a complaint, if the chosen signal is taken.
pub(super) fn install(signals: Signals) -> Option<String> {
    if !matches!(signals, Signals::None) {
        // Delivery puts the default back, so a second Ctrl-C ends the program at once.
        for signal in [libc::SIGINT, libc::SIGTERM] {
            handle_if_default(signal, on_ending, libc::SA_RESETHAND);
        }
    }
    let Signals::AndReportOn(name) = signals else {
        return None;
    };
    let signal = if name == "USR1" {
        libc::SIGUSR1
    } else {
        libc::SIGUSR2
    };
    (!handle_if_default(signal, on_report, 0))
        .then(|| format!("SIG{name} is ignored or handled already, and will give no report"))
}

extern "C" fn on_ending(signal: c_int) {
    // If the action is not the default now, the program's own handler has chained to this one.
    let is_direct = has_default_action(signal);
    if is_direct {
        FATAL.store(signal, SeqCst);
    }
    REQUEST.fetch_max(
        if is_direct {
            Request::Everything
        } else {
            Request::Files
        } as u8,
        SeqCst,
    );
    if !super::is_owner() {
        die_if_told_to();
    }
}

extern "C" fn on_report(_: c_int) {
    REQUEST.store(Request::Everything as u8, SeqCst);
}

pub(super) fn take_request() -> Request {
    [Request::None, Request::Files, Request::Everything][usize::from(REQUEST.swap(0, SeqCst))]
}

pub(super) fn die_if_told_to() {
    if let signal @ 1.. = FATAL.swap(0, SeqCst) {
        // SAFETY: neither call touches memory. It goes to the process, since this thread may block it.
        unsafe { libc::kill(libc::getpid(), signal) };
    }
}
