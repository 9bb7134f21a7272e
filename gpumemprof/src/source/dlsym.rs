//! The process's `dlsym`, through which a library that is loaded at run time hands out hooks.
//!
//! `install!` and the preloaded library both export one, so every module's lookups come here. The
//! real one goes by its return address, so a name that no source hooks reaches it by a jump.
#![cfg_attr(
    not(all(can_interpose, feature = "cuda")),
    allow(dead_code, reason = "each source uses a part")
)]

use std::ffi::{CStr, c_char, c_void};
use std::ptr::null_mut;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicPtr};

/// A source's say in what `dlsym` answers.
pub(crate) struct Interceptor {
    /// Asked at every lookup in the process, perhaps from within an allocator, so it must not allocate.
    pub has_hook: fn(name: &[u8]) -> bool,
    /// Is given the library's own function, never null or a hook, and returns what the caller is to get.
    pub intercept: fn(name: &CStr, real: *mut c_void) -> *mut c_void,
}

static IS_INSTALLED: AtomicBool = AtomicBool::new(false);

// Before `main`, since it clears `dlerror`.
#[cfg(not(miri))]
crate::base::at_load!({
    // SAFETY: the name is terminated. If `dlsym` is ours, it notes the call.
    unsafe { libc::dlsym(libc::RTLD_DEFAULT, c"malloc".as_ptr()) }
});

/// Whether the program has `install!`, or this is the preloaded library.
pub(crate) fn is_installed() -> bool {
    IS_INSTALLED.load(Relaxed)
}

/// Where a hook forwards to.
pub(crate) struct Target {
    name: &'static CStr,
    in_library: fn(&CStr) -> Option<*mut c_void>,
    address: AtomicPtr<c_void>,
}

impl Target {
    /// `in_library` finds the function where `RTLD_NEXT` does not, as after `RTLD_LOCAL`.
    pub const fn new(
        terminated_name: &'static str,
        in_library: fn(&CStr) -> Option<*mut c_void>,
    ) -> Self {
        let Ok(name) = CStr::from_bytes_with_nul(terminated_name.as_bytes()) else {
            panic!("a name must end in its only NUL")
        };
        Self {
            name,
            in_library,
            address: AtomicPtr::new(null_mut()),
        }
    }

    #[inline]
    pub fn get(&self) -> Option<*mut c_void> {
        found(self.address.load(Relaxed)).or_else(|| self.find())
    }

    #[cold]
    fn find(&self) -> Option<*mut c_void> {
        let _own = crate::base::internal();
        let address = found(beyond(self.name)).or_else(|| (self.in_library)(self.name))?;
        self.address.store(address, Relaxed);
        Some(address)
    }

    /// Whether the hook forwards to `address`, which it now does if it had nowhere to.
    pub fn accepts(&self, address: *mut c_void) -> bool {
        self.address
            .compare_exchange(null_mut(), address, Relaxed, Relaxed)
            .map_or_else(|known| known == address, |_| true)
    }
}

fn found(address: *mut c_void) -> Option<*mut c_void> {
    Some(address).filter(|address| !address.is_null())
}

/// The next definition in the global scope after this copy of the profiler.
fn beyond(name: &CStr) -> *mut c_void {
    // SAFETY: the name is terminated.
    unsafe { real_dlsym(libc::RTLD_NEXT, name.as_ptr()) }
}

/// The `dlsym` that the program would call if the profiler had not defined one.
///
/// # Safety
/// As for `dlsym`.
pub(crate) unsafe fn real_dlsym(handle: *mut c_void, name: *const c_char) -> *mut c_void {
    // SAFETY: the caller keeps the same contract.
    let address = next_dlsym().map_or(null_mut(), |next| unsafe { next(handle, name) });
    // No tail call, so that `RTLD_NEXT` starts from here.
    std::hint::black_box(address)
}

type Dlsym = unsafe extern "C" fn(*mut c_void, *const c_char) -> *mut c_void;

#[cfg(not(can_interpose))]
fn next_dlsym() -> Option<Dlsym> {
    Some(libc::dlsym)
}

#[cfg(can_interpose)]
fn next_dlsym() -> Option<Dlsym> {
    static NEXT: AtomicPtr<c_void> = AtomicPtr::new(null_mut());

    let mut next = NEXT.load(Relaxed);
    // SAFETY: the names are terminated, every address is checked, and each is that of a `dlsym`.
    unsafe {
        if next.is_null() {
            let glibc = [c"GLIBC_2.34", c"GLIBC_2.17", c"GLIBC_2.2.5"]
                .iter()
                .map(|version| libc::dlvsym(libc::RTLD_NEXT, c"dlsym".as_ptr(), version.as_ptr()))
                .find_map(found)?;
            // A preloaded library may have a `dlsym` of its own, which keeps its turn.
            let first = std::mem::transmute::<*mut c_void, Dlsym>(glibc);
            next = found(first(libc::RTLD_NEXT, c"dlsym".as_ptr())).unwrap_or(glibc);
            NEXT.store(next, Relaxed);
        }
        Some(std::mem::transmute::<*mut c_void, Dlsym>(next))
    }
}

#[cfg(can_interpose)]
pub use exported::dlsym;

#[cfg(can_interpose)]
mod exported {
    use std::ffi::{CStr, c_char, c_void};
    use std::sync::atomic::Ordering::Relaxed;

    use super::{IS_INSTALLED, Interceptor, beyond, found, next_dlsym, real_dlsym};
    use crate::base::role::{self, Role};
    use crate::base::system;
    use crate::source::hooks::INTERCEPTORS;

    /// Jumps to the function that is to answer, with the caller's address as a third argument.
    ///
    /// # Safety
    /// As for `dlsym`.
    #[unsafe(naked)]
    pub unsafe extern "C" fn dlsym(handle: *mut c_void, name: *const c_char) -> *mut c_void {
        #[cfg(target_arch = "x86_64")]
        std::arch::naked_asm!(
            "mov rdx, [rsp]", "push rdi", "push rsi", "push rdx",
            "call {choose}",
            "pop rdx", "pop rsi", "pop rdi",
            "jmp rax",
            choose = sym choose,
        );
        #[cfg(target_arch = "aarch64")]
        std::arch::naked_asm!(
            "mov x2, x30", "stp x0, x1, [sp, #-32]!", "str x30, [sp, #16]",
            "bl {choose}",
            "mov x16, x0", "ldr x30, [sp, #16]", "ldp x0, x1, [sp], #32", "mov x2, x30",
            "br x16",
            choose = sym choose,
        );
    }

    fn is_in_executable(address: *const c_void) -> bool {
        system::base_of(address) == system::base_of(system::executable_headers().as_ptr().cast())
    }

    fn is_beside_hooks(address: *const c_void) -> bool {
        system::base_of(address) == system::base_of(choose as *const c_void)
    }

    fn interceptor_of(name: &CStr) -> Option<&'static Interceptor> {
        INTERCEPTORS
            .iter()
            .find(|interceptor| (interceptor.has_hook)(name.to_bytes()))
    }

    unsafe extern "C" fn choose(
        handle: *mut c_void,
        name: *const c_char,
        caller: *const c_void,
    ) -> *const c_void {
        unsafe extern "C" fn from_here(handle: *mut c_void, name: *const c_char) -> *mut c_void {
            // SAFETY: the caller keeps the same contract.
            unsafe { real_dlsym(handle, name) }
        }

        IS_INSTALLED.store(true, Relaxed);
        // SAFETY: the caller keeps the contract of `dlsym`, so the name is terminated.
        let is_hooked = interceptor_of(unsafe { CStr::from_ptr(name) }).is_some();
        let is_next = handle == libc::RTLD_NEXT;
        // What follows a library is another wrapper's business: a hook there could call it back.
        if is_hooked && (!is_next || is_in_executable(caller)) {
            with_hooks as _
        } else if is_next && role::get() == Role::Bystander && is_in_executable(caller) {
            // The executable is to get what it would if this library were not there.
            from_here as _
        } else {
            next_dlsym().unwrap_or(from_here) as _
        }
    }

    unsafe extern "C" fn with_hooks(
        handle: *mut c_void,
        name: *const c_char,
        caller: *const c_void,
    ) -> *mut c_void {
        // SAFETY: the caller keeps the contract of `dlsym`.
        let (name, first) = unsafe { (CStr::from_ptr(name), real_dlsym(handle, name)) };
        // A program may look for a library's function to learn whether the library is there.
        let is_stand_in = !first.is_null() && is_beside_hooks(first);
        let real = if handle == libc::RTLD_DEFAULT && (is_stand_in || first.is_null()) {
            // In this order, so that a failure is left for `dlerror`.
            found(beyond(name))
                .or_else(|| among_dependencies(caller, name))
                .unwrap_or_else(|| beyond(name))
        } else if is_stand_in {
            beyond(name)
        } else {
            first
        };
        // An executable at a fixed address gives its own stub, which leads to the hook already.
        match interceptor_of(name) {
            Some(interceptor) if !real.is_null() && !is_in_executable(real) => {
                (interceptor.intercept)(name, real)
            }
            _ => real,
        }
    }

    /// `RTLD_DEFAULT` also searches what a library that was loaded with `RTLD_LOCAL` depends on.
    fn among_dependencies(caller: *const c_void, name: &CStr) -> Option<*mut c_void> {
        let _own = crate::base::internal();
        let caller = system::object_of(caller).filter(|_| !is_in_executable(caller))?;
        // SAFETY: the names are terminated, and with `RTLD_NOLOAD` no library's code runs.
        let address = unsafe {
            let mode = libc::RTLD_NOLOAD | libc::RTLD_LAZY;
            let handle = found(libc::dlopen(caller.dli_fname, mode))?;
            let address = real_dlsym(handle, name.as_ptr());
            libc::dlclose(handle);
            address
        };
        found(address).filter(|&address| !is_beside_hooks(address))
    }
}
