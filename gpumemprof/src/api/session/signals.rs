//! Reports on Ctrl-C, SIGTERM and a signal of the user's choice.
//!
//! The background thread writes them. After a fatal signal the program stands still meanwhile.
//! A handler is installed where the action is
//! the default, before `main`'s own code runs, so a handler of the program's replaces it or chains
//! to it. In neither case does the profiler end the program.

use std::ptr::{null, null_mut};
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::SeqCst;

use libc::c_int;

use super::settings::Signals;
use crate::base::halt;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Request {
    None,
    /// The program is shutting down its own way, and may be killed before it is done.
    Files,
    Everything,
    /// The process dies once it is written.
    Last,
}

static REQUEST: AtomicU8 = AtomicU8::new(Request::None as u8);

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
    // The kernel spares a container's first process any signal whose action is the default.
    if !matches!(signals, Signals::None) && std::process::id() != 1 {
        // Delivery puts the default back, so a second Ctrl-C ends the program at once.
        for signal in [libc::SIGINT, libc::SIGTERM] {
            handle_if_default(signal, on_ending, libc::SA_RESETHAND | libc::SA_NODEFER);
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
    let _errno = crate::base::system::KeepErrno::new();
    // If the action is not the default now, the program's own handler has chained to this one.
    if !has_default_action(signal) {
        REQUEST.fetch_max(Request::Files as u8, SeqCst);
    } else if super::has_report_to_write() {
        halt::begin(signal);
    } else {
        // SAFETY: it touches no memory, and the default action ends the process.
        unsafe { libc::raise(signal) };
    }
}

extern "C" fn on_report(_: c_int) {
    REQUEST.store(Request::Everything as u8, SeqCst);
}

pub(super) fn take_request() -> Request {
    let request =
        [Request::None, Request::Files, Request::Everything][usize::from(REQUEST.swap(0, SeqCst))];
    halt::signal().map_or(request, |_| Request::Last)
}
