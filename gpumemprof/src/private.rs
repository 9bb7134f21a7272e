//! What the macros expand to. None of it is a stable interface.

use std::fmt;

#[cfg(all(feature = "tch", target_os = "linux", target_env = "gnu"))]
pub use crate::adapter::tch::hooks as torch;
pub use crate::api::budget::{MemoryTest, block_on};
#[cfg(all(feature = "hardware-check", target_os = "linux"))]
pub use crate::api::hardware_check::run as check_hardware;
#[cfg(all(feature = "cli", can_preload))]
pub use crate::api::library;
pub use crate::api::macros::support::*;
pub use crate::api::model::dispatch::{Namer, Probe};
pub use crate::api::session::{ExitReport, report_at_exit};
pub use crate::api::toolbox::support::*;
#[cfg(feature = "cli")]
pub use crate::cli::run_command;
pub use crate::scope::tag_scope;
#[cfg(all(feature = "cuda", target_os = "linux"))]
pub use crate::source::cuda::hooks as cuda;
#[cfg(can_interpose)]
pub use crate::source::dlsym::dlsym;
pub use crate::source::heap::Shielded;
#[cfg(can_preload)]
pub use crate::source::hooks::dlclose;
#[cfg(all(target_os = "linux", target_env = "gnu"))]
pub use crate::source::malloc::hooks as malloc;
#[cfg(can_interpose)]
pub use crate::source::mmap::hooks as mmap;
#[cfg(can_interpose)]
pub use crate::source::vulkan::hooks as vulkan;
use crate::{InScope, Profiler, ScopeGuard, scope};

/// Under `off` these leave no call behind even before LLVM, or the caller would copy its arguments
/// in case that call unwinds.
#[inline(always)]
pub fn enter(profiler: Option<&Profiler>, name: &str) -> ScopeGuard {
    if crate::base::OFF {
        return ScopeGuard::NONE;
    }
    scope::enter(profiler.map(Profiler::registry), name)
}

#[inline(always)]
pub fn enter_fmt(profiler: Option<&Profiler>, name: fmt::Arguments<'_>) -> ScopeGuard {
    if crate::base::OFF {
        return ScopeGuard::NONE;
    }
    scope::enter_fmt(profiler.map(Profiler::registry), name)
}

/// Keeps an attribute's argument checked under `off`.
#[inline(always)]
pub fn unused_profiler(_: Option<&Profiler>) {}

#[inline]
pub fn scoped<F: Future>(profiler: Option<&Profiler>, name: &'static str, future: F) -> InScope<F> {
    scope::scoped(profiler.map(Profiler::registry), name, future)
}

#[inline]
pub fn scoped_from<F>(
    profiler: Option<&Profiler>,
    name: &'static str,
    make: impl FnOnce() -> F,
) -> InScope<F> {
    scope::returned::scoped_from(profiler.map(Profiler::registry), name, make)
}

#[inline]
pub fn async_call(profiler: Option<&Profiler>, name: &'static str) -> scope::pinned::AsyncCall {
    scope::pinned::AsyncCall::new(profiler.map(Profiler::registry), name)
}

/// Whether an allocation now is the profiler's own. A torn child's thread only passes for internal.
#[inline]
pub fn is_internal() -> bool {
    crate::base::local::is_internal() && !crate::base::fork::is_torn()
}
