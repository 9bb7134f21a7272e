//! Handing out hooks to code that looks the driver's functions up: with `dlsym`, or with
//! `cuGetProcAddress` as the CUDA runtime does.

use std::ffi::{CStr, c_int, c_void};

use super::hooks::{self, Copies};
use super::options::options;
use super::{bypass, loader};
use crate::base::system::base_of;
use crate::source::dlsym::{Interceptor, Target};

/// The last version of `cudaTypedefs.h` that [`revision`] was checked against.
const NEWEST_KNOWN_VERSION: c_int = 13050;
const PER_THREAD_DEFAULT_STREAM: u64 = 2;

#[cfg_attr(not(can_interpose), expect(dead_code, reason = "`dlsym` is not ours"))]
pub(crate) const INTERCEPTOR: Interceptor = Interceptor {
    has_hook: |name| hooks::find(name).is_some(),
    intercept,
};

fn intercept(name: &CStr, real: *mut c_void) -> *mut c_void {
    match hooks::find(name.to_bytes()) {
        Some(copies) if options().hooks_are_on() => {
            // That keeps it loaded, so that `real` stays valid.
            loader::find_driver();
            forwarding_to(&copies, real, name)
        }
        _ => real,
    }
}

/// The hook that calls `real`, or else `real` itself.
fn forwarding_to(copies: &[(*mut c_void, &Target)], real: *mut c_void, name: &CStr) -> *mut c_void {
    let hook = copies.iter().find(|(_, target)| target.accepts(real));
    hook.map(|&(hook, _)| hook).unwrap_or_else(|| {
        bypass::note(|| format!("the process has too many definitions of {name:?} to hook"));
        real
    })
}

/// The suffix of the function that a caller built for this CUDA version is given.
fn revision(name: &str, version: c_int) -> &'static str {
    match (name, version) {
        ("cuMemAlloc" | "cuMemAllocPitch" | "cuMemAllocHost" | "cuMemFree", 3020..)
        | ("cuCtxDestroy", 4000..)
        | ("cuMemHostRegister", 6050..)
        | ("cuStreamBeginCapture", 10010..)
        | ("cuDevicePrimaryCtxRelease" | "cuDevicePrimaryCtxReset", 11000..)
        | ("cuGetProcAddress", 12000..)
        | ("cuCtxSynchronize", 13000..) => "_v2",
        _ => "",
    }
}

fn hook_for(name: &str, version: c_int, flags: u64) -> Option<Copies> {
    let revision = revision(name, version);
    let find = |stream| hooks::find(format!("{name}{revision}{stream}").as_bytes());
    let is_per_thread = flags & PER_THREAD_DEFAULT_STREAM != 0;
    (is_per_thread.then(|| find("_ptsz")).flatten()).or_else(|| find(""))
}

/// What the caller of `cuGetProcAddress` is to get in place of `real`. `resolve` asks the driver
/// the same for another version. Call it as internal work.
pub(super) fn resolved(
    (name, version, flags): (&CStr, c_int, u64),
    real: *mut c_void,
    resolve: impl FnOnce(c_int) -> *mut c_void,
) -> *mut c_void {
    let is_wanted = !real.is_null() && options().hooks_are_on();
    let text = name.to_str().ok().filter(|_| is_wanted);
    let Some(copies) = text.and_then(|name| hook_for(name, version, flags)) else {
        return real;
    };
    if base_of(real) == base_of(copies[0].0) {
        return real;
    }
    // A later revision may take other arguments.
    if version > NEWEST_KNOWN_VERSION && resolve(NEWEST_KNOWN_VERSION) != real {
        bypass::note(|| format!("the program uses a newer {name:?} than this gpumemprof knows"));
        return real;
    }
    // The first copy stays with what a call by name would reach.
    let first = usize::from(copies[0].1.get() != Some(real));
    forwarding_to(&copies[first..], real, name)
}
