//! What the macros expand to. None of it is a stable interface.

use std::fmt;

#[cfg(all(feature = "tch", target_os = "linux", target_env = "gnu"))]
pub use crate::adapter::tch::hooks as torch;
pub use crate::budget::{MemoryTest, block_on};
#[cfg(feature = "cli")]
pub use crate::cli::run_command;
#[cfg(all(feature = "cuda", target_os = "linux"))]
pub use crate::feed::cuda;
pub use crate::feed::host::Host;
#[cfg(all(feature = "hardware-check", target_os = "linux"))]
pub use crate::hardware_check::run as check_hardware;
pub use crate::macros::support::*;
pub use crate::model::dispatch::{Namer, Probe};
pub use crate::scope::tag_scope;
pub use crate::session::{ExitReport, report_at_exit};
pub use crate::toolbox::support::*;
use crate::{InScope, Profiler, ScopeGuard, scope};
pub use gpumemprof_cpu::Shielded;
#[cfg(all(target_os = "linux", target_env = "gnu"))]
pub use gpumemprof_cpu::malloc;

/// Under `off` these leave no call behind even before LLVM, or the caller would copy its arguments
/// in case that call unwinds.
#[inline(always)]
pub fn enter(profiler: Option<&Profiler>, name: &str) -> ScopeGuard {
    if crate::OFF {
        return ScopeGuard::NONE;
    }
    scope::enter(profiler.map(Profiler::registry), name)
}

#[inline(always)]
pub fn enter_fmt(profiler: Option<&Profiler>, name: fmt::Arguments<'_>) -> ScopeGuard {
    if crate::OFF {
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
