//! What this copy of the profiler is to the process. Under `gpumemprof run` there may be two.

use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::Relaxed;

/// Set by `gpumemprof run` to its process id, a colon, and the folder for the captures.
pub(crate) const RUN_VARIABLE: &std::ffi::CStr = c"GPUMEMPROF_RUN";

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Role {
    Linked = 1,
    Preloaded,
    /// Preloaded where it is not wanted. Its hooks only forward.
    Bystander,
}

/// Allocates nothing, since the first call of `malloc` asks.
#[inline]
pub(crate) fn get() -> Role {
    static ROLE: AtomicU8 = AtomicU8::new(0);
    match ROLE.load(Relaxed) {
        1 => Role::Linked,
        2 => Role::Preloaded,
        3 => Role::Bystander,
        _ => {
            let role = find();
            ROLE.store(role as u8, Relaxed);
            role
        }
    }
}

pub(crate) fn is_preloaded() -> bool {
    get() == Role::Preloaded
}

/// Cargo starts the program, and is not it.
pub(crate) fn is_cargo(program: &str) -> bool {
    ["cargo", "rustup"].contains(&program)
}

pub(crate) fn compiles(program: &str) -> bool {
    ["rustc", "rustdoc", "clippy-driver", "sccache"].contains(&program)
        || program.starts_with("build-script-")
        || program.starts_with("build_script_")
}

#[cfg(not(can_preload))]
fn find() -> Role {
    Role::Linked
}

#[cfg(can_preload)]
use linux::find;
#[cfg(can_preload)]
pub(crate) use linux::{compiles_for_cargo, executable_has_profiler, is_under_run};

#[cfg(can_preload)]
mod linux {
    use super::{RUN_VARIABLE, Role};
    use crate::base::system::{executable_headers, with_variable};

    // Only the preloaded library defines it, and keeps it to itself.
    crate::base::weak! {
        LIBRARY = "gpumemprof_is_library": &'static u8;
    }

    /// A sanitizer asks before there is an environment, and so is left alone.
    #[cold]
    pub fn find() -> Role {
        if LIBRARY.is_none() {
            Role::Linked
        } else if !is_under_run()
            || executable_has_profiler()
            || super::is_cargo(program())
            || compiles_for_cargo()
        {
            Role::Bystander
        } else {
            Role::Preloaded
        }
    }

    pub fn is_under_run() -> bool {
        with_variable(RUN_VARIABLE, |value| !value.is_empty())
    }

    pub fn compiles_for_cargo() -> bool {
        super::compiles(program()) && with_variable(c"CARGO", |value| !value.is_empty())
    }

    fn program() -> &'static str {
        // SAFETY: the kernel passes a terminated path, on the first thread's stack, or else 0.
        let path = unsafe {
            let path = libc::getauxval(libc::AT_EXECFN) as usize;
            (path != 0).then(|| std::ffi::CStr::from_ptr(std::ptr::with_exposed_provenance(path)))
        };
        path.and_then(|path| path.to_str().ok()?.rsplit('/').next())
            .unwrap_or("")
    }

    /// Whether it has the note that `install!` leaves.
    pub fn executable_has_profiler() -> bool {
        let headers = executable_headers();
        let Some(own) = headers.iter().find(|header| header.p_type == libc::PT_PHDR) else {
            return false;
        };
        let start = headers
            .as_ptr()
            .cast::<u8>()
            .wrapping_sub(own.p_vaddr as usize);
        headers
            .iter()
            .filter(|header| header.p_type == libc::PT_NOTE)
            .any(|notes| {
                let is_loaded = |load: &libc::Elf64_Phdr| {
                    load.p_type == libc::PT_LOAD
                        && load.p_vaddr <= notes.p_vaddr
                        && notes.p_vaddr + notes.p_filesz <= load.p_vaddr + load.p_filesz
                };
                // SAFETY: they lie within a segment that is mapped for the life of the process.
                let bytes = || unsafe {
                    std::slice::from_raw_parts(
                        start.wrapping_add(notes.p_vaddr as usize),
                        notes.p_filesz as usize,
                    )
                };
                headers.iter().any(is_loaded)
                    && bytes().windows(11).any(|name| name == b"gpumemprof\0")
            })
    }
}
