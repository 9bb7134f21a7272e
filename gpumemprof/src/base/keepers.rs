//! Whether the process runs in the mode that finds who keeps memory, in which every block is recorded.

use std::ffi::CStr;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::Relaxed;

use super::system::{Switch, switch};

pub(crate) const VARIABLE: &CStr = c"GPUMEMPROF_KEEPERS";
pub(crate) const IS_SUPPORTED: bool = cfg!(has_unwinder);

const UNREAD: u8 = 0;
const OFF: u8 = 1;
const ON: u8 = 2;
const UNSUPPORTED: u8 = 3;
const MISSPELT: u8 = 4;

static STATE: AtomicU8 = AtomicU8::new(UNREAD);

#[inline(always)]
pub(crate) fn are_wanted() -> bool {
    STATE.load(Relaxed) != OFF && state() == ON
}

/// Why the variable has no effect.
pub(crate) fn complaint() -> Option<&'static str> {
    match state() {
        UNSUPPORTED => Some("GPUMEMPROF_KEEPERS works only on x86-64 Linux with glibc."),
        MISSPELT => Some("GPUMEMPROF_KEEPERS is neither 1 nor 0, so no keepers were looked for."),
        _ => None,
    }
}

/// Allocates nothing, since the first allocation asks.
#[cold]
fn state() -> u8 {
    if STATE.load(Relaxed) == UNREAD {
        let state = match switch(VARIABLE) {
            Switch::On if IS_SUPPORTED => ON,
            Switch::On => UNSUPPORTED,
            Switch::Unset | Switch::Off => OFF,
            Switch::Other => MISSPELT,
        };
        STATE.store(state, Relaxed);
    }
    STATE.load(Relaxed)
}

// Before the program has threads, which might change the environment.
super::at_load!(state());
