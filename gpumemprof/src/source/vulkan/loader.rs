//! Finding the Vulkan loader that the program has loaded, and noticing who calls it past the hooks.

use std::ffi::{CStr, CString, c_int, c_void};
use std::ops::ControlFlow;
use std::ptr::null_mut;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr};

use crate::base::system::{base_of, object_of};
use crate::base::{at_load, internal, libraries};
use crate::source::dlsym::real_dlsym;

/// Never closed, which keeps its functions valid.
static HANDLE: AtomicPtr<c_void> = AtomicPtr::new(null_mut());
/// Whether a library that links the loader binds to the hooks.
static IS_EXPORTED: AtomicBool = AtomicBool::new(false);

const ENTRY: &CStr = c"vkGetInstanceProcAddr";

// Before `main`, since it clears `dlerror`.
at_load!({
    // SAFETY: the name is terminated.
    let entry = unsafe { real_dlsym(libc::RTLD_DEFAULT, ENTRY.as_ptr()) };
    IS_EXPORTED.store(is_ours(entry), Relaxed);
    // SAFETY: it only takes the message of a lookup that failed.
    unsafe { libc::dlerror() };
});

fn is_ours(address: *const c_void) -> bool {
    base_of(address) == base_of((&raw const HANDLE).cast())
}

/// Drivers are `libvulkan_NAME.so`, and a wheel's copy of the loader is `libvulkan-HASH.so`.
fn is_loader(path: &CStr) -> bool {
    let file = path.to_bytes().rsplit(|&byte| byte == b'/').next();
    file.is_some_and(|file| file.starts_with(b"libvulkan.so") || file.starts_with(b"libvulkan-"))
}

fn adopt(path: &CStr, flags: c_int) -> *mut c_void {
    // SAFETY: the path is terminated.
    let handle = unsafe { libc::dlopen(path.as_ptr(), flags | libc::RTLD_LAZY) };
    let _ = HANDLE.compare_exchange(null_mut(), handle, Release, Relaxed);
    handle
}

/// Whether this is a function of the loader that the hooks forward to. Layers and drivers have
/// functions of the same names, which the loader itself looks up.
pub(super) fn owns(function: *const c_void) -> bool {
    // SAFETY: an object's name is terminated, and lasts while the caller uses its function.
    let path = object_of(function).map(|object| unsafe { CStr::from_ptr(object.dli_fname) });
    path.filter(|path| is_loader(path)).is_some_and(|path| {
        let is_first = adopt(path, libc::RTLD_NOLOAD) == HANDLE.load(Acquire);
        if !is_first {
            super::note_missed(super::Missed::SecondLoader);
        }
        is_first
    })
}

/// The loader's own function of this name.
pub(super) fn symbol(name: &CStr) -> Option<*mut c_void> {
    if HANDLE.load(Acquire).is_null() {
        find();
    }
    // SAFETY: the name is terminated, and the handle is open or stands for the search order.
    let address = unsafe {
        match HANDLE.load(Acquire) {
            handle if handle.is_null() => real_dlsym(libc::RTLD_NEXT, name.as_ptr()),
            handle => real_dlsym(handle, name.as_ptr()),
        }
    };
    (!address.is_null()).then_some(address)
}

/// For a caller that was linked to a hook.
#[cold]
fn find() {
    let own = internal();
    let path = survey().loader;
    drop(own);
    match &path {
        Some(path) => _ = adopt(path, libc::RTLD_NOLOAD),
        // The linker leaves the loader out if the hooks define all that the program takes from it.
        // SAFETY: the name is terminated.
        None if unsafe { real_dlsym(libc::RTLD_NEXT, ENTRY.as_ptr()) }.is_null()
            || crate::base::role::get() == crate::base::role::Role::Linked =>
        {
            adopt(c"libvulkan.so.1", 0);
        }
        None => {}
    }
    let _own = internal();
    drop(path);
}

#[derive(Default)]
pub(super) struct Survey {
    pub loader: Option<CString>,
    /// Whether a library is linked to the loader, and so has not come to the hooks.
    pub is_bypassed: bool,
}

/// Leaves `dlerror` alone. Call it as internal work.
pub(super) fn survey() -> Survey {
    let mut survey = Survey::default();
    libraries::each(|library| {
        // SAFETY: the library stays loaded during the visit, and its name is terminated.
        unsafe {
            let path = CStr::from_ptr(library.dlpi_name);
            if is_loader(path) {
                survey.loader.get_or_insert_with(|| path.into());
            } else if !path.is_empty() && !IS_EXPORTED.load(Relaxed) {
                survey.is_bypassed |= links_loader(library);
            }
        }
        ControlFlow::Continue(())
    });
    survey
}

/// # Safety
/// The object must be loaded.
unsafe fn links_loader(library: &libc::dl_phdr_info) -> bool {
    const NEEDED: usize = 1;
    const STRINGS: usize = 5;
    let base = library.dlpi_addr as usize;
    // SAFETY: its headers and its dynamic section are mapped. That ends in a tag of 0, and its names
    // are terminated strings in the table, whose address the C library may have made absolute.
    unsafe {
        let headers = std::slice::from_raw_parts(library.dlpi_phdr, library.dlpi_phnum.into());
        let Some(dynamic) = headers.iter().find(|it| it.p_type == libc::PT_DYNAMIC) else {
            return false;
        };
        let first: *const [usize; 2] =
            std::ptr::with_exposed_provenance(base.wrapping_add(dynamic.p_vaddr as usize));
        let entries = (0..)
            .map(|at| first.add(at).read())
            .take_while(|[tag, _]| *tag != 0);
        let Some([_, table]) = entries.clone().find(|[tag, _]| *tag == STRINGS) else {
            return false;
        };
        let table = if table < base { base + table } else { table };
        let name = |offset| CStr::from_ptr(std::ptr::with_exposed_provenance(table + offset));
        entries
            .filter(|[tag, _]| *tag == NEEDED)
            .any(|[_, offset]| is_loader(name(offset)))
    }
}
