//! Passing signals on to the program, and outliving it to report.

use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::{io, mem, ptr};

use libc::{SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, c_int};
use signal_hook::iterator::SignalsInfo;
use signal_hook::iterator::exfiltrator::WithRawSiginfo;

pub(super) struct Relay {
    signals: SignalsInfo<WithRawSiginfo>,
    /// Each signal that came, and whether the program had it from us alone.
    seen: Vec<(c_int, bool)>,
}

impl Relay {
    pub fn new() -> io::Result<Self> {
        // One that is ignored, as under `nohup`, must stay so for the program to inherit that.
        let all = [SIGTERM, SIGINT, SIGHUP, SIGQUIT, SIGUSR1, SIGUSR2];
        Ok(Self {
            signals: SignalsInfo::new(all.into_iter().filter(|&signal| !is_ignored(signal)))?,
            seen: Vec::new(),
        })
    }

    /// `child` must not have been waited for.
    pub fn pass_on(&mut self, child: u32, mut before: impl FnMut()) {
        for info in self.signals.pending() {
            before();
            // A terminal's keys reach the program too, and many take a second Ctrl-C for "quit now".
            let is_ours = !(matches!(info.si_signo, SIGINT | SIGQUIT) && is_from_kernel(&info));
            if is_ours {
                send(child, info.si_signo);
            }
            self.seen.retain(|(signal, _)| *signal != info.si_signo);
            self.seen.push((info.si_signo, is_ours));
        }
    }

    /// A shell script dies of a signal without passing it on. Returns whether that happened.
    pub fn pass_on_to_orphans(
        &self,
        status: ExitStatus,
        orphans: impl FnOnce() -> Vec<u32>,
    ) -> bool {
        let mut seen = self.seen.iter();
        let Some(&(signal, is_ours)) = seen.find(|seen| status.signal() == Some(seen.0)) else {
            return false;
        };
        if is_ours {
            orphans().into_iter().for_each(|pid| send(pid, signal));
        }
        true
    }
}

fn send(pid: u32, signal: c_int) {
    if let Ok(pid @ 1..) = libc::pid_t::try_from(pid) {
        // SAFETY: `kill` touches no memory.
        unsafe { libc::kill(pid, signal) };
    }
}

fn is_ignored(signal: c_int) -> bool {
    // SAFETY: all zeros is a valid `sigaction`, and without a new action the call only reads.
    unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        libc::sigaction(signal, ptr::null(), &raw mut action) == 0
            && action.sa_sigaction == libc::SIG_IGN
    }
}

#[cfg(target_os = "linux")]
fn is_from_kernel(info: &libc::siginfo_t) -> bool {
    info.si_code == libc::SI_KERNEL
}

#[cfg(not(target_os = "linux"))]
fn is_from_kernel(_: &libc::siginfo_t) -> bool {
    // SAFETY: neither call touches memory.
    unsafe { libc::tcgetpgrp(libc::STDIN_FILENO) == libc::getpgrp() }
}
