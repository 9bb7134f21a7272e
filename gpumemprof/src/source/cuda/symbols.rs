//! Finding the driver's function behind a hook, and handing out hooks from `dlsym`.

use std::ffi::{CStr, c_char, c_void};
use std::ptr::null_mut;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::Relaxed;

use super::loader::real_dlsym;
use super::options::options;
use super::{hooks, loader};

/// Where a hook forwards to.
pub(super) struct Target {
    name: &'static CStr,
    address: AtomicPtr<c_void>,
}

impl Target {
    pub const fn new(terminated_name: &'static str) -> Self {
        let Ok(name) = CStr::from_bytes_with_nul(terminated_name.as_bytes()) else {
            panic!("a name must end in its only NUL")
        };
        Self {
            name,
            address: AtomicPtr::new(null_mut()),
        }
    }

    #[inline]
    pub fn get(&self) -> Option<*mut c_void> {
        Some(self.address.load(Relaxed))
            .filter(|address| !address.is_null())
            .or_else(|| self.find())
    }

    #[cold]
    fn find(&self) -> Option<*mut c_void> {
        let _own = crate::base::internal();
        // SAFETY: the name is terminated.
        let next = unsafe { real_dlsym(libc::RTLD_NEXT, self.name.as_ptr()) };
        // `RTLD_NEXT` misses a driver that was loaded with `RTLD_LOCAL`.
        let address = if next.is_null() {
            loader::find_driver().then(|| loader::symbol(self.name))??
        } else {
            next
        };
        self.address.store(address, Relaxed);
        Some(address)
    }

    /// Whether the hook forwards to `address`, which it now does if it had nowhere to.
    fn accepts(&self, address: *mut c_void) -> bool {
        self.address
            .compare_exchange(null_mut(), address, Relaxed, Relaxed)
            .unwrap_or_else(|known| if known == address { null_mut() } else { known })
            .is_null()
    }
}

fn object_of(address: *const c_void) -> Option<*mut c_void> {
    crate::base::system::object_of(address).map(|object| object.dli_fbase)
}

/// The executable's `dlsym`: the real one, except that a hooked function's hook is returned.
///
/// Shared libraries never come here, so their `RTLD_NEXT` keeps its meaning; and this code is in
/// the same object as its callers, so theirs does too.
///
/// # Safety
/// As for `dlsym`.
pub unsafe extern "C" fn dlsym(handle: *mut c_void, name: *const c_char) -> *mut c_void {
    loader::note_hooks();
    // SAFETY: the caller keeps the same contract.
    let address = unsafe { real_dlsym(handle, name) };
    if address.is_null() {
        return address;
    }
    // SAFETY: the real `dlsym` has just read it as a C string.
    let Some((hook, target)) = hooks::find(unsafe { CStr::from_ptr(name) }.to_bytes()) else {
        return address;
    };
    let is_hook_already = object_of(address) == object_of(hook);
    if options().hooks_are_on() && !is_hook_already && target.accepts(address) {
        hook
    } else {
        address
    }
}

/// The preloaded library's `dlsym`, which every module calls. It jumps to the one that is to answer,
/// since the real one goes by its return address.
///
/// # Safety
/// As for `dlsym`.
#[cfg(can_preload)]
#[unsafe(naked)]
pub unsafe extern "C" fn exported_dlsym(handle: *mut c_void, name: *const c_char) -> *mut c_void {
    std::arch::naked_asm!(
        "mov rdx, [rsp]", "push rdi", "push rsi", "push rdx",
        "call {choose}",
        "pop rdx", "pop rsi", "pop rdi",
        "jmp rax",
        choose = sym choose_dlsym,
    )
}

#[cfg(can_preload)]
unsafe extern "C" fn choose_dlsym(
    handle: *mut c_void,
    name: *const c_char,
    caller: *const c_void,
) -> loader::Dlsym {
    use crate::base::role::{self, Role};

    /// What `RTLD_NEXT` would give the executable if this library were not there.
    unsafe extern "C" fn beyond_this_library(_: *mut c_void, name: *const c_char) -> *mut c_void {
        // SAFETY: the caller keeps the same contract. No tail call, so that the search starts here.
        std::hint::black_box(unsafe { real_dlsym(libc::RTLD_NEXT, name) })
    }
    /// A program may look for one of the driver's functions to learn whether there is a driver.
    unsafe extern "C" fn if_there_is_a_driver(
        handle: *mut c_void,
        name: *const c_char,
    ) -> *mut c_void {
        // SAFETY: the caller keeps the same contract.
        unsafe {
            if handle.is_null()
                && beyond_this_library(handle, name).is_null()
                && !loader::is_loaded()
            {
                return null_mut();
            }
            dlsym(handle, name)
        }
    }

    loader::note_hooks();
    let executable = || object_of(crate::base::system::executable_headers().as_ptr().cast());
    // SAFETY: the caller keeps the contract of `dlsym`, so the name is terminated.
    let is_hooked = || hooks::find(unsafe { CStr::from_ptr(name) }.to_bytes()).is_some();
    match (role::get(), handle == libc::RTLD_NEXT) {
        (Role::Bystander, true) if object_of(caller) == executable() => beyond_this_library,
        (_, false) if is_hooked() => if_there_is_a_driver,
        _ => loader::next_dlsym().unwrap_or(beyond_this_library),
    }
}
