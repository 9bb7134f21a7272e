//! Handing out hooks to a program that looks the driver's functions up.

use std::ffi::{CStr, c_void};

use super::hooks;
use super::options::options;
use crate::base::register;
use crate::source::dlsym::{INTERCEPTORS, Interceptor};

register!(
    INTERCEPTORS,
    &Interceptor {
        has_hook: |name| hooks::find(name).is_some(),
        intercept,
    }
);

fn intercept(name: &CStr, real: *mut c_void) -> *mut c_void {
    match hooks::find(name.to_bytes()) {
        Some((hook, target)) if options().hooks_are_on() && target.accepts(real) => hook,
        _ => real,
    }
}
