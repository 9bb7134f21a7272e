//! Where there are no signals to pass on. A console gives Ctrl-C to the program itself.

use std::io;
use std::process::ExitStatus;

pub(super) struct Relay;

impl Relay {
    pub fn new() -> io::Result<Self> {
        extern "C" fn outlive(signal: libc::c_int) {
            // SAFETY: the handler is a plain function, which the C runtime unsets at each signal.
            unsafe { libc::signal(signal, outlive as *const () as libc::sighandler_t) };
        }
        outlive(libc::SIGINT);
        Ok(Self)
    }

    pub fn pass_on(&mut self, _: u32, _: impl FnMut()) {}

    pub fn pass_on_to_orphans(&self, _: ExitStatus, _: impl FnOnce() -> Vec<u32>) -> bool {
        false
    }
}
